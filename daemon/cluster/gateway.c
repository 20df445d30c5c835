#include "daemon/cluster/gateway.h"

#include "daemon/cluster/presence.h"
#include "daemon/cluster/relay/topic.h"
#include "daemon/cluster/session.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/refusal.h"
#include "daemon/delivery/send.h"
#include "daemon/topic/capture.h"
#include "proto/json.h"
#include "proto/validate.h"
#include "proto/writer.h"

#include <stdlib.h>

/* The gateway stops publishing at BACKLOG_LIMIT bytes in the outbox, since heartbeats queue behind those. */
enum { BACKLOG_LIMIT = 1 << 20, LONGEST_REPLY_SUBJECT = 255 };

struct gateway {
    struct actor actor;
    struct bridge *bridge;
    struct list calls;
    size_t deferred_bytes; /* of its posts that a queue has still to commit */
};

/* A call that the gateway has made for a client. The request's `tag` points to it. */
struct plain_call {
    struct list link;
    enum format format;
    char subject[]; /* the client's reply subject */
};

static struct gateway *gateway_of(const struct bridge *bridge) {
    return container_of(bridge->gateway, struct gateway, actor);
}

/* To NATS */

static int publish(struct bridge *bridge, const char *subject, enum format format, const char *error,
                   struct value value, struct fault *fault) {
    scoped_buffer flat = {0};
    scoped_buffer json = {0};
    value_flatten(&flat, value);
    if (flat.failed)
        return fault_no_memory(fault);
    if (format == FORMAT_JSON && json_from_message(&json, flat.data, flat.size, fault))
        return fault->code;
    const struct buffer *body = format == FORMAT_JSON ? &json : &flat;
    size_t size = body->size + (error ? sizeof "NATS/1.0\r\nIsoport-Error: \r\n\r\n" + strlen(error) : 0);
    if (bridge->is_connected && size > bridge->max_payload)
        return fault_set(fault, ISO_E_TOO_LARGE, "it is %zu bytes, past the max_payload of NATS (%zu bytes)",
                         size, bridge->max_payload);
    struct publication publication = {
        .subject = subject, .error = error, .body = reader_of(body->data, body->size), .format = format};
    if (!bridge->is_connected || !link_publish(bridge->nats, &publication))
        return fault_set(fault, ISO_E_UNREACHABLE, "there is no connection to NATS");
    bridge->plain_traffic.sent++;
    bridge->plain_traffic.sent_bytes += size;
    return 0;
}

static int publish_error(struct bridge *bridge, const char *subject, enum format format, int code,
                         const char *text, const char *name, const struct message *data,
                         struct fault *fault) {
    scoped_buffer body = {0};
    write_map(&body, 1);
    write_text(&body, "error");
    write_map(&body, 2U + (name != NULL) + (data != NULL));
    write_text(&body, "code");
    write_text(&body, error_name(code));
    write_text(&body, "message");
    write_text(&body, text);
    if (name) {
        write_text(&body, "name");
        write_text(&body, name);
    }
    if (data) {
        write_text(&body, "data");
        value_flatten(&body, message_value(data));
    }
    return body.failed ? fault_no_memory(fault)
                       : publish(bridge, subject, format, error_name(code), value_of_buffer(&body), fault);
}

static void refuse(struct bridge *bridge, const char *subject, enum format format,
                   const struct fault *fault) {
    bridge->plain_traffic.lost +=
        publish_error(bridge, subject, format, fault->code, fault->text, NULL, NULL, &(struct fault){0}) != 0;
}

static void refuse_reply(struct bridge *bridge, const char *subject, enum format format,
                         const struct fault *cause) {
    struct fault fault;
    fault_format(&fault, cause->code, "the reply cannot be sent: %s", cause->text);
    refuse(bridge, subject, format, &fault);
}

static void lose_topic_message(struct bridge *bridge, const char *subject, const struct fault *fault) {
    bridge->plain_traffic.lost++;
    if (fault->code == ISO_E_TOO_LARGE)
        log_rate_limited(&bridge->log, "a message is left out of %s: %s", subject, fault->text);
}

