#include "daemon/native/error.h"

#include "daemon/delivery/call.h"
#include "daemon/isolate/handler_error.h"
#include "daemon/isolate/reload.h"
#include "daemon/native/reply.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static int set_last_failure(const char *name, const char *format, va_list arguments) {
    if (name && identifier_check(identifier_of(name), "failure", &this_event.fault))
        return ISO_E_INVALID;
    char text[sizeof this_event.fault.text]; /* an argument may be the last error itself */
    vsnprintf(text, sizeof text, format, arguments);
    snprintf(this_event.error_name, sizeof this_event.error_name, "%s", name ? name : "");
    return fault_set(&this_event.fault, ISO_E_FAILED, "%s", text);
}

int isom_fail(isom_self *self, const char *format, ...) {
    (void)self;
    va_list arguments;
    va_start(arguments, format);
    int error = set_last_failure(NULL, format, arguments);
    va_end(arguments);
    return error;
}

int isom_fail_named(isom_self *self, const char *name, const char *format, ...) {
    (void)self;
    va_list arguments;
    va_start(arguments, format);
    int error = set_last_failure(name, format, arguments);
    va_end(arguments);
    return error;
}

const char *isom_last_error(isom_self *self) {
    (void)self;
    return this_event.fault.code ? this_event.fault.text : "";
}

const char *isom_strerror(int code) {
    return error_name(code);
}

static struct uncaught_error error_of(const char *text) {
    return (struct uncaught_error){text, "", .text_size = strlen(text)};
}

void error_report_pending(isom_self *self) {
    if (!self->pending_error)
        return;
    struct uncaught_error error = error_of(self->pending_error);
    error.always_fatal = self->pending_error_is_fatal;
    error.has_reached_caller = self->pending_error_has_reached_caller;
    isolate_report_error(self->isolate, &error);
    free(self->pending_error);
    self->pending_error = NULL;
}

/* The report must not overtake blocked prints, or `isoport run` would end before it had all the output. */
static void report_after_blocked_sends(isom_self *self, struct uncaught_error error) {
    error_report_pending(self);
    self->pending_error_is_fatal = error.always_fatal;
    self->pending_error_has_reached_caller = error.has_reached_caller;
    if (!self_actor(self)->blocked_sends || !(self->pending_error = strdup(error.text)))
        isolate_report_error(self->isolate, &error);
}

static bool error_fails_message(isom_self *self) {
    const struct message *message = this_event.message;
    return message && (message->call || this_event.errors_are_fatal ||
                       message_is_for_named_port(self->isolate, message));
}

static void fail_message(isom_self *self, const char *text, bool is_uncaught) {
    struct handler_error failure = {.error = error_of(text), .is_uncaught = is_uncaught};
    failure.error.always_fatal = this_event.errors_are_fatal;
    failure.error.has_reached_caller = this_event.message->call != NULL;
    bool reports_later = (is_uncaught || this_event.errors_are_fatal) && self_actor(self)->blocked_sends;
    isolate_fail_message(self->isolate, this_event.message,
                         reports_later ? &(struct handler_error){.error = error_of(text)} : &failure);
    this_event.message = NULL;
    if (reports_later)
        report_after_blocked_sends(self, failure.error);
}

/* The name that isom_fail_named gave the error that a handler has returned, or NULL. */
static const char *name_of_error(int error) {
    bool has_name = error == ISO_E_FAILED && this_event.fault.code == error && this_event.error_name[0];
    return has_name ? this_event.error_name : NULL;
}

/* A handler that passes on the ISO_E_CLOSED of its cancelled call has done nothing wrong. */
static bool is_cancellation(isom_self *self, int error, isom_ticket call) {
    const struct request *request = reply_find_call(self, call);
    return error == ISO_E_CLOSED && request && call_is_cancelled(request);
}

void error_handle(isom_self *self, int error, isom_ticket call) {
    if (is_cancellation(self, error, call)) {
        isom_reply(self, call, NULL, 0);
        return;
    }
    const char *name = name_of_error(error);
    char text[sizeof this_event.fault.text + 16];
    if (error != this_event.fault.code)
        snprintf(text, sizeof text, "a handler returned %d (%s); use isom_fail to say why", error,
                 error_name(error));
    else if (error == ISO_E_FAILED)
        snprintf(text, sizeof text, "%s", this_event.fault.text);
    else
        snprintf(text, sizeof text, "%s: %s", error_name(error), this_event.fault.text);
    if (name && this_event.message && this_event.message->call)
        call_name_failure(this_event.message->call, identifier_of(name), &(struct fault){0});
    if (error_fails_message(self))
        fail_message(self, text, false);
    else if (!this_event.message && reply_find_call(self, call))
        isom_reply_error_named(self, call, name, text, NULL, 0);
    else if (!this_event.message && call && error == ISO_E_CLOSED)
        return; /* the status of isom_await_room, for a call that another event has answered */
    else if (this_event.message && message_is_counted(this_event.message))
        fail_message(self, text, true);
    else if (this_event.snapshot)
        reload_fail_snapshot(self->isolate, text, strlen(text));
    else
        report_after_blocked_sends(self, error_of(text));
}
