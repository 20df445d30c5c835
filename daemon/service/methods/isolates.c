/* The methods that spawn, find and control isolates. */
#include "daemon/base/random.h"
#include "daemon/host/sandbox.h"
#include "daemon/isolate/control.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/isolate/reload.h"
#include "daemon/service/methods/methods.h"
#include "daemon/service/supervisor/entry.h"

#include <inttypes.h>
#include <limits.h>

static int check_spawn(struct invocation *invocation, const char *path) {
    const union params *params = &invocation->params;
    if (path[0] != '/')
        return fault_set(invocation->fault, ISO_E_INVALID, "spawn: the path must be absolute, not \"%s\"",
                         path);
    if (param_is_given(&params->memory) && !params->memory.uint)
        return fault_set(invocation->fault, ISO_E_INVALID, "spawn: memory must be more than 0");
    const struct token *ports[] = {&params->on_exit, &params->on_error, &params->console};
    int error = 0;
    for (size_t index = 0; !error && index < sizeof ports / sizeof(const struct token *); index++)
        error = invocation_port(invocation, ports[index], &(struct port *){NULL});
    return error;
}

static int read_grants(struct invocation *invocation, struct grants **out) {
    const struct token *param = &invocation->params.grants;
    struct fault *fault = invocation->fault;
    if (!param_is_given(param))
        return 0;
    int error = grants_read(param->bytes, param->size, out, fault);
    for (size_t index = 0; !error && index < (*out)->files.count; index++)
        if ((*out)->files.items[index][0] != '/')
            error = fault_set(fault, ISO_E_INVALID, "grants: a folder must be absolute, not \"%.200s\"",
                              (*out)->files.items[index]);
    /* Under the system unit, the daemon cannot use most of a caller's folders. So check them up front: a file
     * operation suspends the script, which would learn of the problem only after its spawn had succeeded. */
    if (!error)
        (*out)->files_need_check = sandbox_files_folder() != NULL;
    if (!error)
        error = grants_charge(*out, &invocation->caller->broker->account, fault);
    if (error)
        grants_release(*out);
    return error;
}

static int spawn(struct invocation *invocation) {
    const union params *params = &invocation->params;
    char path[PATH_MAX], name[NAME_LIMIT + 1];
    int error = param_copy(&params->path, "path", path, sizeof path, invocation->fault);
    if (!error)
        error = param_copy(&params->name, "name", name, sizeof name, invocation->fault);
    if (!error)
        error = check_spawn(invocation, path);
    struct grants *grants = NULL;
    if (!error)
        error = read_grants(invocation, &grants);
    if (error)
        return error;
    struct isolate_code code = {path, params->source.bytes, params->source.size};
    struct spawn options = {.name = name[0] ? name : strrchr(path, '/') + 1,
                            .message = param_message(&params->message),
                            .paused = param_flag(&params->paused, false),
                            .errors_are_fatal = param_flag(&params->errors_are_fatal, true),
                            .linked = param_flag(&params->linked, false),
                            .memory = params->memory.uint,
                            .on_exit = params->on_exit.uint,
                            .on_error = params->on_error.uint,
                            .console = params->console.uint,
                            .grants = grants,
                            .report = param_flag(&params->wait, true) ? REPORT_STARTED : REPORT_LOADED};
    struct spawned spawned;
    error = launch_isolate(invocation->service->launchers, invocation->caller, &code, &options, &spawned,
                           invocation->fault);
    grants_release(grants);
    if (!error)
        invocation->pending = spawned.request;
    return error;
}

static int find_by_name(struct broker *broker, const struct token *name, struct isolate **out,
                        struct fault *fault) {
    *out = NULL;
    table_for_each (actor, &broker->isolates, struct actor, entry) {
        /* The successor in a live reload does not answer to the name until it has taken over. */
        if (!token_equals(name, actor->name) ||
            relaxed_load(&isolate_of(actor)->reload_step) == RELOAD_TAKING_OVER)
            continue;
        if (*out)
            return fault_set(fault, ISO_E_INVALID,
                             "several isolates are named \"%s\", among them %" PRIu64 " and %" PRIu64
                             "; give an id",
                             actor->name, (*out)->actor.identity.id, actor->identity.id);
        *out = isolate_of(actor);
    }
    return *out ? 0 : fault_set(fault, ISO_E_NOT_FOUND, "no isolate is named \"%.*s\"", TOKEN_EXCERPT(name));
}

int invocation_isolate(struct invocation *invocation, struct isolate **out) {
    const struct token *id = &invocation->params.id, *name = &invocation->params.name;
    if (param_is_given(id) == param_is_given(name))
        return fault_set(invocation->fault, ISO_E_INVALID,
                         "an isolate is given by either the param id or name");
    struct broker *broker = invocation->caller->broker;
    assert(registry_is_held(broker));
    if (param_is_given(id)) {
        *out = isolate_find(broker, id->uint);
        return *out ? 0
                    : fault_set(invocation->fault, ISO_E_NOT_FOUND, "no isolate has the id %" PRIu64,
                                id->uint);
    }
    int error = find_by_name(broker, name, out, invocation->fault);
    const struct supervisor_entry *entry =
        error == ISO_E_NOT_FOUND
            ? entry_find(invocation->service->supervisor, (const char *)name->bytes, name->size)
            : NULL;
    if (entry && entry->spec->kind != CONFIG_ISOLATE)
        return fault_set(
            invocation->fault, error,
            "\"%.*s\" is a program, and not an isolate; `isoport stop`, `start` and `inspect` take its name",
            TOKEN_EXCERPT(name));
    if (entry)
        return fault_set(invocation->fault, error, "the configured isolate \"%.*s\" is not running",
                         TOKEN_EXCERPT(name));
    return error;
}

