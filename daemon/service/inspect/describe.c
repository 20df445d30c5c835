#include "daemon/service/inspect/describe.h"

#include "daemon/base/redact.h"
#include "daemon/delivery/receive.h"
#include "daemon/dispatch/registration.h"
#include "daemon/isolate/run.h"
#include "daemon/isolate/socket.h"
#include "daemon/service/client.h"
#include "daemon/service/inspect/wait_graph.h"
#include "proto/json.h"
#include "proto/utf8.h"

enum { FIRST_MESSAGES = 10, LARGEST_EXCERPTED = 16 << 10, EXCERPT_SIZE = 200, ERROR_SIZE = 512 };

static void write_place(struct buffer *out, struct source_location place) {
    utf8_repair(place.text, strlen(place.text));
    write_text(out, place.text[0] ? place.text : NULL);
}

static void write_secret(struct buffer *out, const struct description *description, uint64_t id) {
    if (description->shows_secrets)
        write_uint(out, id);
    else
        write_nil(out);
}

static void describe_error(struct description *description, const char *error) {
    char public[ERROR_SIZE];
    if (error && !description->shows_secrets) {
        redact(public, sizeof public, error);
        error = public;
    }
    write_text(tally_key(&description->map, "last_error"), error);
}

static void write_port_names(struct buffer *out, struct port *port) {
    struct tally names = {0};
    for (struct list *link = port->names.next; link != &port->names && names.count < MOST_DESCRIBED;
         link = link->next)
        write_text(tally_next(&names), container_of(link, struct name, port_link)->text);
    for (struct list *link = port->memberships.next;
         link != &port->memberships && names.count < MOST_DESCRIBED; link = link->next)
        write_text(tally_next(&names),
                   container_of(link, struct member, membership.port_link)->hub->name->text);
    write_tallied_array(out, &names);
}

static void write_port_row(struct buffer *out, const struct description *description, struct port *port) {
    struct tally row = {0};
    write_secret(tally_key(&row, "id"), description, port->id);
    write_text(tally_key(&row, "label"), port->label[0] ? port->label : NULL);
    write_port_names(tally_key(&row, "names"), port);
    write_place(tally_key(&row, "opened_at"),
                description->introspection && !port->is_control
                    ? description->introspection->locate_port(isolate_of(port->owner), port)
                    : (struct source_location){0});
    lock_acquire(&port->owner->lock);
    write_uint(tally_key(&row, "queued"), port->queued);
    write_uint(tally_key(&row, "received"), port->received);
    lock_release(&port->owner->lock);
    write_tallied_map(out, &row);
}

void describe_port(struct description *description, struct port *port) {
    write_port_row(tally_key(&description->map, "port"), description, port);
}

/* The oldest, which usually have the names, and the newest, which show a leak. */
static void describe_ports(struct description *description, struct actor *actor) {
    struct tally ports = {0};
    struct list *link = actor->ports.previous;
    for (; link != &actor->ports && ports.count < MOST_DESCRIBED; link = link->previous) {
        struct port *port = container_of(link, struct port, owner_link);
        if (port_is_ordinary(port))
            write_port_row(tally_next(&ports), description, port);
        if (ports.count == MOST_DESCRIBED / 2 && actor->port_count > MOST_DESCRIBED) {
            link = &actor->ports;
            for (size_t step = 0; step <= MOST_DESCRIBED / 2; step++)
                link = link->next;
        }
    }
    write_uint(tally_key(&description->map, "port_count"), actor->port_count);
    write_tallied_array(tally_key(&description->map, "ports"), &ports);
}

static void write_excerpt(struct buffer *out, const struct message *message) {
    scoped_buffer plain = {0};
    scoped_buffer json = {0};
    struct fault fault;
    if (message->size + message->shared_size <= LARGEST_EXCERPTED)
        value_flatten(&plain, message_value(message));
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
    struct tally row = {0};
    write_secret(tally_key(&row, "port"), description, message->to);
    if (message->name_size)
        write_str(tally_key(&row, "to"), message_name(message), message->name_size);
    else
        write_nil(tally_key(&row, "to"));
    write_text(tally_key(&row, "kind"), message->is_call ? "call" : "post");
    write_uint(tally_key(&row, "sender"), message->sender.id);
    write_uint(tally_key(&row, "size"), (uint64_t)message->size + message->shared_size);
    if (description->shows_secrets)
        write_excerpt(tally_key(&row, "excerpt"), message);
    else
        write_nil(tally_key(&row, "excerpt"));
    write_tallied_map(out, &row);
}

