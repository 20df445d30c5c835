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

static void print_table(const cJSON *statistics) {
    printf("%8s %8s %8s %8s %8s  %s\n", "COUNT", "LAST", "MIN", "MEAN", "MAX", "SENSOR");
    const cJSON *sensors = cJSON_GetObjectItem(statistics, "sensors"), *sensor;
    cJSON_ArrayForEach(sensor, sensors) {
        /* The aggregator takes no name that has a control character. */
        const char *name = cJSON_GetStringValue(cJSON_GetObjectItem(sensor, "name"));
        double count = number(sensor, "count");
        printf("%8.0f %8.1f %8.1f %8.1f %8.1f  %s\n", count, number(sensor, "last"), number(sensor, "min"),
               number(sensor, "sum") / count, number(sensor, "max"), name ? name : "-");
    }
    printf("%.0f missed, %.0f refused\n", number(statistics, "missed"), number(statistics, "refused"));
}

int main(void) {
    iso_client *client;
    if (iso_connect(&client, NULL) < 0) {
        fprintf(stderr, "query: %s\n", iso_last_error(NULL));
        return EXIT_FAILURE;
    }

    char *reply;
    int status = iso_call_json(client, iso_named("statistics"), "null", ISO_DEFAULT, &reply);
    if (status < 0) {
        fprintf(stderr, "query: %s: %s\n", iso_strerror(status), iso_last_error(client));
    } else {
        cJSON *statistics = cJSON_Parse(reply);
        print_table(statistics);
        cJSON_Delete(statistics);
    }

    free(reply);
    iso_disconnect(client);
    return status < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
