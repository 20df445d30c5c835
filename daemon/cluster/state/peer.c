#include "daemon/cluster/state/peer.h"

#include "daemon/base/random.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_PEERS = 1024 };

static uint64_t hash_of(struct bridge *bridge, const char *node) {
    return name_hash(&bridge->broker->names, node, strlen(node));
}

struct peer_node *peer_find(struct bridge *bridge, const char *node) {
    assert(lock_is_held(&bridge->lock));
    table_for_each_match (peer, &bridge->peers_by_name, hash_of(bridge, node), struct peer_node, entry)
        if (strcmp(peer->remote.node, node) == 0)
            return peer;
    return NULL;
}

int peer_open(struct bridge *bridge, const char *node, bool was_heard, struct peer_node **out,
              struct fault *fault) {
    if ((*out = peer_find(bridge, node)))
        return 0;
    if (bridge->peers_by_name.count >= (was_heard ? MOST_PEERS : MOST_PEERS / 2))
        return fault_set(fault, ISO_E_LIMIT, "there is no place for node \"%s\": %zu nodes are known", node,
                         bridge->peers_by_name.count);
    struct peer_node *peer = malloc(sizeof *peer);
    if (!peer)
        return fault_no_memory(fault);
    *peer = (struct peer_node){.bridge = bridge, .session = random_id()};
    snprintf(peer->remote.node, sizeof peer->remote.node, "%s", node);
    list_init(&peer->flush_link);
    list_init(&peer->name_routes);
    list_init(&peer->port_routes);
    list_init(&peer->in_transit);
    list_init(&peer->pending);
    list_init(&peer->unsent_jobs);
    list_init(&peer->blocked_sends);
    list_init(&peer->calls);
    list_init(&peer->ready_streams);
    int error = bridge_init_actor(bridge, &peer->actor, bridge->peer_ops, node, &peer->port, fault);
    account_charge(peer->actor.account, sizeof *peer);
    if (error) {
        bridge_close_actor(&peer->actor);
        return error;
    }
    table_add(&bridge->peers_by_name, &peer->entry, hash_of(bridge, node));
    list_append(&bridge->peers, &peer->link);
    *out = peer;
    return 0;
}

struct peer_node *peer_open_heard(struct bridge *bridge, const struct daemon_id *from) {
    struct peer_node *peer;
    struct fault fault;
    if (peer_open(bridge, from->node, true, &peer, &fault)) {
        log_rate_limited(&bridge->log, "%s", fault.text);
        return NULL;
    }
    if (peer->state != PEER_UP)
        peer->remote.incarnation = from->incarnation;
    return peer;
}

int peer_explain_unreachable(struct bridge *bridge, const char *node, const char *why, struct fault *fault) {
    if (bridge->is_stopping)
        return fault_set(fault, ISO_E_UNREACHABLE, "node \"%s\" is unreachable: this daemon is stopping",
                         node);
    if (bridge->self.status == STATUS_STANDBY)
        return fault_set(fault, ISO_E_UNREACHABLE,
                         "node \"%s\" is unreachable: another daemon has this node's name, \"%s\"", node,
                         bridge->self.from.node);
    if (!bridge->is_connected)
        return fault_set(fault, ISO_E_UNREACHABLE,
                         "node \"%s\" is unreachable: this daemon has no connection to NATS", node);
    const struct peer_node *peer = peer_find(bridge, node);
    return fault_set(fault, ISO_E_UNREACHABLE, "node \"%s\" is unreachable: it %s", node,
                     peer && peer->other_version.ttl ? version_note(&peer->other_version).text : why);
}

int peer_open_for_send(struct bridge *bridge, const char *node, bool will_wait, struct peer_node **out,
                       struct fault *fault) {
    struct peer_node *peer = peer_find(bridge, node);
    /* For its first `timeout`, a daemon assumes that an unknown node is about to be heard from. */
    bool may_be_up = peer ? peer->state != PEER_DOWN : bridge->heartbeats <= HEARTBEATS_PER_TIMEOUT;
    const char *why = peer && peer->remote.incarnation ? "is down" : "has not been heard from";
    if (bridge->is_stopping || (!may_be_up && !will_wait))
        return peer_explain_unreachable(bridge, node, why, fault);
    int error = peer_open(bridge, node, false, out, fault);
    if (!error && !may_be_up)
        (*out)->state = PEER_DOWN;
    return error;
}

void peer_request_flush(struct peer_node *peer) {
    assert(lock_is_held(&peer->bridge->lock));
    if (list_is_empty(&peer->flush_link))
        list_append(&peer->bridge->to_flush, &peer->flush_link);
}

void peer_write(struct peer_node *peer, const struct wire_record *record) {
    if (peer->state != PEER_UP)
        return;
    record_write(&peer->stream.out, record);
    peer_request_flush(peer);
}

void peer_write_error(struct peer_node *peer, enum record_kind kind, uint64_t serial,
                      const struct fault *fault) {
    peer_write(peer, &(struct wire_record){.kind = kind,
                                           .serial = serial,
                                           .error = fault->code,
                                           .text = fault->text,
                                           .text_size = strlen(fault->text)});
}

void peer_ping(struct peer_node *peer) {
    peer->ping = clock_now();
    peer->must_send_packet = true;
    peer_request_flush(peer);
}
