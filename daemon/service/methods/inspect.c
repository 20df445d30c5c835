/* `inspect`: finds what is meant, and has it described, by its own runner if that can add to it. */
#include "daemon/delivery/call.h"
#include "daemon/service/access/access.h"
#include "daemon/service/inspect/describe.h"
#include "daemon/service/methods/methods.h"
#include "daemon/service/supervisor/supervisor.h"

#include <inttypes.h>
#include <stdlib.h>

enum { RUNNER_PATIENCE_MS = 1000 };

/* What was asked for. It holds no pointer, since the registry is let go of before a visit. */
struct subject {
    struct inspection visit;
    struct request *request;
    bool shows_secrets;
    uint64_t port; /* or 0 */
    uint8_t name_size;
    char name[NAME_LIMIT];
};

/* With the registry held. */
static void describe_subject(struct description *description, struct broker *broker,
                             const struct subject *subject) {
    struct port *port = subject->port ? port_map_find(&broker->ports, subject->port) : NULL;
    struct name *name =
        subject->name_size ? name_find(&broker->names, subject->name, subject->name_size) : NULL;
    if (port)
        describe_port(description, port);
    if (name)
        describe_name(description, name);
}

static void describe_stacks(struct description *description, struct isolate *isolate) {
    struct tally stacks = {0};
    size_t count = description->introspection->write_stacks(isolate, &stacks.bytes, MOST_DESCRIBED);
    stacks.count = count < MOST_DESCRIBED ? count : MOST_DESCRIBED;
    write_uint(tally_key(&description->map, "stack_count"), count);
    write_tallied_array(tally_key(&description->map, "stacks"), &stacks);
}

/* False if it has ended. */
static bool describe_on_runner(struct description *description, struct isolate *isolate,
                               const struct subject *subject) {
    struct broker *broker = isolate->actor.broker;
    if (isolate_has_ended(isolate))
        return false;
    describe_stacks(description, isolate);
    registry_scope(broker);
    if (isolate_has_ended(isolate))
        return false;
    describe_handler(description, &isolate->actor);
    describe_subject(description, broker, subject);
    return true;
}

static void visit(struct inspection *visit, struct isolate *isolate) {
    struct subject *subject = container_of(visit, struct subject, visit);
    struct description description = {.shows_secrets = subject->shows_secrets,
                                      .introspection = isolate->runtime->introspection};
    bool lives = describe_on_runner(&description, isolate, subject);
    scoped_buffer out = {0};
    write_tallied_map(&out, &description.map);
    struct value value = value_of_buffer(&out);
    if (!lives)
        request_end(subject->request, ISO_E_CLOSED, NULL, strdup("the isolate has just ended"));
    else if (out.failed)
        request_end(subject->request, ISO_E_LIMIT, NULL, NULL);
    else
        request_end_with_result(subject->request, NULL, 0, &value);
    request_release(subject->request);
    free(subject);
}

/* With the registry held. False if it has to be described from outside. */
static bool ask_runner(struct isolate *isolate, const struct subject *subject) {
    struct subject *copy = subject->request && isolate->runtime->introspection ? malloc(sizeof *copy) : NULL;
    if (!copy)
        return false;
    *copy = *subject;
    copy->visit.run = visit;
    if (!inspection_request(isolate, &copy->visit)) {
        free(copy);
        return false;
    }
    request_begin(request_retain(subject->request), deadline_after(clock_now(), RUNNER_PATIENCE_MS));
    return true;
}

/* What is found. A name that is only waited for has neither. */
struct found {
    struct actor *actor;
    const struct instance *instance;
};

static struct found entry_or_hub(struct entry *entry, struct hub *hub) {
    struct instance *instance = &entry->instances[0];
    if (hub && entry->spec->instances > 1 && entry_has_isolates(entry))
        return (struct found){&hub->actor, NULL};
    return instance->supervision.root ? (struct found){&instance->supervision.root->actor, NULL}
                                      : (struct found){NULL, instance};
}

