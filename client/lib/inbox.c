#include "client/lib/inbox.h"

/* The daemon has ended such a call already. */
static void drop(iso_message *message) {
    message_settle(message);
    iso_message_free(message);
}

iso_message *inbox_take_result(struct inbox *inbox, iso_ticket ticket) {
    for (iso_message *previous = NULL, *at = inbox->first; at; previous = at, at = at->next)
        if (at->kind == ISO_RESULT && at->id == ticket)
            return inbox_take(inbox, previous);
    return NULL;
}

void inbox_drop_port(struct inbox *inbox, iso_port port) {
    for (iso_message *previous = NULL, *at = inbox->first, *next; at; at = next) {
        next = at->next;
        if (message_is_delivery(at) && at->port == port)
            drop(inbox_take(inbox, previous));
        else
            previous = at;
    }
}

void inbox_deinit(struct inbox *inbox) {
    while (inbox->first)
        drop(inbox_take(inbox, NULL));
}
