/* The table of asynchronous calls and requests in flight, with a deadline for each. A ticket's number has its
 * slot in the low bits, and the slot's generation above them. A zeroed table is empty. */
#pragma once

#include "client/lib/isoport.h"
#include "client/lib/transport/deadline.h"

struct ticket_slot {
    iso_ticket ticket; /* the latest ticket to use this slot */
    int64_t deadline;
    uint32_t next_free;
    bool live, is_call, is_stream;

    /* The rest is for a call that takes parts: see session/streams.h. */
    bool has_begun;            /* a part or a Begin frame has come */
    bool has_ended;            /* its result is in the inbox */
    bool is_listed_as_drained; /* in the client's `drained_streams` */
    bool has_default_timeout;  /* so the daemon lifts the timeout if the call turns out to be a stream */
    uint64_t probe_id;         /* of the request that asks whether the daemon is frozen, or 0 */
    iso_message *first, *last; /* its messages in the inbox */
    uint64_t taken; /* the cost of the parts that the program has taken since the last Read frame */
};

struct tickets {
    struct ticket_slot *slots;
    uint32_t count, capacity, live;
    uint32_t first_free;       /* meaningful while live < count */
    int64_t earliest_deadline; /* no live ticket's deadline is earlier */
};

void tickets_deinit(struct tickets *tickets);

/* Returns a new ticket, or 0 if out of memory. */
iso_ticket tickets_add(struct tickets *tickets, int64_t deadline);

/* Returns NULL if the ticket is not in flight. The slot may move at the next tickets_add. */
struct ticket_slot *tickets_find(const struct tickets *tickets, iso_ticket ticket);

/* Returns false if the ticket was not in flight. */
bool tickets_remove(struct tickets *tickets, iso_ticket ticket);

/* Calls `expire`, which may remove the ticket or move its deadline, for each one whose deadline has passed.
 */
void tickets_expire(struct tickets *tickets, void (*expire)(iso_client *, iso_ticket), iso_client *client);
void tickets_mark_all_expired(struct tickets *tickets);

static inline int64_t tickets_deadline(const struct tickets *tickets) {
    return tickets->live ? tickets->earliest_deadline : DEADLINE_NEVER;
}
