/* An actor that is not scheduled has no runner, and gets none while its lock is held. So under that lock,
 * this file may use fields that otherwise only the runner uses. */
#include "daemon/server/shutdown.h"

#include "daemon/connection/connection_actor.h"
#include "daemon/dispatch/member.h"
#include "daemon/dispatch/provider.h"
#include "daemon/isolate/control.h"
#include "daemon/isolate/end.h"

#include <inttypes.h>

enum { MAX_LOG_LINES = 50 };

static const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

/* Counts a message that will be lost. Returns 1, or 0 for a notification from the daemon itself. */
static size_t count_message(struct shutdown *stop, const struct message *message) {
    if (!message->sender.id)
        return 0;
    stop->dead_letters += !message->is_call;
    return 1;
}

static size_t count_queued(struct shutdown *stop, struct actor *actor) {
    assert(registry_is_held(stop->broker) && lock_is_held(&actor->lock));
    size_t count = 0;
    list_for_each (port, &actor->ports, struct port, owner_link)
        for (const struct message *message = port->first; message; message = message->next_for_port)
            count += count_message(stop, message);
    return count;
}

static void report(struct shutdown *stop, struct actor *actor, size_t count, const char *cause) {
    if (++stop->reported > MAX_LOG_LINES)
        stop->unlisted_messages += count;
    else if (count)
        log_warning("stopping: %zu message%s undelivered to %s, which %s", count, plural(count),
                    actor_title(actor).text, cause);
    else
        log_warning("stopping: killed %s, which %s", actor_title(actor).text, cause);
}

void shutdown_begin(struct shutdown *stop, struct broker *broker) {
    *stop = (struct shutdown){.broker = broker, .dead_letters = relaxed_load(&broker->dead_letters)};
    registry_scope(broker);
    table_for_each (client, &broker->clients, struct actor, entry) {
        /* The event loop may not have seen the latest input yet. */
        relaxed_store(&connection_of(client)->channel.socket_has_input, true);
        actor_wake(client);
    }
}

static bool is_idle(struct actor *actor) {
    lock_scope(&actor->lock);
    return !actor->scheduled;
}

bool shutdown_has_read_clients(struct shutdown *stop) {
    registry_scope(stop->broker);
    for (struct table_entry *entry = table_seek(&stop->broker->clients, stop->next_client); entry;
         entry = table_next(&stop->broker->clients, entry)) {
        stop->next_client = entry->hash;
        if (!is_idle(container_of(entry, struct actor, entry)))
            return false;
    }
    return true;
}

static bool is_working(struct actor *isolate) {
    lock_scope(&isolate->lock);
    return !relaxed_load(&isolate_of(isolate)->paused) && isolate->mailbox.used &&
           (isolate->scheduled || !list_is_empty(&isolate->in_progress));
}

/* Adds up how many messages the isolates have received. Returns false if any isolate is working. */
static bool sum_received(struct broker *broker, uint64_t *sum) {
    assert(registry_is_held(broker));
    table_for_each (isolate, &broker->isolates, struct actor, entry) {
        if (is_working(isolate))
            return false;
        *sum += relaxed_load(&isolate->received);
    }
    return true;
}

/* Two passes, since an isolate that a pass has not reached may send to an isolate that it has checked. */
bool shutdown_has_idle_isolates(struct shutdown *stop) {
    uint64_t first = 0, second = 0;
    registry_scope(stop->broker);
    return sum_received(stop->broker, &first) && sum_received(stop->broker, &second) && first == second;
}

/* Whether stopping the isolates would leave nobody to take the hub's queue. The last isolate to stop is given
 * the whole queue, unless it has a `concurrency`. */
static bool isolates_would_strand(struct hub *hub) {
    list_for_each (member, &hub->members, struct member, hub_link)
        if (!member->concurrency || !actor_is_isolate(member->port->owner))
            return false;
    return true;
}

/* Whether flushing the clients would leave the hub's queue behind. Under a `concurrency`, a call waits for
 * the replies to earlier calls, and the stop does not wait for clients' replies. */
static bool flushing_would_strand(struct hub *hub) {
    list_for_each (member, &hub->members, struct member, hub_link)
        if (!member->concurrency)
            return false;
    return hub->port->first->is_call;
}

