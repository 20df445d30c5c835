#include "daemon/account/holder.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

/* After this, what an ended holder has not freed counts as held again. A module may never return, and a
 * client's blocked posts outlive it. */
#define TIME_TO_FREE (10 * SECOND)

void daemon_account_init(struct daemon_account *daemon, const struct limits *limits,
                         struct timer_queue *timers, void (*on_short)(struct timer *timer, uint64_t now)) {
    *daemon = (struct daemon_account){.account = {.limit = &limits->memory, .daemon = &daemon->account},
                                      .ranked_limit = limits->memory,
                                      .limits = limits,
                                      .timers = timers,
                                      .eviction.on_expiry = on_short};
    trim_init(&daemon->trim, &daemon->account.total, timers);
    lock_init(&daemon->lock, LOCK_LEAF);
    list_init(&daemon->ranked);
    list_init(&daemon->unranked);
}

void daemon_account_deinit(struct daemon_account *daemon) {
    assert(!daemon->users.count && list_is_empty(&daemon->ranked) && list_is_empty(&daemon->unranked));
    timer_cancel(daemon->timers, &daemon->eviction);
    trim_deinit(&daemon->trim);
}

/* Making and freeing */

/* Takes the caller's reference to `parent`, unless it fails. */
static struct account *create_holder(struct account *parent) {
    struct daemon_account *daemon = daemon_of(parent);
    struct holder *holder = malloc(sizeof *holder);
    if (!holder)
        return NULL;
    *holder = (struct holder){.account = {.limit = parent->limit,
                                          .daemon = parent->daemon,
                                          .parent = parent,
                                          .is_quota = parent->is_quota,
                                          .is_holder = true,
                                          .references = 1}};
    list_init(&holder->user_link);
    lock_scope(&daemon->lock);
    list_append(&daemon->unranked, &holder->rank_link);
    if (account_is_quota(parent))
        list_append(&user_of(parent)->clients, &holder->user_link);
    return &holder->account;
}

struct account *holder_new(struct account *daemon) {
    return create_holder(daemon);
}

/* A quota stays in the table for a moment after its last reference has gone, and must not be used again. */
static bool retain_if_alive(struct account *quota) {
    unsigned count = relaxed_load(&quota->references);
    while (count && !atomic_compare_exchange_weak(&quota->references, &count, count + 1)) {
    }
    return count;
}

static struct account *acquire_user(struct daemon_account *daemon, uint32_t uid) {
    lock_scope(&daemon->lock);
    uint64_t hash = hash_id(uid);
    table_for_each_match (known, &daemon->users, hash, struct user_quota, entry)
        if (retain_if_alive(&known->account))
            return &known->account;
    struct user_quota *user = malloc(sizeof *user);
    if (!user)
        return NULL;
    *user = (struct user_quota){.account = {.limit = &daemon->limits->user_memory,
                                            .daemon = &daemon->account,
                                            .parent = &daemon->account,
                                            .is_quota = true,
                                            .references = 1},
                                .uid = uid};
    list_init(&user->clients);
    table_add(&daemon->users, &user->entry, hash);
    return &user->account;
}

struct account *quota_new(struct account *daemon, uint32_t uid) {
    struct account *user = acquire_user(daemon_of(daemon), uid);
    struct account *client = user ? create_holder(user) : NULL;
    if (user && !client)
        account_release(user);
    return client;
}

struct account *account_retain(struct account *account) {
    if (account->parent)
        relaxed_add(&account->references, 1);
    return account;
}

static void destroy(struct account *account) {
    struct daemon_account *daemon = daemon_of(account);
    assert(!relaxed_load(&account->total));
    lock_scope(&daemon->lock);
    if (account->is_holder) {
        assert(!holder_of(account)->owner);
        list_remove(&holder_of(account)->rank_link);
        list_remove(&holder_of(account)->user_link);
        free(holder_of(account));
    } else {
        assert(list_is_empty(&user_of(account)->clients));
        table_remove(&daemon->users, &user_of(account)->entry);
        free(user_of(account));
    }
}

