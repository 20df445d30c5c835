/* An actor that rests has no runner, and gets none while its lock is held. So the loop may then look at what
 * is otherwise the runner's. */
#include "daemon/server/shutdown.h"

#include "daemon/dispatch/member.h"
#include "daemon/dispatch/provider.h"
#include "daemon/isolate/control.h"
#include "daemon/server/connection.h"

#include <inttypes.h>

enum { MOST_NAMED = 50 };

static struct actor *actor_at(struct table_entry *entry) {
    return container_of(entry, struct actor, entry);
}

static const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

/* 0 for the daemon's own notices, which nobody sent. */
static size_t count_message(struct shutdown *stop, const struct message *message) {
    if (!message->sender.id)
        return 0;
    stop->dead_letters += !message->is_call;
    return 1;
}

/* With the registry and its lock held. */
static size_t count_queued(struct shutdown *stop, struct actor *actor) {
    size_t count = 0;
    list_each (link, &actor->ports) {
        const struct port *port = container_of(link, struct port, owner_link);
        for (const struct message *message = port->first; message; message = message->next_for_port)
            count += count_message(stop, message);
    }
    return count;
}

static void report(struct shutdown *stop, struct actor *actor, size_t count, const char *cause) {
    if (++stop->losers > MOST_NAMED)
        stop->unnamed += count;
    else if (count)
        log_warning("stopping: %zu message%s undelivered to %s, which %s", count, plural(count),
                    actor_title(actor).text, cause);
    else
        log_warning("stopping: killed %s, which %s", actor_title(actor).text, cause);
}

void shutdown_begin(struct shutdown *stop, struct broker *broker) {
    *stop = (struct shutdown){.broker = broker, .dead_letters = relaxed_load(&broker->dead_letters)};
    registry_scope(broker);
    table_each (entry, &broker->clients, 0) {
        /* The loop may not have heard of it yet. */
        relaxed_store(&connection_of(actor_at(entry))->channel.wire.has_input, true);
        actor_wake(actor_at(entry));
    }
}

static bool is_resting(struct actor *actor) {
    lock_scope(&actor->lock);
    return !actor->scheduled;
}

bool shutdown_has_read_clients(struct shutdown *stop) {
    registry_scope(stop->broker);
    table_each (entry, &stop->broker->clients, stop->next_reader) {
        stop->next_reader = entry->hash;
        if (!is_resting(actor_at(entry)))
            return false;
    }
    return true;
}

static bool is_at_work(struct actor *isolate) {
    lock_scope(&isolate->lock);
    return !relaxed_load(&isolate_of(isolate)->paused) && isolate->mailbox.used &&
           (isolate->scheduled || !list_is_empty(&isolate->in_progress));
}

/* With the registry held. False if any is at work. */
static bool sum_received(struct broker *broker, uint64_t *sum) {
    table_each (entry, &broker->isolates, 0) {
        if (is_at_work(actor_at(entry)))
            return false;
        *sum += relaxed_load(&actor_at(entry)->received);
    }
    return true;
}

/* Twice, since a message may go to one that has been looked at from one that has not. */
bool shutdown_has_idle_isolates(struct shutdown *stop) {
    uint64_t first = 0, second = 0;
    registry_scope(stop->broker);
    return sum_received(stop->broker, &first) && sum_received(stop->broker, &second) && first == second;
}

/* These tell, with the hub's lock held, that the next step would leave its queue with nobody to take it. */

/* The last isolate to stop is given the whole queue, unless it has a `concurrency`. */
static bool isolates_would_strand(struct hub *hub) {
    list_each (link, &hub->members) {
        const struct member *member = container_of(link, struct member, hub_link);
        if (!member->concurrency || !actor_is_isolate(member->port->owner))
            return false;
    }
    return true;
}

/* A call waits for earlier ones to be answered, and no client is kept for its answers. */
static bool flushing_would_strand(struct hub *hub) {
    list_each (link, &hub->members)
        if (!container_of(link, struct member, hub_link)->concurrency)
            return false;
    return hub->port->first->is_call;
}

static bool dismissal_would_strand(struct hub *hub) {
    (void)hub;
    return true;
}

/* For what waits in the queues of pools and provided names. */
static void drop_stranded(struct shutdown *stop, bool (*would_strand)(struct hub *hub)) {
    registry_scope(stop->broker);
    table_each (entry, &stop->broker->names.table, 0) {
        struct hub *hub = name_hub(container_of(entry, struct name, entry));
        if (!hub)
            continue;
        lock_acquire(&hub->actor.lock);
        size_t count = hub->port->first && would_strand(hub) ? count_queued(stop, &hub->actor) : 0;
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
    table_each (entry, &stop->broker->isolates, 0) {
        struct actor *actor = actor_at(entry);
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

/* One that sends without a pause never rests, but its mailbox is charged until the last byte is written. */
static bool is_flushed(struct actor *client) {
    lock_scope(&client->lock);
    if (client->scheduled)
        return !client->mailbox.used;
    return !client->mailbox.queued && output_is_empty(&connection_of(client)->output);
}

bool shutdown_disconnect_flushed_clients(struct shutdown *stop) {
    registry_scope(stop->broker);
    table_each (entry, &stop->broker->clients, 0) {
        struct actor *client = actor_at(entry);
        if (is_flushed(client))
            connection_dismiss(connection_of(client));
    }
    return !stop->broker->clients.count;
}

/* With the registry held. Gives up on its output too, so that the count stays true. */
static size_t count_unwritten(struct shutdown *stop, struct actor *client) {
    struct output *output = &connection_of(client)->output;
    lock_scope(&client->lock);
    size_t count = count_queued(stop, client);
    if (client->scheduled || output_is_empty(output))
        return count;
    list_each (link, &client->in_progress)
        count += count_message(stop, container_of(link, struct message, mail.link));
    output_lose(output);
    return count;
}

void shutdown_disconnect_clients(struct shutdown *stop) {
    drop_stranded(stop, dismissal_would_strand);
    registry_scope(stop->broker);
    table_each (entry, &stop->broker->clients, 0) {
        size_t count = count_unwritten(stop, actor_at(entry));
        if (count)
            report(stop, actor_at(entry), count, "did not read in time");
    }
    table_each (entry, &stop->broker->clients, 0)
        connection_dismiss(connection_of(actor_at(entry)));
}

void shutdown_end(struct shutdown *stop) {
    if (stop->losers > MOST_NAMED)
        log_warning("stopping: %zu more were ended likewise, with %zu message%s undelivered",
                    stop->losers - MOST_NAMED, stop->unnamed, plural(stop->unnamed));
    uint64_t total = relaxed_load(&stop->broker->dead_letters);
    if (total > stop->dead_letters)
        log_warning("stopping: %" PRIu64 " message%s undelivered to ports that closed meanwhile",
                    total - stop->dead_letters, plural(total - stop->dead_letters));
}
