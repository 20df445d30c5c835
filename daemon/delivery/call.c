#include "daemon/delivery/call.h"

#include "daemon/actor/membership.h"
#include "daemon/delivery/cancel_wait.h"
#include "daemon/delivery/descriptors.h"
#include "daemon/delivery/send.h"
#include "daemon/delivery/stream.h"
#include "proto/utf8.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { ERROR_TEXT_LIMIT = 3000 }; /* with its envelope, it fits beside a message in one frame */

/* Releases the callee's lock. If the call was forwarded, tells its membership that the work is done. */
static void finish_and_unlock(struct actor *callee, struct request *call) {
    struct membership *membership = call->membership;
    call->membership = NULL;
    lock_release(&callee->lock);
    if (membership)
        membership->ops->on_finished(membership, (struct work_done){.messages = 1});
}

bool call_deliver(struct actor *callee, struct message *message) {
    struct request *call = message->call;
    /* One atomic step decides between delivery and an end, so a caller can trust `delivered: false`. */
    unsigned state = atomic_load(&call->state);
    do {
        if (state & REQUEST_ENDED)
            return false;
        call->callee = callee;
    } while (!atomic_compare_exchange_weak(&call->state, &state, state | REQUEST_DELIVERED));
    if (message->has_lent_descriptors)
        call_return_descriptors(call, message);
    call->membership = message->membership;
    message->membership = NULL;
    list_append(callee->ops->calls_outlive_ports ? &callee->calls : &message->port->calls, &call->link);
    return true;
}

void call_undeliver(struct actor *callee, struct message *message, struct request *call) {
    lock_acquire(&call->owner->lock);
    if (message_has_descriptors(message) && !request_has_ended(call))
        call_hold_descriptors(call, message);
    atomic_fetch_and(&call->state, ~(unsigned)REQUEST_DELIVERED);
    lock_release(&call->owner->lock);
    lock_scope(&callee->lock);
    list_remove(&call->link);
    call->callee_tag = 0;
    message->call = call;
    message->membership = call->membership;
    call->membership = NULL;
}

void request_end_with_result(struct request *request, const char *text, size_t text_size,
                             const struct value *value) {
    struct fault fault;
    int error = value ? check_reply_size(request->owner, *value, "reply", &fault) : 0;
    if (!error && value && value->referenced_size)
        error = charge_descriptors_to_caller(request->owner, *value, &fault);
    if (error && !text) {
        request_end(request, error, NULL, strdup(fault.text));
        return;
    }
    if (error == ISO_E_INVALID) { /* the data has descriptors */
        char both[sizeof fault.text + ERROR_TEXT_LIMIT];
        snprintf(both, sizeof both, "%s; that reply was the error: %.*s", fault.text,
                 (int)MIN(text_size, ERROR_TEXT_LIMIT), text);
        request_end(request, error, NULL, utf8_copy(both, strlen(both), ERROR_TEXT_LIMIT));
        return;
    }
    /* If the data of an error is too large, the caller still gets the text. */
    struct message *copy = value && !error ? message_new(*value, NULL, 0) : NULL;
    if (text)
        request_end(request, ISO_E_FAILED, copy, utf8_copy(text, text_size, ERROR_TEXT_LIMIT));
    else
        request_end(request, value && !copy ? ISO_E_LIMIT : 0, copy, NULL);
}

static void answer(struct actor *callee, struct request *call, const char *text, size_t text_size,
                   const struct value *value) {
    TRACE(callee->broker, on_reply, callee, call, text, text_size, value);
    lock_acquire(&callee->lock);
    list_remove(&call->link);
    finish_and_unlock(callee, call);
    if (!request_has_ended(call))
        request_end_with_result(call, text, text_size, value);
    if (call->cancel_waits)
        cancel_waits_end(call);
    if (call->stream)
        stream_wake_emitters(call);
    request_release(call);
}

void call_reply(struct actor *callee, struct request *call, struct value value) {
    answer(callee, call, NULL, 0, &value);
}

void call_fail(struct actor *callee, struct request *call, const char *text, size_t text_size,
               const struct value *data) {
    /* To fail is the usual way to finish a call that its caller no longer wants, so that is no event. */
    if ((atomic_load(&call->state) & (REQUEST_CANCELLED | REQUEST_TIMED_OUT)) != REQUEST_CANCELLED)
        callee->broker->observer->on_failure(callee, call, ISO_E_FAILED, text, text_size);
    scoped_buffer named = {0};
    if (call->job_id && call->error_name) { /* a queue keeps only the text of a failure */
        buffer_append_text(&named, call->error_name);
        buffer_append_text(&named, ": ");
        buffer_append(&named, text, text_size);
    }
    if (named.size && !named.failed)
        answer(callee, call, (const char *)named.data, named.size, data);
    else
        answer(callee, call, text, text_size, data);
}

int call_name_failure(struct request *call, struct identifier name, struct fault *fault) {
    int error = identifier_check(name, "failure", fault);
    if (error)
        return error;
    free(call->error_name);
    return (call->error_name = strndup(name.text, name.size)) ? 0 : fault_no_memory(fault);
}

void call_exempt_from_close(struct actor *callee, struct request *call) {
    lock_scope(&callee->lock);
    list_remove(&call->link);
}

void call_refuse(struct actor *callee, struct request *call, const struct fault *fault, bool was_delivered) {
    lock_acquire(&callee->lock);
    list_remove(&call->link);
    finish_and_unlock(callee, call);
    if (!was_delivered)
        atomic_fetch_and(&call->state, ~(unsigned)REQUEST_DELIVERED);
    request_end_with_fault(call, fault);
    cancel_waits_end(call);
    stream_wake_emitters(call);
    request_release(call);
}

bool call_has_waiting_caller(struct actor *callee) {
    lock_scope(&callee->lock);
    list_for_each_reverse (call, &callee->calls, struct request, link)
        if (!request_has_ended(call) && !call_is_stream(call))
            return true;
    return false;
}

void call_close_all(struct actor *callee, struct list *calls) {
    lock_scope(&callee->lock);
    /* The callee's runner may still point to these calls, and may be answering one now, so it keeps its
     * references. */
    for (struct list *link; (link = list_pop(calls));) {
        struct request *call = request_retain(container_of(link, struct request, link));
        list_append(&callee->ended_calls, link);
        finish_and_unlock(callee, call);
        bool must_tell = callee->ops->on_call_change && !actor_is_closed(callee) && !request_has_ended(call);
        request_end(call, ISO_E_CLOSED, NULL, NULL);
        if (must_tell) { /* or its code could wait for ever for room in the call's stream */
            atomic_fetch_or(&call->state, REQUEST_CANCELLED);
            request_tell_callee(call, actor_retain(callee));
        } else {
            request_release(call);
        }
        lock_acquire(&callee->lock);
    }
}
