#include "daemon/service/inspect/describe.h"

#include "daemon/base/redact.h"
#include "daemon/delivery/receive.h"
#include "daemon/dispatch/registration.h"
#include "daemon/host/path.h"
#include "daemon/isolate/end.h"
#include "daemon/isolate/run.h"
#include "daemon/isolate/socket.h"
#include "daemon/service/client.h"
#include "daemon/service/inspect/queue_rows.h"
#include "daemon/service/inspect/wait_graph.h"
#include "daemon/store/store.h"
#include "daemon/topic/exchange.h"
#include "proto/json.h"
#include "proto/utf8.h"

enum { MAX_MESSAGES = 10, MAX_SIZE_FOR_EXCERPT = 16 << 10, EXCERPT_SIZE = 200 };

/* Makes the text valid UTF-8 in place, and writes it, or nil if it is empty. */
static void write_repaired(struct buffer *out, char *text) {
    utf8_repair(text, strlen(text));
    write_text(out, *text ? text : NULL);
}

/* Takes a path, or a source location that starts with one. */
static const char *shown_path(const struct description *description, const char *path) {
    return description->shows_secrets ? path : path_file_name(path);
}

static void write_location(struct buffer *out, const struct description *description,
                           struct source_location location) {
    utf8_repair(location.text, strlen(location.text));
    write_text(out, *location.text ? shown_path(description, location.text) : NULL);
}

static void write_secret(struct buffer *out, const struct description *description, uint64_t id) {
    if (description->shows_secrets)
        write_uint(out, id);
    else
        write_nil(out);
}

static void write_error_text(struct buffer *out, const struct description *description, const char *text,
                             const char *path) {
    char redacted[LAST_TRACEBACK_LIMIT + 1];
    if (text && !description->shows_secrets) {
        redact(redacted, sizeof redacted, text, path);
        text = redacted;
    }
    write_text(out, text);
}

static void describe_error(struct description *description, const char *error, const char *traceback,
                           const char *path) {
    write_error_text(builder_key(&description->map, "last_error"), description, error, path);
    write_error_text(builder_key(&description->map, "last_traceback"), description, traceback, path);
}

static void write_port_names(struct buffer *out, struct port *port) {
    struct container_builder names = {0};
    for (struct list *link = port->names.next; link != &port->names && names.count < MAX_DESCRIBED;
         link = link->next)
        write_text(builder_next(&names), container_of(link, struct name, port_link)->text);
    for (struct list *link = port->memberships.next;
         link != &port->memberships && names.count < MAX_DESCRIBED; link = link->next)
        write_text(builder_next(&names),
                   container_of(link, struct member, membership.port_link)->hub->name->text);
    builder_write_array(out, &names);
}

static void write_port_row(struct buffer *out, const struct description *description, struct port *port) {
    struct container_builder row = {0};
    write_secret(builder_key(&row, "id"), description, port->id);
    write_text(builder_key(&row, "label"), port->label[0] ? port->label : NULL);
    write_port_names(builder_key(&row, "names"), port);
    write_location(builder_key(&row, "opened_at"), description,
                   description->introspection && !port->is_control
                       ? description->introspection->locate_port(isolate_of(port->owner), port)
                       : (struct source_location){0});
    lock_acquire(&port->owner->lock);
    write_uint(builder_key(&row, "queued"), port->queued);
    write_uint(builder_key(&row, "received"), port->received);
    lock_release(&port->owner->lock);
    builder_write_map(out, &row);
}

void describe_port(struct description *description, struct port *port) {
    write_port_row(builder_key(&description->map, "port"), description, port);
}

/* If there are too many ports, shows the oldest, which usually have names, and the newest, which reveal a
 * leak. */
