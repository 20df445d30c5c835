/* The service through libisoport. actors/service.lua has the same names and methods, but for `show`. */
#include "tests/bench/services/service_client.h"

#include <endian.h>
#include <isoport.h>
#include <string.h>

/* The first two are equally long, so that a call to either has a frame of the same size but for its method.
 */
static const char service_name[] = "bench.service", plain_name[] = "bench.untyped",
                  client_name[] = "bench.client";

static iso_client *client;

static int check(int status) {
    if (status < 0)
        errx(1, "%s: %s", iso_strerror(status), iso_last_error(client));
    return status;
}

/* ---- Values ---- */

struct value {
    uint8_t data[80];
    size_t size;
};

/* Writes `prefix`, and then the number in its shortest form, as Lua would. */
static inline void pack(struct value *value, const char *prefix, uint32_t number) {
    size_t size = strlen(prefix), width = number > UINT16_MAX ? 4 : number > UINT8_MAX ? 2 : 1;
    memcpy(value->data, prefix, size + 1);
    if (number > INT8_MAX)
        value->data[size++] = 0xcc + width / 2;
    uint32_t big_endian = htobe32(number << (32 - 8 * width));
    memcpy(value->data + size, &big_endian, sizeof big_endian);
    value->size = size + width;
}

// clang-format off
/* Each is the msgpack that comes before a number: {op, body, id}, [body, number], {count} and {frame}. */
static const char
    params_prefix[] = "\x83" "\xa2" "op" "\xa3" OPERATION "\xa4" "body" "\xd9\x28" BODY "\xa2" "id",
    item_prefix[] = "\x92" "\xd9\x38" BODY "0123456789012345",
    count_prefix[] = "\x81" "\xa5" "count",
    frame_prefix[] = "\x81" "\xa5" "frame";
// clang-format on

static inline void verify_and_free(iso_message *message, const char *prefix, uint32_t number) {
    struct value expected;
    pack(&expected, prefix, number);
    size_t size;
    const void *data = iso_message_data(message, &size);
    if (size != expected.size || memcmp(data, expected.data, size) != 0)
        errx(1, "the message with the number %u is missing, out of order or damaged", number);
    iso_message_free(message);
}

/* ---- The server ---- */

static uint32_t number_param(const iso_message *call, const char *name) {
    int64_t number;
    check(iso_param_integer(call, name, &number));
    return number;
}

static int reply_number(const iso_message *call, uint32_t number) {
    struct value reply;
    pack(&reply, "", number);
    return iso_reply(client, call, reply.data, reply.size);
}

static int on_put(iso_client *server, iso_message *call, void *context) {
    (void)server, (void)context;
    return reply_number(call, number_param(call, "id"));
}

static int on_show(iso_client *server, iso_message *call, void *context) {
    (void)server, (void)context;
    int memfd;
    check(iso_param_descriptor(call, "frame", &memfd));
    return reply_number(call, map_frame(memfd));
}

static int on_posts(iso_client *server, iso_message *call, void *context) {
    (void)context;
    uint32_t count = number_param(call, "count");
    for (uint32_t number = 1; number <= count; number++) {
        struct value item;
        pack(&item, item_prefix, number);
        check(iso_post(server, iso_named(client_name), item.data, item.size, ISO_MORE));
    }
    return 0;
}

static int on_parts(iso_client *server, iso_message *call, void *context) {
    (void)context;
    uint32_t count = number_param(call, "count");
    for (uint32_t number = 1; number <= count; number++) {
        struct value item;
        pack(&item, item_prefix, number);
        check(iso_emit(server, call, item.data, item.size, ISO_MORE));
    }
    return 0;
}

static const iso_param put_params[] = {{"id", "integer"}, {"op", "string"}, {"body", "string"}, {0}},
                       show_params[] = {{"frame", "descriptor"}, {0}},
                       count_params[] = {{"count", "integer"}, {0}};
