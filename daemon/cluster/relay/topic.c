#include "daemon/cluster/relay/topic.h"

#include "daemon/base/siphash.h"
#include "daemon/delivery/send.h"
#include "daemon/dispatch/member.h"
#include "daemon/dispatch/registration.h"
#include "daemon/topic/misses.h"

#include <inttypes.h>
#include <stdlib.h>

/* An entry in a set of topics. Clients and other nodes choose the names, so the daemon's account pays. */
struct topic_name {
    struct table_entry entry;
    uint8_t size;
    char text[];
};

static struct topic_name *set_find(struct broker *broker, struct table *set, const char *text, size_t size) {
    table_for_each_match (name, set, siphash(broker->names.key, text, size), struct topic_name, entry)
        if (name->size == size && memcmp(name->text, text, size) == 0)
            return name;
    return NULL;
}

static void set_remove(struct broker *broker, struct table *set, struct topic_name *name) {
    table_remove(set, &name->entry);
    account_refund(&broker->account, sizeof *name + name->size);
    free(name);
}

/* Adds the name if `is_in`, and otherwise removes it. Returns false if there is no memory. */
static bool set_update(struct broker *broker, struct table *set, const char *text, size_t size, bool is_in) {
    struct topic_name *name = set_find(broker, set, text, size);
    if (name && !is_in)
        set_remove(broker, set, name);
    if (name || !is_in)
        return true;
    if (!(name = malloc(sizeof *name + size)))
        return false;
    name->size = (uint8_t)size;
    memcpy(name->text, text, size);
    account_charge(&broker->account, sizeof *name + size);
    table_add(set, &name->entry, siphash(broker->names.key, text, size));
    return true;
}

static void set_clear(struct broker *broker, struct table *set) {
    while (set->count)
        set_remove(broker, set, container_of(table_seek(set, 0), struct topic_name, entry));
}

void topic_mark_changed(struct bridge *bridge, const struct name *name) {
    assert(registry_is_held(bridge->broker));
    if (!bridge->gateway_port || name_is_pattern(name->text, name->size))
        return;
    set_update(bridge->broker, &bridge->changed_topics, name->text, name->size, true);
    actor_wake(bridge->gateway);
}

static struct hub *find_topic(struct broker *broker, const char *text, size_t size) {
    assert(registry_is_held(broker));
    struct name *name = name_find(&broker->names, text, size);
    struct hub *hub = name ? name_hub(name) : NULL;
    return hub && hub->kind == NAME_TOPIC ? hub : NULL;
}

/* The gateway does not count as a subscriber. */
enum subscribers { NO_SUBSCRIBERS, ONLY_REMOTE_SUBSCRIBERS, LOCAL_SUBSCRIBERS };

static enum subscribers find_subscribers(struct bridge *bridge, const char *text, size_t size) {
    enum subscribers found = NO_SUBSCRIBERS;
    registry_scope(bridge->broker);
    struct hub *hub = find_topic(bridge->broker, text, size);
    if (!hub)
        return found;
    list_for_each (member, &hub->members, struct member, hub_link) {
        if (!identity_is_remote(member->port->owner->identity))
            return LOCAL_SUBSCRIBERS;
        if (member->port->owner != bridge->gateway)
            found = ONLY_REMOTE_SUBSCRIBERS;
    }
    return found;
}

static bool is_member(struct port *port, const char *text, size_t size) {
    registry_scope(port->owner->broker);
    struct hub *hub = find_topic(port->owner->broker, text, size);
    return hub && member_find(hub, port);
}

/* Subscribes or unsubscribes the port. Returns false on failure, as when the name is not a topic here. */
static bool update_membership(struct port *port, const char *text, size_t size, bool is_wanted) {
    struct fault fault;
    if (is_member(port, text, size) == is_wanted)
        return true;
    return is_wanted ? !name_register(port, &(struct registration){text, size, .kind = NAME_TOPIC}, &fault)
                     : !name_unregister(port->owner, text, size, port->id, false, &fault);
}

static void write_interest(struct peer_node *peer, const char *text, size_t size, bool is_wanted) {
    peer_write(peer, &(struct wire_record){
                         .kind = RECORD_TOPIC, .text = text, .text_size = size, .number = is_wanted});
}

static bool is_shared(struct bridge *bridge, const char *text, size_t size) {
    return bridge->self.status == STATUS_ACTIVE && bridge_exports(bridge, text, size);
}

static bool is_configured(struct bridge *bridge, const char *text, size_t size) {
    const struct text_list *topics = &bridge->latest_config->cluster.topics;
    for (size_t index = 0; index < topics->count; index++)
        if (strlen(topics->items[index]) == size && memcmp(topics->items[index], text, size) == 0)
            return true;
    return false;
}

/* Keeps the gateway subscribed while the topic has any subscriber or is in `cluster.topics`, and tells the
 * other nodes whether it has local subscribers. */