void account_release(struct account *account) {
    while (account->parent && reference_drop(&account->references)) {
        struct account *parent = account->parent;
        destroy(account);
        account = parent;
    }
}

/* Titles and owners */

void holder_set_title(struct account *account, const char *prefix, const char *title) {
    struct holder_title *stored = &holder_of(account)->title;
    lock_scope(&daemon_of(account)->lock);
    snprintf(stored->text, sizeof stored->text, "%s%s", prefix, title);
}

struct holder_title holder_title(const struct account *account) {
    lock_scope(&daemon_of(account)->lock);
    return holder_of(account)->title;
}

void holder_set_owner(struct account *account, void *owner, void (*end)(void *owner, const char *why)) {
    lock_scope(&daemon_of(account)->lock);
    holder_of(account)->owner = owner;
    holder_of(account)->end = end;
}

void holder_clear_owner(struct account *account, const void *owner) {
    if (!account->is_holder || holder_of(account)->owner != owner)
        return;
    lock_scope(&daemon_of(account)->lock);
    holder_of(account)->owner = NULL;
    holder_mark_ending(holder_of(account));
}

void holder_mark_ending(struct holder *holder) {
    assert(lock_is_held(&daemon_of(&holder->account)->lock));
    holder->ending_until = clock_coarse() + TIME_TO_FREE;
}

bool holder_is_ending(const struct holder *holder) {
    assert(lock_is_held(&daemon_of(&holder->account)->lock));
    return holder->ending_until && clock_coarse() < holder->ending_until;
}

/* The counts are not read at one instant, so a difference may be negative. */
static uint64_t subtract(uint64_t from, uint64_t amount) {
    return from - MIN(from, amount);
}

static uint64_t counted_twice(const struct holder *holder) {
    return subtract(relaxed_load(&holder->queued_blobs),
                    relaxed_load(&daemon_of(&holder->account)->blob_bytes));
}

uint64_t holder_size(const struct holder *holder) {
    return subtract(relaxed_load(&holder->account.total), counted_twice(holder));
}

uint64_t holder_own_bytes(const struct holder *holder) {
    uint64_t queued = subtract(relaxed_load(&holder->queued), counted_twice(holder));
    uint64_t one_mailbox = daemon_of(&holder->account)->limits->mailbox_size;
    return subtract(holder_size(holder), MIN(queued, one_mailbox));
}

/* Ranking. A charge ranks its holder. A refund leaves it to the next search to take the holder off the list,
 * so a total that swings about the threshold takes no lock. */

static bool is_large_enough_to_rank(const struct holder *holder) {
    return relaxed_load(&holder->account.total) >=
           relaxed_load(&daemon_of(&holder->account)->ranked_limit) / RANKED_SHARE;
}

static void set_ranked(struct holder *holder, bool is_ranked) {
    struct daemon_account *daemon = daemon_of(&holder->account);
    assert(lock_is_held(&daemon->lock));
    list_move(is_ranked ? &daemon->ranked : &daemon->unranked, &holder->rank_link);
    relaxed_store(&holder->is_ranked, is_ranked);
}

void holder_rank(struct holder *holder) {
    lock_scope(&daemon_of(&holder->account)->lock);
    set_ranked(holder, true);
}

bool holder_unrank_if_shrunk(struct holder *holder) {
    if (is_large_enough_to_rank(holder))
        return false;
    set_ranked(holder, false);
    return true;
}

void ranking_follow_limit(struct daemon_account *daemon) {
    uint64_t limit = daemon->limits->memory, total = relaxed_load(&daemon->account.total);
    if (limit == relaxed_load(&daemon->ranked_limit))
        return;
    lock_scope(&daemon->lock);
    relaxed_store(&daemon->inherited_excess, total > limit ? total - limit : 0);
    list_for_each (holder, &daemon->unranked, struct holder, rank_link)
        if (relaxed_load(&holder->account.total) >= limit / RANKED_SHARE)
            set_ranked(holder, true);
    relaxed_store(&daemon->ranked_limit, limit);
}
