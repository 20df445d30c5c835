#include "daemon/delivery/call.h"

#include "daemon/actor/observer.h"
#include "daemon/dispatch/hub.h"
#include "proto/utf8.h"

#include <stdlib.h>

enum { ERROR_TEXT_LIMIT = 3000 }; /* with its envelope, it fits beside a message in one frame */

bool call_has_ended(struct request *call) {
    return relaxed_load(&call->state) & REQUEST_ENDED;
}

bool call_has_expired(struct request *call) {
    return call_has_ended(call) && clock_now() >= call->deadline.key;
}

/* With the callee's lock held, which it lets go of. The call is no longer its work. */
static void discharge_and_unlock(struct actor *callee, struct request *call) {
    struct member *member = call->member;
    call->member = NULL;
    lock_release(&callee->lock);
    if (member)
        hub_finish_work(member, (struct work_done){.messages = 1, .calls = 1});
}

bool call_deliver(struct actor *callee, struct message *message) {
    struct request *call = message->call;
    /* One atomic step decides between this and a timeout, so `delivered: false` is never a lie. */
    unsigned state = relaxed_load(&call->state);
    while (!(state & REQUEST_ENDED) &&
           !atomic_compare_exchange_weak(&call->state, &state, state | REQUEST_DELIVERED)) {
    }
    if ((state & REQUEST_ENDED) && call_has_expired(call))
        return false;
    call->member = message->member;
    message->member = NULL;
    list_append(callee->ops->is_isolate ? &callee->calls : &message->port->calls, &call->link);
    return true;
}

void call_settle(struct request *request, const char *text, size_t text_size, const struct value *value) {
    struct broker *broker = request->owner->broker;
    struct fault fault;
    int error = value ? check_message_size(broker, *value, "reply", &fault) : 0;
    if (error && !text) {
        request_end(request, error, NULL, strdup(fault.text));
        return;
    }
    /* An error whose data is too large still tells its text. */
    struct message *copy = value && !error ? message_new(*value, NULL, 0) : NULL;
    if (text)
        request_end(request, ISO_E_FAILED, copy, utf8_copy(text, text_size, ERROR_TEXT_LIMIT));
    else
        request_end(request, value && !copy ? ISO_E_LIMIT : 0, copy, NULL);
}

static void answer(struct actor *callee, struct request *call, const char *text, size_t text_size,
                   const struct value *value) {
    if (is_traced(callee->broker))
        observe_reply(callee, call, text, text_size, value);
    lock_acquire(&callee->lock);
    list_remove(&call->link);
    discharge_and_unlock(callee, call);
    if (!call_has_ended(call))
        call_settle(call, text, text_size, value);
    request_release(call);
}

void call_reply(struct actor *callee, struct request *call, struct value value) {
    answer(callee, call, NULL, 0, &value);
}

void call_fail(struct actor *callee, struct request *call, const char *text, size_t text_size,
               const struct value *data) {
    answer(callee, call, text, text_size, data);
}

void call_refuse(struct actor *callee, struct request *call, const struct fault *fault, bool was_delivered) {
    lock_acquire(&callee->lock);
    list_remove(&call->link);
    discharge_and_unlock(callee, call);
    if (!was_delivered)
        atomic_fetch_and(&call->state, ~(unsigned)REQUEST_DELIVERED);
    request_end(call, fault->code, NULL, strdup(fault->text));
    request_release(call);
}

/* The newest is likely to end last, which spares a search after each of the others. */
static struct request *find_newest_open(struct actor *callee) {
    lock_scope(&callee->lock);
    for (struct list *link = callee->calls.previous; link != &callee->calls; link = link->previous)
        if (!call_has_ended(container_of(link, struct request, link)))
            return container_of(link, struct request, link);
    return NULL;
}

bool call_holds_up(struct actor *callee) {
    for (struct request *call; (call = find_newest_open(callee));) {
        lock_scope(&call->owner->lock);
        if (!call_has_ended(call)) {
            call->held_up = callee;
            return true;
        }
    }
    return false;
}

void call_close_all(struct actor *callee, struct list *calls) {
    lock_scope(&callee->lock);
    /* The callee's runner may still point to them, and may even be answering one just now. */
    for (struct list *link; (link = list_pop(calls));) {
        struct request *call = request_retain(container_of(link, struct request, link));
        list_append(&callee->ended_calls, link);
        discharge_and_unlock(callee, call);
        request_end(call, ISO_E_CLOSED, NULL, NULL);
        request_release(call);
        lock_acquire(&callee->lock);
    }
}