static struct found holder_of(struct name *name, struct subject *subject) {
    struct hub *hub = name_hub(name);
    struct port *port = relaxed_load(&name->port);
    subject->name_size = name->size;
    memcpy(subject->name, name->text, name->size);
    if (hub && hub->kind == NAME_SINGLE && hub_only_receiver(&hub->actor))
        return (struct found){hub_only_receiver(&hub->actor), NULL};
    if (hub && hub->provider && list_is_empty(&hub->members))
        return entry_or_hub(container_of(hub->provider, struct entry, provider), hub);
    return (struct found){port ? port->owner : NULL, NULL};
}

static int find_by_number(struct invocation *invocation, struct subject *subject, struct found *out) {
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
        *out = holder_of(hub_of(port->owner)->name, subject);
    else
        out->actor = port->owner;
    subject->port = port && port_is_ordinary(port) ? id : 0;
    return 0;
}

/* The viewer is meant only if no other client has the name: every command is called "isoport". */
static int find_client(struct actor *viewer, const struct token *name, struct actor **out,
                       struct fault *fault) {
    table_each (entry, &viewer->broker->clients, 0) {
        struct actor *client = container_of(entry, struct actor, entry);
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

static int find_by_text(struct invocation *invocation, struct subject *subject, struct found *out) {
    struct broker *broker = invocation->caller->broker;
    const struct token *text = &invocation->params.name;
    struct name *name = name_find(&broker->names, (const char *)text->bytes, text->size);
    if (name)
        *out = holder_of(name, subject);
    if (out->actor || out->instance)
        return 0;
    struct entry *entry =
        entry_find(supervisor_roster(invocation->service->supervisor), (const char *)text->bytes, text->size);
    struct isolate *isolate;
    int error = invocation_isolate(invocation, &isolate);
    if (!error)
        out->actor = &isolate->actor;
    if (error != ISO_E_NOT_FOUND)
        return error;
    if (entry) {
        *out = entry_or_hub(entry, NULL);
        return 0;
    }
    error = find_client(invocation->caller, text, &out->actor, invocation->fault);
    if (error || out->actor || name)
        return error;
    return fault_set(invocation->fault, ISO_E_NOT_FOUND, "no name, isolate or client is called \"%.*s\"",
                     TOKEN_EXCERPT(text));
}

static int find_and_describe(struct invocation *invocation, struct subject *subject) {
    struct broker *broker = invocation->caller->broker;
    registry_scope(broker);
    struct found found = {0};
    int error = param_is_given(&invocation->params.id) ? find_by_number(invocation, subject, &found)
                                                       : find_by_text(invocation, subject, &found);
    if (error)
        return error;
    if (found.actor && actor_is_isolate(found.actor) && ask_runner(isolate_of(found.actor), subject)) {
        invocation->pending = subject->request;
        return 0;
    }
    struct description description = {.shows_secrets = subject->shows_secrets};
    if (found.actor)
        describe_handler(&description, found.actor);
    else if (found.instance)
        describe_instance(&description, found.instance);
    describe_subject(&description, broker, subject);
    write_tallied_map(invocation->out, &description.map);
    return 0;
}

static int inspect(struct invocation *invocation) {
    const union params *params = &invocation->params;
    if (param_is_given(&params->id) == param_is_given(&params->name))
        return fault_set(invocation->fault, ISO_E_INVALID, "inspect needs either the param id or name");
    struct subject subject = {.shows_secrets = access_is_administrator(invocation->caller)};
    int error = param_flag(&params->wait, true) ? request_new(invocation->caller, REQUEST_WORK, NULL, 0,
                                                              &subject.request, invocation->fault)
                                                : 0;
    if (!error)
        error = find_and_describe(invocation, &subject);
    if (subject.request && !invocation->pending)
        request_finish(subject.request);
    return error;
}

const struct method inspect_methods[] = {
    {{"inspect", 0, PARAM(id) | PARAM(name) | PARAM(wait)}, inspect, NEED_INSPECT},
    {.invoke = NULL},
};
