/* A module for test_descriptor_isolates.py. Each name does one thing with the message that it gets. */
#include <isoport-module.h>
#include <string.h>
#include <unistd.h>

static int echo(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    return isom_reply(self, event->call, event->data, event->size);
}

static int greet(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    int descriptor, error = isom_param_descriptor(event, "to", &descriptor);
    if (error)
        return error;
    return write(descriptor, "hello", 5) == 5 ? 0 : isom_fail(self, "cannot write to %d", descriptor);
}

/* Replies with a sealed memfd of the second half of the one that it gets. */
static int halve(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    const void *bytes;
    size_t size;
    int error = isom_sealed_map(self, isom_unpack_descriptor(event->data, event->size), &bytes, &size);
    if (error)
        return error;
    int half = isom_sealed_make(self, (const char *)bytes + size / 2, size - size / 2);
    isom_sealed_unmap(bytes, size);
    if (half < 0)
        return half;
    uint8_t packed[ISOM_PACKED_SIZE];
    isom_pack_descriptor(half, packed);
    error = isom_reply(self, event->call, packed, sizeof packed);
    close(half);
    return error;
}

/* Replies with the msgpack inside a short bin, as a careless module might. */
static int unwrap(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    return isom_reply(self, event->call, (const char *)event->data + 2, event->size - 2);
}

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)event, (void)context;
    static const struct {
        const char *name;
        isom_handler *handler;
    } services[] = {{"echo", echo}, {"greet", greet}, {"halve", halve}, {"unwrap", unwrap}};
    int error = 0;
    for (size_t index = 0; !error && index < sizeof services / sizeof *services; index++) {
        iso_port port;
        error = isom_open(self, services[index].handler, NULL, &port);
        error = error ? error : isom_register(self, services[index].name, port);
    }
    return error;
}

ISOM_MODULE(start);
