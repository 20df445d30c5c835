#include "daemon/cluster/session.h"

#include "daemon/base/random.h"
#include "daemon/cluster/relay/incoming.h"
#include "daemon/cluster/relay/incoming_calls.h"
#include "daemon/cluster/relay/outgoing.h"
#include "daemon/cluster/relay/outgoing_streams.h"
#include "daemon/cluster/relay/retained.h"
#include "daemon/cluster/relay/topic.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/stream.h"

#include <stdlib.h>
#include <sys/param.h>

enum { LARGEST_PACKET = 64 << 10 };

/* An acknowledgement waits up to ACK_DELAY for a packet that is sent anyway, such as a reply. Past either of
 * the two counts it is sent at once, since the sender may be waiting for it. */
#define ACK_DELAY (5 * MILLISECOND)
enum { ACK_AFTER_BYTES = 16 << 10, ACK_AFTER_MESSAGES = 32 };

/* The peer's turns */

static void handle_mail(struct peer_node *peer, struct mail *mail) {
    if (mail->kind == MAIL_BLOCKED_SEND)
        incoming_send_outcome(peer, container_of(mail, struct blocked_send, mail));
    else if (mail->kind == MAIL_RESULT)
        incoming_send_result(peer, container_of(mail, struct request, mail));
    else if (mail->kind == MAIL_PARTS)
        incoming_call_on_parts(peer, call_of_parts(mail));
    else
        outgoing_send(peer, container_of(mail, struct message, mail));
}

/* The peer takes no new messages until it has a session, or while too much is on its way to the node. */
static enum mail_filter choose_filter(struct peer_node *peer) {
    peer->is_stalled = peer->state == PEER_JOINING ||
                       byte_stream_backlog(&peer->stream) >= BYTE_STREAM_WINDOW ||
                       peer->in_transit_bytes >= 2 * (size_t)BYTE_STREAM_WINDOW;
    return peer->is_stalled ? SEND_OUTCOMES_ONLY : ALL_MAIL;
}

/* Returns true if the peer has gone idle, and false if it has used up its turn. */
static bool take_some_mail(struct peer_node *peer) {
    struct mail *mail;
    for (unsigned count = 0; count < MAIL_PER_TURN; count++) {
        enum mail_filter filter = choose_filter(peer);
        bool sends_parts = incoming_calls_can_send_parts(peer);
        if (sends_parts)
            incoming_calls_send_parts(peer);
        enum take_result taken = actor_take_mail(&peer->actor, filter, !sends_parts, &mail);
        if (taken == TAKE_EMPTY && !sends_parts)
            return true;
        if (taken == TAKE_MAIL)
            handle_mail(peer, mail);
        else if (taken == TAKE_WOKEN)
            retained_send_queries(peer);
    }
    return false;
}

static void run(struct task *task) {
    struct peer_node *peer = container_of(task, struct peer_node, actor.task);
    struct bridge *bridge = peer->bridge;
    lock_acquire(&bridge->lock);
    if (actor_is_closed(&peer->actor)) {
        account_refund(peer->actor.account, sizeof *peer);
        bridge_destroy_actor(bridge, &peer->actor);
    } else if (!take_some_mail(peer)) {
        scheduler_requeue(&bridge->broker->scheduler, task);
    }
    flush_and_unlock(bridge);
}

static void free_peer(struct actor *actor) {
    free(container_of(actor, struct peer_node, actor));
}

const struct actor_ops session_peer_ops = {.noun = "node",
                                           .run = run,
                                           .free = free_peer,
                                           .has_right = bridge_has_right,
                                           .on_call_change = outgoing_stream_on_call_change,
                                           .runs_inline = true};

/* The start and the end of a session */

static void session_begin(struct peer_node *peer, uint64_t remote_session) {
    if (peer->was_logged_down)
        log_notice("node \"%s\" is back", peer->remote.node);
    peer->was_logged_down = false;
    peer->state = PEER_UP;
    peer->offer_ttl = 0;
    peer->other_version.ttl = 0;
    peer->remote_session = remote_session;
    peer_ping(peer);
    topic_announce_all(peer);
    value_source_open(&peer->value_source, &peer->actor);
    route_resume_all(peer);
    outgoing_resend_lookups(peer);
}

