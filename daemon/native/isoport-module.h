/* Native isolates: C code that isoportd loads and runs as an actor. A module links no library:
 *
 *     cc -shared -fPIC $(pkg-config --cflags isoport) -o hello.so hello.c
 *
 * Events    An isolate runs one handler at a time, to its end, on any thread. Call these functions only from
 *           a handler, with the `self` that it was given. None of them waits, or runs another handler.
 * Errors    A function returns 0 or a negative ISO_E_* code, and isom_last_error describes the error.
 * Memory    Arguments are only borrowed for the call. Any `out` may be NULL.
 * Messages  A message is one msgpack value, as `data` and `size`. NULL stands for nil.
 * Trust     A module runs inside the daemon, with all its rights. If it crashes, so does the daemon. */
#ifndef ISOPORT_MODULE_H
#define ISOPORT_MODULE_H

#include "isoport-errors.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define ISOM_API extern "C" __attribute__((visibility("default")))
#else
#define ISOM_API extern __attribute__((visibility("default")))
#endif
#define ISOM_PRINTF __attribute__((format(printf, 2, 3)))

/* This rises when the interface gains a function or a field. A daemon runs modules built for its own version
 * or an earlier one. */
#define ISOM_VERSION 4

typedef struct isom_self isom_self; /* the running isolate */
typedef uint64_t iso_port;          /* never 0 */
typedef uint64_t iso_capability;    /* never 0 */
typedef uint64_t isom_ticket;       /* an isolate's request or timer; never 0, and never reused */

/* A timeout is milliseconds, or one of these. By default a post waits until the receiver has made no
 * progress for the daemon's `send_timeout`, and a call or a lookup waits for its `call_timeout`. */
enum { ISOM_FOREVER = -1, ISOM_DEFAULT = -2 };

/* ---- Events ---- */

/* Valid, with all that it points to, until the handler returns. Later versions may add fields. */
typedef struct {
    const void *data; /* the message, the entry's argument, a reply or a callee's error data; else nil */
    size_t size;
    iso_port port;    /* the port that got the message, was called, was found, or refused a post */
    const char *name; /* the name that was used for that port, without a NUL; or NULL */
    size_t name_size;

    isom_ticket call; /* of a message, isom_await_room or isom_on_cancel: the call; 0 for a post */
    uint64_t sender;  /* of a message: the sender's handler id, or 0 for a notification from the daemon */
    int64_t uid, pid; /* the sender's; both -1 if it is on another machine */

    isom_ticket ticket; /* the isolate's own call, lookup or timer that this event is for */
    int status;         /* 0, or why that call or lookup failed, or that post was refused */
    const char *error;  /* if `status` is not 0: a description of the error */
    bool delivered;     /* of a call that has ended: false if the callee never saw it */

    uint32_t missed;      /* of a topic's message: how many just before it were dropped for lack of room */
    const void *snapshot; /* of the entry, after a live reload: what isom_snapshot saved; else NULL */
    size_t snapshot_size;

    uint64_t job;     /* the id of the job that the message is, or that this result is about; else 0 */
    uint32_t attempt; /* of a message that is a job: the attempt's number, from 1; else 0 */

    bool retained;         /* `data` is the retained value of `name`, and not a new post */
    uint64_t published_ms; /* of a retained value: the Unix time of its publish, in milliseconds; else 0 */
    uint64_t count;        /* for isom_retained and isom_clear_retained: the values so far; else 0 */

    const char *queue; /* of a job: its queue, without a NUL; else NULL. If it was captured, `name` differs */
    size_t queue_size;

    const char *method; /* of a message or a call's result: the method, without a NUL; or NULL */
    size_t method_size;
    const char
        *error_name; /* if `status` is ISO_E_FAILED: the name that the callee gave its failure, or NULL */
    bool is_part;    /* for isom_stream: `data` is a part, and the call has not ended */
} isom_event;

/* Returns 0, or an error from isom_fail, from another of these functions or from event->status. The error
 * fails event->call, if that is neither answered nor deferred. For a port that has a name, it makes a post a
 * dead letter, and never ends the isolate unless the port has ISOM_ERRORS_ARE_FATAL. Any other error is
 * uncaught. */
typedef int isom_handler(isom_self *self, const isom_event *event, void *context);

typedef struct {
    uint32_t version;
    isom_handler *entry;
} isom_module;

