/* Connects the parts of the bridge to each other, to the link and to the rest of the daemon. */
#include "daemon/cluster/cluster.h"

#include "daemon/base/random.h"
#include "daemon/cluster/gateway.h"
#include "daemon/cluster/presence.h"
#include "daemon/cluster/relay/jobs.h"
#include "daemon/cluster/relay/outgoing.h"
#include "daemon/cluster/relay/topic.h"
#include "daemon/cluster/report.h"
#include "daemon/cluster/session.h"
#include "daemon/delivery/receive.h"
#include "daemon/service/settings/settings.h"
#include "proto/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define LEAVE_TIME (250 * MILLISECOND) /* the most of a stop that is reserved for the last hello */

/* The link's callbacks */

static struct bridge *lock_bridge(struct link_listener *listener) {
    struct bridge *bridge = container_of(listener, struct bridge, listener);
    lock_acquire(&bridge->lock);
    return bridge;
}

static void resume_sending(struct bridge *bridge) {
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        peer_request_flush(peer);
    if (bridge->gateway_port)
        actor_wake(bridge->gateway);
}

static void on_connected(struct link_listener *listener, const char *address) {
    struct bridge *bridge = lock_bridge(listener);
    snprintf(bridge->server, sizeof bridge->server, "%s", address);
    bridge->round_trip = 0;
    bridge->is_connected = true;
    presence_on_connected(bridge);
    flush_and_unlock(bridge);
}

static void on_disconnected(struct link_listener *listener, const char *why) {
    struct bridge *bridge = lock_bridge(listener);
    if (!*bridge->connection_error && !bridge->is_stopping)
        log_rate_limited(&bridge->log, "%s; trying again until it works", why);
    snprintf(bridge->connection_error, sizeof bridge->connection_error, "%s", why);
    bridge->is_connected = false;
    bridge->max_payload = 0;
    resume_sending(bridge);
    flush_and_unlock(bridge);
}

static void on_received(struct link_listener *listener, const struct nats_message *messages, size_t count) {
    struct bridge *bridge = lock_bridge(listener);
    bridge->silent_heartbeats = 0;
    for (size_t index = 0; index < count && bridge->gateway_port; index++) {
        const struct nats_message *message = &messages[index];
        bool is_hello = message->kind == SUBSCRIPTION_HELLOS;
        if (message->kind == SUBSCRIPTION_PLAIN)
            gateway_receive(bridge, message);
        else if (is_hello ? !presence_receive(bridge, message) : !session_receive(bridge, message))
            log_rate_limited(&bridge->log,
                             "ignored %zu bytes on the NATS subject %s: no daemon of this version sent them",
                             message->size, message->subject);
    }
    flush_and_unlock(bridge);
}

static void on_drained(struct link_listener *listener) {
    struct bridge *bridge = lock_bridge(listener);
    resume_sending(bridge);
    flush_and_unlock(bridge);
}

static void on_max_payload_set(struct link_listener *listener, size_t max_payload) {
    struct bridge *bridge = lock_bridge(listener);
    bridge->max_payload = max_payload;
    resume_sending(bridge);
    flush_and_unlock(bridge);
}

/* A lost hello is repeated at the next heartbeat. After a lost packet, a ping makes its node report the gap,
 * and the stream is then sent again. If the connection was lost, the next connection pings every node. */
static void on_publish_failed(struct link_listener *listener, const struct publication *publication,
                              const struct fault *fault) {
    struct bridge *bridge = lock_bridge(listener);
    if (subject_starts_with(publication->subject, SUBJECT_NODES)) {
        list_for_each (peer, &bridge->peers, struct peer_node, link)
            if (fault->code == ISO_E_TOO_LARGE &&
                strcmp(subject_of_daemon(&peer->remote).text, publication->subject) == 0)
                peer_ping(peer);
    } else if (strcmp(publication->subject, SUBJECT_HELLO) != 0) {
        gateway_on_publish_failed(bridge, publication, fault);
    }
    flush_and_unlock(bridge);
}

/* A missing permission is logged once, however often it is denied. It counts as missing for a little longer
 * than the link waits before it retries a subscription. */