static void update_charge(struct peer_node *peer) {
    size_t size = peer->stream.out.capacity + peer->stream.in.capacity + peer->unconfirmed_bytes;
    account_update(peer->actor.account, peer->charged_bytes, size);
    peer->charged_bytes = size;
}

void session_end(struct peer_node *peer, const char *why, enum log_priority priority) {
    struct bridge *bridge = peer->bridge;
    assert(lock_is_held(&bridge->lock));
    if (peer->state == PEER_DOWN)
        return;
    struct fault fault;
    peer_explain_unreachable(bridge, peer->remote.node, why, &fault);
    if (peer->state == PEER_UP && !bridge->is_stopping && log_limiter_allows(&bridge->log, 20, 2)) {
        log_with_drop_count(&bridge->log, priority, "%s", fault.text);
        peer->was_logged_down = true;
    }
    if (peer->state == PEER_UP)
        value_source_close(&peer->value_source);
    peer->state = PEER_DOWN;
    peer->session = random_id();
    peer->round_trip = peer->new_incarnation = peer->acked_offset = peer->reported_gaps = 0;
    peer->received_serial = peer->acked_serial = peer->ping = peer->pong = peer->parts_end = 0;
    peer->had_no_room_for_port = false;
    byte_stream_reset(&peer->stream);

    /* Messages fail oldest first, so that their bounces keep their order, and watchers are notified last. */
    topic_drop_peer(peer);
    route_refuse_all(peer, &fault);
    outgoing_fail_all(peer, &fault);
    struct mail *mail;
    for (enum take_result taken;
         (taken = actor_take_mail(&peer->actor, ALL_MAIL, false, &mail)) != TAKE_EMPTY;)
        if (taken == TAKE_MAIL)
            handle_mail(peer, mail);
    incoming_cancel_all(peer);
    route_notify_unreachable(peer, &fault);
    update_charge(peer);
}

void session_forget_peer(struct peer_node *peer) {
    route_close_all(peer);
    outgoing_fail_lookups(peer);
    assert(peer->state == PEER_DOWN && !peer->route_count && !peer->topics.count);
    assert(list_is_empty(&peer->pending) && list_is_empty(&peer->in_transit));
    assert(list_is_empty(&peer->unsent_jobs) && list_is_empty(&peer->calls));
    table_remove(&peer->bridge->peers_by_name, &peer->entry);
    list_remove(&peer->link);
    list_remove(&peer->flush_link);
    bridge_close_actor(&peer->actor);
}

/* Sending packets */

static bool send_packet(struct peer_node *peer, struct packet *packet) {
    uint8_t bytes[PACKET_HEAD_LIMIT];
    struct buffer head = {bytes, 0, sizeof bytes, false};
    packet->from = peer->bridge->self.from;
    packet->session = peer->session;
    packet_write_head(&head, packet);
    struct nats_subject subject = subject_of_daemon(&peer->remote);
    if (!link_publish(peer->bridge->nats, &(struct publication){.subject = subject.text,
                                                                .head = reader_of(bytes, head.size),
                                                                .body = packet->bytes}))
        return false;
    peer->traffic.sent_bytes += head.size + reader_left(&packet->bytes);
    return true;
}

void session_offer(struct peer_node *peer, uint64_t echo) {
    peer->offer_ttl = HEARTBEATS_PER_TIMEOUT;
    send_packet(peer, &(struct packet){.echo = echo});
}

static void send_stream(struct peer_node *peer) {
    size_t max_payload = peer->bridge->max_payload;
    size_t most = max_payload ? MIN(max_payload, LARGEST_PACKET) - PACKET_HEAD_LIMIT : 0;
    for (;;) {
        struct packet packet = {.echo = peer->remote_session, .ping = peer->ping, .pong = peer->pong};
        byte_stream_fill_packet(&peer->stream, &packet, most);
        if ((!reader_left(&packet.bytes) && !peer->must_send_packet) || !send_packet(peer, &packet))
            return;
        byte_stream_advance(&peer->stream, reader_left(&packet.bytes));
        peer->acked_offset = packet.received;
        peer->reported_gaps = packet.gaps;
        peer->ping = peer->pong = 0;
        peer->must_send_packet = false;
    }
}

/* If a node sends and never acknowledges, the responses to it would otherwise pile up without bound. */
static bool is_backlog_too_large(const struct peer_node *peer) {
    const struct limits *limits = &peer->actor.broker->limits;
    return byte_stream_backlog(&peer->stream) >
           MAX(limits->user_memory / 2, 2 * (uint64_t)BYTE_STREAM_WINDOW) + 4 * limits->message_size;
}

