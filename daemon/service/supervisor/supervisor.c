/* The supervisor is an actor, because only an actor's runner can spawn. Whichever thread ends an isolate
 * updates its entry, under the registry. The supervisor's turn does the spawns, which release that lock. */
#include "daemon/service/supervisor/supervisor.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/receive.h"
#include "daemon/dispatch/registration.h"
#include "daemon/isolate/control.h"
#include "daemon/isolate/end.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/service/supervisor/entry.h"

#include <stdlib.h>
#include <sys/param.h>

#define LONG_WAIT (5 * SECOND) /* for an entry in `after`; the log then names that entry */

#define KILLS_POLL_INTERVAL (10 * MILLISECOND)

static struct supervisor *supervisor_of(struct actor *actor) {
    return container_of(actor, struct supervisor, actor);
}

/* Frees the removed entries whose isolates have ended, and returns whether any remain. It kills the isolates
 * that are past their grace period, since a stop hook that hangs must not keep a new entry from starting. */
static bool reap_removed_entries(struct supervisor *supervisor, uint64_t now, uint64_t *next) {
    bool has_removals = false;
    list_for_each (entry, &supervisor->active, struct supervisor_entry, active_link) {
        if (!entry->is_removed)
            continue;
        instance_for_each (instance, entry) {
            if (instance->supervision.root && instance->time <= now) {
                log_error("%s did not stop in time, and is killed",
                          actor_title(&instance->supervision.root->actor).text);
                isolate_end_locked(instance->supervision.root, END_KILLED);
            } else if (instance->supervision.root && instance->time < *next) {
                *next = instance->time;
            }
        }
        if (entry_has_isolates(entry))
            has_removals = true;
        else
            entry_free(entry);
    }
    return has_removals;
}

/* Releases the registry during the spawn. A loop over `active` stays valid, since no other thread unlinks. */
static void spawn_instance(struct supervisor *supervisor, struct instance *instance) {
    struct broker *broker = supervisor->actor.broker;
    const struct config_isolate *spec = instance->entry->spec;
    struct config *config = config_retain(instance->entry->config); /* entry_adopt may release it */
    instance_begin_spawn(instance);
    registry_unlock(broker);

    struct spawn options = {.name = spec->name,
                            .message = spec->message.size ? value_of_buffer(&spec->message) : VALUE_NIL,
                            .errors_are_fatal = true,
                            .memory = spec->memory,
                            .grants = spec->grants,
                            .supervision = &instance->supervision};
    struct spawned spawned = {0};
    struct fault fault;
    int error = launch_program(supervisor->service->launchers, &supervisor->actor,
                               &(struct program){.path = spec->path}, &options, &spawned, &fault);
    config_release(config);

    registry_lock(broker);
    if (!instance->entry->first_start)
        instance->entry->first_start = spawned.handle.id;
    if (error) {
        instance_fail_to_spawn(instance, fault.text);
    } else if (instance->state == INSTANCE_STOPPING && instance->supervision.root) {
        control_stop_locked(instance->supervision.root);
        isolate_run_kill_queue(broker);
    }
}

/* Whether the key `after` keeps the instance, which is due, from starting now. */
static bool must_wait(struct instance *instance, uint64_t now, uint64_t *next) {
    struct supervisor_entry *entry = instance->entry, *awaited = entry_find_awaited(entry);
    if (!awaited) {
        entry->has_logged_wait = false;
    } else if (now < instance->time + LONG_WAIT) {
        *next = MIN(*next, instance->time + LONG_WAIT);
    } else if (!entry->has_logged_wait) {
        entry->has_logged_wait = true;
        log_rate_limited(&entry->supervisor->log,
                         "the isolate %s has not started, because it comes after %s, which is still starting",
                         entry->spec->name, awaited->spec->name);
    }
    return awaited;
}

static void start_due(struct supervisor *supervisor, struct supervisor_entry *entry, uint64_t now,
                      uint64_t *next) {
    instance_for_each (instance, entry) {
        if (!entry->state_counts[INSTANCE_DUE])
            break;
        if (instance->state != INSTANCE_DUE)
            continue;
        if (instance->time > now)
            *next = MIN(*next, instance->time);
        else if (must_wait(instance, now, next))
            break;
        else
            spawn_instance(supervisor, instance);
    }
}

/* A failed start drops the messages that wait, but not a queue's jobs, which would start the isolate again at
 * once. So those have to wait for `next_start_for_jobs`. */
