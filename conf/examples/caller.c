/* Calls a name with a JSON message, and prints the reply.
 *
 *     cc caller.c -o caller $(pkg-config --cflags --libs isoport)
 *     ./caller echo '{"hello": "world"}' */
#include <isoport.h>

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: caller NAME JSON\n", stderr);
        return 2;
    }

    iso_client *client;
    if (iso_connect(&client, NULL) < 0) {
        fprintf(stderr, "caller: %s\n", iso_last_error(NULL));
        return EXIT_FAILURE;
    }

    char *reply;
    int status = iso_call_json(client, iso_named(argv[1]), argv[2], ISO_DEFAULT, &reply);
    if (status < 0)
        fprintf(stderr, "caller: %s: %s\n", iso_strerror(status), iso_last_error(client));
    else
        puts(reply);

    free(reply);
    iso_disconnect(client);
    return status < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
