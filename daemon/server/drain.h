/* Finds out, for the daemon's stop, whether any message is still on its way or being handled. Call these on
 * the event loop, without the registry. */
#pragma once

#include "daemon/isolate/isolate.h"

/* A zeroed struct with its `broker` set is ready for use. */
struct drain {
    struct broker *broker;
    uint64_t busy_id;   /* the actor that was last found busy, which is checked first */
    bool was_empty;     /* the last check found no work */
    uint64_t disk_mark; /* what the disk has to reach, if nothing else has work; otherwise 0 */
    uint64_t traffic;   /* how many messages and actors there had been at that check */
};

/* Whether no isolate, process or provided name has work left, and their work is on the disk. A queue's
 * backlog does not count. This looks at every actor. */
bool drain_is_done(struct drain *drain);

/* True if the last drain_is_done was true, and nothing has been sent or spawned since. This is fast. */
bool drain_is_still_done(const struct drain *drain);

/* The rest need the registry. */

/* Whether the isolate is starting, stopping or being reloaded, or has a message to work on. A paused isolate
 * is never busy. Nor is one that only runs its timers. */
bool drain_isolate_is_busy(struct isolate *isolate);

/* Whether the client has a message to read, finish or answer, or early input that is not yet handled. With
 * `counts_results`, it is also busy until all its output is written. */
bool drain_client_is_busy(struct actor *client, bool counts_results);
