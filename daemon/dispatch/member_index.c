#include "daemon/dispatch/member_index.h"

#include "daemon/actor/broker.h"
#include "daemon/base/siphash.h"

static uint64_t hash_of(const struct hub *hub, uint64_t id) {
    uint64_t pair[] = {hub->actor.identity.id, id};
    return siphash(hub->actor.broker->names.key, pair, sizeof pair);
}

struct member *member_find(struct hub *hub, struct port *port) {
    uint64_t hash = hash_of(hub, port->id);
    for (struct table_entry *entry = table_find(&hub->actor.broker->members_by_port, hash);
         entry && entry->hash == hash; entry = entry->next) {
        struct member *member = container_of(entry, struct member, by_port);
        if (member->hub == hub && member->port == port)
            return member;
    }
    return NULL;
}

struct member *member_find_owned(struct hub *hub, const struct actor *owner) {
    uint64_t hash = hash_of(hub, owner->identity.id);
    for (struct table_entry *entry = table_find(&hub->actor.broker->members_by_owner, hash);
         entry && entry->hash == hash; entry = entry->next) {
        struct member *member = container_of(entry, struct member, by_owner);
        if (member->hub == hub && member->port->owner == owner)
            return member;
    }
    return NULL;
}

/* Only an owner's oldest is in the table, or all would share one chain. The others are linked to it. */
void member_index_add(struct member *member, struct port *port) {
    struct hub *hub = member->hub;
    struct broker *broker = hub->actor.broker;
    struct member *oldest = member_find_owned(hub, port->owner);
    table_add(&broker->members_by_port, &member->by_port, hash_of(hub, port->id));
    list_init(&member->sibling_link);
    if (oldest)
        list_append(&oldest->sibling_link, &member->sibling_link);
    else
        table_add(&broker->members_by_owner, &member->by_owner, hash_of(hub, port->owner->identity.id));
}

void member_index_remove(struct member *member) {
    struct broker *broker = member->hub->actor.broker;
    table_remove(&broker->members_by_port, &member->by_port);
    if (member_find_owned(member->hub, member->port->owner) == member) {
        struct member *heir = container_of(member->sibling_link.next, struct member, sibling_link);
        table_remove(&broker->members_by_owner, &member->by_owner);
        if (heir != member)
            table_add(&broker->members_by_owner, &heir->by_owner, member->by_owner.hash);
    }
    list_remove(&member->sibling_link);
}
