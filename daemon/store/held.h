/* Held replies: what a store's owner has said, and what others must not hear until its earlier writes are on
 * the disk. That is the answer to a call, the end of a post, and the end of a wait in `store.sync`.
 *
 * A held call stays among its callee's `calls`, and a held post stays in progress. So a stop and a live
 * reload wait for them, and the owner's death ends them, as it does any others. The reply to a job is not
 * held for the sync. It waits only for the end of the open unit, and its completion then commits with that
 * unit.
 *
 * Everything here is for the owner's runner. */
#pragma once

#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/request.h"

struct disk_task;
struct store;

/* These three stand in for call_reply, call_fail and actor_finish_message. */
void store_reply(struct store *store, struct request *call, struct value value);
void store_fail_call(struct store *store, struct request *call, const char *text, size_t text_size,
                     const struct value *data);
void store_finish_message(struct store *store, struct message *message);

/* Makes a request that ends when the open unit and all before it are on the disk. */
int store_sync(struct store *store, struct request **out, struct fault *fault);

/* With the registry held: ends the requests of store_sync now, though their writes are not on the disk. The
 * owner of a provisional store calls this if it cannot take over until it has run on. */
void store_skip_syncs(struct store *store);

/* The rest is for this folder. */

/* Whether a job was answered in the open unit. */
bool held_has_jobs(const struct store *store);

/* Submits a unit's task in one batch with the completions of those jobs, which write nothing if an earlier
 * unit has failed. If any of the attempts is over already, it submits nothing and returns false. */
bool held_submit_with_jobs(struct store *store, struct disk_task *unit);

/* The open unit has been committed, so its replies now wait for the last committed unit. */
void held_end_unit(struct store *store);

/* Sends the replies that wait for a unit up to `units_seen_written`. */
void held_send_written(struct store *store);

/* These fail the replies of the open unit, or all replies. A post becomes a dead letter. */
void held_fail_unit(struct store *store, struct loss loss);
void held_fail_all(struct store *store, struct loss loss);
