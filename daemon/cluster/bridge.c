#include "daemon/cluster/bridge.h"

#include "daemon/base/random.h"
#include "daemon/cluster/cluster.h"
#include "daemon/cluster/gateway.h"
#include "daemon/cluster/name_set.h"
#include "daemon/cluster/outgoing.h"
#include "daemon/cluster/presence.h"
#include "daemon/cluster/report.h"
#include "daemon/cluster/route.h"
#include "daemon/cluster/topic.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/service/config/cluster.h"
#include "daemon/service/settings/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A receipt waits this long for a packet that is going anyway, such as a reply. */
#define RECEIPT_DELAY (5 * MILLISECOND)
#define FAREWELL_TIME (250 * MILLISECOND)

bool bridge_exports(const struct bridge *bridge, const char *name, size_t size) {
    return config_cluster_exports(&bridge->latest->cluster, name, size);
}

int bridge_check_export(const struct bridge *bridge, const char *name, size_t size, struct fault *fault) {
    if (bridge_exports(bridge, name, size))
        return 0;
    int error = name_check(name, size, fault);
    return error ? error
                 : fault_set(fault, ISO_E_NOT_FOUND, "the name \"%.*s\" is not exported (cluster.export)",
                             (int)size, name);
}

int bridge_init_actor(struct bridge *bridge, struct actor *actor, const struct actor_ops *type,
                      const char *name, struct port **port, struct fault *fault) {
    actor_init(actor, bridge->broker, type, NO_CREDENTIAL, NO_CREDENTIAL);
    actor->scheduled = false;
    bridge->actor_count++;
    actor->name = strdup(name);
    return actor->name ? port_open(actor, type->noun, false, port, fault) : fault_no_memory(fault);
}

void bridge_close_actor(struct actor *actor) {
    registry_scope(actor->broker);
    actor_close(actor, "closed", ISO_E_CLOSED, "its receiver disconnected");
    actor_wake(actor);
}

void bridge_retire_actor(struct bridge *bridge, struct actor *actor) {
    actor_destroy(actor);
    bridge->actor_count--;
}

void bridge_unlock(struct bridge *bridge) {
    for (struct list *link; (link = list_pop(&bridge->stirred));)
        peer_transmit(container_of(link, struct peer, stirred_link));
    lock_release(&bridge->lock);
    link_flush(bridge->link);
}

/* Time */

static void ring(struct timer *timer, uint64_t now) {
    (void)now;
    actor_wake(container_of(timer, struct bridge, timer)->gateway);
}

void bridge_expect_receipts(struct bridge *bridge) {
    if (bridge->receipts_due != NEVER || !bridge->gateway_port)
        return;
    bridge->receipts_due = clock_now() + RECEIPT_DELAY;
    timer_arm(&bridge->broker->timers, &bridge->timer, bridge->receipts_due);
}

static void send_receipts(struct bridge *bridge) {
    bridge->receipts_due = NEVER;
    list_each (link, &bridge->peers)
        peer_send_receipts(peer_of(link));
}

void bridge_attend(struct bridge *bridge) {
    uint64_t now = clock_now();
    topic_attend(bridge);
    if (now >= bridge->receipts_due)
        send_receipts(bridge);
    if (now >= bridge->next_beat) {
        bridge->next_beat = now + bridge_config(bridge)->timeout_ms * MILLISECOND / BEATS_OF_SILENCE;
        if (!bridge->is_stopping && !link_start(bridge->link))
            log_rate_limited(&bridge->log, "cannot start the thread for NATS");
        link_check_deadline(bridge->link);
        presence_beat(bridge);
    }
    timer_arm(&bridge->broker->timers, &bridge->timer,
              bridge->receipts_due < bridge->next_beat ? bridge->receipts_due : bridge->next_beat);
}

/* What the link tells */

static struct bridge *enter(struct link_listener *listener) {
    struct bridge *bridge = container_of(listener, struct bridge, listener);
    lock_acquire(&bridge->lock);
    return bridge;
}

static void resume_sending(struct bridge *bridge) {
    list_each (link, &bridge->peers)
        peer_stir(peer_of(link));
    if (bridge->gateway_port)
        actor_wake(bridge->gateway);
}

