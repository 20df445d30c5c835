#include "daemon/queue/intake.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/refusal.h"
#include "daemon/delivery/send.h"
#include "daemon/queue/failure.h"
#include "daemon/queue/job_adder.h"
#include "daemon/queue/summary.h"
#include "daemon/queue/waiters.h"
#include "proto/writer.h"

#include <inttypes.h>
#include <stdlib.h>

struct captured_post {
    struct mail mail;
    struct message *message;
    struct actor *sender;    /* retained; may be NULL */
    struct receipt *receipt; /* NULL if nobody waits */
};

static struct message *message_of(struct mail *mail) {
    return mail->kind == MAIL_MESSAGE        ? container_of(mail, struct message, mail)
           : mail->kind == MAIL_BLOCKED_SEND ? container_of(mail, struct blocked_send, mail)->message
           : mail->kind == MAIL_CAPTURED     ? container_of(mail, struct captured_post, mail)->message
                                             : container_of(mail, struct pending_enqueue, mail)->message;
}

/* Returns NULL if the sender is not at hand. */
static struct actor *actor_that_sent(struct mail *mail) {
    return mail->kind == MAIL_MESSAGE        ? NULL
           : mail->kind == MAIL_BLOCKED_SEND ? container_of(mail, struct blocked_send, mail)->sender
           : mail->kind == MAIL_CAPTURED     ? container_of(mail, struct captured_post, mail)->sender
                                         : container_of(mail, struct pending_enqueue, mail)->request->owner;
}

static uint64_t stored_size(const struct message *message) {
    size_t name_size = message->is_captured ? message->name_size : 0;
    return (uint64_t)message->size + message->referenced_size + name_size + JOB_OVERHEAD;
}

/* Admission, with the queue's lock held */

static bool keeps_too_much(const struct queue *queue) {
    return queue->summary.kept_bytes >= queue_kept_limit(&queue->settings);
}

static bool has_room(const struct queue *queue, const struct message *message) {
    return !keeps_too_much(queue) &&
           queue->summary.bytes + queue->reserved_bytes + stored_size(message) <= queue->settings.max_size;
}

static int explain_no_room(const struct queue *queue, const struct message *message, struct fault *fault) {
    if (stored_size(message) > queue->settings.max_size)
        return fault_set(fault, ISO_E_FULL,
                         "the job counts as %" PRIu64 " bytes, which is more than the whole queue \"%s\" "
                         "holds (its max_size is %" PRIu64 " bytes); send less, or raise the max_size",
                         stored_size(message), queue_name(queue), queue->settings.max_size);
    if (keeps_too_much(queue))
        return fault_set(
            fault, ISO_E_FULL,
            "the queue \"%s\" is full: the results and keys that it keeps have reached %" PRIu64
            " bytes; wait until they expire, or raise its max_size, and consider a shorter `keep`",
            queue_name(queue), queue_kept_limit(&queue->settings));
    return fault_set(fault, ISO_E_FULL,
                     "the queue \"%s\" is full (its max_size is %" PRIu64
                     " bytes); let its workers catch up, or delete its failed jobs",
                     queue_name(queue), queue->settings.max_size);
}

static int explain_closed(const struct queue *queue, struct fault *fault) {
    return fault_set(fault, ISO_E_CLOSED, "the queue \"%s\" has closed", queue_name(queue));
}

struct capacity intake_capacity(struct actor *actor) {
    return (struct capacity){actor->mailbox.used - queue_of(actor)->window_bytes,
                             actor->broker->limits.mailbox_size};
}

/* An isolate's posts wait in memory for their commit, so they are bounded as in any mailbox. */
static int admit_from_isolate(struct queue *queue, const struct send_attempt *attempt, struct fault *fault) {
    struct actor *actor = &queue->hub.actor;
    if (queue->paused_until == NEVER && disk_check(queue_disk(queue), fault))
        return fault->code;
    if (actor->mailbox.fail_fast && !attempt->has_own_timeout)
        return explain_full(actor, NO_PROGRESS, fault);
    bool fits = list_is_empty(&actor->mailbox.wait_queue) &&
                fits_mailbox(actor, ADMISSION_UNBLOCKED, message_cost(attempt->message));
    return fits ? 0 : ADMIT_LATER;
}