ISOM_API const isom_module isoport_module;

/* Once in each module: names the isolate's first handler, whose context is NULL. */
#define ISOM_MODULE(entry) const isom_module isoport_module = {ISOM_VERSION, entry}

/* ---- Errors and output ---- */

/* For `return isom_fail(self, ...)`: sets the last error, and gives ISO_E_FAILED. */
ISOM_API int isom_fail(isom_self *self, const char *format, ...) ISOM_PRINTF;
/* Does the same for a failure with a name, such as "NoSuchRoom", which the caller can test. A name that is
 * not valid gives ISO_E_INVALID instead. */
ISOM_API int isom_fail_named(isom_self *self, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Describes the last error in this event. The text is valid until the next call of an isom_ function. */
ISOM_API const char *isom_last_error(isom_self *self);
/* The code's name, such as "not_found". */
ISOM_API const char *isom_strerror(int code);
/* Prints one line, to `isoport run` or else to the daemon's log. */
ISOM_API int isom_print(isom_self *self, const char *format, ...) ISOM_PRINTF;

/* ---- Memory. It counts against the isolate's limit, and is freed when the isolate ends. ---- */

/* Returns zeroed memory, aligned as by malloc. Past the limit it returns NULL, with the error ISO_E_LIMIT. */
ISOM_API void *isom_alloc(isom_self *self, size_t size);
/* `pointer` may be NULL. The added bytes are zeroed. After a failure, the old block is unchanged. */
ISOM_API void *isom_realloc(isom_self *self, void *pointer, size_t size);
/* `pointer` may be NULL. */
ISOM_API void isom_free(isom_self *self, void *pointer);

/* ---- Ports and names ---- */

enum {
    ISOM_NO_KEEP_ALIVE = 1,   /* the isolate may exit while this port is open */
    ISOM_ERRORS_ARE_FATAL = 2 /* an error that the port's handler returns ends the isolate */
};

/* `handler` gets each of the port's messages. */
ISOM_API int isom_open(isom_self *self, isom_handler *handler, void *context, iso_port *out);
/* The label shows in listings, and may be NULL. */
ISOM_API int isom_open_with(isom_self *self, isom_handler *handler, void *context, const char *label,
                            unsigned flags, iso_port *out);
ISOM_API int isom_close(isom_self *self, iso_port port);

ISOM_API int isom_register(isom_self *self, const char *name, iso_port port);
/* `concurrency` is the most posts and calls that this member has unfinished, or 0 for no limit. */
ISOM_API int isom_join_pool(isom_self *self, const char *name, iso_port port, uint32_t concurrency);
/* In `pattern`, each * stands for any run of characters. The port first gets the matching retained values. */
ISOM_API int isom_subscribe(isom_self *self, const char *pattern, iso_port port);
/* These remove a name of any kind, or a pattern: the first from all of this isolate's ports, the second from
 * `port`. */
ISOM_API int isom_unregister(isom_self *self, const char *name);
ISOM_API int isom_leave(isom_self *self, const char *name, iso_port port);
/* This cannot wait for another node, so use isom_await_name for NAME@NODE. */
ISOM_API int isom_lookup(isom_self *self, const char *name, iso_port *out);
/* `handler` gets the port as soon as one holds the name, or else the status ISO_E_TIMEOUT. */
ISOM_API int isom_await_name(isom_self *self, const char *name, int timeout_ms, isom_handler *handler,
                             void *context, isom_ticket *out);

/* `listener`, a port of this isolate's, gets {"closed": port, "reason": text} once, when `port` closes. */
ISOM_API int isom_watch(isom_self *self, iso_port port, iso_port listener);
ISOM_API int isom_unwatch(isom_self *self, iso_port port, iso_port listener);

/* A port or a capability as a msgpack value: a message by itself, or a part of one. The unpackers read the
 * value at the start of `data`, and give 0 if it is of another type. */
enum { ISOM_PACKED_SIZE = 10 };
ISOM_API void isom_pack_port(iso_port port, uint8_t packed[ISOM_PACKED_SIZE]);
ISOM_API void isom_pack_capability(iso_capability capability, uint8_t packed[ISOM_PACKED_SIZE]);
ISOM_API iso_port isom_unpack_port(const void *data, size_t size);
ISOM_API iso_capability isom_unpack_capability(const void *data, size_t size);

/* ---- Services ----
 * A service is a port with an interface. The daemon refuses a message that does not match the interface, so a
 * method's handler gets a map with every required param, each of its declared type, and with no null param.
 */

typedef struct {
    const char *name;
    const char *type; /* such as "string", or "integer?" for an optional param */
} isom_param;

/* Only `name` and `handler` are required. */
typedef struct {
    const char *name;
    isom_handler *handler;
    const char *description;
    const isom_param *params;  /* up to one whose name is NULL */
    const char *returns;       /* a type */
    const char *const *errors; /* the names of its failures, up to a NULL */
    bool streams;              /* its handler may call isom_emit */
} isom_method;

/* Make one with ISOM_SERVICE, from an array of methods. `description` may be NULL. */
typedef struct {
    size_t size;
    const char *description;
    const isom_method *methods;
    size_t method_count;
} isom_service;
#define ISOM_SERVICE(description, methods) \
    { sizeof(isom_service), (description), (methods), sizeof(methods) / sizeof *(methods) }

/* Opens a port for the service, and registers it. Each handler gets `context`. isom_close ends the service.
 */
ISOM_API int isom_serve(isom_self *self, const char *name, const isom_service *service, void *context,
                        iso_port *out);
/* Does the same, but joins the pool `name`. `concurrency` is as for isom_join_pool. */
ISOM_API int isom_serve_pool(isom_self *self, const char *name, const isom_service *service, void *context,
                             uint32_t concurrency, iso_port *out);

/* The msgpack value under a key of the event's data, or NULL if that is absent or nil, or if the data is no
 * map. `size` may be NULL. */
ISOM_API const void *isom_param_data(const isom_event *event, const char *name, size_t *size);

/* These give ISO_E_NOT_FOUND for a param that is absent, and ISO_E_INVALID for another type or an integer
 * above INT64_MAX. They then leave `*out` as it was, so it can hold a default. */
ISOM_API int isom_param_boolean(const isom_event *event, const char *name, bool *out);
ISOM_API int isom_param_integer(const isom_event *event, const char *name, int64_t *out);
ISOM_API int isom_param_number(const isom_event *event, const char *name, double *out);
ISOM_API int isom_param_port(const isom_event *event, const char *name, iso_port *out);
ISOM_API int isom_param_descriptor(const isom_event *event, const char *name, int *out);
/* For a string or bytes. It points into the event, and no NUL follows. */
ISOM_API int isom_param_string(const isom_event *event, const char *name, const char **out, size_t *size);

/* ---- Descriptors ----
 * A post, a call, an answer or a part may hold file descriptors. Sending duplicates them, so the module still
 * closes its own. One that it receives is the daemon's, and is open until the handler returns: dup(2) it to
 * keep it, and never close it. The unpacker gives -1 for a value of another type. */
ISOM_API void isom_pack_descriptor(int descriptor, uint8_t packed[ISOM_PACKED_SIZE]);
ISOM_API int isom_unpack_descriptor(const void *data, size_t size);
/* Does the same for an ext that a decoder such as msgpack-c has taken apart. */
ISOM_API int isom_descriptor_from_ext(int type, const void *bytes, size_t size);

/* Returns a sealed memfd with a copy of the bytes, which the module closes, or an error code. */
ISOM_API int isom_sealed_make(isom_self *self, const void *data, size_t size);
/* Maps a sealed memfd for reading, until isom_sealed_unmap. Any other descriptor is ISO_E_INVALID. */
ISOM_API int isom_sealed_map(isom_self *self, int descriptor, const void **data, size_t *size);
ISOM_API void isom_sealed_unmap(const void *data, size_t size);

/* ---- Sending ----
 * A post, call or print that finds a full mailbox is set aside, in order, and 0 is returned. Once the event
 * is over, the isolate waits until each is accepted or refused. When `mailbox_size` bytes are set aside,
 * further ones that find no room fail with ISO_E_FULL. */

/* A message goes to `name` if that is not NULL, and otherwise to `port`. */
typedef struct {
    iso_port port;
    const char *name;
} isom_address;

static inline isom_address isom_to(iso_port port) {
    isom_address address = {port, NULL};
    return address;
}

static inline isom_address isom_named(const char *name) {
    isom_address address = {0, name};
    return address;
}

enum {
    ISOM_OPTIONAL = 1, /* a post to an absent name succeeds */
    ISOM_PUBLISH = 2,  /* posts to the subscribers of the name and of matching patterns, if there are any */
    ISOM_RETAIN = 4    /* publishes, and keeps the message as the name's current value */
};

ISOM_API int isom_post(isom_self *self, isom_address to, const void *data, size_t size);
/* Waits `timeout_ms` for room; with 0 it is never set aside. If the post becomes a dead letter, `bounce`,
 * a port of this isolate's or 0 for none, gets {"to": port, "reason": code, "message": value}, with
 * "delivered": false if the receiver certainly never saw the post. */
ISOM_API int isom_post_with(isom_self *self, isom_address to, const void *data, size_t size, unsigned flags,
                            int timeout_ms, iso_port bounce);
/* `handler` runs for each post that was set aside and then refused. The daemon counts those in any case. */
ISOM_API void isom_on_refused(isom_self *self, isom_handler *handler, void *context);

/* Unless this fails or the call is cancelled, `handler` gets the reply or the error exactly once. */
ISOM_API int isom_call(isom_self *self, isom_address to, const void *data, size_t size, int timeout_ms,
                       isom_handler *handler, void *context, isom_ticket *out);

/* These do what isom_post, isom_post_with and isom_call do, for a method. The message is a map of its params,
 * or NULL for none. */
ISOM_API int isom_post_method(isom_self *self, isom_address to, const char *method, const void *data,
                              size_t size);
ISOM_API int isom_post_method_with(isom_self *self, isom_address to, const char *method, const void *data,
                                   size_t size, unsigned flags, int timeout_ms, iso_port bounce);
ISOM_API int isom_call_method(isom_self *self, isom_address to, const char *method, const void *data,
                              size_t size, int timeout_ms, isom_handler *handler, void *context,
                              isom_ticket *out);

/* `handler` gets the interface as a map, or nil for a port without one. */
ISOM_API int isom_describe(isom_self *self, isom_address to, int timeout_ms, isom_handler *handler,
                           void *context, isom_ticket *out);

/* ---- Reading a stream ---- */

/* Makes a call that takes parts. `handler` runs for each part, with event->is_part, and then once as for
 * isom_call. `method` is NULL for a port without an interface. With ISOM_DEFAULT, a stream has no timeout. */
ISOM_API int isom_stream(isom_self *self, isom_address to, const char *method, const void *data, size_t size,
                         int timeout_ms, isom_handler *handler, void *context, isom_ticket *out);
/* While a stream is held its handler does not run, and its emitter has to wait once 1 MiB is unread. */
ISOM_API int isom_hold_stream(isom_self *self, isom_ticket stream);
ISOM_API int isom_resume_stream(isom_self *self, isom_ticket stream);

/* ---- Answering. With a `call` of 0, as for a post, these do nothing. ---- */

/* If the value is invalid, the call stays open. A call that is neither answered nor deferred
 * gets nil when its handler returns 0. */
ISOM_API int isom_reply(isom_self *self, isom_ticket call, const void *data, size_t size);
/* The caller gets ISO_E_FAILED with `text`, and with `data` unless that is NULL. */
ISOM_API int isom_reply_error(isom_self *self, isom_ticket call, const char *text, const void *data,
                              size_t size);
/* Does the same for a failure with a name. */
ISOM_API int isom_reply_error_named(isom_self *self, isom_ticket call, const char *name, const char *text,
                                    const void *data, size_t size);
/* Keeps this event's call open, for a later event to answer. */
ISOM_API int isom_defer(isom_self *self, isom_ticket call);

/* Later versions may add fields. */
typedef struct {
    int64_t uid, gid; /* `gid` is -1 if the daemon's user namespace does not map it */
    const int64_t *groups;
    size_t group_count;
} isom_credentials;

/* Says who made a call that is not answered yet. One isom_free frees all of the result. ISO_E_INVALID for a
 * post, a job, or a caller on another machine. */
ISOM_API int isom_caller(isom_self *self, isom_ticket call, isom_credentials **out);

/* ---- Emitting, and cancellation. `call` is this event's call, or a deferred one. ---- */

/* Sends a part to the caller, or sets a job's progress. After ISO_E_FULL the part has not been sent: emit it
 * again from isom_await_room. ISO_E_CLOSED means that the call is cancelled, and a handler may return that.
 */
ISOM_API int isom_emit(isom_self *self, isom_ticket call, const void *data, size_t size);
/* Defers the call. `handler` runs once, with the call as event->call, when it is worth emitting again, or
 * with the status ISO_E_CLOSED when the call is cancelled or answered. If there is room already, it runs
 * after the queued messages. It ends the call as a port's handler does, unless it defers it or awaits room
 * again. */
ISOM_API int isom_await_room(isom_self *self, isom_ticket call, isom_handler *handler, void *context,
                             isom_ticket *out);
/* Defers the call. If it is cancelled, `handler` runs once, with the call as event->call and the status
 * ISO_E_CLOSED. It never runs once the call is answered. Its return ends the call, unless it defers it. */
ISOM_API int isom_on_cancel(isom_self *self, isom_ticket call, isom_handler *handler, void *context,
                            isom_ticket *out);
/* Whether nobody waits for the answer any more. It is false for a post. Answer a deferred call even so. */
ISOM_API bool isom_is_cancelled(isom_self *self, isom_ticket call);

/* ---- Retained values ----
 * `pattern` may be a name. In the last event of each request, event->name is NULL, event->count is the number
 * of values, and event->status is 0 or the error that has cut the request short. */

/* `handler` runs for each matching value, in the order of their names, and then once more. */
ISOM_API int isom_retained(isom_self *self, const char *pattern, isom_handler *handler, void *context,
                           isom_ticket *out);
/* `handler` runs once, when the matching values are gone. Cancelling the ticket may leave some of them. */
ISOM_API int isom_clear_retained(isom_self *self, const char *pattern, isom_handler *handler, void *context,
                                 isom_ticket *out);

/* ---- Queues ----
 * A worker joins a queue with isom_join_pool, and gets each job as a call. A reply completes the job, and so
 * does a handler that returns 0 without answering or deferring. An error fails the attempt.
 *
 * Unless one of these functions fails or its ticket is cancelled, `handler` runs exactly once, with
 * event->status 0 or an error. Cancelling the ticket does not undo the request. */

/* Adds a job to the queue `name`, which may be NAME@NODE. `handler` gets the id as event->job once the job is
 * on disk. With a `key` that is not NULL, a repeat gets the first job's id. */
ISOM_API int isom_enqueue(isom_self *self, const char *name, const void *data, size_t size, const char *key,
                          int64_t delay_ms, isom_handler *handler, void *context, isom_ticket *out);
/* `handler` gets the result of a job of this node as event->data, or ISO_E_FAILED if the job has failed or
 * was cancelled. ISOM_DEFAULT waits for ever. */
ISOM_API int isom_wait_job(isom_self *self, uint64_t job, int timeout_ms, isom_handler *handler,
                           void *context, isom_ticket *out);
/* Cancels a job of this node. `handler` runs once that is on disk. */
ISOM_API int isom_cancel_job(isom_self *self, uint64_t job, isom_handler *handler, void *context,
                             isom_ticket *out);

/* ---- Timers ---- */

/* With a delay of 0 or less, it fires after the messages that are queued already. */
ISOM_API int isom_timer(isom_self *self, int64_t delay_ms, isom_handler *handler, void *context,
                        isom_ticket *out);
/* The period is 1 or more. It does not drift, and skips the ticks that it has missed. */
ISOM_API int isom_periodic(isom_self *self, int64_t period_ms, isom_handler *handler, void *context,
                           isom_ticket *out);
/* The handler of this ticket will not run again. A call or a stream is cancelled, so its callee can stop.
 * Returns false if no run was to come. */
ISOM_API bool isom_cancel(isom_self *self, isom_ticket ticket);

/* ---- Sharing the workers. Nothing interrupts a handler. ---- */

/* Whether a long job should return now, and go on from a timer of 0: its time slice is over, a send was set
 * aside, or the isolate has ended. Cheap enough to ask for each message. */
ISOM_API bool isom_should_yield(isom_self *self);
/* Whether the isolate has been killed or has called isom_exit. If so, no other handler will run. */
ISOM_API bool isom_has_ended(isom_self *self);
/* Announces that the rest of this event may block, so that another thread takes over the daemon's work. */
ISOM_API void isom_will_block(isom_self *self);

/* ---- Ending. An isolate also exits when it has no port, call, lookup or timer left. ---- */

/* Ends the isolate once this handler has returned, and nothing is set aside. */
ISOM_API void isom_exit(isom_self *self);
/* After a stop, once the queued messages are handled, the remaining calls, lookups and timers are cancelled
 * and `handler` runs. The isolate ends when the calls and timers that `handler` starts have ended. */
ISOM_API void isom_on_stop(isom_self *self, isom_handler *handler, void *context);
/* `handler` runs before a live reload, and may call isom_snapshot. If it fails, the reload is cancelled. */
ISOM_API void isom_on_reload(isom_self *self, isom_handler *handler, void *context);
/* Saves a message for the new code's entry. Only the handler from isom_on_reload may call this. */
ISOM_API int isom_snapshot(isom_self *self, const void *data, size_t size);
/* `cleanup` runs last, however the isolate ends, to close what it holds. It may call none of these functions,
 * but the isolate's memory is still there. */
ISOM_API void isom_on_cleanup(isom_self *self, void (*cleanup)(void *context), void *context);

/* ---- Spawning and control ---- */

/* Plain data: copy it, or build one from parts that came in a message. A request with a wrong capability, or
 * to an isolate that is gone, is ignored. */
typedef struct {
    uint64_t id;
    iso_port control_port;
    iso_capability pause_capability, terminate_capability;
} isom_isolate;

enum {
    ISOM_SPAWN_PAUSED = 1,           /* starts paused, with its pause capability as the token */
    ISOM_SPAWN_ERRORS_NOT_FATAL = 2, /* outlives its uncaught errors */
    ISOM_SPAWN_LINKED = 4            /* ends when this isolate does */
};

/* Start from ISOM_SPAWN_OPTIONS_INIT, whose `size` lets later versions add fields. */
typedef struct {
    size_t size;
    const char *name;  /* for listings and the log; NULL for this isolate's name */
    uint64_t memory;   /* its limit in bytes; this isolate's limit is the default (0) and the maximum */
    iso_port on_exit;  /* gets nil when it has ended */
    iso_port on_error; /* gets [error, traceback] for each uncaught error */
    unsigned flags;    /* ISOM_SPAWN_* */
} isom_spawn_options;
#define ISOM_SPAWN_OPTIONS_INIT \
    { sizeof(isom_spawn_options), NULL, 0, 0, 0, 0 }

/* Starts an isolate at `entry`, a function of this module, with the message as its argument and NULL as its
 * context. `options` may be NULL. */
ISOM_API int isom_spawn(isom_self *self, isom_handler *entry, const void *data, size_t size,
                        const isom_spawn_options *options, isom_isolate *out);
ISOM_API isom_isolate isom_current(isom_self *self);
/* Returns a new, unguessable capability, for example to use as a pause token. */
ISOM_API iso_capability isom_capability(isom_self *self);

typedef enum { ISOM_BEFORE_NEXT_EVENT, ISOM_IMMEDIATE } isom_priority;

/* An isolate is paused while it holds any token. isom_resume with a token of 0 removes every token. */
ISOM_API int isom_pause(isom_self *self, const isom_isolate *isolate, iso_capability token);
ISOM_API int isom_resume(isom_self *self, const isom_isolate *isolate, iso_capability token);
ISOM_API int isom_kill(isom_self *self, const isom_isolate *isolate, isom_priority priority);
ISOM_API int isom_stop(isom_self *self, const isom_isolate *isolate);
ISOM_API int isom_set_errors_fatal(isom_self *self, const isom_isolate *isolate, bool fatal);

/* `listener` may be anyone's port. A ping or an exit sends it the message that is given as `data`. */
ISOM_API int isom_ping(isom_self *self, const isom_isolate *isolate, iso_port listener, const void *data,
                       size_t size, isom_priority priority);
ISOM_API int isom_add_exit_listener(isom_self *self, const isom_isolate *isolate, iso_port listener,
                                    const void *data, size_t size);
ISOM_API int isom_remove_exit_listener(isom_self *self, const isom_isolate *isolate, iso_port listener);
ISOM_API int isom_add_error_listener(isom_self *self, const isom_isolate *isolate, iso_port listener);
ISOM_API int isom_remove_error_listener(isom_self *self, const isom_isolate *isolate, iso_port listener);

#endif