static void on_denied(struct link_listener *listener, const struct violation *violation) {
    struct bridge *bridge = lock_bridge(listener);
    struct denial *denial = &bridge->denials[violation->permission];
    violation_explain(violation, bridge->server, bridge->self.from.node, &denial->fault);
    if (bridge->heartbeats >= denial->until)
        log_warning("%s", denial->fault.text);
    denial->until = bridge->heartbeats + (uint64_t)(PERMISSION_RETRY_TIMEOUTS + 1) * HEARTBEATS_PER_TIMEOUT;
    if (violation->permission == PERMISSION_SEND_TOPICS || violation->permission == PERMISSION_SEND_ANSWERS)
        bridge->plain_traffic.lost++;
    flush_and_unlock(bridge);
}

/* The hooks for the lower layers and the service. The first three run within another actor's turn, so they do
 * not flush: they wake the peer, and its own turn sends the packets. */

static int find_route(struct cluster_hooks *hooks, const struct remote_name *wanted, struct name **name,
                      struct port **port, struct fault *fault) {
    struct bridge *bridge = container_of(hooks, struct bridge, hooks);
    lock_scope(&bridge->lock);
    return route_for_name(bridge, wanted, name, port, fault);
}

static int look_up(struct cluster_hooks *hooks, const struct remote_name *wanted, struct request *lookup,
                   struct fault *fault) {
    struct bridge *bridge = container_of(hooks, struct bridge, hooks);
    lock_scope(&bridge->lock);
    struct peer_node *peer;
    int error = peer_open_for_send(bridge, wanted->node, lookup->timeout_ms != 0, &peer, fault);
    return error ? error : outgoing_look_up(peer, lookup, fault);
}

static int enqueue(struct cluster_hooks *hooks, struct actor *caller, const struct remote_name *queue,
                   const struct enqueue *job, struct request **out, struct fault *fault) {
    struct bridge *bridge = container_of(hooks, struct bridge, hooks);
    lock_scope(&bridge->lock);
    struct peer_node *peer;
    int error = peer_open_for_send(bridge, queue->node, false, &peer, fault);
    return error ? error : remote_job_begin(peer, caller, queue, job, out, fault);
}

static void on_topic_change(struct cluster_hooks *hooks, const struct name *name) {
    topic_mark_changed(container_of(hooks, struct bridge, hooks), name);
}

static bool overlaps_export(struct cluster_hooks *hooks, const char *pattern) {
    return bridge_overlaps_export(container_of(hooks, struct bridge, hooks), pattern);
}

static void apply_config(struct cluster_ops *ops, struct config *config) {
    struct bridge *bridge = container_of(ops, struct bridge, ops);
    lock_acquire(&bridge->lock);
    struct config *old = bridge->latest_config;
    lock_acquire(&bridge->config_lock);
    bridge->latest_config = config_retain(config);
    lock_release(&bridge->config_lock);
    config_release(old);
    topic_sync_all(bridge);
    flush_and_unlock(bridge);
}

/* Start and stop */

static void on_timer(struct timer *timer, uint64_t now) {
    (void)now;
    actor_wake(container_of(timer, struct bridge, timer)->gateway);
}

static struct nats_link *make_link(struct bridge *bridge) {
    const struct nats_subject subjects[] = {[SUBSCRIPTION_PACKETS] = subject_of_daemon(&bridge->self.from),
                                            [SUBSCRIPTION_HELLOS] = {SUBJECT_HELLO},
                                            [SUBSCRIPTION_PLAIN] = subject_of_names(bridge->self.from.node)};
    return link_new(&bridge->start_config->cluster, subjects, &bridge->broker->scheduler, &bridge->listener);
}

static struct bridge *bridge_of(struct service *service) {
    return service->cluster ? container_of(service->cluster, struct bridge, ops) : NULL;
}