/* Deferred posts need no bound here, since each sender's window bounds them. */
int intake_admit(const struct send_attempt *attempt, struct fault *fault) {
    const struct message *message = attempt->message;
    struct queue *queue = queue_of(message->port->owner);
    if (queue->is_closed || message->port != queue->intake_port)
        return explain_closed(queue, fault);
    if (message->is_call)
        return fault_set(
            fault, ISO_E_INVALID,
            "\"%s\" is a queue, which takes no calls; post to it, or enqueue a job and wait for that",
            queue_name(queue));
    if (check_durable_value(message_value(message), fault))
        return fault->code;
    if (!has_room(queue, message))
        return explain_no_room(queue, message, fault);
    if (!can_wait_for_commit(attempt->sender))
        return admit_from_isolate(queue, attempt, fault);
    return attempt->can_defer ? ADMIT_DEFERRED : ADMIT_LATER;
}

static void append(struct queue *queue, struct mail *mail) {
    list_append(&queue->intake, &mail->link);
    queue->reserved_bytes += stored_size(message_of(mail));
    queue_submit(queue, &queue->intake_task);
}

/* The messages stay charged to the mailbox until they are committed. */
void intake_collect(struct queue *queue) {
    while (queue->intake_port->first)
        append(queue, &mailbox_pop_for_port(&queue->hub.actor.mailbox, queue->intake_port)->mail);
}

/* A job counts against `max_size`, but these are accepted already, so they may pass it. */
void intake_adopt(struct hub *hub, struct list *messages) {
    struct queue *queue = queue_of(&hub->actor);
    lock_scope(queue_lock(queue));
    list_for_each_reverse (message, messages, struct message, mail.link) {
        if (queue->is_closed || !message_is_counted(message) || message_method(message).size ||
            check_durable_value(message_value(message), &(struct fault){0}))
            continue;
        message->port = queue->intake_port;
        mailbox_charge_message(&hub->actor.mailbox, hub->actor.account, message);
        list_remove(&message->mail.link);
        list_prepend(&queue->intake, &message->mail.link);
        queue->reserved_bytes += stored_size(message);
        queue_submit(queue, &queue->intake_task);
    }
}

void intake_hold(struct queue *queue, bool holds) {
    lock_scope(queue_lock(queue));
    assert(queue->intake_task.is_submitted != holds);
    queue->intake_task.is_submitted = holds;
    if (!list_is_empty(&queue->intake))
        queue_submit(queue, &queue->intake_task);
}

bool intake_may_follow(const struct blocked_send *last, const struct address *to) {
    struct destination latest = last->sender->address_cache[0];
    return address_leads_to(to, latest) && latest.port->owner == last->receiver;
}

bool intake_defer(struct blocked_send *blocked) {
    append(queue_of(blocked->receiver), &blocked->mail);
    return true;
}

static size_t memory_of(const struct pending_enqueue *pending) {
    return sizeof *pending + pending->key_size + sizeof(struct request) + message_own_cost(pending->message);
}

int intake_add_enqueue(struct queue *queue, struct pending_enqueue *pending, struct fault *fault) {
    struct actor *caller = pending->request->owner;
    lock_scope(queue_lock(queue));
    if (queue->is_closed || actor_is_closed(caller))
        return explain_closed(queue, fault);
    pending->has_no_room = !has_room(queue, pending->message);
    if (pending->has_no_room && !pending->key_size)
        return explain_no_room(queue, pending->message, fault);
    request_retain(pending->request);
    account_charge(caller->account, memory_of(pending));
    append(queue, &pending->mail);
    return 0;
}

/* Capturing */

/* Whatever the cause, a publisher gets one of two codes. `sender` may be NULL. */
static int explain_not_captured(const struct queue *queue, const struct actor *sender,
                                const struct fault *cause, struct fault *fault) {
    int code = cause->code == ISO_E_FULL || cause->code == ISO_E_LIMIT ? ISO_E_FULL : ISO_E_FAILED;
    return fault_set(fault, code,
                     "live subscribers have the message, but the queue \"%s\" could not store it: %s",
                     queue_name(queue), (sender ? failure_shown_to(sender, cause) : cause)->text);
}