static void describe_ports(struct description *description, struct actor *actor) {
    struct container_builder ports = {0};
    struct list *link = actor->ports.previous;
    for (; link != &actor->ports && ports.count < MAX_DESCRIBED; link = link->previous) {
        struct port *port = container_of(link, struct port, owner_link);
        if (port_is_ordinary(port))
            write_port_row(builder_next(&ports), description, port);
        if (ports.count == MAX_DESCRIBED / 2 && actor->port_count > MAX_DESCRIBED) {
            link = &actor->ports;
            for (size_t step = 0; step <= MAX_DESCRIBED / 2; step++)
                link = link->next;
        }
    }
    write_uint(builder_key(&description->map, "port_count"), actor->port_count);
    builder_write_array(builder_key(&description->map, "ports"), &ports);
}

static void write_excerpt(struct buffer *out, const struct message *message) {
    scoped_buffer plain = {0};
    scoped_buffer json = {0};
    struct fault fault;
    if (message->size + message->referenced_size <= MAX_SIZE_FOR_EXCERPT)
        value_export(&plain, message_value(message), DESCRIPTOR_AS_INDEX);
    if (!plain.size || plain.failed || json_from_message(&json, plain.data, plain.size, &fault)) {
        write_nil(out);
        return;
    }
    if (json.size > EXCERPT_SIZE) {
        buffer_truncate(&json, utf8_valid_prefix(json.data, EXCERPT_SIZE));
        buffer_append_text(&json, "...");
    }
    write_str(out, (const char *)json.data, json.size);
}

static void write_message_row(struct buffer *out, const struct description *description,
                              const struct message *message) {
    struct container_builder row = {0};
    write_secret(builder_key(&row, "port"), description, message->to);
    if (message->is_job && message->call) /* a captured job's message has another name than its queue */
        write_text(builder_key(&row, "to"), message->call->name);
    else if (message->name_size)
        write_str(builder_key(&row, "to"), message_name(message), message->name_size);
    else
        write_nil(builder_key(&row, "to"));
    write_text(builder_key(&row, "kind"), message->is_call ? "call" : "post");
    if (message->call && message->call->job_id)
        write_uint(builder_key(&row, "job"), message->call->job_id);
    write_uint(builder_key(&row, "sender"), message->sender.id);
    write_uint(builder_key(&row, "size"), (uint64_t)message->size + message->referenced_size);
    if (description->shows_secrets)
        write_excerpt(builder_key(&row, "excerpt"), message);
    else
        write_nil(builder_key(&row, "excerpt"));
    builder_write_map(out, &row);
}

/* The messages that the runner has skipped are the oldest, and are found through their ports. */
static void describe_mailbox(struct description *description, struct actor *actor) {
    struct container_builder queue = {0};
    struct mailbox *mailbox = &actor->mailbox;
    lock_scope(&actor->lock);
    for (struct list *link = actor->ports.previous;
         link != &actor->ports && queue.count < mailbox->queued && queue.count < MAX_MESSAGES;
         link = link->previous)
        for (const struct message *message = container_of(link, struct port, owner_link)->first;
             message && message->was_skipped && queue.count < MAX_MESSAGES; message = message->next_for_port)
            write_message_row(builder_next(&queue), description, message);
    for (struct list *link = mailbox->normal.next;
         link != &mailbox->normal && queue.count < mailbox->queued && queue.count < MAX_MESSAGES;
         link = link->next)
        if (container_of(link, struct mail, link)->kind == MAIL_MESSAGE &&
            !container_of(link, struct message, mail.link)->was_skipped)
            write_message_row(builder_next(&queue), description,
                              container_of(link, struct message, mail.link));
    write_uint(builder_key(&description->map, "queued"), mailbox->queued);
    write_uint(builder_key(&description->map, "queued_bytes"), mailbox->used);
    write_uint(builder_key(&description->map, "mailbox_size"), actor->broker->limits.mailbox_size);
    builder_write_array(builder_key(&description->map, "queue"), &queue);
}

