/* usage: client MODULE [reconnecting]
 * Walks the main paths of libisoport on one connection, and goes on after an error. It prints each error, and
 * exits 1 only for a wrong result. */
#include <err.h>
#include <isoport.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum { LONG_SIZE = 150000, MOST_DESCRIPTORS = 64, CALLS = 20, FIRST_GROWTH = 128 };

#define REQUIRE(condition) \
    ((condition) ? (void)0 : errx(EXIT_FAILURE, "line %d: not %s", __LINE__, #condition))

/* Leaves the path at an error, whose sentence is `holder`'s. */
#define TRY_FOR(holder, call)                                                                   \
    do {                                                                                        \
        int code = (call);                                                                      \
        if (code) {                                                                             \
            printf("%s: %s (line %d)\n", iso_strerror(code), iso_last_error(holder), __LINE__); \
            return;                                                                             \
        }                                                                                       \
    } while (0)
#define TRY(call) TRY_FOR(client, call)

static void free_message(iso_message **message) {
    iso_message_free(*message);
}

static void free_block(void *pointer) {
    free(*(void **)pointer);
}

#define scoped_message __attribute__((cleanup(free_message))) iso_message
#define scoped __attribute__((cleanup(free_block)))

static const char json[] =
    "{\"list\":[1,2.5,\"\\n\"],\"bytes\":{\"$bin\":\"AAEC\"},\"map\":{\"$map\":[[1,2]]}}";
static const char *module;
static iso_client *client;

/* Skips what is still coming for a path that was left. Port 0 stands for the end of a gap; any other is gone
 * after one. */
static int receive_at(iso_port port, iso_message **out) {
    int error;
    while (!(error = iso_receive(client, ISO_FOREVER, out))) {
        const iso_gap *gap = iso_message_gap(*out);
        if (gap && iso_gap_port(gap, port) != port)
            return ISO_E_DISCONNECTED;
        if (port ? !gap && iso_message_port(*out) == port : gap != NULL)
            break;
        iso_message_free(*out);
    }
    return error;
}

static void convert(const char *original) {
    scoped void *packed = NULL;
    scoped char *text = NULL;
    size_t size;
    TRY_FOR(NULL, iso_json_to_msgpack(original, strlen(original), &packed, &size));
    TRY_FOR(NULL, iso_msgpack_to_json(packed, size, &text));
    REQUIRE(strcmp(text, original) == 0);
}

/* The output has to grow at another part of the value each time. */
static void convert_padded(void) {
    for (int padding = FIRST_GROWTH - (int)strlen(json); padding < FIRST_GROWTH; padding += 5) {
        char text[2 * FIRST_GROWTH];
        snprintf(text, sizeof text, "[\"%*s\",%s]", padding, "", json);
        convert(text);
    }
}

static void post(void) {
    iso_port port;
    scoped_message *message = NULL;
    scoped char *text = NULL;
    TRY(iso_open_labelled(client, "label", &port));
    TRY(iso_subscribe(client, "news", port));
    TRY(iso_post_json(client, iso_named("news"), json, ISO_MORE));
    TRY(iso_flush(client, ISO_FOREVER));
    TRY(receive_at(port, &message));
    TRY_FOR(NULL, iso_message_json(message, &text));
    REQUIRE(strcmp(text, json) == 0);
}

/* The text is longer than the room that the library reserves for reports. */
static void fail_post(void) {
    iso_port port;
    char text[4 * FIRST_GROWTH];
    scoped_message *post = NULL;
    scoped_message *bounce = NULL;
    scoped char *note = NULL;
    snprintf(text, sizeof text, "%*s", (int)sizeof text - 1, "why");
    TRY(iso_open(client, &port));
    TRY(iso_post_with(client, iso_to(port), "\x01", 1, ISO_CONFIRM, ISO_FOREVER, port));
    TRY(receive_at(port, &post));
    iso_message_fail(post, text);
    TRY(receive_at(port, &bounce));
    TRY_FOR(NULL, iso_message_json(bounce, &note));
    REQUIRE(strstr(note, "\"failed\""));
}

static void post_long(void) {
    static char text[LONG_SIZE] = "\xdb\x00\x02\x49\xeb"; /* a str that fills it */
    iso_port port;
    scoped_message *message = NULL;
    size_t size;
    TRY(iso_open(client, &port));
    TRY(iso_post(client, iso_to(port), text, sizeof text, ISO_CONFIRM));
    TRY(receive_at(port, &message));
    const void *data = iso_message_data(message, &size);
    REQUIRE(size == sizeof text && memcmp(data, text, size) == 0);
}

static void call_itself(void) {
    iso_port port;
    iso_ticket tickets[CALLS];
    TRY(iso_open(client, &port));
    TRY(iso_join_pool(client, "jobs", port, 0));
    for (int index = 0; index < CALLS; index++)
        TRY(iso_call_start(client, iso_to(port), "\x01", 1, ISO_MORE, ISO_FOREVER, &tickets[index]));
    for (int index = 0; index < CALLS; index++) {
        scoped_message *call = NULL;
        scoped_message *reply = NULL;
        TRY(receive_at(port, &call));
        TRY(iso_reply_json(client, call, "2"));
        TRY(iso_wait(client, tickets[index], &reply));
        REQUIRE(*(const char *)iso_message_data(reply, NULL) == 2);
    }
}

static void watch(void) {
    iso_port port, listener;
    scoped_message *notice = NULL;
    TRY(iso_open(client, &port));
    TRY(iso_open(client, &listener));
    TRY(iso_watch(client, listener, port));
    TRY(iso_watch(client, port, listener));
    TRY(iso_close(client, port));
    TRY(receive_at(listener, &notice));
}

static void time_out(void) {
    static const char params[] = "\x82\xa4name\xa6nobody\xa7wait_ms\xff";
    iso_ticket ticket;
    TRY(iso_request_start(client, "lookup", params, strlen(params), 1, &ticket));
    int end = iso_wait(client, ticket, NULL);
    TRY(end == ISO_E_TIMEOUT ? 0 : end);
    REQUIRE(end);
}

static void spawn(void) {
    iso_spawn_options options = ISO_SPAWN_OPTIONS_INIT;
    iso_isolate isolate;
    scoped char *reply = NULL;
    scoped char *status = NULL;
    options.flags = ISO_SPAWN_LINKED;
    TRY(iso_spawn(client, module, &options, &isolate));
    TRY(iso_call_json(client, iso_named("native"), json, ISO_FOREVER, &reply));
    REQUIRE(strcmp(reply, json) == 0);
    TRY(iso_request_json(client, "status", "{}", ISO_FOREVER, &status));
    TRY(iso_isolate_by_id(client, isolate.id, &isolate));
    TRY(iso_kill(client, &isolate, ISO_IMMEDIATE));
}

static void cut_connection(void) {
    struct stat status;
    for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++)
        if (fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode))
            shutdown(descriptor, SHUT_RDWR);
}