static int find_handle(struct invocation *invocation) {
    registry_scope(invocation->caller->broker);
    struct isolate *isolate;
    int error = invocation_isolate(invocation, &isolate);
    if (error)
        return error;
    struct isolate_handle handle = isolate_handle(isolate);
    write_isolate_handle(invocation->out, &handle);
    return 0;
}

static struct control_target target_of(const struct invocation *invocation) {
    return (struct control_target){invocation->caller->broker, invocation->params.isolate.uint,
                                   invocation->params.capability.uint};
}

/* Leaves `*priority` unchanged if the param is absent. */
static int read_priority(struct invocation *invocation, enum priority *priority) {
    const struct token *param = &invocation->params.priority;
    if (token_equals(param, "immediate"))
        *priority = PRIORITY_IMMEDIATE;
    else if (token_equals(param, "before_next_event"))
        *priority = PRIORITY_BEFORE_NEXT_EVENT;
    else if (param_is_given(param))
        return fault_set(invocation->fault, ISO_E_INVALID,
                         "the priority must be immediate or before_next_event, not \"%.*s\"",
                         TOKEN_EXCERPT(param));
    return 0;
}

static int check_listener(struct invocation *invocation) {
    return invocation_port(invocation, &invocation->params.listener, &(struct port *){NULL});
}

static int pause_isolate(struct invocation *invocation) {
    const struct token *given = &invocation->params.token;
    uint64_t token = param_is_given(given) ? given->uint : random_id();
    write_capability(invocation->out, token);
    return control_pause(target_of(invocation), token, invocation->fault);
}

static int resume_isolate(struct invocation *invocation) {
    if (param_is_given(&invocation->params.token))
        control_resume(target_of(invocation), invocation->params.token.uint);
    else
        control_resume_all(target_of(invocation));
    return 0;
}

/* Kills what is left of every tree whose root had the given id or name. Returns false if there is none. */
static bool kill_trees_without_root(struct broker *broker, const union params *params) {
    bool is_found = false;
    table_for_each (isolate, &broker->isolates, struct isolate, actor.entry) {
        const struct tree *tree = isolate->tree;
        if (!tree || tree->root ||
            !(param_is_given(&params->id) ? params->id.uint == tree->root_id
                                          : token_equals(&params->name, tree->root_name)))
            continue;
        isolate_queue_kill(isolate);
        is_found = true;
    }
    return is_found;
}

/* Children may have the name of their root, as a module's do by default. Returns the tree if all the isolates
 * of this name are in it, and its root had the name. */
static struct tree *find_tree_by_name(struct broker *broker, const struct token *name) {
    struct tree *tree = NULL;
    table_for_each (isolate, &broker->isolates, struct isolate, actor.entry) {
        if (!token_equals(name, isolate->actor.name) ||
            relaxed_load(&isolate->reload_step) == RELOAD_TAKING_OVER)
            continue;
        if (tree && tree != isolate->tree)
            return NULL;
        tree = isolate->tree;
    }
    return tree && token_equals(name, tree->root_name) ? tree : NULL;
}

/* A script can exit and leave its descendants running. It has no handle then, but its id and its name still
 * stand for its tree. */
static int kill_tree_by_id_or_name(struct invocation *invocation) {
    struct broker *broker = invocation->caller->broker;
    registry_scope(broker);
    const union params *params = &invocation->params;
    struct tree *tree = param_is_given(&params->id) ? NULL : find_tree_by_name(broker, &params->name);
    if (tree && !tree->root && kill_trees_without_root(broker, params))
        return 0;
    struct isolate *isolate = tree ? tree->root : NULL;
    int error = isolate ? 0 : invocation_isolate(invocation, &isolate);
    if (!error)
        tree_queue_kill_with_descendants(isolate);
    return error == ISO_E_NOT_FOUND && kill_trees_without_root(broker, params) ? 0 : error;
}

static int begin_kill(struct invocation *invocation) {
    const union params *params = &invocation->params;
    bool descendants = param_flag(&params->descendants, false), has_handle = param_is_given(&params->isolate);
    enum priority priority = descendants ? PRIORITY_IMMEDIATE : PRIORITY_BEFORE_NEXT_EVENT;
    int error = read_priority(invocation, &priority);
    if (error)
        return error;
    if (has_handle == (param_is_given(&params->id) || param_is_given(&params->name)) ||
        (!has_handle && !descendants))
        return fault_set(invocation->fault, ISO_E_INVALID,
                         "kill needs the param isolate; with descendants it takes id or name in its place");
    if (!descendants)
        return control_kill(target_of(invocation), priority, invocation->fault);
    if (priority != PRIORITY_IMMEDIATE)
        return fault_set(
            invocation->fault, ISO_E_INVALID,
            "kill: with descendants the priority must be immediate, or they could go on spawning");
    if (!has_handle)
        return kill_tree_by_id_or_name(invocation);
    control_kill_with_descendants(target_of(invocation));
    return 0;
}

