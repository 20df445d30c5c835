#include "daemon/service/supervisor/entry.h"

#include "daemon/base/redact.h"
#include "daemon/dispatch/registration.h"
#include "proto/utf8.h"

#include <stdlib.h>
#include <sys/param.h>

/* A run is a quick failure if it lasts less than this and finishes no message that was sent to a name. The
 * back-offs add up to less than the default `call_timeout`, so callers get the cause, not a timeout. */
#define QUICK_FAILURE_TIME (10 * SECOND)
#define SHORTEST_BACK_OFF (10 * MILLISECOND)
#define FIRST_BACK_OFF (100 * MILLISECOND)
#define LONGEST_BACK_OFF (30 * SECOND) /* of the starts for a queue's jobs */
#define REMOVAL_GRACE (3 * SECOND)
enum { QUICK_FAILURE_LIMIT = 6, CAUSE_LIMIT = 400 };

struct entry_waiter {
    struct list link;
    struct request *request;
    bool is_for_start;
};

static struct broker *broker_of(const struct supervisor_entry *entry) {
    return entry->supervisor->actor.broker;
}

static uint64_t hash_name(const struct supervisor *supervisor, const char *name, size_t size) {
    return name_hash(&supervisor->actor.broker->names, name, size);
}

static void set_state(struct instance *instance, enum instance_state state, bool is_starting) {
    struct supervisor_entry *entry = instance->entry;
    assert(registry_is_held(broker_of(entry)));
    entry->state_counts[instance->state]--;
    entry->starting_count -= instance->is_starting;
    instance->state = state;
    instance->is_starting = is_starting;
    entry->state_counts[state]++;
    entry->starting_count += is_starting;
}

static const struct instance *find_failed(struct supervisor_entry *entry) {
    if (entry->state_counts[INSTANCE_FAILED])
        instance_for_each (instance, entry)
            if (instance->state == INSTANCE_FAILED)
                return instance;
    return NULL;
}

bool entry_is_alive(const struct supervisor_entry *entry) {
    return entry->state_counts[INSTANCE_RUNNING] || entry->state_counts[INSTANCE_STOPPING];
}

static bool can_activate(const struct supervisor_entry *entry) {
    return !entry->supervisor->is_halted && entry->spec->starts_on_demand &&
           (entry->state_counts[INSTANCE_DORMANT] || entry->state_counts[INSTANCE_FAILED]);
}

bool entry_is_idle(const struct supervisor_entry *entry) {
    bool may_need_kill = entry->ops->runs_processes && entry->state_counts[INSTANCE_STOPPING];
    return !entry->is_removed && !entry->state_counts[INSTANCE_DUE] && !can_activate(entry) && !may_need_kill;
}

static void end_waiters(struct supervisor_entry *entry, bool is_for_start, int error, const char *text) {
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that list_remove unlinks from the head
    list_for_each (waiter, &entry->waiters, struct entry_waiter, link) {
        if (waiter->is_for_start != is_for_start)
            continue;
        request_end(waiter->request, error, NULL, error ? strdup(text) : NULL);
        request_release(waiter->request);
        list_remove(&waiter->link);
        free(waiter);
    }
}

static void explain_failure(struct supervisor_entry *entry, const char *cause, struct fault *fault) {
    fault_format(fault, ISO_E_FAILED, "the %s %s has failed: %s", entry->provider.noun, entry->spec->name,
                 cause ? cause : "out of memory");
}

/* The error for senders to the entry's names. They may be any user, so the cause is the redacted one. */
static void explain_absence(struct supervisor_entry *entry, const struct instance *failed,
                            struct fault *fault) {
    const char *noun = entry->provider.noun, *name = entry->spec->name;
    if (failed)
        explain_failure(entry, failed->public_cause, fault);
    else if (entry->supervisor->is_halted || broker_is_stopping(broker_of(entry)))
        fault_format(fault, ISO_E_CLOSED, "the %s %s has stopped, with the daemon", noun, name);
    else
        fault_format(fault, ISO_E_CLOSED, "the %s %s is stopped; `isoport start %s` starts it", noun, name,
                     name);
}

/* Updates the entry's names and waiters, and its place in the `active` list. `has_just_failed` drops the
 * messages that wait for an on-demand start, unless another instance is running or starting. */
