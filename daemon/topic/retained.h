/* Retained values: the current value of each name that was published with `retain`, in the order of names.
 *
 * Those of a user who is held to `user_memory` have a quota within the user's, as a client does. So they can
 * take half of it, and the user can always connect to clear them. All of them together can take half of the
 * limit `memory`, since they outlast a restart and nothing evicts them. */
#pragma once

#include "daemon/topic/exchange.h"

struct retained {
    struct message *message; /* with the name, the value, the publisher's uid and the time */
    uint64_t serial;         /* of its publish, or 0 if that was before the daemon started */
    struct retained_payer *payer;
    struct list change_link; /* in one of the lists of changes, unless the disk has this value */
    bool is_being_saved;     /* that list is `being_saved` */
    bool may_be_saved;       /* so its clearing has to be saved too */
    bool is_cleared;         /* it remains only until that is done */
    struct skip_node node;
};

void retained_init(struct exchange *exchange);
void retained_deinit(struct exchange *exchange);

/* These need the exchange's lock. */

/* A new value with all the memory that it needs, so that the publish can still be refused, and cannot fail
 * later. */
struct retained_draft {
    struct retained *retained; /* the name's present one if `replaces`, and otherwise a new one */
    bool replaces;
    struct message *message;
    struct retained_payer *payer;
};

/* Makes a draft from the post's name, value and sender. `has_quota` says that `user_memory` holds the sender.
 * Exactly one of the next two functions must follow, before the lock is released. */
int retained_prepare(struct exchange *exchange, const struct message *post, bool has_quota,
                     struct retained_draft *out, struct fault *fault);
void retained_commit(struct exchange *exchange, const struct retained_draft *draft, uint64_t serial);
void retained_discard(struct exchange *exchange, const struct retained_draft *draft);

/* The name's value, or NULL. */
struct retained *retained_find(struct exchange *exchange, const char *name, size_t size);

void retained_clear(struct exchange *exchange, struct retained *retained);

/* The *candidates* for a pattern are the values whose names begin as the pattern does, up to its first star.
 * These give the first candidate whose name comes after `after`, which may be empty, and then each next one.
 * They return NULL at the end. */
struct retained *retained_first_candidate(struct exchange *exchange, const char *pattern, const char *after,
                                          size_t after_size);
struct retained *retained_next_candidate(struct retained *retained, const char *pattern);

/* Makes a message that is marked as retained, and shares a large payload. Returns NULL if out of memory. */
struct message *retained_copy(const struct message *original);

/* The rest is for retained_saving.c, and needs the exchange's lock. */

struct saved_value {
    const char *name;
    size_t name_size;
    struct value value;
    uint64_t published_ms;
    uint32_t uid;
    bool has_quota;
};

/* The steps of retained_prepare and retained_commit. The first returns false if out of memory, and the last
 * notes no change. */
bool retained_make_draft(struct exchange *exchange, const struct saved_value *from,
                         struct retained_draft *out);
int retained_check_room(struct exchange *exchange, const struct retained_draft *draft, struct fault *fault);
void retained_apply(struct exchange *exchange, const struct retained_draft *draft);

/* Whether the name's value is cleared, and that is not saved yet. */
bool retained_is_cleared(struct exchange *exchange, const char *name, size_t size);

bool retained_has_quota(const struct retained *retained);

/* Frees a value that is not in `by_name`. */
void retained_free(struct exchange *exchange, struct retained *retained);

static inline void retained_call_on_change(struct retained_values *values) {
    if (values->on_change)
        values->on_change(values->context);
}
