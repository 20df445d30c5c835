#include "daemon/native/event.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/receive.h"
#include "daemon/isolate/reload.h"
#include "daemon/native/ticket.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

_Thread_local struct running running;

int isom_fail(isom_self *self, const char *format, ...) {
    (void)self;
    char text[sizeof running.fault.text]; /* an argument may be the last error itself */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return fault_set(&running.fault, ISO_E_FAILED, "%s", text);
}

const char *isom_last_error(isom_self *self) {
    (void)self;
    return running.fault.code ? running.fault.text : "";
}

const char *isom_strerror(int code) {
    return error_name(code);
}

static void report(isom_self *self, const char *text) {
    isolate_report_error(self->isolate, &(struct uncaught){text, "", strlen(text), 0, false});
}

static void report_held_error(isom_self *self) {
    if (!self->held_error)
        return;
    report(self, self->held_error);
    free(self->held_error);
    self->held_error = NULL;
}

/* An error waits for what is set aside, or `isoport run` would end before it had all the output. */
static void report_in_turn(isom_self *self, const char *text) {
    report_held_error(self);
    if (!self_handler(self)->blocked_sends || !(self->held_error = strdup(text)))
        report(self, text);
}

static __attribute__((cold)) void take_error(isom_self *self, int error) {
    char text[sizeof running.fault.text + 16];
    if (error != running.fault.code)
        snprintf(text, sizeof text, "a handler returned %d (%s); use isom_fail to say why", error,
                 error_name(error));
    else if (error == ISO_E_FAILED)
        snprintf(text, sizeof text, "%s", running.fault.text);
    else
        snprintf(text, sizeof text, "%s: %s", error_name(error), running.fault.text);
    if (running.message && running.message->call)
        call_fail(self_handler(self), call_detach(running.message), text, strlen(text), NULL);
    else if (running.snapshot)
        reload_fail_snapshot(self->isolate, text, strlen(text));
    else
        report_in_turn(self, text);
}

static void begin(struct message *message, isom_ticket call, bool is_owed) {
    running.message = message;
    running.call = call;
    running.is_owed = is_owed;
    running.fault.code = 0;
}

/* A module sees plain msgpack, so blobs are spelled out for it. */
static __attribute__((noinline)) int invoke_flattened(isom_self *self, struct callback callback,
                                                      isom_event *event, struct value value) {
    scoped_buffer plain = {0};
    value_flatten(&plain, value);
    if (plain.failed)
        return fault_no_memory(&running.fault);
    event->data = plain.data;
    event->size = plain.size;
    return callback.function(self, event, callback.context);
}

static void invoke(isom_self *self, struct callback callback, isom_event *event, struct value value) {
    event->data = value.data;
    event->size = value.size;
    int error = value.shared_size ? invoke_flattened(self, callback, event, value)
                                  : callback.function(self, event, callback.context);
    if (error)
        take_error(self, error);
}

/* What had to wait until nothing is set aside. */
static void conclude(isom_self *self) {
    if (self_handler(self)->blocked_sends)
        return;
    report_held_error(self);
    if (self->is_exiting)
        isolate_end(self->isolate, END_EXITED);
}

void event_run_hook(isom_self *self, struct callback callback, struct value message) {
    begin(NULL, 0, false);
    invoke(self, callback, &(isom_event){0}, message);
    conclude(self);
}

void event_run_entry(isom_self *self, struct value message) {
    const struct message *left = reload_snapshot(self->isolate);
    scoped_buffer snapshot = {0};
    if (left)
        value_flatten(&snapshot, message_value(left));
    begin(NULL, 0, false);
    if (snapshot.failed)
        take_error(self, fault_no_memory(&running.fault));
    else
        invoke(self, (struct callback){self->entry, NULL},
               &(isom_event){.snapshot = snapshot.data, .snapshot_size = snapshot.size}, message);
    conclude(self);
}

