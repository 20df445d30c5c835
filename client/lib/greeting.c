#include "client/lib/greeting.h"

struct params greeting_params(const iso_client *client) {
    struct params params = {0};
    params_add_uint(&params, "version", PROTOCOL_VERSION);
    params_add_text(&params, "name", *client->name ? client->name : NULL);
    return params;
}

static int timeout_from(const iso_message *hello, const char *key) {
    int64_t milliseconds = (int64_t)result_number(hello, key);
    return milliseconds < 0 || milliseconds > INT_MAX ? ISO_FOREVER : (int)milliseconds;
}

void greeting_take(iso_client *client, iso_message *hello) {
    client->info = (iso_connection_info){
        .id = result_number(hello, "id"),
        .socket_path = client->address.sun_path,
        .message_size = result_number(hello, "message_size"),
        .mailbox_size = result_number(hello, "mailbox_size"),
        .window = result_number(hello, "window"),
        .send_timeout_ms = timeout_from(hello, "send_timeout_ms"),
        .call_timeout_ms = timeout_from(hello, "call_timeout_ms"),
    };
    iso_message_free(hello);
    client->flow.window = client->info.window;
    /* Not message_size, which a reload of the daemon may raise. No daemon sends 2 GiB, and the
     * size of a longer frame's allocation could wrap on a 32-bit system. */
    client->input.longest_frame = INT32_MAX;
}