static void on_state_change(struct supervisor_entry *entry, bool has_just_failed) {
    assert(registry_is_held(broker_of(entry)));
    bool will_serve = entry->state_counts[INSTANCE_RUNNING] || entry->starting_count;
    bool may_activate = can_activate(entry);
    struct fault absence;
    explain_absence(entry, find_failed(entry), &absence);
    bool drops = !will_serve && (may_activate ? has_just_failed : !entry_is_alive(entry));
    struct absence_policy policy = {.refusal = will_serve || may_activate ? NULL : absence.text,
                                    .activates = may_activate && !will_serve,
                                    .error = drops ? absence.code : 0,
                                    .cause = absence.text};
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index])
            hub_set_absence_policy(entry->hubs[index], &policy);
    if (!entry->starting_count)
        end_waiters(entry, true, 0, NULL);
    if (!entry->state_counts[INSTANCE_STOPPING])
        end_waiters(entry, false, 0, NULL);
    if (!entry_is_idle(entry) && list_is_empty(&entry->active_link))
        list_append(&entry->supervisor->active, &entry->active_link);
    bool releases_others = entry->holds_up_others && !entry->starting_count;
    entry->holds_up_others &= !releases_others;
    if (entry->is_removed || releases_others)
        actor_wake(&entry->supervisor->actor);
}

static void schedule_start(struct instance *instance, uint64_t delay, bool is_restart) {
    set_state(instance, INSTANCE_DUE, true);
    instance->time = clock_now() + delay;
    instance->is_restart = is_restart;
    actor_wake(&instance->entry->supervisor->actor);
}

static void set_cause(struct instance *instance, const char *cause) {
    struct supervisor_entry *entry = instance->entry;
    free(instance->cause);
    instance->cause = utf8_copy(cause, strlen(cause), CAUSE_LIMIT);
    free(instance->traceback);
    instance->traceback = NULL;
    char public[CAUSE_LIMIT + 1];
    const char *path = entry->spec->path;
    redact(public, sizeof public, cause, path && *path == '/' ? path : NULL);
    free(instance->public_cause);
    instance->public_cause = strdup(public);
    struct fault fault;
    explain_failure(entry, instance->cause, &fault);
    end_waiters(entry, true, fault.code, fault.text);
}

static bool was_quick(const struct instance *instance, bool has_served) {
    return !has_served && clock_now() - instance->time < QUICK_FAILURE_TIME;
}

static void restart_or_give_up(struct instance *instance, bool has_failed, bool has_served) {
    struct supervisor_entry *entry = instance->entry;
    bool is_quick = was_quick(instance, has_served);
    instance->quick_failures = is_quick ? instance->quick_failures + 1 : 0;
    if (instance->quick_failures < QUICK_FAILURE_LIMIT) {
        schedule_start(instance,
                       is_quick ? FIRST_BACK_OFF << (instance->quick_failures - 1) : SHORTEST_BACK_OFF, true);
        return;
    }
    set_state(instance, INSTANCE_FAILED, false);
    if (!has_failed)
        set_cause(instance, "it exits as soon as it has started");
    log_error("the %s %s has failed %d times in quick succession, and stays down until %s`isoport start "
              "%s`: %s",
              entry->provider.noun, entry->spec->name, QUICK_FAILURE_LIMIT,
              entry->spec->starts_on_demand ? "the next message or " : "", entry->spec->name,
              instance->cause ? instance->cause : "");
}

/* Whether anything waits for one of the entry's queues, or for one of its other names, which nobody holds. */
static bool has_backlog(const struct supervisor_entry *entry, bool in_queue) {
    for (size_t index = 0; index < entry->spec->provides.count; index++) {
        struct hub *hub = entry->hubs[index];
        if (hub && hub_is_queue(hub) == in_queue && list_is_empty(&hub->members) && port_backlog(hub->port))
            return true;
    }
    return false;
}

bool entry_has_waiting_messages(const struct supervisor_entry *entry) {
    return has_backlog(entry, false);
}

bool entry_provides_queue(const struct supervisor_entry *entry) {
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index] && hub_is_queue(entry->hubs[index]))
            return true;
    return false;
}

