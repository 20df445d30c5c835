#include "daemon/delivery/request.h"

#include "daemon/actor/deferred.h"
#include "daemon/base/block_cache.h"
#include "daemon/delivery/admission.h"
#include "daemon/delivery/descriptors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SLOT_COST = 256 };

int slot_reserve(struct actor *actor, struct fault *fault) {
    struct broker *broker = actor->broker;
    int error = account_check(actor->account, SLOT_COST, fault);
    if (error)
        return error;
    size_t before = relaxed_add(&actor->slots, 1);
    account_update(actor->account, before * SLOT_COST, (before + 1) * SLOT_COST);
    if (before < broker->limits.requests)
        return 0;
    slot_release(actor);
    return fault_set(fault, ISO_E_LIMIT,
                     "%s is at the limit requests (%" PRIu64
                     " outstanding calls, lookups, watches and listeners)",
                     actor_title(actor).text, broker->limits.requests);
}

void slot_release(struct actor *actor) {
    size_t before = relaxed_add(&actor->slots, -1U);
    account_update(actor->account, before * SLOT_COST, (before - 1) * SLOT_COST);
}

static bool takes_slot(enum request_kind kind) {
    return kind != REQUEST_TIMER && kind != REQUEST_CANCEL_WAIT && kind != REQUEST_INTERNAL;
}

static bool counts_as_awaited(enum request_kind kind) {
    return kind != REQUEST_CANCEL_WAIT && kind != REQUEST_INTERNAL;
}

static inline void init(struct request *request, struct actor *owner, enum request_kind kind,
                        const char *name, size_t name_size) {
    *request = (struct request){.mail.kind = MAIL_RESULT,
                                .kind = kind,
                                .owner = actor_retain(owner),
                                .references = 1,
                                .deadline.key = NEVER,
                                .name_size = (uint8_t)name_size};
    list_init(&request->mail.link);
    list_init(&request->link);
    if (name_size)
        memcpy(request->name, name, name_size);
    request->name[name_size] = '\0';
}

static inline __attribute__((always_inline)) int create(struct actor *owner, enum request_kind kind,
                                                        const char *name, size_t name_size,
                                                        struct identifier method, struct request **out,
                                                        struct fault *fault) {
    *out = NULL;
    struct request *request = block_cache_alloc(sizeof *request + name_size + 1 + method.size);
    if (!request)
        return fault_no_memory(fault);
    int error = takes_slot(kind) ? slot_reserve(owner, fault) : 0;
    if (error) {
        free(request);
        return error;
    }
    init(request, owner, kind, name, name_size);
    if (method.size) {
        request->method_size = (uint8_t)method.size;
        memcpy(request->name + name_size + 1, method.text, method.size);
    }
    owner->awaited += counts_as_awaited(kind);
    *out = request;
    return 0;
}

int request_new(struct actor *owner, enum request_kind kind, const char *name, size_t name_size,
                struct request **out, struct fault *fault) {
    return create(owner, kind, name, name_size, (struct identifier){0}, out, fault);
}

int request_new_call(struct actor *owner, const struct message *message, struct request **out,
                     struct fault *fault) {
    return create(owner, REQUEST_CALL, message_name(message), message->name_size, message_method(message),
                  out, fault);
}

struct request *request_new_for_proxy(struct actor *proxy, const struct name *name) {
    assert(proxy->ops->take_result);
    size_t name_size = name ? name->size : 0;
    struct request *call = block_cache_alloc(sizeof *call + name_size + 1);
    if (!call)
        return NULL;
    init(call, proxy, REQUEST_CALL, name ? name->text : NULL, name_size);
    call->deadline.key = 0;
    return call;
}

void request_release(struct request *request) {
    if (!reference_drop(&request->references))
        return;
    actor_release(request->owner);
    if (request->stream || request->error_name) {
        free(request->stream);
        free(request->error_name);
    }
    block_cache_free(request, sizeof *request + request->name_size + 1 + request->method_size);
}

/* Cancelling */

/* With the owner's lock held: marks a request as ended by somebody other than a callee. Returns the callee
 * that has taken it, retained, or NULL. A callee ends or gives back its calls under this lock before it goes,
 * so it still exists. One atomic step decides between this and the delivery, as in call_deliver. */