bool intake_is_behind(struct queue *queue) {
    lock_scope(queue_lock(queue));
    return queue->captured_bytes >= queue->hub.actor.broker->limits.mailbox_size;
}

/* A publisher that can wait has a receipt once the queue is behind. So only one that cannot is refused. */
static int admit_captured(struct queue *queue, const struct captured_post *captured, struct fault *fault) {
    uint64_t mailbox_size = queue->hub.actor.broker->limits.mailbox_size;
    if (queue->paused_until == NEVER && disk_check(queue_disk(queue), fault))
        return fault->code;
    if (!has_room(queue, captured->message))
        return explain_no_room(queue, captured->message, fault);
    if (!captured->receipt && queue->captured_bytes / 2 >= mailbox_size)
        return fault_set(
            fault, ISO_E_FULL,
            "the publishes that wait for the disk have reached twice the limit mailbox_size (%" PRIu64
            " bytes), and this sender cannot wait",
            mailbox_size);
    return 0;
}

/* A module goes on with its event while a post of its own waits for room. A publish must not overtake that.
 */
static void let_in_earlier_posts(struct queue *queue, const struct actor *sender) {
    list_for_each (blocked, &queue->hub.actor.mailbox.wait_queue, struct blocked_send, mail.link)
        if (blocked->sender == sender)
            blocked_send_end(blocked, 0, NULL, &queue->let_in);
    intake_collect(queue);
}

static size_t memory_of_captured(const struct captured_post *captured) {
    return sizeof *captured + message_own_cost(captured->message);
}

static int append_captured(struct queue *queue, struct captured_post *captured, struct fault *fault) {
    lock_scope(queue_lock(queue));
    assert(!queue->is_closed); /* the capture ends first */
    int error = admit_captured(queue, captured, fault);
    if (error)
        return error;
    if (captured->sender && actor_retain(captured->sender)->blocked_sends)
        let_in_earlier_posts(queue, captured->sender);
    if (!captured->receipt) {
        queue->captured_bytes += message_cost(captured->message);
        count_accepted_unqueued(captured->sender, captured->message);
    }
    account_charge(queue->hub.actor.account, memory_of_captured(captured));
    append(queue, &captured->mail);
    return 0;
}

/* The copy keeps the post's `to`, so that a bounce does not give the publisher the id of the queue's port. */
static struct message *copy_for(struct queue *queue, const struct message *post) {
    struct message *copy = message_copy(post, post->has_shared_payload ? message_shared_payload(post) : NULL);
    if (copy) {
        copy->mail.mark = post->mail.mark;
        copy->port = queue->intake_port;
        copy->sender = post->sender;
        copy->to = post->to;
        copy->bounce = message_bounce_port(post);
        copy->is_captured = true;
    }
    return copy;
}

int intake_add_captured(struct queue *queue, const struct message *post, struct actor *sender,
                        struct receipt *receipt, struct fault *fault) {
    struct captured_post *captured = malloc(sizeof *captured);
    struct message *copy = captured ? copy_for(queue, post) : NULL;
    struct fault cause;
    if (copy)
        *captured = (struct captured_post){{.kind = MAIL_CAPTURED}, copy, sender, receipt};
    if (!(copy ? append_captured(queue, captured, &cause) : fault_no_memory(&cause)))
        return 0;
    message_free(copy);
    free(captured);
    return explain_not_captured(queue, sender, &cause, fault);
}

/* Storing, on the disk thread */

static struct sql_value sender_of(const struct actor *sender) {
    return identity_is_remote(sender->identity) ? sql_text(sender->name, strlen(sender->name))
                                                : sql_integer(sender->identity.uid);
}

/* These two leave the id of a new job in its message's `context`, or 0 if they add none. */
static void write_enqueue(struct job_adder *adder, struct pending_enqueue *pending) {
    struct new_job job = {.value = message_value(pending->message),
                          .sender = sender_of(pending->request->owner),
                          .key = pending->key_size ? pending->key : NULL,
                          .key_size = pending->key_size,
                          .delay_ms = pending->delay_ms,
                          .is_kept = true};
    pending->id = job.key ? job_adder_find_key(adder, &job) : 0;
    pending->message->context = 0;
    if (!pending->id && !pending->has_no_room)
        pending->id = pending->message->context = job_adder_add(adder, &job);
}