/* Call this when a run has ended, and the restart policy has been applied. */
static void delay_start_for_jobs(struct instance *instance, bool is_quick) {
    struct supervisor_entry *entry = instance->entry;
    if (!is_quick) {
        entry->fruitless_runs = 0;
        entry->next_start_for_jobs = 0;
    } else if (instance->state != INSTANCE_DUE && !entry->state_counts[INSTANCE_RUNNING]) {
        uint64_t delay = FIRST_BACK_OFF << entry->fruitless_runs;
        entry->fruitless_runs += delay < LONGEST_BACK_OFF;
        entry->next_start_for_jobs = clock_now() + MIN(delay, LONGEST_BACK_OFF);
    }
}

/* `failure` is NULL if the instance exited normally. */
static void apply_restart_policy(struct instance *instance, const char *failure, bool has_served,
                                 bool was_killed) {
    const struct supervisor_entry *entry = instance->entry;
    const struct config_entry *spec = entry->spec;
    /* Callers hear of a failed on-demand start at once, and the next message tries again. */
    bool is_failed_activation = spec->starts_on_demand && !entry->has_taken_message && !was_killed &&
                                (has_backlog(entry, false) || has_backlog(entry, true));
    bool is_quick = was_quick(instance, has_served);
    if (failure || is_failed_activation)
        set_cause(instance, failure ? failure : "it exited before it took a message");
    if (is_failed_activation || (failure && spec->restart == RESTART_NEVER))
        set_state(instance, INSTANCE_FAILED, false);
    else if (failure || spec->restart == RESTART_ALWAYS)
        restart_or_give_up(instance, failure != NULL, has_served);
    else
        set_state(instance, spec->starts_on_demand ? INSTANCE_DORMANT : INSTANCE_STOPPED, false);
    delay_start_for_jobs(instance, is_quick);
}

void instance_on_end(struct instance *instance, const struct run_outcome *outcome) {
    instance->entry->has_taken_message |= outcome->has_served || outcome->has_taken_message;
    if (instance->state == INSTANCE_RUNNING)
        apply_restart_policy(instance, outcome->failure, outcome->has_served, outcome->was_killed);
    else if (instance->is_starting)
        schedule_start(instance, 0, false);
    else
        set_state(instance, INSTANCE_STOPPED, false);
    on_state_change(instance->entry, instance->state == INSTANCE_FAILED);
}

void instance_on_start(struct instance *instance) {
    if (instance->state != INSTANCE_RUNNING)
        return;
    set_state(instance, INSTANCE_RUNNING, false);
    on_state_change(instance->entry, false);
}

static void end_waiters_for_start(struct supervisor_entry *entry, const char *why) {
    struct fault fault;
    fault_format(&fault, ISO_E_CLOSED, "the %s %s", entry->provider.noun, why);
    end_waiters(entry, true, fault.code, fault.text);
}

void instance_on_stop(struct instance *instance) {
    if (instance->state != INSTANCE_RUNNING)
        return;
    set_state(instance, INSTANCE_STOPPING, false);
    instance->time = NEVER;
    end_waiters_for_start(instance->entry, "was stopped before it had started");
    on_state_change(instance->entry, false);
}

void instance_spawn(struct instance *instance) {
    set_state(instance, INSTANCE_RUNNING, true);
    instance->time = clock_now();
    instance->restarts += instance->is_restart;
    instance->entry->ops->spawn(instance);
}

void instance_cancel_start(struct instance *instance) {
    set_state(instance, INSTANCE_STOPPED, false);
    end_waiters_for_start(instance->entry, "was stopped before it had started");
    on_state_change(instance->entry, false);
}

void instance_fail_to_spawn(struct instance *instance, const char *cause) {
    struct supervisor_entry *entry = instance->entry;
    log_rate_limited(&entry->supervisor->log, "the %s %s could not start: %s", entry->provider.noun,
                     entry->spec->name, cause);
    instance_on_end(instance, &(struct run_outcome){.failure = cause});
}

const char *instance_state_name(const struct instance *instance) {
    if (instance->state == INSTANCE_FAILED)
        return "failed";
    return instance->state == INSTANCE_DUE || instance->state == INSTANCE_RUNNING ? "starting" : "stopped";
}

static void on_name_move(struct provider *provider, const struct hub *hub, struct hub *successor) {
    struct supervisor_entry *entry = entry_of(provider);
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index] == hub)
            entry->hubs[index] = successor;
}