/* Those that the queue has passed over are the oldest, and only their ports still know them. */
static void describe_queue(struct description *description, struct actor *actor) {
    struct tally queue = {0};
    struct mailbox *mailbox = &actor->mailbox;
    lock_scope(&actor->lock);
    for (struct list *link = actor->ports.previous;
         link != &actor->ports && queue.count < mailbox->queued && queue.count < FIRST_MESSAGES;
         link = link->previous)
        for (const struct message *message = container_of(link, struct port, owner_link)->first;
             message && message->was_skipped && queue.count < FIRST_MESSAGES;
             message = message->next_for_port)
            write_message_row(tally_next(&queue), description, message);
    for (struct list *link = mailbox->normal.next;
         link != &mailbox->normal && queue.count < mailbox->queued && queue.count < FIRST_MESSAGES;
         link = link->next)
        if (container_of(link, struct mail, link)->kind == MAIL_MESSAGE &&
            !container_of(link, struct message, mail.link)->was_skipped)
            write_message_row(tally_next(&queue), description, container_of(link, struct message, mail.link));
    write_uint(tally_key(&description->map, "queued"), mailbox->queued);
    write_uint(tally_key(&description->map, "queued_bytes"), mailbox->used);
    write_uint(tally_key(&description->map, "mailbox_size"), actor->broker->limits.mailbox_size);
    write_tallied_array(tally_key(&description->map, "queue"), &queue);
}

static void describe_timers(struct description *description, struct isolate *isolate) {
    struct tally timers = {0};
    size_t count = 0;
    uint64_t now = clock_now();
    lock_scope(&isolate->actor.lock);
    list_each (link, &isolate->actor.requests) {
        const struct request *timer = container_of(link, struct request, mail.link);
        if (timer->kind != REQUEST_TIMER || ++count > MOST_DESCRIBED)
            continue;
        struct buffer *out = tally_next(&timers);
        write_map(out, 2);
        write_text(out, "due_ms");
        write_uint(out, timer->deadline.key > now ? (timer->deadline.key - now) / MILLISECOND : 0);
        write_text(out, "at");
        write_place(out, description->introspection ? description->introspection->locate_timer(isolate, timer)
                                                    : (struct source_location){0});
    }
    write_uint(tally_key(&description->map, "timer_count"), count);
    write_tallied_array(tally_key(&description->map, "timers"), &timers);
}

static void write_address(struct buffer *out, struct endpoint_text address) {
    utf8_repair(address.text, strlen(address.text));
    write_text(out, address.text[0] ? address.text : NULL);
}

static void describe_sockets(struct description *description, struct isolate *isolate) {
    static const char *const kinds[] = {
        [SOCKET_LISTENER] = "listener", [SOCKET_STREAM] = "connection", [SOCKET_DATAGRAM] = "udp"};
    struct socket_set *set = isolate->sockets;
    struct socket_info facts[MOST_DESCRIBED];
    size_t count = set ? socket_driver_of(isolate)->describe_all(set, facts, MOST_DESCRIBED) : 0;
    write_uint(tally_key(&description->map, "socket_count"), set ? relaxed_load(&set->count) : 0);
    struct buffer *out = tally_key(&description->map, "sockets");
    write_array(out, count);
    for (const struct socket_info *each = facts; each < facts + count; each++) {
        struct tally row = {0};
        write_text(tally_key(&row, "kind"), kinds[each->kind]);
        write_address(tally_key(&row, "address"), each->address);
        write_address(tally_key(&row, "remote"), each->remote);
        write_tallied_map(out, &row);
    }
}

static void write_parent(struct buffer *out, struct isolate *isolate) {
    const struct actor *parent = broker_find_actor(isolate->actor.broker, isolate->parent);
    write_text(out, parent ? parent->name : NULL);
}

/* One that was woken only to be described is not running. */
static const char *state_of(const struct description *description, struct isolate *isolate) {
    const char *state = isolate_state(isolate);
    bool has_work = relaxed_load(&isolate->event_began) || actor_has_mail(&isolate->actor);
    return description->introspection && !has_work && strcmp(state, "running") == 0 ? "idle" : state;
}