void event_run_reload_hook(isom_self *self) {
    scoped_buffer snapshot = {0};
    running.snapshot = &snapshot;
    if (self->on_reload.function)
        event_run_hook(self, self->on_reload, VALUE_NIL);
    running.snapshot = NULL;
    /* After a failure, the reload no longer asks for it. */
    reload_give_snapshot(self->isolate, snapshot.size ? value_of_buffer(&snapshot) : VALUE_NIL);
}

int isom_snapshot(isom_self *self, const void *data, size_t size) {
    (void)self;
    struct value value;
    int error = running.snapshot ? accept_value(data, size, &value)
                                 : refuse_argument("only the handler from isom_on_reload gives a snapshot");
    if (error)
        return error;
    buffer_truncate(running.snapshot, 0);
    buffer_append(running.snapshot, value.data, value.size);
    return running.snapshot->failed ? fault_no_memory(&running.fault) : 0;
}

static void run_message(isom_self *self, struct message *message) {
    isom_event event = {.port = message->to,
                        .missed = message->missed,
                        .name = message->name_size ? message_name(message) : NULL,
                        .name_size = message->name_size,
                        .call = message->call ? ++self->last_ticket : 0,
                        .sender = message->sender.id,
                        .uid = identity_is_remote(message->sender) ? -1 : (int64_t)message->sender.uid,
                        .pid = identity_is_remote(message->sender) ? -1 : (int64_t)message->sender.pid};
    begin(message, event.call, true);
    invoke(self, *(struct callback *)pointer_of(message->port->context), &event, message_value(message));
    if (message->call)
        call_reply(self_handler(self), call_detach(message), VALUE_NIL);
    actor_finish_message(self_handler(self), message);
}

/* The event keeps a sentence of its own, since the handler's next failure replaces the last error. */
static void show_failure(isom_event *event, const struct fault *fault) {
    event->status = fault->code;
    event->error = fault->text;
    running.fault = *fault;
}

static void run_result(isom_self *self, struct request *request) {
    struct ticket *ticket = pointer_of(request->tag);
    struct callback callback = ticket->callback;
    isom_event event = {.port = request->port,
                        .name = request->name_size ? request->name : NULL,
                        .name_size = request->name_size,
                        .ticket = ticket->number,
                        .delivered = request_was_delivered(request)};
    begin(NULL, 0, ticket->is_owed);
    struct fault fault;
    if (request->error) {
        request_explain(request, &fault);
        if (request->kind == REQUEST_LOOKUP && fault.code == ISO_E_NOT_FOUND)
            fault.code = ISO_E_TIMEOUT; /* another node's answer, given as start_lookup gives this one's */
        show_failure(&event, &fault);
        if (request->text)
            event.error = request->text; /* uncut */
    }
    if (ticket_redeem(self, ticket))
        isolate_report_fault(self->isolate, &running.fault);
    else
        invoke(self, callback, &event, request_value(request));
    request_finish(request);
}

static void run_refusal(isom_self *self, const struct blocked_send *blocked) {
    isom_event event = {.port = blocked->port,
                        .name = blocked->name_size ? blocked->name : NULL,
                        .name_size = blocked->name_size};
    begin(NULL, 0, false);
    struct fault fault;
    blocked_send_explain(blocked, &fault);
    show_failure(&event, &fault);
    invoke(self, self->on_refused, &event, VALUE_NIL);
}

/* A refused call ends with its error, and needs no event here. */
static void run_admission(isom_self *self, struct blocked_send *blocked) {
    self->set_aside_bytes -= blocked->sender_cost;
    if (blocked->error && !blocked->is_call && self->on_refused.function && !isom_has_ended(self))
        run_refusal(self, blocked);
    blocked_send_free(blocked);
}

void event_run_mail(isom_self *self, struct mail *mail) {
    if (mail->kind == MAIL_MESSAGE)
        run_message(self, container_of(mail, struct message, mail));
    else if (mail->kind == MAIL_RESULT)
        run_result(self, container_of(mail, struct request, mail));
    else
        run_admission(self, container_of(mail, struct blocked_send, mail));
    conclude(self);
}
