/* libisoport: own ports, post, publish, call, serve, enqueue and spawn through an isoportd on this machine.
 *
 * Errors    A function returns 0 or a negative ISO_E_* code, and iso_last_error gives its full text.
 * Threads   One thread uses a client at a time. Any thread may read, finish, fail or free a message.
 * Memory    Arguments are only borrowed for the call. Give an `iso_message **` result to iso_message_free,
 *           and a `char **` or `void **` result to free. After a failure each is NULL.
 * Messages  A message is one msgpack value. The _json functions take and give NUL-terminated JSON instead.
 * Process   The library starts no thread, installs no signal handler, raises no SIGPIPE and prints nothing.
 *           A signal does not end a wait. In a forked child, an inherited client can only be freed. */
#ifndef ISOPORT_H
#define ISOPORT_H

#include "isoport-errors.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ISO_EXPORT __attribute__((visibility("default")))

typedef struct iso_client iso_client;
typedef struct iso_message iso_message;
typedef uint64_t iso_port;       /* never 0 */
typedef uint64_t iso_capability; /* never 0 */
typedef uint64_t iso_ticket;     /* identifies a call or request in flight; never 0 */
typedef uint64_t iso_job;        /* identifies a job of a queue; never 0, below 2^53, and never used again */

/* A timeout is milliseconds, or one of these. By default a post or a flush waits until the receiver has made
 * no progress for the daemon's `send_timeout`, a call or a request for its `call_timeout`, a lookup not at
 * all, and a receive for ever. */
enum { ISO_FOREVER = -1, ISO_DEFAULT = -2 };

/* The library's version, such as "0.1.0". */
ISO_EXPORT const char *iso_version(void);

/* ---- Errors ---- */

/* The code's name, such as "not_found". */
ISO_EXPORT const char *iso_strerror(int code);

/* The text of the client's last error, valid until the client's next use. With NULL, the text of this
 * thread's last error in a function that takes no client: iso_connect, or a conversion. The text is UTF-8,
 * and may hold a peer's control characters. */
ISO_EXPORT const char *iso_last_error(const iso_client *client);

/* The msgpack value that the callee sent with the last error, or NULL. Valid until the client's next use. */
ISO_EXPORT const void *iso_last_error_data(const iso_client *client, size_t *size);

/* The name that the callee gave the last error, or NULL. Valid until the client's next use. */
ISO_EXPORT const char *iso_last_error_name(const iso_client *client);

/* After a failed call, returns false if the callee certainly never saw the call, so that a retry is safe. */
ISO_EXPORT bool iso_last_error_delivered(const iso_client *client);

/* ---- Connecting ---- */

enum {
    ISO_RECONNECT = 1, /* see "Reconnecting" below */
    /* Once the daemon refuses a post, it refuses all later ones with ISO_E_CLOSED, so those that it accepts
     * are the first that were sent. While a post waits for room, so does all else that this client sends, and
     * the timeouts of later posts have not started. Flush before disconnecting, which would refuse them. */
    ISO_STOP_AT_REFUSAL = 2,
    ISO_READ_AHEAD = 4,        /* the program receives calls before it starts them: see iso_report_start */
    ISO_ACCEPT_DESCRIPTORS = 8 /* see "Descriptors" below */
};

/* Start from ISO_OPTIONS_INIT. Its `size` lets later versions add fields. */
typedef struct {
    size_t size;
    const char *socket_path; /* NULL: $ISOPORT_SOCKET, or else the user's daemon and then the system's */
    const char *name;        /* for listings and the log; NULL: the program's name */
    uint64_t flags;          /* any of the flags above, but not both ISO_RECONNECT and ISO_STOP_AT_REFUSAL */
    int64_t wait_ms;         /* how long to wait for a daemon that is not there yet, or ISO_FOREVER */
} iso_options;
#define ISO_OPTIONS_INIT \
    { sizeof(iso_options), NULL, NULL, 0, 0 }

/* `options` may be NULL. ISO_E_DISCONNECTED if there is no daemon, even after `wait_ms`; ISO_E_DENIED if it
 * does not admit this user; ISO_E_TIMEOUT if it does not answer; ISO_E_INVALID for a bad path. See
 * iso_last_error(NULL). */
ISO_EXPORT int iso_connect(iso_client **out, const iso_options *options);

/* Sends buffered posts, closes the ports as iso_close does, and frees `client`, which may be NULL. Messages
 * stay valid, but a post that the program has received and not finished becomes a dead letter, and such a
 * job's attempt fails. */
ISO_EXPORT void iso_disconnect(iso_client *client);

/* The library allocates this struct, and later versions may add fields. */
typedef struct {
    uint64_t id;                                 /* as in iso_sender; 0 while reconnecting */
    const char *socket_path;                     /* where the daemon was found */
    uint64_t message_size, mailbox_size, window; /* the daemon's limits, in bytes */
    int send_timeout_ms, call_timeout_ms;        /* the daemon's defaults */
} iso_connection_info;

/* What the daemon reported when the client last connected. Valid until iso_disconnect. */
ISO_EXPORT const iso_connection_info *iso_connection(const iso_client *client);

/* Returns 0 unless the library has noticed a lost connection; it makes no system call. Otherwise returns the
 * daemon's refusal of the latest reconnect attempt, such as ISO_E_DENIED, or ISO_E_DISCONNECTED. */
