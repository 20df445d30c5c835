/* All the memory that the daemon accounts for, against the `memory` limit. Any thread.
 * A while after much of it is freed, the allocator is told to give it back to the system.
 *
 * A *share* is a ledger within another, and what is charged to it is charged to both. A user whom the access
 * rules admit has a share of the daemon's ledger, and each of that user's clients a share of that. A share
 * may take half of what it is within, and a user's no more than `user_memory`. It lives while anything is
 * charged to it, so what a client leaves behind still counts when its user connects again. */
#pragma once

#include "daemon/base/log.h"
#include "daemon/base/table.h"
#include "daemon/sched/timer.h"
#include "proto/fault.h"

#include <stddef.h>

struct ledger {
    _Atomic uint64_t total, peak;
    const _Atomic uint64_t *limit; /* among the broker's limits, so that it follows a reload */
    struct ledger *parent;         /* NULL in the daemon's own; retained */
    uint32_t clients;              /* under the registry: those connected, of all with a share in this one */
    struct log_gate hoarder_log;

    /* In a share. */
    atomic_uint references;
    atomic_bool is_exempt; /* a client's, while it is an administrator: only the daemon's limit holds */

    /* In the daemon's own. */
    struct lock shares_lock; /* no other is taken under it */
    struct table users;
    struct alarms *alarms;
    struct alarm trim;
    atomic_bool trim_is_set;
};

void ledger_init(struct ledger *ledger, const _Atomic uint64_t *limit, struct alarms *alarms);

/* A new client's share, with one reference, within the share of `uid`. NULL if out of memory. */
struct ledger *ledger_new_share(struct ledger *daemon, const _Atomic uint64_t *user_limit, uint32_t uid);

/* What the log calls a client's share, even after the client has gone. */
void ledger_set_title(struct ledger *share, const char *title);

static inline bool ledger_is_share(const struct ledger *ledger) {
    return ledger->parent != NULL;
}

/* These do nothing to the daemon's own, and are safe under any lock. */
struct ledger *ledger_retain(struct ledger *ledger);
void ledger_release(struct ledger *ledger);

void ledger_charge(struct ledger *ledger, size_t size);
void ledger_refund(struct ledger *ledger, size_t size);

/* Of a share alone, for what the daemon's ledger has already under another heading. */
void ledger_charge_share(struct ledger *share, size_t size);
void ledger_refund_share(struct ledger *share, size_t size);

/* As ledger_has_room, for one who can do without: it logs nothing. */
bool ledger_can_spare(struct ledger *ledger, size_t size);

/* Whether `size` more would leave it, and all that it is within, at least half empty. */
bool ledger_stays_half_empty(struct ledger *ledger, size_t size);

/* Whether `size` more would take a client's user no further than `overdraft` past its limit. */
bool ledger_can_overdraw(struct ledger *share, size_t size, size_t overdraft);

/* Explains that this very ledger has no room. */
void ledger_explain(const struct ledger *ledger, struct fault *fault);

/* Likewise, and gives ISO_E_LIMIT where the compiler can see it. */
#define ledger_refuse(ledger, fault) (ledger_explain(ledger, fault), ISO_E_LIMIT)

const struct ledger *ledger_share_without_room(struct ledger *share, size_t size);

/* This ledger, or the first that it is within, that has no room for `size`; or NULL. */
static inline const struct ledger *ledger_without_room(struct ledger *ledger, size_t size) {
    if (ledger_is_share(ledger))
        return ledger_share_without_room(ledger, size);
    return relaxed_load(&ledger->total) + size > relaxed_load(ledger->limit) ? ledger : NULL;
}

/* A share that has no room names its hoarder in the log. */
static inline bool ledger_has_room(struct ledger *ledger, size_t size) {
    return !ledger_without_room(ledger, size);
}

/* 0 if there is room for `size`, which this does not charge. */
static inline int ledger_check(struct ledger *ledger, size_t size, struct fault *fault) {
    const struct ledger *full = ledger_without_room(ledger, size);
    return full ? ledger_refuse(full, fault) : 0;
}

/* Follows a sum that changes with every message. Only whole pages are booked, so that most changes leave
 * the shared counter alone. */
static inline void ledger_follow(struct ledger *ledger, size_t before, size_t after) {
    const size_t page_mask = ~(size_t)4095;
    before &= page_mask;
    after &= page_mask;
    if (after > before)
        ledger_charge(ledger, after - before);
    else if (after < before)
        ledger_refund(ledger, before - after);
}