static void describe_isolate(struct description *description, struct isolate *isolate) {
    struct tally *map = &description->map;
    const struct tree *tree = isolate->is_root ? isolate->tree : NULL;
    const struct instance *instance = tree && tree->supervision ? instance_of(tree->supervision) : NULL;
    write_text(tally_key(map, "state"), state_of(description, isolate));
    write_text(tally_key(map, "runtime"), isolate->runtime->name);
    write_text(tally_key(map, "path"), tree ? tree->path : NULL);
    write_bool(tally_key(map, "configured"), instance != NULL);
    write_uint(tally_key(map, "group"), isolate->group);
    write_uint(tally_key(map, "parent"), isolate->parent);
    write_parent(tally_key(map, "parent_name"), isolate);
    write_uint(tally_key(map, "memory"), relaxed_load(&isolate->memory));
    write_uint(tally_key(map, "memory_limit"), isolate->memory_limit);
    write_uint(tally_key(map, "cpu_ms"), relaxed_load(&isolate->cpu_time) / MILLISECOND);
    write_uint(tally_key(map, "restarts"), instance ? instance->restarts : 0);
    describe_error(description, isolate->last_error || !instance ? isolate->last_error : instance->cause);
    describe_timers(description, isolate);
    describe_sockets(description, isolate);
}

void describe_instance(struct description *description, const struct instance *instance) {
    struct tally *map = &description->map;
    write_nil(tally_key(map, "id"));
    write_text(tally_key(map, "kind"), "isolate");
    write_text(tally_key(map, "name"), instance->entry->spec->name);
    write_text(tally_key(map, "state"), instance_state_name(instance));
    write_text(tally_key(map, "path"), instance->entry->spec->path);
    write_bool(tally_key(map, "configured"), true);
    write_uint(tally_key(map, "restarts"), instance->restarts);
    describe_error(description, instance->cause);
}

void describe_handler(struct description *description, struct actor *actor) {
    struct tally *map = &description->map;
    tally_actor(map, actor);
    if (!actor_is_hub(actor)) {
        if (!identity_is_remote(actor->identity))
            write_uint(tally_key(map, "uid"), actor->identity.uid);
        write_uint(tally_key(map, "received"), relaxed_load(&actor->received));
        write_uint(tally_key(map, "sent"), relaxed_load(&actor->sent));
        describe_ports(description, actor);
    }
    if (actor_is_isolate(actor)) {
        describe_isolate(description, isolate_of(actor));
    } else if (actor->ops->is_process) {
        write_uint(tally_key(map, "pid"), actor->identity.pid);
        write_text(tally_key(map, "transport"),
                   relaxed_load(&container_of(actor, struct client, actor)->transport));
    }
    describe_queue(description, actor);
    tally_waits(map, actor);
}

static void write_holder(struct buffer *out, const struct port *port, const struct member *member) {
    struct tally row = {0};
    tally_actor(&row, port->owner);
    if (member) {
        lock_scope(&member->hub->actor.lock);
        write_uint(tally_key(&row, "work"), member->in_flight);
        write_uint(tally_key(&row, "concurrency"), member->concurrency);
        write_uint(tally_key(&row, "missed"), member->missed);
    }
    write_tallied_map(out, &row);
}

void describe_name(struct description *description, struct name *name) {
    struct port *port = relaxed_load(&name->port);
    struct hub *hub = name_hub(name);
    struct tally map = {0}, holders = {0}, seekers = {0};
    write_text(tally_key(&map, "name"), name->text);
    write_text(tally_key(&map, "kind"), port ? name_kinds[hub ? hub->kind : NAME_SINGLE] : NULL);
    write_text(tally_key(&map, "provider"), hub && hub->provider ? hub->provider->name : NULL);
    write_uint(tally_key(&map, "queued"), hub ? port_backlog(port) : 0);
    write_uint(tally_key(&map, "holder_count"), hub ? list_length(&hub->members) : port != NULL);
    if (port && !hub)
        write_holder(tally_next(&holders), port, NULL);
    for (struct list *link = hub ? hub->members.next : NULL;
         hub && link != &hub->members && holders.count < MOST_DESCRIBED; link = link->next) {
        const struct member *member = container_of(link, struct member, hub_link);
        write_holder(tally_next(&holders), member->port, member);
    }
    write_tallied_array(tally_key(&map, "holders"), &holders);
    for (struct list *link = name->waiters.next; link != &name->waiters && seekers.count < MOST_DESCRIBED;
         link = link->next) {
        struct tally row = {0};
        tally_actor(&row, container_of(link, struct request, link)->owner);
        write_tallied_map(tally_next(&seekers), &row);
    }
    write_tallied_array(tally_key(&map, "looked_up_by"), &seekers);
    write_tallied_map(tally_key(&description->map, "registration"), &map);
}
