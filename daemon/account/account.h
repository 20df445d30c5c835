/* Memory accounting. Code that allocates for an actor charges the bytes to an *account*, and refunds them
 * when it frees. Charging never fails, so check for room first. Any thread may call these functions.
 *
 * The daemon's account has the limit `memory`. A *quota* is an account within another, and a charge to it
 * also counts in its parents. Under access rules, each user has a quota within the daemon's account, and each
 * client has a quota within its user's. A quota's limit is half of its parent's, and for a user at most
 * `user_memory`. Whatever is charged to a quota holds a reference to it, so the messages that a client leaves
 * behind still count when its user connects again. */
#pragma once

#include "daemon/base/log.h"
#include "daemon/base/table.h"
#include "daemon/sched/timer.h"
#include "proto/fault.h"

struct account {
    _Atomic uint64_t total, peak;  /* bytes; the peak is since the last trim, and only the daemon's has one */
    const _Atomic uint64_t *limit; /* it points into struct limits, so that it follows a reload */
    struct account *parent;        /* retained; NULL in the daemon's account */
    uint32_t client_count;         /* under the registry: the connected clients with a quota within this */
    struct log_limiter full_log;   /* for lines that say that a quota is full */

    /* Only in a quota. */
    atomic_uint references;
    atomic_bool is_exempt; /* the client is an administrator, so only the daemon's limit applies */

    /* Only in the daemon's account. */
    struct lock quotas_lock;
    struct table users; /* their quotas, by uid */
    struct timer_queue *timers;
    struct timer trim; /* returns free memory to the system, a second after much was refunded */
    atomic_bool trim_is_armed;
};

void account_init(struct account *account, const _Atomic uint64_t *limit, struct timer_queue *timers);
void account_deinit(struct account *account);

/* Makes a client's quota, with one reference, within the quota of `uid`. Returns NULL if out of memory. */
struct account *quota_new(struct account *daemon, const _Atomic uint64_t *user_limit, uint32_t uid);

/* Sets how the log names the client that owns the quota, even after the client has gone. */
void quota_set_title(struct account *quota, const char *title);

static inline bool account_is_quota(const struct account *account) {
    return account->parent != NULL;
}

/* These do nothing to the daemon's account. They are safe under any lock but a LOCK_LEAF. */
struct account *account_retain(struct account *account);
void account_release(struct account *account);

void account_charge(struct account *account, size_t size);
void account_refund(struct account *account, size_t size);

/* These change only quotas, for memory that other code has already charged to the daemon's account. */
void quota_charge(struct account *quota, size_t size);
void quota_refund(struct account *quota, size_t size);

uint64_t account_limit(const struct account *account);

/* Whether `size` more bytes fit. It never logs, so it suits a caller that can manage with less. */
bool account_has_room_quietly(struct account *account, size_t size);

/* Whether `size` more bytes would leave the account and its parents at least half empty. */
bool account_stays_half_empty(struct account *account, size_t size);

/* For a client's quota: whether `size` more bytes would take its user at most `overdraft` past the limit. */
bool quota_can_overdraw(struct account *quota, size_t size, size_t overdraft);

/* Sets the fault to ISO_E_LIMIT, with a text that names the limit of this account. */
void account_explain(const struct account *account, struct fault *fault);

/* Calls account_explain, and gives ISO_E_LIMIT. As a macro, it shows the compiler that this is not 0. */
#define account_refuse(account, fault) (account_explain(account, fault), ISO_E_LIMIT)

const struct account *quota_find_full(struct account *quota, size_t size);

/* Returns the account, or its nearest parent, that has no room for `size` more bytes, or NULL. If that is a
 * quota, the log names the client that holds most of it. */
static inline const struct account *account_find_full(struct account *account, size_t size) {
    if (account_is_quota(account))
        return quota_find_full(account, size);
    return relaxed_load(&account->total) + size > relaxed_load(account->limit) ? account : NULL;
}

static inline bool account_has_room(struct account *account, size_t size) {
    return !account_find_full(account, size);
}

/* Returns 0 if there is room for `size` more bytes, or else ISO_E_LIMIT. It charges nothing. */
static inline int account_check(struct account *account, size_t size, struct fault *fault) {
    const struct account *full = account_find_full(account, size);
    return full ? account_refuse(full, fault) : 0;
}

/* Charges or refunds the change in a total that varies with every message. Only whole pages count, so that
 * most changes leave the shared counter alone. */
static inline void account_update(struct account *account, size_t before, size_t after) {
    const size_t page_mask = ~(size_t)4095;
    before &= page_mask;
    after &= page_mask;
    if (after > before)
        account_charge(account, after - before);
    else if (after < before)
        account_refund(account, before - after);
}