ISO_EXPORT int iso_connection_status(iso_client *client);

/* ---- Ports and names ---- */

ISO_EXPORT int iso_open(iso_client *client, iso_port *out);
/* The label shows in listings. */
ISO_EXPORT int iso_open_labelled(iso_client *client, const char *label, iso_port *out);
/* The port's messages that have not been received yet go back to their pool, or else become dead letters.
 * The posts that have been received can still be finished. */
ISO_EXPORT int iso_close(iso_client *client, iso_port port);

/* These four return ISO_E_EXISTS if the name is of another kind, or if the port has the name already. */
ISO_EXPORT int iso_register(iso_client *client, const char *name, iso_port port);
/* In a pool, each message goes to the member with the least work. The port gets at most `concurrency`
 * unfinished posts and unanswered calls; 0 is no limit. This also makes the port a worker of a queue, for
 * which 0 means 1. */
ISO_EXPORT int iso_join_pool(iso_client *client, const char *name, iso_port port, unsigned concurrency);
/* Subscribes to a topic's name, or to a pattern, in which `*` stands for any run of characters. The port gets
 * the retained values that match, and then each matching post, unless its mailbox is full: see
 * iso_message_missed. It gets one copy, however many of its subscriptions match. */
ISO_EXPORT int iso_subscribe(iso_client *client, const char *pattern, iso_port port);
/* With ISO_REPORT_MISSES, misses that no later post has told of come in a post of their own, once there is
 * room. Its sender's id is 0, its value is nil, and its name is the subscription's name or pattern. */
enum { ISO_REPORT_MISSES = 1 };
ISO_EXPORT int iso_subscribe_with(iso_client *client, const char *pattern, iso_port port, unsigned flags);

/* These two also take a pattern, exactly as it was subscribed to. */
ISO_EXPORT int iso_unregister(iso_client *client, const char *name);
/* Takes one port out of a pool or a topic. Messages that were sent to the port already still arrive. */
ISO_EXPORT int iso_leave(iso_client *client, const char *name, iso_port port);

/* Finds a name's port. If there is none, returns ISO_E_NOT_FOUND for a `wait_ms` of 0, or ISO_E_TIMEOUT. */
ISO_EXPORT int iso_lookup(iso_client *client, const char *name, int wait_ms, iso_port *out);

/* `listener`, a port of this client's, gets {"closed": port, "reason": text} once, when `port` closes. */
ISO_EXPORT int iso_watch(iso_client *client, iso_port port, iso_port listener);
ISO_EXPORT int iso_unwatch(iso_client *client, iso_port port, iso_port listener);

/* Where to send: the name if it is not NULL, and otherwise the port. The name is not copied. */
typedef struct {
    iso_port port;
    const char *name;
} iso_address;

ISO_EXPORT iso_address iso_to(iso_port port);
ISO_EXPORT iso_address iso_named(const char *name);

/* ---- Posting ---- */

enum {
    ISO_MORE = 1,     /* the post may be buffered until a send without this flag, a flush or a wait */
    ISO_CONFIRM = 2,  /* waits until the daemon accepts or refuses the post, and returns which */
    ISO_NOWAIT = 4,   /* never waits for room in the receiver's mailbox */
    ISO_OPTIONAL = 8, /* a post to an absent name succeeds */
    ISO_PUBLISH =
        16, /* the name is a topic, which may have no subscriber; matching patterns get the post too */
    ISO_RETAIN = 32 /* publishes, and keeps the message as the name's current value */
};

/* Without ISO_CONFIRM, 0 means only that the post was sent or buffered, and iso_flush reports a refusal.
 * ISO_E_TOO_LARGE and ISO_E_FULL mean that the post will not arrive. But if a queue could not capture a
 * publish, live subscribers have it, and the error's text says so. */
ISO_EXPORT int iso_post(iso_client *client, iso_address to, const void *msgpack, size_t size, unsigned flags);
ISO_EXPORT int iso_post_json(iso_client *client, iso_address to, const char *json, unsigned flags);

/* Like iso_post, but waits up to `timeout_ms` for room. If the post becomes a dead letter, `bounce`, a port
 * of this client's or 0 for none, gets {"to": port, "reason": code, "message": value}, with "delivered":
 * false if the receiver certainly never saw the post. */
ISO_EXPORT int iso_post_with(iso_client *client, iso_address to, const void *msgpack, size_t size,
                             unsigned flags, int timeout_ms, iso_port bounce);

/* Waits until every earlier post is accepted or refused. Returns the first refusal that neither iso_post nor
 * an earlier flush has returned. Further refusals up to this point are only counted, in iso_posts. */
ISO_EXPORT int iso_flush(iso_client *client, int timeout_ms);

/* Counts since iso_connect. They lag behind the daemon until a flush, and omit posts that failed before they
 * were sent. The library allocates this struct, and later versions may add fields. */
typedef struct {
    uint64_t sent, accepted, refused;
    /* The post, counting from 1, that iso_flush reports next or last reported; or 0. */
    uint64_t first_refused;
    uint64_t unconfirmed; /* in flight when a connection was lost, so they may not have arrived */
} iso_post_counts;

