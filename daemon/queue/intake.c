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

static struct message *message_of(struct mail *mail) {
    return mail->kind == MAIL_MESSAGE        ? container_of(mail, struct message, mail)
           : mail->kind == MAIL_BLOCKED_SEND ? container_of(mail, struct blocked_send, mail)->message
                                             : container_of(mail, struct pending_enqueue, mail)->message;
}

static uint64_t stored_size(const struct message *message) {
    return (uint64_t)message->size + message->referenced_size + JOB_OVERHEAD;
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
        if (queue->is_closed || !message_is_counted(message) ||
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
    const struct actor *waiting_sender =
        mail->kind == MAIL_BLOCKED_SEND ? container_of(mail, struct blocked_send, mail)->sender : NULL;
    struct new_job job = {.value = message_value(message),
                          .sender =
                              waiting_sender ? sender_of(waiting_sender) : sql_integer(message->sender.uid)};
    message->context = waiting_sender && waiting_sender->was_refused_late ? 0 : job_adder_add(adder, &job);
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

/* With the queue's lock held. */
static void answer_post(struct blocked_send *post, const struct fault *failure, struct list *ended) {
    struct fault gap;
    if (!failure && !post->message->context && explain_stop_at_refusal(&gap))
        failure = &gap;
    if (failure && post->sender->stops_at_refusal)
        post->sender->was_refused_late = true;
    blocked_send_end_deferred(post, failure_shown_to(post->sender, failure), ended);
}

static void trace_stored(struct queue *queue) {
    list_for_each (mail, &queue->storing, struct mail, link) {
        const struct message *message = message_of(mail);
        struct actor *sender =
            mail->kind == MAIL_RESULT ? container_of(mail, struct pending_enqueue, mail)->request->owner
            : mail->kind == MAIL_BLOCKED_SEND ? container_of(mail, struct blocked_send, mail)->sender
                                              : NULL;
        if (message->context)
            TRACE_JOB(queue, .step = JOB_STEP_STORED, .id = message->context, .message = message,
                      .sender = sender);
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
        }
    }
    blocked_sends_on_progress(actor);
    blocked_sends_retry(actor, &ended);
    intake_collect(queue);
    lock_release(queue_lock(queue));

    blocked_sends_report(&ended);
    for (struct list *link; (link = list_pop(&queue->storing));)
        answer_enqueue(queue, container_of(link, struct pending_enqueue, mail.link), database, failure);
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
    queue->intake_task.task = (struct disk_task){.write = write_intake, .finish = finish_intake};
}
