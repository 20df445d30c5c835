#include "daemon/service/supervisor/entry.h"

#include "daemon/base/redact.h"
#include "daemon/base/siphash.h"
#include "daemon/dispatch/registration.h"
#include "daemon/isolate/control.h"
#include "proto/utf8.h"

#include <stdlib.h>

/* A life is quick if it is shorter than this and served no message. The waits after quick ones add up to less
 * than the default `call_timeout`, so that callers hear the cause rather than a timeout. */
#define QUICK_LIFE (10 * SECOND)
#define SHORTEST_BACK_OFF (10 * MILLISECOND)
#define FIRST_BACK_OFF (100 * MILLISECOND)
#define RETIRE_GRACE (3 * SECOND)
enum { QUICK_FAILURE_LIMIT = 6, CAUSE_LIMIT = 400 };

struct wait {
    struct list link;
    struct request *request;
    bool is_for_start;
};

static struct broker *broker_of(const struct entry *entry) {
    return entry->roster->runner->broker;
}

static uint64_t hash_name(const struct roster *roster, const char *name, size_t size) {
    return siphash(roster->runner->broker->names.key, name, size);
}

static void set_state(struct instance *instance, enum instance_state state, bool is_starting) {
    struct entry *entry = instance->entry;
    entry->in_state[instance->state]--;
    entry->starting -= instance->is_starting;
    instance->state = state;
    instance->is_starting = is_starting;
    entry->in_state[state]++;
    entry->starting += is_starting;
}

static const struct instance *find_failed(struct entry *entry) {
    if (entry->in_state[INSTANCE_FAILED])
        instance_each (instance, entry)
            if (instance->state == INSTANCE_FAILED)
                return instance;
    return NULL;
}

/* One that is being spawned counts. */
bool entry_has_isolates(const struct entry *entry) {
    return entry->in_state[INSTANCE_RUNNING] || entry->in_state[INSTANCE_STOPPING];
}

static bool can_be_summoned(const struct entry *entry) {
    return !entry->roster->is_halted && entry->spec->starts_on_demand &&
           (entry->in_state[INSTANCE_DORMANT] || entry->in_state[INSTANCE_FAILED]);
}

static bool has_work(const struct entry *entry) {
    return entry->is_retiring || entry->in_state[INSTANCE_DUE];
}

bool entry_is_settled(const struct entry *entry) {
    return !has_work(entry) && !can_be_summoned(entry);
}

static void end_waits(struct entry *entry, bool of_start, int error, const char *text) {
    list_each (link, &entry->waits) {
        struct wait *wait = container_of(link, struct wait, link);
        if (wait->is_for_start != of_start)
            continue;
        request_end(wait->request, error, NULL, error ? strdup(text) : NULL);
        request_release(wait->request);
        list_remove(link);
        free(wait);
    }
}

static void explain_failure(struct entry *entry, const char *cause, struct fault *fault) {
    fault_format(fault, ISO_E_FAILED, "the isolate %s has failed: %s", entry->spec->name,
                 cause ? cause : "out of memory");
}

/* For its senders, who may be anyone. */
static void explain_absence(struct entry *entry, const struct instance *failed, struct fault *fault) {
    const char *name = entry->spec->name;
    if (failed)
        explain_failure(entry, failed->public_cause, fault);
    else if (entry->roster->is_halted)
        fault_format(fault, ISO_E_CLOSED, "the isolate %s has stopped, with the daemon", name);
    else
        fault_format(fault, ISO_E_CLOSED, "the isolate %s is stopped; `isoport start %s` starts it", name,
                     name);
}

/* After any change of state. `has_just_failed` says that what waits has missed its chance, unless another
 * instance is coming. */
