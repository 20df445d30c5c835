/* The supervisor is an actor, because only an actor's runner can spawn. Its entries are under the registry,
 * and are changed by whoever ends an isolate; its own turn does what needs the registry let go of. */
#include "daemon/service/supervisor/supervisor.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/receive.h"
#include "daemon/dispatch/registration.h"
#include "daemon/isolate/control.h"
#include "daemon/service/supervisor/entry.h"

#include <stdlib.h>

struct supervisor {
    struct actor actor;
    const struct service *service;
    struct roster roster;
    struct timer timer;
};

static struct supervisor *supervisor_of(struct actor *actor) {
    return container_of(actor, struct supervisor, actor);
}

struct roster *supervisor_roster(struct supervisor *supervisor) {
    return &supervisor->roster;
}

/* A stop hook that hangs must not keep the new entry from starting. */
static bool tend_retirees(struct supervisor *supervisor, uint64_t now, uint64_t *next) {
    bool has_retirees = false;
    list_each (link, &supervisor->roster.agenda) {
        struct entry *entry = container_of(link, struct entry, agenda_link);
        if (!entry->is_retiring)
            continue;
        instance_each (instance, entry) {
            if (instance->supervision.root && instance->time <= now) {
                log_error("%s did not stop in time, and is killed",
                          actor_title(&instance->supervision.root->actor).text);
                isolate_end_locked(instance->supervision.root, END_KILLED);
            } else if (instance->supervision.root && instance->time < *next) {
                *next = instance->time;
            }
        }
        if (entry_has_isolates(entry))
            has_retirees = true;
        else
            entry_free(entry);
    }
    return has_retirees;
}

/* Only this turn takes entries off the agenda, so a walk of it holds good while the registry is let go of. */
static void spawn(struct supervisor *supervisor, struct instance *instance) {
    struct broker *broker = supervisor->actor.broker;
    const struct config_isolate *spec = instance->entry->spec;
    struct config *config = config_retain(instance->entry->config); /* the entry may move to another */
    instance_begin(instance);
    registry_unlock(broker);

    struct spawn options = {.name = spec->name,
                            .message = spec->message.size ? value_of_buffer(&spec->message) : VALUE_NIL,
                            .errors_are_fatal = true,
                            .memory = spec->memory,
                            .grants = spec->grants,
                            .supervision = &instance->supervision};
    struct fault fault;
    int error = launch_program(supervisor->service->launchers, &supervisor->actor,
                               &(struct program){.path = spec->path}, &options, &(struct spawned){0}, &fault);
    config_release(config);

    registry_lock(broker);
    if (error) {
        instance_fail_to_spawn(instance, fault.text);
    } else if (instance->state == INSTANCE_STOPPING && instance->supervision.root) {
        control_order_stop(instance->supervision.root);
        isolate_run_kill_queue(broker);
    }
}

static void start_due(struct supervisor *supervisor, struct entry *entry, uint64_t now, uint64_t *next) {
    instance_each (instance, entry) {
        if (!entry->in_state[INSTANCE_DUE])
            break;
        if (instance->state == INSTANCE_DUE && instance->time <= now)
            spawn(supervisor, instance);
        else if (instance->state == INSTANCE_DUE && instance->time < *next)
            *next = instance->time;
    }
}

static void attend(struct supervisor *supervisor) {
    struct broker *broker = supervisor->actor.broker;
    registry_scope(broker);
    uint64_t now = clock_now(), next = NEVER;
    /* What they hold, such as other names, has to be free before their successors ask for it. */
    bool has_retirees = tend_retirees(supervisor, now, &next);
    list_each (link, &supervisor->roster.agenda) {
        struct entry *entry = container_of(link, struct entry, agenda_link);
        if (atomic_exchange(&entry->provider.is_wanted, false) && !entry->is_retiring &&
            !supervisor->roster.is_halted)
            entry_summon(entry);
        entry->awaits_retirees &= has_retirees;
        if (!entry->awaits_retirees && supervisor->roster.has_begun)
            start_due(supervisor, entry, now, &next);
        if (entry_is_settled(entry))
            list_remove(link);
    }
    if (next != NEVER)
        timer_arm(&broker->timers, &supervisor->timer, next);
}

/* True once it is closed and has no entry left. */
static bool is_finished(struct supervisor *supervisor) {
    registry_scope(supervisor->actor.broker);
    return actor_is_closed(&supervisor->actor) && list_is_empty(&supervisor->roster.entries);
}

static void run(struct task *task) {
    struct actor *actor = container_of(task, struct actor, task);
    struct mail *mail;
    while (actor_take_mail(actor, ALL_MAIL, true, &mail) != TAKE_EMPTY) {
        attend(supervisor_of(actor));
        if (is_finished(supervisor_of(actor))) {
            timer_cancel(&actor->broker->timers, &supervisor_of(actor)->timer);
            actor_destroy(actor);
            return;
        }
    }
}

static void ring(struct timer *timer, uint64_t now) {
    (void)now;
    actor_wake(&container_of(timer, struct supervisor, timer)->actor);
}

static void free_supervisor(struct actor *actor) {
    restart_stats_clear(&supervisor_of(actor)->roster.stats);
    free(supervisor_of(actor));
}

static const struct actor_ops supervisor_type = {
    .noun = "daemon", .run = run, .free = free_supervisor, .is_daemon = true};