static void describe_timers(struct description *description, struct isolate *isolate) {
    struct container_builder timers = {0};
    size_t count = 0;
    uint64_t now = clock_now();
    lock_scope(&isolate->actor.lock);
    list_for_each (timer, &isolate->actor.requests, struct request, mail.link) {
        if (timer->kind != REQUEST_TIMER || ++count > MAX_DESCRIBED)
            continue;
        struct buffer *out = builder_next(&timers);
        write_map(out, 2);
        write_text(out, "due_ms");
        write_uint(out, timer->deadline.key > now ? (timer->deadline.key - now) / MILLISECOND : 0);
        write_text(out, "at");
        write_location(out, description,
                       description->introspection ? description->introspection->locate_timer(isolate, timer)
                                                  : (struct source_location){0});
    }
    write_uint(builder_key(&description->map, "timer_count"), count);
    builder_write_array(builder_key(&description->map, "timers"), &timers);
}

static void describe_sockets(struct description *description, struct isolate *isolate) {
    static const char *const kinds[] = {
        [SOCKET_LISTENER] = "listener", [SOCKET_STREAM] = "connection", [SOCKET_DATAGRAM] = "udp"};
    struct socket_set *set = isolate->sockets;
    struct socket_info sockets[MAX_DESCRIBED];
    size_t count = set ? socket_driver_of(isolate)->describe_all(set, sockets, MAX_DESCRIBED) : 0;
    write_uint(builder_key(&description->map, "socket_count"), set ? relaxed_load(&set->count) : 0);
    struct buffer *out = builder_key(&description->map, "sockets");
    write_array(out, count);
    for (struct socket_info *each = sockets; each < sockets + count; each++) {
        struct container_builder row = {0};
        write_text(builder_key(&row, "kind"), kinds[each->kind]);
        write_repaired(builder_key(&row, "address"), each->address.text);
        write_repaired(builder_key(&row, "remote"), each->remote.text);
        builder_write_map(out, &row);
    }
}

/* An isolate that was woken only to be described is shown as idle. */
static const char *state_of(const struct description *description, struct isolate *isolate) {
    const char *state = isolate_state(isolate);
    bool has_work = relaxed_load(&isolate->event_began) || actor_has_mail(&isolate->actor);
    return description->introspection && !has_work && strcmp(state, "running") == 0 ? "idle" : state;
}

static void describe_isolate(struct description *description, struct isolate *isolate) {
    struct container_builder *map = &description->map;
    const struct tree *tree = isolate->is_root ? isolate->tree : NULL;
    const struct instance *instance = isolate_instance(isolate);
    const struct actor *parent = broker_find_actor(isolate->actor.broker, isolate->parent);
    write_text(builder_key(map, "state"), state_of(description, isolate));
    write_text(builder_key(map, "runtime"), isolate->runtime->name);
    write_text(builder_key(map, "path"), tree ? shown_path(description, tree->path) : NULL);
    write_bool(builder_key(map, "configured"), instance != NULL);
    write_uint(builder_key(map, "group"), isolate->group);
    write_uint(builder_key(map, "parent"), isolate->parent);
    write_text(builder_key(map, "parent_name"), parent ? parent->name : NULL);
    write_uint(builder_key(map, "memory"), relaxed_load(&isolate->memory));
    write_uint(builder_key(map, "memory_limit"), isolate->memory_limit);
    if (isolate->store)
        write_text(builder_key(map, "store"), store_name(isolate->store));
    write_uint(builder_key(map, "cpu_ms"), relaxed_load(&isolate->cpu_time) / MILLISECOND);
    write_uint(builder_key(map, "restarts"), instance ? instance->restarts : 0);
    write_text(builder_key(map, "held_back_by"),
               description->introspection ? description->introspection->saturating_limit(isolate) : NULL);
    if (isolate->last_error || !instance)
        describe_error(description, isolate->last_error, isolate->last_traceback, isolate_code_path(isolate));
    else
        describe_error(description, instance->cause, instance->traceback, instance->entry->spec->path);
    describe_timers(description, isolate);
    describe_sockets(description, isolate);
}

