/* A client's state, and the recording of its last error. */
#pragma once

#include "client/lib/frame/flow.h"
#include "client/lib/frame/frame_id.h"
#include "client/lib/frame/inbox.h"
#include "client/lib/frame/input.h"
#include "client/lib/frame/tickets.h"
#include "client/lib/session/deliveries.h"
#include "client/lib/session/session_state.h"
#include "proto/fault.h"

enum {
    /* How long to wait past a call's timeout for the daemon's own timeout error, which says more. */
    CALL_GRACE_MS = 500,
    /* How long the daemon may take over work that needs no waiting, before it is taken to be frozen. */
    DAEMON_TIMEOUT_MS = 2000,
    /* Longer than any valid name, and small enough to fit in a frame beside the message. */
    MAX_NAME_SIZE = FRAME_ENVELOPE_LIMIT / 2,
    /* Longer than any valid name of a service's method or failure, and small enough to fit beside a name. */
    MAX_METHOD_SIZE = FRAME_ENVELOPE_LIMIT / 4,
};

enum upgrade_state { UPGRADE_NONE, UPGRADE_MEASURING, UPGRADE_DUE, UPGRADE_REQUESTED };

/* A client moves from the socket to shared memory once its traffic is heavy, so that a quiet or short-lived
 * client pays nothing. If the upgrade fails, the client stays on the socket. */
struct shm_upgrade {
    enum upgrade_state state;
    size_t traffic; /* since `began`: one for each read or write, and one for each page */
    int64_t began;
    uint64_t request_id;
};

/* A gap is the time from a lost connection until the session is restored. In GAP_WAITING there is no
 * connection. Each later phase is one round of requests on a new connection: see restore.h. */
enum gap_phase { GAP_NONE, GAP_WAITING, GAP_HELLO, GAP_OPENING, GAP_BINDING };

struct reconnect {
    bool enabled;
    struct session_state state;

    enum gap_phase phase;
    struct fault cause;   /* why the gap began */
    struct fault refusal; /* why a daemon refused the latest attempt; its code is 0 if none did */
    int64_t lost_at, attempted_at, next_attempt, restored_at;
    int backoff_ms;
    uint64_t unconfirmed_posts;

    uint64_t first_request;        /* the serial number of this round's first request */
    size_t unanswered;             /* requests of this round */
    struct buffer request_targets; /* for each request, a pointer to its port or binding, or NULL */
    size_t unread_gaps;            /* ISO_RECONNECTED messages in the inbox */
};

struct iso_client {
    struct daemon_connection *connection;
    struct frame_reader input;
    struct client_inbox inbox;
    struct deliveries deliveries;
    struct frame_writer output;
    struct flow_window flow;
    struct tickets tickets;
    struct shm_upgrade upgrade;
    bool accepts_descriptors;
    bool throttled;      /* the daemon was asked to hold deliveries back */
    bool reports_starts; /* the daemon has asked for a Start frame before each call */
    bool reads_ahead;    /* ISO_READ_AHEAD */

    uint64_t serial;     /* the number of the last ID_AWAITED id */
    uint64_t awaited_id; /* the id of the result that an API call is blocked on, or 0 */
    iso_message *awaited;
    uint64_t ping_id; /* of a request that checks whether the daemon is frozen, until its result comes */
    uint64_t latest_unawaited_id; /* the highest ID_AWAITED id whose result came with nobody waiting for it */

    iso_ticket awaited_stream;     /* the stream that iso_stream_next is blocked on */
    struct buffer drained_streams; /* the tickets of streams that may be owed a Read frame before a wait */
    const struct open_call *emitting_call; /* the call that iso_emit is blocked on, and its part's cost */
    uint64_t emitting_cost;
    size_t notice_count; /* ISO_ROOM and ISO_CANCELLED messages in the inbox */

    iso_connection_info info;
    struct sockaddr_un address;
    char *name;
    enum upgrade_state initial_upgrade_state; /* what each new connection starts with */

    /* The last error is `error_result` if that is set, and otherwise `fault`. */
    iso_message *error_result;
    bool undelivered;
    struct fault fault;
    struct fault connection_error; /* its code is 0 until the connection is lost */
    struct reconnect reconnect;
};

/* This thread's last error, for the API functions that take no client. */
struct fault *thread_fault(void);

/* Clears the last error, and returns the fault to write the next error into. */
struct fault *client_reset_error(iso_client *client);

#define client_fail(client, code, ...) fault_set(client_reset_error(client), code, __VA_ARGS__)
#define client_no_memory(client) fault_no_memory(client_reset_error(client))

/* These make their argument the last error, and return its code. The client takes ownership of `result`. */
int client_fail_with(iso_client *client, const struct fault *fault);
int client_fail_with_result(iso_client *client, iso_message *result);

/* Sets and returns the error for a client that was inherited through a fork, or has lost its connection. */
int client_fail_unusable(iso_client *client);

int client_fail_too_large(iso_client *client, size_t size);

static inline int client_check_message(iso_client *client, const void *msgpack, size_t size) {
    if (size > client->info.message_size)
        return client_fail_too_large(client, size);
    if (!msgpack || !size)
        return client_fail(client, ISO_E_INVALID, "the message is empty; it must be one msgpack value");
    return 0;
}

/* Checks a message's size and its encoding, for a value whose errors the daemon could not report clearly. */
int client_validate_message(iso_client *client, const void *msgpack, size_t size);

/* Does the same for an answer, which may hold descriptors. */
int client_validate_answer(iso_client *client, const void *msgpack, size_t size);

/* These shut the connection down and record why, unless the connection is lost already. */
void client_drop_connection(iso_client *client, const char *why);
void client_drop_with_result(iso_client *client, iso_message *result); /* frees `result` */

/* Stores the id and the limits from the result of `hello`, and frees that result. */
void client_apply_hello(iso_client *client, iso_message *hello);

static inline uint64_t client_next_id(iso_client *client) {
    return frame_id(ID_AWAITED, ++client->serial);
}