void gateway_on_publish_failed(struct bridge *bridge, const struct publication *publication,
                               const struct fault *fault) {
    if (subject_starts_with(publication->subject, SUBJECT_TOPICS))
        lose_topic_message(bridge, publication->subject, fault);
    else
        refuse_reply(bridge, publication->subject, publication->format, fault);
}

static void publish_result(struct bridge *bridge, struct request *call) {
    struct plain_call *caller = pointer_of(call->tag);
    struct fault fault, explanation;
    if (call->error)
        request_explain(call, &explanation);
    if (call->error ? publish_error(bridge, caller->subject, caller->format, call->error,
                                    call->text ? call->text : explanation.text, request_error_name(call),
                                    call->value, &fault)
                    : publish(bridge, caller->subject, caller->format, NULL, request_value(call), &fault))
        refuse_reply(bridge, caller->subject, caller->format, &fault);
    list_remove(&caller->link);
    free(caller);
    request_finish(call);
}

static void publish_topic(struct bridge *bridge, struct message *message) {
    bridge->plain_traffic.lost += message->missed;
    for (enum format format = 0; format < FORMAT_COUNT && message->name_size; format++) {
        struct nats_subject subject = subject_of_topic(format, message_name(message), message->name_size);
        struct fault fault;
        if (publish(bridge, subject.text, format, NULL, message_value(message), &fault))
            lose_topic_message(bridge, subject.text, &fault);
    }
    actor_finish_message(bridge->gateway, message);
}

/* From NATS */

static int start_call(struct bridge *bridge, const struct send *send, enum format format, const char *reply,
                      struct fault *fault) {
    size_t size = strlen(reply) + 1;
    struct plain_call *caller = malloc(sizeof *caller + size);
    struct request *call;
    if (!caller)
        return fault_no_memory(fault);
    int error = send_call(bridge->gateway, send, &call, &(struct blocked_send *){NULL}, fault);
    if (error) {
        free(caller);
        return error;
    }
    caller->format = format;
    memcpy(caller->subject, reply, size);
    list_append(&gateway_of(bridge)->calls, &caller->link);
    call->tag = (uintptr_t)caller;
    return 0;
}

/* A post never waits for room. But a queue accepts it only after a commit, so up to mailbox_size may wait for
 * that. */
static int post(struct gateway *gateway, struct send send, struct fault *fault) {
    send.timeout_ms = 0;
    if (gateway->deferred_bytes < gateway->actor.broker->limits.mailbox_size)
        send.if_full = IF_FULL_WAIT;
    struct blocked_send *deferred;
    int error = send_post(&gateway->actor, &send, &deferred, fault);
    if (deferred) {
        deferred->sender_cost = (uint32_t)(sizeof *deferred + sizeof(struct message) + send.value.size);
        gateway->deferred_bytes += deferred->sender_cost;
    }
    return error;
}

static void on_post_outcome(struct gateway *gateway, struct blocked_send *deferred) {
    gateway->deferred_bytes -= deferred->sender_cost;
    blocked_send_free(deferred);
}

/* An empty payload is nil. JSON is converted into `decoded`, and the value then points there. */
static int read_value(const struct nats_message *message, enum format format, struct buffer *decoded,
                      struct value *out, struct fault *fault) {
    *out = message->size ? value_of(message->data, message->size) : VALUE_NIL;
    if (format == FORMAT_MSGPACK || !message->size)
        return validate_message(out->data, out->size, fault);
    int error = json_to_message(decoded, message->data, message->size, fault);
    *out = value_of_buffer(decoded);
    return error;
}

/* A reply must not be mistaken for traffic between daemons, nor its subject break a NATS protocol line. */
static bool is_valid_reply_subject(const char *subject) {
    size_t size = 0;
    while (subject[size] > ' ' && subject[size] <= '~')
        size++;
    return !subject[size] && size <= LONGEST_REPLY_SUBJECT && !subject_starts_with(subject, SUBJECT_ROOT);
}