void session_flush(struct peer_node *peer) {
    struct byte_stream *stream = &peer->stream;
    if (peer->state != PEER_UP)
        return;
    bool has_output = peer->must_send_packet || stream->sent < byte_stream_end(stream);
    if (has_output && peer->received_serial != peer->acked_serial) {
        record_write(&stream->out,
                     &(struct wire_record){.kind = RECORD_ACCEPTED, .serial = peer->received_serial});
        peer->acked_serial = peer->received_serial;
    }
    if (stream->out.failed || stream->in.failed || is_backlog_too_large(peer)) {
        session_end(peer, "needs more memory than there is for it", LOG_AS_WARNING);
        return;
    }
    send_stream(peer);
    update_charge(peer);
    if (peer->is_stalled ? choose_filter(peer) == ALL_MAIL : incoming_calls_can_send_parts(peer))
        actor_wake(&peer->actor);
}

void flush_and_unlock(struct bridge *bridge) {
    for (struct list *link; (link = list_pop(&bridge->to_flush));)
        session_flush(container_of(link, struct peer_node, flush_link));
    lock_release(&bridge->lock);
    link_flush(bridge->nats);
}

/* Receiving packets */

void session_request_acks(struct bridge *bridge) {
    bridge->acks_due = NEVER;
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        if (peer->acked_offset != peer->stream.received) {
            peer->must_send_packet = true;
            peer_request_flush(peer);
        }
}

static void schedule_acks(struct bridge *bridge) {
    if (bridge->acks_due != NEVER || !bridge->gateway_port)
        return;
    bridge->acks_due = clock_now() + ACK_DELAY;
    timer_arm(&bridge->broker->timers, &bridge->timer, bridge->acks_due);
}

/* Begins or ends a session as the packet requires, and returns whether the packet belongs to the current one.
 * Each node chooses half of a session's id, and chooses anew whenever it gives up. A node is in the session
 * once it sees its own half echoed, so a packet of an earlier session can never be mistaken for current. */
static bool match_session(struct peer_node *peer, const struct packet *packet) {
    if (peer->remote.incarnation != packet->from.incarnation)
        return false;
    if (peer->state == PEER_UP && packet->echo == peer->session && packet->session != peer->remote_session)
        session_end(peer, "had given up on this one", LOG_AS_WARNING);
    if (peer->state != PEER_UP && packet->echo == peer->session)
        session_begin(peer, packet->session);
    if (peer->state != PEER_UP)
        session_offer(peer, packet->session);
    return peer->state == PEER_UP && packet->echo == peer->session;
}

static void handle_packet(struct peer_node *peer, struct packet *packet) {
    struct byte_stream *stream = &peer->stream;
    uint64_t gaps = stream->gaps;
    peer->silent_heartbeats = 0;
    if (packet->pong && packet->pong <= clock_now())
        peer->round_trip = clock_now() - packet->pong;
    if (packet->ping)
        peer->pong = packet->ping;
    if (!byte_stream_receive(stream, packet) || !incoming_read(peer, &packet->bytes)) {
        session_end(peer, "broke the protocol", LOG_AS_WARNING);
        session_offer(peer, packet->session);
        return;
    }
    peer->traffic.gaps += stream->gaps - gaps;
    peer->must_send_packet |= peer->pong || stream->gaps != peer->reported_gaps ||
                              stream->received - peer->acked_offset >= ACK_AFTER_BYTES ||
                              peer->received_serial - peer->acked_serial >= ACK_AFTER_MESSAGES;
    if (!peer->must_send_packet && stream->received != peer->acked_offset)
        schedule_acks(peer->bridge);
    peer_request_flush(peer);
}

bool session_receive(struct bridge *bridge, const struct nats_message *message) {
    struct packet packet;
    if (!packet_parse(&packet, message->data, message->size) ||
        strcmp(packet.from.node, bridge->self.from.node) == 0)
        return false;
    struct peer_node *peer =
        bridge->self.status == STATUS_ACTIVE ? peer_open_heard(bridge, &packet.from) : NULL;
    if (peer && match_session(peer, &packet)) {
        peer->traffic.received_bytes += message->size;
        handle_packet(peer, &packet);
    }
    return true;
}
