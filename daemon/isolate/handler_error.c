#include "daemon/isolate/handler_error.h"

#include "daemon/base/redact.h"
#include "daemon/delivery/call.h"
#include "daemon/delivery/receive.h"
#include "daemon/isolate/answer.h"
#include "daemon/isolate/console.h"
#include "proto/utf8.h"

#include <stdlib.h>

enum { TEXT_LIMIT = 4096, TRACEBACK_LIMIT = 8192 };

bool message_is_for_named_port(struct isolate *isolate, const struct message *message) {
    if (message->name_size)
        return true;
    struct broker *broker = isolate->actor.broker;
    registry_scope(broker);
    const struct port *port = port_map_find(&broker->ports, message->to); /* the handler may have closed it */
    return port && !(list_is_empty(&port->names) && list_is_empty(&port->memberships));
}

static void send_error(struct isolate *isolate, struct request *call, const char *text, size_t text_size,
                       const struct value *data) {
    if (isolate->store)
        store_fail_call(isolate->store, call, text, text_size, data);
    else
        call_fail(&isolate->actor, call, text, text_size, data);
}

void isolate_fail_call(struct isolate *isolate, struct request *call, const struct handler_error *failure) {
    const struct uncaught_error *error = &failure->error;
    if (actor_may_see_folders(call->owner)) {
        send_error(isolate, call, error->text, error->text_size, failure->data);
        return;
    }
    const char *script = isolate_code_path(isolate);
    scoped_buffer text = {0};
    scoped_buffer bytes = {0};
    struct value data = {0};
    redact_folders_in_copy(&text, error->text, error->text_size, script);
    if (failure->data) { /* it repeats the text, as the whole value or as a field */
        redact_folders_in_msgpack(&bytes, failure->data->data, failure->data->size, script);
        data = (struct value){bytes.data, (uint32_t)bytes.size, failure->data->referenced_size};
    }
    send_error(isolate, call, text.size ? (const char *)text.data : "", text.size,
               failure->data && !bytes.failed ? &data : NULL);
}

/* Without a caller to get the error, whoever runs the script in the foreground is told. */
static void record_survived(struct isolate *isolate, const struct handler_error *failure, bool has_caller) {
    const struct uncaught_error *error = &failure->error;
    char *text = utf8_copy(error->text, error->text_size, TEXT_LIMIT);
    char *traceback = utf8_copy(error->traceback, error->traceback_size, TRACEBACK_LIMIT);
    if (text && traceback) {
        if (failure->is_bug)
            console_log_bug(isolate, text, traceback);
        registry_scope(isolate->actor.broker);
        isolate_set_last_error(isolate, text, traceback);
        if (!has_caller)
            console_report_error(isolate, text, traceback);
    }
    free(text);
    free(traceback);
}

/* Frees a message that has no call to answer. Only a post becomes a dead letter, so a notification, or a call
 * that its handler has answered or deferred, needs an event of its own. */
static void abandon(struct isolate *isolate, struct message *message, struct loss loss, const char *text,
                    size_t text_size) {
    struct actor *actor = &isolate->actor;
    if (message_is_counted(message)) {
        actor_abandon_message(actor, message, loss);
        return;
    }
    actor->broker->observer->on_failure(actor, NULL, loss.code, text, text_size);
    actor_finish_message(actor, message);
}

void isolate_fail_message(struct isolate *isolate, struct message *message,
                          const struct handler_error *failure) {
    struct actor *actor = &isolate->actor;
    const struct uncaught_error *error = &failure->error;
    struct request *call = call_detach(message);
    if (error->always_fatal || failure->is_uncaught) {
        if (call)
            call_exempt_from_close(actor, call);
        struct uncaught_error uncaught = *error;
        uncaught.has_reached_caller = call && !request_has_ended(call);
        isolate_report_error(isolate, &uncaught);
    } else {
        record_survived(isolate, failure, message->is_call);
    }
    if (call) {
        isolate_fail_call(isolate, call, failure);
        actor_finish_message(actor, message);
        return;
    }
    /* To the supervisor, a service that survives a bad message has served it, whichever the verb. */
    if (message->name_size && !actor_is_closed(actor))
        relaxed_store(&actor->has_finished_named, true);
    struct loss_cause cause;
    abandon(isolate, message, loss_for_failed_handler(&cause, error->text, error->text_size), error->text,
            error->text_size);
}