static const iso_method methods[] = {
    {.name = "put", .handler = on_put, .params = put_params},
    {.name = "show", .handler = on_show, .params = show_params},
    {.name = "posts", .handler = on_posts, .params = count_params},
    {.name = "parts", .handler = on_parts, .params = count_params, .streams = true},
};
static const iso_service definition = ISO_SERVICE(NULL, methods);

static void serve(void) {
    for (;;) {
        iso_message *call;
        check(iso_receive(client, ISO_FOREVER, &call));
        if (iso_message_method(call)) {
            check(iso_dispatch(client, &definition, call, NULL));
        } else {
            check(on_put(client, call, NULL));
            iso_message_free(call);
        }
    }
}

static void open_client(const char *address, bool is_server) {
    iso_options options = ISO_OPTIONS_INIT;
    options.socket_path = address;
    options.flags = is_server ? ISO_ACCEPT_DESCRIPTORS : 0;
    check(iso_connect(&client, &options));
    iso_port port;
    check(iso_open(client, &port));
    check(iso_register(client, is_server ? plain_name : client_name, port));
    if (is_server) {
        check(iso_open(client, &port));
        check(iso_serve(client, service_name, port, &definition));
    }
}

/* ---- The client ---- */

static void call_plain(uint32_t id) {
    struct value params;
    iso_message *reply;
    pack(&params, params_prefix, id);
    check(iso_call(client, iso_named(plain_name), params.data, params.size, ISO_DEFAULT, &reply));
    verify_and_free(reply, "", id);
}

static void call_method(uint32_t id) {
    struct value params;
    iso_message *reply;
    pack(&params, params_prefix, id);
    check(iso_call_method(client, iso_named(service_name), "put", params.data, params.size, ISO_DEFAULT,
                          &reply));
    verify_and_free(reply, "", id);
}

static void pass_frame(int memfd, uint32_t size) {
    uint8_t params[sizeof frame_prefix - 1 + ISO_PACKED_SIZE];
    iso_message *reply;
    memcpy(params, frame_prefix, sizeof frame_prefix);
    iso_pack_descriptor(memfd, params + sizeof frame_prefix - 1);
    check(
        iso_call_method(client, iso_named(service_name), "show", params, sizeof params, ISO_DEFAULT, &reply));
    verify_and_free(reply, "", size);
}

static iso_ticket ask_for(const char *method, uint32_t count, unsigned flags) {
    struct value params;
    iso_ticket ticket;
    pack(&params, count_prefix, count);
    check(iso_call_method_start(client, iso_named(service_name), method, params.data, params.size, flags,
                                ISO_FOREVER, &ticket));
    return ticket;
}

/* The call's result may overtake posts that are still in the mailbox. */
static void read_posts(uint32_t count) {
    ask_for("posts", count, 0);
    bool has_result = false;
    for (uint32_t received = 0; received < count || !has_result;) {
        iso_message *message;
        check(iso_receive(client, ISO_FOREVER, &message));
        if (iso_message_kind(message) == ISO_POST) {
            verify_and_free(message, item_prefix, ++received);
            continue;
        }
        if (iso_message_status(message) < 0)
            errx(1, "%s", iso_message_error(message));
        has_result = true;
        iso_message_free(message);
    }
}

static void read_parts(uint32_t count) {
    iso_ticket ticket = ask_for("parts", count, ISO_STREAM);
    uint32_t received = 0;
    iso_message *message;
    while (check(iso_stream_next(client, ticket, &message)) == ISO_GOT_PART)
        verify_and_free(message, item_prefix, ++received);
    iso_message_free(message);
    REQUIRE(received == count);
}

const struct service service = {.open = open_client,
                                .serve = serve,
                                .call_method = call_method,
                                .pass_frame = pass_frame,
                                .call_plain = call_plain,
                                .read_posts = read_posts,
                                .read_parts = read_parts};
