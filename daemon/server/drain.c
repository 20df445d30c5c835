/* An actor that is not scheduled has no runner, and gets none while its lock is held. So under that lock,
 * this file may use fields that otherwise only the runner uses. */
#include "daemon/server/drain.h"

#include "daemon/actor/deferred.h"
#include "daemon/connection/connection.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/stream.h"
#include "daemon/disk/disk.h"
#include "daemon/service/supervisor/supervisor.h"
#include "daemon/store/store.h"

static bool has_open_call(struct list *calls) {
    list_for_each_reverse (call, calls, struct request, link)
        if (!request_has_ended(call))
            return true;
    return false;
}

/* Whether the actor has taken a call whose caller still waits. */
static bool owes_reply(struct actor *actor) {
    assert(registry_is_held(actor->broker) && lock_is_held(&actor->lock));
    if (actor->ops->calls_outlive_ports)
        return has_open_call(&actor->calls);
    list_for_each (port, &actor->ports, struct port, owner_link)
        if (has_open_call(&port->calls))
            return true;
    return false;
}

bool drain_isolate_is_busy(struct isolate *isolate) {
    struct actor *actor = &isolate->actor;
    assert(registry_is_held(actor->broker));
    if (relaxed_load(&isolate->paused))
        return false;
    if (relaxed_load(&isolate->is_stopping) || relaxed_load(&isolate->reload_step))
        return true;
    lock_scope(&actor->lock);
    bool has_work = actor->mailbox.queued || relaxed_load(&isolate->is_following_up) || owes_reply(actor);
    if (actor->scheduled)
        return has_work || actor->mailbox.used || relaxed_load(&isolate->phase) < PHASE_RUNNING;
    /* Outside a handler, work can go on only if the isolate awaits a result, a timer or the disk. */
    bool awaits = actor->awaited || (isolate->store && store_is_writing(isolate->store));
    return actor_is_handling(actor) || actor->blocked_sends || (has_work && awaits);
}

/* A client that keeps sending is always scheduled, so its runner reports what only the runner can see. A
 * message is in the mailbox's `used` until such a report includes it. */
bool drain_client_is_busy(struct actor *client, bool counts_results) {
    struct stopping *stopping = &connection_of(client)->stopping;
    lock_scope(&client->lock);
    if (counts_results && (client->mailbox.used || !relaxed_load(&stopping->has_written_all)))
        return true;
    return !relaxed_load(&stopping->has_finished_work) || client->mailbox.queued ||
           (client->scheduled && client->mailbox.used) || owes_reply(client);
}

/* A stream may never end by itself, so it is ended here if the stop would wait for it. */
static bool is_busy(struct actor *actor) {
    bool has_work = actor_is_isolate(actor) ? drain_isolate_is_busy(isolate_of(actor))
                                            : drain_client_is_busy(actor, false);
    if (has_work)
        streams_close_all(actor, "the daemon is stopping");
    return has_work;
}

static bool find_busy(struct drain *drain, struct table *actors) {
    table_for_each (actor, actors, struct actor, entry)
        if (is_busy(actor)) {
            drain->busy_id = actor->identity.id;
            return true;
        }
    return false;
}

/* This grows with every message that enters a mailbox, and with every new actor. */
static uint64_t count_traffic(struct broker *broker) {
    uint64_t counters[COUNTER_COUNT];
    counters_sum(counters);
    return counters[COUNTER_MESSAGES] + counters[COUNTER_REQUEUED] + relaxed_load(&broker->last_id);
}

/* Whether the daemon itself has work left that can still cause messages. An isolate that has ended bounces
 * its posts in progress only when it is destroyed. */
static bool has_own_work(struct broker *broker) {
    return broker_has_deferred_work(broker) || relaxed_load(&broker->has_topic_backlog) ||
           relaxed_load(&broker->undestroyed_isolates) > broker->isolates.count;
}

/* A pool with members needs no check of its own, since it has a queue only while they are busy or paused. The
 * traffic is compared because an actor that is not yet checked may send to one that is, and then go idle. */
bool drain_is_done(struct drain *drain) {
    struct broker *broker = drain->broker;
    registry_scope(broker);
    drain->traffic = count_traffic(drain->broker);
    bool is_stored = disk_has_reached(broker->disk, drain->disk_mark ? drain->disk_mark : UINT64_MAX);
    struct actor *suspect = broker_find_actor(broker, drain->busy_id);
    bool is_idle = !has_own_work(broker) && !(suspect && is_busy(suspect)) &&
                   !find_busy(drain, &broker->clients) && !find_busy(drain, &broker->isolates) &&
                   !supervisor_has_waiting_messages(broker->service->supervisor);
    drain->was_empty = is_idle && is_stored;
    /* Timers may keep the disk busy for ever, so only what was submitted until all else was idle counts. */
    if (!is_idle || is_stored)
        drain->disk_mark = 0;
    else if (!drain->disk_mark)
        drain->disk_mark = disk_mark(broker->disk);
    return drain_is_still_done(drain);
}

bool drain_is_still_done(const struct drain *drain) {
    return drain->was_empty && drain->traffic == count_traffic(drain->broker);
}