static struct actor *mark_cancelled(struct request *request) {
    assert(lock_is_held(&request->owner->lock));
    struct actor *callee = NULL;
    unsigned state = atomic_load(&request->state);
    do
        if (!callee && (state & (REQUEST_DELIVERED | REQUEST_ENDED | REQUEST_ANSWERED)) == REQUEST_DELIVERED)
            callee = actor_retain(request->callee);
    while (!atomic_compare_exchange_weak(&request->state, &state,
                                         state | REQUEST_ENDED | (callee ? REQUEST_CANCELLED : 0)));
    return callee;
}

void request_tell_callee(struct request *call, struct actor *callee) {
    lock_acquire(&callee->lock);
    bool is_news = !actor_is_closed(callee) && !call->has_news;
    if (is_news) {
        call->has_news = true;
        call->next_changed = callee->changed_calls;
        callee->changed_calls = call;
    }
    lock_release(&callee->lock);
    if (is_news)
        actor_wake(callee);
    else
        request_release(call);
    actor_release(callee);
}

/* With the owner's lock held, after mark_cancelled: the port at which the call may still be queued, or 0. */
static uint64_t port_of_queued(const struct request *request) {
    bool is_queued =
        request->kind == REQUEST_CALL && !request->was_refused && !request_was_delivered(request);
    return is_queued ? request->port : 0;
}

/* An ordinary receiver drops an ended call when it gets to it, but a proxy may have nobody to forward to. */
static void tell_proxy(struct broker *broker, uint64_t port_id) {
    struct port *port = port_id ? port_map_acquire(&broker->ports, port_id) : NULL;
    if (!port)
        return;
    if (port->owner->ops->on_queued_call_end)
        port->owner->ops->on_queued_call_end(port->owner);
    port_release(port);
}

bool request_end_for_proxy(struct request *call) {
    assert(!request_has_ended(call));
    struct actor *callee = mark_cancelled(call);
    if (callee)
        request_tell_callee(request_retain(call), callee);
    return callee || request_was_delivered(call);
}

/* Beginning and ending */

void request_begin(struct request *request, uint64_t time) {
    struct actor *owner = request->owner;
    lock_scope(&owner->lock);
    list_append(&owner->requests, &request->mail.link);
    if (time == NEVER)
        return;
    pqueue_insert(&owner->timeouts, &request->deadline, time);
    actor_arm_timer(owner, time);
}

int request_begin_work(struct actor *owner, uint64_t time, struct request **out, struct fault *fault) {
    int error = request_new(owner, REQUEST_WORK, NULL, 0, out, fault);
    if (!error)
        request_begin(*out, time);
    return error;
}

void request_begin_stream(struct request *call) {
    struct actor *owner = call->owner;
    lock_acquire(&owner->lock);
    if ((atomic_fetch_or(&call->state, REQUEST_STREAMING) & (REQUEST_STREAMING | REQUEST_ENDED))) {
        lock_release(&owner->lock);
        return;
    }
    if (!call->stream->has_own_timeout)
        pqueue_remove(&owner->timeouts, &call->deadline);
    stream_announce_and_unlock(call->stream);
}

/* Takes the request out of whichever list it is in. The state is atomic only because a callee marks it too,
 * under another lock. It publishes no other memory. */
static void mark_ended(struct request *request) {
    assert(lock_is_held(&request->owner->lock));
    pqueue_remove(&request->owner->timeouts, &request->deadline);
    list_remove(&request->mail.link);
    atomic_fetch_or_explicit(&request->state, REQUEST_ENDED, memory_order_relaxed);
    if (relaxed_load(&request->held_descriptors))
        call_drop_descriptors(request);
}

static inline void count_ended_call(const struct request *call, int error) {
    counters_record_call(call->began, error);
    struct method_counts *counts = atomic_load_explicit(&call->counts, memory_order_acquire);
    if (counts)
        method_counts_record_call(counts, call->began, error);
}

static void queue_result(struct request *request, int error) {
    mark_ended(request);
    request->error = error;
    if (request->kind == REQUEST_CALL)
        count_ended_call(request, error);
    list_append(&request->owner->mailbox.normal, &request->mail.link);
    request->owner->mailbox.result_bytes += request_result_size(request);
}