static void activate_when_due(struct supervisor_entry *entry, uint64_t now, uint64_t *next) {
    bool is_for_jobs = entry_provides_queue(entry) && !entry_has_waiting_messages(entry);
    if (is_for_jobs && broker_is_stopping(entry->supervisor->actor.broker))
        return;
    if (is_for_jobs && now < entry->next_start_for_jobs) {
        relaxed_store(&entry->provider.is_wanted, true);
        *next = MIN(*next, entry->next_start_for_jobs);
        return;
    }
    entry_activate(entry);
}

static void process_entries(struct supervisor *supervisor) {
    struct broker *broker = supervisor->actor.broker;
    registry_scope(broker);
    uint64_t now = clock_now(), next = NEVER;
    /* Removed isolates have to release what they hold, such as names, before their replacements start. */
    bool has_removals = reap_removed_entries(supervisor, now, &next);
    /* So do the descendants of an isolate that has ended, if there were too many to kill at once. */
    bool has_doomed = isolates_are_doomed(broker);
    if (has_doomed)
        next = now + KILLS_POLL_INTERVAL;
    list_for_each (entry, &supervisor->active, struct supervisor_entry, active_link) {
        if (atomic_exchange(&entry->provider.is_wanted, false) && !entry->is_removed &&
            !supervisor->is_halted)
            activate_when_due(entry, now, &next);
        entry->waits_for_removals &= has_removals;
        if (!entry->waits_for_removals && supervisor->may_start && !has_doomed)
            start_due(supervisor, entry, now, &next);
        if (entry_is_idle(entry))
            list_remove(&entry->active_link);
    }
    if (next != NEVER)
        timer_arm(&broker->timers, &supervisor->timer, next);
}

static bool is_finished(struct supervisor *supervisor) {
    registry_scope(supervisor->actor.broker);
    return actor_is_closed(&supervisor->actor) && list_is_empty(&supervisor->entries);
}

static void run(struct task *task) {
    struct actor *actor = container_of(task, struct actor, task);
    struct mail *mail;
    while (actor_take_mail(actor, ALL_MAIL, true, &mail) != TAKE_EMPTY) {
        process_entries(supervisor_of(actor));
        if (is_finished(supervisor_of(actor))) {
            timer_cancel(&actor->broker->timers, &supervisor_of(actor)->timer);
            actor_destroy(actor);
            return;
        }
    }
}

static void on_timer(struct timer *timer, uint64_t now) {
    (void)now;
    actor_wake(&container_of(timer, struct supervisor, timer)->actor);
}

static void free_supervisor(struct actor *actor) {
    assert(list_is_empty(&supervisor_of(actor)->entries) && list_is_empty(&supervisor_of(actor)->active));
    assert(!supervisor_of(actor)->by_name.count && !supervisor_of(actor)->instances.count);
    restart_stats_clear(&supervisor_of(actor)->stats);
    free(supervisor_of(actor));
}

static const struct actor_ops supervisor_ops = {
    .noun = "daemon", .run = run, .free = free_supervisor, .is_daemon = true};

struct supervisor *supervisor_new(const struct service *service) {
    struct supervisor *supervisor = malloc(sizeof *supervisor);
    if (!supervisor)
        return NULL;
    struct broker *broker = service->broker;
    *supervisor = (struct supervisor){.service = service, .timer.on_expiry = on_timer};
    list_init(&supervisor->entries);
    list_init(&supervisor->active);
    actor_init(&supervisor->actor, broker, &supervisor_ops, broker->identity.uid, broker->identity.pid);
    run(&supervisor->actor.task); /* a new actor counts as scheduled, and this makes it idle */
    return supervisor;
}

/* During supervisor_apply, `is_removed` also marks the entries that the new configuration does not keep. */
static bool is_obsolete(struct actor *holder) {
    struct provider *provider = tree_provider(holder);
    return provider && container_of(provider, struct supervisor_entry, provider)->is_removed;
}

static struct supervisor_entry *entry_for(struct supervisor *supervisor, const struct config_isolate *spec) {
    return entry_find(supervisor, spec->name, strlen(spec->name));
}

bool supervisor_has(struct supervisor *supervisor, const struct config_isolate *spec) {
    registry_scope(supervisor->actor.broker);
    const struct supervisor_entry *entry = entry_for(supervisor, spec);
    return entry && config_isolate_equals(spec, entry->spec);
}

