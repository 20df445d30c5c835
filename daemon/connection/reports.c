#include "daemon/connection/reports.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/receive.h"

#include <sys/param.h>

enum {
    WORK_PER_DELIVERY = 4,
    LEAST_KEPT_BYTES = 4096,
    SMALL_VALUE_SIZE = 1024, /* up to this, dropping a value saves too little to be worth an allocation */
};

/* Keeping */

static bool may_return_to_pool(struct connection *connection, const struct message *message,
                               uint64_t number) {
    const struct request *call =
        message->is_call ? pending_replies_find(&connection->pending_replies, number) : NULL;
    return call ? call->membership && !call_is_cancelled(call) : message->membership != NULL;
}

/* Only a bounce and a return to a pool have a use for the value. */
static bool needs_value(struct connection *connection, const struct message *message, uint64_t number) {
    return may_return_to_pool(connection, message, number) ||
           (!message->is_call && message_bounce_port(message));
}

/* A program may keep any number of posts, so past a bound the oldest lose their values here. They are the
 * least likely to be returned. The bound leaves room for what a library buffers, and for the transport. */
static void limit_kept_values(struct connection *connection) {
    struct unfinished *unfinished = &connection->unfinished;
    struct actor *actor = &connection->client.actor;
    if (unfinished->bytes <= LEAST_KEPT_BYTES)
        return;
    uint64_t most = MIN(actor->broker->limits.mailbox_size + 4 * (uint64_t)CHANNEL_RING_SIZE,
                        account_limit(actor->account) / 8) *
                    2;
    for (struct delivery *delivery = unfinished_seek(unfinished, connection->valueless_count + 1);
         delivery != unfinished->end && unfinished->bytes > most; delivery++) {
        if (delivery->message && !delivery->shared_to) {
            unfinished_refund(unfinished, delivery->message);
            delivery->message = message_drop_value(delivery->message);
            unfinished_charge(unfinished, delivery->message);
        }
        connection->valueless_count = delivery->number;
    }
}

static void keep(struct connection *connection, struct message *message, uint64_t number) {
    struct actor *actor = &connection->client.actor;
    actor_detach_message(actor, message);
    if (message->payer)
        message_refund_sender(message);
    if (message->size + message->referenced_size > SMALL_VALUE_SIZE &&
        !needs_value(connection, message, number))
        message = message_drop_value(message);
    /* The client has its own copies now, and the daemon's would keep a pipe from ending. */
    if (message_has_descriptors(message) && !may_return_to_pool(connection, message, number))
        message = needs_value(connection, message, number) ? message_drop_descriptors(message)
                                                           : message_drop_value(message);
    if (!unfinished_append(&connection->unfinished, number, message, 0))
        actor_abandon_detached(actor, message,
                               (struct loss){ISO_E_LIMIT, "the daemon had no memory to follow it", true});
}

void reports_on_written(struct connection *connection, uint64_t written) {
    struct actor *actor = &connection->client.actor;
    uint64_t before = connection->written_count;
    list_for_each (message, &actor->in_progress, struct message, mail.link) {
        if (message->context > written)
            break;
        connection->written_count++;
        if (connection->sends_reports)
            keep(connection, message, connection->written_count);
        else
            actor_finish_message(actor, message);
    }
    if (connection->written_count != before)
        limit_kept_values(connection);
}

void reports_drop_descriptors(struct connection *connection, uint64_t number) {
    struct unfinished *unfinished = &connection->unfinished;
    struct delivery *delivery = unfinished_seek(unfinished, number);
    if (delivery == unfinished->end || delivery->number != number || !delivery->message ||
        !message_has_descriptors(delivery->message))
        return;
    unfinished_refund(unfinished, delivery->message);
    delivery->message = message_drop_value(delivery->message);
    unfinished_charge(unfinished, delivery->message);
}

/* Finishing */

/* Takes the message out of a delivery, as one that is the connection's own. If that needs memory and there is
 * none, the message is a dead letter, and this returns NULL. */
static struct message *take_own(struct connection *connection, struct delivery *delivery) {
    struct message *message = unfinished_take(&connection->unfinished, delivery);
    if (!delivery->shared_to)
        return message;
    struct message *copy = feed_copy(&connection->client.actor, message, delivery->shared_to);
    message_release_shared(message, 1);
    return copy;
}

static inline __attribute__((always_inline)) void finish(struct connection *connection,
                                                         struct delivery *delivery) {
    struct actor *actor = &connection->client.actor;
    struct message *message;
    if (delivery->message->name_size)
        relaxed_store(&actor->has_finished_named, true);
    if (!delivery->shared_to) {
        actor_finish_detached(actor, unfinished_take(&connection->unfinished, delivery));
    } else if (!is_traced(actor->broker)) {
        message = unfinished_take(&connection->unfinished, delivery);
        count_finished(message);
        message_release_shared(message, 1);
    } else if ((message = take_own(connection, delivery))) { /* the trace names its port */
        actor_finish_detached(actor, message);
    }
}

void reports_on_answer(struct connection *connection, uint64_t number, const char *error, size_t error_size) {
    struct actor *actor = &connection->client.actor;
    struct unfinished *unfinished = &connection->unfinished;
    struct delivery *delivery = unfinished_seek(unfinished, number);
    if (delivery == unfinished->end || delivery->number != number || !delivery->message)
        return;
    struct message *message;
    struct loss_cause cause;
    if (!error || delivery->message->is_call)
        finish(connection, delivery);
    else if ((message = take_own(connection, delivery)))
        actor_abandon_detached(actor, message, loss_for_failed_handler(&cause, error, error_size));
    relaxed_store(&actor->has_finished_named, true); /* a client that fails a post is still serving */
    unfinished_compact(unfinished);
    actor_report_progress(actor);
}

