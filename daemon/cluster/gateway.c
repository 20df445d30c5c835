#include "daemon/cluster/gateway.h"

#include "daemon/delivery/receive.h"
#include "daemon/delivery/refusal.h"
#include "daemon/delivery/send.h"
#include "proto/json.h"
#include "proto/validate.h"
#include "proto/writer.h"

#include <stdlib.h>

/* The backlog is small, since the peers' heartbeats queue behind it. */
enum { BACKLOG_LIMIT = 1 << 20, LONGEST_REPLY_SUBJECT = 255 };

struct gateway {
    struct actor actor;
    struct bridge *bridge;
    struct list callers;
};

/* The tag of a call. */
struct caller {
    struct list link;
    enum format format;
    char subject[];
};

static struct gateway *gateway_of(struct bridge *bridge) {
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
    if (!bridge->is_connected || !link_publish(bridge->link, &publication))
        return fault_set(fault, ISO_E_UNREACHABLE, "there is no connection to NATS");
    bridge->plain.sent++;
    bridge->plain.sent_bytes += size;
    return 0;
}

static int publish_error(struct bridge *bridge, const char *subject, enum format format, int code,
                         const char *text, const struct message *data, struct fault *fault) {
    scoped_buffer body = {0};
    write_map(&body, 1);
    write_text(&body, "error");
    write_map(&body, data ? 3 : 2);
    write_text(&body, "code");
    write_text(&body, error_name(code));
    write_text(&body, "message");
    write_text(&body, text);
    if (data) {
        write_text(&body, "data");
        value_flatten(&body, message_value(data));
    }
    return body.failed ? fault_no_memory(fault)
                       : publish(bridge, subject, format, error_name(code), value_of_buffer(&body), fault);
}

static void refuse(struct bridge *bridge, const char *subject, enum format format,
                   const struct fault *fault) {
    bridge->plain.lost +=
        publish_error(bridge, subject, format, fault->code, fault->text, NULL, &(struct fault){0}) != 0;
}

static void refuse_reply(struct bridge *bridge, const char *subject, enum format format,
                         const struct fault *cause) {
    struct fault fault;
    fault_format(&fault, cause->code, "the reply cannot be sent: %s", cause->text);
    refuse(bridge, subject, format, &fault);
}

static void lose_topic_message(struct bridge *bridge, const char *subject, const struct fault *fault) {
    bridge->plain.lost++;
    if (fault->code == ISO_E_TOO_LARGE)
        log_rate_limited(&bridge->log, "a message is left out of %s: %s", subject, fault->text);
}

void gateway_note_unsent(struct bridge *bridge, const struct publication *publication,
                         const struct fault *fault) {
    if (subject_starts_with(publication->subject, SUBJECT_TOPICS))
        lose_topic_message(bridge, publication->subject, fault);
    else
        refuse_reply(bridge, publication->subject, publication->format, fault);
}

static void answer(struct bridge *bridge, struct request *call) {
    struct caller *caller = pointer_of(call->tag);
    struct fault fault, explanation;
    if (call->error)
        request_explain(call, &explanation);
    if (call->error ? publish_error(bridge, caller->subject, caller->format, call->error,
                                    call->text ? call->text : explanation.text, call->value, &fault)
                    : publish(bridge, caller->subject, caller->format, NULL, request_value(call), &fault))
        refuse_reply(bridge, caller->subject, caller->format, &fault);
    list_remove(&caller->link);
    free(caller);
    request_finish(call);
}

static void publish_topic(struct bridge *bridge, struct message *message) {
    bridge->plain.lost += message->missed;
    for (enum format format = 0; format < FORMAT_COUNT && message->name_size; format++) {
        struct subject subject = subject_of_topic(format, message_name(message), message->name_size);
        struct fault fault;
        if (publish(bridge, subject.text, format, NULL, message_value(message), &fault))
            lose_topic_message(bridge, subject.text, &fault);
    }
    actor_finish_message(bridge->gateway, message);
}

/* From NATS */

static int call_for(struct bridge *bridge, const struct send *send, enum format format, const char *reply,
                    struct fault *fault) {
    size_t size = strlen(reply) + 1;
    struct caller *caller = malloc(sizeof *caller + size);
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
    list_append(&gateway_of(bridge)->callers, &caller->link);
    call->tag = (uintptr_t)caller;
    return 0;
}

/* An empty payload is nil. */
static int read_value(const struct arrival *arrival, enum format format, struct buffer *room,
                      struct value *out, struct fault *fault) {
    *out = arrival->size ? value_of(arrival->data, arrival->size) : VALUE_NIL;
    if (format == FORMAT_MSGPACK || !arrival->size)
        return validate_message(out->data, out->size, fault);
    int error = json_to_message(room, arrival->data, arrival->size, fault);
    *out = value_of_buffer(room);
    return error;
}

