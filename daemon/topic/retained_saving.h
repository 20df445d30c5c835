/* What differs between the retained values and the database, for the code that loads and saves them
 * (daemon/saving). */
#pragma once

#include "daemon/topic/retained.h"

/* With the exchange's lock held. If the database has not opened yet, this clears the values that it holds for
 * a name or a pattern. It does nothing unless the caller may clear every name that matches. */
int retained_clear_unread(struct actor *caller, const char *pattern, struct fault *fault);

/* The rest take the exchange's lock themselves. */

/* Adds a value from the disk, unless its name has a newer one or has been cleared. No limit refuses it.
 * Returns false if out of memory. */
bool retained_restore(struct exchange *exchange, const struct saved_value *saved);

/* Says whether the disk may have values that retained_restore is still to get. */
void retained_set_unread(struct exchange *exchange, bool has_unread);

/* `on_change` may be NULL. It is called with the exchange's lock held, at the first change after a save has
 * begun, and perhaps at later ones. */
void retained_set_on_change(struct exchange *exchange, void (*on_change)(void *context), void *context);

/* Calls `on_change` if anything is unsaved. */
void retained_repeat_on_change(struct exchange *exchange);

bool retained_has_changes(struct exchange *exchange);

/* Makes all the changes so far *due*. Later ones wait for the next save, so that this one ends. */
void retained_begin_saving(struct exchange *exchange);

struct retained_change {
    struct message *message; /* from retained_copy, for the caller to free; NULL if out of memory */
    bool is_cleared, has_quota;
};

/* Takes the oldest change that is due, or returns false if there is none. */
bool retained_take_change(struct exchange *exchange, struct retained_change *out);

/* Says whether the changes that were taken are on the disk now. If not, they are due again. Returns whether
 * any change is due. */
bool retained_end_batch(struct exchange *exchange, bool are_saved);
