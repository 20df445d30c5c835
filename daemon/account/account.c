#include "daemon/account/account.h"

#include "daemon/base/block_cache.h"
#include "proto/list.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>

enum { TRIM_THRESHOLD = 1 << 20, LOG_BURST = 2, LOG_PER_SECOND = 1 };

/* The daemon's quotas_lock guards `entry`, `clients` and `title`. */
struct quota {
    struct account account;
    uint32_t uid;
    struct table_entry entry; /* only for a user: in the daemon's `users` */
    struct list clients;      /* for a user, the list of its clients; for a client, its link in that list */
    char title[160];          /* only for a client */
};

static bool has_shrunk(struct account *account, uint64_t total) {
    uint64_t peak = relaxed_load(&account->peak);
    return total + TRIM_THRESHOLD < peak && total < peak - peak / 4;
}

static void trim(struct timer *timer, uint64_t now) {
    (void)now;
    struct account *account = container_of(timer, struct account, trim);
    relaxed_store(&account->trim_is_armed, false);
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
    lock_init(&account->quotas_lock, LOCK_LEAF);
}

void account_deinit(struct account *account) {
    assert(!account->users.count);
    timer_cancel(account->timers, &account->trim);
}

/* Adds to the account and its parents, up to the daemon's account. Returns that, unchanged. */
static struct account *add_to_quotas(struct account *account, uint64_t change) {
    for (; account_is_quota(account); account = account->parent)
        relaxed_add(&account->total, change);
    return account;
}

void quota_charge(struct account *quota, size_t size) {
    add_to_quotas(quota, size);
}

void quota_refund(struct account *quota, size_t size) {
    add_to_quotas(quota, -(uint64_t)size);
}

void account_charge(struct account *account, size_t size) {
    account = add_to_quotas(account, size);
    uint64_t total = relaxed_add(&account->total, size) + size;
    if (total > relaxed_load(&account->peak))
        relaxed_store(&account->peak, total);
}

void account_refund(struct account *account, size_t size) {
    account = add_to_quotas(account, -(uint64_t)size);
    uint64_t total = relaxed_add(&account->total, -(uint64_t)size) - size;
    if (has_shrunk(account, total) && !relaxed_load(&account->trim_is_armed)) {
        relaxed_store(&account->trim_is_armed, true);
        timer_arm(account->timers, &account->trim, clock_now() + SECOND);
    }
}

static struct quota *quota_of(const struct account *account) {
    return container_of(account, struct quota, account);
}

static bool is_client_quota(const struct account *quota) {
    return account_is_quota(quota->parent);
}

static struct account *daemon_of(const struct account *quota) {
    return is_client_quota(quota) ? quota->parent->parent : quota->parent;
}

/* Takes the caller's reference to `parent`, unless it fails. */
static struct quota *create(struct account *parent, const _Atomic uint64_t *limit, uint32_t uid) {
    struct quota *quota = malloc(sizeof *quota);
    if (!quota)
        return NULL;
    *quota = (struct quota){.account = {.limit = limit, .parent = parent, .references = 1}, .uid = uid};
    list_init(&quota->clients);
    return quota;
}

/* A quota stays in the table for a moment after its last reference has gone, and must not be used again. */
static bool retain_if_alive(struct account *quota) {
    unsigned count = relaxed_load(&quota->references);
    while (count && !atomic_compare_exchange_weak(&quota->references, &count, count + 1)) {
    }
    return count;
}

static struct quota *acquire_user(struct account *daemon, const _Atomic uint64_t *limit, uint32_t uid) {
    lock_scope(&daemon->quotas_lock);
    uint64_t hash = hash_id(uid);
    table_for_each_match (known, &daemon->users, hash, struct quota, entry)
        if (retain_if_alive(&known->account))
            return known;
    struct quota *user = create(daemon, limit, uid);
    if (user)
        table_add(&daemon->users, &user->entry, hash);
    return user;
}

struct account *quota_new(struct account *daemon, const _Atomic uint64_t *user_limit, uint32_t uid) {
    struct quota *user = acquire_user(daemon, user_limit, uid);
    if (!user)
        return NULL;
    struct quota *client = create(&user->account, user_limit, uid);
    if (!client) {
        account_release(&user->account);
        return NULL;
    }
    lock_scope(&daemon->quotas_lock);
    list_append(&user->clients, &client->clients);
    return &client->account;
}

void quota_set_title(struct account *quota, const char *title) {
    lock_scope(&daemon_of(quota)->quotas_lock);
    snprintf(quota_of(quota)->title, sizeof quota_of(quota)->title, "%s", title);
}