static void mark_obsolete(struct supervisor *supervisor, const struct config *config, struct list *obsolete) {
    list_for_each (entry, &supervisor->entries, struct supervisor_entry, link) {
        if (!entry->is_removed)
            list_append(obsolete, &entry->obsolete_link);
        entry->is_removed = true;
    }
    for (size_t index = 0; index < config->isolate_count; index++) {
        struct supervisor_entry *entry = entry_for(supervisor, &config->isolates[index]);
        if (entry && config_isolate_equals(&config->isolates[index], entry->spec)) {
            entry->is_removed = false;
            list_remove(&entry->obsolete_link);
        }
    }
}

static int create_entries(struct supervisor *supervisor, struct config *config, struct list *added,
                          struct fault *fault) {
    for (const struct config_isolate *spec = config->isolates;
         spec < config->isolates + config->isolate_count; spec++) {
        const struct supervisor_entry *existing = entry_for(supervisor, spec);
        if (existing && !existing->is_removed)
            continue;
        struct fault held;
        for (size_t index = 0; index < spec->provides.count; index++)
            if (name_check_reservable(supervisor->actor.broker, spec->provides.items[index], is_obsolete,
                                      &held))
                return fault_set(fault, ISO_E_EXISTS, "the isolate %s cannot provide its name: %s",
                                 spec->name, held.text);
        struct supervisor_entry *entry = entry_new(supervisor, config, spec);
        if (!entry)
            return fault_no_memory(fault);
        list_append(added, &entry->link);
    }
    int error = 0;
    list_for_each (entry, added, struct supervisor_entry, link)
        if (!error)
            error = entry_reserve_free_names(entry, fault);
    return error;
}

int supervisor_apply(struct supervisor *supervisor, struct config *config, struct apply_hooks *hooks,
                     struct fault *fault) {
    registry_scope(supervisor->actor.broker);
    if (supervisor->is_halted || broker_is_stopping(supervisor->actor.broker))
        return fault_set(fault, ISO_E_CLOSED, "the daemon is stopping");
    DEFINE_LIST(obsolete);
    DEFINE_LIST(added);
    mark_obsolete(supervisor, config, &obsolete);
    int error = create_entries(supervisor, config, &added, fault);
    if (!error)
        error = hooks->commit(hooks, fault);
    list_for_each (entry, &added, struct supervisor_entry, link) {
        if (error) {
            entry_discard(entry);
            continue;
        }
        if (hooks->on_change)
            hooks->on_change(hooks, entry_for(supervisor, entry->spec) ? ENTRY_CHANGED : ENTRY_ADDED,
                             entry->spec->name);
        list_remove(&entry->link);
        entry_install(entry); /* before the old entry goes, so that a name which both provide is never free */
    }
    list_for_each (entry, &obsolete, struct supervisor_entry, obsolete_link) {
        entry->is_removed = false;
        if (error)
            continue;
        entry_remove(entry);
        if (hooks->on_change && !entry_for(supervisor, entry->spec))
            hooks->on_change(hooks, ENTRY_REMOVED, entry->spec->name);
    }
    for (size_t index = 0; !error && index < config->isolate_count; index++)
        entry_adopt(entry_for(supervisor, &config->isolates[index]), config, &config->isolates[index]);
    if (!list_is_empty(&supervisor->active)) /* an entry may have waited for one that its `after` has lost */
        actor_wake(&supervisor->actor);
    return error;
}

void supervisor_begin(struct supervisor *supervisor) {
    registry_scope(supervisor->actor.broker);
    supervisor->may_start = true;
    if (!list_is_empty(&supervisor->entries))
        actor_wake(&supervisor->actor);
}

bool supervisor_has_waiting_messages(struct supervisor *supervisor) {
    assert(registry_is_held(supervisor->actor.broker));
    list_for_each (entry, &supervisor->entries, struct supervisor_entry, link)
        if (entry_has_waiting_messages(entry))
            return true;
    return false;
}

void supervisor_halt(struct supervisor *supervisor) {
    registry_scope(supervisor->actor.broker);
    supervisor->is_halted = true;
    list_for_each (entry, &supervisor->entries, struct supervisor_entry, link)
        if (!entry->is_removed)
            entry_stop(entry);
}

void supervisor_free(struct supervisor *supervisor) {
    if (!supervisor)
        return;
    struct broker *broker = supervisor->actor.broker;
    registry_scope(broker);
    supervisor->is_halted = true;
    list_for_each (entry, &supervisor->entries, struct supervisor_entry, link)
        if (!entry->is_removed)
            entry_remove(entry);
    isolate_run_kill_queue(broker);
    /* The supervisor's last turn frees it, once broker_free has killed the remaining isolates. */
    actor_close(&supervisor->actor, "closed", ISO_E_CLOSED, "its receiver ended");
    actor_wake(&supervisor->actor);
}