/* Makes no system call. Valid until iso_disconnect, and kept up to date. */
ISO_EXPORT const iso_post_counts *iso_posts(const iso_client *client);

/* ---- Retained values ----
 * A subscription gets them as messages. These functions reach them without one, in the order of their names.
 */

/* Gets one value, which has a name and iso_message_published_ms. The message is valid only during the call,
 * and must not be freed. The visitor may use the client. Any result but 0 ends the walk, which returns it. */
typedef int iso_retained_visitor(const iso_message *value, void *context);

/* Visits each retained value that matches a name or a pattern, and that this user may subscribe to. */
ISO_EXPORT int iso_read_retained(iso_client *client, const char *pattern, iso_retained_visitor *visit,
                                 void *context);

/* Clears each matching value whose name this user may send to, and visits those that it may also read.
 * `cleared` gets their number, also after a failure. It and `visit` may be NULL. ISO_E_DENIED comes last, if
 * values remain that the user may read but not clear. */
ISO_EXPORT int iso_clear_retained(iso_client *client, const char *pattern, iso_retained_visitor *visit,
                                  void *context, uint64_t *cleared);

/* ---- Calling ---- */

/* Waits for the reply, and keeps what else arrives for iso_receive. `reply` may be NULL.
 * ISO_E_FAILED is the callee's own error; every other code comes from the daemon or the library. */
ISO_EXPORT int iso_call(iso_client *client, iso_address to, const void *msgpack, size_t size, int timeout_ms,
                        iso_message **reply);
ISO_EXPORT int iso_call_json(iso_client *client, iso_address to, const char *json, int timeout_ms,
                             char **reply);

/* With this flag a call takes parts: see "Reading a stream". With ISO_DEFAULT, it has `call_timeout` only
 * until the daemon knows that the call is a stream. */
enum { ISO_STREAM = 64 };

/* Starts a call without waiting; `flags` may have ISO_MORE and ISO_STREAM. Unless the connection is lost for
 * good, the result comes exactly once: from iso_wait, or as an ISO_RESULT message from iso_receive, whichever
 * is first. */
ISO_EXPORT int iso_call_start(iso_client *client, iso_address to, const void *msgpack, size_t size,
                              unsigned flags, int timeout_ms, iso_ticket *out);

/* Waits for the result of one call or request in flight, and returns as iso_call does. For a stream, it
 * discards the parts that the program has not taken. */
ISO_EXPORT int iso_wait(iso_client *client, iso_ticket ticket, iso_message **reply);

/* Cancels a call in flight, and does nothing to one that has ended. The parts that were on their way still
 * come, and then the result, which is ISO_E_CLOSED unless the callee had answered. So follow this with
 * iso_wait, unless the program receives its results. */
ISO_EXPORT int iso_cancel(iso_client *client, iso_ticket ticket);

/* ---- Calling a service ----
 * These are the functions above, with the name of a method. `params` is a map, or NULL for none. With NULL
 * for `method`, they send a plain message. */

ISO_EXPORT int iso_call_method(iso_client *client, iso_address to, const char *method, const void *params,
                               size_t size, int timeout_ms, iso_message **reply);
ISO_EXPORT int iso_call_method_json(iso_client *client, iso_address to, const char *method,
                                    const char *params, int timeout_ms, char **reply);
ISO_EXPORT int iso_call_method_start(iso_client *client, iso_address to, const char *method,
                                     const void *params, size_t size, unsigned flags, int timeout_ms,
                                     iso_ticket *out);
ISO_EXPORT int iso_post_method(iso_client *client, iso_address to, const char *method, const void *params,
                               size_t size, unsigned flags);
ISO_EXPORT int iso_post_method_json(iso_client *client, iso_address to, const char *method,
                                    const char *params, unsigned flags);
ISO_EXPORT int iso_post_method_with(iso_client *client, iso_address to, const char *method,
                                    const void *params, size_t size, unsigned flags, int timeout_ms,
                                    iso_port bounce);

/* Gives a service's interface, or nil for a port that has none. It may wait for the name, as a call does. */
ISO_EXPORT int iso_describe(iso_client *client, iso_address to, int timeout_ms, iso_message **out);
ISO_EXPORT int iso_describe_json(iso_client *client, iso_address to, int timeout_ms, char **out);

/* ---- Reading a stream ----
 * A stream's parts come in order, and then its result. Each comes once: from iso_stream_next, or from
 * iso_receive as an ISO_PART or ISO_RESULT message, whichever is first. The callee waits while the program
 * leaves 1 MiB of parts untaken. */

/* Starts a call that takes parts. `method` and `params` may be NULL. The timeout is for the whole stream, and
 * by default there is none. */
ISO_EXPORT int iso_stream(iso_client *client, iso_address to, const char *method, const void *params,
                          size_t size, int timeout_ms, iso_ticket *out);
ISO_EXPORT int iso_stream_json(iso_client *client, iso_address to, const char *method, const char *params,
                               int timeout_ms, iso_ticket *out);

/* Waits for the stream's next part, and returns ISO_GOT_PART with it. At the end, it gives the result and
 * returns as iso_call does. It keeps what else arrives for iso_receive. `out` may be NULL. */
enum { ISO_GOT_PART = 1 };
ISO_EXPORT int iso_stream_next(iso_client *client, iso_ticket ticket, iso_message **out);

