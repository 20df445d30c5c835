/* A module's requests to read and to clear retained values. One ticket lasts for all the pages of a query. */
#pragma once

#include "daemon/native/ticket.h"

enum retained_step {
    RETAINED_NO_EVENT,   /* the ticket waits for its next page */
    RETAINED_NEXT_VALUE, /* the event has a value, and the ticket waits for its next page */
    RETAINED_LAST_EVENT, /* the caller frees the ticket */
};

/* Takes the result of such a ticket's request. It fills in the event and `*value`, which then point into
 * the request. `fault->code` becomes 0, or the error that makes this event the last. */
enum retained_step retained_advance(isom_self *self, struct ticket *ticket, isom_event *event,
                                    struct value *value, struct fault *fault);
