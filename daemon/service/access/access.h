/* Who may connect, and what each client may do: the configuration's rules, held against peer credentials.
 *
 * Root and the daemon's user have no permit, and nothing to check. Any other client has a permit and a share
 * of the account, even if a rule makes it an administrator, since a reload may take that away. */
#pragma once

#include "daemon/delivery/send.h"
#include "daemon/service/access/rights.h"
#include "daemon/service/client.h"
#include "daemon/service/service.h"

struct access;

/* With no rules yet. NULL if out of memory. */
struct access *access_new(struct broker *broker);
void access_free(struct access *access);

/* Any thread, with no lock held: the configuration's rules hold from now on, for connected clients too. */
void access_apply(struct access *access, struct config *config);

/* After actor_init, and before the client holds anything. `credentials` are those of the peer of `socket`,
 * and their `groups` are taken. If it fails, the client must be ended without a hearing. */
int access_check_connect(struct access *access, struct client *client, int socket,
                         struct credentials *credentials, struct fault *fault);

/* When the client's last reference goes. It takes no lock. */
void access_deinit_client(struct client *client);

/* The rest is for a client's runner. */

void access_refresh_permit(struct client *client);
int access_check_address(struct client *client, const struct address *to, struct fault *fault);

/* With no lock held: takes up the rules of the last reload, which pokes every client for this. */
static inline void access_refresh(struct client *client) {
    if (client->permit)
        access_refresh_permit(client);
}

/* The one check of every post and call, and of every request. Each counts and logs what it refuses. A method
 * that it does not know is for administrators. */
static inline int access_check_send(struct client *client, const struct address *to, struct fault *fault) {
    return client->permit ? access_check_address(client, to, fault) : 0;
}

int access_check_method(struct actor *caller, const struct method *method, const union params *params,
                        struct fault *fault);

/* For methods. These take no lock, and log nothing. */
bool access_is_administrator(struct actor *client);
bool access_may_send(struct actor *client, const char *name, size_t size);
