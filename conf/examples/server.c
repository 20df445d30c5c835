/* Holds the name "echo": answers each call with its own message, and prints each post. It outlives a
 * restart of the daemon.
 *
 *     cc server.c -o server $(pkg-config --cflags --libs isoport)
 *     ./server &
 *     isoport call echo '{"hello": "world"}' */
#include <isoport.h>

#include <stdio.h>
#include <stdlib.h>

static void answer(iso_client *client, const iso_message *call) {
    size_t size;
    const void *msgpack = iso_message_data(call, &size);
    if (iso_reply(client, call, msgpack, size) < 0)
        fprintf(stderr, "server: %s\n", iso_last_error(client));
}

static void print(iso_message *post) {
    char *json;
    if (iso_message_json(post, &json) < 0) {
        iso_message_fail(post, iso_last_error(NULL));
        return;
    }
    if (puts(json) == EOF || fflush(stdout) == EOF)
        iso_message_fail(post, "cannot write to standard output");
    free(json);
}

/* False if another program has taken the name meanwhile. */
static bool survive(const iso_gap *gap) {
    if (gap->lost_name_count)
        fprintf(stderr, "server: %s\n", gap->lost_names[0].error);
    else
        fprintf(stderr, "server: connected again after %llu ms\n", (unsigned long long)gap->duration_ms);
    return !gap->lost_name_count;
}

int main(void) {
    iso_options options = ISO_OPTIONS_INIT;
    options.flags = ISO_RECONNECT;
    iso_client *client;
    if (iso_connect(&client, &options) < 0) {
        fprintf(stderr, "server: %s\n", iso_last_error(NULL));
        return EXIT_FAILURE;
    }

    iso_port port;
    int status = iso_open(client, &port);
    if (status == 0)
        status = iso_register(client, "echo", port);

    bool has_name = status == 0;
    iso_message *message;
    while (has_name && (status = iso_receive(client, ISO_FOREVER, &message)) == 0) {
        if (iso_message_kind(message) == ISO_RECONNECTED)
            has_name = survive(iso_message_gap(message));
        else if (iso_message_is_call(message))
            answer(client, message);
        else
            print(message);
        iso_message_free(message); /* this finishes a post that has not failed */
    }

    if (status < 0)
        fprintf(stderr, "server: %s\n", iso_last_error(client));
    iso_disconnect(client);
    return EXIT_FAILURE;
}
