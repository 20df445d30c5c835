/* The kind of entry whose instances are child processes, and the connections that belong to those. */
#include "daemon/service/supervisor/programs.h"

#include "daemon/dispatch/member.h"
#include "daemon/service/supervisor/kinds.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define SLOW_START (5 * SECOND)

static struct program_run *run_of(struct process *process) {
    return container_of(process, struct program_run, process);
}

static struct supervisor *supervisor_of_run(const struct program_run *run) {
    return run->instance->entry->supervisor;
}

/* Starting */

static bool is_member(const struct program_run *run, struct hub *hub) {
    list_for_each (client, &run->clients, struct client, program.link)
        if (member_find_owned(hub, &client->actor))
            return true;
    return false;
}

/* The first provided name that the run does not hold, or NULL. */
static const char *find_unregistered_name(const struct program_run *run) {
    const struct supervisor_entry *entry = run->instance->entry;
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index] && !is_member(run, entry->hubs[index]))
            return entry->spec->provides.items[index];
    return NULL;
}

static bool is_starting(const struct program_run *run) {
    return run->instance->state == INSTANCE_RUNNING && run->instance->is_starting;
}

static void check_started(struct program_run *run) {
    if (is_starting(run) && !find_unregistered_name(run))
        instance_on_start(run->instance);
}

static void on_process_start(struct process *process) {
    struct broker *broker = supervisor_of_run(run_of(process))->actor.broker;
    timer_arm(&broker->timers, &run_of(process)->slow_start, clock_now() + SLOW_START);
    registry_scope(broker);
    check_started(run_of(process));
}

static void on_register(struct actor *holder) {
    check_started(program_of(holder));
}

static bool admits(struct provider *provider, struct actor *actor) {
    const struct program_run *run = program_of(actor);
    return run && run->instance->entry == entry_of(provider);
}

static void on_slow_start(struct timer *timer, uint64_t now) {
    (void)now;
    struct program_run *run = container_of(timer, struct program_run, slow_start);
    registry_scope(supervisor_of_run(run)->actor.broker);
    const char *name = is_starting(run) ? find_unregistered_name(run) : NULL;
    if (name)
        log_rate_limited(&supervisor_of_run(run)->log,
                         "the program %s is still starting, because it has not registered \"%s\"; if it "
                         "never will, change its `provides`",
                         run->process.name, name);
}

/* Ending */

static void free_run(struct program_run *run) {
    list_remove(&run->link);
    run->instance->run = NULL;
    process_deinit(&run->process);
    config_release(run->config);
    free(run);
}

static void end_if_finished(struct program_run *run) {
    if (!run->has_process_ended || !list_is_empty(&run->clients))
        return;
    instance_on_end(run->instance, &run->outcome);
    free_run(run);
}

/* A process that has left the session may still have the socket. This makes the connection read what has been
 * written, such as the last replies, and then find the end of its input. */
static void hang_up(const struct client *client) {
    shutdown(client->program.socket, SHUT_RD);
}

static void on_process_end(struct process *process, const char *failure, bool was_killed) {
    struct program_run *run = run_of(process);
    struct supervisor *supervisor = supervisor_of_run(run);
    timer_cancel(&supervisor->actor.broker->timers, &run->slow_start);
    registry_scope(supervisor->actor.broker);
    run->has_process_ended = true;
    run->outcome.was_killed = was_killed;
    if (failure) {
        fault_format(&run->failure, ISO_E_FAILED, "%s", failure);
        run->outcome.failure = run->failure.text;
    }
    if (failure && run->instance->state == INSTANCE_RUNNING)
        log_rate_limited(&supervisor->log, "the program %s has failed: %s", process->name, failure);
    list_for_each (client, &run->clients, struct client, program.link)
        hang_up(client);
    end_if_finished(run);
}

/* The operations */

