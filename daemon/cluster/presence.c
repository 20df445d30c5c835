#include "daemon/cluster/presence.h"

#include "daemon/cluster/incoming.h"
#include "daemon/cluster/outgoing.h"
#include "daemon/cluster/route.h"
#include "daemon/cluster/topic.h"

/* Past either, a receipt goes at once, since the sender may be waiting for it. */
enum { UNTOLD_BYTES = 16 << 10, UNTOLD_MESSAGES = 32 };

static void say_hello(struct bridge *bridge) {
    uint8_t bytes[PACKET_HEAD_LIMIT];
    struct buffer hello = {bytes, 0, sizeof bytes, false};
    bridge->self.stamp = clock_now();
    hello_write(&hello, &bridge->self);
    link_publish(bridge->link,
                 &(struct publication){.subject = SUBJECT_HELLO, .body = reader_of(bytes, hello.size)});
}

static void ping(struct peer *peer) {
    peer->ping = clock_now();
    peer->owes_packet = true;
    peer_stir(peer);
}

static void end_session(struct peer *peer, const char *why, enum log_priority priority) {
    if (peer->state != PEER_DOWN)
        peer_end_session(peer, why, priority);
}

static void take_stance(struct bridge *bridge, enum stance stance) {
    bridge->self.stance = stance;
    say_hello(bridge);
    if (stance != STANCE_PRESENT)
        list_each (link, &bridge->peers)
            end_session(peer_of(link), "is down", LOG_AS_NOTICE);
    topic_review_all(bridge);
}

/* Time */

/* A peer that may still accept our offer is kept, or the session that it begins would end again at once. */
static bool is_forgettable(struct peer *peer) {
    const struct config_cluster *config = bridge_config(peer->bridge);
    return !peer->awaited.count && !peer->offer_beats &&
           ((!peer->far.incarnation && !peer->route_count) ||
            peer->silent_beats * config->timeout_ms / BEATS_OF_SILENCE >= config->forget_ms);
}

static void beat_for(struct peer *peer) {
    peer->twin_beats -= peer->twin_beats > 0;
    peer->offer_beats -= peer->offer_beats > 0;
    if (++peer->silent_beats >= BEATS_OF_SILENCE)
        end_session(peer, peer->far.incarnation ? "does not answer" : "has not been heard from",
                    LOG_AS_WARNING);
    outgoing_drop_ended_lookups(peer);
    if (peer->state == PEER_UP) {
        route_close_idle(peer);
        topic_retry(peer);
        stream_trim(&peer->stream);
        ping(peer);
    } else if (peer->state == PEER_DOWN && is_forgettable(peer)) {
        peer_forget(peer);
    }
}

void presence_beat(struct bridge *bridge) {
    bridge->beats++;
    /* Our own hellos come back, so a server that brings nothing is frozen or out of reach. Giving up on it
     * early leaves time to find another before the peers give up on us. On a slow uplink the hellos are
     * behind a backlog, and the server shows that it is there by taking that. */
    if (link_is_sending_backlog(bridge->link))
        bridge->quiet_beats = 0;
    if (bridge->is_connected && ++bridge->quiet_beats > BEATS_OF_SILENCE / 2)
        link_cut(bridge->link);
    bridge->twin_beats -= bridge->twin_beats > 0;
    bridge->elder_twin_beats -= bridge->elder_twin_beats > 0;
    if (bridge->self.stance == STANCE_ASIDE && !bridge->elder_twin_beats) {
        log_notice("the other daemon named \"%s\" has gone, and this one takes its place",
                   bridge->self.from.node);
        take_stance(bridge, STANCE_PRESENT);
    } else {
        say_hello(bridge);
    }
    list_each (link, &bridge->peers)
        beat_for(peer_of(link));
}

void presence_resume(struct bridge *bridge) {
    bridge->quiet_beats = 0;
    say_hello(bridge);
    list_each (link, &bridge->peers)
        ping(peer_of(link));
}

void presence_note_unsent_packet(struct bridge *bridge, const char *subject) {
    list_each (link, &bridge->peers)
        if (strcmp(subject_of_daemon(&peer_of(link)->far).text, subject) == 0)
            ping(peer_of(link));
}

void presence_leave(struct bridge *bridge) {
    list_each (link, &bridge->peers) {
        peer_send_receipts(peer_of(link));
        peer_transmit(peer_of(link));
    }
    take_stance(bridge, STANCE_LEAVING);
    list_each (link, &bridge->peers)
        peer_forget(peer_of(link));
}

/* Hellos */

static void meet_twin(struct bridge *bridge, const struct hello *twin) {
    const struct hello *self = &bridge->self;
    bool is_elder = twin->started != self->started ? twin->started < self->started
                                                   : twin->from.incarnation < self->from.incarnation;
    if (twin->stance == STANCE_LEAVING) {
        bridge->twin_beats = 0;
        bridge->elder_twin_beats = is_elder ? 0 : bridge->elder_twin_beats;
        return;
    }
    if (!bridge->twin_beats)
        log_rate_limited(
            &bridge->log, "duplicate node name: another daemon is named \"%s\" too, and %s; rename one",
            self->from.node,
            is_elder ? "started first, so this one stands aside" : "stands aside, as it started later");
    bridge->twin_beats = BEATS_OF_SILENCE;
    if (is_elder)
        bridge->elder_twin_beats = BEATS_OF_SILENCE;
    if (is_elder && self->stance == STANCE_PRESENT)
        take_stance(bridge, STANCE_ASIDE);
    else if (!is_elder && twin->stance == STANCE_PRESENT)
        say_hello(bridge);
}