static void on_connected(struct link_listener *listener, const char *address) {
    struct bridge *bridge = enter(listener);
    snprintf(bridge->server, sizeof bridge->server, "%s", address);
    bridge->round_trip = 0;
    bridge->is_connected = true;
    presence_resume(bridge);
    bridge_unlock(bridge);
}

static void on_disconnected(struct link_listener *listener, const char *why) {
    struct bridge *bridge = enter(listener);
    if (!*bridge->trouble && !bridge->is_stopping)
        log_rate_limited(&bridge->log, "%s; trying again until it works", why);
    snprintf(bridge->trouble, sizeof bridge->trouble, "%s", why);
    bridge->is_connected = false;
    bridge->max_payload = 0;
    resume_sending(bridge);
    bridge_unlock(bridge);
}

static void on_received(struct link_listener *listener, const struct arrival *arrivals, size_t count) {
    struct bridge *bridge = enter(listener);
    bridge->quiet_beats = 0;
    for (size_t index = 0; index < count && bridge->gateway_port; index++) {
        if (arrivals[index].inlet == INLET_PLAIN)
            gateway_receive(bridge, &arrivals[index]);
        else
            presence_receive(bridge, &arrivals[index]);
    }
    bridge_unlock(bridge);
}

static void on_drained(struct link_listener *listener) {
    struct bridge *bridge = enter(listener);
    resume_sending(bridge);
    bridge_unlock(bridge);
}

static void on_max_payload_set(struct link_listener *listener, size_t max_payload) {
    struct bridge *bridge = enter(listener);
    bridge->max_payload = max_payload;
    resume_sending(bridge);
    bridge_unlock(bridge);
}

/* A hello is repeated at the next beat, and a new connection pings every peer. */
static void on_publish_failed(struct link_listener *listener, const struct publication *publication,
                              const struct fault *fault) {
    struct bridge *bridge = enter(listener);
    if (subject_starts_with(publication->subject, SUBJECT_NODES)) {
        if (fault->code == ISO_E_TOO_LARGE)
            presence_note_unsent_packet(bridge, publication->subject);
    } else if (strcmp(publication->subject, SUBJECT_HELLO) != 0) {
        gateway_note_unsent(bridge, publication, fault);
    }
    bridge_unlock(bridge);
}

/* A missing permission is logged once, however often it is met. It counts as missing for a little longer than
 * the link takes to try a subscription again. */
static void on_denied(struct link_listener *listener, const struct violation *violation) {
    struct bridge *bridge = enter(listener);
    struct denial *denial = &bridge->denials[violation->permission];
    violation_explain(violation, bridge->server, bridge->self.from.node, &denial->fault);
    if (bridge->beats >= denial->until)
        log_warning("%s", denial->fault.text);
    denial->until = bridge->beats + (uint64_t)(PERMISSION_RETRY_TIMEOUTS + 1) * BEATS_OF_SILENCE;
    if (violation->permission == PERMISSION_SEND_TOPICS || violation->permission == PERMISSION_SEND_ANSWERS)
        bridge->plain.lost++;
    bridge_unlock(bridge);
}

/* What core and the service ask. Whoever asks is a runner, so a peer's own turn does the sending. */

static int find_route(struct cluster_hooks *abroad, const struct remote_name *wanted, struct name **name,
                      struct port **port, struct fault *fault) {
    struct bridge *bridge = container_of(abroad, struct bridge, abroad);
    lock_scope(&bridge->lock);
    return route_for_name(bridge, wanted, name, port, fault);
}

static int look_up(struct cluster_hooks *abroad, const struct remote_name *wanted, struct request *lookup,
                   struct fault *fault) {
    struct bridge *bridge = container_of(abroad, struct bridge, abroad);
    lock_scope(&bridge->lock);
    struct peer *peer;
    int error = peer_reach(bridge, wanted->node, lookup->timeout_ms != 0, &peer, fault);
    return error ? error : outgoing_look_up(peer, lookup, fault);
}

static void note_topic(struct cluster_hooks *abroad, const struct name *name) {
    topic_note_change(container_of(abroad, struct bridge, abroad), name);
}

static void apply(struct cluster_ops *view, struct config *config) {
    struct bridge *bridge = container_of(view, struct bridge, view);
    lock_acquire(&bridge->lock);
    config_release(bridge->latest);
    bridge->latest = config_retain(config);
    topic_review_all(bridge);
    bridge_unlock(bridge);
}

