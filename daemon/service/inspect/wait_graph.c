#include "daemon/service/inspect/wait_graph.h"

#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/call.h"
#include "daemon/dispatch/member.h"

enum { MAX_EDGES = 20, MAX_EXAMINED = 256, MAX_CYCLE_LENGTH = 64, SEARCH_BUDGET = 100000 };

struct wait_edge {
    struct actor *other; /* NULL if the wait is for a name that nobody holds, or for a child */
    const char *reason;
    char name[NAME_LIMIT + 1]; /* the name that was addressed, or empty */
    size_t count;
};

struct wait_edges {
    struct wait_edge items[MAX_EDGES];
    size_t count;
};

/* Counts one wait. Equal waits share an edge, and a wait that finds no free edge is left out. */
static void add_edge(struct wait_edges *edges, struct actor *other, const char *reason, const char *name) {
    struct wait_edge *edge = edges->items;
    while (edge < edges->items + edges->count &&
           !(edge->other == other && edge->reason == reason && strcmp(edge->name, name) == 0))
        edge++;
    if (edge == edges->items + MAX_EDGES)
        return;
    if (edge == edges->items + edges->count) {
        edges->count++;
        *edge = (struct wait_edge){.other = other, .reason = reason};
        memcpy(edge->name, name, strlen(name) + 1);
    }
    edge->count++;
}

static const char for_answer[] = "answer", for_room[] = "room", for_name[] = "name", for_child[] = "child";

/* Returns true to end the visit. */
typedef bool call_visitor(struct request *call, void *context);

static bool visit_call_list(struct list *calls, call_visitor *visit, void *context, long *budget) {
    for (struct list *link = calls->next; link != calls && (*budget)-- > 0; link = link->next)
        if (visit(container_of(link, struct request, link), context))
            return true;
    return false;
}

/* With the owner's lock held: visits each call that is queued at the port, or was taken and not answered. */
static bool visit_calls(struct port *port, call_visitor *visit, void *context, long *budget) {
    for (struct message *message = port->first; message && (*budget)-- > 0; message = message->next_for_port)
        if (message->call && visit(message->call, context))
            return true;
    return visit_call_list(&port->calls, visit, context, budget);
}

static bool is_the_call(struct request *call, void *wanted) {
    return call == wanted;
}

/* A call to a hub waits on the hub's only member, or else on the member that has the call, or on the hub. */
static struct actor *find_callee(struct request *call, long *budget) {
    struct port *port = port_map_find(&call->owner->broker->ports, call->port);
    if (!port || !actor_is_hub(port->owner))
        return port ? port->owner : NULL;
    struct hub *hub = hub_of(port->owner);
    if (hub_only_receiver(&hub->actor))
        return hub_only_receiver(&hub->actor);
    for (struct list *link = hub->members.next; link != &hub->members && (*budget)-- > 0; link = link->next) {
        struct port *member = container_of(link, struct member, hub_link)->port;
        lock_scope(&member->owner->lock);
        if (visit_call_list(&member->owner->calls, is_the_call, call, budget) ||
            visit_calls(member, is_the_call, call, budget))
            return member->owner;
    }
    return port->owner;
}

/* A queue's senders wait only for the disk, and never for its workers. */
static void find_awaited(struct actor *actor, struct wait_edges *edges, long *budget) {
    struct actor *full = relaxed_load(&actor->blocked_on);
    if (full && actor_is_hub(full) && !actor_is_queue(full) && hub_only_receiver(full))
        add_edge(edges, hub_only_receiver(full), for_room, full->name);
    else if (full)
        add_edge(edges, full, for_room, "");

    struct request *requests[MAX_EXAMINED];
    size_t count = 0;
    lock_acquire(&actor->lock);
    for (struct list *link = actor->requests.next;
         link != &actor->requests && count < MAX_EXAMINED && (*budget)-- > 0; link = link->next) {
        struct request *request = container_of(link, struct request, mail.link);
        if (request->kind == REQUEST_CALL || request->kind == REQUEST_LOOKUP || request->kind == REQUEST_RUN)
            requests[count++] = request_retain(request);
    }
    lock_release(&actor->lock);
    for (struct request **each = requests; each < requests + count; each++) {
        if ((*each)->kind == REQUEST_CALL)
            add_edge(edges, find_callee(*each, budget), for_answer, (*each)->name);
        else
            add_edge(edges, NULL, (*each)->kind == REQUEST_LOOKUP ? for_name : for_child, (*each)->name);
        request_release(*each);
    }
}

/* The owner of an unfinished call is not destroyed yet, and if it is open the registry keeps it so. */
static bool add_caller(struct request *call, void *edges) {
    if (!request_has_ended(call) && !actor_is_closed(call->owner))
        add_edge(edges, call->owner, for_answer, call->name);
    return false;
}