/* ---- Queues ----
 * A queue keeps its jobs on disk. A post to its name adds a job too, and is accepted once that is on disk. A
 * worker joins with iso_join_pool, and receives each job as a call: see iso_message_job. */

/* Start from ISO_ENQUEUE_OPTIONS_INIT. 0 or NULL leaves a field out. */
typedef struct {
    size_t size;
    const char
        *key; /* 1 to 255 bytes. A repeat with the same key adds no job, and gives the first one's id */
    uint64_t delay_ms; /* the job does not start before this has passed */
    unsigned flags;    /* 0, or ISO_MORE for iso_enqueue_start */
    int timeout_ms;    /* how long to wait for the id; by default, as long as the disk takes */
} iso_enqueue_options;
#define ISO_ENQUEUE_OPTIONS_INIT \
    { sizeof(iso_enqueue_options), NULL, 0, 0, 0 }

/* Adds a job to the queue `name`, and returns once it is on disk. `options` and `out` may be NULL. After
 * ISO_E_TIMEOUT or ISO_E_DISCONNECTED the job may exist, so only a retry with a key is safe. With a key and
 * ISO_RECONNECT the library makes that retry, if the daemon is back within the timeout or `call_timeout`. */
ISO_EXPORT int iso_enqueue(iso_client *client, const char *name, const void *msgpack, size_t size,
                           const iso_enqueue_options *options, iso_job *out);
ISO_EXPORT int iso_enqueue_json(iso_client *client, const char *name, const char *json,
                                const iso_enqueue_options *options, iso_job *out);

/* Starts an enqueue without waiting, so that many share one sync of the disk. Its result comes in the same
 * ways as that of iso_call_start, and iso_message_enqueued reads the id from it. It is never sent again. */
ISO_EXPORT int iso_enqueue_start(iso_client *client, const char *name, const void *msgpack, size_t size,
                                 const iso_enqueue_options *options, iso_ticket *out);

/* Waits until a job has ended, by default for ever, and gives its result; `result` may be NULL. ISO_E_FAILED
 * if the job has failed, with the error of its last attempt, or was cancelled. ISO_E_TIMEOUT leaves the job
 * as it is. With ISO_RECONNECT, the wait goes on across a restart of the daemon. Without it, or while the
 * client has unfinished messages, a daemon that is stopping ends the wait with ISO_E_CLOSED. */
ISO_EXPORT int iso_wait_job(iso_client *client, iso_job job, int timeout_ms, iso_message **result);
ISO_EXPORT int iso_wait_job_json(iso_client *client, iso_job job, int timeout_ms, char **result);

/* Cancels a job, and returns once that is on disk. ISO_E_INVALID if the job is done or has failed. */
ISO_EXPORT int iso_cancel_job(iso_client *client, iso_job job);

/* ---- Receiving and replying ---- */

/* Gets the next message for any of the client's ports, or a part or the result of a call in flight.
 * ISO_E_TIMEOUT if none comes in time; 0 does not wait. ISO_E_DISCONNECTED comes only after every message
 * that had arrived, and never with ISO_RECONNECT. Calls that are known to be cancelled are left out. So are
 * the jobs of a lost connection, since they will run again. */
ISO_EXPORT int iso_receive(iso_client *client, int timeout_ms, iso_message **out);

/* Undoes the iso_receive of the latest post or call, which the program has not started on. The client owns
 * the message again, so iso_receive gives it next, and iso_close and iso_disconnect return it. Several go
 * back from the newest to the oldest. After a failure, the message is still the program's. */
ISO_EXPORT int iso_unreceive(iso_client *client, iso_message *message);

/* When a configured program dies, the calls that it has not started go to its next process. A call counts as
 * started when iso_receive gives it. With ISO_READ_AHEAD it counts only from this function, which the program
 * must then call before it starts any call. After an error, free the call without starting it. It does
 * nothing for other messages, or in a process that is not a configured program. */
ISO_EXPORT int iso_report_start(iso_client *client, const iso_message *message);

/* Answers a call, once. The message must still be freed. If the value is refused with ISO_E_INVALID or
 * ISO_E_TOO_LARGE, the call can still be answered. A post with a method may be answered too, so that one
 * handler serves both: a reply finishes that post, and an error makes it a dead letter. */
ISO_EXPORT int iso_reply(iso_client *client, const iso_message *call, const void *msgpack, size_t size);
ISO_EXPORT int iso_reply_json(iso_client *client, const iso_message *call, const char *json);
/* Fails a call: the caller gets ISO_E_FAILED with `text`, and with the msgpack `data` unless it is NULL. */
ISO_EXPORT int iso_reply_error(iso_client *client, const iso_message *call, const char *text,
                               const void *data, size_t size);
/* As iso_reply_error, with a name for the failure, such as "NoSuchRoom", unless `name` is NULL. */
ISO_EXPORT int iso_fail(iso_client *client, const iso_message *call, const char *name, const char *text,
                        const void *data, size_t size);

/* The library allocates this struct, and later versions may add fields. One `free` frees all of it. */
typedef struct {
    int64_t uid, gid; /* `gid` is -1 if the daemon's user namespace does not map it */
    const int64_t *groups;
    size_t group_count;
} iso_credentials;

