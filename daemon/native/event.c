#include "daemon/native/event.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/stream.h"
#include "daemon/isolate/end.h"
#include "daemon/isolate/reload.h"
#include "daemon/native/error.h"
#include "daemon/native/jobs.h"
#include "daemon/native/reply.h"
#include "daemon/native/retained.h"
#include "daemon/native/stream.h"

_Thread_local struct event_state this_event;

static void begin_event(struct message *message, isom_ticket call, bool serves_message) {
    this_event.message = message;
    this_event.call = call;
    this_event.resumed_call = 0;
    this_event.serves_message = serves_message;
    this_event.error_name[0] = '\0';
    this_event.fault.code = 0;
}

/* A module gets plain msgpack, so each reference to a blob is replaced by the blob's bytes. */
static __attribute__((noinline)) int invoke_flattened(isom_self *self, struct callback callback,
                                                      isom_event *event, struct value value) {
    scoped_buffer plain = {0};
    value_export(&plain, value, DESCRIPTOR_AS_LOCAL_NUMBER);
    if (plain.failed)
        return fault_no_memory(&this_event.fault);
    event->data = plain.data;
    event->size = plain.size;
    return callback.function(self, event, callback.context);
}

static void invoke(isom_self *self, struct callback callback, isom_event *event, struct value value) {
    event->data = value.data;
    event->size = value.size;
    this_event.broker = self_actor(self)->broker;
    int error = value.referenced_size ? invoke_flattened(self, callback, event, value)
                                      : callback.function(self, event, callback.context);
    if (this_event.imported.data)
        descriptors_forget_import();
    if (error)
        error_handle(self, error, event->call);
}

/* Reports a pending error and carries out isom_exit, unless both still have to wait for blocked sends. */
static void end_event(isom_self *self) {
    if (self_actor(self)->blocked_sends)
        return;
    error_report_pending(self);
    if (self->is_exiting)
        isolate_end(self->isolate, END_EXITED);
}

void event_run_hook(isom_self *self, struct callback callback) {
    begin_event(NULL, 0, false);
    invoke(self, callback, &(isom_event){0}, VALUE_NIL);
    end_event(self);
}

void event_run_entry(isom_self *self, struct value message) {
    const struct message *saved = reload_snapshot(self->isolate);
    scoped_buffer snapshot = {0};
    if (saved)
        value_flatten(&snapshot, message_value(saved));
    begin_event(NULL, 0, false);
    if (snapshot.failed)
        error_handle(self, fault_no_memory(&this_event.fault), 0);
    else
        invoke(self, (struct callback){self->entry, NULL},
               &(isom_event){.snapshot = snapshot.data, .snapshot_size = snapshot.size}, message);
    end_event(self);
}

void event_run_reload_hook(isom_self *self) {
    scoped_buffer snapshot = {0};
    this_event.snapshot = &snapshot;
    if (self->on_reload.function)
        event_run_hook(self, self->on_reload);
    this_event.snapshot = NULL;
    /* If the hook has failed, the reload ignores this. */
    reload_give_snapshot(self->isolate, snapshot.size ? value_of_buffer(&snapshot) : VALUE_NIL);
}

int isom_snapshot(isom_self *self, const void *data, size_t size) {
    (void)self;
    struct value value;
    int error = this_event.snapshot
                    ? check_value(data, size, &value)
                    : refuse_argument("only the handler from isom_on_reload gives a snapshot");
    if (error)
        return error;
    buffer_truncate(this_event.snapshot, 0);
    buffer_append(this_event.snapshot, value.data, value.size);
    return this_event.snapshot->failed ? fault_no_memory(&this_event.fault) : 0;
}

static void run_message(isom_self *self, struct message *message) {
    isom_event event = {.port = message->to,
                        .missed = message->missed,
                        .name = message->name_size ? message_name(message) : NULL,
                        .name_size = message->name_size,
                        .method = message_method(message).text,
                        .method_size = message_method(message).size,
                        .call = message->call ? ++self->last_ticket : 0,
                        .job = message->call ? message->call->job_id : 0,
                        .attempt = message->call ? message->call->attempt : 0,
                        .retained = message->is_retained,
                        .published_ms = message->is_retained ? message->published_ms : 0,
                        .sender = message->sender.id,
                        .uid = identity_is_remote(message->sender) ? -1 : (int64_t)message->sender.uid,
                        .pid = identity_is_remote(message->sender) ? -1 : (int64_t)message->sender.pid};
    if (event.job) {
        event.queue = message->call->name;
        event.queue_size = message->call->name_size;
    }
    begin_event(message, event.call, true);
    this_event.errors_are_fatal = message->port->errors_are_fatal;
    invoke(self, *(struct callback *)pointer_of(message->port->context), &event, message_value(message));
    if (!this_event.message) /* the handler's error has failed it */
        return;
    if (message->call)
        call_reply(self_actor(self), call_detach(message), VALUE_NIL);
    actor_finish_message(self_actor(self), message);
}

/* The event points to `fault` and not to the last error, which the handler's next failure would replace. */
static void set_failure(isom_event *event, const struct fault *fault) {
    event->status = fault->code;
    event->error = fault->text;
    this_event.fault = *fault;
}

