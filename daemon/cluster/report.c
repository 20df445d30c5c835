#include "daemon/cluster/report.h"

#include "daemon/cluster/state/peer.h"

#include <stdio.h>

static void add_row(struct buffer *rows, struct node_stats *row, const char *name, const struct actor *actor,
                    const struct traffic *traffic) {
    snprintf(row->name, sizeof row->name, "%s", name);
    row->id = actor->identity.id;
    row->counts[NODE_SENT] = traffic->sent;
    row->counts[NODE_RECEIVED] = traffic->received;
    row->counts[NODE_SENT_BYTES] = traffic->sent_bytes;
    row->counts[NODE_RECEIVED_BYTES] = traffic->received_bytes;
    row->counts[NODE_LOST] = traffic->lost;
    row->counts[NODE_GAPS] = traffic->gaps;
    buffer_append(rows, row, sizeof *row);
}

static const char duplicate_note[] = "duplicate: another daemon has this name";

static void note_version(struct node_stats *row, const char *who, const struct other_version *other) {
    if (other->ttl)
        snprintf(row->note, sizeof row->note, "%s %s", who, version_note(other).text);
}

static const char *note_of_self(const struct bridge *bridge) {
    if (bridge->duplicate_ttl)
        return duplicate_note;
    for (enum permission permission = 0; !*bridge->connection_error && permission < PERMISSION_COUNT;
         permission++)
        if (bridge->heartbeats < bridge->denials[permission].until)
            return bridge->denials[permission].fault.text;
    return bridge->connection_error;
}

static void add_self(struct buffer *rows, struct bridge *bridge) {
    struct node_stats row = {.is_self = true,
                             .state = bridge->self.status == STATUS_STANDBY        ? "duplicate"
                                      : bridge->is_connected && bridge->round_trip ? "up"
                                      : *bridge->connection_error                  ? "down"
                                                                                   : "joining",
                             .round_trip = bridge->is_connected ? bridge->round_trip : 0};
    snprintf(row.note, sizeof row.note, "%s", note_of_self(bridge));
    note_version(&row, "another daemon with this name", &bridge->other_version);
    snprintf(row.server, sizeof row.server, "%s", bridge->is_connected ? bridge->server : "");
    add_row(rows, &row, bridge->self.from.node, bridge->gateway, &bridge->plain_traffic);
}

void report_nodes(struct cluster_ops *ops, struct buffer *rows) {
    static const char *const states[] = {[PEER_JOINING] = "joining", [PEER_UP] = "up", [PEER_DOWN] = "down"};
    struct bridge *bridge = container_of(ops, struct bridge, ops);
    lock_scope(&bridge->lock);
    add_self(rows, bridge);
    list_for_each (peer, &bridge->peers, struct peer_node, link) {
        struct node_stats row = {
            .state = states[peer->state],
            .round_trip = peer->round_trip,
            .counts = {
                [NODE_PORTS] = peer->port_route_count, [NODE_UNCONFIRMED_BYTES] = peer->unconfirmed_bytes}};
        snprintf(row.note, sizeof row.note, "%s", peer->duplicate_ttl ? duplicate_note : "");
        note_version(&row, peer->state == PEER_UP ? "another daemon with this name" : "it",
                     &peer->other_version);
        add_row(rows, &row, peer->remote.node, &peer->actor, &peer->traffic);
    }
}
