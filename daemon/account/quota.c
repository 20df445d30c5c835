/* The shares of users and of their clients: how they are found, what they may take, and who hoards. */
#include "daemon/account/account.h"
#include "proto/list.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HOARDER_LINES_AT_ONCE = 2, HOARDER_LINES_PER_SECOND = 1 };

/* Under the daemon's shares_lock, but for the ledger. */
struct share {
    struct ledger ledger;
    uint32_t uid;
    struct table_entry entry; /* a user's */
    struct list clients;      /* a user's head, or a client's link */
    char title[160];          /* a client's */
};

static struct share *share_of(const struct ledger *ledger) {
    return container_of(ledger, struct share, ledger);
}

static bool is_of_client(const struct ledger *share) {
    return ledger_is_share(share->parent);
}

static struct ledger *daemon_of(const struct ledger *share) {
    return is_of_client(share) ? share->parent->parent : share->parent;
}

/* Takes the caller's reference to `parent`, unless it fails. */
static struct share *create(struct ledger *parent, const _Atomic uint64_t *limit, uint32_t uid) {
    struct share *share = malloc(sizeof *share);
    if (!share)
        return NULL;
    *share = (struct share){.ledger = {.limit = limit, .parent = parent, .references = 1}, .uid = uid};
    list_init(&share->clients);
    return share;
}

/* One whose last reference has gone is still in the table for a moment, and must be left to die. */
static bool revive(struct ledger *share) {
    unsigned count = relaxed_load(&share->references);
    while (count && !atomic_compare_exchange_weak(&share->references, &count, count + 1)) {
    }
    return count;
}

static struct share *acquire_user(struct ledger *daemon, const _Atomic uint64_t *limit, uint32_t uid) {
    lock_scope(&daemon->shares_lock);
    uint64_t hash = hash_id(uid);
    for (struct table_entry *entry = table_find(&daemon->users, hash); entry && entry->hash == hash;
         entry = entry->next)
        if (revive(&container_of(entry, struct share, entry)->ledger))
            return container_of(entry, struct share, entry);
    struct share *user = create(daemon, limit, uid);
    if (user)
        table_add(&daemon->users, &user->entry, hash);
    return user;
}

struct ledger *ledger_new_share(struct ledger *daemon, const _Atomic uint64_t *user_limit, uint32_t uid) {
    struct share *user = acquire_user(daemon, user_limit, uid);
    if (!user)
        return NULL;
    struct share *client = create(&user->ledger, user_limit, uid);
    if (!client) {
        ledger_release(&user->ledger);
        return NULL;
    }
    lock_scope(&daemon->shares_lock);
    list_append(&user->clients, &client->clients);
    return &client->ledger;
}

void ledger_set_title(struct ledger *share, const char *title) {
    lock_scope(&daemon_of(share)->shares_lock);
    snprintf(share_of(share)->title, sizeof share_of(share)->title, "%s", title);
}

struct ledger *ledger_retain(struct ledger *ledger) {
    if (ledger_is_share(ledger))
        relaxed_add(&ledger->references, 1);
    return ledger;
}

static void destroy(struct ledger *share) {
    struct ledger *daemon = daemon_of(share);
    lock_scope(&daemon->shares_lock);
    if (is_of_client(share))
        list_remove(&share_of(share)->clients);
    else
        table_remove(&daemon->users, &share_of(share)->entry);
    free(share_of(share));
}

void ledger_release(struct ledger *ledger) {
    while (ledger_is_share(ledger) && reference_drop(&ledger->references)) {
        struct ledger *parent = ledger->parent;
        destroy(ledger);
        ledger = parent;
    }
}

static uint64_t limit_of(const struct ledger *ledger) {
    uint64_t own = relaxed_load(ledger->limit);
    if (!ledger_is_share(ledger))
        return own;
    uint64_t half = relaxed_load(daemon_of(ledger)->limit) / 2, of_user = own < half ? own : half;
    return is_of_client(ledger) ? of_user / 2 : of_user;
}

