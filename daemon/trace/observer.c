/* Turns calls from the trace points (daemon/actor/observer.h) into events for tracers and the event log. */
#include "daemon/dispatch/hub.h"
#include "daemon/trace/event_log.h"
#include "daemon/trace/sender_cache.h"
#include "daemon/trace/trace.h"
#include "proto/utf8.h"

#include <stdlib.h>

/* The followers of a message to a pool or topic include the tracers of every member. This drops them once the
 * message is at one member, so that only the filters that match that member or the name still see it. */
static struct trace_mark mark_at(const struct actor *actor, struct trace_mark mark, size_t name_size) {
    return name_size && !actor->ops->is_proxy ? (struct trace_mark){.serial = mark.serial} : mark;
}

static struct trace_event event_for_message(enum trace_event_kind kind, const struct actor *receiver,
                                            const struct message *message) {
    return (struct trace_event){.kind = kind,
                                .to = actor_info_of(receiver),
                                .name = message_name(message),
                                .name_size = message->name_size,
                                .method = message_method(message),
                                .port = message->to,
                                .mark = mark_at(receiver, message->mail.mark, message->name_size),
                                .is_call = message->is_call,
                                .value = message->has_no_value ? (struct value){0} : message_value(message)};
}

/* Does what sender_cache_describe does. The sender of a job is its queue. The message has that name, unless
 * it was captured. Then its call has it, and once that is detached only the cache does. */
static bool describe_sender(struct broker *broker, const struct message *message, struct cached_sender *copy,
                            struct actor_info *out) {
    if (!message->is_job)
        return sender_cache_describe(broker, message->sender, copy, out);
    struct identity queue = {message->sender.id, broker->identity.uid, broker->identity.pid};
    const char *name = copy->name;
    if (!message->is_captured)
        *(char *)mempcpy(copy->name, message_name(message), message->name_size) = '\0';
    else if (message->call)
        memcpy(copy->name, message->call->name, message->call->name_size + 1U);
    else if (!sender_cache_describe(broker, queue, copy, out))
        name = NULL;
    *out = (struct actor_info){"queue", name, queue};
    return true;
}

/* Marks the message with a serial and its followers (see trace.h). A message that goes by name straight to
 * its receiver needs no followers, since a filter can match the name that it carries. */
static void on_send(struct actor *sender, struct message *message) {
    struct broker *broker = sender->broker;
    sender_cache_add(sender);
    message->mail.mark.serial = trace_next_serial(broker);
    if ((message->name_size && !message->port->owner->ops->is_proxy) ||
        !relaxed_load(&broker->tracing->has_filters))
        return;
    registry_scope(broker);
    message->mail.mark.followers = trace_followers(message->port);
}

/* A queue has the one event `stored`, in place of `posted` and `handled`. */
static void on_accept(struct actor *sender, const struct message *message) {
    struct actor *receiver = message->port->owner;
    if (actor_is_queue(receiver))
        return;
    struct trace_event posted = event_for_message(TRACE_EVENT_POSTED, receiver, message);
    struct cached_sender copy;
    if (sender)
        posted.from = actor_info_of(sender);
    else
        describe_sender(receiver->broker, message, &copy, &posted.from);
    trace_record(receiver->broker, &posted);
    if (!receiver->ops->is_proxy)
        trace_count_traffic(receiver->broker, &posted);
}

/* No send has marked a job, so each dispatch does that. Its worker cannot see it yet. */
static void record_dispatch(struct message *message) {
    struct actor *worker = message->port->owner;
    struct request *call = message->call;
    if (message->is_captured)
        sender_cache_add(call->owner);
    call->began = clock_now();
    call->mail.mark = message->mail.mark = (struct trace_mark){.serial = trace_next_serial(worker->broker)};
    struct trace_event dispatched = event_for_message(TRACE_EVENT_DISPATCHED, worker, message);
    dispatched.from = actor_info_of(call->owner);
    dispatched.job_id = call->job_id;
    dispatched.attempt = call->attempt;
    trace_record(worker->broker, &dispatched);
}

static void on_forward(struct message *message) {
    struct actor *member = message->port->owner;
    if (message->is_job)
        record_dispatch(message);
    struct trace_event posted = event_for_message(TRACE_EVENT_POSTED, member, message);
    struct cached_sender copy;
    describe_sender(member->broker, message, &copy, &posted.from);
    trace_count_traffic(member->broker, &posted);
}

static void on_take(struct actor *receiver, const struct message *message) {
    trace_start_stopwatch(receiver->broker, message);
}