struct supervisor_entry *entry_new(struct supervisor *supervisor, const struct entry_ops *ops,
                                   struct config *config, const struct config_entry *spec) {
    struct supervisor_entry *entry = calloc(1, sizeof *entry + spec->instances * sizeof(struct instance));
    struct hub **hubs = calloc(spec->provides.count + 1, sizeof(struct hub *));
    if (!entry || !hubs) {
        free(entry);
        free(hubs);
        return NULL;
    }
    *entry = (struct supervisor_entry){.ops = ops,
                                       .supervisor = supervisor,
                                       .config = config_retain(config),
                                       .spec = spec,
                                       .provider = {.noun = config_entry_noun(spec),
                                                    .name = spec->name,
                                                    .supervisor = &supervisor->actor,
                                                    .on_move = on_name_move,
                                                    .admits = ops->admits,
                                                    .on_register = ops->on_register},
                                       .hubs = hubs,
                                       .waits_for_removals = true,
                                       .state_counts[INSTANCE_DORMANT] = spec->instances};
    list_init(&entry->link);
    list_init(&entry->active_link);
    list_init(&entry->external_link);
    list_init(&entry->waiters);
    instance_for_each (instance, entry)
        *instance = (struct instance){.entry = entry};
    return entry;
}

void entry_free(struct supervisor_entry *entry) {
    end_waiters_for_start(entry, "is no longer configured");
    end_waiters(entry, false, 0, NULL);
    assert(list_is_empty(&entry->waiters));
    instance_for_each (instance, entry) {
        assert(!instance->supervision.root && !instance->run);
        if (instance->id_entry.hash)
            table_remove(&entry->supervisor->instances, &instance->id_entry);
        free(instance->cause);
        free(instance->traceback);
        free(instance->public_cause);
    }
    list_remove(&entry->link);
    list_remove(&entry->active_link);
    list_remove(&entry->external_link);
    config_release(entry->config);
    free(entry->hubs);
    free(entry);
}

struct supervisor_entry *entry_find(struct supervisor *supervisor, const char *name, size_t size) {
    assert(registry_is_held(supervisor->actor.broker));
    table_for_each_match (entry, &supervisor->by_name, hash_name(supervisor, name, size),
                          struct supervisor_entry, name_entry)
        if (strlen(entry->spec->name) == size && memcmp(entry->spec->name, name, size) == 0)
            return entry;
    return NULL;
}

struct supervisor_entry *entry_find_awaited(struct supervisor_entry *entry) {
    for (size_t index = 0; index < entry->spec->after.count; index++) {
        const char *name = entry->spec->after.items[index];
        struct supervisor_entry *earlier = entry_find(entry->supervisor, name, strlen(name));
        if (earlier && earlier->starting_count) {
            earlier->holds_up_others = true;
            return earlier;
        }
    }
    return NULL;
}

static int reserve_name(struct supervisor_entry *entry, size_t index, struct fault *fault) {
    return name_reserve(broker_of(entry), entry->spec->provides.items[index], &entry->provider,
                        entry->spec->instances > 1 ? NAME_POOL : NAME_SINGLE, &entry->hubs[index], fault);
}

int entry_reserve_free_names(struct supervisor_entry *entry, struct fault *fault) {
    int error = 0;
    for (size_t index = 0; !error && index < entry->spec->provides.count; index++) {
        const char *text = entry->spec->provides.items[index];
        const struct name *name = name_find(&broker_of(entry)->names, text, strlen(text));
        if (!name || !relaxed_load(&name->port))
            error = reserve_name(entry, index, fault);
    }
    return error;
}

static void release_names(struct supervisor_entry *entry) {
    for (size_t index = 0; index < entry->spec->provides.count; index++) {
        if (entry->hubs[index])
            hub_set_provider(entry->hubs[index], NULL, entry->hubs[index]->kind);
        entry->hubs[index] = NULL;
    }
}

void entry_discard(struct supervisor_entry *entry) {
    release_names(entry);
    entry_free(entry);
}

