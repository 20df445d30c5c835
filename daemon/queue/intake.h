/* How messages become jobs. There are three ways in, which keep one order:
 * - A post from a process or a node is *deferred*: its sender hears that it is accepted after the commit.
 * - A post from an isolate, which cannot wait for that, is accepted at once, and finished after the commit.
 * - `enqueue` is a request, which ends with the job's id after the commit. */
#pragma once

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/request.h"
#include "daemon/queue/queue.h"

enum { JOB_KEY_LIMIT = 255 };

struct enqueue {
    const char *name;
    size_t name_size;
    struct value value;
    const char *key; /* UTF-8, or NULL */
    size_t key_size;
    uint64_t delay_ms;
    bool waits; /* the request ends with the job's description instead, once the job has ended */
};

/* For the caller's runner, with no lock held. The request ends with the job's id. One that waits for the
 * job has the queue's name, so that a reload can withdraw the right to it. */
int queue_enqueue(struct actor *caller, const struct enqueue *enqueue, struct request **out,
                  struct fault *fault);

/* Returns ISO_E_INVALID if the value holds something that would mean nothing after a restart. */
int check_durable_value(struct value value, struct fault *fault);

/* These are the queue's operations `admit`, `defer` and `capacity`. */
int intake_admit(const struct send_attempt *attempt, struct fault *fault);
bool intake_defer(struct blocked_send *blocked);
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