static void sync_topic(struct bridge *bridge, const char *text, size_t size) {
    enum subscribers found =
        is_shared(bridge, text, size) ? find_subscribers(bridge, text, size) : NO_SUBSCRIBERS;
    bool has_local = found == LOCAL_SUBSCRIBERS, is_permanent = is_configured(bridge, text, size);
    if (bridge->gateway_port &&
        !update_membership(bridge->gateway_port, text, size, found != NO_SUBSCRIBERS || is_permanent) &&
        is_permanent)
        log_rate_limited(&bridge->log, "cluster.topics: \"%.*s\" is held, and not as a topic", (int)size,
                         text);
    bool is_announced = set_find(bridge->broker, &bridge->announced_topics, text, size);
    if (is_announced == has_local ||
        !set_update(bridge->broker, &bridge->announced_topics, text, size, has_local))
        return;
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        write_interest(peer, text, size, has_local);
}

static void update_peer(struct peer_node *peer, const char *text, size_t size, bool is_wanted) {
    if (!update_membership(peer->port, text, size, is_wanted && is_shared(peer->bridge, text, size)))
        peer->has_unjoined_topics = true;
    sync_topic(peer->bridge, text, size);
}

static void update_peer_in_all(struct peer_node *peer, bool is_wanted) {
    peer->has_unjoined_topics = false;
    table_for_each (name, &peer->topics, struct topic_name, entry)
        update_peer(peer, name->text, name->size, is_wanted);
}

void topic_sync_changed(struct bridge *bridge) {
    registry_lock(bridge->broker);
    struct table changed = bridge->changed_topics;
    bridge->changed_topics = (struct table){0};
    registry_unlock(bridge->broker);
    table_for_each (name, &changed, struct topic_name, entry)
        sync_topic(bridge, name->text, name->size);
    set_clear(bridge->broker, &changed);
}

static void mark_all_changed(struct bridge *bridge) {
    const struct text_list *topics = &bridge->latest_config->cluster.topics;
    registry_scope(bridge->broker);
    for (size_t index = 0; index < topics->count; index++)
        set_update(bridge->broker, &bridge->changed_topics, topics->items[index],
                   strlen(topics->items[index]), true);
    table_for_each (name, &bridge->broker->names.table, struct name, entry)
        if (name_hub(name) && name_hub(name)->kind == NAME_TOPIC)
            set_update(bridge->broker, &bridge->changed_topics, name->text, name->size, true);
}

void topic_sync_all(struct bridge *bridge) {
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        update_peer_in_all(peer, true);
    mark_all_changed(bridge);
    topic_sync_changed(bridge);
}

void topic_announce_all(struct peer_node *peer) {
    table_for_each (name, &peer->bridge->announced_topics, struct topic_name, entry)
        write_interest(peer, name->text, name->size, true);
}

void topic_drop_peer(struct peer_node *peer) {
    update_peer_in_all(peer, false);
    set_clear(peer->actor.broker, &peer->topics);
}

void topic_forget_all(struct bridge *bridge) {
    set_clear(bridge->broker, &bridge->changed_topics);
    set_clear(bridge->broker, &bridge->announced_topics);
}

void topic_retry_joins(struct peer_node *peer) {
    if (peer->has_unjoined_topics)
        update_peer_in_all(peer, true);
}

bool topic_on_interest(struct peer_node *peer, const struct wire_record *record) {
    struct broker *broker = peer->actor.broker;
    bool is_wanted = record->number;
    if (name_check(record->text, record->text_size, &(struct fault){0}))
        return false;
    bool has_room =
        peer->topics.count < broker->limits.ports && account_has_room(&broker->account, NAME_LIMIT);
    if ((is_wanted && !has_room) ||
        !set_update(broker, &peer->topics, record->text, record->text_size, is_wanted))
        log_rate_limited(&peer->bridge->log,
                         "no room for node \"%s\" in the topic \"%.*s\" (limits ports, %" PRIu64
                         ", and memory)",
                         peer->remote.node, (int)record->text_size, record->text, broker->limits.ports);
    else
        update_peer(peer, record->text, record->text_size, is_wanted);
    return true;
}

void topic_deliver(struct peer_node *peer, const struct wire_record *record) {
    struct port *port;
    struct name *name = bridge_exports(peer->bridge, record->text, record->text_size)
                            ? name_acquire(&peer->actor.broker->names, record->text, record->text_size, &port)
                            : NULL;
    if (!name)
        return;
    if (actor_is_topic(port->owner)) {
        struct send send = {
            .to.port = port->id, .value = record->value, .is_local_only = true, .if_full = IF_FULL_FAIL};
        struct fault fault;
        if (record->number)
            misses_add_to_all(peer->actor.broker->exchange, record->text, record->text_size, record->number);
        send_post(&peer->actor, &send, &(struct blocked_send *){NULL}, &fault);
    }
    port_release(port);
    name_release(name);
}