/* With the registry held: does the work of on_send, for a message that may be older than the trace. */
static void resolve_sender_and_followers(struct broker *broker, const struct message *message,
                                         struct cached_sender *copy, struct trace_event *event) {
    sender_cache_add_by_id(broker, message->sender.id);
    describe_sender(broker, message, copy, &event->from);
    struct port *port = message->mail.mark.serial || message->name_size || !is_traced(broker)
                            ? NULL
                            : port_map_find(&broker->ports, message->to);
    if (port)
        event->mark.followers = trace_followers(port);
}

static void on_finish(struct actor *receiver, const struct message *message) {
    struct broker *broker = receiver->broker;
    if (actor_is_queue(receiver))
        return;
    struct trace_event handled = event_for_message(TRACE_EVENT_HANDLED, receiver, message);
    struct cached_sender copy;
    trace_stop_stopwatch(broker, message, &handled);
    handled.cause = actor_is_closed(receiver) ? "its receiver ended meanwhile" : NULL;
    if (!describe_sender(broker, message, &copy, &handled.from) || !handled.mark.serial) {
        registry_scope(broker);
        resolve_sender_and_followers(broker, message, &copy, &handled);
    }
    trace_record(broker, &handled);
}

static struct trace_event event_for_call(enum trace_event_kind kind, const struct request *call) {
    uint64_t began = call->job_id || call->deadline.key == NEVER
                         ? call->began
                         : call->deadline.key - (uint64_t)call->timeout_ms * MILLISECOND;
    return (struct trace_event){.kind = kind,
                                .name = call->name,
                                .name_size = call->name_size,
                                .method = call_method(call),
                                .port = call->port,
                                .mark = call->mail.mark,
                                .is_private = call->is_captured,
                                .job_id = call->job_id,
                                .attempt = call->attempt,
                                .duration = clock_now() - began};
}

static void on_reply(struct actor *callee, const struct request *call, const char *text, size_t text_size,
                     const struct value *value) {
    struct trace_event replied = event_for_call(TRACE_EVENT_REPLIED, call);
    char *cause = text ? utf8_copy(text, text_size, CAUSE_LIMIT) : NULL;
    replied.mark = mark_at(callee, replied.mark, call->name_size);
    replied.from = actor_info_of(callee);
    replied.to = actor_info_of(call->owner);
    replied.code = text ? ISO_E_FAILED : 0;
    replied.failure = text ? call->error_name : NULL;
    replied.cause = cause;
    replied.reason = (relaxed_load(&call->state) & (REQUEST_ENDED | REQUEST_ANSWERED)) == REQUEST_ENDED
                         ? "too late"
                         : NULL;
    if (value)
        replied.value = *value;
    trace_record(callee->broker, &replied);
    free(cause);
}

static void on_emit(const struct request *call, struct value part) {
    struct trace_event emitted = event_for_call(TRACE_EVENT_EMITTED, call);
    emitted.mark = mark_at(call->callee, emitted.mark, call->name_size);
    emitted.from = actor_info_of(call->callee);
    emitted.to = actor_info_of(call->owner);
    emitted.value = part;
    trace_record(call->owner->broker, &emitted);
}

static void on_cancel(const struct request *call, struct actor *callee, int code, const char *text) {
    struct trace_event cancelled = event_for_call(TRACE_EVENT_CANCELLED, call);
    cancelled.from = actor_info_of(call->owner);
    if (callee) {
        cancelled.to = actor_info_of(callee);
        cancelled.mark = mark_at(callee, cancelled.mark, call->name_size);
    }
    cancelled.is_call = true;
    cancelled.code = code == ISO_E_CLOSED ? 0 : code;
    cancelled.cause = text                           ? text
                      : actor_is_closed(call->owner) ? "its caller has gone"
                                                     : "its caller no longer waits for it";
    trace_record(call->owner->broker, &cancelled);
}

static void record_port_event(enum trace_event_kind kind, struct port *port, const char *reason) {
    if (!port_is_ordinary(port))
        return;
    const struct name *name = list_first(&port->names, struct name, port_link);
    const struct member *member = list_first(&port->memberships, struct member, membership.port_link);
    if (!name && member)
        name = member->hub->name;
    trace_record(port->owner->broker, &(struct trace_event){.kind = kind,
                                                            .to = actor_info_of(port->owner),
                                                            .name = name ? name->text : NULL,
                                                            .name_size = name ? name->size : 0,
                                                            .port = port->id,
                                                            .mark.followers = trace_followers(port),
                                                            .label = *port->label ? port->label : NULL,
                                                            .reason = reason});
}