static void run_retained_page(isom_self *self, struct ticket *ticket, struct request *request) {
    struct callback callback = ticket->callback;
    isom_event event = {.ticket = ticket->number};
    begin_event(NULL, 0, ticket->serves_message);
    struct fault fault;
    struct value value;
    enum retained_step step = retained_advance(self, ticket, &event, &value, &fault);
    if (fault.code)
        set_failure(&event, &fault);
    if (step == RETAINED_LAST_EVENT)
        ticket_free(self, ticket);
    if (step != RETAINED_NO_EVENT)
        invoke(self, callback, &event, value);
    request_finish(request);
}

/* The handler takes over the call, as if it were the handler of the call's message. */
static void resume_call(isom_self *self, struct ticket *ticket, struct request *wait) {
    struct callback callback = ticket->callback;
    isom_event event = {.ticket = ticket->number, .call = ticket->call};
    bool is_needless = ticket->kind == TICKET_ON_CANCEL && !reply_find_call(self, event.call);
    ticket_free(self, ticket);
    request_finish(wait);
    if (is_needless)
        return;
    begin_event(NULL, 0, true);
    this_event.resumed_call = event.call;
    struct fault fault;
    if (isom_is_cancelled(self, event.call)) {
        fault_format(&fault, ISO_E_CLOSED, "the call is cancelled or answered, so nobody reads its parts");
        set_failure(&event, &fault);
    }
    invoke(self, callback, &event, VALUE_NIL);
    if (reply_find_call(self, this_event.resumed_call))
        isom_reply(self, event.call, NULL, 0);
}

static isom_event begin_request_event(const struct ticket *ticket) {
    const struct request *request = ticket->request;
    begin_event(NULL, 0, request->stream ? request->stream->is_read_by_handler : ticket->serves_message);
    return (isom_event){.port = request->port,
                        .name = request->name_size ? request->name : NULL,
                        .name_size = request->name_size,
                        .method = request->method_size ? call_method(request).text : NULL,
                        .method_size = request->method_size,
                        .ticket = ticket->number,
                        .delivered = request_was_delivered(request)};
}

static void run_outcome(isom_self *self, struct ticket *ticket, struct request *request) {
    struct callback callback = ticket->callback;
    isom_event event = begin_request_event(ticket);
    struct fault fault;
    if (request->error) {
        request_explain(request, &fault);
        if (request->kind == REQUEST_LOOKUP && fault.code == ISO_E_NOT_FOUND)
            fault.code = ISO_E_TIMEOUT; /* a remote name then fails as a local one does in start_lookup */
        set_failure(&event, &fault);
        event.error_name = request_error_name(request);
        if (request->text)
            event.error = request->text; /* unlike fault.text, it is not truncated */
    }
    struct job_outcome outcome;
    struct value value = ticket->kind == TICKET_PLAIN || ticket->kind == TICKET_STREAM
                             ? request_value(request)
                             : jobs_fill_event(ticket, request, &event, &outcome);
    if (ticket_complete(self, ticket))
        isolate_report_fault(self->isolate, &this_event.fault);
    else
        invoke(self, callback, &event, value);
    request_finish(request);
}

static void run_stream(isom_self *self, struct ticket *ticket) {
    struct message *part = reading_take_part(ticket);
    if (!part) {
        if (reading_has_ended(ticket))
            run_outcome(self, ticket, ticket->request);
        return;
    }
    struct request *call = request_retain(ticket->request); /* the handler may cancel it */
    isom_event event = begin_request_event(ticket);
    event.is_part = true;
    invoke(self, ticket->callback, &event, message_value(part));
    message_free(part);
    request_release(call);
}

static void run_result(isom_self *self, struct request *request) {
    struct ticket *ticket = pointer_of(request->tag);
    if (ticket->kind == TICKET_READ_RETAINED || ticket->kind == TICKET_CLEAR_RETAINED)
        run_retained_page(self, ticket, request);
    else if (ticket->kind == TICKET_STREAM)
        run_stream(self, ticket);
    else if (ticket->kind == TICKET_ROOM || ticket->kind == TICKET_ON_CANCEL)
        resume_call(self, ticket, request);
    else
        run_outcome(self, ticket, request);
}

static void run_refusal(isom_self *self, const struct blocked_send *blocked) {
    isom_event event = {.port = blocked->port,
                        .name = blocked->name_size ? blocked->name : NULL,
                        .name_size = blocked->name_size};
    begin_event(NULL, 0, false);
    struct fault fault;
    blocked_send_explain(blocked, &fault);
    set_failure(&event, &fault);
    invoke(self, self->on_refused, &event, VALUE_NIL);
}

/* Only a refused post causes an event here. A refused call gets its error as its result. */
static void run_blocked_send(isom_self *self, struct blocked_send *blocked) {
    self->blocked_bytes -= blocked->sender_cost;
    if (blocked->error && !blocked->is_call && self->on_refused.function && !isom_has_ended(self))
        run_refusal(self, blocked);
    blocked_send_free(blocked);
}

void event_run_mail(isom_self *self, struct mail *mail) {
    if (mail->kind == MAIL_MESSAGE)
        run_message(self, container_of(mail, struct message, mail));
    else if (mail->kind == MAIL_RESULT)
        run_result(self, container_of(mail, struct request, mail));
    else if (mail->kind == MAIL_PARTS)
        run_stream(self, pointer_of(call_of_parts(mail)->tag));
    else
        run_blocked_send(self, container_of(mail, struct blocked_send, mail));
    end_event(self);
}
