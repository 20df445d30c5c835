/* The accounts of holders and of users, and the daemon's account that lists them.
 *
 * A holder is a tree of isolates, a client or a hub. When memory is short the largest holder pays, so it must
 * be quick to find among any number of others. Only a holder that has reached a thousandth of the limit is
 * *ranked*, and a search visits only those. */
#pragma once

#include "daemon/account/account.h"
#include "daemon/account/limits.h"
#include "daemon/account/trim.h"
#include "daemon/base/table.h"
#include "proto/list.h"

struct holder_title {
    char text[176];
};

struct daemon_account {
    struct account account;
    _Atomic uint64_t ranked_limit; /* the limit `memory` that the ranking was made for */
    _Atomic uint64_t blob_bytes;   /* the part of the total that is in blobs */
    struct trim trim;
    const struct limits *limits;
    struct timer_queue *timers;
    _Atomic uint64_t inherited_excess; /* how far past the limit the total was when a reload lowered that */
    atomic_bool is_short;              /* a holder that is not the largest needs one to be ended */
    struct timer eviction;             /* expires when this, or a user's quota, has become short */

    struct lock lock;   /* for these lists, and all that says so below */
    struct table users; /* their quotas, by uid */
    struct list ranked, unranked;
};

struct user_quota {
    struct account account;
    uint32_t uid;
    atomic_bool is_short;     /* a small client needs the largest to be ended */
    struct table_entry entry; /* under the lock */
    struct list clients;      /* under the lock */
};

struct holder {
    struct account account;
    _Atomic uint64_t queued;       /* the part of the total that is in mailboxes */
    _Atomic uint64_t queued_blobs; /* the part of that which is in blobs, counted for each mailbox */
    atomic_bool is_new;            /* someone outside is starting it, so it gets little of the headroom */
    atomic_bool is_largest;        /* its last request past the limit was refused for that reason */
    atomic_bool is_ranked;         /* written under the lock */

    /* Under the lock. `end` and `owner` are written under the registry as well, so either lets one read them.
     */
    void (*end)(void *owner, const char *why);
    void *owner;           /* NULL if nothing can be ended */
    uint64_t ending_until; /* until then, its total counts as about to be freed */
    struct list rank_link, user_link;
    struct holder_title title;
};

static inline struct daemon_account *daemon_of(const struct account *account) {
    return container_of(account->daemon, struct daemon_account, account);
}

static inline struct holder *holder_of(const struct account *account) {
    assert(account->is_holder);
    return container_of(account, struct holder, account);
}

static inline struct user_quota *user_of(const struct account *quota) {
    assert(account_is_quota(quota));
    return container_of(quota->is_holder ? quota->parent : quota, struct user_quota, account);
}

/* `on_short` runs on the event loop, and should end the holders that eviction_choose gives. */
void daemon_account_init(struct daemon_account *daemon, const struct limits *limits,
                         struct timer_queue *timers, void (*on_short)(struct timer *timer, uint64_t now));
void daemon_account_deinit(struct daemon_account *daemon);

/* These make a holder's account, with one reference. quota_new makes that of a client, within the quota of
 * `uid`. They return NULL if out of memory. */
struct account *holder_new(struct account *daemon);
struct account *quota_new(struct account *daemon, uint32_t uid);

/* Sets how the log and errors name the holder, even after it has gone. */
void holder_set_title(struct account *account, const char *prefix, const char *title);
struct holder_title holder_title(const struct account *account);

static inline void holder_set_new(struct account *account, bool is_new) {
    relaxed_store(&holder_of(account)->is_new, is_new);
}

/* With the registry held: says how to end the holder. `end` is called with the registry held, and `why` is
 * a static text. */
void holder_set_owner(struct account *account, void *owner, void (*end)(void *owner, const char *why));

/* With the registry held: `owner` has ended, and its memory will soon be free. This does nothing unless it is
 * the owner of the account. */
void holder_clear_owner(struct account *account, const void *owner);

/* The rest is for this folder. */

enum { RANKED_SHARE = 1024 }; /* a holder is ranked from the limit divided by this */

void holder_rank(struct holder *holder);

/* Ranks the holders anew if the limit has changed. */
void ranking_follow_limit(struct daemon_account *daemon);

/* With the lock held: takes a ranked holder off that list if it has shrunk. Returns whether it did. */
bool holder_unrank_if_shrunk(struct holder *holder);

/* With the lock held. */
void holder_mark_ending(struct holder *holder);
bool holder_is_ending(const struct holder *holder);

/* The size by which holders are compared. It is the total, except that a tree whose mailboxes share blobs is
 * not taken to hold more of them than exist. */
uint64_t holder_size(const struct holder *holder);

/* The holder's size, without as much of its queued messages as one mailbox holds. Anyone can fill a mailbox,
 * and that must not make its owner an offender. */
uint64_t holder_own_bytes(const struct holder *holder);
