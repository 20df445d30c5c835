/* A client's state, and how its functions fail. */
#pragma once

#include "client/lib/flow.h"
#include "client/lib/ids.h"
#include "client/lib/inbox.h"
#include "client/lib/input.h"
#include "client/lib/reconnect.h"
#include "client/lib/tickets.h"
#include "client/lib/upgrade.h"
#include "proto/fault.h"

enum {
    /* The daemon ends a call that times out, and knows more about why. This is how long we wait for it. */
    CALL_GRACE_MS = 500,
    /* How long a daemon may take over something that needs no waiting, before we take it to be frozen. */
    PATIENCE_MS = 2000,
    /* For a name or a method: past any that is valid, and within what a frame may hold beside its message. */
    LONGEST_NAME = FRAME_ENVELOPE_LIMIT / 2,
};

struct iso_client {
    struct link *link;
    struct input input;
    struct inbox inbox;
    struct output output;
    struct flow flow;
    struct tickets tickets;
    struct upgrade upgrade;
    bool throttled;

    uint64_t serial;
    uint64_t awaited_id; /* 0 unless a function is waiting for this result */
    iso_message *awaited;

    iso_connection_info info;
    struct sockaddr_un address;
    char *name;
    enum upgrade_state first_upgrade_state; /* of each connection */

    /* The last error is `failure`, if it came as a result, and otherwise `fault`. */
    iso_message *failure;
    bool undelivered;
    struct fault fault;
    struct fault lost; /* why the connection is gone; its code is 0 until then */
    struct reconnect reconnect;
};

/* The last error of this thread's functions that have no client. */
struct fault *thread_fault(void);

/* Forgets the last error, and gives the place for the next. */
struct fault *client_new_fault(iso_client *client);

#define client_fail(client, code, ...) fault_set(client_new_fault(client), code, __VA_ARGS__)
#define client_no_memory(client) fault_no_memory(client_new_fault(client))

/* Each makes its argument the last error, and returns its code. */
int client_fail_with(iso_client *client, const struct fault *fault);
int client_fail_with_result(iso_client *client, iso_message *result);

/* For a client that is inherited, or has lost its connection. */
int client_fail_unusable(iso_client *client);

/* The same, unless the client reconnects and can do so now. */
int client_revive(iso_client *client);

int client_fail_too_large(iso_client *client, size_t size);

/* What every function checks before it sends anything. */
static inline int client_check(iso_client *client, int timeout_ms) {
    if (link_is_inherited(client->link) || client->lost.code || client->reconnect.phase) {
        int status = client_revive(client);
        if (status)
            return status;
    }
    if (timeout_ms < ISO_DEFAULT)
        return client_fail(client, ISO_E_INVALID,
                           "%d is not a timeout; give milliseconds, ISO_DEFAULT or ISO_FOREVER", timeout_ms);
    return 0;
}

static inline int client_check_message(iso_client *client, const void *msgpack, size_t size) {
    if (size > client->info.message_size)
        return client_fail_too_large(client, size);
    if (!msgpack || !size)
        return client_fail(client, ISO_E_INVALID, "the message is empty; it must be one msgpack value");
    return 0;
}

/* The same, and that it is well formed: for a value whose fault the daemon could not report to us clearly. */
int client_validate_message(iso_client *client, const void *msgpack, size_t size);

static inline uint64_t client_next_id(iso_client *client) {
    return id_of(ID_AWAITED, ++client->serial);
}