static void on_port_open(struct port *port) {
    record_port_event(TRACE_EVENT_OPENED, port, NULL);
}

static void on_port_close(struct port *port, const char *reason) {
    record_port_event(TRACE_EVENT_CLOSED, port, reason);
}

static void on_isolate_start(struct actor *isolate, struct actor *parent) {
    struct trace_event started = {.kind = TRACE_EVENT_STARTED, .to = actor_info_of(isolate)};
    if (!parent->ops->is_daemon)
        started.from = actor_info_of(parent);
    trace_record(isolate->broker, &started);
}

static void record_and_log(struct broker *broker, enum event_category category, struct trace_event *event) {
    if (is_traced(broker))
        trace_record(broker, event);
    event->mark = (struct trace_mark){0};
    event_log_add(broker->event_log, category, event);
}

static const char *code_path_of(struct actor *actor) {
    return actor->ops->code_path ? actor->ops->code_path(actor) : NULL;
}

static void on_timeout(const struct request *call) {
    struct broker *broker = call->owner->broker;
    struct trace_event timed_out = event_for_call(TRACE_EVENT_TIMED_OUT, call);
    struct fault fault;
    request_explain(call, &fault);
    timed_out.from = actor_info_of(call->owner);
    timed_out.cause = fault.text;
    if (call->error == ISO_E_TIMEOUT)
        record_and_log(broker, CATEGORY_TIMEOUTS, &timed_out);
    else if (is_traced(broker)) /* it found no room, which the event log has as a refusal */
        trace_record(broker, &timed_out);
}

/* A trace shows a failed call as its reply, so it needs this event only for other errors. */
static void on_failure(struct actor *receiver, const struct request *call, int code, const char *text,
                       size_t text_size) {
    struct trace_event failed = {.kind = TRACE_EVENT_FAILED};
    char *cause = utf8_copy(text, text_size, CAUSE_LIMIT);
    if (call) {
        failed = event_for_call(TRACE_EVENT_FAILED, call);
        failed.from = actor_info_of(call->owner);
        failed.is_call = true;
        failed.duration = 0;
        failed.failure = code == ISO_E_FAILED ? call->error_name : NULL;
    }
    failed.to = actor_info_of(receiver);
    failed.code = code == ISO_E_FAILED ? 0 : code;
    failed.cause = cause;
    failed.code_path = code_path_of(receiver);
    failed.mark = mark_at(receiver, failed.mark, failed.name_size);
    if (is_traced(receiver->broker) && (!call || code != ISO_E_FAILED))
        trace_record(receiver->broker, &failed);
    failed.mark = (struct trace_mark){0};
    event_log_add(receiver->broker->event_log, CATEGORY_ERRORS, &failed);
    free(cause);
}

static void on_isolate_end(struct actor *isolate, const char *reason, const char *cause) {
    enum event_category category = strcmp(reason, "failed") == 0   ? CATEGORY_FAILURES
                                   : strcmp(reason, "killed") == 0 ? CATEGORY_KILLS
                                                                   : CATEGORY_EXITS;
    struct broker *broker = isolate->broker;
    struct trace_event ended = {.kind = TRACE_EVENT_ENDED,
                                .to = actor_info_of(isolate),
                                .reason = reason,
                                .cause = cause,
                                .code_path = code_path_of(isolate)};
    /* A tracer that follows one of the isolate's ports also sees why the isolate ended. */
    if (is_traced(broker))
        list_for_each (port, &isolate->ports, struct port, owner_link)
            ended.mark.followers |= trace_followers(port);
    record_and_log(broker, category, &ended);
}

/* The actor's messages may still be in mailboxes, so this keeps its name for events about them. */
static void before_close(struct actor *actor, const char *reason) {
    if (relaxed_load(&actor->sent))
        sender_cache_add(actor);
    if (is_traced(actor->broker))
        list_for_each (port, &actor->ports, struct port, owner_link)
            on_port_close(port, reason);
}

static void on_abandon(struct actor *receiver, const struct message *message) {
    trace_stop_stopwatch(receiver->broker, message, &(struct trace_event){0});
}

static void on_dead_letter(struct actor *receiver, const struct message *message, const char *cause) {
    struct trace_event lost = event_for_message(TRACE_EVENT_DEAD_LETTER, receiver, message);
    struct cached_sender copy;
    lost.cause = cause;
    lost.code_path = code_path_of(receiver);
    resolve_sender_and_followers(receiver->broker, message, &copy, &lost);
    record_and_log(receiver->broker, CATEGORY_DEAD_LETTERS, &lost);
}

