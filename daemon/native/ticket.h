/* A ticket is the number by which a module refers to one of its timers, calls, lookups or deferred calls. It
 * is a number and not a pointer, so that cancelling late or answering twice is harmless. */
#pragma once

#include "daemon/native/self.h"

enum ticket_kind {
    TICKET_PLAIN,
    TICKET_ENQUEUE,
    TICKET_WAIT_JOB,
    TICKET_CANCEL_JOB,
    TICKET_READ_RETAINED,
    TICKET_CLEAR_RETAINED,
    TICKET_STREAM, /* from isom_stream */
    TICKET_ROOM,   /* from isom_await_room */
    TICKET_ON_CANCEL,
};

struct ticket {
    struct table_entry entry;
    isom_ticket number;
    struct request *request;  /* the isolate's own request, whose `tag` points here; or the deferred call */
    struct callback callback; /* zeroed for a deferred call */
    uint64_t period;          /* of a periodic timer, in nanoseconds; otherwise 0 */
    union {
        uint64_t job;     /* the job that is waited for or cancelled; otherwise 0 */
        isom_ticket call; /* of TICKET_ROOM and TICKET_ON_CANCEL: the deferred call */
    };
    enum ticket_kind kind;
    bool serves_message; /* for a call: as in the struct event_state of the event that made it */
    bool is_held;        /* of TICKET_STREAM: its handler gets no event for now */
};

/* Returns NULL past the isolate's memory limit. Then call ticket_issue, ticket_add or isom_free. */
struct ticket *ticket_new(isom_self *self, struct callback callback);

/* Does what ticket_new does, for a zeroed struct of this size that begins with the ticket. */
struct ticket *ticket_new_sized(isom_self *self, struct callback callback, size_t size);

/* Gives the ticket a new number, ties it to one of the isolate's requests, and adds it. `out` may be NULL. */
void ticket_issue(isom_self *self, struct ticket *ticket, struct request *request, isom_ticket *out);

void ticket_add(isom_self *self, struct ticket *ticket); /* to self->tickets, under the number that it has */
struct ticket *ticket_find(isom_self *self, isom_ticket number);
void ticket_free(isom_self *self, struct ticket *ticket); /* does not touch its request */

/* Call this on taking the ticket's result. It restarts a periodic timer, and frees any other ticket. */
int ticket_complete(isom_self *self, struct ticket *ticket);

/* Cancels every timer, call and lookup. Deferred calls stay. */
void ticket_cancel_all(isom_self *self);
