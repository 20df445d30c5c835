#include "daemon/account/eviction.h"

#include "daemon/account/headroom.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

/* What a walk over the holders within one account has found. */
struct survey {
    uint64_t ending; /* the bytes that are about to be freed */
    uint64_t largest_size, largest_own;
    struct holder *largest;        /* by holder_size; it may have nothing that can be ended */
    struct holder *largest_by_own; /* by holder_own_bytes, among those that can be ended */
};

static void survey_add(struct survey *survey, struct holder *holder) {
    uint64_t size = holder_size(holder), own = holder_own_bytes(holder);
    if (holder_is_ending(holder)) {
        survey->ending += size;
        return;
    }
    if (size > survey->largest_size) {
        survey->largest = holder;
        survey->largest_size = size;
    }
    if (holder->owner && own > survey->largest_own) {
        survey->largest_by_own = holder;
        survey->largest_own = own;
    }
}

/* A holder that has taken much memory itself goes before one whose mailbox others have filled. If a hub or a
 * client that has gone is the largest, no lesser holder is ended in its place. */
static struct holder *choose(const struct survey *survey, const struct account *account) {
    uint64_t total = relaxed_load(&account->total), limit = account_limit(account);
    if (headroom_covers(HEADROOM_WITHOUT_EVICTION, total - MIN(survey->ending, total), limit))
        return NULL;
    if (survey->largest_own > limit / 32)
        return survey->largest_by_own;
    return survey->largest && survey->largest->owner ? survey->largest : NULL;
}

static void condemn(struct holder *holder, const struct account *within, struct eviction *eviction) {
    bool is_for_user = account_is_quota(within);
    char user[24] = "";
    if (account_is_quota(&holder->account))
        snprintf(user, sizeof user, " of uid %" PRIu32, user_of(&holder->account)->uid);
    holder_mark_ending(holder);
    eviction->end = holder->end;
    eviction->owner = holder->owner;
    eviction->why = is_for_user ? "it held the most of its user's memory, past the limit user_memory"
                                : "it held the most of the daemon's memory, past the limit memory";
    snprintf(eviction->line, sizeof eviction->line,
             "ended %s%s, which held the most memory, %" PRIu64 " bytes of %" PRIu64
             ", because others needed room (limit %s, %" PRIu64 " bytes)",
             holder->title.text, user, holder_size(holder), relaxed_load(&within->total),
             is_for_user ? "user_memory" : "memory", account_limit(within));
}

static struct holder *choose_in_daemon(struct daemon_account *daemon) {
    struct survey survey = {0};
    list_for_each (holder, &daemon->ranked, struct holder, rank_link)
        if (!holder_unrank_if_shrunk(holder))
            survey_add(&survey, holder);
    return choose(&survey, &daemon->account);
}

static struct holder *choose_in_user(struct user_quota *user) {
    struct survey survey = {0};
    list_for_each (client, &user->clients, struct holder, user_link) {
        if (relaxed_load(&client->account.is_exempt)) /* user_memory does not hold an administrator */
            survey.ending += relaxed_load(&client->account.total);
        else
            survey_add(&survey, client);
    }
    return choose(&survey, &user->account);
}

/* Whoever finds `is_short` clear arms the timer again, so no request is missed. */
bool eviction_choose(struct daemon_account *daemon, struct eviction *eviction) {
    ranking_follow_limit(daemon);
    lock_scope(&daemon->lock);
    struct holder *holder;
    table_for_each (user, &daemon->users, struct user_quota, entry) {
        if (atomic_exchange(&user->is_short, false) && (holder = choose_in_user(user))) {
            relaxed_store(&user->is_short, true);
            condemn(holder, &user->account, eviction);
            return true;
        }
    }
    if (!atomic_exchange(&daemon->is_short, false))
        return false;
    if ((holder = choose_in_daemon(daemon))) {
        relaxed_store(&daemon->is_short, true);
        condemn(holder, &daemon->account, eviction);
    } else if (headroom_covers(HEADROOM_FOR_ANY, relaxed_load(&daemon->account.total),
                               daemon->limits->memory)) {
        relaxed_store(&daemon->inherited_excess, 0);
    }
    return holder;
}
