#include "daemon/cluster/peer.h"

#include "daemon/base/random.h"
#include "daemon/base/siphash.h"
#include "daemon/cluster/incoming.h"
#include "daemon/cluster/outgoing.h"
#include "daemon/cluster/route.h"
#include "daemon/cluster/topic.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { LARGEST_PACKET = 64 << 10 };

/* Mail */

static void take_mail(struct peer *peer, struct mail *mail) {
    if (mail->kind == MAIL_BLOCKED_SEND)
        incoming_settle(peer, container_of(mail, struct blocked_send, mail));
    else if (mail->kind == MAIL_RESULT)
        incoming_answer(peer, container_of(mail, struct request, mail));
    else
        outgoing_send(peer, container_of(mail, struct message, mail));
}

static enum mail_filter reach_of(struct peer *peer) {
    peer->is_stalled = peer->state == PEER_JOINING || stream_backlog(&peer->stream) >= STREAM_WINDOW ||
                       peer->unsettled_bytes >= 2 * (size_t)STREAM_WINDOW;
    return peer->is_stalled ? CONTROL_MAIL_ONLY : ALL_MAIL;
}

/* False if it has more. */
static bool take_some_mail(struct peer *peer) {
    struct mail *mail;
    for (unsigned count = 0; count < MAIL_AT_ONCE; count++) {
        enum take_result taken = actor_take_mail(&peer->actor, reach_of(peer), true, &mail);
        if (taken == TAKE_EMPTY)
            return true;
        if (taken == TAKE_MAIL)
            take_mail(peer, mail);
    }
    return false;
}

static void run(struct task *task) {
    struct peer *peer = container_of(task, struct peer, actor.task);
    struct bridge *bridge = peer->bridge;
    lock_acquire(&bridge->lock);
    if (actor_is_closed(&peer->actor)) {
        account_refund(peer->actor.account, sizeof *peer);
        bridge_retire_actor(bridge, &peer->actor);
    } else if (!take_some_mail(peer)) {
        scheduler_requeue(&bridge->broker->scheduler, task);
    }
    bridge_unlock(bridge);
}

static void free_peer(struct actor *actor) {
    free(container_of(actor, struct peer, actor));
}

static const struct actor_ops peer_type = {
    .noun = "node", .run = run, .free = free_peer, .runs_inline = true};

/* Coming and going */

static uint64_t hash_of(struct bridge *bridge, const char *node) {
    return siphash(bridge->broker->names.key, node, strlen(node));
}

struct peer *peer_find(struct bridge *bridge, const char *node) {
    uint64_t hash = hash_of(bridge, node);
    for (struct table_entry *entry = table_find(&bridge->peers_by_name, hash); entry && entry->hash == hash;
         entry = entry->next)
        if (strcmp(container_of(entry, struct peer, entry)->far.node, node) == 0)
            return container_of(entry, struct peer, entry);
    return NULL;
}