void gateway_receive(struct bridge *bridge, const struct nats_message *message) {
    const char *reply = message->reply && *message->reply ? message->reply : NULL;
    size_t prefix_size = strlen(SUBJECT_NAMES ".") + strlen(bridge->self.from.node);
    if (bridge->self.status != STATUS_ACTIVE || strlen(message->subject) < prefix_size)
        return;
    if (reply && !is_valid_reply_subject(reply)) {
        log_rate_limited(&bridge->log, "ignored a call from a NATS client: it cannot be answered on %.80s",
                         reply);
        return;
    }
    bridge->plain_traffic.received++;
    bridge->plain_traffic.received_bytes += message->size;
    scoped_buffer decoded = {0};
    struct plain_address to;
    struct send send = {.timeout_ms = TIMEOUT_DEFAULT, .if_full = IF_FULL_FAIL};
    struct fault fault;
    int error;
    if ((error = subject_parse(&to, message->subject + prefix_size, &fault)) ||
        (error = bridge_check_export(bridge, to.name, to.size, &fault)) ||
        (error = read_value(message, to.format, &decoded, &send.value, &fault)) ||
        (broker_is_stopping(bridge->broker) && (error = refuse_new_work(&fault)))) {
        record_refusal(bridge->gateway, &(struct refused){0}, &fault);
    } else {
        send.to = (struct address){.name = to.name, .name_size = to.size};
        error = reply ? start_call(bridge, &send, to.format, reply, &fault)
                      : post(gateway_of(bridge), send, &fault);
    }
    if (error && reply)
        refuse(bridge, reply, to.format, &fault);
}

/* The actor */

/* Returns true if the gateway has gone idle, and false if it has used up its turn. */
static bool take_some_mail(struct bridge *bridge) {
    struct mail *mail;
    for (unsigned count = 0; count < MAIL_PER_TURN; count++) {
        bool awaits_max_payload = bridge->is_connected && !bridge->max_payload;
        bool can_publish = !awaits_max_payload && link_has_room(bridge->nats, BACKLOG_LIMIT);
        enum mail_filter filter = can_publish ? ALL_MAIL : SEND_OUTCOMES_ONLY;
        enum take_result taken = actor_take_mail(bridge->gateway, filter, true, &mail);
        if (taken == TAKE_EMPTY)
            return true;
        if (taken == TAKE_WOKEN) {
            topic_sync_changed(bridge);
            presence_on_timer(bridge);
        } else if (mail->kind == MAIL_RESULT) {
            publish_result(bridge, container_of(mail, struct request, mail));
        } else if (mail->kind == MAIL_BLOCKED_SEND) {
            on_post_outcome(gateway_of(bridge), container_of(mail, struct blocked_send, mail));
        } else {
            publish_topic(bridge, container_of(mail, struct message, mail));
        }
    }
    return false;
}

static void run(struct task *task) {
    struct gateway *gateway = container_of(task, struct gateway, actor.task);
    struct bridge *bridge = gateway->bridge;
    lock_acquire(&bridge->lock);
    if (actor_is_closed(&gateway->actor)) {
        list_for_each (call, &gateway->calls, struct plain_call, link)
            free(call);
        bridge_destroy_actor(bridge, &gateway->actor);
    } else if (!take_some_mail(bridge)) {
        scheduler_requeue(&bridge->broker->scheduler, task);
    }
    flush_and_unlock(bridge);
}

static void free_gateway(struct actor *actor) {
    free(container_of(actor, struct gateway, actor));
}

int gateway_open(struct bridge *bridge, struct fault *fault) {
    static const struct actor_ops ops = {.noun = "gateway",
                                         .run = run,
                                         .free = free_gateway,
                                         .has_right = bridge_has_right,
                                         .runs_inline = true};
    struct gateway *gateway = malloc(sizeof *gateway);
    if (!gateway)
        return fault_no_memory(fault);
    gateway->bridge = bridge;
    gateway->deferred_bytes = 0;
    list_init(&gateway->calls);
    int error =
        bridge_init_actor(bridge, &gateway->actor, &ops, "NATS clients", &bridge->gateway_port, fault);
    bridge->gateway = actor_retain(&gateway->actor);
    if (!error)
        captures_set_watcher(bridge->broker->exchange, bridge->gateway);
    return error;
}

void gateway_close(struct bridge *bridge) {
    captures_set_watcher(bridge->broker->exchange, NULL);
    registry_lock(bridge->broker); /* topic_mark_changed reads the field with only this lock */
    bridge->gateway_port = NULL;
    registry_unlock(bridge->broker);
    if (bridge->gateway)
        bridge_close_actor(bridge->gateway);
}