static void on_miss(struct actor *member, const struct message *message, bool is_first) {
    struct broker *broker = member->broker;
    struct trace_event miss = event_for_message(TRACE_EVENT_REFUSED, member, message);
    struct cached_sender copy;
    describe_sender(broker, message, &copy, &miss.from);
    miss.code = ISO_E_FULL;
    miss.cause = "this member of the topic has no room, and misses its messages until it has";
    if (is_traced(broker))
        trace_count_traffic(broker, &miss);
    if (is_first)
        record_and_log(broker, CATEGORY_REFUSALS, &miss);
    else
        trace_record(broker, &miss);
}

static void on_refusal(struct broker *broker, struct actor *sender, const struct refused *refused,
                       const struct fault *fault) {
    struct trace_event refusal = {
        .kind = TRACE_EVENT_REFUSED,
        .from = sender ? actor_info_of(sender) : (struct actor_info){"daemon", NULL, broker->identity},
        .name = refused->name,
        .name_size = refused->name && refused->name_size <= NAME_LIMIT ? refused->name_size : 0,
        .method = refused->method.size <= IDENTIFIER_LIMIT ? refused->method : (struct identifier){0},
        .port = refused->port,
        .mark = refused->mark,
        .is_call = refused->is_call,
        .code = fault->code,
        .cause = fault->text,
        .value = refused->value};
    if (refused->receiver)
        refusal.to = actor_info_of(refused->receiver);
    if (is_traced(broker))
        trace_count_traffic(broker, &refusal);
    record_and_log(broker, CATEGORY_REFUSALS, &refusal);
}

static void record_stored(struct actor *queue, const struct job_report *report) {
    struct trace_event stored = event_for_message(TRACE_EVENT_STORED, queue, report->message);
    struct cached_sender copy;
    if (!report->message->is_captured) {
        stored.name = queue->name;
        stored.name_size = strlen(queue->name);
    }
    stored.job_id = report->id;
    if (report->sender)
        stored.from = actor_info_of(report->sender);
    else
        describe_sender(queue->broker, report->message, &copy, &stored.from);
    trace_record(queue->broker, &stored);
    trace_count_traffic(queue->broker, &stored);
}

static void on_job(struct actor *queue, const struct job_report *report) {
    static const struct {
        enum trace_event_kind kind;
        const char *reason;
    } forms[] = {[JOB_STEP_COMPLETED] = {TRACE_EVENT_COMPLETED, NULL},
                 [JOB_STEP_CANCELLED] = {TRACE_EVENT_CANCELLED, NULL},
                 [JOB_STEP_DELETED] = {TRACE_EVENT_CANCELLED, "deleted"},
                 [JOB_STEP_ATTEMPT_FAILED] = {TRACE_EVENT_FAILED, "will be retried"},
                 [JOB_STEP_TIMED_OUT] = {TRACE_EVENT_TIMED_OUT, NULL},
                 [JOB_STEP_FAILED] = {TRACE_EVENT_FAILED, "for good"}};
    if (report->step == JOB_STEP_STORED) {
        record_stored(queue, report);
        return;
    }
    struct trace_event event = {.kind = forms[report->step].kind,
                                .to = actor_info_of(queue),
                                .name = queue->name,
                                .name_size = strlen(queue->name),
                                .is_private = report->is_captured,
                                .job_id = report->id,
                                .attempt = report->attempt,
                                .reason = forms[report->step].reason,
                                .cause = report->cause,
                                .duration = report->duration};
    if (report->step == JOB_STEP_FAILED || report->step == JOB_STEP_TIMED_OUT)
        record_and_log(queue->broker, report->step == JOB_STEP_FAILED ? CATEGORY_JOBS : CATEGORY_TIMEOUTS,
                       &event);
    else
        trace_record(queue->broker, &event);
}

const struct observer trace_observer = {
    .on_send = on_send,
    .on_finish = on_finish,
    .on_abandon = on_abandon,
    .on_reply = on_reply,
    .on_emit = on_emit,
    .on_cancel = on_cancel,
    .on_accept = on_accept,
    .on_forward = on_forward,
    .on_take = on_take,
    .on_timeout = on_timeout,
    .on_failure = on_failure,
    .on_port_open = on_port_open,
    .on_port_close = on_port_close,
    .on_isolate_start = on_isolate_start,
    .on_isolate_end = on_isolate_end,
    .before_close = before_close,
    .on_dead_letter = on_dead_letter,
    .on_miss = on_miss,
    .on_job = on_job,
    .on_refusal = on_refusal,
    .after_close = trace_stop,
};