static void write_post(struct job_adder *adder, struct mail *mail) {
    struct message *message = message_of(mail);
    const struct actor *sender = actor_that_sent(mail);
    struct new_job job = {.value = message_value(message),
                          .sender = sender ? sender_of(sender) : sql_integer(message->sender.uid)};
    if (message->is_captured)
        job.name = (struct column_bytes){message_name(message), message->name_size};
    message->context = sender && sender->was_refused_late ? 0 : job_adder_add(adder, &job);
}

/* Moves the intake to the end of `taken`, and returns how much of `reserved_bytes` has been taken in all. */
static uint64_t take_intake(struct queue *queue, struct list *taken) {
    lock_scope(queue_lock(queue));
    intake_collect(queue);
    list_move_all(taken, &queue->intake);
    return queue->reserved_bytes;
}

/* The first message of a burst wakes the disk thread. So it goes on taking what arrives while it writes, and
 * the burst needs only one sync. */
static void write_intake(struct disk_task *task, struct database *database) {
    enum { MOST_JOBS = 4096, MOST_BYTES = 1 << 20 };
    struct queue *queue = container_of(task, struct queue, intake_task.task);
    if (queue->is_deleted || actor_is_closed(&queue->hub.actor))
        return;
    struct queue_changes *changes = summary_begin_changes(queue);
    struct job_adder adder = job_adder_for(queue, database);
    for (size_t count = 0; count < MOST_JOBS && changes->reserved_bytes < MOST_BYTES;) {
        DEFINE_LIST(taken);
        changes->reserved_bytes = take_intake(queue, &taken);
        if (list_is_empty(&taken))
            break;
        list_for_each (mail, &taken, struct mail, link) {
            if (mail->kind == MAIL_RESULT)
                write_enqueue(&adder, container_of(mail, struct pending_enqueue, mail));
            else
                write_post(&adder, mail);
            count++;
        }
        list_move_all(&queue->storing, &taken);
    }
    job_adder_flush(&adder);
}

/* Answering */

static void end_with_id(struct request *request, uint64_t id) {
    uint8_t bytes[1 + sizeof id], *end = bytes;
    msgpack_pack_uint64(CURSOR_PACKER(&end), id);
    request_end_with_copy(request, value_of(bytes, (size_t)(end - bytes)));
}

static void answer_enqueue(struct queue *queue, struct pending_enqueue *pending, struct database *database,
                           const struct fault *failure) {
    struct request *request = pending->request;
    struct fault full;
    if (!failure && !pending->id) {
        lock_scope(queue_lock(queue));
        explain_no_room(queue, pending->message, &full);
        failure = &full;
    }
    if (failure)
        failure_end_request(request, failure);
    else if (pending->waits)
        waiters_describe(queue, pending->id, true, request, database);
    else
        end_with_id(request, pending->id);
    account_refund(request->owner->account, memory_of(pending));
    message_free(pending->message);
    request_release(request);
    free(pending);
}

/* Returns the error for a post whose sender waits, or NULL. `gap` is storage for it. */
static const struct fault *outcome_of(struct actor *sender, const struct message *post,
                                      const struct fault *failure, struct fault *gap) {
    if (!failure && !post->context && explain_stop_at_refusal(gap))
        failure = gap;
    if (failure && sender->stops_at_refusal)
        sender->was_refused_late = true;
    return failure;
}

/* With the queue's lock held. */
static void answer_post(struct blocked_send *post, const struct fault *failure, struct list *ended) {
    struct fault gap;
    failure = outcome_of(post->sender, post->message, failure, &gap);
    blocked_send_end_deferred(post, failure_shown_to(post->sender, failure), ended);
}