static void add_blocked_senders(struct actor *actor, struct wait_edges *edges, long *budget) {
    struct list *queue = &actor->mailbox.wait_queue;
    for (struct list *link = queue->next; link != queue && (*budget)-- > 0; link = link->next) {
        struct blocked_send *blocked = container_of(link, struct blocked_send, mail.link);
        if (!actor_is_closed(blocked->sender))
            add_edge(edges, blocked->sender, for_room, blocked->name);
    }
}

/* The calls in a queue's mailbox are the jobs that it has loaded, and are not yet any worker's. */
static void find_waiters(struct actor *actor, struct wait_edges *edges, long *budget) {
    lock_acquire(&actor->lock);
    visit_call_list(&actor->calls, add_caller, edges, budget);
    add_blocked_senders(actor, edges, budget);
    lock_release(&actor->lock);
    if (actor_is_queue(actor))
        return;
    for (struct list *at = actor->ports.previous; at != &actor->ports && (*budget)-- > 0; at = at->previous) {
        struct port *port = container_of(at, struct port, owner_link);
        lock_acquire(&actor->lock);
        visit_calls(port, add_caller, edges, budget);
        lock_release(&actor->lock);
        for (struct list *link = port->memberships.next; link != &port->memberships && (*budget)-- > 0;
             link = link->next) {
            struct hub *hub = container_of(link, struct member, membership.port_link)->hub;
            if (hub_is_queue(hub))
                continue;
            lock_scope(&hub->actor.lock);
            visit_calls(hub->port, add_caller, edges, budget);
            add_blocked_senders(&hub->actor, edges, budget);
        }
    }
}

void describe_identity(struct container_builder *map, const struct actor *actor) {
    if (actor && !actor_is_hub(actor))
        write_uint(builder_key(map, "id"), actor->identity.id);
    else
        write_nil(builder_key(map, "id"));
    write_text(builder_key(map, "kind"), actor ? actor->ops->noun : NULL);
    write_text(builder_key(map, "name"), actor ? actor->name : NULL);
}

static void write_edges(struct buffer *out, const struct wait_edges *edges) {
    write_array(out, edges->count);
    for (const struct wait_edge *edge = edges->items; edge < edges->items + edges->count; edge++) {
        struct container_builder row = {0};
        describe_identity(&row, edge->other);
        write_text(builder_key(&row, "for"), edge->reason);
        write_text(builder_key(&row, "to"), edge->name[0] ? edge->name : NULL);
        write_uint(builder_key(&row, "count"), edge->count);
        builder_write_map(out, &row);
    }
}

/* A depth-first search. `path` ends with the current actor, and `next` indexes the next edge to follow. */
struct cycle_search {
    struct {
        struct actor *actor, *awaited[MAX_EDGES];
        size_t count, next;
    } path[MAX_CYCLE_LENGTH];
    size_t depth;
    struct actor *visited[MAX_EXAMINED];
    size_t visited_count;
    long budget;
};

static void descend(struct cycle_search *search, struct actor *actor) {
    for (size_t index = 0; index < search->visited_count; index++)
        if (search->visited[index] == actor)
            return;
    if (search->depth == MAX_CYCLE_LENGTH || search->visited_count == MAX_EXAMINED)
        return;
    search->visited[search->visited_count++] = actor;
    struct wait_edges edges;
    edges.count = 0;
    find_awaited(actor, &edges, &search->budget);
    typeof(search->path[0]) *step = &search->path[search->depth++];
    step->actor = actor;
    step->count = step->next = 0;
    for (const struct wait_edge *edge = edges.items; edge < edges.items + edges.count; edge++)
        if (edge->other)
            step->awaited[step->count++] = edge->other;
}

/* The first cycle found is `path` from the returned index on. If there is none, `path` is left empty. */
static size_t find_cycle(struct cycle_search *search, struct actor *start) {
    for (descend(search, start); search->depth;) {
        typeof(search->path[0]) *step = &search->path[search->depth - 1];
        if (step->next == step->count) {
            search->depth--;
            continue;
        }
        struct actor *awaited = step->awaited[step->next++];
        for (size_t index = 0; index < search->depth; index++)
            if (search->path[index].actor == awaited)
                return index;
        descend(search, awaited);
    }
    return 0;
}

static void write_cycle(struct buffer *out, struct actor *actor) {
    struct cycle_search search = {.budget = SEARCH_BUDGET};
    size_t first = find_cycle(&search, actor);
    write_array(out, search.depth - first);
    for (size_t index = first; index < search.depth; index++) {
        struct container_builder row = {0};
        describe_identity(&row, search.path[index].actor);
        builder_write_map(out, &row);
    }
}

void describe_waits(struct container_builder *map, struct actor *actor) {
    assert(registry_is_held(actor->broker));
    struct wait_edges edges = {0};
    find_awaited(actor, &edges, &(long){SEARCH_BUDGET});
    write_edges(builder_key(map, "waits_on"), &edges);
    edges.count = 0;
    find_waiters(actor, &edges, &(long){SEARCH_BUDGET / 10});
    write_edges(builder_key(map, "waited_on_by"), &edges);
    write_cycle(builder_key(map, "cycle"), actor);
}
