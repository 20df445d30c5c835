#include "daemon/service/client.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/isolate/console.h"
#include "daemon/isolate/kill_queue.h"
#include "proto/utf8.h"

#include <inttypes.h>
#include <sys/resource.h>

static int set_account(struct client *client, struct account *account, struct fault *fault) {
    if (!account)
        return fault_no_memory(fault);
    client->actor.account = account;
    holder_set_title(account, "", actor_title(&client->actor).text);
    return 0;
}

int client_open_account(struct client *client, struct fault *fault) {
    return set_account(client, holder_new(&client->actor.broker->account), fault);
}

int client_open_quota(struct client *client, struct fault *fault) {
    return set_account(client, quota_new(&client->actor.broker->account, client->actor.identity.uid), fault);
}

static void evict(void *owner, const char *why) {
    struct client *client = owner;
    relaxed_store(&client->eviction, why); /* the lock that actor_wake takes publishes this */
    actor_wake(&client->actor);
}

/* A quarter of the connections is kept for administrators, and no user gets more than half of the rest. A
 * connection counts as two descriptors, since that of its shared memory may be waiting to be sent. */
static int check_user_connections(struct actor *actor, struct fault *fault) {
    struct broker *broker = actor->broker;
    struct rlimit descriptors = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    uint64_t clients = broker->limits.clients;
    bool lacks_descriptors = descriptors.rlim_cur / 2 < clients;
    uint64_t max_for_all_users = (lacks_descriptors ? descriptors.rlim_cur / 2 : clients) * 3 / 4,
             max_per_user = (max_for_all_users + 1) / 2;
    const char *limit = lacks_descriptors ? "the daemon's limit on open files" : "the limit clients";
    if (actor->account->parent->client_count >= max_per_user)
        return fault_set(fault, ISO_E_LIMIT,
                         "uid %" PRIu32 " has one user's part of %s (%" PRIu64
                         " connections); disconnect some or raise it",
                         actor->identity.uid, limit, max_per_user);
    if (broker->account.client_count >= max_for_all_users)
        return fault_set(fault, ISO_E_LIMIT,
                         "uid %" PRIu32 " cannot connect: what is left of %s is kept for administrators",
                         actor->identity.uid, limit);
    return 0;
}

static void adjust_client_counts(struct account *quota, uint32_t change) {
    if (account_is_quota(quota))
        for (struct account *account = quota->parent; account; account = account->parent)
            account->client_count += change;
}

int client_add(struct client *client, struct fault *fault) {
    struct actor *actor = &client->actor;
    struct broker *broker = actor->broker;
    registry_scope(broker);
    if (broker->clients.count >= broker->limits.clients)
        return fault_set(fault, ISO_E_LIMIT,
                         "the daemon is at the limit clients (%" PRIu64 "); disconnect some or raise it",
                         broker->limits.clients);
    int error = account_is_restricted(actor->account) ? check_user_connections(actor, fault) : 0;
    if (error)
        return error;
    table_add(&broker->clients, &actor->entry, hash_id(actor->identity.id));
    adjust_client_counts(actor->account, 1);
    holder_set_owner(actor->account, client, evict);
    return 0;
}

void client_set_name(struct client *client, const char *name, size_t size) {
    registry_scope(client->actor.broker);
    client->actor.name = utf8_copy(name, size, NAME_LIMIT);
    holder_set_title(client->actor.account, "", actor_title(&client->actor).text);
}

void client_close_port(struct port *port) {
    struct broker *broker = port->owner->broker;
    registry_lock(broker);
    console_close_port(port);
    registry_unlock(broker);
    port_close(port);
}

void client_close(struct client *client) {
    struct actor *actor = &client->actor;
    struct broker *broker = actor->broker;
    registry_scope(broker);
    if (table_find(&broker->clients, hash_id(actor->identity.id))) {
        table_remove(&broker->clients, &actor->entry);
        adjust_client_counts(actor->account, -1U);
        holder_clear_owner(actor->account, client);
    }
    list_for_each (port, &actor->ports, struct port, owner_link)
        console_close_port(port);
    isolate_queue_kill_children(actor);
    actor_close(actor, "disconnected", ISO_E_CLOSED, "its receiver disconnected");
}
