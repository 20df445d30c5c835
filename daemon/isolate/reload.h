/* Live reload: replaces the root of a tree with new code, while messages to its names wait.
 *
 * The old isolate stops taking messages from its named ports, finishes what it has started, gives a snapshot
 * of its state and freezes. The *driver*, an actor of the daemon, then spawns the successor, which claims the
 * names. Once the successor has them all it takes over, and the old isolate ends. Until then the old isolate
 * has lost nothing, so aborting only lets it run again.
 *
 * An old isolate with a store freezes only once its writes are on the disk. The successor loads a provisional
 * copy from there, and its own writes stay in memory until it takes over. */
#pragma once

#include "daemon/dispatch/name_transfer.h"
#include "daemon/isolate/tree.h"

enum reload_step {
    RELOAD_NONE,
    RELOAD_DRAINING, /* this and the next two are the steps of the old isolate */
    RELOAD_SNAPSHOTTING,
    RELOAD_FROZEN,
    RELOAD_TAKING_OVER, /* the successor's only step */
};

/* The driver owns this struct. It is under the registry. */
struct reload {
    struct actor *driver; /* woken when the old isolate has frozen, and when the reload is over */
    struct isolate *old;  /* NULL once the reload is over */
    struct isolate *successor;
    struct message *snapshot;
    struct name_transfer name_transfer;
    struct fault outcome; /* its code is 0 if the successor has taken over */
};

/* For the driver, with the registry held. A spawn that names the reload fails if the reload is over. */
int reload_begin(struct reload *reload, struct actor *driver, struct isolate *old, struct fault *fault);
bool reload_wants_successor(const struct reload *reload);
void reload_time_out(struct reload *reload, int64_t waited_ms);

/* For the old isolate's runtime: these end its `snapshot` event. */
void reload_give_snapshot(struct isolate *isolate, struct value snapshot);
void reload_fail_snapshot(struct isolate *isolate, const char *text, size_t size);

/* For the successor's runtime, during `start`: the old isolate's snapshot, or NULL. */
static inline const struct message *reload_snapshot(const struct isolate *isolate) {
    return isolate->is_root ? isolate->tree->snapshot : NULL;
}

enum reload_action { RELOAD_RUN_ON, RELOAD_RUN_HOOK, RELOAD_STAY_FROZEN };

/* For the runner, between events, if the isolate has a reload step or paused ports: what it should
 * do next. */
enum reload_action reload_advance(struct isolate *isolate);

/* These need the registry. */
void reload_abort(struct reload *reload, int error, const char *why);
void reload_set_successor(struct reload *reload, struct isolate *successor);
void reload_on_end(struct reload *reload, struct isolate *isolate, enum end_reason reason, const char *error);