/* Asks the daemon who made a call that is not answered yet. ISO_E_INVALID for a post, a job, or a caller on
 * another machine. */
ISO_EXPORT int iso_caller(iso_client *client, const iso_message *call, iso_credentials **out);

/* ---- Emitting, and cancelled calls ----
 * A cancelled call must still be answered or freed. The daemon ignores that answer. */

/* Sends a part of a stream, or a job's progress. It waits while the caller has 1 MiB unread, and keeps what
 * else arrives for iso_receive. ISO_E_CLOSED once the call is cancelled, and ISO_E_INVALID unless
 * iso_message_takes_parts.
 *
 * With ISO_NOWAIT, it returns ISO_E_FULL instead of waiting, and has not sent the part. iso_receive then
 * gives one notice about the call: ISO_ROOM once the part fits, or ISO_CANCELLED.
 * With ISO_MORE, the part may be buffered as a post may. End such a call with a reply or with iso_fail, since
 * iso_message_fail and iso_message_free overtake buffered parts. */
ISO_EXPORT int iso_emit(iso_client *client, const iso_message *call, const void *msgpack, size_t size,
                        unsigned flags);
ISO_EXPORT int iso_emit_json(iso_client *client, const iso_message *call, const char *json, unsigned flags);

/* Tells the daemon that a call is a stream before its first part, so that it loses the default timeout. Only
 * a port without an interface needs this. */
ISO_EXPORT int iso_begin_stream(iso_client *client, const iso_message *call);

/* Returns true if the caller has cancelled, timed out or gone, if the job was cancelled, or if the connection
 * is lost. It reads what has arrived, without waiting. False for a post, and for an answered call. */
ISO_EXPORT bool iso_is_cancelled(iso_client *client, const iso_message *call);

/* Asks for one ISO_CANCELLED notice when iso_is_cancelled becomes true, for a call that the program keeps. */
ISO_EXPORT int iso_watch_call(iso_client *client, const iso_message *call);

/* As iso_receive with a timeout of 0, but gives only ISO_ROOM and ISO_CANCELLED notices, in any order. This
 * is for a program that is too busy for new messages, and must still keep its streams going. */
ISO_EXPORT int iso_receive_notice(iso_client *client, iso_message **out);

/* ---- Serving methods ---- */

/* Handles a call or a post, whose params the daemon has checked. Unless the handler has answered, a result of
 * 0 replies nil, and an ISO_E_* code fails the message with the text of the function that gave that code.
 * With ISO_KEEP, the program owns the message, and answers and frees it when it likes. */
enum { ISO_KEEP = 1 };
typedef int iso_handler(iso_client *client, iso_message *message, void *context);

typedef struct {
    const char *name;
    const char *type; /* such as "string", or "integer?" for an optional param */
} iso_param;

/* Only `name` and `handler` are required. */
typedef struct {
    const char *name;
    iso_handler *handler;
    const char *description;
    const iso_param *params;   /* up to one whose name is NULL */
    const char *returns;       /* a type */
    const char *const *errors; /* the names of its failures, up to a NULL */
    bool streams;
} iso_method;

/* Make one with ISO_SERVICE, from an array of methods. `description` may be NULL. */
typedef struct {
    size_t size;
    const char *description;
    const iso_method *methods;
    size_t method_count;
} iso_service;
#define ISO_SERVICE(description, methods) \
    { sizeof(iso_service), (description), (methods), sizeof(methods) / sizeof *(methods) }

/* As iso_register and iso_join_pool, and they give the port the service's interface. ISO_E_INVALID if that is
 * malformed, or if the port has another. */
ISO_EXPORT int iso_serve(iso_client *client, const char *name, iso_port port, const iso_service *service);
ISO_EXPORT int iso_serve_pool(iso_client *client, const char *name, iso_port port, const iso_service *service,
                              unsigned concurrency);

/* Runs the handler of the message's method, and then frees the message unless the handler keeps it. A message
 * without a method is only freed. Returns the handler's ISO_E_* code, or 0. The handler sees an empty array
 * or map as the kind that its param declares. */
ISO_EXPORT int iso_dispatch(iso_client *client, const iso_service *service, iso_message *message,
                            void *context);

/* The msgpack value under a key of a message that is a map, or NULL if that is absent or nil. `size` may be
 * NULL. Valid until the message is freed. */
ISO_EXPORT const void *iso_param_data(const iso_message *message, const char *name, size_t *size);

/* These return ISO_E_NOT_FOUND for a param that is absent or nil, and ISO_E_INVALID for another type: see
 * iso_last_error(NULL). All but the last then leave `*out` as it was, so it can hold a default. */
ISO_EXPORT int iso_param_boolean(const iso_message *message, const char *name, bool *out);
ISO_EXPORT int iso_param_integer(const iso_message *message, const char *name, int64_t *out);
ISO_EXPORT int iso_param_number(const iso_message *message, const char *name, double *out);
ISO_EXPORT int iso_param_port(const iso_message *message, const char *name, iso_port *out);
ISO_EXPORT int iso_param_descriptor(const iso_message *message, const char *name, int *out);
/* Gives a copy, to be freed. A string that holds a NUL is ISO_E_INVALID. */
ISO_EXPORT int iso_param_string(const iso_message *message, const char *name, char **out);

