/* An error in a port's handler fails the message that caused it, so that no sender can end a service with a
 * bad message. The error of a post to a port without a name is also uncaught, as in Dart.
 *
 * Only the isolate's runner calls these, with no lock held. `message` is one that it has taken and not
 * finished. */
#pragma once

#include "daemon/isolate/end.h"

struct handler_error {
    struct uncaught_error error; /* `always_fatal` is the port's option errors_are_fatal */
    const struct value *data;    /* for a caller; may be NULL */
    bool is_bug;                 /* the language raised it, and not the program, so it is logged */
    bool is_uncaught;            /* the message is a post to a port without a name */
};

/* Whether the message's port has a name, or had one when the message was sent to that name. */
bool message_is_for_named_port(struct isolate *isolate, const struct message *message);

/* Fails the message with the code `failed`, and frees it. A call ends with the error, and a post becomes a
 * dead letter. If the error is fatal, the isolate ends before the sender is told. */
void isolate_fail_message(struct isolate *isolate, struct message *message,
                          const struct handler_error *failure);

/* Answers a call with `failed`. Only an administrator or an isolate learns the folders of scripts from the
 * text or the data. `failure` needs no traceback. */
void isolate_fail_call(struct isolate *isolate, struct request *call, const struct handler_error *failure);