/* Start and stop */

static struct link *make_link(struct bridge *bridge) {
    const struct subject inlets[INLET_COUNT] = {[INLET_PACKETS] = subject_of_daemon(&bridge->self.from),
                                                [INLET_HELLOS] = {SUBJECT_HELLO},
                                                [INLET_PLAIN] = subject_of_names(bridge->self.from.node)};
    return link_new(bridge_config(bridge), inlets, &bridge->broker->scheduler, &bridge->listener);
}

static struct bridge *bridge_of(struct service *service) {
    return service->cluster ? container_of(service->cluster, struct bridge, view) : NULL;
}

int cluster_start(struct service *service, struct fault *fault) {
    struct config *config = service->settings->config;
    if (!config->cluster.node)
        return 0;
    struct bridge *bridge = malloc(sizeof *bridge);
    if (!bridge)
        return fault_no_memory(fault);
    *bridge =
        (struct bridge){.broker = service->broker,
                        .config = config_retain(config),
                        .latest = config_retain(config),
                        .abroad = {config->cluster.node, find_route, look_up, note_topic},
                        .view = {apply, report_nodes},
                        .listener = {on_connected, on_disconnected, on_received, on_drained,
                                     on_max_payload_set, on_publish_failed, on_denied},
                        .self = {.from.incarnation = random_id(), .started = clock_read(CLOCK_REALTIME)},
                        .timer.on_expiry = ring,
                        .receipts_due = NEVER};
    snprintf(bridge->self.from.node, sizeof bridge->self.from.node, "%s", config->cluster.node);
    lock_init(&bridge->lock, LOCK_BRIDGE);
    list_init(&bridge->peers);
    list_init(&bridge->stirred);
    service->cluster = &bridge->view;
    if (!(bridge->link = make_link(bridge)))
        return fault_set(fault, ISO_E_LIMIT, "cannot set up the link to NATS: %m");
    int error = gateway_open(bridge, fault);
    if (error)
        return error;
    bridge->broker->cluster = &bridge->abroad;
    apply(&bridge->view, config);
    timer_arm(&bridge->broker->timers, &bridge->timer, clock_now());
    return 0;
}

/* Does the loop's work, until `is_done` or the deadline. */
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
    list_each (link, &bridge->peers)
        if (bridge->is_connected && peer_is_sending(peer_of(link)))
            return false;
    return true;
}

static bool has_retired(struct bridge *bridge) {
    return !bridge->actor_count;
}

static void close_all(struct bridge *bridge) {
    lock_acquire(&bridge->lock);
    uint64_t dead_letters = relaxed_load(&bridge->broker->dead_letters);
    presence_leave(bridge);
    dead_letters = relaxed_load(&bridge->broker->dead_letters) - dead_letters;
    if (dead_letters)
        log_warning("stopping: %" PRIu64 " message%s that other nodes have not confirmed", dead_letters,
                    dead_letters == 1 ? "" : "s");
    gateway_close(bridge);
    bridge_unlock(bridge);
}

static void set_stopping(struct bridge *bridge) {
    lock_scope(&bridge->lock);
    bridge->is_stopping = true;
}

bool cluster_stop(struct service *service, uint64_t deadline) {
    struct bridge *bridge = bridge_of(service);
    if (!bridge || !bridge->link)
        return true;
    set_stopping(bridge);
    wait_until(bridge, has_sent_all, deadline - FAREWELL_TIME);
    close_all(bridge);
    timer_cancel(&bridge->broker->timers, &bridge->timer);
    uint64_t soon = clock_now() + FAREWELL_TIME;
    if (!link_stop(bridge->link, soon) || !wait_until(bridge, has_retired, deadline))
        return false;
    registry_scope(bridge->broker);
    name_set_clear(bridge->broker, &bridge->changed_topics);
    name_set_clear(bridge->broker, &bridge->announced_topics);
    if (bridge->gateway)
        actor_release(bridge->gateway);
    return true;
}

void cluster_free(struct service *service) {
    struct bridge *bridge = bridge_of(service);
    if (!bridge)
        return;
    if (bridge->link)
        link_free(bridge->link);
    config_release(bridge->config);
    config_release(bridge->latest);
    free(bridge);
}
