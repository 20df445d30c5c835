#include "daemon/delivery/dead_letter.h"

#include "daemon/actor/deferred.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/refusal.h"
#include "daemon/delivery/send.h"
#include "proto/utf8.h"
#include "proto/validate.h"
#include "proto/writer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { BYTES_PER_WORK_UNIT = 2048 }; /* a bounce copies the value */

struct loss loss_for_failed_handler(struct loss_cause *cause, const char *error, size_t error_size) {
    snprintf(cause->text, sizeof cause->text, "its handler failed: %.*s",
             (int)MIN(error_size, sizeof cause->text), error);
    utf8_repair(cause->text, strlen(cause->text));
    return (struct loss){.code = ISO_E_FAILED, .cause = cause->text, .was_delivered = true};
}

/* A sender that may only call some methods of a name must not learn the id of its port. */
static bool hides_port(struct broker *broker, const struct message *message) {
    struct port *port =
        message->trailer_size && message->name_size ? port_map_find(&broker->ports, message->bounce) : NULL;
    if (!port)
        return false;
    lock_scope(&port->owner->lock);
    return !actor_has_right(port->owner, TOPIC_WRITE, message_name(message), message->name_size);
}

/* Tells the sender. A bounce that holds the value must fit in the mailbox, and one without it
 * may overflow. */
static int bounce(struct broker *broker, const struct message *message, struct loss loss, bool with_value) {
    scoped_buffer note = {0};
    write_map(&note, 2U + (message->trailer_size != 0) + !loss.was_delivered + with_value);
    write_text(&note, "to");
    if (hides_port(broker, message))
        write_str(&note, message_name(message), message->name_size);
    else
        write_port(&note, message->to);
    if (message->trailer_size) {
        write_text(&note, "method");
        write_str(&note, message_method(message).text, message_method(message).size);
    }
    write_text(&note, "reason");
    write_text(&note, error_name(loss.code));
    if (!loss.was_delivered) {
        write_text(&note, "delivered");
        write_bool(&note, false);
    }
    if (with_value) {
        write_text(&note, "message");
        value_flatten(&note, message_value(message));
    }
    /* Inside the map, the value may have become too large or too deep to be a message. */
    struct fault fault;
    if (note.failed || (with_value && (check_message_size(broker, value_of_buffer(&note), "bounce", &fault) ||
                                       validate_message(note.data, note.size, &fault))))
        return ISO_E_LIMIT;
    return send_from_daemon(broker, broker->identity, message->bounce, value_of_buffer(&note),
                            with_value ? ADMISSION_NORMAL : ADMISSION_OVERFLOW);
}

static void bounce_if_asked(struct broker *broker, const struct message *message, struct loss loss) {
    if (!message_bounce_port(message) || (!message->has_no_value && !bounce(broker, message, loss, true)))
        return;
    if (bounce(broker, message, loss, false) == ISO_E_FULL)
        record_unsent(broker, message->bounce, ISO_E_FULL, "a bounce");
}

size_t dead_letter_unlogged(struct actor *receiver, struct message *message, struct loss loss) {
    struct broker *broker = receiver->broker;
    assert(registry_is_held(broker));
    bool counts = message_is_counted(message);
    if (message->is_retained && !loss.was_delivered && loss.code == ISO_E_CLOSED) {
        count_unread_value(message);
        counts = false;
    }
    if (counts || message->call) /* a call that is detached ends by itself */
        broker->observer->on_dead_letter(receiver, message, loss.cause);
    if (message->call) {
        request_end(message->call, loss.code, NULL, loss.code == ISO_E_CLOSED ? NULL : strdup(loss.cause));
        request_release(message->call);
    } else if (counts) {
        relaxed_add(&broker->dead_letters, 1);
        bounce_if_asked(broker, message, loss);
    }
    message_free(message);
    return counts;
}

void log_dead_letters(struct actor *receiver, size_t count, struct loss loss) {
    if (count)
        dead_letter_log_add(&receiver->broker->dead_letter_log, count, actor_title(receiver).text,
                            loss.was_delivered, loss.cause);
}

void dead_letter(struct actor *receiver, struct message *message, struct loss loss) {
    log_dead_letters(receiver, dead_letter_unlogged(receiver, message, loss), loss);
}

/* The rest of a list that is too long for one hold of the registry. */
struct dead_letter_job {
    struct deferred_job job;
    struct actor *receiver; /* retained */
    size_t count;           /* of the posts so far, for the one line in the log */
    struct loss loss;
    char cause[];
};

static size_t report_first(struct actor *receiver, struct list *link, struct loss loss) {
    struct message *message = container_of(link, struct message, mail.link);
    list_remove(link);
    registry_spend(receiver->broker,
                   message_bounce_port(message) ? 2 + message_cost(message) / BYTES_PER_WORK_UNIT : 1);
    return dead_letter_unlogged(receiver, message, loss);
}

static void process(struct deferred_job *job, struct list *item) {
    struct dead_letter_job *rest = container_of(job, struct dead_letter_job, job);
    rest->count += report_first(rest->receiver, item, rest->loss);
}

static void finish(struct deferred_job *job, struct broker *broker) {
    (void)broker;
    struct dead_letter_job *rest = container_of(job, struct dead_letter_job, job);
    log_dead_letters(rest->receiver, rest->count, rest->loss);
    actor_release(rest->receiver);
}

/* Returns false if out of memory. */
static bool defer(struct actor *receiver, struct list *messages, struct loss loss, size_t count) {
    size_t cause_size = strlen(loss.cause) + 1;
    struct dead_letter_job *rest = malloc(sizeof *rest + cause_size);
    if (!rest)
        return false;
    *rest =
        (struct dead_letter_job){{.process = process, .finish = finish}, actor_retain(receiver), count, loss};
    rest->loss.cause = memcpy(rest->cause, loss.cause, cause_size);
    broker_defer(receiver->broker, &rest->job, messages);
    return true;
}

void dead_letter_all(struct actor *receiver, struct list *messages, struct loss loss) {
    size_t count = 0;
    while (!list_is_empty(messages)) {
        if (registry_is_overdrawn(receiver->broker) && defer(receiver, messages, loss, count))
            return;
        count += report_first(receiver, messages->next, loss);
    }
    log_dead_letters(receiver, count, loss);
}