/* An answer must not be taken for a daemon's own traffic, nor break the line that libnats puts it in. */
static bool is_fit_for_reply(const char *subject) {
    size_t size = 0;
    while (subject[size] > ' ' && subject[size] <= '~')
        size++;
    return !subject[size] && size <= LONGEST_REPLY_SUBJECT && !subject_starts_with(subject, SUBJECT_ROOT);
}

void gateway_receive(struct bridge *bridge, const struct arrival *arrival) {
    const char *reply = arrival->reply && *arrival->reply ? arrival->reply : NULL;
    size_t prefix_size = strlen(SUBJECT_NAMES ".") + strlen(bridge->self.from.node);
    if (bridge->self.stance != STANCE_PRESENT || strlen(arrival->subject) < prefix_size)
        return;
    if (reply && !is_fit_for_reply(reply)) {
        log_rate_limited(&bridge->log, "ignored a call from a NATS client: it cannot be answered on %.80s",
                         reply);
        return;
    }
    bridge->plain.received++;
    bridge->plain.received_bytes += arrival->size;
    scoped_buffer room = {0};
    struct plain_address to;
    struct send send = {.timeout_ms = TIMEOUT_DEFAULT, .if_full = IF_FULL_FAIL};
    struct fault fault;
    int error;
    if ((error = subject_parse(&to, arrival->subject + prefix_size, &fault)) ||
        (error = bridge_check_export(bridge, to.name, to.size, &fault)) ||
        (error = read_value(arrival, to.format, &room, &send.value, &fault))) {
        record_refusal(bridge->gateway, &(struct refused){0}, &fault);
    } else {
        send.to = (struct address){.name = to.name, .name_size = to.size};
        error = reply ? call_for(bridge, &send, to.format, reply, &fault)
                      : send_post(bridge->gateway, &send, &(struct blocked_send *){NULL}, &fault);
    }
    if (error && reply)
        refuse(bridge, reply, to.format, &fault);
}

/* The actor */

/* False if it has more. */
static bool take_some_mail(struct bridge *bridge) {
    struct mail *mail;
    for (unsigned count = 0; count < MAIL_AT_ONCE; count++) {
        bool can_publish = !bridge_awaits_max_payload(bridge) && link_has_room(bridge->link, BACKLOG_LIMIT);
        enum mail_filter reach = can_publish ? ALL_MAIL : CONTROL_MAIL_ONLY;
        enum take_result taken = actor_take_mail(bridge->gateway, reach, true, &mail);
        if (taken == TAKE_EMPTY)
            return true;
        if (taken == TAKE_WOKEN)
            bridge_attend(bridge);
        else if (mail->kind == MAIL_RESULT)
            answer(bridge, container_of(mail, struct request, mail));
        else
            publish_topic(bridge, container_of(mail, struct message, mail));
    }
    return false;
}

static void run(struct task *task) {
    struct gateway *gateway = container_of(task, struct gateway, actor.task);
    struct bridge *bridge = gateway->bridge;
    lock_acquire(&bridge->lock);
    if (actor_is_closed(&gateway->actor)) {
        list_each (link, &gateway->callers)
            free(container_of(link, struct caller, link));
        bridge_retire_actor(bridge, &gateway->actor);
    } else if (!take_some_mail(bridge)) {
        scheduler_requeue(&bridge->broker->scheduler, task);
    }
    bridge_unlock(bridge);
}

static void free_gateway(struct actor *actor) {
    free(container_of(actor, struct gateway, actor));
}

int gateway_open(struct bridge *bridge, struct fault *fault) {
    static const struct actor_ops type = {
        .noun = "gateway", .run = run, .free = free_gateway, .runs_inline = true};
    struct gateway *gateway = malloc(sizeof *gateway);
    if (!gateway)
        return fault_no_memory(fault);
    gateway->bridge = bridge;
    list_init(&gateway->callers);
    int error =
        bridge_init_actor(bridge, &gateway->actor, &type, "NATS clients", &bridge->gateway_port, fault);
    bridge->gateway = actor_retain(&gateway->actor);
    return error;
}

void gateway_close(struct bridge *bridge) {
    registry_lock(bridge->broker); /* topic_note_change has only that */
    bridge->gateway_port = NULL;
    registry_unlock(bridge->broker);
    if (bridge->gateway)
        bridge_close_actor(bridge->gateway);
}
