#include "daemon/cluster/presence.h"

#include "daemon/cluster/relay/outgoing.h"
#include "daemon/cluster/relay/topic.h"
#include "daemon/cluster/session.h"

#include <sys/param.h>

static void send_hello(struct bridge *bridge) {
    uint8_t bytes[PACKET_HEAD_LIMIT];
    struct buffer hello = {bytes, 0, sizeof bytes, false};
    bridge->self.timestamp = clock_now();
    hello_write(&hello, &bridge->self);
    link_publish(bridge->nats,
                 &(struct publication){.subject = SUBJECT_HELLO, .body = reader_of(bytes, hello.size)});
}

static void set_status(struct bridge *bridge, enum daemon_status status) {
    bridge->self.status = status;
    send_hello(bridge);
    if (status != STATUS_ACTIVE)
        list_for_each (peer, &bridge->peers, struct peer_node, link)
            session_end(peer, "is down", LOG_AS_NOTICE);
    topic_sync_all(bridge);
}

/* Other versions */

/* A peer that is down keeps its routes to ports, and each of those holds the text of its error. */
static void update_refusals(struct peer_node *peer) {
    struct fault fault;
    if (peer->state != PEER_DOWN)
        return;
    peer_explain_unreachable(peer->bridge, peer->remote.node, "is down", &fault);
    route_refuse_all(peer, &fault);
}

/* A session goes on while its own daemon answers, since this hello may be from a second one with the name. */
static void on_hello_of_other_version(struct bridge *bridge, const char *node, uint64_t version) {
    struct peer_node *peer = NULL;
    struct fault fault;
    if (strcmp(node, bridge->self.from.node) != 0 && peer_open(bridge, node, true, &peer, &fault)) {
        log_rate_limited(&bridge->log, "%s", fault.text);
        return;
    }
    struct other_version *other = peer ? &peer->other_version : &bridge->other_version;
    bool is_new = !other->ttl || other->version != version;
    *other = (struct other_version){version, HEARTBEATS_PER_TIMEOUT, other->was_logged && !is_new};
    if (!other->was_logged && (other->was_logged = log_limiter_allows(&bridge->log, 20, 2)))
        log_with_drop_count(&bridge->log, LOG_AS_WARNING, "%s \"%s\" %s",
                            peer ? "node" : "another daemon named", node, version_note(other).text);
    if (peer && peer->state == PEER_JOINING)
        session_end(peer, "is down", LOG_AS_WARNING);
    else if (peer && is_new)
        update_refusals(peer);
}

/* Heartbeats */

/* A peer is kept while its node may still accept an offer; otherwise that session would end again at once. */
static bool is_forgettable(struct peer_node *peer) {
    const struct config_cluster *config = &peer->bridge->start_config->cluster;
    return !peer->unanswered.count && !peer->offer_ttl && !peer->other_version.ttl &&
           ((!peer->remote.incarnation && !peer->route_count) ||
            peer->silent_heartbeats * config->timeout_ms / HEARTBEATS_PER_TIMEOUT >= config->forget_ms);
}

static void peer_heartbeat(struct peer_node *peer) {
    peer->duplicate_ttl -= peer->duplicate_ttl > 0;
    peer->offer_ttl -= peer->offer_ttl > 0;
    if (peer->other_version.ttl && !--peer->other_version.ttl)
        update_refusals(peer);
    if (++peer->silent_heartbeats >= HEARTBEATS_PER_TIMEOUT)
        session_end(peer, peer->remote.incarnation ? "does not answer" : "has not been heard from",
                    LOG_AS_WARNING);
    outgoing_drop_ended_lookups(peer);
    if (peer->state == PEER_UP) {
        route_close_idle(peer);
        topic_retry_joins(peer);
        value_source_retry(&peer->value_source);
        byte_stream_trim(&peer->stream);
        peer_ping(peer);
    } else if (peer->state == PEER_DOWN && is_forgettable(peer)) {
        session_forget_peer(peer);
    }
}

void presence_heartbeat(struct bridge *bridge) {
    bridge->heartbeats++;
    /* This daemon's own hellos come back, so a silent server is frozen or unreachable. Giving up on it early
     * leaves time to find another before the other nodes give up on this one. On a slow uplink the hellos
     * wait behind a backlog, so a server that is taking the backlog does not count as silent. */
    if (link_is_sending_backlog(bridge->nats))
        bridge->silent_heartbeats = 0;
    if (bridge->is_connected && ++bridge->silent_heartbeats > HEARTBEATS_PER_TIMEOUT / 2)
        link_abort_connection(bridge->nats);
    bridge->duplicate_ttl -= bridge->duplicate_ttl > 0;
    bridge->standby_ttl -= bridge->standby_ttl > 0;
    bridge->other_version.ttl -= bridge->other_version.ttl > 0;
    if (bridge->self.status == STATUS_STANDBY && !bridge->standby_ttl) {
        log_notice("the other daemon named \"%s\" has gone, and this one takes its place",
                   bridge->self.from.node);
        set_status(bridge, STATUS_ACTIVE);
    } else {
        send_hello(bridge);
    }
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        peer_heartbeat(peer);
}