struct supervisor *supervisor_new(const struct service *service) {
    struct supervisor *supervisor = malloc(sizeof *supervisor);
    if (!supervisor)
        return NULL;
    struct broker *broker = service->broker;
    *supervisor =
        (struct supervisor){.service = service, .roster.runner = &supervisor->actor, .timer.on_expiry = ring};
    list_init(&supervisor->roster.entries);
    list_init(&supervisor->roster.agenda);
    actor_init(&supervisor->actor, broker, &supervisor_type, broker->identity.uid, broker->identity.pid);
    run(&supervisor->actor.task); /* to come to rest */
    return supervisor;
}

/* Until a new configuration is applied, `is_retiring` marks the entries that it does not keep. */
static bool is_leaving(struct actor *holder) {
    struct provider *provider = tree_provider(holder);
    return provider && container_of(provider, struct entry, provider)->is_retiring;
}

static struct entry *entry_for(struct roster *roster, const struct config_isolate *spec) {
    return entry_find(roster, spec->name, strlen(spec->name));
}

bool supervisor_has(struct supervisor *supervisor, const struct config_isolate *spec) {
    registry_scope(supervisor->actor.broker);
    const struct entry *entry = entry_for(&supervisor->roster, spec);
    return entry && config_isolate_equals(spec, entry->spec);
}

static void mark_leaving(struct roster *roster, const struct config *config, struct list *leaving) {
    list_each (link, &roster->entries) {
        struct entry *entry = container_of(link, struct entry, link);
        if (!entry->is_retiring)
            list_append(leaving, &entry->leaving_link);
        entry->is_retiring = true;
    }
    for (size_t index = 0; index < config->isolate_count; index++) {
        struct entry *entry = entry_for(roster, &config->isolates[index]);
        if (entry && config_isolate_equals(&config->isolates[index], entry->spec)) {
            entry->is_retiring = false;
            list_remove(&entry->leaving_link);
        }
    }
}

static int prepare(struct roster *roster, struct config *config, struct list *added, struct fault *fault) {
    for (const struct config_isolate *spec = config->isolates;
         spec < config->isolates + config->isolate_count; spec++) {
        const struct entry *present = entry_for(roster, spec);
        if (present && !present->is_retiring)
            continue;
        struct fault held;
        for (size_t index = 0; index < spec->provides.count; index++)
            if (name_check_reservable(roster->runner->broker, spec->provides.items[index], is_leaving, &held))
                return fault_set(fault, ISO_E_EXISTS, "the isolate %s cannot provide its name: %s",
                                 spec->name, held.text);
        struct entry *entry = entry_new(roster, config, spec);
        if (!entry)
            return fault_no_memory(fault);
        list_append(added, &entry->link);
    }
    int error = 0;
    list_each (link, added)
        if (!error)
            error = entry_reserve_free_names(container_of(link, struct entry, link), fault);
    return error;
}

int supervisor_apply(struct supervisor *supervisor, struct config *config, entry_change_listener *listener,
                     void *context, struct fault *fault) {
    struct roster *roster = &supervisor->roster;
    struct broker *broker = supervisor->actor.broker;
    registry_scope(broker);
    if (roster->is_halted)
        return fault_set(fault, ISO_E_CLOSED, "the daemon is stopping");
    struct list leaving, added;
    list_init(&leaving);
    list_init(&added);
    mark_leaving(roster, config, &leaving);
    int error = prepare(roster, config, &added, fault);
    list_each (link, &added) {
        struct entry *entry = container_of(link, struct entry, link);
        if (error) {
            entry_discard(entry);
            continue;
        }
        if (listener)
            listener(context, entry_for(roster, entry->spec) ? ENTRY_CHANGED : ENTRY_ADDED,
                     entry->spec->name);
        list_remove(link);
        entry_install(entry); /* first, so that a name which both provide is never free */
    }
    list_each (link, &leaving) {
        struct entry *entry = container_of(link, struct entry, leaving_link);
        entry->is_retiring = false;
        if (error)
            continue;
        entry_retire(entry);
        if (listener && !entry_for(roster, entry->spec))
            listener(context, ENTRY_REMOVED, entry->spec->name);
    }
    for (size_t index = 0; !error && index < config->isolate_count; index++)
        entry_adopt(entry_for(roster, &config->isolates[index]), config, &config->isolates[index]);
    return error;
}

void supervisor_begin(struct supervisor *supervisor) {
    registry_scope(supervisor->actor.broker);
    supervisor->roster.has_begun = true;
    if (!list_is_empty(&supervisor->roster.entries))
        actor_wake(&supervisor->actor);
}

void supervisor_halt(struct supervisor *supervisor) {
    struct broker *broker = supervisor->actor.broker;
    registry_scope(broker);
    supervisor->roster.is_halted = true;
    list_each (link, &supervisor->roster.entries)
        if (!container_of(link, struct entry, link)->is_retiring)
            entry_stop(container_of(link, struct entry, link));
}

void supervisor_free(struct supervisor *supervisor) {
    if (!supervisor)
        return;
    struct broker *broker = supervisor->actor.broker;
    registry_scope(broker);
    supervisor->roster.is_halted = true;
    list_each (link, &supervisor->roster.entries)
        if (!container_of(link, struct entry, link)->is_retiring)
            entry_retire(container_of(link, struct entry, link));
    isolate_run_kill_queue(broker);
    /* Its turn frees it, once the broker has killed what is left. */
    actor_close(&supervisor->actor, "closed", ISO_E_CLOSED, "its receiver ended");
    actor_wake(&supervisor->actor);
}
