#include "daemon/isolate/socket.h"

#include "daemon/isolate/memory.h"
#include "daemon/isolate/reload.h"

#include <stdlib.h>

struct socket_set *socket_set_of(struct isolate *isolate) {
    if (isolate->sockets)
        return isolate->sockets;
    registry_scope(isolate->actor.broker);
    struct socket_set *set = isolate_has_ended(isolate) ? NULL : calloc(1, sizeof *set);
    if (!set)
        return NULL;
    set->isolate = isolate;
    list_init(&set->owned);
    list_init(&set->lent);
    return isolate->sockets = set;
}

size_t socket_set_reconcile(struct socket_set *set) {
    size_t bytes = relaxed_load(&set->bytes);
    if (bytes > set->charged)
        return bytes - set->charged;
    isolate_memory_refund(set->isolate, set->charged - bytes);
    set->charged = bytes;
    return 0;
}

void socket_set_update(struct socket_set *set) {
    struct isolate *isolate = set->isolate;
    socket_set_reconcile(set);
    /* An open socket keeps its isolate alive, as an open port does. */
    unsigned count = relaxed_load(&set->count);
    isolate->actor.keep_alive_ports += count - set->counted;
    set->counted = count;

    bool was_winding_down = set->is_winding_down;
    set->is_winding_down =
        relaxed_load(&isolate->is_stopping) || relaxed_load(&isolate->reload_step) == RELOAD_DRAINING;
    if (set->is_winding_down && !was_winding_down)
        socket_driver_of(isolate)->wake_all(set);
}
