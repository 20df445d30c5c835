/* The calls and requests in flight, with the time at which the library gives up on each. A ticket's number
 * is its slot, and above that how often the slot has been used. A zeroed table is empty. */
#pragma once

#include "client/lib/deadline.h"
#include "client/lib/isoport.h"

struct tickets {
    struct ticket_slot *slots;
    uint32_t count, capacity, live;
    uint32_t first_free; /* meaningful while live < count */
    int64_t soonest;     /* no live ticket's deadline is earlier */
};

void tickets_deinit(struct tickets *tickets);

/* 0 if there is no memory. */
iso_ticket tickets_add(struct tickets *tickets, int64_t deadline);

bool tickets_has(const struct tickets *tickets, iso_ticket ticket);

/* False if it was not in flight. */
bool tickets_remove(struct tickets *tickets, iso_ticket ticket);

/* Calls `expire`, which may remove the ticket, for each whose deadline has passed. */
void tickets_expire(struct tickets *tickets, void (*expire)(iso_client *, iso_ticket), iso_client *client);

/* Makes every deadline one that has passed. */
void tickets_make_due(struct tickets *tickets);

static inline int64_t tickets_deadline(const struct tickets *tickets) {
    return tickets->live ? tickets->soonest : DEADLINE_NEVER;
}
