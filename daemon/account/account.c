#include "daemon/account/account.h"

#include "daemon/account/holder.h"

/* Adds to the account and its parents, up to the daemon's account, which it leaves unchanged. */
static void add_below_daemon(struct account *account, uint64_t change) {
    for (; account->parent; account = account->parent)
        relaxed_add(&account->total, change);
}

void quota_charge(struct account *account, size_t size) {
    add_below_daemon(account, size);
    if (account->is_holder && !relaxed_load(&holder_of(account)->is_ranked) &&
        relaxed_load(&account->total) >= relaxed_load(&daemon_of(account)->ranked_limit) / RANKED_SHARE)
        holder_rank(holder_of(account));
}

void quota_refund(struct account *account, size_t size) {
    add_below_daemon(account, -(uint64_t)size);
}

void account_charge(struct account *account, size_t size) {
    struct daemon_account *daemon = daemon_of(account);
    quota_charge(account, size);
    trim_on_growth(&daemon->trim, relaxed_add(&daemon->account.total, size) + size);
}

void account_refund(struct account *account, size_t size) {
    struct daemon_account *daemon = daemon_of(account);
    quota_refund(account, size);
    trim_on_refund(&daemon->trim, relaxed_add(&daemon->account.total, -(uint64_t)size) - size);
}

__attribute__((noinline)) void account_change_queued(struct account *account, size_t before, size_t after) {
    if (account->is_holder)
        relaxed_add(&holder_of(account)->queued, (uint64_t)after - before);
    account_update(account, before, after);
}

static void add_queued_blobs(struct account *account, uint64_t change) {
    if (!account->is_holder)
        return;
    relaxed_add(&holder_of(account)->queued, change);
    relaxed_add(&holder_of(account)->queued_blobs, change);
}

void account_charge_queued_blobs(struct account *account, size_t size) {
    add_queued_blobs(account, size);
    quota_charge(account, size);
}

void account_refund_queued_blobs(struct account *account, size_t size) {
    quota_refund(account, size);
    add_queued_blobs(account, -(uint64_t)size);
}

void account_charge_blob(struct account *daemon, size_t size) {
    relaxed_add(&daemon_of(daemon)->blob_bytes, size);
    account_charge(daemon, size);
}

void account_refund_blob(struct account *daemon, size_t size) {
    relaxed_add(&daemon_of(daemon)->blob_bytes, -(uint64_t)size);
    account_refund(daemon, size);
}

uint64_t account_limit(const struct account *account) {
    uint64_t own = relaxed_load(account->limit);
    if (!account_is_quota(account))
        return own;
    uint64_t half = relaxed_load(account->daemon->limit) / 2, of_user = own < half ? own : half;
    return account->is_holder ? of_user / 2 : of_user;
}

bool account_stays_half_empty(struct account *account, size_t size) {
    if (relaxed_load(&account->is_exempt))
        account = account->daemon;
    for (; account; account = account->parent)
        if (relaxed_load(&account->total) + size > account_limit(account) / 2)
            return false;
    return true;
}

bool quota_can_overdraw(struct account *quota, size_t size, size_t overdraft) {
    return relaxed_load(&quota->parent->total) + size <= account_limit(quota->parent) + overdraft;
}
