/* Decides whether an account may grow, and says why not. headroom.h has the policy in outline. */
#include "daemon/account/headroom.h"
#include "daemon/account/holder.h"

#include <inttypes.h>
#include <sys/param.h>

enum { LOG_BURST = 2, LOG_PER_SECOND = 1 };

/* A request for more memory, and what was decided. */
struct growth {
    struct account *account;
    size_t size;
    struct account *full; /* the account that has no room, or NULL */
    bool is_largest;      /* the account is refused as the daemon's largest holder */
    bool daemon_is_short; /* the daemon's largest holder has to end */
    bool user_is_short;   /* the user's largest client has to end */
};

static uint64_t total_after(const struct account *account, const struct growth *growth) {
    return relaxed_load(&account->total) + growth->size;
}

static bool fits_headroom(enum headroom_level level, const struct account *account,
                          const struct growth *growth) {
    return headroom_covers(level, total_after(account, growth), account_limit(account));
}

static bool is_new(const struct account *account) {
    return account->is_holder && relaxed_load(&holder_of(account)->is_new);
}

/* The limit `memory` */

/* A holder of up to this many bytes is small. It is not refused for being the largest. */
static uint64_t small_size(const struct account *daemon) {
    uint64_t limit = account_limit(daemon);
    return MAX(MIN(limit / 16, UINT64_C(1) << 20), limit / RANKED_SHARE);
}

/* Whether some other holder has more than `size` bytes, or enough is being freed to get below the limit. The
 * holder that it finds goes to the front, so the next search usually takes one step. */
static bool another_is_to_blame(const struct account *account, uint64_t size) {
    struct daemon_account *daemon = daemon_of(account);
    uint64_t ending = 0;
    lock_scope(&daemon->lock);
    list_for_each (other, &daemon->ranked, struct holder, rank_link) {
        if (&other->account == account || holder_unrank_if_shrunk(other))
            continue;
        uint64_t held = holder_size(other);
        if (held > size) {
            list_remove(&other->rank_link);
            list_prepend(&daemon->ranked, &other->rank_link);
            return true;
        }
        ending += holder_is_ending(other) ? held : 0;
    }
    return ending && relaxed_load(&daemon->account.total) <= account_limit(&daemon->account) + ending;
}

/* Holders within a 64th of each other are all the largest, or they would take turns to grow. */
static bool would_be_largest(const struct account *account, uint64_t held) {
    return held > small_size(account->daemon) && !another_is_to_blame(account, held + held / 64);
}

/* The end of the headroom is for small holders. If all are small, it is for those well below the largest. */
static bool fits_end_of_headroom(const struct growth *growth, uint64_t held) {
    struct account *daemon = growth->account->daemon;
    uint64_t total = total_after(daemon, growth), limit = account_limit(daemon);
    uint64_t inherited = relaxed_load(&daemon_of(daemon)->inherited_excess);
    return held <= small_size(daemon) &&
           headroom_covers(HEADROOM_FOR_SMALLEST, total - MIN(inherited, total), limit) &&
           (held <= limit / RANKED_SHARE || another_is_to_blame(growth->account, 2 * held));
}

/* For an account that is not the largest holder. */
static void use_headroom(struct growth *growth) {
    struct account *account = growth->account, *daemon = account->daemon;
    bool fits = fits_headroom(is_new(account) ? HEADROOM_FOR_NEW : HEADROOM_FOR_ANY, daemon, growth);
    if (account->is_holder && !is_new(account)) {
        growth->daemon_is_short = !fits_headroom(HEADROOM_WITHOUT_EVICTION, daemon, growth);
        fits = fits || fits_end_of_headroom(growth, holder_own_bytes(holder_of(account)) + growth->size);
    }
    growth->full = fits ? NULL : daemon;
}

static void refuse_as_largest(struct growth *growth) {
    growth->is_largest = true;
    /* A quota's own account would stand for the limit user_memory. */
    growth->full = account_is_quota(growth->account) ? growth->account->daemon : growth->account;
}

