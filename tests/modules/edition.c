/* Registers its argument, a short string, as a name, and answers each call with EDITION and the number of
 * calls so far. The other macros spoil it in various ways. */
#include <isoport-module.h>

#include <string.h>

#ifndef EDITION
#define EDITION 1
#endif

static uint8_t calls;

ISOM_API int isom_from_the_future(isom_self *self);

static int answer(isom_self *self, const isom_event *event, void *context) {
    (void)context;
#ifdef NEEDS_MORE
    isom_from_the_future(self);
#endif
    const uint8_t pair[] = {0x92, EDITION, ++calls};
    return isom_reply(self, event->call, pair, sizeof pair);
}

int start(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    char name[32] = "";
    if (event->size <= sizeof name)
        memcpy(name, (const char *)event->data + 1, event->size - 1);
    iso_port port;
    int error = isom_open(self, answer, NULL, &port);
    return error ? error : isom_register(self, name, port);
}

#if defined(VERSION)
const isom_module isoport_module = {VERSION, start};
#elif !defined(UNDECLARED)
ISOM_MODULE(start);
#endif
