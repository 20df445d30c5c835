/* The method `inspect`. An isolate is described on its own runner if possible, which adds its stacks. */
#include "daemon/base/redact.h"
#include "daemon/delivery/call.h"
#include "daemon/service/access/access.h"
#include "daemon/service/inspect/describe.h"
#include "daemon/service/inspect/program_rows.h"
#include "daemon/service/methods/methods.h"
#include "daemon/topic/retained_query.h"

#include <inttypes.h>
#include <stdlib.h>

enum { RUNNER_TIMEOUT_MS = 1000 };

/* It refers to the port and the name by value, since the registry is released before the runner answers. */
struct inspect_query {
    struct inspection inspection;
    struct request *request;
    bool shows_secrets;
    uint64_t port; /* or 0 */
    uint8_t name_size;
    char name[NAME_LIMIT];
};

static void describe_port_and_name(struct description *description, struct broker *broker,
                                   const struct inspect_query *query) {
    assert(registry_is_held(broker));
    struct port *port = query->port ? port_map_find(&broker->ports, query->port) : NULL;
    struct name *name = query->name_size ? name_find(&broker->names, query->name, query->name_size) : NULL;
    if (port)
        describe_port(description, port);
    if (name)
        describe_name(description, name);
}

static void describe_stacks(struct description *description, struct isolate *isolate) {
    struct container_builder stacks = {0};
    size_t count = description->introspection->write_stacks(isolate, &stacks.bytes, MAX_DESCRIBED);
    if (!description->shows_secrets && stacks.bytes.size && !stacks.bytes.failed) {
        scoped_buffer whole = stacks.bytes;
        stacks.bytes = (struct buffer){0};
        redact_folders_in_msgpack(&stacks.bytes, whole.data, whole.size, isolate_code_path(isolate));
    }
    stacks.count = count < MAX_DESCRIBED ? count : MAX_DESCRIBED;
    write_uint(builder_key(&description->map, "stack_count"), count);
    builder_write_array(builder_key(&description->map, "stacks"), &stacks);
}

/* Returns false if the isolate has ended. */
static bool describe_on_runner(struct description *description, struct isolate *isolate,
                               const struct inspect_query *query) {
    struct broker *broker = isolate->actor.broker;
    if (isolate_has_ended(isolate))
        return false;
    describe_stacks(description, isolate);
    registry_scope(broker);
    if (isolate_has_ended(isolate))
        return false;
    describe_actor(description, &isolate->actor);
    describe_port_and_name(description, broker, query);
    return true;
}

static void run_inspection(struct inspection *inspection, struct isolate *isolate) {
    struct inspect_query *query = container_of(inspection, struct inspect_query, inspection);
    struct description description = {.shows_secrets = query->shows_secrets,
                                      .introspection = isolate->runtime->introspection};
    bool is_alive = describe_on_runner(&description, isolate, query);
    scoped_buffer out = {0};
    builder_write_map(&out, &description.map);
    struct value value = value_of_buffer(&out);
    if (!is_alive)
        request_end(query->request, ISO_E_CLOSED, NULL, strdup("the isolate has just ended"));
    else if (out.failed)
        request_end(query->request, ISO_E_LIMIT, NULL, NULL);
    else
        request_end_with_result(query->request, NULL, 0, &value);
    request_release(query->request);
    free(query);
}

/* Asks the isolate's runner for the description. Returns false if the caller has to make it instead. */
static bool ask_runner(struct isolate *isolate, const struct inspect_query *query) {
    assert(registry_is_held(isolate->actor.broker));
    struct inspect_query *copy =
        query->request && isolate->runtime->introspection ? malloc(sizeof *copy) : NULL;
    if (!copy)
        return false;
    *copy = *query;
    copy->inspection.run = run_inspection;
    if (!inspection_request(isolate, &copy->inspection)) {
        free(copy);
        return false;
    }
    request_begin(request_retain(query->request), deadline_after(clock_now(), RUNNER_TIMEOUT_MS));
    return true;
}

/* What to describe. Both fields are NULL for a name that is looked up, but that nobody holds. */
struct inspect_target {
    struct actor *actor;
    const struct instance *instance;
};

static struct inspect_target target_of_entry(struct supervisor_entry *entry, struct hub *hub) {
    struct instance *instance = &entry->instances[0];
    if (entry->spec->kind != CONFIG_ISOLATE)
        return (struct inspect_target){NULL, instance};
    if (hub && entry->spec->instances > 1 && entry_is_alive(entry))
        return (struct inspect_target){&hub->actor, NULL};
    return instance->supervision.root ? (struct inspect_target){&instance->supervision.root->actor, NULL}
                                      : (struct inspect_target){NULL, instance};
}

static struct inspect_target target_of_name(struct name *name, struct inspect_query *query) {
    struct hub *hub = name_hub(name);
    struct port *port = relaxed_load(&name->port);
    query->name_size = name->size;
    memcpy(query->name, name->text, name->size);
    if (hub && hub->kind == NAME_SINGLE && hub_only_receiver(&hub->actor))
        return (struct inspect_target){hub_only_receiver(&hub->actor), NULL};
    if (hub && hub->provider && !hub_is_queue(hub) && list_is_empty(&hub->members))
        return target_of_entry(entry_of(hub->provider), hub);
    return (struct inspect_target){port ? port->owner : NULL, NULL};
}