/* A job that is finished without an answer is completed, so that a worker that was written for posts works. A
 * cancelled call needs no answer either. */
static void end_unanswered_call(struct connection *connection, uint64_t number) {
    const struct request *call = pending_replies_find(&connection->pending_replies, number);
    if (call && (call->job_id || call_is_cancelled(call)))
        call_reply(&connection->client.actor, pending_replies_take(&connection->pending_replies, number),
                   VALUE_NIL);
}

size_t reports_on_finished(struct connection *connection, uint64_t first, uint64_t count) {
    struct actor *actor = &connection->client.actor;
    struct unfinished *unfinished = &connection->unfinished;
    size_t before = unfinished->count, work = 0;
    for (struct delivery *delivery = unfinished_seek(unfinished, first);
         delivery != unfinished->end && delivery->number - first < count; delivery++) {
        if (delivery->message && delivery->message->is_call)
            end_unanswered_call(connection, delivery->number);
        if (delivery->message)
            finish(connection, delivery);
        work += WORK_PER_DELIVERY;
    }
    unfinished_compact(unfinished);
    if (unfinished->count < before)
        actor_report_progress(actor);
    return work;
}

/* Returning */

/* Puts a detached message that nobody has seen at the front of the mailbox. If that cannot be, it goes to the
 * front of `lost`. */
static void put_back(struct connection *connection, struct message *message, uint64_t number,
                     struct list *lost) {
    struct actor *actor = &connection->client.actor;
    struct request *call =
        message->is_call ? pending_replies_take(&connection->pending_replies, number) : NULL;
    struct port *port;
    struct fault fault;
    bool is_whole = !message->has_no_value && (call || !message->is_call);
    bool has_emitted =
        call && call->stream && call->stream->has_emitted; /* so the client has seen it after all */
    if (!port_find_own(actor, message->to, &port, &fault) && is_whole && !has_emitted) {
        actor_return_detached(actor, message, port, call);
        return;
    }
    if (call) {
        fault_format(&fault, ISO_E_CLOSED, "%s went away before it got to the call", actor_title(actor).text);
        call_refuse(actor, call, &fault, has_emitted);
    }
    list_prepend(lost, &message->mail.link);
}

size_t reports_on_return(struct connection *connection, uint64_t after, uint64_t port_id) {
    struct actor *actor = &connection->client.actor;
    struct unfinished *unfinished = &connection->unfinished;
    struct port *port;
    if (!port_id)
        connection->is_closing = true;
    else if (port_find_own(actor, port_id, &port, &(struct fault){0}))
        return 0;
    else
        port_set_mode(port, PORT_ON_HOLD);

    /* The deliveries in the output are still written, and the client ignores those that it has returned. */
    output_copy_value(&connection->output);
    reports_on_written(connection, UINT64_MAX);
    DEFINE_LIST(lost);
    size_t work = 0;
    for (struct delivery *delivery = unfinished->end;
         delivery != unfinished->begin && delivery[-1].number > after;) {
        delivery--;
        bool is_returned = delivery->message && (!port_id || delivery_port(delivery) == port_id);
        struct message *message = is_returned ? take_own(connection, delivery) : NULL;
        if (message)
            put_back(connection, message, delivery->number, &lost);
        work += WORK_PER_DELIVERY;
    }
    unfinished_compact(unfinished);
    actor_abandon_all_detached(
        actor, &lost,
        (struct loss){.code = ISO_E_CLOSED,
                      .cause = port_id ? "its port was closed" : "its receiver disconnected"});
    return work;
}

void reports_on_start(struct connection *connection, uint64_t number) {
    connection->reports_starts = true;
    pending_replies_mark_started(&connection->pending_replies, number);
}

/* If the daemon ends the connection, the report of a start may still be on its way. */
static bool is_unstarted_call(struct connection *connection, uint64_t number) {
    return connection->reports_starts && connection->has_read_all &&
           pending_replies_has_unstarted(&connection->pending_replies, number);
}

void reports_on_disconnect(struct connection *connection) {
    struct actor *actor = &connection->client.actor;
    struct unfinished *unfinished = &connection->unfinished;
    struct loss loss = {ISO_E_CLOSED, "its receiver disconnected", true};
    DEFINE_LIST(lost);
    DEFINE_LIST(unstarted);
    for (struct delivery *delivery = unfinished->begin; delivery != unfinished->end; delivery++) {
        struct message *message = delivery->message ? take_own(connection, delivery) : NULL;
        if (!message)
            continue;
        message->context = delivery->number;
        list_append(is_unstarted_call(connection, delivery->number) ? &unstarted : &lost,
                    &message->mail.link);
    }
    connection->client.has_lost_message = !list_is_empty(&lost);
    unfinished_deinit(unfinished);
    actor_abandon_all_detached(actor, &lost, loss);

    output_discard(&connection->output);
    uint64_t number = connection->delivery_count;
    list_for_each_reverse (message, &actor->in_progress, struct message, mail.link) {
        actor_detach_message(actor, message);
        put_back(connection, message, number--, &lost);
    }
    list_for_each_reverse (message, &unstarted, struct message, mail.link) {
        list_remove(&message->mail.link);
        put_back(connection, message, message->context, &lost);
    }
    loss.was_delivered = false;
    actor_abandon_all_detached(actor, &lost, loss);
}
