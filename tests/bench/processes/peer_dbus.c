/* D-Bus through sd-bus. Each message is a method call that wants no reply, so the bus tracks none. */
#include "tests/bench/processes/peer.h"

#include <systemd/sd-bus.h>

static const char interface[] = "bench.Sink", method[] = "Put";

static sd_bus *bus;
static sd_bus_message *received;
static const char *theirs;

static int keep_if_ours(sd_bus_message *message, void *context, sd_bus_error *error) {
    (void)context, (void)error;
    if (sd_bus_message_is_method_call(message, interface, method) <= 0)
        return 0;
    received = sd_bus_message_ref(message);
    return 1;
}

static void open_link(const struct link *link) {
    REQUIRE(sd_bus_new(&bus) >= 0);
    REQUIRE(sd_bus_set_address(bus, link->address) >= 0);
    REQUIRE(sd_bus_set_bus_client(bus, true) >= 0);
    REQUIRE(sd_bus_add_filter(bus, NULL, keep_if_ours, NULL) >= 0);
    REQUIRE(sd_bus_start(bus) >= 0);
    REQUIRE(sd_bus_request_name(bus, link->mine, 0) >= 0);
    theirs = link->theirs;
}

static void send_message(struct bytes message) {
    sd_bus_message *call;
    REQUIRE(sd_bus_message_new_method_call(bus, &call, theirs, "/", interface, method) >= 0);
    REQUIRE(sd_bus_message_set_expect_reply(call, false) >= 0);
    REQUIRE(sd_bus_message_append_array(call, 'y', message.data, message.size) >= 0);
    REQUIRE(sd_bus_send(bus, call, NULL) >= 0);
    /* Once the socket is full, sd-bus would queue messages without writing them. */
    REQUIRE(sd_bus_flush(bus) >= 0);
    sd_bus_message_unref(call);
}

static struct bytes receive_message(void) {
    received = sd_bus_message_unref(received);
    while (!received) {
        int progress = sd_bus_process(bus, NULL);
        REQUIRE(progress > 0 || (progress == 0 && sd_bus_wait(bus, UINT64_MAX) >= 0));
    }
    struct bytes message;
    REQUIRE(sd_bus_message_read_array(received, 'y', &message.data, &message.size) > 0);
    return message;
}

const struct peer peer = {.open = open_link, .send = send_message, .receive = receive_message};