static int find_by_id(struct invocation *invocation, struct inspect_query *query,
                      struct inspect_target *out) {
    struct broker *broker = invocation->caller->broker;
    uint64_t id = invocation->params.id.uint;
    struct actor *actor = broker_find_actor(broker, id);
    struct port *port = NULL;
    if (actor)
        out->actor = actor;
    else if (!(port = port_map_find(&broker->ports, id)))
        return fault_set(invocation->fault, ISO_E_NOT_FOUND, "no isolate, client or port has the id %" PRIu64,
                         id);
    else if (local_hub_of(port->owner))
        *out = target_of_name(hub_of(port->owner)->name, query);
    else
        out->actor = port->owner;
    query->port = port && port_is_ordinary(port) ? id : 0;
    return 0;
}

/* Chooses the viewer itself only if no other client has the name, since every command is called "isoport". */
static int find_client(struct actor *viewer, const struct token *name, struct actor **out,
                       struct fault *fault) {
    table_for_each (client, &viewer->broker->clients, struct actor, entry) {
        if (!client->name || !token_equals(name, client->name) || (client == viewer && *out))
            continue;
        if (*out && *out != viewer)
            return fault_set(fault, ISO_E_INVALID,
                             "several clients are named \"%s\", among them %" PRIu64 " and %" PRIu64
                             "; give an id",
                             client->name, (*out)->identity.id, client->identity.id);
        *out = client;
    }
    return 0;
}

static int find_by_name(struct invocation *invocation, struct inspect_query *query,
                        struct inspect_target *out) {
    struct broker *broker = invocation->caller->broker;
    const struct token *text = &invocation->params.name;
    struct name *name = name_find(&broker->names, (const char *)text->bytes, text->size);
    if (name)
        *out = target_of_name(name, query);
    struct supervisor_entry *entry =
        entry_find(invocation->service->supervisor, (const char *)text->bytes, text->size);
    if (entry && entry->spec->kind != CONFIG_ISOLATE && !(out->actor && actor_is_queue(out->actor)))
        *out = target_of_entry(entry, NULL);
    if (out->actor || out->instance)
        return 0;
    struct isolate *isolate;
    int error = invocation_isolate(invocation, &isolate);
    if (!error)
        out->actor = &isolate->actor;
    if (error != ISO_E_NOT_FOUND)
        return error;
    if (entry) {
        *out = target_of_entry(entry, NULL);
        return 0;
    }
    error = find_client(invocation->caller, text, &out->actor, invocation->fault);
    if (error || out->actor || name)
        return error;
    return fault_set(invocation->fault, ISO_E_NOT_FOUND, "no name, isolate or client is called \"%.*s\"%s",
                     TOKEN_EXCERPT(text),
                     retained_is_readable(invocation->caller, (const char *)text->bytes, text->size)
                         ? "; it has a retained value, which `isoport retained` prints"
                         : "");
}

static int find_and_describe(struct invocation *invocation, struct inspect_query *query) {
    struct broker *broker = invocation->caller->broker;
    registry_scope(broker);
    struct inspect_target target = {0};
    int error = param_is_given(&invocation->params.id) ? find_by_id(invocation, query, &target)
                                                       : find_by_name(invocation, query, &target);
    if (error)
        return error;
    if (target.actor && actor_is_isolate(target.actor) && ask_runner(isolate_of(target.actor), query)) {
        invocation->pending = query->request;
        return 0;
    }
    struct description description = {.shows_secrets = query->shows_secrets};
    if (target.actor)
        describe_actor(&description, target.actor);
    else if (target.instance && target.instance->entry->spec->kind != CONFIG_ISOLATE)
        describe_program(&description, target.instance->entry);
    else if (target.instance)
        describe_instance(&description, target.instance);
    describe_port_and_name(&description, broker, query);
    builder_write_map(invocation->out, &description.map);
    return 0;
}

static int inspect(struct invocation *invocation) {
    const union params *params = &invocation->params;
    if (param_is_given(&params->id) == param_is_given(&params->name))
        return fault_set(invocation->fault, ISO_E_INVALID, "inspect needs either the param id or name");
    struct inspect_query query = {.shows_secrets = access_is_administrator(invocation->caller)};
    int error = param_flag(&params->wait, true) ? request_new(invocation->caller, REQUEST_WORK, NULL, 0,
                                                              &query.request, invocation->fault)
                                                : 0;
    if (!error)
        error = find_and_describe(invocation, &query);
    if (query.request && !invocation->pending)
        request_finish(query.request);
    return error;
}

const struct method inspect_methods[] = {
    {{"inspect", 0, PARAM(id) | PARAM(name) | PARAM(wait)}, inspect, NEED_INSPECT},
    {.invoke = NULL},
};
