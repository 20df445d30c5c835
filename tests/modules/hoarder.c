/* Holds the name "svc". It answers nil at once and nothing else ever, and its timer is never due. */
#include <isoport-module.h>

static int take(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    return *(const uint8_t *)event->data == 0xc0 ? isom_reply(self, event->call, NULL, 0)
                                                 : isom_defer(self, event->call);
}

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)event;
    iso_port port;
    int error;
    if ((error = isom_timer(self, 3600000, start, context, NULL)) ||
        (error = isom_open(self, take, context, &port)))
        return error;
    return isom_register(self, "svc", port);
}

ISOM_MODULE(start);
