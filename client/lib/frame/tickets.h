/* The table of asynchronous calls and requests in flight, with a deadline for each. A ticket's number has its
 * slot in the low bits, and the slot's generation above them. A zeroed table is empty. */
#pragma once

#include "client/lib/isoport.h"
#include "client/lib/transport/deadline.h"

struct tickets {
    struct ticket_slot *slots;
    uint32_t count, capacity, live;
    uint32_t first_free;       /* meaningful while live < count */
    int64_t earliest_deadline; /* no live ticket's deadline is earlier */
};

void tickets_deinit(struct tickets *tickets);

/* Returns a new ticket, or 0 if out of memory. */
iso_ticket tickets_add(struct tickets *tickets, int64_t deadline);

bool tickets_has(const struct tickets *tickets, iso_ticket ticket);

/* Returns false if the ticket was not in flight. */
bool tickets_remove(struct tickets *tickets, iso_ticket ticket);

/* Calls `expire`, which may remove the ticket, for each ticket whose deadline has passed. */
void tickets_expire(struct tickets *tickets, void (*expire)(iso_client *, iso_ticket), iso_client *client);
void tickets_mark_all_expired(struct tickets *tickets);

static inline int64_t tickets_deadline(const struct tickets *tickets) {
    return tickets->live ? tickets->earliest_deadline : DEADLINE_NEVER;
}
