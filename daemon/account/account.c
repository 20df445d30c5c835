#include "daemon/account/account.h"

#include "daemon/base/block_cache.h"
#include "proto/list.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>

enum { WORTH_RETURNING = 1 << 20 };

static bool has_shrunk(struct account *account, uint64_t total) {
    uint64_t peak = relaxed_load(&account->peak);
    return total + WORTH_RETURNING < peak && total < peak - peak / 4;
}

static void trim(struct timer *timer, uint64_t now) {
    (void)now;
    struct account *account = container_of(timer, struct account, trim);
    relaxed_store(&account->trim_is_set, false);
    uint64_t total = relaxed_load(&account->total);
    if (!has_shrunk(account, total))
        return;
    relaxed_store(&account->peak, total);
    block_cache_flush_thread();
    block_cache_flush_shared();
#ifdef __GLIBC__ /* musl gives memory back as it is freed */
    malloc_trim(0);
#endif
}

void account_init(struct account *account, const _Atomic uint64_t *limit, struct timer_queue *timers) {
    *account = (struct account){.limit = limit, .timers = timers, .trim.on_expiry = trim};
    lock_init(&account->shares_lock, LOCK_LEAF);
}

void account_deinit(struct account *account) {
    assert(!account->users.count);
    timer_cancel(account->timers, &account->trim);
}

/* Returns the daemon's account, which it leaves alone. */
static struct account *add_to_shares(struct account *account, uint64_t change) {
    for (; account_is_quota(account); account = account->parent)
        relaxed_add(&account->total, change);
    return account;
}

void quota_charge(struct account *share, size_t size) {
    add_to_shares(share, size);
}

void quota_refund(struct account *share, size_t size) {
    add_to_shares(share, -(uint64_t)size);
}

void account_charge(struct account *account, size_t size) {
    account = add_to_shares(account, size);
    uint64_t total = relaxed_add(&account->total, size) + size;
    if (total > relaxed_load(&account->peak))
        relaxed_store(&account->peak, total);
}

void account_refund(struct account *account, size_t size) {
    account = add_to_shares(account, -(uint64_t)size);
    uint64_t total = relaxed_add(&account->total, -(uint64_t)size) - size;
    if (has_shrunk(account, total) && !relaxed_load(&account->trim_is_set)) {
        relaxed_store(&account->trim_is_set, true);
        timer_arm(account->timers, &account->trim, clock_now() + SECOND);
    }
}

enum { HOARDER_LINES_AT_ONCE = 2, HOARDER_LINES_PER_SECOND = 1 };

/* Under the daemon's shares_lock, but for the account. */
struct share {
    struct account account;
    uint32_t uid;
    struct table_entry entry; /* a user's */
    struct list clients;      /* a user's head, or a client's link */
    char title[160];          /* a client's */
};

static struct share *share_of(const struct account *account) {
    return container_of(account, struct share, account);
}

static bool is_of_client(const struct account *share) {
    return account_is_quota(share->parent);
}

static struct account *daemon_of(const struct account *share) {
    return is_of_client(share) ? share->parent->parent : share->parent;
}

/* Takes the caller's reference to `parent`, unless it fails. */
static struct share *create(struct account *parent, const _Atomic uint64_t *limit, uint32_t uid) {
    struct share *share = malloc(sizeof *share);
    if (!share)
        return NULL;
    *share = (struct share){.account = {.limit = limit, .parent = parent, .references = 1}, .uid = uid};
    list_init(&share->clients);
    return share;
}

/* One whose last reference has gone is still in the table for a moment, and must be left to die. */
static bool revive(struct account *share) {
    unsigned count = relaxed_load(&share->references);
    while (count && !atomic_compare_exchange_weak(&share->references, &count, count + 1)) {
    }
    return count;
}

static struct share *acquire_user(struct account *daemon, const _Atomic uint64_t *limit, uint32_t uid) {
    lock_scope(&daemon->shares_lock);
    uint64_t hash = hash_id(uid);
    for (struct table_entry *entry = table_find(&daemon->users, hash); entry && entry->hash == hash;
         entry = entry->next)
        if (revive(&container_of(entry, struct share, entry)->account))
            return container_of(entry, struct share, entry);
    struct share *user = create(daemon, limit, uid);
    if (user)
        table_add(&daemon->users, &user->entry, hash);
    return user;
}

struct account *quota_new(struct account *daemon, const _Atomic uint64_t *user_limit, uint32_t uid) {
    struct share *user = acquire_user(daemon, user_limit, uid);
    if (!user)
        return NULL;
    struct share *client = create(&user->account, user_limit, uid);
    if (!client) {
        account_release(&user->account);
        return NULL;
    }
    lock_scope(&daemon->shares_lock);
    list_append(&user->clients, &client->clients);
    return &client->account;
}