static void update(struct entry *entry, bool has_just_failed) {
    bool is_coming = entry->in_state[INSTANCE_RUNNING] || entry->starting;
    bool summons = can_be_summoned(entry);
    struct fault absence;
    explain_absence(entry, find_failed(entry), &absence);
    bool drops = !is_coming && (summons ? has_just_failed : !entry_has_isolates(entry));
    struct absence_policy terms = {.refusal = is_coming || summons ? NULL : absence.text,
                                   .activates = summons && !is_coming,
                                   .error = drops ? absence.code : 0,
                                   .cause = absence.text};
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index])
            hub_set_absence_policy(entry->hubs[index], &terms);
    if (!entry->starting)
        end_waits(entry, true, 0, NULL);
    if (!entry->in_state[INSTANCE_STOPPING])
        end_waits(entry, false, 0, NULL);
    if (!entry_is_settled(entry) && list_is_empty(&entry->agenda_link))
        list_append(&entry->roster->agenda, &entry->agenda_link);
    if (entry->is_retiring)
        actor_wake(entry->roster->runner);
}

static void make_due(struct instance *instance, uint64_t delay, bool is_restart) {
    set_state(instance, INSTANCE_DUE, true);
    instance->time = clock_now() + delay;
    instance->is_restart = is_restart;
    actor_wake(instance->entry->roster->runner);
}

static void set_cause(struct instance *instance, const char *cause) {
    struct entry *entry = instance->entry;
    free(instance->cause);
    instance->cause = utf8_copy(cause, strlen(cause), CAUSE_LIMIT);
    char public[CAUSE_LIMIT + 1];
    redact(public, sizeof public, cause);
    free(instance->public_cause);
    instance->public_cause = strdup(public);
    struct fault fault;
    explain_failure(entry, instance->cause, &fault);
    end_waits(entry, true, fault.code, fault.text);
}

static void restart_or_give_up(struct instance *instance, bool has_failed, bool has_served) {
    struct entry *entry = instance->entry;
    bool is_quick = !has_served && clock_now() - instance->time < QUICK_LIFE;
    instance->quick_failures = is_quick ? instance->quick_failures + 1 : 0;
    if (instance->quick_failures < QUICK_FAILURE_LIMIT) {
        make_due(instance, is_quick ? FIRST_BACK_OFF << (instance->quick_failures - 1) : SHORTEST_BACK_OFF,
                 true);
        return;
    }
    set_state(instance, INSTANCE_FAILED, false);
    if (!has_failed)
        set_cause(instance, "it exits as soon as it has started");
    log_error(
        "the isolate %s has failed %d times in quick succession, and stays down until `isoport start %s`: %s",
        entry->spec->name, QUICK_FAILURE_LIMIT, entry->spec->name, instance->cause ? instance->cause : "");
}

static bool keeps_senders_waiting(const struct entry *entry) {
    for (size_t index = 0; index < entry->spec->provides.count; index++) {
        struct hub *hub = entry->hubs[index];
        if (hub && list_is_empty(&hub->members) && port_backlog(hub->port))
            return true;
    }
    return false;
}

/* `failure` is NULL if it exited. */
static void follow_policy(struct instance *instance, const char *failure, bool has_served, bool was_killed) {
    const struct entry *entry = instance->entry;
    const struct config_isolate *spec = entry->spec;
    /* Its callers hear of a failed activation at once, and the next one tries again. */
    bool is_failed_activation =
        spec->starts_on_demand && !entry->was_reached && !was_killed && keeps_senders_waiting(entry);
    if (failure || is_failed_activation)
        set_cause(instance, failure ? failure : "it exited before it took a message");
    if (is_failed_activation || (failure && spec->restart == RESTART_NEVER))
        set_state(instance, INSTANCE_FAILED, false);
    else if (failure || spec->restart == RESTART_ALWAYS)
        restart_or_give_up(instance, failure != NULL, has_served);
    else
        set_state(instance, spec->starts_on_demand ? INSTANCE_DORMANT : INSTANCE_STOPPED, false);
}

static void conclude(struct instance *instance, const char *failure, bool has_served, bool was_killed) {
    if (instance->state == INSTANCE_RUNNING)
        follow_policy(instance, failure, has_served, was_killed);
    else if (instance->is_starting)
        make_due(instance, 0, false);
    else
        set_state(instance, INSTANCE_STOPPED, false);
    update(instance->entry, instance->state == INSTANCE_FAILED);
}

static void on_end(struct supervision *supervision, struct isolate *head, enum end_reason reason,
                   const char *error) {
    struct instance *instance = instance_of(supervision);
    if (reason == END_KILLED && instance->state == INSTANCE_RUNNING) {
        error = "it was killed";
        log_rate_limited(&instance->entry->roster->log, "%s was killed", actor_title(&head->actor).text);
    }
    bool has_served = relaxed_load(&head->actor.has_finished_named);
    instance->entry->was_reached |= has_served || relaxed_load(&head->actor.has_taken_named);
    conclude(instance, error, has_served, reason == END_KILLED);
}

