#include "daemon/service/access/revoke.h"

#include "daemon/delivery/request.h"
#include "daemon/dispatch/registration.h"
#include "daemon/dispatch/topic.h"

#include <inttypes.h>

struct forfeit {
    uint64_t port;
    enum right right;
    uint8_t size;
    char name[NAME_LIMIT];
};

static void forfeit_unless_allowed(const struct rights *rights, enum right right, const struct name *name,
                                   const struct port *port, struct buffer *forfeits) {
    if (rights_allow(rights, right, name->text, name->size))
        return;
    struct forfeit forfeit = {.port = port->id, .right = right, .size = name->size};
    memcpy(forfeit.name, name->text, name->size);
    buffer_append(forfeits, &forfeit, sizeof forfeit);
}

static void find_forfeits(struct actor *client, const struct rights *rights, struct buffer *forfeits) {
    registry_scope(client->broker);
    list_each (port_link, &client->ports) {
        struct port *port = container_of(port_link, struct port, owner_link);
        list_each (link, &port->names)
            forfeit_unless_allowed(rights, RIGHT_OWN, container_of(link, struct name, port_link), port,
                                   forfeits);
        list_each (link, &port->memberships) {
            const struct hub *hub = container_of(link, struct member, membership.port_link)->hub;
            forfeit_unless_allowed(rights, actor_is_topic(&hub->actor) ? RIGHT_SUBSCRIBE : RIGHT_OWN,
                                   hub->name, port, forfeits);
        }
    }
}

static struct actor_title title_of(struct actor *client) {
    registry_scope(client->broker);
    return actor_title(client);
}

void revoke_names(struct actor *client, const struct rights *rights, struct log_limiter *gate) {
    scoped_buffer forfeits = {0};
    find_forfeits(client, rights, &forfeits);
    for (size_t at = 0; at < forfeits.size; at += sizeof(struct forfeit)) {
        const struct forfeit *forfeit = (void *)(forfeits.data + at);
        struct fault fault;
        if (name_unregister(client, forfeit->name, forfeit->size, forfeit->port, false, &fault) == 0)
            log_rate_limited(gate,
                             "took \"%.*s\" from %s of uid %" PRIu32 ", which has lost the right %s for it",
                             forfeit->size, forfeit->name, title_of(client).text, client->identity.uid,
                             right_name(forfeit->right));
    }
}

void revoke_lookups(struct actor *client, const struct rights *rights) {
    scoped_buffer lookups = {0}; /* only the runner frees a request, so these stay good */
    lock_acquire(&client->lock);
    list_each (link, &client->requests) {
        struct request *request = container_of(link, struct request, mail.link);
        if (request->kind == REQUEST_LOOKUP &&
            !rights_allow(rights, RIGHT_SEND, request->name, request->name_size))
            buffer_append(&lookups, &request, sizeof(struct request *));
    }
    lock_release(&client->lock);
    for (size_t index = 0; index < lookups.size / sizeof(struct request *); index++) {
        struct request *lookup = ((struct request **)(void *)lookups.data)[index];
        struct fault fault;
        fault_format(&fault, ISO_E_DENIED, "uid %" PRIu32 " has lost the right send for \"%s\"",
                     client->identity.uid, lookup->name);
        request_end(lookup, ISO_E_DENIED, NULL, strdup(fault.text));
    }
}