void request_end(struct request *request, int error, struct message *value, char *text) {
    struct actor *owner = request->owner;
    if (owner->ops->take_result) {
        owner->ops->take_result(request, error, value, text);
        return;
    }
    size_t charge = (value ? message_cost(value) : 0) + (text ? strlen(text) : 0);
    lock_acquire(&owner->lock);
    if (request_has_ended(request)) {
        lock_release(&owner->lock);
    } else {
        /* The request has a slot, but its value and text need room. Without that, it ends with an error. */
        enum room room = check_room(owner, charge ? ADMISSION_OVERFLOW : ADMISSION_RESERVED, charge);
        if (room == ROOM_OK) {
            request->value = value;
            request->text = text;
            request->charge = charge;
            size_t shared = value && message_has_blobs(value) ? message_shared_cost(value) : 0;
            if (shared)
                mailbox_charge_shared(&owner->mailbox, owner->account, shared);
            mailbox_charge(&owner->mailbox, owner->account, charge - shared);
        }
        queue_result(request, room == ROOM_OK ? error : room == ROOM_OVER_QUOTA ? ISO_E_LIMIT : ISO_E_FULL);
        actor_schedule_and_unlock(owner, ALL_MAIL);
        if (room == ROOM_OK)
            return;
    }
    message_free(value);
    free(text);
}

void request_end_with_copy(struct request *request, struct value value) {
    struct message *copy = message_new(value, NULL, 0);
    request_end(request, copy ? 0 : ISO_E_LIMIT, copy, NULL);
}

void request_end_with_fault(struct request *request, const struct fault *fault) {
    request_end(request, fault->code, NULL, strdup(fault->text));
}

void request_end_with_port(struct request *request, uint64_t port) {
    struct actor *owner = request->owner;
    lock_acquire(&owner->lock);
    if (!request_has_ended(request)) {
        request->port = port;
        queue_result(request, 0);
    }
    actor_schedule_and_unlock(owner, ALL_MAIL);
}

void request_abort(struct request *request, int error, const char *text) {
    struct actor *owner = request->owner;
    lock_acquire(&owner->lock);
    if (request_has_ended(request)) {
        lock_release(&owner->lock);
        return;
    }
    struct actor *callee = mark_cancelled(request);
    if (callee)
        request_retain(request);
    if (request->kind == REQUEST_CALL)
        TRACE(owner->broker, on_cancel, request, callee, error, text);
    struct broker *broker = owner->broker;
    uint64_t queued_at = port_of_queued(request);
    request->text = strdup(text);
    queue_result(request, error);
    actor_schedule_and_unlock(owner, ALL_MAIL);
    if (callee)
        request_tell_callee(request, callee);
    tell_proxy(broker, queued_at);
}

void request_expire_due(struct actor *owner, uint64_t now) {
    lock_acquire(&owner->lock);
    if (pqueue_min_key(&owner->timeouts) > now) {
        lock_release(&owner->lock);
        return;
    }
    while (pqueue_min_key(&owner->timeouts) <= now) {
        struct request *request = container_of(owner->timeouts.first, struct request, deadline);
        bool found_no_room = atomic_fetch_or(&request->state, REQUEST_TIMED_OUT) & REQUEST_BLOCKED;
        struct actor *callee = mark_cancelled(request);
        uint64_t queued_at = port_of_queued(request);
        queue_result(request, !takes_slot(request->kind) ? 0 : found_no_room ? ISO_E_FULL : ISO_E_TIMEOUT);
        if (request->kind == REQUEST_CALL)
            owner->broker->observer->on_timeout(request);
        if (callee) {
            request_retain(request);
            lock_release(&owner->lock);
            request_tell_callee(request, callee);
            lock_acquire(&owner->lock);
        } else if (queued_at) {
            lock_release(&owner->lock);
            tell_proxy(owner->broker, queued_at);
            lock_acquire(&owner->lock);
        }
    }
    actor_schedule_and_unlock(owner, ALL_MAIL);
}

static __attribute__((noinline)) void cancel(struct request *request) {
    lock_acquire(&request->owner->lock);
    bool had_ended = request_has_ended(request);
    if (had_ended)
        request->owner->mailbox.result_bytes -= request_result_size(request);
    struct actor *callee = mark_cancelled(request);
    if (!had_ended && request->kind == REQUEST_CALL && !request->was_refused) {
        TRACE(request->owner->broker, on_cancel, request, callee, ISO_E_CLOSED, NULL);
        count_ended_call(request, ISO_E_CLOSED);
    }
    uint64_t queued_at = had_ended ? 0 : port_of_queued(request);
    mark_ended(request);
    lock_release(&request->owner->lock);
    if (callee)
        request_tell_callee(request_retain(request), callee);
    tell_proxy(request->owner->broker, queued_at);
}

