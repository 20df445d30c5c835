#include "daemon/cluster/relay/topic.h"

#include "daemon/cluster/relay/name_set.h"
#include "daemon/dispatch/member.h"
#include "daemon/dispatch/registration.h"
#include "daemon/topic/capture.h"
#include "daemon/topic/unlisted.h"

#include <inttypes.h>

static bool is_shared(struct bridge *bridge, const char *pattern) {
    return bridge->self.status == STATUS_ACTIVE && bridge_overlaps_export(bridge, pattern);
}

static bool is_in_list(const struct text_list *list, const char *text) {
    for (size_t index = 0; index < list->count; index++)
        if (strcmp(list->items[index], text) == 0)
            return true;
    return false;
}

static struct hub *find_topic(struct broker *broker, const char *text) {
    assert(registry_is_held(broker));
    struct name *name = name_find(&broker->names, text, strlen(text));
    struct hub *hub = name ? name_hub(name) : NULL;
    return hub && hub->kind == NAME_TOPIC ? hub : NULL;
}

/* The subscriptions of peers and of the gateway. The gateway gets no miss reports, since it tells nobody. */

static bool is_peer(const struct bridge *bridge, const struct port *port) {
    return port->owner != bridge->gateway;
}

static bool is_member(struct port *port, const char *text) {
    registry_scope(port->owner->broker);
    struct hub *hub = find_topic(port->owner->broker, text);
    return hub && member_find(hub, port);
}

/* Each of these subscribes or unsubscribes the port, and returns false on failure. The first fails if the
 * name is held here, and not as a topic. */
static bool update_listed(struct bridge *bridge, struct port *port, const char *text, bool is_wanted) {
    struct registration registration = {text, strlen(text), .kind = NAME_TOPIC,
                                        .reports_misses = is_peer(bridge, port)};
    struct fault fault;
    if (is_member(port, text) == is_wanted)
        return true;
    return is_wanted ? !name_register(port, &registration, &fault)
                     : !name_unregister(port->owner, text, strlen(text), port->id, false, &fault);
}

static bool update_unlisted(struct bridge *bridge, struct port *port, struct set_name *name, bool is_wanted) {
    if ((name->unlisted != NULL) == is_wanted)
        return true;
    registry_scope(bridge->broker);
    if (is_wanted)
        return !subscribe_unlisted(port, name->text, is_peer(bridge, port), &name->unlisted,
                                   &(struct fault){0});
    member_leave(name->unlisted);
    name->unlisted = NULL;
    return true;
}

/* A name that is only captured must not become a topic here, or a plain post to it would succeed. The new
 * kind of subscription begins before the old one ends, so that no publish falls between them. */
static void update_peer(struct peer_node *peer, struct set_name *name) {
    struct bridge *bridge = peer->bridge;
    bool is_wanted = name->interest != INTEREST_NONE && is_shared(bridge, name->text);
    bool is_unlisted =
        is_wanted && name->interest == INTEREST_CAPTURED && !name_is_pattern(name->text, name->size);
    if ((is_unlisted && !update_unlisted(bridge, peer->port, name, true)) ||
        !update_listed(bridge, peer->port, name->text, is_wanted && !is_unlisted))
        peer->has_unjoined_topics = true;
    else if (!is_unlisted)
        update_unlisted(bridge, peer->port, name, false);
}

static void update_peer_in_all(struct peer_node *peer) {
    peer->has_unjoined_topics = false;
    table_for_each (name, &peer->topics, struct set_name, entry)
        update_peer(peer, name);
}

void topic_retry_joins(struct peer_node *peer) {
    if (peer->has_unjoined_topics)
        update_peer_in_all(peer);
}

void topic_drop_peer(struct peer_node *peer) {
    table_for_each (name, &peer->topics, struct set_name, entry)
        name->interest = INTEREST_NONE;
    update_peer_in_all(peer);
    name_set_clear(peer->actor.broker, &peer->topics);
}

bool topic_on_interest(struct peer_node *peer, const struct wire_record *record) {
    struct broker *broker = peer->actor.broker;
    if (record->number > INTEREST_CAPTURED ||
        name_check_pattern(record->text, record->text_size, &(struct fault){0}))
        return false;
    struct set_name *name = name_set_find(broker, &peer->topics, record->text, record->text_size);
    if (!name && record->number == INTEREST_NONE)
        return true;
    if (!name && peer->topics.count < broker->limits.ports && account_has_room(&broker->account, NAME_LIMIT))
        name = name_set_add(broker, &peer->topics, record->text, record->text_size);
    if (!name) {
        log_rate_limited(&peer->bridge->log,
                         "no room for node \"%s\" in the topic \"%.*s\" (limits ports, %" PRIu64
                         ", and memory)",
                         peer->remote.node, (int)record->text_size, record->text, broker->limits.ports);
        return true;
    }
    name->interest = (enum interest)record->number;
    update_peer(peer, name);
    if (name->interest == INTEREST_NONE)
        name_set_remove(broker, &peer->topics, name);
    return true;
}