/* Refuses and logs the queue of each hub for which `would_strand` is true. NULL selects every hub. */
static void drop_stranded(struct shutdown *stop, bool (*would_strand)(struct hub *hub)) {
    registry_scope(stop->broker);
    table_for_each (name, &stop->broker->names.table, struct name, entry) {
        struct hub *hub = name_hub(name);
        if (!hub)
            continue;
        lock_acquire(&hub->actor.lock);
        bool is_stranded = hub->port->first && (!would_strand || would_strand(hub));
        size_t count = is_stranded ? count_queued(stop, &hub->actor) : 0;
        lock_release(&hub->actor.lock);
        if (!count)
            continue;
        hub_set_absence_policy(
            hub, &(struct absence_policy){.error = ISO_E_CLOSED, .cause = "the daemon is stopping"});
        report(stop, &hub->actor, count, "had no holder ready");
    }
}

static void kill_isolates(struct shutdown *stop, bool only_paused) {
    registry_scope(stop->broker);
    table_for_each (actor, &stop->broker->isolates, struct actor, entry) {
        bool is_paused = relaxed_load(&isolate_of(actor)->paused);
        if (only_paused && !is_paused)
            continue;
        lock_acquire(&actor->lock);
        size_t count = count_queued(stop, actor);
        lock_release(&actor->lock);
        if (count || !is_paused)
            report(stop, actor, count, is_paused ? "was paused" : "did not finish in time");
        isolate_queue_kill(isolate_of(actor));
    }
}

void shutdown_stop_isolates(struct shutdown *stop, struct supervisor *supervisor) {
    drop_stranded(stop, isolates_would_strand);
    supervisor_halt(supervisor);
    kill_isolates(stop, true);
    control_stop_all(stop->broker);
}

bool shutdown_has_isolates(struct shutdown *stop) {
    registry_scope(stop->broker);
    return stop->broker->isolates.count;
}

void shutdown_kill_isolates(struct shutdown *stop) {
    kill_isolates(stop, false);
    drop_stranded(stop, flushing_would_strand);
}

/* A client that keeps sending is never idle, but its mailbox is in use until the last byte is written. */
static bool is_flushed(struct actor *client) {
    lock_scope(&client->lock);
    if (client->scheduled)
        return !client->mailbox.used;
    return !client->mailbox.queued && output_is_empty(&connection_of(client)->output);
}

bool shutdown_disconnect_flushed_clients(struct shutdown *stop) {
    registry_scope(stop->broker);
    table_for_each (client, &stop->broker->clients, struct actor, entry)
        if (is_flushed(client))
            connection_shut_down(connection_of(client));
    return !stop->broker->clients.count;
}

/* Counts the messages that the client will not get, and discards its output so that the count stays true. */
static size_t count_unwritten(struct shutdown *stop, struct actor *client) {
    struct output *output = &connection_of(client)->output;
    lock_scope(&client->lock);
    size_t count = count_queued(stop, client);
    if (client->scheduled || output_is_empty(output))
        return count;
    list_for_each (message, &client->in_progress, struct message, mail.link)
        count += count_message(stop, message);
    output_discard(output);
    return count;
}

void shutdown_disconnect_clients(struct shutdown *stop) {
    drop_stranded(stop, NULL);
    registry_scope(stop->broker);
    table_for_each (client, &stop->broker->clients, struct actor, entry) {
        size_t count = count_unwritten(stop, client);
        if (count)
            report(stop, client, count, "did not read in time");
    }
    table_for_each (client, &stop->broker->clients, struct actor, entry)
        connection_shut_down(connection_of(client));
}

void shutdown_end(struct shutdown *stop) {
    if (stop->reported > MAX_LOG_LINES)
        log_warning("stopping: %zu more were ended likewise, with %zu message%s undelivered",
                    stop->reported - MAX_LOG_LINES, stop->unlisted_messages, plural(stop->unlisted_messages));
    uint64_t total = relaxed_load(&stop->broker->dead_letters);
    if (total > stop->dead_letters)
        log_warning("stopping: %" PRIu64 " message%s undelivered to ports that closed meanwhile",
                    total - stop->dead_letters, plural(total - stop->dead_letters));
}
