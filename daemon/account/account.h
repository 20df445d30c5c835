/* All the memory that the daemon accounts for, against the `memory` limit. Any thread.
 * A while after much of it is freed, the allocator is told to give it back to the system.
 *
 * A *share* is a account within another, and what is charged to it is charged to both. A user whom the access
 * rules admit has a share of the daemon's account, and each of that user's clients a share of that. A share
 * may take half of what it is within, and a user's no more than `user_memory`. It lives while anything is
 * charged to it, so what a client leaves behind still counts when its user connects again. */
#pragma once

#include "daemon/base/log.h"
#include "daemon/base/table.h"
#include "daemon/sched/timer.h"
#include "proto/fault.h"

#include <stddef.h>

struct account {
    _Atomic uint64_t total, peak;
    const _Atomic uint64_t *limit; /* among the broker's limits, so that it follows a reload */
    struct account *parent;        /* NULL in the daemon's own; retained */
    uint32_t client_count;         /* under the registry: those connected, of all with a share in this one */
    struct log_limiter hoarder_log;

    /* In a share. */
    atomic_uint references;
    atomic_bool is_exempt; /* a client's, while it is an administrator: only the daemon's limit holds */

    /* In the daemon's own. */
    struct lock shares_lock; /* no other is taken under it */
    struct table users;
    struct timer_queue *timers;
    struct timer trim;
    atomic_bool trim_is_set;
};

void account_init(struct account *account, const _Atomic uint64_t *limit, struct timer_queue *timers);
void account_deinit(struct account *account);

/* A new client's share, with one reference, within the share of `uid`. NULL if out of memory. */
struct account *quota_new(struct account *daemon, const _Atomic uint64_t *user_limit, uint32_t uid);

/* What the log calls a client's share, even after the client has gone. */
void quota_set_title(struct account *share, const char *title);

static inline bool account_is_quota(const struct account *account) {
    return account->parent != NULL;
}

/* These do nothing to the daemon's own, and are safe under any lock. */
struct account *account_retain(struct account *account);
void account_release(struct account *account);

void account_charge(struct account *account, size_t size);
void account_refund(struct account *account, size_t size);

/* Of a share alone, for what the daemon's account has already under another heading. */
void quota_charge(struct account *share, size_t size);
void quota_refund(struct account *share, size_t size);

/* As account_has_room, for one who can do without: it logs nothing. */
bool account_has_room_quietly(struct account *account, size_t size);

/* Whether `size` more would leave it, and all that it is within, at least half empty. */
bool account_stays_half_empty(struct account *account, size_t size);

/* Whether `size` more would take a client's user no further than `overdraft` past its limit. */
bool quota_can_overdraw(struct account *share, size_t size, size_t overdraft);

/* Explains that this very account has no room. */
void account_explain(const struct account *account, struct fault *fault);

/* Likewise, and gives ISO_E_LIMIT where the compiler can see it. */
#define account_refuse(account, fault) (account_explain(account, fault), ISO_E_LIMIT)

const struct account *quota_find_full(struct account *share, size_t size);

/* This account, or the first that it is within, that has no room for `size`; or NULL. */
static inline const struct account *account_find_full(struct account *account, size_t size) {
    if (account_is_quota(account))
        return quota_find_full(account, size);
    return relaxed_load(&account->total) + size > relaxed_load(account->limit) ? account : NULL;
}

/* A share that has no room names its hoarder in the log. */
static inline bool account_has_room(struct account *account, size_t size) {
    return !account_find_full(account, size);
}

/* 0 if there is room for `size`, which this does not charge. */
static inline int account_check(struct account *account, size_t size, struct fault *fault) {
    const struct account *full = account_find_full(account, size);
    return full ? account_refuse(full, fault) : 0;
}

/* Follows a sum that changes with every message. Only whole pages are booked, so that most changes leave
 * the shared counter alone. */
static inline void account_update(struct account *account, size_t before, size_t after) {
    const size_t page_mask = ~(size_t)4095;
    before &= page_mask;
    after &= page_mask;
    if (after > before)
        account_charge(account, after - before);
    else if (after < before)
        account_refund(account, before - after);
}