void quota_set_title(struct account *share, const char *title) {
    lock_scope(&daemon_of(share)->shares_lock);
    snprintf(share_of(share)->title, sizeof share_of(share)->title, "%s", title);
}

struct account *account_retain(struct account *account) {
    if (account_is_quota(account))
        relaxed_add(&account->references, 1);
    return account;
}

static void destroy(struct account *share) {
    struct account *daemon = daemon_of(share);
    lock_scope(&daemon->shares_lock);
    if (is_of_client(share))
        list_remove(&share_of(share)->clients);
    else
        table_remove(&daemon->users, &share_of(share)->entry);
    free(share_of(share));
}

void account_release(struct account *account) {
    while (account_is_quota(account) && reference_drop(&account->references)) {
        struct account *parent = account->parent;
        destroy(account);
        account = parent;
    }
}

static uint64_t limit_of(const struct account *account) {
    uint64_t own = relaxed_load(account->limit);
    if (!account_is_quota(account))
        return own;
    uint64_t half = relaxed_load(daemon_of(account)->limit) / 2, of_user = own < half ? own : half;
    return is_of_client(account) ? of_user / 2 : of_user;
}

static struct account *first_that_binds(struct account *account) {
    return relaxed_load(&account->is_exempt) ? daemon_of(account) : account;
}

static struct account *find_full(struct account *account, size_t size) {
    account = first_that_binds(account);
    bool is_held_to_share = account_is_quota(account);
    for (; account_is_quota(account); account = account->parent)
        if (relaxed_load(&account->total) + size > limit_of(account))
            return account;
    /* However many users there are, the last eighth is left for administrators and isolates. */
    uint64_t limit = limit_of(account);
    return relaxed_load(&account->total) + size > limit - (is_held_to_share ? limit / 8 : 0) ? account : NULL;
}

/* With the shares_lock held. */
static struct share *largest_client(struct share *user, struct share *largest) {
    list_each (link, &user->clients) {
        struct share *client = container_of(link, struct share, clients);
        if (relaxed_load(&client->account.total) > relaxed_load(&largest->account.total))
            largest = client;
    }
    return largest;
}

/* The client that asked may be innocent, if it is its user's share that is full. */
static void log_hoarder(struct account *asker, const struct account *full) {
    struct account *user = asker->parent, *daemon = user->parent;
    if (!log_limiter_allows(&user->hoarder_log, HOARDER_LINES_AT_ONCE, HOARDER_LINES_PER_SECOND))
        return;
    lock_acquire(&daemon->shares_lock);
    struct share *hoarder = full == user ? largest_client(share_of(user), share_of(asker)) : share_of(asker);
    uint64_t held = relaxed_load(&hoarder->account.total);
    char title[sizeof hoarder->title];
    memcpy(title, hoarder->title, sizeof title);
    lock_release(&daemon->shares_lock);
    log_rate_limited(&daemon->hoarder_log,
                     "%s of uid %" PRIu32 " holds %" PRIu64 " bytes, of %" PRIu64
                     " that its user holds, and %s has no room for more (limit user_memory, %" PRIu64
                     " bytes)",
                     title, share_of(user)->uid, held, relaxed_load(&user->total),
                     full == user ? "the user" : "its half", limit_of(user));
}

__attribute__((noinline)) const struct account *quota_find_full(struct account *share, size_t size) {
    struct account *full = find_full(share, size);
    if (full && account_is_quota(full))
        log_hoarder(share, full);
    return full;
}

bool account_has_room_quietly(struct account *account, size_t size) {
    return !find_full(account, size);
}

bool account_stays_half_empty(struct account *account, size_t size) {
    for (account = first_that_binds(account); account; account = account->parent)
        if (relaxed_load(&account->total) + size > limit_of(account) / 2)
            return false;
    return true;
}

bool quota_can_overdraw(struct account *share, size_t size, size_t overdraft) {
    return relaxed_load(&share->parent->total) + size <= limit_of(share->parent) + overdraft;
}

void account_explain(const struct account *account, struct fault *fault) {
    if (!account_is_quota(account)) {
        fault_format(fault, ISO_E_LIMIT,
                     "the daemon is at its limit memory (%" PRIu64 " bytes); free some or raise it",
                     limit_of(account));
        return;
    }
    bool is_client = is_of_client(account);
    uint64_t limit = limit_of(is_client ? account->parent : account);
    fault_format(fault, ISO_E_LIMIT,
                 "%s %" PRIu32 " is at %sthe limit user_memory (%" PRIu64 " bytes%s); free some or raise it",
                 is_client ? "a client of uid" : "uid", share_of(account)->uid,
                 is_client ? "its half of " : "", limit,
                 limit < relaxed_load(account->limit) ? ", since no user gets more than half of memory" : "");
}
