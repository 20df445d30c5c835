/* The methods that start and stop configured isolates and programs, and that reload an isolate or the
 * configuration. */
#include "daemon/isolate/kill_queue.h"
#include "daemon/service/methods/methods.h"
#include "daemon/service/settings/settings.h"
#include "daemon/service/supervisor/entry.h"
#include "daemon/service/supervisor/reloader.h"

static struct supervisor_entry *find_entry_by_name(struct invocation *invocation) {
    const struct token *name = &invocation->params.name;
    struct supervisor *supervisor = invocation->service->supervisor;
    return param_is_given(name) ? entry_find(supervisor, (const char *)name->bytes, name->size) : NULL;
}

/* The id of one instance selects that instance's whole entry. */
static int find_entry(struct invocation *invocation, struct supervisor_entry **out) {
    const struct token *name = &invocation->params.name;
    if ((*out = find_entry_by_name(invocation)))
        return 0;
    if (param_is_given(name))
        return fault_set(invocation->fault, ISO_E_NOT_FOUND,
                         "no isolate is configured under the name \"%.*s\", and no program",
                         TOKEN_EXCERPT(name));
    struct isolate *isolate;
    int error = invocation_isolate(invocation, &isolate);
    if (error)
        return error;
    struct instance *instance = isolate_instance(isolate);
    if (!instance || instance->entry->is_removed)
        return fault_set(invocation->fault, ISO_E_NOT_FOUND, "%s is not configured",
                         actor_title(&isolate->actor).text);
    *out = instance->entry;
    return 0;
}

static int start_or_stop(struct invocation *invocation, struct request *request, bool is_start) {
    struct broker *broker = invocation->caller->broker;
    registry_scope(broker);
    struct supervisor_entry *entry;
    int error = find_entry(invocation, &entry);
    if (error)
        return error;
    if (is_start && broker_is_stopping(broker))
        return fault_set(invocation->fault, ISO_E_CLOSED, "the daemon is stopping");
    if (is_start)
        entry_start(entry);
    else
        entry_stop(entry);
    isolate_run_kill_queue(broker);
    return entry_await(entry, request, is_start, invocation->fault);
}

static int start_or_stop_and_wait(struct invocation *invocation, bool is_start) {
    struct request *request = NULL;
    int error = request_new(invocation->caller, REQUEST_WORK, NULL, 0, &request, invocation->fault);
    if (error)
        return error;
    if ((error = start_or_stop(invocation, request, is_start)))
        request_finish(request);
    else
        invocation->pending = request;
    return error;
}

static int start(struct invocation *invocation) {
    return start_or_stop_and_wait(invocation, true);
}

int stop_configured(struct invocation *invocation) {
    return start_or_stop_and_wait(invocation, false);
}

/* An instance that is about to start needs no reload, since it reads its file when it starts. */
static int add_instances(struct invocation *invocation, struct supervisor_entry *entry,
                         struct reloader *reloader) {
    bool is_down = true;
    instance_for_each (instance, entry) {
        is_down &= instance->state >= INSTANCE_STOPPING;
        if (instance->state == INSTANCE_RUNNING && instance->supervision.root)
            reloader_add(reloader, instance->supervision.root->actor.identity.id);
    }
    if (!is_down)
        return 0;
    return fault_set(invocation->fault, ISO_E_CLOSED,
                     "the isolate %s is not running; `isoport start %s` starts it with its present code",
                     entry->spec->name, entry->spec->name);
}

static int add_targets(struct invocation *invocation, struct reloader *reloader) {
    registry_scope(invocation->caller->broker);
    struct supervisor_entry *entry = find_entry_by_name(invocation);
    if (entry && entry->spec->kind == CONFIG_ISOLATE)
        return add_instances(invocation, entry, reloader);
    struct isolate *isolate;
    int error = invocation_isolate(invocation, &isolate);
    if (!error)
        reloader_add(reloader, isolate->actor.identity.id);
    return error;
}

static int live_reload(struct invocation *invocation) {
    const union params *params = &invocation->params;
    /* The default is below `call_timeout`, so waiting calls do not time out if the reload is abandoned. */
    int64_t timeout_ms = (int64_t)invocation->caller->broker->limits.call_timeout * 4 / 5;
    struct reloader *reloader = reloader_new(invocation->service, params->source.bytes, params->source.size,
                                             param_timeout(&params->timeout_ms, timeout_ms));
    if (!reloader)
        return fault_no_memory(invocation->fault);
    int error = add_targets(invocation, reloader);
    if (!error)
        error =
            request_new(invocation->caller, REQUEST_WORK, NULL, 0, &invocation->pending, invocation->fault);
    if (!error)
        request_begin(invocation->pending, NEVER);
    reloader_start(reloader, invocation->pending);
    return error;
}

static int reload_config(struct invocation *invocation) {
    return settings_reload(invocation->service, invocation->out, invocation->fault);
}

const struct method supervisor_methods[] = {
    {{"reload", 0, 0}, reload_config, NEED_ADMIN},
    {{"start", 0, PARAM(id) | PARAM(name)}, start, NEED_ADMIN},
    {{"reload_isolate", 0, PARAM(id) | PARAM(name) | PARAM(source) | PARAM(timeout_ms)},
     live_reload,
     NEED_ADMIN},
    {.invoke = NULL},
};