/* An entry whose pattern is no longer exported ends last, so that no publish falls between two patterns. */
static void subscribe_gateway(struct bridge *bridge) {
    const struct text_list none = {0};
    const struct text_list *exports =
        bridge->self.status == STATUS_ACTIVE ? &bridge->latest_config->cluster.exports : &none;
    for (size_t index = 0; index < exports->count; index++) {
        const char *pattern = exports->items[index];
        if (name_check_pattern(pattern, strlen(pattern), &(struct fault){0}))
            continue; /* it has an @, so it matches no name */
        struct set_name *name =
            name_set_add(bridge->broker, &bridge->gateway_patterns, pattern, strlen(pattern));
        if (!name || !update_unlisted(bridge, bridge->gateway_port, name, true))
            log_error("plain NATS clients will not hear \"%s\" until a reload: out of memory", pattern);
    }
    struct table_entry *next = table_seek(&bridge->gateway_patterns, 0);
    while (next) {
        struct set_name *name = container_of(next, struct set_name, entry);
        next = table_next(&bridge->gateway_patterns, next);
        if (is_in_list(exports, name->text))
            continue;
        update_unlisted(bridge, bridge->gateway_port, name, false);
        name_set_remove(bridge->broker, &bridge->gateway_patterns, name);
    }
}

/* This node's interest */

static bool has_local_subscriber(struct broker *broker, const char *text) {
    registry_scope(broker);
    struct hub *hub = find_topic(broker, text);
    if (hub)
        list_for_each (member, &hub->members, struct member, hub_link)
            if (!identity_is_remote(member->port->owner->identity))
                return true;
    return false;
}

static enum interest find_interest(struct bridge *bridge, const char *text) {
    if (!is_shared(bridge, text))
        return INTEREST_NONE;
    if (has_local_subscriber(bridge->broker, text))
        return INTEREST_SUBSCRIBED;
    return name_set_find(bridge->broker, &bridge->captured, text, strlen(text)) ? INTEREST_CAPTURED
                                                                                : INTEREST_NONE;
}

static void write_interest(struct peer_node *peer, const struct set_name *name) {
    peer_write(peer, &(struct wire_record){.kind = RECORD_TOPIC,
                                           .text = name->text,
                                           .text_size = name->size,
                                           .number = name->interest});
}

static void announce(struct bridge *bridge, const char *text) {
    enum interest interest = find_interest(bridge, text);
    struct set_name *name = (interest == INTEREST_NONE ? name_set_find : name_set_add)(
        bridge->broker, &bridge->announced_topics, text, strlen(text));
    if (!name || name->interest == interest)
        return;
    name->interest = interest;
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        write_interest(peer, name);
    if (interest == INTEREST_NONE)
        name_set_remove(bridge->broker, &bridge->announced_topics, name);
}

void topic_ensure_announced(struct bridge *bridge, const char *pattern) {
    if (!name_set_find(bridge->broker, &bridge->announced_topics, pattern, strlen(pattern)))
        announce(bridge, pattern);
}

void topic_announce_all(struct peer_node *peer) {
    table_for_each (name, &peer->bridge->announced_topics, struct set_name, entry)
        write_interest(peer, name);
}

/* Changes */

/* The gateway's membership makes a name in `cluster.topics` a topic. */
static void sync_topic(struct bridge *bridge, const char *text) {
    bool is_permanent = is_in_list(&bridge->latest_config->cluster.topics, text);
    if (bridge->gateway_port && !update_listed(bridge, bridge->gateway_port, text, is_permanent) &&
        is_permanent)
        log_rate_limited(&bridge->log, "cluster.topics: \"%s\" is held, and not as a topic", text);
    announce(bridge, text);
}

void topic_mark_changed(struct bridge *bridge, const struct name *name) {
    assert(registry_is_held(bridge->broker));
    if (!bridge->gateway_port)
        return;
    name_set_add(bridge->broker, &bridge->changed_topics, name->text, name->size);
    actor_wake(bridge->gateway);
}

static void add_captured(const char *pattern, void *context) {
    struct bridge *bridge = context;
    name_set_add(bridge->broker, &bridge->captured, pattern, strlen(pattern));
}

static void sync_captures(struct bridge *bridge) {
    struct table before = bridge->captured;
    bridge->captured = (struct table){0};
    captures_list_patterns(bridge->broker->exchange, add_captured, bridge);
    table_for_each (name, &bridge->captured, struct set_name, entry)
        announce(bridge, name->text);
    table_for_each (name, &before, struct set_name, entry)
        announce(bridge, name->text);
    name_set_clear(bridge->broker, &before);
}

void topic_sync_changed(struct bridge *bridge) {
    registry_lock(bridge->broker);
    struct table changed = bridge->changed_topics;
    bridge->changed_topics = (struct table){0};
    registry_unlock(bridge->broker);
    if (captures_have_changed(bridge->broker->exchange))
        sync_captures(bridge);
    table_for_each (name, &changed, struct set_name, entry)
        sync_topic(bridge, name->text);
    name_set_clear(bridge->broker, &changed);
}

static void mark_all_changed(struct bridge *bridge) {
    const struct text_list *topics = &bridge->latest_config->cluster.topics;
    registry_scope(bridge->broker);
    for (size_t index = 0; index < topics->count; index++)
        name_set_add(bridge->broker, &bridge->changed_topics, topics->items[index],
                     strlen(topics->items[index]));
    table_for_each (name, &bridge->broker->names.table, struct name, entry)
        if (name_hub(name) && name_hub(name)->kind == NAME_TOPIC)
            name_set_add(bridge->broker, &bridge->changed_topics, name->text, name->size);
}

void topic_sync_all(struct bridge *bridge) {
    if (bridge->gateway_port)
        subscribe_gateway(bridge);
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        update_peer_in_all(peer);
    mark_all_changed(bridge);
    sync_captures(bridge);
    topic_sync_changed(bridge);
}

void topic_forget_all(struct bridge *bridge) {
    name_set_clear(bridge->broker, &bridge->changed_topics);
    name_set_clear(bridge->broker, &bridge->announced_topics);
    name_set_clear(bridge->broker, &bridge->captured);
    name_set_clear(bridge->broker, &bridge->gateway_patterns);
}
