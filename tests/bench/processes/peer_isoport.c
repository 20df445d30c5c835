/* isoport through libisoport. Messages are addressed by name, as they are with the other brokers. */
#include "tests/bench/processes/peer.h"

#include <isoport.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

static iso_client *client;
static iso_address theirs;
static unsigned post_flags;
static iso_message *received;

static void check(int status) {
    if (status < 0)
        errx(1, "%s: %s", iso_strerror(status), iso_last_error(client));
}

/* An address is a daemon's socket, or "A,B": those of the nodes "client" and "server" of a cluster. */
static void open_link(const struct link *link) {
    static char near[PATH_MAX], remote_name[64];
    const char *comma = strchr(link->address, ',');
    snprintf(near, sizeof near, "%.*s", (int)strcspn(link->address, ","), link->address);
    snprintf(remote_name, sizeof remote_name, "%s@%s", link->theirs, link->server ? "client" : "server");
    iso_options options = ISO_OPTIONS_INIT;
    options.socket_path = comma && link->server ? comma + 1 : near;
    check(iso_connect(&client, &options));
    iso_port port;
    check(iso_open(client, &port));
    check(iso_register(client, link->mine, port));
    theirs = iso_named(comma ? remote_name : link->theirs);
    post_flags = link->batched ? ISO_MORE : 0;
}

/* There is no flush: waiting for a message sends what ISO_MORE held back. */
static void send_message(struct bytes message) {
    check(iso_post(client, theirs, message.data, message.size, post_flags));
}

static struct bytes keep(iso_message *message) {
    iso_message_free(received);
    received = message;
    struct bytes bytes;
    bytes.data = iso_message_data(message, &bytes.size);
    return bytes;
}

static struct bytes receive_message(void) {
    iso_message *message;
    check(iso_receive(client, ISO_FOREVER, &message));
    return keep(message);
}

static struct bytes call(struct bytes message) {
    iso_message *answer;
    check(iso_call(client, theirs, message.data, message.size, ISO_DEFAULT, &answer));
    return keep(answer);
}

static void reply(struct bytes message) {
    check(iso_reply(client, received, message.data, message.size));
}

const struct peer peer = {
    .open = open_link, .send = send_message, .receive = receive_message, .call = call, .reply = reply};