/* A copy that was accepted at once goes to `accepted`. */
static void answer_captured(struct queue *queue, struct captured_post *captured, const struct fault *failure,
                            struct list *accepted) {
    struct fault fault, gap;
    account_refund(queue->hub.actor.account, memory_of_captured(captured));
    if (captured->receipt) {
        if ((failure = outcome_of(captured->receipt->send->sender, captured->message, failure, &gap)))
            explain_not_captured(queue, captured->sender, failure, &fault);
        receipt_end_part(captured->receipt, failure ? &fault : NULL);
        message_free(captured->message);
    } else {
        list_append(accepted, &captured->message->mail.link);
    }
    if (captured->sender)
        actor_release(captured->sender);
    free(captured);
}

static void trace_stored(struct queue *queue) {
    list_for_each (mail, &queue->storing, struct mail, link) {
        const struct message *message = message_of(mail);
        if (message->context)
            TRACE_JOB(queue, .step = JOB_STEP_STORED, .id = message->context, .message = message,
                      .sender = actor_that_sent(mail));
    }
}

/* Ends all that is in `storing`, and lets in the posts that wait for room. */
static void answer_all(struct queue *queue, struct database *database, const struct fault *failure) {
    struct actor *actor = &queue->hub.actor;
    DEFINE_LIST(accepted);
    DEFINE_LIST(ended);
    if (!failure && is_traced(actor->broker))
        trace_stored(queue);
    lock_acquire(queue_lock(queue));
    list_for_each (mail, &queue->storing, struct mail, link) {
        if (mail->kind == MAIL_BLOCKED_SEND) {
            answer_post(container_of(mail, struct blocked_send, mail), failure, &ended);
        } else if (mail->kind == MAIL_MESSAGE) {
            actor_refund_unread(actor, message_of(mail));
            list_move(&accepted, &mail->link);
        } else if (mail->kind == MAIL_CAPTURED && !container_of(mail, struct captured_post, mail)->receipt) {
            queue->captured_bytes -= message_cost(message_of(mail));
        }
    }
    list_move_all(&ended, &queue->let_in);
    blocked_sends_on_progress(actor);
    blocked_sends_retry(actor, &ended);
    intake_collect(queue);
    lock_release(queue_lock(queue));

    blocked_sends_report(&ended);
    for (struct list *link; (link = list_pop(&queue->storing));) {
        if (container_of(link, struct mail, link)->kind == MAIL_CAPTURED)
            answer_captured(queue, container_of(link, struct captured_post, mail.link), failure, &accepted);
        else
            answer_enqueue(queue, container_of(link, struct pending_enqueue, mail.link), database, failure);
    }
    if (failure)
        actor_abandon_all_detached(actor, &accepted,
                                   (struct loss){.code = failure->code, .cause = failure->text});
    for (struct list *link; (link = list_pop(&accepted));)
        actor_finish_detached(actor, container_of(link, struct message, mail.link));
}

void intake_refuse_all(struct queue *queue, const struct fault *fault) {
    assert(list_is_empty(&queue->storing));
    uint64_t reserved = take_intake(queue, &queue->storing);
    lock_acquire(queue_lock(queue));
    queue->reserved_bytes -= reserved;
    lock_release(queue_lock(queue));
    answer_all(queue, NULL, fault);
}

/* `storing` is empty if the database could not be opened, so that nothing was written. This thread writes the
 * answers to the senders' connections itself, which saves a wake-up of the event loop in each commit. */
static void finish_intake(struct disk_task *task, struct database *database, const struct fault *failure) {
    struct queue *queue = container_of(task, struct queue, intake_task.task);
    scheduler_enter_loop();
    if (!list_is_empty(&queue->storing))
        answer_all(queue, database, failure);
    else if (failure && !actor_is_closed(&queue->hub.actor))
        intake_refuse_all(queue, failure);
    lock_acquire(queue_lock(queue));
    queue->intake_task.is_submitted = false;
    if (!list_is_empty(&queue->intake))
        queue_submit(queue, &queue->intake_task);
    lock_release(queue_lock(queue));
    scheduler_leave_loop(&queue->hub.actor.broker->scheduler);
    queue_release(queue);
}

void intake_init(struct queue *queue) {
    list_init(&queue->intake);
    list_init(&queue->storing);
    list_init(&queue->let_in);
    queue->intake_task.task = (struct disk_task){.write = write_intake, .finish = finish_intake};
}
