/* A native isolate, and the event that a thread is running for it. All of it is the runner's. */
#pragma once

#include "daemon/isolate/isolate.h"
#include "daemon/native/isoport-module.h"
#include "proto/validate.h"

struct callback {
    isom_handler *function;
    void *context;
};

struct isom_self {
    struct isolate *isolate;
    struct module *module;
    isom_handler *entry;
    struct callback on_stop, on_reload, on_refused;
    void (*cleanup)(void *context);
    void *cleanup_context;
    struct list blocks; /* from isom_alloc */
    struct table tickets;
    isom_ticket last_ticket;
    size_t set_aside_bytes;
    char *held_error;    /* an uncaught one, which must not overtake what is set aside */
    uint32_t owed_calls; /* tickets with `is_owed` */
    bool is_exiting;
};

/* Only one event runs on a thread at a time, so an idle isolate need not have room for this. */
struct running {
    struct message *message; /* NULL unless the event is one */
    isom_ticket call;
    /* It is a message, or follows from one through calls: a stop or a reload waits for the calls it makes. */
    bool is_owed;
    struct buffer *snapshot; /* NULL unless the event is the reload hook */
    struct fault fault;      /* the last error */
};

extern _Thread_local struct running running;

static inline struct actor *self_handler(const isom_self *self) {
    return &self->isolate->actor;
}

/* What a module passed as a message. Unchecked, it could forge a blob. */
static inline int accept_value(const void *data, size_t size, struct value *out) {
    *out = data ? value_of(data, size) : VALUE_NIL;
    return data ? validate_message(data, size, &running.fault) : 0;
}

#define refuse_argument(...) fault_set(&running.fault, ISO_E_INVALID, __VA_ARGS__)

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
               "timeouts go to core as they are");