int cluster_start(struct service *service, struct fault *fault) {
    struct config *config = service->settings->config;
    if (!config->cluster.node)
        return 0;
    struct bridge *bridge = malloc(sizeof *bridge);
    if (!bridge)
        return fault_no_memory(fault);
    *bridge = (struct bridge){
        .broker = service->broker,
        .start_config = config_retain(config),
        .latest_config = config_retain(config),
        .hooks = {config->cluster.node, find_route, look_up, enqueue, on_topic_change, overlaps_export},
        .ops = {apply_config, report_nodes},
        .listener = {on_connected, on_disconnected, on_received, on_drained, on_max_payload_set,
                     on_publish_failed, on_denied},
        .self = {.from.incarnation = random_id(), .start_time = clock_read(CLOCK_REALTIME)},
        .timer.on_expiry = on_timer,
        .acks_due = NEVER,
        .peer_ops = &session_peer_ops};
    snprintf(bridge->self.from.node, sizeof bridge->self.from.node, "%s", config->cluster.node);
    lock_init(&bridge->lock, LOCK_BRIDGE);
    lock_init(&bridge->config_lock, LOCK_LEAF);
    list_init(&bridge->peers);
    list_init(&bridge->to_flush);
    service->cluster = &bridge->ops;
    if (!(bridge->nats = make_link(bridge)))
        return fault_set(fault, ISO_E_LIMIT, "cannot set up the link to NATS: %m");
    int error = gateway_open(bridge, fault);
    if (error)
        return error;
    bridge->broker->cluster = &bridge->hooks;
    apply_config(&bridge->ops, config);
    timer_arm(&bridge->broker->timers, &bridge->timer, clock_now());
    return 0;
}

/* Runs inline tasks and timers, since the event loop has ended, until `is_done` or the deadline. */
static bool wait_until(struct bridge *bridge, bool (*is_done)(struct bridge *bridge), uint64_t deadline) {
    for (;; usleep(1000)) {
        scheduler_enter_loop();
        scheduler_collect_inline_tasks(&bridge->broker->scheduler);
        timer_queue_run_due(&bridge->broker->timers);
        scheduler_leave_loop(&bridge->broker->scheduler);
        lock_scope(&bridge->lock);
        if (is_done(bridge) || clock_now() >= deadline)
            return is_done(bridge);
    }
}

static bool has_sent_all(struct bridge *bridge) {
    list_for_each (peer, &bridge->peers, struct peer_node, link)
        if (bridge->is_connected && peer->state == PEER_UP &&
            (byte_stream_backlog(&peer->stream) || peer->unconfirmed_bytes || actor_has_mail(&peer->actor) ||
             !list_is_empty(&peer->ready_streams)))
            return false;
    return true;
}

static bool has_no_actors(struct bridge *bridge) {
    return !bridge->actor_count;
}

static void close_all(struct bridge *bridge) {
    lock_acquire(&bridge->lock);
    uint64_t dead_letters = relaxed_load(&bridge->broker->dead_letters);
    presence_leave(bridge);
    dead_letters = relaxed_load(&bridge->broker->dead_letters) - dead_letters;
    if (dead_letters)
        log_warning("stopping: %" PRIu64 " message%s that other nodes have not confirmed", dead_letters,
                    plural(dead_letters));
    gateway_close(bridge);
    flush_and_unlock(bridge);
}

bool cluster_stop(struct service *service, uint64_t deadline) {
    struct bridge *bridge = bridge_of(service);
    if (!bridge || !bridge->nats)
        return true;
    lock_acquire(&bridge->lock);
    bridge->is_stopping = true;
    lock_release(&bridge->lock);
    uint64_t now = clock_now(), leave_time = MIN(LEAVE_TIME, (MAX(deadline, now) - now) / 2);
    wait_until(bridge, has_sent_all, deadline - leave_time);
    close_all(bridge);
    timer_cancel(&bridge->broker->timers, &bridge->timer);
    if (!link_stop(bridge->nats, clock_now() + leave_time) || !wait_until(bridge, has_no_actors, deadline))
        return false;
    registry_scope(bridge->broker);
    topic_forget_all(bridge);
    if (bridge->gateway)
        actor_release(bridge->gateway);
    return true;
}

void cluster_free(struct service *service) {
    struct bridge *bridge = bridge_of(service);
    if (!bridge)
        return;
    if (bridge->nats)
        link_free(bridge->nats);
    config_release(bridge->start_config);
    config_release(bridge->latest_config);
    free(bridge);
}