static void spawn(struct instance *instance) {
    struct supervisor_entry *entry = instance->entry;
    struct supervisor *supervisor = entry->supervisor;
    struct broker *broker = supervisor->actor.broker;
    const struct config_entry *spec = entry->spec;
    struct program_run *run = instance->run = malloc(sizeof *run);
    if (!run) {
        instance_fail_to_spawn(instance, "out of memory");
        return;
    }
    *run = (struct program_run){
        .process = {.name = spec->name,
                    .command = {spec->command.items, spec->folder, supervisor->service->socket_path},
                    .on_start = on_process_start,
                    .on_end = on_process_end},
        .slow_start.on_expiry = on_slow_start,
        .instance = instance,
        .config = config_retain(entry->config)};
    list_init(&run->clients);
    list_append(&supervisor->runs, &run->link);
    if (!entry->first_start)
        entry->first_start = relaxed_add(&broker->last_id, 1) + 1;
    struct fault fault;
    if (process_start(&run->process, &fault)) {
        free_run(run);
        instance_fail_to_spawn(instance, fault.text);
    }
    registry_unlock(broker); /* so that starting many threads is not one long hold */
    registry_lock(broker);
}

static void stop(struct instance *instance) {
    list_for_each (client, &instance->run->clients, struct client, program.link) {
        relaxed_store(&client->program.is_stopping, true);
        members_stop(&client->actor);
    }
    process_signal(&instance->run->process, SIGTERM);
}

static void kill_instance(struct instance *instance) {
    struct process *process = &instance->run->process;
    if (!instance->run->has_process_ended && process_signal(process, SIGKILL))
        log_error("the program %s (pid %d) did not stop in time, and is killed", process->name,
                  (int)process_id(process));
}

const struct entry_ops command_entry_ops = {.spawn = spawn,
                                            .stop = stop,
                                            .kill = kill_instance,
                                            .admits = admits,
                                            .on_register = on_register,
                                            .runs_processes = true};

/* Connections */

static struct program_run *find_run(struct supervisor *supervisor, pid_t pid) {
    /* A client outside the daemon's PID namespace has the pid 0, which to getsid means the daemon. */
    pid_t session = pid && !list_is_empty(&supervisor->runs) ? getsid(pid) : -1;
    if (session > 0)
        list_for_each (run, &supervisor->runs, struct program_run, link)
            if (process_id(&run->process) == session)
                return run;
    return NULL;
}

static bool is_external_user(const struct supervisor *supervisor, struct actor *client) {
    list_for_each (entry, &supervisor->external, struct supervisor_entry, external_link)
        if (provider_admits(&entry->provider, client))
            return true;
    return false;
}

void program_attach(struct supervisor *supervisor, struct client *client, int socket) {
    registry_scope(client->actor.broker);
    struct program_run *run = find_run(supervisor, (pid_t)client->actor.identity.pid);
    client->program.is_supervised = run || is_external_user(supervisor, &client->actor);
    if (!run)
        return;
    client->program.run = run;
    client->program.socket = socket;
    client->program.config = config_retain(run->instance->entry->config);
    client->program.spec = run->instance->entry->spec;
    relaxed_store(&client->program.is_stopping, run->instance->state == INSTANCE_STOPPING);
    list_append(&run->clients, &client->program.link);
    if (run->has_process_ended)
        hang_up(client);
}

void program_detach(struct client *client) {
    struct program_run *run = client->program.run;
    if (!run)
        return;
    registry_scope(client->actor.broker);
    run->outcome.has_served |= relaxed_load(&client->actor.has_finished_named);
    run->outcome.has_taken_message |= client->has_lost_message;
    list_remove(&client->program.link);
    client->program.run = NULL;
    end_if_finished(run);
}

/* Listings */

/* The first process that holds one of the entry's names, or NULL. */
static const struct actor *find_holder(const struct supervisor_entry *entry) {
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index] && !list_is_empty(&entry->hubs[index]->members))
            return list_first(&entry->hubs[index]->members, struct member, hub_link)->port->owner;
    return NULL;
}

const char *program_state_name(const struct instance *instance) {
    if (instance->state == INSTANCE_STOPPING)
        return "stopping";
    if (instance->state != INSTANCE_RUNNING || instance->is_starting)
        return instance_state_name(instance);
    return instance->run || find_holder(instance->entry) ? "running" : "absent";
}

uint32_t program_pid(const struct instance *instance) {
    if (instance->run)
        return (uint32_t)process_id(&instance->run->process);
    const struct actor *holder =
        instance->entry->spec->kind == CONFIG_EXTERNAL ? find_holder(instance->entry) : NULL;
    return holder && holder->ops->is_process ? holder->identity.pid : 0;
}