static void note_twins(struct peer *peer) {
    if (!peer->twin_beats)
        log_rate_limited(&peer->bridge->log, "duplicate node name: two daemons are named \"%s\"; rename one",
                         peer->far.node);
    peer->twin_beats = BEATS_OF_SILENCE;
}

/* A hello from another incarnation is a restart or a twin. A twin stands aside as soon as the first answers
 * it, so it is a restart if it goes on while the first has fallen silent. */
static void heed_rival(struct peer *peer, uint64_t incarnation) {
    if (peer->rival != incarnation) {
        peer->rival = incarnation;
        peer->rival_beat = peer->bridge->beats;
    } else if (peer->bridge->beats > peer->rival_beat && peer->silent_beats > 1) {
        peer_end_session(peer, "has restarted", LOG_AS_WARNING);
    }
}

static struct peer *peer_heard(struct bridge *bridge, const struct origin *from) {
    struct peer *peer;
    struct fault fault;
    if (peer_open(bridge, from->node, true, &peer, &fault)) {
        log_rate_limited(&bridge->log, "%s", fault.text);
        return NULL;
    }
    if (peer->state != PEER_UP)
        peer->far.incarnation = from->incarnation;
    return peer;
}

static void heed_hello(struct bridge *bridge, const struct hello *hello) {
    struct peer *peer = peer_find(bridge, hello->from.node);
    bool is_known = peer && peer->far.incarnation == hello->from.incarnation;
    if (hello->stance != STANCE_PRESENT) {
        if (peer && hello->stance == STANCE_ASIDE)
            note_twins(peer);
        if (is_known)
            end_session(peer, hello->stance == STANCE_ASIDE ? "stands aside" : "has stopped", LOG_AS_NOTICE);
        return;
    }
    if (peer && peer->state == PEER_UP && !is_known)
        heed_rival(peer, hello->from.incarnation);
    if ((peer = peer_heard(bridge, &hello->from)) && peer->state != PEER_UP)
        peer_send_offer(peer, 0);
}

/* Only this proves that the server has taken our subscriptions. */
static void heed_echo(struct bridge *bridge, uint64_t stamp) {
    if (*bridge->trouble)
        log_notice("connected to NATS at %s", bridge->server);
    *bridge->trouble = '\0';
    bridge->round_trip = clock_now() - stamp;
}

static bool receive_hello(struct bridge *bridge, const struct arrival *arrival) {
    struct hello hello;
    if (!hello_parse(&hello, arrival->data, arrival->size))
        return false;
    if (strcmp(hello.from.node, bridge->self.from.node) != 0) {
        if (bridge->self.stance == STANCE_PRESENT)
            heed_hello(bridge, &hello);
    } else if (hello.from.incarnation != bridge->self.from.incarnation) {
        meet_twin(bridge, &hello);
    } else if (hello.stamp < clock_now()) {
        heed_echo(bridge, hello.stamp);
    }
    return true;
}

/* Packets */

/* Each side chooses half of a session's id, and a new one whenever it gives up. A side is in the session once
 * it sees its own half echoed, so no packet of an earlier one can be taken for part of it. */
static bool joins_session(struct peer *peer, const struct packet *packet) {
    if (peer->far.incarnation != packet->from.incarnation)
        return false;
    if (peer->state == PEER_UP && packet->echo == peer->session && packet->session != peer->far_session)
        peer_end_session(peer, "had given up on this one", LOG_AS_WARNING);
    if (peer->state != PEER_UP && packet->echo == peer->session)
        peer_begin_session(peer, packet->session);
    if (peer->state != PEER_UP)
        peer_send_offer(peer, packet->session);
    return peer->state == PEER_UP && packet->echo == peer->session;
}

static void heed_packet(struct peer *peer, struct packet *packet) {
    struct stream *stream = &peer->stream;
    uint64_t gaps = stream->gaps;
    peer->silent_beats = 0;
    if (packet->pong && packet->pong <= clock_now())
        peer->round_trip = clock_now() - packet->pong;
    if (packet->ping)
        peer->pong = packet->ping;
    if (!stream_heed(stream, packet) || !incoming_read(peer, &packet->bytes)) {
        peer_end_session(peer, "broke the protocol", LOG_AS_WARNING);
        peer_send_offer(peer, packet->session);
        return;
    }
    peer->traffic.gaps += stream->gaps - gaps;
    peer->owes_packet |= peer->pong || stream->gaps != peer->told_gaps ||
                         stream->received - peer->told_received >= UNTOLD_BYTES ||
                         peer->taken_serial - peer->told_serial >= UNTOLD_MESSAGES;
    if (!peer->owes_packet && stream->received != peer->told_received)
        bridge_expect_receipts(peer->bridge);
    peer_stir(peer);
}

static bool receive_packet(struct bridge *bridge, const struct arrival *arrival) {
    struct packet packet;
    if (!packet_parse(&packet, arrival->data, arrival->size) ||
        strcmp(packet.from.node, bridge->self.from.node) == 0)
        return false;
    struct peer *peer = bridge->self.stance == STANCE_PRESENT ? peer_heard(bridge, &packet.from) : NULL;
    if (peer && joins_session(peer, &packet)) {
        peer->traffic.received_bytes += arrival->size;
        heed_packet(peer, &packet);
    }
    return true;
}

void presence_receive(struct bridge *bridge, const struct arrival *arrival) {
    if (!(arrival->inlet == INLET_HELLOS ? receive_hello : receive_packet)(bridge, arrival))
        log_rate_limited(&bridge->log,
                         "ignored %zu bytes on the NATS subject %s: no daemon of this version sent them",
                         arrival->size, arrival->subject);
}
