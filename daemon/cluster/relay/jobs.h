/* Enqueues jobs on other nodes, and theirs here.
 *
 * A job goes through the peer's mailbox as a call whose request is a REQUEST_WORK. So it keeps its place
 * behind the posts that were accepted before it, and waits as they do while the node joins or falls behind.
 * The other node answers once its own queue_enqueue has ended, which is after the sync. */
#pragma once

#include "daemon/cluster/state/peer.h"
#include "daemon/queue/enqueue.h"

/* From this node to that one */

/* For the caller's runner: does what queue_enqueue does, for a queue on the peer's node. */
int remote_job_begin(struct peer_node *peer, struct actor *caller, const struct remote_name *queue,
                     const struct enqueue *job, struct request **out, struct fault *fault);

static inline bool is_remote_job(const struct request *call) {
    return call && call->kind == REQUEST_WORK;
}

/* Call one of these for each job that is taken from the peer's mailbox. The first sends its record. */
void remote_job_write(struct peer_node *peer, uint64_t serial, const struct message *message);
void remote_job_discard(struct peer_node *peer);

/* Ends the job's call with the node's answer. `value_error` is as for outgoing_on_answer. */
void remote_job_on_answer(struct peer_node *peer, struct request *call, const struct wire_record *record,
                          const struct fault *value_error);

/* Ends the call of a job that was sent, and to which no answer will come. */
void remote_job_on_silence(struct peer_node *peer, struct request *call, const struct fault *cause);

/* From that node to this one */

/* Handles RECORD_ENQUEUE. `value_error` is NULL, or why the record's value is refused. */
void remote_job_accept(struct peer_node *peer, const struct wire_record *record,
                       const struct fault *value_error);

/* Sends the answer to that record, once the request that it began has ended. */
void remote_job_send_result(struct peer_node *peer, const struct request *request);
