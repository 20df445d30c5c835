/* How messages become jobs. There are four ways in, which keep one order:
 * - A post from a process or a node is *deferred*: its sender hears that it is accepted after the commit.
 * - A post from an isolate, which cannot wait for that, is accepted at once, and finished after the commit.
 * - `enqueue` (enqueue.h) is a request, which ends with the job's id after the commit.
 * - A publish that the queue captures (queue_capture.h) is copied. The publisher's receipt waits for the
 *   commit. If there is no receipt, the copy is accepted at once, as an isolate's post is. */
#pragma once

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/request.h"
#include "daemon/queue/queue.h"
#include "daemon/topic/receipt.h"

/* The intake holds four kinds of mail: a struct message that was accepted, a struct blocked_send that was
 * deferred, a captured publish, and this, which stands for the request that it will end. */
struct pending_enqueue {
    struct mail mail;
    struct request *request; /* retained */
    struct message *message;
    uint64_t delay_ms;
    uint64_t id; /* 0 unless it has been written */
    bool waits;
    bool has_no_room; /* so it succeeds only if its key is known */
    uint8_t key_size;
    char key[];
};

/* An isolate would be halted meanwhile, so its post is accepted at once. */
static inline bool can_wait_for_commit(const struct actor *sender) {
    return sender && !sender->ops->halts_when_blocked;
}

/* With no lock held. Unless this fails, the intake frees `pending` and its message. */
int intake_add_enqueue(struct queue *queue, struct pending_enqueue *pending, struct fault *fault);

/* These are the operations `add_job` and `is_behind` of the queue's capture (daemon/topic/capture.h). */
int intake_add_captured(struct queue *queue, const struct message *post, struct actor *sender,
                        struct receipt *receipt, struct fault *fault);
bool intake_is_behind(struct queue *queue);

/* These are the queue's operations `admit`, `defer`, `may_follow` and `capacity`. */
int intake_admit(const struct send_attempt *attempt, struct fault *fault);
bool intake_defer(struct blocked_send *blocked);
bool intake_may_follow(const struct blocked_send *last, const struct address *to);
struct capacity intake_capacity(struct actor *actor);

/* The hub's operation `adopt`. It takes the posts that can be stored. */
void intake_adopt(struct hub *hub, struct list *messages);

/* For a new queue, without its lock: while it is held, nothing is stored, so older posts can still go first.
 */
void intake_hold(struct queue *queue, bool holds);

void intake_init(struct queue *queue);

/* With the queue's lock held: has the disk thread store the posts that were accepted. */
void intake_collect(struct queue *queue);

/* For the disk thread, with no lock held: refuses all that a closed queue has not stored. */
void intake_refuse_all(struct queue *queue, const struct fault *fault);