/* ---- Messages. Every pointer that these return is valid until the message is freed. ---- */

/* The last three come only to a program that has asked for them. */
typedef enum {
    ISO_POST = 1,
    ISO_CALL,
    ISO_RESULT,
    ISO_RECONNECTED,
    ISO_PART,
    ISO_ROOM,
    ISO_CANCELLED
} iso_kind;

/* Filled in by the daemon, whose own notices have id 0. A uid or pid that is not known is -1. */
typedef struct {
    uint64_t id;
    int64_t uid, pid;
} iso_sender;

/* The msgpack value; `size` may be NULL. For a failed result: the callee's data, or NULL. */
ISO_EXPORT const void *iso_message_data(const iso_message *message, size_t *size);
/* The message's value as one line of JSON. */
ISO_EXPORT int iso_message_json(const iso_message *message, char **json);
ISO_EXPORT iso_kind iso_message_kind(const iso_message *message);
ISO_EXPORT bool iso_message_is_call(const iso_message *message);

/* For a post or a call: the receiving port, the sender, and the name that the sender addressed or NULL. */
ISO_EXPORT iso_port iso_message_port(const iso_message *message);
ISO_EXPORT iso_sender iso_message_sender(const iso_message *message);
ISO_EXPORT const char *iso_message_name(const iso_message *message);
/* The method that a post or a call is for, or NULL. */
ISO_EXPORT const char *iso_message_method(const iso_message *message);
/* Whether iso_emit may be used: the caller reads a stream, or the call is a job. */
ISO_EXPORT bool iso_message_takes_parts(const iso_message *message);
/* For an ISO_ROOM or ISO_CANCELLED notice: the call that it is about, which the program has kept. NULL for
 * any other message. No notice comes for a call that was answered or freed before the iso_receive. */
ISO_EXPORT iso_message *iso_message_call(const iso_message *message);
/* A pointer of the program's own, such as the state of a call that it keeps. It starts as NULL. */
ISO_EXPORT void iso_message_set_context(iso_message *message, void *context);
ISO_EXPORT void *iso_message_context(const iso_message *message);
/* How many of the subscription's posts just before this one were dropped because the client's mailbox was
 * full. For a pattern, they may have had other names. */
ISO_EXPORT uint64_t iso_message_missed(const iso_message *message);
/* Whether this is a value that was retained before the subscription began, and if so the Unix time of its
 * publish in milliseconds. Any other message gives false and 0, even if it was published with ISO_RETAIN. */
ISO_EXPORT bool iso_message_is_retained(const iso_message *message);
ISO_EXPORT uint64_t iso_message_published_ms(const iso_message *message);

/* A job of a queue is an ISO_CALL with an id, and the number of this attempt, from 1. Both are 0 for any
 * other message. A reply completes the job and is its result, and iso_reply_error fails the attempt. */
ISO_EXPORT iso_job iso_message_job(const iso_message *message);
ISO_EXPORT uint64_t iso_message_attempt(const iso_message *message);
/* A job's queue, or NULL for any other message. If the queue captured the job from a publish,
 * iso_message_name gives the name that was published to. */
ISO_EXPORT const char *iso_message_queue(const iso_message *message);

/* For an ISO_RESULT message: its ticket, 0 or its error code, the error's text or NULL, and false if the
 * callee certainly never saw the call. An ISO_PART message has a ticket too. */
ISO_EXPORT iso_ticket iso_message_ticket(const iso_message *message);
ISO_EXPORT int iso_message_status(const iso_message *message);
ISO_EXPORT const char *iso_message_error(const iso_message *message);
ISO_EXPORT bool iso_message_delivered(const iso_message *message);
/* The name that the callee gave its failure, or NULL. */
ISO_EXPORT const char *iso_message_error_name(const iso_message *message);
/* For a successful result: whether the callee answered with a stream, even one without parts. */
ISO_EXPORT bool iso_message_ends_stream(const iso_message *message);
/* For the result of iso_enqueue_start: the job's id, or 0 after a failure. */
ISO_EXPORT iso_job iso_message_enqueued(const iso_message *message);

/* Freeing a post finishes it, and freeing an unanswered call fails it. But freeing an unanswered job
 * completes it, unless an attempt to answer it has failed. Safe after iso_disconnect. `message` may be NULL.
 */
ISO_EXPORT void iso_message_free(iso_message *message);

/* These two end a message that is still to be freed. They do nothing if it has ended already, and are safe
 * after iso_disconnect. */

/* Finishes a post that the program keeps, so that a pool sends the next, or completes a job with the result
 * nil. It does nothing to any other call. */
ISO_EXPORT void iso_message_finish(iso_message *message);
/* Makes a post a dead letter with the reason `failed`, or fails a call or a job's attempt. `text` says why,
 * and may be NULL. */
ISO_EXPORT void iso_message_fail(iso_message *message, const char *text);

/* ---- Reconnecting ----
 * With ISO_RECONNECT, a lost connection begins a period called a gap. Calls and requests in flight end with
 * ISO_E_DISCONNECTED, as do new sends. Whenever the program receives or sends, the library tries
 * the same socket again, with a back-off of up to a second. It opens the client's ports again, under new ids,
 * and restores their names, pools, subscriptions and watches. Then iso_receive gives a message of kind
 * ISO_RECONNECTED, after all that came before the gap and ahead of all that came since. Each subscription
 * then gets its retained values again. */