static struct ledger *first_that_binds(struct ledger *ledger) {
    return relaxed_load(&ledger->is_exempt) ? daemon_of(ledger) : ledger;
}

static struct ledger *find_full(struct ledger *ledger, size_t size) {
    ledger = first_that_binds(ledger);
    bool is_held_to_share = ledger_is_share(ledger);
    for (; ledger_is_share(ledger); ledger = ledger->parent)
        if (relaxed_load(&ledger->total) + size > limit_of(ledger))
            return ledger;
    /* However many users there are, the last eighth is left for administrators and isolates. */
    uint64_t limit = limit_of(ledger);
    return relaxed_load(&ledger->total) + size > limit - (is_held_to_share ? limit / 8 : 0) ? ledger : NULL;
}

/* With the shares_lock held. */
static struct share *largest_client(struct share *user, struct share *largest) {
    list_each (link, &user->clients) {
        struct share *client = container_of(link, struct share, clients);
        if (relaxed_load(&client->ledger.total) > relaxed_load(&largest->ledger.total))
            largest = client;
    }
    return largest;
}

/* The client that asked may be innocent, if it is its user's share that is full. */
static void log_hoarder(struct ledger *asker, const struct ledger *full) {
    struct ledger *user = asker->parent, *daemon = user->parent;
    if (!log_gate_admits(&user->hoarder_log, HOARDER_LINES_AT_ONCE, HOARDER_LINES_PER_SECOND))
        return;
    lock_acquire(&daemon->shares_lock);
    struct share *hoarder = full == user ? largest_client(share_of(user), share_of(asker)) : share_of(asker);
    uint64_t held = relaxed_load(&hoarder->ledger.total);
    char title[sizeof hoarder->title];
    memcpy(title, hoarder->title, sizeof title);
    lock_release(&daemon->shares_lock);
    log_bounded(&daemon->hoarder_log,
                "%s of uid %" PRIu32 " holds %" PRIu64 " bytes, of %" PRIu64
                " that its user holds, and %s has no room for more (limit user_memory, %" PRIu64 " bytes)",
                title, share_of(user)->uid, held, relaxed_load(&user->total),
                full == user ? "the user" : "its half", limit_of(user));
}

__attribute__((noinline)) const struct ledger *ledger_share_without_room(struct ledger *share, size_t size) {
    struct ledger *full = find_full(share, size);
    if (full && ledger_is_share(full))
        log_hoarder(share, full);
    return full;
}

bool ledger_can_spare(struct ledger *ledger, size_t size) {
    return !find_full(ledger, size);
}

bool ledger_stays_half_empty(struct ledger *ledger, size_t size) {
    for (ledger = first_that_binds(ledger); ledger; ledger = ledger->parent)
        if (relaxed_load(&ledger->total) + size > limit_of(ledger) / 2)
            return false;
    return true;
}

bool ledger_can_overdraw(struct ledger *share, size_t size, size_t overdraft) {
    return relaxed_load(&share->parent->total) + size <= limit_of(share->parent) + overdraft;
}

void ledger_explain(const struct ledger *ledger, struct fault *fault) {
    if (!ledger_is_share(ledger)) {
        fault_format(fault, ISO_E_LIMIT,
                     "the daemon is at its limit memory (%" PRIu64 " bytes); free some or raise it",
                     limit_of(ledger));
        return;
    }
    bool is_client = is_of_client(ledger);
    uint64_t limit = limit_of(is_client ? ledger->parent : ledger);
    fault_format(fault, ISO_E_LIMIT,
                 "%s %" PRIu32 " is at %sthe limit user_memory (%" PRIu64 " bytes%s); free some or raise it",
                 is_client ? "a client of uid" : "uid", share_of(ledger)->uid,
                 is_client ? "its half of " : "", limit,
                 limit < relaxed_load(ledger->limit) ? ", since no user gets more than half of memory" : "");
}