void request_finish(struct request *request) {
    struct actor *owner = request->owner;
    if (request->on_finish)
        request->on_finish(request);
    if (request->is_taken)
        list_remove(&request->mail.link);
    else
        cancel(request);
    if (request->stream)
        stream_drop_parts(request->stream);
    owner->bytes_to_refund += request->charge;
    if (request->value && message_has_blobs(request->value))
        owner->shared_to_refund += message_shared_cost(request->value);
    owner->awaited -= counts_as_awaited(request->kind);
    if (takes_slot(request->kind))
        slot_release(owner);
    message_free(request->value);
    free(request->text);
    request_release(request);
}

/* A job with no items, which only waits for its turn. */
struct waiting_job {
    struct deferred_job job;
    struct request *request; /* retained */
};

static void end_wait(struct deferred_job *job, struct broker *broker) {
    (void)broker;
    struct waiting_job *waiting = container_of(job, struct waiting_job, job);
    request_end(waiting->request, 0, NULL, NULL);
    request_release(waiting->request);
}

int request_after_deferred_work(struct actor *owner, struct request **out, struct fault *fault) {
    struct waiting_job *waiting = malloc(sizeof *waiting);
    int error = waiting ? request_begin_work(owner, NEVER, out, fault) : fault_no_memory(fault);
    if (error) {
        free(waiting);
        return error;
    }
    *waiting = (struct waiting_job){{.finish = end_wait}, request_retain(*out)};
    DEFINE_LIST(none);
    broker_defer(owner->broker, &waiting->job, &none);
    return 0;
}

int request_timer(struct actor *owner, uint64_t time, struct request **out, struct fault *fault) {
    *out = NULL;
    int error = request_new(owner, REQUEST_TIMER, NULL, 0, out, fault);
    if (error)
        return error;
    if (time) {
        request_begin(*out, time);
        return 0;
    }
    /* Timers that are due already must come first, even if the event loop has not got to them yet. */
    request_expire_due(owner, clock_now());
    request_end(*out, 0, NULL, NULL);
    return 0;
}

static void explain_call(const struct request *call, struct fault *fault) {
    const struct limits *limits = &call->owner->broker->limits;
    bool delivered = request_was_delivered(call);
    char callee[NAME_LIMIT + 3];
    if (call->name_size)
        snprintf(callee, sizeof callee, "\"%s\"", call->name);
    else
        snprintf(callee, sizeof callee, "port %" PRIu64, call->port);
    if (call->error == ISO_E_TIMEOUT)
        fault_format(fault, call->error, "%s did not %s within %" PRId64 " ms%s", callee,
                     !delivered             ? "get to the call"
                     : call_is_stream(call) ? "end its stream"
                                            : "answer",
                     call->timeout_ms,
                     (uint64_t)call->timeout_ms == limits->call_timeout ? " (limit call_timeout)" : "");
    else if (call->error == ISO_E_CLOSED)
        fault_format(fault, call->error, "%s went away before it %s", callee,
                     !delivered             ? "got to the call"
                     : call_is_stream(call) ? "ended its stream"
                                            : "answered");
    else if (call->error == ISO_E_FULL && delivered)
        fault_format(
            fault, call->error,
            "the reply from %s would fill the caller's mailbox to twice the limit mailbox_size (%" PRIu64
            " bytes)",
            callee, limits->mailbox_size);
    else if (call->error == ISO_E_FULL)
        fault_format(fault, call->error,
                     "%s had no room for the call within call_timeout (limit mailbox_size, %" PRIu64
                     " bytes)",
                     callee, limits->mailbox_size);
    else if (account_is_quota(call->owner->account))
        fault_format(fault, call->error,
                     "the reply from %s has no room within the limit user_memory (%" PRIu64 " bytes)", callee,
                     limits->user_memory);
    else
        fault_format(fault, call->error, "the call to %s ran out of memory", callee);
}

void request_explain(const struct request *request, struct fault *fault) {
    if (request->text)
        fault_format(fault, request->error, "%s", request->text);
    else if (request->kind == REQUEST_CALL)
        explain_call(request, fault);
    else if (request->kind == REQUEST_LOOKUP)
        fault_format(fault, request->error, "no port took the name \"%s\" within %" PRId64 " ms",
                     request->name, request->timeout_ms);
    else if (request->kind == REQUEST_WORK)
        fault_format(fault, request->error, "%s",
                     request->error == ISO_E_TIMEOUT ? "it did not end in time"
                     : request->error == ISO_E_FULL
                         ? "the result would fill the mailbox to twice the limit mailbox_size"
                         : "out of memory");
    else if (request->error == ISO_E_FULL)
        fault_format(fault, request->error,
                     "the isolate's result would fill its spawner's mailbox to twice the limit mailbox_size");
    else
        fault_format(fault, request->error, "the isolate ended without a result");
}