void entry_install(struct supervisor_entry *entry) {
    const struct config_entry *spec = entry->spec;
    struct broker *broker = broker_of(entry);
    const struct supervisor_entry *former = entry_find(entry->supervisor, spec->name, strlen(spec->name));
    entry->first_start = former ? former->first_start : 0;
    list_append(&entry->supervisor->entries, &entry->link);
    if (spec->kind == CONFIG_EXTERNAL)
        list_append(&entry->supervisor->external, &entry->external_link);
    table_add(&entry->supervisor->by_name, &entry->name_entry,
              hash_name(entry->supervisor, spec->name, strlen(spec->name)));
    struct fault fault;
    for (size_t index = 0; index < spec->provides.count; index++)
        if (!entry->hubs[index] && reserve_name(entry, index, &fault))
            log_error("the name \"%s\" could not be reserved for the %s %s: %s", spec->provides.items[index],
                      entry->provider.noun, spec->name, fault.text);
    instance_for_each (instance, entry) {
        /* Use an id that no actor has, so that one cursor can page through both instances and isolates. */
        table_add(&entry->supervisor->instances, &instance->id_entry,
                  hash_id(relaxed_add(&broker->last_id, 1) + 1));
        if (!spec->starts_on_demand)
            schedule_start(instance, 0, false);
    }
    on_state_change(entry, false);
    actor_wake(&entry->supervisor->actor); /* to clear `waits_for_removals` before any later reload */
}

void entry_adopt(struct supervisor_entry *entry, struct config *config, const struct config_entry *spec) {
    struct config *previous = entry->config;
    entry->config = config_retain(config);
    entry->spec = spec;
    entry->provider.name = spec->name;
    config_release(previous);
}

/* When a stop that begins now turns into a kill. The daemon's own stop has other deadlines. */
static uint64_t kill_time(const struct supervisor_entry *entry) {
    struct broker *broker = broker_of(entry);
    if (entry->is_removed)
        return clock_now() + REMOVAL_GRACE;
    if (entry->ops->runs_processes && !broker_is_stopping(broker))
        return clock_now() + broker->limits.stop_timeout * MILLISECOND;
    return NEVER;
}

void entry_stop(struct supervisor_entry *entry) {
    end_waiters_for_start(entry, "was stopped before it had started");
    uint64_t deadline = kill_time(entry);
    /* Set all the states before stopping any instance, so that the names start to refuse at one moment. */
    instance_for_each (instance, entry) {
        bool was_stopping = instance->state == INSTANCE_STOPPING;
        set_state(instance,
                  was_stopping || instance->state == INSTANCE_RUNNING ? INSTANCE_STOPPING : INSTANCE_STOPPED,
                  false);
        instance->time = was_stopping ? MIN(instance->time, deadline) : deadline;
    }
    on_state_change(entry, false);
    if (deadline != NEVER)
        actor_wake(&entry->supervisor->actor);
    instance_for_each (instance, entry)
        if (instance->state == INSTANCE_STOPPING)
            entry->ops->stop(instance);
}

void entry_remove(struct supervisor_entry *entry) {
    entry->is_removed = true;
    table_remove(&entry->supervisor->by_name, &entry->name_entry);
    if (entry->ops->on_remove)
        entry->ops->on_remove(entry);
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index] && entry->hubs[index]->provider != &entry->provider)
            entry->hubs[index] = NULL;
    entry_stop(entry);
    release_names(entry);
}

void entry_start(struct supervisor_entry *entry) {
    relaxed_store(&entry->provider.is_wanted, false);
    entry->fruitless_runs = 0;
    entry->has_taken_message = false;
    instance_for_each (instance, entry) {
        if (instance->state == INSTANCE_RUNNING)
            continue;
        instance->quick_failures = 0;
        if (instance->state == INSTANCE_STOPPING)
            set_state(instance, INSTANCE_STOPPING, true);
        else
            schedule_start(instance, 0, false);
    }
    on_state_change(entry, false);
}

void entry_activate(struct supervisor_entry *entry) {
    entry->has_taken_message = false;
    instance_for_each (instance, entry) {
        if (instance->state != INSTANCE_DORMANT && instance->state != INSTANCE_FAILED)
            continue;
        instance->quick_failures = 0;
        schedule_start(instance, 0, instance->state == INSTANCE_FAILED);
    }
    on_state_change(entry, false);
}

int entry_await(struct supervisor_entry *entry, struct request *request, bool is_for_start,
                struct fault *fault) {
    struct entry_waiter *waiter = malloc(sizeof *waiter);
    if (!waiter)
        return fault_no_memory(fault);
    *waiter = (struct entry_waiter){.request = request_retain(request), .is_for_start = is_for_start};
    list_append(&entry->waiters, &waiter->link);
    request_begin(request, NEVER);
    on_state_change(entry, false);
    return 0;
}
