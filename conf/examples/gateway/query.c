/* Prints the aggregator's statistics as a table.
 *
 *     cc query.c -o query $(pkg-config --cflags --libs isoport libcjson) */
#include <cJSON.h>
#include <isoport.h>

#include <stdio.h>
#include <stdlib.h>

static double number(const cJSON *object, const char *key) {
    return cJSON_GetNumberValue(cJSON_GetObjectItem(object, key));
}

static int print_row(const iso_message *value, void *context) {
    (void)context;
    char *json;
    int status = iso_message_json(value, &json);
    if (status < 0)
        return status;
    cJSON *row = cJSON_Parse(json);
    printf("%8.0f %8.1f %8.1f %8.1f %8.1f  %s\n", number(row, "count"), number(row, "last"),
           number(row, "min"), number(row, "sum") / number(row, "count"), number(row, "max"),
           iso_message_name(value));
    cJSON_Delete(row);
    free(json);
    return 0;
}

int main(void) {
    iso_client *client = NULL;
    int status = iso_connect(&client, NULL);
    if (status == 0) {
        printf("%8s %8s %8s %8s %8s  %s\n", "COUNT", "LAST", "MIN", "MEAN", "MAX", "NAME");
        status = iso_read_retained(client, "statistics.*", print_row, NULL);
    }
    if (status < 0)
        fprintf(stderr, "query: %s: %s\n", iso_strerror(status), iso_last_error(client));
    iso_disconnect(client);
    return status < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