static void check_daemon(struct growth *growth) {
    struct account *account = growth->account;
    if (daemon_has_room(account->daemon, growth->size))
        return;
    ranking_follow_limit(daemon_of(account));
    if (account->is_holder && would_be_largest(account, holder_own_bytes(holder_of(account)) + growth->size))
        refuse_as_largest(growth);
    else
        use_headroom(growth);
}

static void check_daemon_for_message(struct growth *growth, uint64_t backlog) {
    struct account *account = growth->account, *daemon = account->daemon;
    ranking_follow_limit(daemon_of(account));
    if (account->is_holder)
        backlog = MAX(backlog, relaxed_load(&holder_of(account)->queued));
    bool is_little = backlog + growth->size <= small_size(daemon) / 4;
    if (account->is_holder && would_be_largest(account, holder_size(holder_of(account)) + growth->size)) {
        if (!is_little || !fits_headroom(HEADROOM_FOR_LARGEST, daemon, growth))
            refuse_as_largest(growth);
    } else if (is_little) {
        use_headroom(growth);
    } else if (!fits_headroom(HEADROOM_FOR_NEW, daemon, growth)) {
        growth->full = daemon;
    }
}

/* Quotas */

/* Past a user's limit, only a client with up to a 32nd of that limit may grow. */
static bool user_has_room(struct growth *growth) {
    struct account *client = growth->account, *user = client->parent;
    uint64_t limit = account_limit(user), held = total_after(client, growth);
    if (total_after(user, growth) <= limit)
        return true;
    if (held > limit / 32)
        return false;
    if (is_new(client))
        return fits_headroom(HEADROOM_FOR_NEW, user, growth);
    growth->user_is_short = !fits_headroom(HEADROOM_WITHOUT_EVICTION, user, growth);
    return fits_headroom(held > limit / 256 ? HEADROOM_FOR_ANY : HEADROOM_FOR_SMALLEST, user, growth);
}

/* However many users there are, only their small clients may grow in the last eighth of `memory`. They get
 * too little of the headroom to have a holder ended, unless their user as a whole holds little. */
static bool daemon_has_room_for_user(struct growth *growth) {
    struct account *client = growth->account, *daemon = client->daemon;
    uint64_t limit = account_limit(daemon);
    if (total_after(daemon, growth) <= limit - limit / 8)
        return true;
    if (total_after(client, growth) > small_size(daemon))
        return false;
    if (fits_headroom(HEADROOM_FOR_NEW, daemon, growth))
        return true;
    if (is_new(client) || total_after(client->parent, growth) > limit / 16)
        return false;
    growth->daemon_is_short = !fits_headroom(HEADROOM_WITHOUT_EVICTION, daemon, growth);
    return fits_headroom(HEADROOM_FOR_ANY, daemon, growth);
}

static void check(struct growth *growth) {
    struct account *account = growth->account;
    if (!account_is_restricted(account))
        check_daemon(growth);
    else if (total_after(account, growth) > account_limit(account))
        growth->full = account;
    else if (!user_has_room(growth))
        growth->full = account->parent;
    else if (!daemon_has_room_for_user(growth))
        growth->full = account->daemon;
}

/* Acting on the decision */

static struct holder *largest_client(struct user_quota *user, struct holder *largest) {
    assert(lock_is_held(&daemon_of(&user->account)->lock));
    list_for_each (client, &user->clients, struct holder, user_link)
        if (relaxed_load(&client->account.total) > relaxed_load(&largest->account.total))
            largest = client;
    return largest;
}

