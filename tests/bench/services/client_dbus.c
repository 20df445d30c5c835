/* The service on D-Bus through sd-bus, which checks each call against the method's signature. */
#include "tests/bench/services/service_client.h"

#include <systemd/sd-bus.h>

static const char name[] = "bench.Service"; /* of the connection, and of the interface */

static sd_bus *bus;

static int on_put(sd_bus_message *call, void *context, sd_bus_error *error) {
    (void)context, (void)error;
    uint32_t id;
    REQUIRE(sd_bus_message_read(call, "u", &id) > 0);
    return sd_bus_reply_method_return(call, "u", id);
}

static int on_show(sd_bus_message *call, void *context, sd_bus_error *error) {
    (void)context, (void)error;
    int memfd;
    REQUIRE(sd_bus_message_read(call, "h", &memfd) > 0);
    return sd_bus_reply_method_return(call, "u", map_frame(memfd));
}

/* For a privileged method, sd-bus would ask the bus about each caller. */
static const sd_bus_vtable methods[] = {
    SD_BUS_VTABLE_START(0),
    SD_BUS_METHOD("Put", "uss", "u", on_put, SD_BUS_VTABLE_UNPRIVILEGED),
    SD_BUS_METHOD("Show", "h", "u", on_show, SD_BUS_VTABLE_UNPRIVILEGED),
    SD_BUS_VTABLE_END,
};

static void open_bus(const char *address, bool is_server) {
    REQUIRE(sd_bus_new(&bus) >= 0);
    REQUIRE(sd_bus_set_address(bus, address) >= 0);
    REQUIRE(sd_bus_set_bus_client(bus, true) >= 0);
    REQUIRE(sd_bus_start(bus) >= 0);
    if (is_server) {
        REQUIRE(sd_bus_add_object_vtable(bus, NULL, "/", name, methods, NULL) >= 0);
        REQUIRE(sd_bus_request_name(bus, name, 0) >= 0);
    }
}

static void serve(void) {
    for (;;) {
        int progress = sd_bus_process(bus, NULL);
        REQUIRE(progress > 0 || (progress == 0 && sd_bus_wait(bus, UINT64_MAX) >= 0));
    }
}

static void verify_and_free(sd_bus_message *reply, uint32_t expected) {
    uint32_t number;
    REQUIRE(sd_bus_message_read(reply, "u", &number) > 0 && number == expected);
    sd_bus_message_unref(reply);
}

static void call_method(uint32_t id) {
    sd_bus_message *reply;
    REQUIRE(sd_bus_call_method(bus, name, "/", name, "Put", NULL, &reply, "uss", id, OPERATION, BODY) >= 0);
    verify_and_free(reply, id);
}

static void pass_frame(int memfd, uint32_t size) {
    sd_bus_message *reply;
    REQUIRE(sd_bus_call_method(bus, name, "/", name, "Show", NULL, &reply, "h", memfd) >= 0);
    verify_and_free(reply, size);
}

const struct service service = {
    .open = open_bus, .serve = serve, .call_method = call_method, .pass_frame = pass_frame};
