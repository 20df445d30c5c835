/* Decides who may connect and what each client may do, by matching peer credentials to the access rules.
 *
 * Root and the daemon's own user are never checked, except in a program that the daemon has started. Any
 * other client is *restricted*: it has a quota and a struct authorization, even if a rule makes it an
 * administrator, since a reload may undo that. */
#pragma once

#include "daemon/service/access/rights.h"
#include "daemon/service/client.h"
#include "daemon/service/service.h"

/* Starts with no rules. Returns NULL if out of memory. */
struct access *access_new(struct broker *broker);
void access_free(struct access *access);

/* Puts the configuration's rules into effect, for connected clients too. Any thread may call it. */
void access_apply(struct access *access, struct config *config);

/* Call this after actor_init, before anything is charged. The client's `credentials` are those of the peer of
 * `socket`. After an error, the client must not be served. */
int access_check_connect(struct access *access, struct client *client, int socket, struct fault *fault);

/* For a callee that has not answered the call: gives its caller's credentials, even if the caller has gone.
 * They stay valid until the call is answered. An isolate has those of whoever started it, which for a
 * configured one is the daemon. Returns ISO_E_INVALID if the caller is a queue or is on another node. */
int access_find_caller(const struct request *call, const struct credentials **out, struct fault *fault);

/* Call this when the client's last reference goes. It takes no lock. */
void access_deinit_client(struct client *client);

/* A client's operation `has_right`, which any thread may call with the client's lock held. */
bool access_has_topic_right(struct actor *client, enum topic_right right, const char *name, size_t size);

/* The rest is for the client's runner. The first two serve only the inline functions below. */

void access_refresh_rights(struct client *client);
int access_check_restricted_send(struct client *client, const struct send *send, struct fault *fault);

/* With no lock held: applies the latest rules to the client. A reload wakes each client for this. */
static inline void access_refresh(struct client *client) {
    if (client->auth)
        access_refresh_rights(client);
}

/* Every post and call passes the first check, and every request the second. Both count and log refusals. */
static inline int access_check_send(struct client *client, const struct send *send, struct fault *fault) {
    return client->auth ? access_check_restricted_send(client, send, fault) : 0;
}

int access_check_method(struct actor *caller, const struct method *method, const union params *params,
                        struct fault *fault);

/* For methods that show or allow more to some callers. These take no lock, and log nothing. */
bool access_is_administrator(struct actor *actor);
bool access_may_inspect(struct actor *actor);
bool access_may_send(struct actor *actor, const char *name, size_t size);
