/* What a module knows by a number: its timers, calls and lookups, and the calls that it has deferred. A
 * number and not a pointer, so that cancelling late or answering twice is harmless. */
#pragma once

#include "daemon/native/self.h"

struct ticket {
    struct table_entry entry;
    isom_ticket number;
    struct request *request;  /* the isolate's own, whose tag points here; or a deferred call */
    struct callback callback; /* zeroed for a deferred call */
    uint64_t period;          /* of a periodic timer */
    bool is_owed;             /* see `struct running` */
};

/* Not yet in the table: go on with ticket_issue, or isom_free. NULL past the isolate's memory limit. */
struct ticket *ticket_new(isom_self *self, struct callback callback);

/* For a request of the isolate's own. `out` may be NULL. */
void ticket_issue(isom_self *self, struct ticket *ticket, struct request *request, isom_ticket *out);

/* Under the number that it has. */
void ticket_add(isom_self *self, struct ticket *ticket);

struct ticket *ticket_find(isom_self *self, isom_ticket number);

/* Leaves its request alone. */
void ticket_free(isom_self *self, struct ticket *ticket);

/* Its request has ended and is taken: frees it, or if it is periodic sets it again. */
int ticket_redeem(isom_self *self, struct ticket *ticket);

void ticket_cancel_all(isom_self *self); /* but for deferred calls */
void ticket_forget_all(isom_self *self); /* at the end, when core frees the requests */