void describe_instance(struct description *description, const struct instance *instance) {
    struct container_builder *map = &description->map;
    write_nil(builder_key(map, "id"));
    write_text(builder_key(map, "kind"), "isolate");
    write_text(builder_key(map, "name"), instance->entry->spec->name);
    write_text(builder_key(map, "state"), instance_state_name(instance));
    write_text(builder_key(map, "path"), shown_path(description, instance->entry->spec->path));
    write_bool(builder_key(map, "configured"), true);
    write_uint(builder_key(map, "restarts"), instance->restarts);
    describe_error(description, instance->cause, instance->traceback, instance->entry->spec->path);
}

void describe_actor(struct description *description, struct actor *actor) {
    assert(registry_is_held(actor->broker));
    struct container_builder *map = &description->map;
    describe_identity(map, actor);
    if (actor_as_queue(actor)) {
        describe_queue_state(map, queue_of(actor), MAX_DESCRIBED, description->shows_secrets);
        describe_waits(map, actor);
        return;
    }
    if (!actor_is_hub(actor)) {
        if (!identity_is_remote(actor->identity))
            write_uint(builder_key(map, "uid"), actor->identity.uid);
        write_uint(builder_key(map, "received"), relaxed_load(&actor->received));
        write_uint(builder_key(map, "sent"), relaxed_load(&actor->sent));
        describe_ports(description, actor);
    }
    if (actor_is_isolate(actor)) {
        describe_isolate(description, isolate_of(actor));
    } else if (actor->ops->is_process) {
        const struct config_entry *program = container_of(actor, struct client, actor)->program.spec;
        if (program)
            write_text(builder_key(map, "program"), program->name);
        write_uint(builder_key(map, "pid"), actor->identity.pid);
        write_text(builder_key(map, "transport"),
                   relaxed_load(&container_of(actor, struct client, actor)->transport));
    }
    describe_mailbox(description, actor);
    describe_waits(map, actor);
}

static void write_holder(struct buffer *out, const struct port *port, const struct member *member) {
    struct container_builder row = {0};
    describe_identity(&row, port->owner);
    if (member) {
        lock_scope(&member->hub->actor.lock);
        write_uint(builder_key(&row, "work"), member->in_flight);
        write_uint(builder_key(&row, "concurrency"), member->concurrency);
        write_uint(builder_key(&row, "missed"),
                   actor_is_topic(&member->hub->actor) ? relaxed_load(&subscription_of(member)->missed) : 0);
    }
    builder_write_map(out, &row);
}

void describe_name(struct description *description, struct name *name) {
    struct port *port = relaxed_load(&name->port);
    struct hub *hub = name_hub(name);
    struct container_builder map = {0}, holders = {0}, waiters = {0};
    write_text(builder_key(&map, "name"), name->text);
    write_text(builder_key(&map, "kind"), port ? hub_kind_name(hub) : NULL);
    write_text(builder_key(&map, "provider"), hub && hub->provider ? hub->provider->name : NULL);
    listing_write_cell(builder_key(&map, "queued"),
                       hub && hub_is_queue(hub) ? queue_waiting_cell(queue_of(&hub->actor))
                                                : cell_number(hub ? port_backlog(port) : 0),
                       KEY_NUMBER);
    write_uint(builder_key(&map, "holder_count"), hub ? list_length(&hub->members) : port != NULL);
    if (port && !hub)
        write_holder(builder_next(&holders), port, NULL);
    for (struct list *link = hub ? hub->members.next : NULL;
         hub && link != &hub->members && holders.count < MAX_DESCRIBED; link = link->next) {
        const struct member *member = container_of(link, struct member, hub_link);
        write_holder(builder_next(&holders), member->port, member);
    }
    builder_write_array(builder_key(&map, "holders"), &holders);
    for (struct list *link = name->waiters.next; link != &name->waiters && waiters.count < MAX_DESCRIBED;
         link = link->next) {
        struct container_builder row = {0};
        describe_identity(&row, container_of(link, struct request, link)->owner);
        builder_write_map(builder_next(&waiters), &row);
    }
    builder_write_array(builder_key(&map, "looked_up_by"), &waiters);
    builder_write_map(builder_key(&description->map, "registration"), &map);
}
