#include "daemon/account/account.h"

#include "daemon/base/block_cache.h"
#include "proto/list.h"

#include <malloc.h>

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