static uint64_t count_kill_jobs(struct broker *broker) {
    registry_scope(broker);
    return broker->kill_jobs_begun;
}

/* If the kill takes thousands of isolates with it, the result waits until they have ended. A caller that can
 * make no further request gets it at once, since the kill has not failed. */
static int kill_isolate(struct invocation *invocation) {
    struct broker *broker = invocation->caller->broker;
    uint64_t jobs_before = count_kill_jobs(broker);
    int error = begin_kill(invocation);
    registry_scope(broker);
    if (!error && broker->kill_jobs_begun != jobs_before && !actor_is_closed(invocation->caller))
        request_after_deferred_work(invocation->caller, &invocation->pending, &(struct fault){0});
    return error;
}

static int stop_isolate(struct invocation *invocation) {
    if (param_is_given(&invocation->params.name) == param_is_given(&invocation->params.isolate))
        return fault_set(invocation->fault, ISO_E_INVALID, "stop needs either the param isolate or name");
    if (param_is_given(&invocation->params.name))
        return stop_configured(invocation);
    control_stop(target_of(invocation));
    return 0;
}

static int ping(struct invocation *invocation) {
    enum priority priority = PRIORITY_IMMEDIATE;
    int error = read_priority(invocation, &priority);
    if (!error)
        error = check_listener(invocation);
    return error ? error
                 : control_ping(target_of(invocation), invocation->params.listener.uint,
                                param_message(&invocation->params.response), priority, invocation->fault);
}

static int add_exit_listener(struct invocation *invocation) {
    int error = check_listener(invocation);
    return error ? error
                 : control_add_exit_listener(target_of(invocation), invocation->params.listener.uint,
                                             param_message(&invocation->params.response), invocation->fault);
}

static int remove_exit_listener(struct invocation *invocation) {
    int error = check_listener(invocation);
    if (!error)
        control_remove_exit_listener(target_of(invocation), invocation->params.listener.uint);
    return error;
}

static int add_error_listener(struct invocation *invocation) {
    int error = check_listener(invocation);
    return error ? error
                 : control_add_error_listener(target_of(invocation), invocation->params.listener.uint,
                                              invocation->fault);
}

static int remove_error_listener(struct invocation *invocation) {
    int error = check_listener(invocation);
    if (!error)
        control_remove_error_listener(target_of(invocation), invocation->params.listener.uint);
    return error;
}

static int set_errors_fatal(struct invocation *invocation) {
    control_set_errors_fatal(target_of(invocation), invocation->params.fatal.boolean);
    return 0;
}

#define SPAWN_OPTIONS                                                                                  \
    (PARAM(source) | PARAM(message) | PARAM(name) | PARAM(paused) | PARAM(errors_are_fatal) |          \
     PARAM(memory) | PARAM(on_exit) | PARAM(on_error) | PARAM(linked) | PARAM(wait) | PARAM(console) | \
     PARAM(grants))
#define KILL_PARAMS \
    (PARAM(isolate) | PARAM(capability) | PARAM(priority) | PARAM(descendants) | PARAM(id) | PARAM(name))
#define LISTENER_PARAMS (PARAM(isolate) | PARAM(listener))

const struct method isolate_methods[] = {
    {{"spawn", PARAM(path), SPAWN_OPTIONS}, spawn, NEED_ADMIN},
    {{"isolate", 0, PARAM(id) | PARAM(name)}, find_handle, NEED_ADMIN},
    {{"pause", PARAM(isolate), PARAM(capability) | PARAM(token)}, pause_isolate, NEED_ADMIN},
    {{"resume", PARAM(isolate), PARAM(capability) | PARAM(token)}, resume_isolate, NEED_ADMIN},
    {{"kill", 0, KILL_PARAMS}, kill_isolate, NEED_ADMIN},
    {{"stop", 0, PARAM(isolate) | PARAM(capability) | PARAM(name)}, stop_isolate, NEED_ADMIN},
    {{"ping", LISTENER_PARAMS, PARAM(response) | PARAM(priority)}, ping, NEED_ADMIN},
    {{"add_exit_listener", LISTENER_PARAMS, PARAM(response)}, add_exit_listener, NEED_ADMIN},
    {{"remove_exit_listener", LISTENER_PARAMS, 0}, remove_exit_listener, NEED_ADMIN},
    {{"add_error_listener", LISTENER_PARAMS, 0}, add_error_listener, NEED_ADMIN},
    {{"remove_error_listener", LISTENER_PARAMS, 0}, remove_error_listener, NEED_ADMIN},
    {{"set_errors_fatal", PARAM(isolate) | PARAM(fatal), PARAM(capability)}, set_errors_fatal, NEED_ADMIN},
    {.invoke = NULL},
};
