/* The state of a native isolate, and of the event that a thread runs for it. Only its runner uses either. */
#pragma once

#include "daemon/isolate/isolate.h"
#include "daemon/native/descriptors.h"
#include "daemon/native/isoport-module.h"
#include "proto/validate.h"

struct callback {
    isom_handler *function;
    void *context;
};

struct isom_self {
    struct isolate *isolate;
    struct native_module *module;
    isom_handler *entry;
    struct callback on_stop, on_reload, on_refused;
    void (*cleanup)(void *context);
    void *cleanup_context;
    struct list allocations; /* from isom_alloc */
    struct table tickets;
    isom_ticket last_ticket;
    size_t blocked_bytes;   /* of its blocked sends, which the module's interface calls "set aside" */
    char *pending_error;    /* an uncaught error, to be reported once no send is blocked */
    uint32_t message_calls; /* how many of its tickets have `serves_message` */
    bool pending_error_is_fatal, pending_error_has_reached_caller; /* as in struct uncaught_error */
    bool is_exiting;
};

/* A thread runs one event at a time, so this is thread-local and takes no space in an idle isolate. */
struct event_state {
    struct message *message;  /* NULL unless the event is a message */
    isom_ticket call;         /* the number of that message's call, or 0 */
    isom_ticket resumed_call; /* a deferred call that ends with this event, or 0 */
    bool errors_are_fatal;    /* if it is a message: the option of its port, which the handler may close */
    /* The event is a message, or the result of a call that such an event made. A stop or a reload waits for
     * the calls that it makes. */
    bool serves_message;
    struct buffer *snapshot;               /* NULL unless the event is the reload hook */
    struct fault fault;                    /* the last error */
    char error_name[IDENTIFIER_LIMIT + 1]; /* its name or "", if its code is ISO_E_FAILED */
    struct broker *broker;
    struct value imported; /* the latest value with descriptors that the module gave; it owns them */
};

extern _Thread_local struct event_state this_event;

static inline struct actor *self_actor(const isom_self *self) {
    return &self->isolate->actor;
}

/* Validates a message from a module. Otherwise the module could forge a pointer to a blob (actor/value.h). */
static inline int check_value(const void *data, size_t size, struct value *out) {
    *out = data ? value_of(data, size) : VALUE_NIL;
    return data ? validate_message(data, size, &this_event.fault) : 0;
}

/* Does the same for a post, a call, an answer or a part, which may hold descriptors. */
static inline int check_message(const void *data, size_t size, struct value *out) {
    struct fault fault;
    *out = data ? value_of(data, size) : VALUE_NIL;
    return data && validate_message(data, size, &fault) ? descriptors_import(out) : 0;
}

#define refuse_argument(...) fault_set(&this_event.fault, ISO_E_INVALID, __VA_ARGS__)

static inline int check_handler(isom_handler *handler) {
    return handler ? 0 : refuse_argument("the handler is NULL");
}

static inline int check_flags(unsigned flags, unsigned known) {
    return flags & ~known ? refuse_argument("the flags 0x%x are not for this function", flags & ~known) : 0;
}

static inline int check_timeout(int timeout_ms) {
    if (timeout_ms >= ISOM_DEFAULT)
        return 0;
    return refuse_argument("a timeout is milliseconds, ISOM_FOREVER or ISOM_DEFAULT, not %d", timeout_ms);
}

_Static_assert((int)ISOM_FOREVER == TIMEOUT_FOREVER && (int)ISOM_DEFAULT == TIMEOUT_DEFAULT,
               "timeouts go to the lower layers unchanged");