static void reconnect(void) {
    iso_port port;
    iso_ticket unanswered;
    scoped_message *message = NULL;
    TRY(iso_open_labelled(client, "kept", &port));
    TRY(iso_subscribe(client, "kept", port));
    TRY(iso_call_start(client, iso_to(port), "\x01", 1, 0, ISO_FOREVER, &unanswered));
    cut_connection();
    int end;
    while ((end = iso_wait(client, unanswered, NULL)) == ISO_E_LIMIT)
        continue;
    REQUIRE(end == ISO_E_DISCONNECTED);
    TRY(receive_at(0, &message));
    const iso_gap *gap = iso_message_gap(message);
    REQUIRE(iso_gap_port(gap, port) != port && gap->lost_name_count == 0);
    TRY(iso_leave(client, "kept", iso_gap_port(gap, port)));
}

static void walk(uint64_t flags) {
    iso_options options = ISO_OPTIONS_INIT;
    options.flags = flags;
    TRY_FOR(NULL, iso_connect(&client, &options));
    post();
    fail_post();
    post_long();
    call_itself();
    watch();
    time_out();
    spawn();
    if (flags & ISO_RECONNECT)
        reconnect();
    iso_disconnect(client);
}

int main(int count, char **arguments) {
    REQUIRE(count >= 2);
    module = arguments[1];
    if (count == 2)
        convert_padded();
    walk(count > 2 ? ISO_RECONNECT : 0);
}