int peer_open(struct bridge *bridge, const char *node, bool was_heard, struct peer **out,
              struct fault *fault) {
    if ((*out = peer_find(bridge, node)))
        return 0;
    if (bridge->peers_by_name.count >= (was_heard ? MOST_PEERS : MOST_PEERS / 2))
        return fault_set(fault, ISO_E_LIMIT, "there is no place for node \"%s\": %zu nodes are known", node,
                         bridge->peers_by_name.count);
    struct peer *peer = malloc(sizeof *peer);
    if (!peer)
        return fault_no_memory(fault);
    *peer = (struct peer){.bridge = bridge, .session = random_id()};
    snprintf(peer->far.node, sizeof peer->far.node, "%s", node);
    list_init(&peer->stirred_link);
    list_init(&peer->name_routes);
    list_init(&peer->port_routes);
    list_init(&peer->unsettled);
    list_init(&peer->pending);
    int error = bridge_init_actor(bridge, &peer->actor, &peer_type, node, &peer->port, fault);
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

static int refuse(const struct bridge *bridge, const char *node, const char *why, struct fault *fault) {
    if (bridge->is_stopping)
        return fault_set(fault, ISO_E_UNREACHABLE, "node \"%s\" is unreachable: this daemon is stopping",
                         node);
    if (bridge->self.stance == STANCE_ASIDE)
        return fault_set(fault, ISO_E_UNREACHABLE,
                         "node \"%s\" is unreachable: another daemon has this node's name, \"%s\"", node,
                         bridge->self.from.node);
    if (!bridge->is_connected)
        return fault_set(fault, ISO_E_UNREACHABLE,
                         "node \"%s\" is unreachable: this daemon has no connection to NATS", node);
    return fault_set(fault, ISO_E_UNREACHABLE, "node \"%s\" is unreachable: it %s", node, why);
}

int peer_reach(struct bridge *bridge, const char *node, bool will_wait, struct peer **out,
               struct fault *fault) {
    struct peer *peer = peer_find(bridge, node);
    /* A daemon that has just started has yet to hear of anyone. */
    bool may_come = peer ? peer->state != PEER_DOWN : bridge->beats <= BEATS_OF_SILENCE;
    if (bridge->is_stopping || (!may_come && !will_wait))
        return refuse(bridge, node, peer && peer->far.incarnation ? "is down" : "has not been heard from",
                      fault);
    int error = peer_open(bridge, node, false, out, fault);
    if (!error && !may_come)
        (*out)->state = PEER_DOWN;
    return error;
}

void peer_begin_session(struct peer *peer, uint64_t far_session) {
    if (peer->was_missed)
        log_notice("node \"%s\" is back", peer->far.node);
    peer->was_missed = false;
    peer->state = PEER_UP;
    peer->offer_beats = 0;
    peer->far_session = far_session;
    peer->ping = clock_now();
    peer->owes_packet = true;
    topic_greet(peer);
    route_resume_all(peer);
    outgoing_ask_again(peer);
    peer_stir(peer);
}

static void book(struct peer *peer) {
    size_t size = peer->stream.out.capacity + peer->stream.in.capacity + peer->kept_bytes;
    account_update(peer->actor.account, peer->booked, size);
    peer->booked = size;
}

void peer_end_session(struct peer *peer, const char *why, enum log_priority priority) {
    struct bridge *bridge = peer->bridge;
    struct fault fault;
    refuse(bridge, peer->far.node, why, &fault);
    if (peer->state == PEER_UP && !bridge->is_stopping && log_limiter_allows(&bridge->log, 20, 2)) {
        log_with_drop_count(&bridge->log, priority, "%s", fault.text);
        peer->was_missed = true;
    }
    peer->state = PEER_DOWN;
    peer->session = random_id();
    peer->round_trip = peer->rival = peer->told_received = peer->told_gaps = 0;
    peer->taken_serial = peer->told_serial = peer->ping = peer->pong = 0;
    peer->lacks_ports = false;
    stream_reset(&peer->stream);

    /* Oldest first, so that bounces are in order, and come before the news that the ports have gone. */
    topic_drop_peer(peer);
    route_refuse_all(peer, &fault);
    outgoing_fail_all(peer, &fault);
    struct mail *mail;
    for (enum take_result taken;
         (taken = actor_take_mail(&peer->actor, ALL_MAIL, false, &mail)) != TAKE_EMPTY;)
        if (taken == TAKE_MAIL)
            take_mail(peer, mail);
    incoming_cancel_all(peer);
    route_announce_loss(peer, &fault);
    book(peer);
}

void peer_forget(struct peer *peer) {
    route_close_all(peer);
    outgoing_forget_lookups(peer);
    table_remove(&peer->bridge->peers_by_name, &peer->entry);
    list_remove(&peer->link);
    list_remove(&peer->stirred_link);
    bridge_close_actor(&peer->actor);
}

/* Packets */

void peer_stir(struct peer *peer) {
    if (list_is_empty(&peer->stirred_link))
        list_append(&peer->bridge->stirred, &peer->stirred_link);
}

void peer_write(struct peer *peer, const struct record *record) {
    if (peer->state != PEER_UP)
        return;
    record_write(&peer->stream.out, record);
    peer_stir(peer);
}

static bool send_packet(struct peer *peer, struct packet *packet) {
    uint8_t bytes[PACKET_HEAD_LIMIT];
    struct buffer head = {bytes, 0, sizeof bytes, false};
    packet->from = peer->bridge->self.from;
    packet->session = peer->session;
    packet_write_head(&head, packet);
    struct subject subject = subject_of_daemon(&peer->far);
    if (!link_publish(peer->bridge->link, &(struct publication){.subject = subject.text,
                                                                .head = reader_of(bytes, head.size),
                                                                .body = packet->bytes}))
        return false;
    peer->traffic.sent_bytes += head.size + reader_left(&packet->bytes);
    return true;
}

void peer_send_offer(struct peer *peer, uint64_t echo) {
    peer->offer_beats = BEATS_OF_SILENCE;
    send_packet(peer, &(struct packet){.echo = echo});
}

static void send_stream(struct peer *peer) {
    size_t max_payload = peer->bridge->max_payload;
    size_t most = max_payload ? MIN(max_payload, LARGEST_PACKET) - PACKET_HEAD_LIMIT : 0;
    for (;;) {
        struct packet packet = {.echo = peer->far_session, .ping = peer->ping, .pong = peer->pong};
        stream_fill(&peer->stream, &packet, most);
        if ((!reader_left(&packet.bytes) && !peer->owes_packet) || !send_packet(peer, &packet))
            return;
        stream_advance(&peer->stream, reader_left(&packet.bytes));
        peer->told_received = packet.received;
        peer->told_gaps = packet.gaps;
        peer->ping = peer->pong = 0;
        peer->owes_packet = false;
    }
}

/* A node that sends without ever reading would have its answers pile up here. */
static bool is_flooded(const struct peer *peer) {
    const struct limits *limits = &peer->actor.broker->limits;
    return stream_backlog(&peer->stream) >
           MAX(limits->user_memory / 2, 2 * (uint64_t)STREAM_WINDOW) + 4 * limits->message_size;
}

void peer_transmit(struct peer *peer) {
    struct stream *stream = &peer->stream;
    if (peer->state != PEER_UP)
        return;
    bool has_news = peer->owes_packet || stream->sent < stream->base + stream->out.size;
    if (has_news && peer->taken_serial != peer->told_serial) {
        record_write(&stream->out, &(struct record){.kind = RECORD_ACCEPTED, .serial = peer->taken_serial});
        peer->told_serial = peer->taken_serial;
    }
    if (stream->out.failed || stream->in.failed || is_flooded(peer)) {
        peer_end_session(peer, "needs more memory than there is for it", LOG_AS_WARNING);
        return;
    }
    send_stream(peer);
    book(peer);
    if (peer->is_stalled && reach_of(peer) == ALL_MAIL)
        actor_wake(&peer->actor);
}

void peer_send_receipts(struct peer *peer) {
    if (peer->told_received == peer->stream.received)
        return;
    peer->owes_packet = true;
    peer_stir(peer);
}

bool peer_is_sending(struct peer *peer) {
    return peer->state == PEER_UP &&
           (stream_backlog(&peer->stream) || peer->kept_bytes || actor_has_mail(&peer->actor));
}