static void on_start(struct supervision *supervision) {
    struct instance *instance = instance_of(supervision);
    if (instance->state != INSTANCE_RUNNING)
        return;
    set_state(instance, INSTANCE_RUNNING, false);
    update(instance->entry, false);
}

static void on_stop(struct supervision *supervision) {
    struct instance *instance = instance_of(supervision);
    if (instance->state != INSTANCE_RUNNING)
        return;
    set_state(instance, INSTANCE_STOPPING, false);
    instance->time = NEVER;
    end_waits(instance->entry, true, ISO_E_CLOSED, "the isolate was stopped before it had started");
    update(instance->entry, false);
}

void instance_begin(struct instance *instance) {
    set_state(instance, INSTANCE_RUNNING, true);
    instance->time = clock_now();
    instance->restarts += instance->is_restart;
    struct roster *roster = instance->entry->roster;
    struct restart_stats *stats = instance->supervision.stats =
        restart_stats_get(roster->runner->broker, &roster->stats, instance->entry->spec->name);
    if (stats)
        stats->restarts += instance->is_restart;
}

void instance_fail_to_spawn(struct instance *instance, const char *cause) {
    log_rate_limited(&instance->entry->roster->log, "the isolate %s could not start: %s",
                     instance->entry->spec->name, cause);
    conclude(instance, cause, false, false);
}

const char *instance_state_name(const struct instance *instance) {
    if (instance->state == INSTANCE_FAILED)
        return "failed";
    return instance->state == INSTANCE_DUE || instance->state == INSTANCE_RUNNING ? "starting" : "stopped";
}

struct entry *entry_new(struct roster *roster, struct config *config, const struct config_isolate *spec) {
    struct entry *entry = calloc(1, sizeof *entry + spec->instances * sizeof(struct instance));
    struct hub **hubs = calloc(spec->provides.count + 1, sizeof(struct hub *));
    if (!entry || !hubs) {
        free(entry);
        free(hubs);
        return NULL;
    }
    *entry = (struct entry){.roster = roster,
                            .config = config_retain(config),
                            .spec = spec,
                            .provider = {.name = spec->name, .supervisor = roster->runner},
                            .hubs = hubs,
                            .awaits_retirees = true,
                            .in_state[INSTANCE_DORMANT] = spec->instances};
    list_init(&entry->link);
    list_init(&entry->agenda_link);
    list_init(&entry->waits);
    instance_each (instance, entry)
        *instance = (struct instance){
            .supervision = {&entry->provider, NULL, NULL, on_start, on_stop, on_end}, .entry = entry};
    return entry;
}

void entry_free(struct entry *entry) {
    end_waits(entry, true, ISO_E_CLOSED, "the isolate is no longer configured");
    end_waits(entry, false, 0, NULL);
    instance_each (instance, entry) {
        if (instance->listed.hash)
            table_remove(&entry->roster->instances, &instance->listed);
        free(instance->cause);
        free(instance->public_cause);
    }
    list_remove(&entry->link);
    list_remove(&entry->agenda_link);
    config_release(entry->config);
    free(entry->hubs);
    free(entry);
}

struct entry *entry_find(struct roster *roster, const char *name, size_t size) {
    uint64_t hash = hash_name(roster, name, size);
    for (struct table_entry *named = table_find(&roster->configured, hash); named && named->hash == hash;
         named = named->next) {
        struct entry *entry = container_of(named, struct entry, named);
        if (strlen(entry->spec->name) == size && memcmp(entry->spec->name, name, size) == 0)
            return entry;
    }
    return NULL;
}

static int reserve(struct entry *entry, size_t index, struct fault *fault) {
    return name_reserve(broker_of(entry), entry->spec->provides.items[index], &entry->provider,
                        entry->spec->instances > 1 ? NAME_POOL : NAME_SINGLE, &entry->hubs[index], fault);
}