struct account *account_retain(struct account *account) {
    if (account_is_quota(account))
        relaxed_add(&account->references, 1);
    return account;
}

static void destroy(struct account *quota) {
    struct account *daemon = daemon_of(quota);
    lock_scope(&daemon->quotas_lock);
    if (is_client_quota(quota))
        list_remove(&quota_of(quota)->clients);
    else
        table_remove(&daemon->users, &quota_of(quota)->entry);
    assert(list_is_empty(&quota_of(quota)->clients));
    free(quota_of(quota));
}

void account_release(struct account *account) {
    while (account_is_quota(account) && reference_drop(&account->references)) {
        struct account *parent = account->parent;
        destroy(account);
        account = parent;
    }
}

uint64_t account_limit(const struct account *account) {
    uint64_t own = relaxed_load(account->limit);
    if (!account_is_quota(account))
        return own;
    uint64_t half = relaxed_load(daemon_of(account)->limit) / 2, of_user = own < half ? own : half;
    return is_client_quota(account) ? of_user / 2 : of_user;
}

static struct account *first_enforced(struct account *account) {
    return relaxed_load(&account->is_exempt) ? daemon_of(account) : account;
}

static struct account *find_full(struct account *account, size_t size) {
    account = first_enforced(account);
    bool has_quota = account_is_quota(account);
    for (; account_is_quota(account); account = account->parent)
        if (relaxed_load(&account->total) + size > account_limit(account))
            return account;
    /* However many users there are, the last eighth is left for administrators and isolates. */
    uint64_t limit = account_limit(account);
    return relaxed_load(&account->total) + size > limit - (has_quota ? limit / 8 : 0) ? account : NULL;
}

static struct quota *largest_client(struct quota *user, struct quota *largest) {
    assert(lock_is_held(&user->account.parent->quotas_lock));
    list_for_each (client, &user->clients, struct quota, clients)
        if (relaxed_load(&client->account.total) > relaxed_load(&largest->account.total))
            largest = client;
    return largest;
}

/* If the user's quota is full, this names the user's largest client, which need not be the requester. */
static void log_full_quota(struct account *requester, const struct account *full) {
    struct account *user = requester->parent, *daemon = user->parent;
    if (!log_limiter_allows(&user->full_log, LOG_BURST, LOG_PER_SECOND))
        return;
    lock_acquire(&daemon->quotas_lock);
    struct quota *largest =
        full == user ? largest_client(quota_of(user), quota_of(requester)) : quota_of(requester);
    uint64_t held = relaxed_load(&largest->account.total);
    char title[sizeof largest->title];
    memcpy(title, largest->title, sizeof title);
    lock_release(&daemon->quotas_lock);
    log_rate_limited(&daemon->full_log,
                     "%s of uid %" PRIu32 " holds %" PRIu64 " bytes, of %" PRIu64
                     " that its user holds, and %s has no room for more (limit user_memory, %" PRIu64
                     " bytes)",
                     title, quota_of(user)->uid, held, relaxed_load(&user->total),
                     full == user ? "the user" : "its half", account_limit(user));
}

__attribute__((noinline)) const struct account *quota_find_full(struct account *quota, size_t size) {
    struct account *full = find_full(quota, size);
    if (full && account_is_quota(full))
        log_full_quota(quota, full);
    return full;
}

bool account_has_room_quietly(struct account *account, size_t size) {
    return !find_full(account, size);
}

bool account_stays_half_empty(struct account *account, size_t size) {
    for (account = first_enforced(account); account; account = account->parent)
        if (relaxed_load(&account->total) + size > account_limit(account) / 2)
            return false;
    return true;
}

bool quota_can_overdraw(struct account *quota, size_t size, size_t overdraft) {
    return relaxed_load(&quota->parent->total) + size <= account_limit(quota->parent) + overdraft;
}

void account_explain(const struct account *account, struct fault *fault) {
    if (!account_is_quota(account)) {
        fault_format(fault, ISO_E_LIMIT,
                     "the daemon is at its limit memory (%" PRIu64 " bytes); free some or raise it",
                     account_limit(account));
        return;
    }
    bool is_client = is_client_quota(account);
    uint64_t limit = account_limit(is_client ? account->parent : account);
    fault_format(fault, ISO_E_LIMIT,
                 "%s %" PRIu32 " is at %sthe limit user_memory (%" PRIu64 " bytes%s); free some or raise it",
                 is_client ? "a client of uid" : "uid", quota_of(account)->uid,
                 is_client ? "its half of " : "", limit,
                 limit < relaxed_load(account->limit) ? ", since no user gets more than half of memory" : "");
}