typedef struct {
    iso_port before, after; /* `after` is 0 if the daemon refused to open it */
} iso_port_change;

/* A name or a pattern that the daemon refused to restore. The library does not ask for it again. */
typedef struct {
    const char *name;
    iso_port port; /* the new id of the port that had it */
    int code;      /* such as ISO_E_EXISTS or ISO_E_DENIED */
    const char *error;
} iso_lost_name;

/* What changed during a gap. Later versions may add fields. */
typedef struct {
    const char *reason; /* why the connection was lost */
    uint64_t duration_ms;
    uint64_t unconfirmed_posts; /* the client's posts that may not have arrived; none is sent again */
    const iso_port_change *ports;
    size_t port_count;
    const iso_lost_name *lost_names;
    size_t lost_name_count;
    size_t lost_watches; /* how many watches the daemon refused to restore */
} iso_gap;

/* The details of an ISO_RECONNECTED message, valid until it is freed. NULL for any other message. */
ISO_EXPORT const iso_gap *iso_message_gap(const iso_message *message);
/* The new id of one of the client's ports. Any other id comes back unchanged. */
ISO_EXPORT iso_port iso_gap_port(const iso_gap *gap, iso_port before);

/* ---- Values. For why one of these failed, see iso_last_error(NULL). ---- */

/* `json` holds exactly one value in `json_size` bytes, and needs no NUL. An error has its line and column. */
ISO_EXPORT int iso_json_to_msgpack(const char *json, size_t json_size, void **msgpack, size_t *size);
/* The JSON is one NUL-terminated line, without a newline. */
ISO_EXPORT int iso_msgpack_to_json(const void *msgpack, size_t size, char **json);

/* These encode a port or a capability as a msgpack value, to be a message or part of one. The unpackers read
 * the value at the start of `msgpack`, and return ISO_E_INVALID if it is of another type. */
enum { ISO_PACKED_SIZE = 10 };
ISO_EXPORT void iso_pack_port(iso_port port, uint8_t out[ISO_PACKED_SIZE]);
ISO_EXPORT void iso_pack_capability(iso_capability capability, uint8_t out[ISO_PACKED_SIZE]);
ISO_EXPORT int iso_unpack_port(const void *msgpack, size_t size, iso_port *out);
ISO_EXPORT int iso_unpack_capability(const void *msgpack, size_t size, iso_capability *out);

/* ---- Descriptors ----
 * A post, a call, an answer or a part may hold up to 64 file descriptors. Any client may send them, and one
 * that connects with ISO_ACCEPT_DESCRIPTORS may receive them. A send duplicates them, so the program still
 * closes its own. Those that it receives belong to their message, and iso_message_free closes them. */

/* Encodes a descriptor as a msgpack value, which means something only in this process. */
ISO_EXPORT void iso_pack_descriptor(int descriptor, uint8_t out[ISO_PACKED_SIZE]);
/* These give the descriptor in the value at the start of `msgpack`, or in an ext that a decoder such as
 * msgpack-c has taken apart. They return ISO_E_INVALID for any other value. */
ISO_EXPORT int iso_unpack_descriptor(const void *msgpack, size_t size, int *out);
ISO_EXPORT int iso_descriptor_from_ext(int type, const void *bytes, size_t size, int *out);
/* Makes one of the message's descriptors the program's, which must then close it. */
ISO_EXPORT int iso_message_take_descriptor(iso_message *message, int descriptor);

/* These make a sealed memfd, which the program closes. The first copies the bytes. The second has `fill`
 * write them in place; they start as zeros. */
ISO_EXPORT int iso_sealed_make(const void *bytes, size_t size, int *out);
ISO_EXPORT int iso_sealed_make_with(size_t size, void (*fill)(void *bytes, size_t size, void *context),
                                    void *context, int *out);
/* Maps all of a sealed memfd for reading, until iso_sealed_unmap, even if it is closed first. ISO_E_INVALID
 * for a descriptor that is not a memfd, or that its sender could still change or shrink. */
ISO_EXPORT int iso_sealed_map(int descriptor, const void **bytes, size_t *size);
ISO_EXPORT void iso_sealed_unmap(const void *bytes, size_t size);

/* ---- Event loops ----
 * Before each sleep, ask for the timeout. When the descriptor is ready or the time is up, call iso_receive
 * with a timeout of 0 until it gives ISO_E_TIMEOUT. */

/* The descriptor to poll, or an error code. It never changes. Do not read, write or close it. */
ISO_EXPORT int iso_poll_descriptor(iso_client *client);
/* The poll(2) events to wait for. They never change. */
ISO_EXPORT short iso_poll_events(const iso_client *client);
/* Writes buffered output and reports without blocking, and returns how long the loop may sleep: milliseconds,
 * -1 for ever, or 0 if iso_receive has something to report already. */
ISO_EXPORT int iso_poll_timeout(iso_client *client);

/* ---- Any service method ---- */

/* Calls a method of the daemon. `params` is a msgpack map, or NULL for none. `result` may be NULL. The
 * timeout only limits the library's wait. The methods `hello` and `throttle` are reserved for the library. */
