#include "daemon/topic/retained_saving.h"

#include "proto/glob_match.h"

#include <stdlib.h>

/* Clearing what the database holds, before it has opened */

/* The name gets a value that is cleared at once, which leaves the usual record of a clearing. */
static int clear_unread_name(struct actor *caller, const char *name, struct fault *fault) {
    struct exchange *exchange = caller->broker->exchange;
    struct saved_value nil = {name, strlen(name),         VALUE_NIL,
                              0,    caller->identity.uid, account_is_restricted(caller->account)};
    struct retained_draft draft;
    if (retained_find(exchange, name, nil.name_size))
        return 0;
    if (!retained_make_draft(exchange, &nil, &draft))
        return fault_no_memory(fault);
    int error = retained_check_room(exchange, &draft, fault);
    if (error) {
        retained_discard(exchange, &draft);
        return error;
    }
    retained_apply(exchange, &draft);
    retained_clear(exchange, draft.retained);
    return 0;
}

static bool is_in_cleared_pattern(const struct retained_values *values, const char *name, size_t size) {
    for (size_t index = 0; index < values->cleared_patterns.count; index++)
        if (glob_match(values->cleared_patterns.items[index], name, size, GLOB_STAR_MATCHES_ALL))
            return true;
    return false;
}

static int clear_unread_pattern(struct retained_values *values, const char *pattern, struct fault *fault) {
    enum { MOST_PATTERNS = 256 };
    struct text_list *patterns = &values->cleared_patterns;
    if (is_in_cleared_pattern(values, pattern, strlen(pattern)))
        return 0;
    if (patterns->count == MOST_PATTERNS)
        return fault_set(fault, ISO_E_LIMIT,
                         "the saved values cannot be read, and %d patterns already wait to be cleared there; "
                         "an administrator can find the cause in the daemon's log",
                         MOST_PATTERNS);
    if (!patterns->items && !(patterns->items = calloc(MOST_PATTERNS, sizeof *patterns->items)))
        return fault_no_memory(fault);
    if (!(patterns->items[patterns->count] = strdup(pattern)))
        return fault_no_memory(fault);
    patterns->count++;
    retained_call_on_change(values);
    return 0;
}

/* Only a star matches a star. So a rule or a pattern that matches a pattern's text covers all of its names.
 */
int retained_clear_unread(struct actor *caller, const char *pattern, struct fault *fault) {
    struct exchange *exchange = caller->broker->exchange;
    assert(lock_is_held(exchange_lock(exchange)));
    if (!exchange->retained.has_unread)
        return 0;
    lock_acquire(&caller->lock);
    bool may_clear = actor_has_right(caller, TOPIC_WRITE, pattern, strlen(pattern));
    lock_release(&caller->lock);
    if (!may_clear)
        return 0;
    return name_is_pattern(pattern, strlen(pattern))
               ? clear_unread_pattern(&exchange->retained, pattern, fault)
               : clear_unread_name(caller, pattern, fault);
}

/* Saving */

bool retained_restore(struct exchange *exchange, const struct saved_value *saved) {
    lock_scope(exchange_lock(exchange));
    struct retained_draft draft;
    if (retained_is_cleared(exchange, saved->name, saved->name_size))
        return true;
    if (!retained_make_draft(exchange, saved, &draft))
        return false;
    draft.retained->may_be_saved = true;
    if (draft.replaces) {
        retained_discard(exchange, &draft);
        return true;
    }
    retained_apply(exchange, &draft);
    if (is_in_cleared_pattern(&exchange->retained, saved->name, saved->name_size))
        retained_clear(exchange, draft.retained);
    return true;
}

static void forget_cleared_patterns(struct retained_values *values) {
    text_list_deinit(&values->cleared_patterns);
    values->cleared_patterns = (struct text_list){0};
}

void retained_set_unread(struct exchange *exchange, bool has_unread) {
    lock_scope(exchange_lock(exchange));
    exchange->retained.has_unread = has_unread;
    forget_cleared_patterns(&exchange->retained);
}

void retained_set_on_change(struct exchange *exchange, void (*on_change)(void *context), void *context) {
    lock_scope(exchange_lock(exchange));
    exchange->retained.on_change = on_change;
    exchange->retained.context = context;
}

static bool has_changes(const struct retained_values *values) {
    return !list_is_empty(&values->changed) || !list_is_empty(&values->due) ||
           !list_is_empty(&values->being_saved) || values->cleared_patterns.count;
}

void retained_repeat_on_change(struct exchange *exchange) {
    lock_scope(exchange_lock(exchange));
    if (has_changes(&exchange->retained))
        retained_call_on_change(&exchange->retained);
}

bool retained_has_changes(struct exchange *exchange) {
    lock_scope(exchange_lock(exchange));
    return has_changes(&exchange->retained);
}

void retained_begin_saving(struct exchange *exchange) {
    lock_scope(exchange_lock(exchange));
    list_move_all(&exchange->retained.due, &exchange->retained.changed);
}

bool retained_take_change(struct exchange *exchange, struct retained_change *out) {
    lock_scope(exchange_lock(exchange));
    struct retained *retained = list_first(&exchange->retained.due, struct retained, change_link);
    if (!retained)
        return false;
    list_move(&exchange->retained.being_saved, &retained->change_link);
    retained->may_be_saved = retained->is_being_saved = true;
    *out = (struct retained_change){retained_copy(retained->message), retained->is_cleared,
                                    retained_has_quota(retained)};
    return true;
}

bool retained_end_batch(struct exchange *exchange, bool are_saved) {
    struct retained_values *values = &exchange->retained;
    lock_scope(exchange_lock(exchange));
    list_for_each (retained, &values->being_saved, struct retained, change_link) {
        retained->is_being_saved = false;
        list_remove(&retained->change_link);
        if (!are_saved)
            list_append(&values->due, &retained->change_link);
        else if (retained->is_cleared)
            retained_free(exchange, retained);
    }
    return !list_is_empty(&values->due);
}