int entry_reserve_free_names(struct entry *entry, struct fault *fault) {
    int error = 0;
    for (size_t index = 0; !error && index < entry->spec->provides.count; index++) {
        const char *text = entry->spec->provides.items[index];
        const struct name *name = name_find(&broker_of(entry)->names, text, strlen(text));
        if (!name || !relaxed_load(&name->port))
            error = reserve(entry, index, fault);
    }
    return error;
}

void entry_discard(struct entry *entry) {
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index])
            hub_set_provider(entry->hubs[index], NULL, entry->hubs[index]->kind);
    entry_free(entry);
}

void entry_install(struct entry *entry) {
    const struct config_isolate *spec = entry->spec;
    struct broker *broker = broker_of(entry);
    list_append(&entry->roster->entries, &entry->link);
    table_add(&entry->roster->configured, &entry->named,
              hash_name(entry->roster, spec->name, strlen(spec->name)));
    struct fault fault;
    for (size_t index = 0; index < spec->provides.count; index++)
        if (!entry->hubs[index] && reserve(entry, index, &fault))
            log_error("the name \"%s\" could not be reserved for the isolate %s: %s",
                      spec->provides.items[index], spec->name, fault.text);
    instance_each (instance, entry) {
        /* An id that no actor has, so that one cursor pages through both. */
        table_add(&entry->roster->instances, &instance->listed,
                  hash_id(relaxed_add(&broker->last_id, 1) + 1));
        if (!spec->starts_on_demand)
            make_due(instance, 0, false);
    }
    update(entry, false);
    actor_wake(entry->roster->runner); /* it is to wait only for those that are retiring now */
}

void entry_adopt(struct entry *entry, struct config *config, const struct config_isolate *spec) {
    struct config *former = entry->config;
    entry->config = config_retain(config);
    entry->spec = spec;
    entry->provider.name = spec->name;
    config_release(former);
}

void entry_stop(struct entry *entry) {
    end_waits(entry, true, ISO_E_CLOSED, "the isolate was stopped before it had started");
    /* All states first, so that the names refuse from one moment on. */
    instance_each (instance, entry) {
        bool has_isolate = instance->state == INSTANCE_RUNNING || instance->state == INSTANCE_STOPPING;
        set_state(instance, has_isolate ? INSTANCE_STOPPING : INSTANCE_STOPPED, false);
        instance->time = entry->is_retiring ? clock_now() + RETIRE_GRACE : NEVER;
    }
    update(entry, false);
    instance_each (instance, entry)
        if (instance->supervision.root)
            control_order_stop(instance->supervision.root);
}

void entry_retire(struct entry *entry) {
    entry->is_retiring = true;
    table_remove(&entry->roster->configured, &entry->named);
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index] && entry->hubs[index]->provider != &entry->provider)
            entry->hubs[index] = NULL;
    entry_stop(entry);
    for (size_t index = 0; index < entry->spec->provides.count; index++) {
        if (entry->hubs[index])
            hub_set_provider(entry->hubs[index], NULL, entry->hubs[index]->kind);
        entry->hubs[index] = NULL;
    }
}

void entry_start(struct entry *entry) {
    entry->was_reached = false;
    instance_each (instance, entry) {
        if (instance->state == INSTANCE_RUNNING)
            continue;
        instance->quick_failures = 0;
        if (instance->state == INSTANCE_STOPPING)
            set_state(instance, INSTANCE_STOPPING, true);
        else
            make_due(instance, 0, false);
    }
    update(entry, false);
}

void entry_summon(struct entry *entry) {
    entry->was_reached = false;
    instance_each (instance, entry) {
        if (instance->state != INSTANCE_DORMANT && instance->state != INSTANCE_FAILED)
            continue;
        instance->quick_failures = 0;
        make_due(instance, 0, instance->state == INSTANCE_FAILED);
    }
    update(entry, false);
}

int entry_await(struct entry *entry, struct request *request, bool is_for_start, struct fault *fault) {
    struct wait *wait = malloc(sizeof *wait);
    if (!wait)
        return fault_no_memory(fault);
    *wait = (struct wait){.request = request_retain(request), .is_for_start = is_for_start};
    list_append(&entry->waits, &wait->link);
    request_begin(request, NEVER);
    update(entry, false);
    return 0;
}
