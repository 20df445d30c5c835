#include "tests/unit/delivery/journal.h"

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/call.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/receive.h"

#include <stdlib.h>

struct journal {
    struct actor actor;
    struct storage *storage;
};

/* In the `context` of a blocked message, which is 0 until the receiver sets it. */
enum { IN_BATCH = 1 };

/* The operations that senders call, with the journal's lock held */

/* This must change no state, because the send path asks again just before a send blocks. */
static int admit(const struct send_attempt *attempt, struct fault *fault) {
    const struct port *port = attempt->message->port;
    struct actor *actor = port->owner;
    if (relaxed_load(&port->closed) || actor_state(actor) != ACTOR_DEFERRING)
        return explain_refusal(port, fault);
    if (!attempt->can_block)
        return fault_set(fault, ISO_E_INVALID, "a send to a journal must be able to wait for the commit");
    /* This bounds the wait queue. A commit cannot be undone, so room is checked now and not afterwards. */
    size_t needed = actor->mailbox.wait_queue_bytes + message_cost(attempt->message);
    if (check_room(actor, ADMISSION_OUT_OF_TURN, needed) != ROOM_OK)
        return explain_full(actor, "", fault);
    return ADMIT_LATER;
}

/* By default a blocked send does not schedule its receiver. It is not mail either, so this sets wake_pending,
 * or a runner that is about to go idle would miss it. */
static void on_enqueue(struct actor *actor) {
    actor->wake_pending = true;
    actor_schedule_and_unlock(actor, ALL_MAIL);
}

/* In the state ACTOR_DEFERRING, this gives the error for a blocked send that has timed out. */
static int explain(const struct port *port, struct fault *fault) {
    if (relaxed_load(&port->closed) || actor_is_closed(port->owner))
        return port_not_open(port->id, fault);
    return fault_set(fault, ISO_E_TIMEOUT, "the journal did not commit the message in time");
}

/* The journal's turn */

/* Copies the values, because a send may time out and be freed as soon as the lock is released. */
static void collect_batch(struct actor *actor, struct buffer *batch) {
    lock_scope(&actor->lock);
    list_for_each (blocked, &actor->mailbox.wait_queue, struct blocked_send, mail.link) {
        blocked->message->context = IN_BATCH;
        value_flatten(batch, message_value(blocked->message));
    }
}

/* Accepts the sends of the batch that still wait, or refuses them if `failure` is not NULL. */
static void end_batch(struct actor *actor, const char *failure) {
    DEFINE_LIST(ended);
    lock_acquire(&actor->lock);
    list_for_each (blocked, &actor->mailbox.wait_queue, struct blocked_send, mail.link)
        if (blocked->message->context == IN_BATCH && !actor_is_closed(actor))
            blocked_send_end(blocked, failure ? ISO_E_FAILED : 0, failure, &ended);
    lock_release(&actor->lock);
    blocked_sends_report(&ended);
}

static void commit(struct journal *journal) {
    scoped_buffer batch = {0};
    collect_batch(&journal->actor, &batch);
    if (batch.failed)
        end_batch(&journal->actor, "out of memory");
    else if (batch.size)
        end_batch(&journal->actor, journal->storage->commit(journal->storage, &batch));
}

static void run(struct task *task) {
    struct journal *journal = container_of(task, struct journal, actor.task);
    struct actor *actor = &journal->actor;
    struct mail *mail;
    while (!actor_is_closed(actor)) {
        enum take_result result = actor_take_mail(actor, ALL_MAIL, true, &mail);
        if (result == TAKE_EMPTY)
            return;
        if (result == TAKE_WOKEN) {
            commit(journal);
            continue;
        }
        /* An accepted message enters the mailbox. This one is in storage, so only a call needs more. */
        struct message *message = container_of(mail, struct message, mail);
        if (message->call)
            call_reply(actor, call_detach(message), VALUE_NIL);
        actor_finish_message(actor, message);
    }
    actor_destroy(actor);
}

/* Its beginning and its end */

static void free_journal(struct actor *actor) {
    free(container_of(actor, struct journal, actor));
}

static const struct actor_ops journal_ops = {.noun = "journal",
                                             .run = run,
                                             .free = free_journal,
                                             .admit = admit,
                                             .on_enqueue = on_enqueue,
                                             .explain_refusal = explain};

int journal_open(struct broker *broker, struct storage *storage, struct port **out, struct fault *fault) {
    struct journal *journal = malloc(sizeof *journal);
    if (!journal)
        return fault_no_memory(fault);
    struct actor *actor = &journal->actor;
    actor_init(actor, broker, &journal_ops, broker->identity.uid, broker->identity.pid);
    journal->storage = storage;
    lock_acquire(&actor->lock);
    actor_set_state(actor, ACTOR_DEFERRING);
    lock_release(&actor->lock);
    int error = port_open(actor, NULL, false, out, fault);
    if (error)
        journal_close(actor);
    /* This thread was its first runner. */
    scheduler_submit(&broker->scheduler, &actor->task, RUN_QUEUE_WOKEN);
    return error;
}

void journal_close(struct actor *journal) {
    registry_scope(journal->broker); /* the runner cannot destroy the journal while this is held */
    actor_close(journal, "closed", ISO_E_CLOSED, "the journal was closed");
    actor_wake(journal);
}
