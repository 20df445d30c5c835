#include "daemon/cluster/topic.h"

#include "daemon/cluster/name_set.h"
#include "daemon/delivery/send.h"
#include "daemon/dispatch/member.h"
#include "daemon/dispatch/registration.h"
#include "daemon/dispatch/topic.h"

#include <inttypes.h>
#include <sys/param.h>

void topic_note_change(struct bridge *bridge, const struct name *name) {
    if (!bridge->gateway_port)
        return;
    name_set_put(bridge->broker, &bridge->changed_topics, name->text, name->size, true);
    actor_wake(bridge->gateway);
}

/* With the registry held. */
static struct hub *find_topic(struct broker *broker, const char *text, size_t size) {
    struct name *name = name_find(&broker->names, text, size);
    struct hub *hub = name ? name_hub(name) : NULL;
    return hub && hub->kind == NAME_TOPIC ? hub : NULL;
}

struct audience {
    bool is_here, is_abroad;
};

static struct audience find_audience(struct bridge *bridge, const char *text, size_t size) {
    struct audience audience = {0};
    registry_scope(bridge->broker);
    struct hub *hub = find_topic(bridge->broker, text, size);
    if (!hub)
        return audience;
    for (struct list *link = hub->members.next; link != &hub->members && !audience.is_here;
         link = link->next) {
        struct actor *owner = container_of(link, struct member, hub_link)->port->owner;
        audience.is_here = !identity_is_remote(owner->identity);
        audience.is_abroad |= !audience.is_here && owner != bridge->gateway;
    }
    return audience;
}

static bool is_member(struct port *port, const char *text, size_t size) {
    registry_scope(port->owner->broker);
    struct hub *hub = find_topic(port->owner->broker, text, size);
    return hub && member_find(hub, port);
}

/* False if the name is something else here. */
static bool set_membership(struct port *port, const char *text, size_t size, bool is_wanted) {
    struct fault fault;
    if (is_member(port, text, size) == is_wanted)
        return true;
    return is_wanted ? !name_register(port, &(struct registration){text, size, NAME_TOPIC, 0}, &fault)
                     : !name_unregister(port->owner, text, size, port->id, false, &fault);
}

static void write_interest(struct peer *peer, const char *text, size_t size, bool is_wanted) {
    peer_write(peer,
               &(struct record){.kind = RECORD_TOPIC, .text = text, .text_size = size, .number = is_wanted});
}

static bool spans(struct bridge *bridge, const char *text, size_t size) {
    return bridge->self.stance == STANCE_PRESENT && bridge_exports(bridge, text, size);
}

static bool is_configured(struct bridge *bridge, const char *text, size_t size) {
    const struct text_list *topics = &bridge->latest->cluster.topics;
    for (size_t index = 0; index < topics->count; index++)
        if (strlen(topics->items[index]) == size && memcmp(topics->items[index], text, size) == 0)
            return true;
    return false;
}

/* Has what the other nodes were told, and the gateway, follow the topic's subscribers. */
static void review(struct bridge *bridge, const char *text, size_t size) {
    struct audience audience =
        spans(bridge, text, size) ? find_audience(bridge, text, size) : (struct audience){0};
    bool is_standing = is_configured(bridge, text, size);
    if (bridge->gateway_port &&
        !set_membership(bridge->gateway_port, text, size,
                        audience.is_here || audience.is_abroad || is_standing) &&
        is_standing)
        log_rate_limited(&bridge->log, "cluster.topics: \"%.*s\" is held, and not as a topic", (int)size,
                         text);
    if (name_set_has(bridge->broker, &bridge->announced_topics, text, size) == audience.is_here ||
        !name_set_put(bridge->broker, &bridge->announced_topics, text, size, audience.is_here))
        return;
    list_each (link, &bridge->peers)
        write_interest(peer_of(link), text, size, audience.is_here);
}

static void seat_peer(struct peer *peer, const char *text, size_t size, bool is_wanted) {
    if (!set_membership(peer->port, text, size, is_wanted && spans(peer->bridge, text, size)))
        peer->has_unjoined_topics = true;
    review(peer->bridge, text, size);
}

static void seat_peer_in_all(struct peer *peer, bool is_wanted) {
    peer->has_unjoined_topics = false;
    table_each (entry, &peer->topics, 0)
        seat_peer(peer, listed_name_of(entry)->text, listed_name_of(entry)->size, is_wanted);
}

void topic_attend(struct bridge *bridge) {
    registry_lock(bridge->broker);
    struct table changed = bridge->changed_topics;
    bridge->changed_topics = (struct table){0};
    registry_unlock(bridge->broker);
    table_each (entry, &changed, 0)
        review(bridge, listed_name_of(entry)->text, listed_name_of(entry)->size);
    name_set_clear(bridge->broker, &changed);
}

static void note_all(struct bridge *bridge) {
    const struct text_list *topics = &bridge->latest->cluster.topics;
    registry_scope(bridge->broker);
    for (size_t index = 0; index < topics->count; index++)
        name_set_put(bridge->broker, &bridge->changed_topics, topics->items[index],
                     strlen(topics->items[index]), true);
    table_each (entry, &bridge->broker->names.table, 0) {
        struct name *name = container_of(entry, struct name, entry);
        if (name_hub(name) && name_hub(name)->kind == NAME_TOPIC)
            name_set_put(bridge->broker, &bridge->changed_topics, name->text, name->size, true);
    }
}

void topic_review_all(struct bridge *bridge) {
    list_each (link, &bridge->peers)
        seat_peer_in_all(peer_of(link), true);
    note_all(bridge);
    topic_attend(bridge);
}

void topic_greet(struct peer *peer) {
    table_each (entry, &peer->bridge->announced_topics, 0)
        write_interest(peer, listed_name_of(entry)->text, listed_name_of(entry)->size, true);
}

void topic_drop_peer(struct peer *peer) {
    seat_peer_in_all(peer, false);
    name_set_clear(peer->actor.broker, &peer->topics);
}

void topic_retry(struct peer *peer) {
    if (peer->has_unjoined_topics)
        seat_peer_in_all(peer, true);
}

bool topic_heed(struct peer *peer, const struct record *record) {
    struct broker *broker = peer->actor.broker;
    bool is_wanted = record->number;
    if (name_check(record->text, record->text_size, &(struct fault){0}))
        return false;
    bool has_room =
        peer->topics.count < broker->limits.ports && account_has_room(&broker->account, NAME_LIMIT);
    if ((is_wanted && !has_room) ||
        !name_set_put(broker, &peer->topics, record->text, record->text_size, is_wanted))
        log_rate_limited(&peer->bridge->log,
                         "no room for node \"%s\" in the topic \"%.*s\" (limits ports, %" PRIu64
                         ", and memory)",
                         peer->far.node, (int)record->text_size, record->text, broker->limits.ports);
    else
        seat_peer(peer, record->text, record->text_size, is_wanted);
    return true;
}

static void add_missed(struct hub *hub, uint64_t missed) {
    lock_scope(&hub->actor.lock);
    list_each (link, &hub->members) {
        struct member *member = container_of(link, struct member, hub_link);
        if (!identity_is_remote(member->port->owner->identity))
            member->missed = (uint32_t)MIN(member->missed + MIN(missed, UINT32_MAX), UINT32_MAX);
    }
}

void topic_deliver(struct peer *peer, const struct record *record) {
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
            add_missed(hub_of(port->owner), record->number);
        send_post(&peer->actor, &send, &(struct blocked_send *){NULL}, &fault);
    }
    port_release(port);
    name_release(name);
}