ISO_EXPORT int iso_request(iso_client *client, const char *method, const void *params, size_t size,
                           int timeout_ms, iso_message **result);
ISO_EXPORT int iso_request_json(iso_client *client, const char *method, const char *params, int timeout_ms,
                                char **result);
/* Starts a request without waiting. Its result comes in the same ways as that of iso_call_start. */
ISO_EXPORT int iso_request_start(iso_client *client, const char *method, const void *params, size_t size,
                                 int timeout_ms, iso_ticket *out);

/* ---- Isolates ---- */

/* A handle is plain data: copy it, or build one from parts that came in a message. A request with a wrong
 * capability or 0 for it, or to an isolate that is gone, is ignored and returns 0. */
typedef struct {
    uint64_t id;
    iso_port control_port;
    iso_capability pause_capability, terminate_capability;
} iso_isolate;

enum {
    ISO_SPAWN_PAUSED = 1,           /* starts paused, with its pause capability as the token */
    ISO_SPAWN_ERRORS_NOT_FATAL = 2, /* an uncaught error does not end the isolate */
    ISO_SPAWN_LINKED = 4,           /* ends when this client disconnects */
    ISO_SPAWN_NOWAIT = 8,           /* returns once the script is compiled */
    ISO_SPAWN_GRANT_INSPECT = 16,   /* is granted `inspect` */
    ISO_SPAWN_GRANT_ADMIN = 32      /* is granted `admin` */
};

/* Start from ISO_SPAWN_OPTIONS_INIT. 0 or NULL leaves a field out. The ports must be this client's. */
typedef struct {
    size_t size;
    const void *source; /* the script's text; without it the daemon reads the path */
    size_t source_size;
    const void *message; /* the script's argument, as msgpack */
    size_t message_size;
    const char *name;  /* for listings and the log; default: the file's name */
    uint64_t memory;   /* the isolate's memory limit, in bytes */
    iso_port on_exit;  /* gets nil when the isolate has ended */
    iso_port on_error; /* gets [error, traceback] for each uncaught error */
    iso_port console;  /* gets {"print": bin}, {"error", "traceback", "isolate"} and last {"exit": reason} for
                          the isolate and its descendants, which all end with it or with this port */
    unsigned flags;    /* ISO_SPAWN_* */
    int timeout_ms;    /* how long to wait for the result; 0: for ever */
    /* The isolate's grants. Each list ends with NULL. A relative folder starts at the working directory. */
    const char *const *grant_listen, *const *grant_connect, *const *grant_files;
    const char *grant_store; /* the name of the store that it holds */
} iso_spawn_options;
#define ISO_SPAWN_OPTIONS_INIT \
    { sizeof(iso_spawn_options), NULL, 0, NULL, 0, NULL, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL }

/* Starts a script, and returns when its top-level code has returned or first suspends. A relative path starts
 * at the working directory. ISO_E_INVALID if the script does not compile, ISO_E_FAILED if it raises an error.
 * `options` and `out` may be NULL. */
ISO_EXPORT int iso_spawn(iso_client *client, const char *path, const iso_spawn_options *options,
                         iso_isolate *out);

/* These get a running isolate's handle. ISO_E_NOT_FOUND if none matches, ISO_E_INVALID if several do. */
ISO_EXPORT int iso_isolate_by_id(iso_client *client, uint64_t id, iso_isolate *out);
ISO_EXPORT int iso_isolate_by_name(iso_client *client, const char *name, iso_isolate *out);

typedef enum { ISO_BEFORE_NEXT_EVENT, ISO_IMMEDIATE } iso_priority;

/* Pauses an isolate until `token` is resumed. `token` 0 makes a new one; `out`, unless NULL, gets it. */
ISO_EXPORT int iso_pause(iso_client *client, const iso_isolate *isolate, iso_capability token,
                         iso_capability *out);
/* Removes a pause token, or every token for 0. The isolate runs again once it holds no token. */
ISO_EXPORT int iso_resume(iso_client *client, const iso_isolate *isolate, iso_capability token);

/* iso_kill ends an isolate, and iso_stop lets it finish its queued messages first. Both return at once. To
 * learn when the isolate is gone, add an exit listener or watch its control port. */
ISO_EXPORT int iso_kill(iso_client *client, const iso_isolate *isolate, iso_priority priority);
ISO_EXPORT int iso_stop(iso_client *client, const iso_isolate *isolate);

/* A listener is a port of this client's. It gets the msgpack `response`, or nil for NULL. */
ISO_EXPORT int iso_ping(iso_client *client, const iso_isolate *isolate, iso_port listener,
                        const void *response, size_t size, iso_priority priority);
ISO_EXPORT int iso_add_exit_listener(iso_client *client, const iso_isolate *isolate, iso_port listener,
                                     const void *response, size_t size);
ISO_EXPORT int iso_remove_exit_listener(iso_client *client, const iso_isolate *isolate, iso_port listener);
ISO_EXPORT int iso_add_error_listener(iso_client *client, const iso_isolate *isolate, iso_port listener);
ISO_EXPORT int iso_remove_error_listener(iso_client *client, const iso_isolate *isolate, iso_port listener);
ISO_EXPORT int iso_set_errors_fatal(iso_client *client, const iso_isolate *isolate, bool fatal);

#ifdef __cplusplus
}
#endif

#endif
