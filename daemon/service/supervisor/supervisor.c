/* The supervisor is an actor, because only an actor's runner can spawn. Whichever thread ends an instance
 * updates its entry, under the registry. The supervisor's turn does the spawns, which may release that lock.
 */
#include "daemon/service/supervisor/supervisor.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/receive.h"
#include "daemon/dispatch/registration.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/service/supervisor/kinds.h"
#include "daemon/service/supervisor/programs.h"

#include <stdlib.h>
#include <sys/param.h>

#define LONG_WAIT (5 * SECOND) /* for an entry in `after`; the log then names that entry */

#define KILLS_POLL_INTERVAL (10 * MILLISECOND)

static const struct entry_ops *const kinds[] = {[CONFIG_ISOLATE] = &isolate_entry_ops,
                                                [CONFIG_COMMAND] = &command_entry_ops,
                                                [CONFIG_EXTERNAL] = &external_entry_ops};

static struct supervisor *supervisor_of(struct actor *actor) {
    return container_of(actor, struct supervisor, actor);
}

static void kill_overdue(struct supervisor_entry *entry, uint64_t now, uint64_t *next) {
    if (!entry->state_counts[INSTANCE_STOPPING])
        return;
    instance_for_each (instance, entry) {
        if (instance->state == INSTANCE_STOPPING && instance->time <= now)
            entry->ops->kill(instance);
        else if (instance->state == INSTANCE_STOPPING)
            *next = MIN(*next, instance->time);
    }
}

/* Frees the removed entries whose instances have ended, and returns whether any remain. It kills the
 * instances that are past their grace period, since a stop that hangs must not keep a new entry from
 * starting. */
static bool reap_entries(struct supervisor *supervisor, uint64_t now, uint64_t *next) {
    bool has_removals = false;
    list_for_each (entry, &supervisor->active, struct supervisor_entry, active_link) {
        kill_overdue(entry, now, next);
        if (entry->is_removed && entry_is_alive(entry))
            has_removals = true;
        else if (entry->is_removed)
            entry_free(entry);
    }
    return has_removals;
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
                         "the %s %s has not started, because it comes after %s, which is still starting",
                         entry->provider.noun, entry->spec->name, awaited->spec->name);
    }
    return awaited;
}

/* A spawn may release the registry. A loop over `active` stays valid, since no other thread unlinks. */
static void start_due(struct supervisor *supervisor, struct supervisor_entry *entry, uint64_t now,
                      uint64_t *next) {
    instance_for_each (instance, entry) {
        if (!entry->state_counts[INSTANCE_DUE])
            break;
        if (instance->state != INSTANCE_DUE)
            continue;
        if (entry->ops->runs_processes && broker_is_stopping(supervisor->actor.broker))
            instance_cancel_start(instance);
        else if (instance->time > now)
            *next = MIN(*next, instance->time);
        else if (must_wait(instance, now, next))
            break;
        else
            instance_spawn(instance);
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
    /* Removed entries have to release what they hold, such as names, before their replacements start. */
    bool has_removals = reap_entries(supervisor, now, &next);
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
    list_init(&supervisor->external);
    list_init(&supervisor->runs);
    actor_init(&supervisor->actor, broker, &supervisor_ops, broker->identity.uid, broker->identity.pid);
    run(&supervisor->actor.task); /* a new actor counts as scheduled, and this makes it idle */
    return supervisor;
}

/* During supervisor_apply, `is_removed` also marks the entries that the new configuration does not keep. */
static bool is_obsolete(struct actor *holder) {
    const struct program_run *run = program_of(holder);
    struct provider *provider = run ? &run->instance->entry->provider : tree_provider(holder);
    return provider && entry_of(provider)->is_removed;
}

static struct supervisor_entry *entry_for(struct supervisor *supervisor, const struct config_entry *spec) {
    return entry_find(supervisor, spec->name, strlen(spec->name));
}

bool supervisor_has(struct supervisor *supervisor, const struct config_entry *spec) {
    registry_scope(supervisor->actor.broker);
    const struct supervisor_entry *entry = entry_for(supervisor, spec);
    return entry && config_entry_equals(spec, entry->spec);
}

static void mark_obsolete(struct supervisor *supervisor, const struct config *config, struct list *obsolete) {
    list_for_each (entry, &supervisor->entries, struct supervisor_entry, link) {
        if (!entry->is_removed)
            list_append(obsolete, &entry->obsolete_link);
        entry->is_removed = true;
    }
    for (size_t index = 0; index < config->entry_count; index++) {
        struct supervisor_entry *entry = entry_for(supervisor, &config->entries[index]);
        if (entry && config_entry_equals(&config->entries[index], entry->spec)) {
            entry->is_removed = false;
            list_remove(&entry->obsolete_link);
        }
    }
}

static int create_entries(struct supervisor *supervisor, struct config *config, struct list *added,
                          struct fault *fault) {
    for (const struct config_entry *spec = config->entries; spec < config->entries + config->entry_count;
         spec++) {
        const struct supervisor_entry *existing = entry_for(supervisor, spec);
        if (existing && !existing->is_removed)
            continue;
        struct fault held;
        for (size_t index = 0; index < spec->provides.count; index++)
            if (name_check_reservable(supervisor->actor.broker, spec->provides.items[index], is_obsolete,
                                      &held))
                return fault_set(fault, ISO_E_EXISTS, "the %s %s cannot provide its name: %s",
                                 config_entry_noun(spec), spec->name, held.text);
        struct supervisor_entry *entry = entry_new(supervisor, kinds[spec->kind], config, spec);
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
    for (size_t index = 0; !error && index < config->entry_count; index++)
        entry_adopt(entry_for(supervisor, &config->entries[index]), config, &config->entries[index]);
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
        if (entry->spec->kind != CONFIG_EXTERNAL && entry_has_waiting_messages(entry))
            return true;
    return false;
}

bool supervisor_has_stopping_programs(struct supervisor *supervisor) {
    registry_scope(supervisor->actor.broker);
    list_for_each (run, &supervisor->runs, struct program_run, link)
        if (run->instance->state == INSTANCE_STOPPING)
            return true;
    return false;
}

void supervisor_kill_programs(struct supervisor *supervisor) {
    registry_scope(supervisor->actor.broker);
    list_for_each (run, &supervisor->runs, struct program_run, link)
        run->instance->entry->ops->kill(run->instance);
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
