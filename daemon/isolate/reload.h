/* Replacing a tree's head with new code, while its callers wait.
 *
 * The old isolate takes nothing more from its named ports, finishes what it has started, gives its snapshot
 * and freezes. The *driver* then spawns the successor, which claims the names. Once it has them all it takes
 * over, and the old one ends. Until that moment nothing has left the old one, so giving up is only a thaw. */
#pragma once

#include "daemon/dispatch/name_transfer.h"
#include "daemon/isolate/tree.h"

enum reload_step {
    RELOAD_NONE,
    RELOAD_DRAINING,
    RELOAD_SNAPSHOTTING,
    RELOAD_FROZEN,
    RELOAD_SUCCEEDING, /* the successor's only one */
};

/* The driver's memory, under the registry. */
struct reload {
    struct actor *driver; /* wake_pending when the old isolate has frozen, and when it is over */
    struct isolate *old;  /* NULL once it is over */
    struct isolate *successor;
    struct message *snapshot;
    struct name_transfer name_transfer;
    struct fault outcome; /* its code is 0 if the successor has taken over */
};

/* The driver's, with the registry held. Its spawn names the reload, and fails if that is over. */
int reload_begin(struct reload *reload, struct actor *driver, struct isolate *old, struct fault *fault);
bool reload_wants_successor(const struct reload *reload);
void reload_give_up(struct reload *reload, int64_t waited_ms);

/* With the registry held. */
void reload_abort(struct reload *reload, int error, const char *why);

/* For a runtime: how its `snapshot` event has ended. */
void reload_give_snapshot(struct isolate *isolate, struct value snapshot);
void reload_fail_snapshot(struct isolate *isolate, const char *text, size_t size);

/* For a runtime, during `start`: what the predecessor left, or NULL. */
static inline const struct message *reload_snapshot(const struct isolate *isolate) {
    return isolate->is_root ? isolate->tree->snapshot : NULL;
}

/* For the rest of core. */

enum reload_turn { TURN_GO_ON, TURN_SNAPSHOT, TURN_FREEZE };

/* The runner's, between events, of an isolate that has a `reload_step` or holds its messages. */
enum reload_turn reload_advance(struct isolate *isolate);

/* With the registry held. */
void reload_welcome(struct reload *reload, struct isolate *successor);
void reload_note_end(struct reload *reload, struct isolate *isolate, enum end_reason reason,
                     const char *error);