/* If the user's quota is full, this names the user's largest client, which need not be the requester. */
static void log_full_quota(struct account *requester, const struct account *full) {
    struct account *user = requester->parent;
    struct daemon_account *daemon = daemon_of(user);
    if (!log_limiter_allows(&user->full_log, LOG_BURST, LOG_PER_SECOND))
        return;
    lock_acquire(&daemon->lock);
    struct holder *largest =
        full == user ? largest_client(user_of(user), holder_of(requester)) : holder_of(requester);
    uint64_t held = relaxed_load(&largest->account.total);
    struct holder_title title = largest->title;
    lock_release(&daemon->lock);
    log_rate_limited(&daemon->account.full_log,
                     "%s of uid %" PRIu32 " holds %" PRIu64 " bytes, of %" PRIu64
                     " that its user holds, and %s has no room for more (limit user_memory, %" PRIu64
                     " bytes)",
                     title.text, user_of(user)->uid, held, relaxed_load(&user->total),
                     full == user ? "the user" : "its half", account_limit(user));
}

static void log_largest(struct account *holder) {
    if (log_limiter_allows(&holder->full_log, 1, LOG_PER_SECOND))
        log_rate_limited(&holder->daemon->full_log,
                         "%s holds the most memory, %" PRIu64 " bytes of %" PRIu64
                         ", and is refused more (limit memory, %" PRIu64 " bytes)",
                         holder_title(holder).text, holder_size(holder_of(holder)),
                         relaxed_load(&holder->daemon->total), account_limit(holder->daemon));
}

/* The timer leaves the caller a moment to make its charge, and bounds how often the holders are searched. */
static void ask_for_eviction(struct daemon_account *daemon, atomic_bool *is_short) {
    if (!relaxed_load(is_short) && !atomic_exchange(is_short, true))
        timer_arm(daemon->timers, &daemon->eviction, clock_now() + MILLISECOND);
}

static const struct account *carry_out(const struct growth *growth) {
    struct account *account = growth->account;
    struct daemon_account *daemon = daemon_of(account);
    if (growth->daemon_is_short)
        ask_for_eviction(daemon, &daemon->is_short);
    if (growth->user_is_short)
        ask_for_eviction(daemon, &user_of(account)->is_short);
    if (!growth->full)
        return NULL;
    if (account->is_holder)
        relaxed_store(&holder_of(account)->is_largest, growth->is_largest);
    if (growth->is_largest)
        log_largest(account);
    else if (account_is_quota(growth->full))
        log_full_quota(account, growth->full);
    return growth->full;
}

__attribute__((noinline)) const struct account *account_find_full_slow(struct account *account, size_t size) {
    struct growth growth = {.account = account, .size = size};
    check(&growth);
    return carry_out(&growth);
}

__attribute__((noinline)) const struct account *account_find_full_for_message(struct account *receiver,
                                                                              size_t backlog, size_t size) {
    struct growth growth = {.account = receiver, .size = size};
    if (!daemon_has_room(receiver->daemon, size))
        check_daemon_for_message(&growth, backlog);
    return carry_out(&growth);
}

bool account_has_room_quietly(struct account *account, size_t size) {
    struct growth growth = {.account = account, .size = size};
    check(&growth);
    return !growth.full;
}

static void explain_quota(const struct account *quota, struct fault *fault) {
    bool is_client = quota->is_holder;
    uint64_t limit = account_limit(&user_of(quota)->account);
    fault_format(fault, ISO_E_LIMIT,
                 "%s %" PRIu32 " is at %sthe limit user_memory (%" PRIu64 " bytes%s); free some or raise it",
                 is_client ? "a client of uid" : "uid", user_of(quota)->uid, is_client ? "its half of " : "",
                 limit,
                 limit < relaxed_load(quota->limit) ? ", since no user gets more than half of memory" : "");
}

void account_explain(const struct account *account, struct fault *fault) {
    if (account_is_quota(account))
        explain_quota(account, fault);
    else if (account->is_holder && relaxed_load(&holder_of(account)->is_largest))
        fault_format(fault, ISO_E_LIMIT,
                     "the daemon is at its limit memory (%" PRIu64
                     " bytes), and %s holds the most; free some or raise it",
                     account_limit(account), holder_title(account).text);
    else
        fault_format(fault, ISO_E_LIMIT,
                     "the daemon is at its limit memory (%" PRIu64 " bytes); free some or raise it",
                     account_limit(account));
}
