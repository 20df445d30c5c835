/* The kind of entry whose instances are isolates. */
#include "daemon/isolate/control.h"
#include "daemon/isolate/end.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/service/supervisor/kinds.h"

static void on_start(struct supervision *supervision) {
    instance_on_start(instance_of(supervision));
}

static void on_stop(struct supervision *supervision) {
    instance_on_stop(instance_of(supervision));
}

static void on_end(struct supervision *supervision, struct isolate *root, enum end_reason reason,
                   const char *error) {
    struct instance *instance = instance_of(supervision);
    bool was_running = instance->state == INSTANCE_RUNNING;
    if (reason == END_KILLED && was_running) {
        error = "it was killed";
        log_rate_limited(&instance->entry->supervisor->log, "%s was killed", actor_title(&root->actor).text);
    }
    instance_on_end(instance,
                    &(struct run_outcome){.failure = error,
                                          .was_killed = reason == END_KILLED,
                                          .has_taken_message = relaxed_load(&root->actor.has_taken_named),
                                          .has_served = relaxed_load(&root->actor.has_finished_named)});
    if (reason == END_FAILED && was_running && root->last_traceback)
        instance->traceback = strdup(root->last_traceback);
}

static void stop(struct instance *instance) {
    if (instance->supervision.root)
        control_stop_locked(instance->supervision.root);
}

static void kill_instance(struct instance *instance) {
    struct isolate *root = instance->supervision.root;
    if (!root)
        return;
    log_error("%s did not stop in time, and is killed", actor_title(&root->actor).text);
    isolate_end_locked(root, END_KILLED);
}

static void spawn(struct instance *instance) {
    struct supervisor_entry *entry = instance->entry;
    struct supervisor *supervisor = entry->supervisor;
    struct broker *broker = supervisor->actor.broker;
    const struct config_entry *spec = entry->spec;
    struct config *config = config_retain(entry->config); /* entry_adopt may release it */
    struct restart_stats *stats = restart_stats_get(broker, &supervisor->stats, spec->name);
    if (stats)
        stats->restarts += instance->is_restart;
    instance->supervision = (struct supervision){&entry->provider, stats, NULL, on_start, on_stop, on_end};
    registry_unlock(broker);

    struct spawn options = {.name = spec->name,
                            .message = spec->message.size ? value_of_buffer(&spec->message) : VALUE_NIL,
                            .errors_are_fatal = true,
                            .memory = spec->memory,
                            .grants = spec->grants,
                            .supervision = &instance->supervision};
    struct spawned spawned = {0};
    struct fault fault;
    int error = launch_isolate(supervisor->service->launchers, &supervisor->actor,
                               &(struct isolate_code){.path = spec->path}, &options, &spawned, &fault);
    config_release(config);

    registry_lock(broker);
    if (!entry->first_start)
        entry->first_start = spawned.handle.id;
    if (error) {
        instance_fail_to_spawn(instance, fault.text);
    } else if (instance->state == INSTANCE_STOPPING) {
        stop(instance);
        isolate_run_kill_queue(broker);
    }
}

const struct entry_ops isolate_entry_ops = {.spawn = spawn, .stop = stop, .kill = kill_instance};
