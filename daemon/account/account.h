/* Memory accounting. Code that allocates for an actor charges the bytes to an *account*, and refunds them
 * when it frees. Charging never fails, so check for room first. Any thread may call these functions.
 *
 * The daemon's account has the limit `memory`. Every other account is within it, and a charge also counts in
 * the account's parents. Each tree of isolates, each client and each hub is a *holder*, with an account of
 * its own (holder.h). Past the limit, room.c decides who may still grow.
 *
 * A *quota* is an account with a limit of its own. Under access rules, each user has a quota, and each of the
 * user's clients is a holder with a quota within that. A quota's limit is half of its parent's, and for a
 * user at most `user_memory`.
 *
 * Whatever is charged to an account holds a reference to it, so the messages that a client leaves behind
 * still count when its user connects again. */
#pragma once

#include "daemon/base/log.h"
#include "proto/fault.h"

#include <assert.h>
#include <stdbool.h>

struct account {
    _Atomic uint64_t total;        /* bytes */
    const _Atomic uint64_t *limit; /* it points into struct limits, so that it follows a reload */
    struct account *daemon;        /* the daemon's account */
    struct account *parent;        /* retained; NULL in the daemon's account */
    bool is_quota, is_holder;
    atomic_bool is_exempt;       /* a quota of an administrator, so only the daemon's limit applies */
    atomic_uint references;      /* not in the daemon's account */
    uint32_t client_count;       /* under the registry: the connected clients with a quota within this */
    struct log_limiter full_log; /* for lines that say that there is no room */
};

static inline bool account_is_quota(const struct account *account) {
    return account->is_quota;
}

/* Whether the limit `user_memory` applies, as it does to the quota of a user who is no administrator. */
static inline bool account_is_restricted(const struct account *account) {
    return account->is_quota && !relaxed_load(&account->is_exempt);
}

/* These do nothing to the daemon's account. They are safe under any lock but a LOCK_LEAF. */
struct account *account_retain(struct account *account);
void account_release(struct account *account);

/* Only the daemon's own account may be charged under a LOCK_LEAF. */
void account_charge(struct account *account, size_t size);
void account_refund(struct account *account, size_t size);

/* These leave the daemon's account out, for memory that other code has already charged to that. */
void quota_charge(struct account *account, size_t size);
void quota_refund(struct account *account, size_t size);

uint64_t account_limit(const struct account *account);

/* Whether `size` more bytes fit. It never logs and has no holder ended, so it suits a caller that can manage
 * with less. */
bool account_has_room_quietly(struct account *account, size_t size);

/* Whether `size` more bytes would leave the account and its parents at least half empty. */
bool account_stays_half_empty(struct account *account, size_t size);

/* For a client's quota: whether `size` more bytes would take its user at most `overdraft` past the limit. */
bool quota_can_overdraw(struct account *quota, size_t size, size_t overdraft);

/* Sets the fault to ISO_E_LIMIT, with a text that names the limit of this account. */
void account_explain(const struct account *account, struct fault *fault);

/* Calls account_explain, and gives ISO_E_LIMIT. As a macro, it shows the compiler that this is not 0. */
#define account_refuse(account, fault) (account_explain(account, fault), ISO_E_LIMIT)

/* Whether `size` more bytes would leave the daemon within its limit, so that nobody is refused for that. */
static inline bool daemon_has_room(const struct account *daemon, size_t size) {
    return relaxed_load(&daemon->total) + size <= relaxed_load(daemon->limit);
}

const struct account *account_find_full_slow(struct account *account, size_t size);

/* Returns NULL if the account may grow by `size` bytes, or else the account to give to account_explain. The
 * log names the holder that is to blame. */
static inline const struct account *account_find_full(struct account *account, size_t size) {
    if (!account_is_quota(account) && daemon_has_room(account->daemon, size))
        return NULL;
    return account_find_full_slow(account, size);
}

static inline bool account_has_room(struct account *account, size_t size) {
    return !account_find_full(account, size);
}

/* Returns 0 if there is room for `size` more bytes, or else ISO_E_LIMIT. It charges nothing. */
static inline int account_check(struct account *account, size_t size, struct fault *fault) {
    const struct account *full = account_find_full(account, size);
    return full ? account_refuse(full, fault) : 0;
}

/* Returns NULL if the limit `memory` lets a message of `size` bytes join the `backlog` bytes in a mailbox of
 * this account, or else the account to give to account_explain. It does not check quotas. */
const struct account *account_find_full_for_message(struct account *receiver, size_t backlog, size_t size);

static inline bool account_has_room_for_message(struct account *receiver, size_t backlog, size_t size) {
    return daemon_has_room(receiver->daemon, size) || !account_find_full_for_message(receiver, backlog, size);
}

#define ACCOUNT_PAGE_MASK (~(size_t)4095)

/* Charges or refunds the change in a total that varies with every message. Only whole pages count, so that
 * most changes leave the shared counter alone. */
static inline void account_update(struct account *account, size_t before, size_t after) {
    before &= ACCOUNT_PAGE_MASK;
    after &= ACCOUNT_PAGE_MASK;
    if (after > before)
        account_charge(account, after - before);
    else if (after < before)
        account_refund(account, before - after);
}

void account_change_queued(struct account *account, size_t before, size_t after);

/* Does what account_update does, for the bytes in a mailbox. A holder counts these apart as well, since it is
 * others who put them there. */
static inline void account_update_queued(struct account *account, size_t before, size_t after) {
    if ((before ^ after) & ACCOUNT_PAGE_MASK)
        account_change_queued(account, before & ACCOUNT_PAGE_MASK, after & ACCOUNT_PAGE_MASK);
}

/* These do what quota_charge and quota_refund do, for the bytes in a mailbox that are in blobs. */
void account_charge_queued_blobs(struct account *account, size_t size);
void account_refund_queued_blobs(struct account *account, size_t size);

/* These do what account_charge and account_refund do, for the bytes of a blob itself. */
void account_charge_blob(struct account *daemon, size_t size);
void account_refund_blob(struct account *daemon, size_t size);