void presence_on_timer(struct bridge *bridge) {
    uint64_t now = clock_now(), timeout = bridge->start_config->cluster.timeout_ms * MILLISECOND;
    if (now >= bridge->acks_due)
        session_request_acks(bridge);
    if (now >= bridge->next_heartbeat) {
        bridge->next_heartbeat = now + timeout / HEARTBEATS_PER_TIMEOUT;
        if (!bridge->is_stopping && !link_start(bridge->nats))
            log_rate_limited(&bridge->log, "cannot start the thread for NATS");
        link_check_deadline(bridge->nats);
        presence_heartbeat(bridge);
    }
    timer_arm(&bridge->broker->timers, &bridge->timer, MIN(bridge->acks_due, bridge->next_heartbeat));
}

void presence_on_connected(struct bridge *bridge) {
    bridge->silent_heartbeats = 0;
    send_hello(bridge);
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        peer_ping(peer);
}

void presence_leave(struct bridge *bridge) {
    session_request_acks(bridge);
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        session_flush(peer);
    set_status(bridge, STATUS_LEAVING);
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        session_forget_peer(peer);
}

/* Receiving hellos */

/* Another daemon has this node's name. The younger of the two goes on standby until the older has gone. */
static void on_hello_from_duplicate(struct bridge *bridge, const struct hello *other) {
    const struct hello *self = &bridge->self;
    bool is_older = other->start_time != self->start_time ? other->start_time < self->start_time
                                                          : other->from.incarnation < self->from.incarnation;
    if (other->status == STATUS_LEAVING) {
        bridge->duplicate_ttl = 0;
        bridge->standby_ttl = is_older ? 0 : bridge->standby_ttl;
        return;
    }
    if (!bridge->duplicate_ttl)
        log_rate_limited(
            &bridge->log, "duplicate node name: another daemon is named \"%s\" too, and %s; rename one",
            self->from.node,
            is_older ? "started first, so this one stands aside" : "stands aside, as it started later");
    bridge->duplicate_ttl = HEARTBEATS_PER_TIMEOUT;
    if (is_older)
        bridge->standby_ttl = HEARTBEATS_PER_TIMEOUT;
    if (is_older && self->status == STATUS_ACTIVE)
        set_status(bridge, STATUS_STANDBY);
    else if (!is_older && other->status == STATUS_ACTIVE)
        send_hello(bridge);
}

static void report_duplicate(struct peer_node *peer) {
    if (!peer->duplicate_ttl)
        log_rate_limited(&peer->bridge->log, "duplicate node name: two daemons are named \"%s\"; rename one",
                         peer->remote.node);
    peer->duplicate_ttl = HEARTBEATS_PER_TIMEOUT;
}

/* A hello from a new incarnation means a restart or a duplicate. A duplicate goes on standby as soon as the
 * known daemon answers it. So it is a restart if such hellos continue while the known daemon is silent. */
static void check_for_restart(struct peer_node *peer, uint64_t incarnation) {
    if (peer->new_incarnation != incarnation) {
        peer->new_incarnation = incarnation;
        peer->new_incarnation_since = peer->bridge->heartbeats;
    } else if (peer->bridge->heartbeats > peer->new_incarnation_since && peer->silent_heartbeats > 1) {
        session_end(peer, "has restarted", LOG_AS_WARNING);
    }
}

static void on_hello_from_peer(struct bridge *bridge, const struct hello *hello) {
    struct peer_node *peer = peer_find(bridge, hello->from.node);
    bool is_known = peer && peer->remote.incarnation == hello->from.incarnation;
    if (hello->status != STATUS_ACTIVE) {
        if (peer && hello->status == STATUS_STANDBY)
            report_duplicate(peer);
        if (is_known)
            session_end(peer, hello->status == STATUS_STANDBY ? "stands aside" : "has stopped",
                        LOG_AS_NOTICE);
        return;
    }
    if (peer && peer->state == PEER_UP && !is_known)
        check_for_restart(peer, hello->from.incarnation);
    if ((peer = peer_open_heard(bridge, &hello->from)) && peer->state != PEER_UP)
        session_offer(peer, 0);
}

/* Only the return of its own hello proves to this daemon that the server has accepted its subscriptions. */
static void on_own_hello(struct bridge *bridge, uint64_t timestamp) {
    if (*bridge->connection_error)
        log_notice("connected to NATS at %s", bridge->server);
    *bridge->connection_error = '\0';
    bridge->round_trip = clock_now() - timestamp;
}

bool presence_receive(struct bridge *bridge, const struct nats_message *message) {
    struct hello hello;
    uint64_t version;
    if (hello_parse_version(&version, hello.from.node, message->data, message->size) &&
        version != WIRE_VERSION) {
        if (bridge->self.status != STATUS_LEAVING)
            on_hello_of_other_version(bridge, hello.from.node, version);
        return true;
    }
    if (!hello_parse(&hello, message->data, message->size))
        return false;
    if (strcmp(hello.from.node, bridge->self.from.node) != 0) {
        if (bridge->self.status == STATUS_ACTIVE)
            on_hello_from_peer(bridge, &hello);
    } else if (hello.from.incarnation != bridge->self.from.incarnation) {
        on_hello_from_duplicate(bridge, &hello);
    } else if (hello.timestamp < clock_now()) {
        on_own_hello(bridge, hello.timestamp);
    }
    return true;
}
