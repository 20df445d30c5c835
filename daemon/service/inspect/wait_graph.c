#include "daemon/service/inspect/wait_graph.h"

#include "daemon/actor/broker.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/call.h"
#include "daemon/dispatch/member.h"

enum { MOST_WAITS = 20, MOST_LOOKED_AT = 256, LONGEST_CYCLE = 64, SEARCH_BUDGET = 100000 };

struct wait {
    struct actor *other; /* NULL for a name that nobody holds, or a child */
    const char *why;
    char name[NAME_LIMIT + 1]; /* that was addressed */
    size_t count;
};

struct waits {
    struct wait rows[MOST_WAITS];
    size_t count;
};

static void note(struct waits *waits, struct actor *other, const char *why, const char *name) {
    struct wait *wait = waits->rows;
    while (wait < waits->rows + waits->count &&
           !(wait->other == other && wait->why == why && strcmp(wait->name, name) == 0))
        wait++;
    if (wait == waits->rows + MOST_WAITS)
        return;
    if (wait == waits->rows + waits->count) {
        waits->count++;
        *wait = (struct wait){.other = other, .why = why};
        memcpy(wait->name, name, strlen(name) + 1);
    }
    wait->count++;
}

static const char for_answer[] = "answer", for_room[] = "room", for_name[] = "name", for_child[] = "child";

/* With the owner's lock held: each call that is queued at the port, or that it has taken and not answered. */
typedef bool call_visitor(struct request *call, void *context);

static bool visit_listed(struct list *calls, call_visitor *visit, void *context, long *budget) {
    for (struct list *link = calls->next; link != calls && (*budget)-- > 0; link = link->next)
        if (visit(container_of(link, struct request, link), context))
            return true;
    return false;
}

static bool visit_calls(struct port *port, call_visitor *visit, void *context, long *budget) {
    for (struct message *message = port->first; message && (*budget)-- > 0; message = message->next_for_port)
        if (message->call && visit(message->call, context))
            return true;
    return visit_listed(&port->calls, visit, context, budget);
}

static bool is_the_call(struct request *call, void *wanted) {
    return call == wanted;
}

/* A call to a hub waits on the member that has it; or while it has none, on the only one there is. */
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
        if (visit_listed(&member->owner->calls, is_the_call, call, budget) ||
            visit_calls(member, is_the_call, call, budget))
            return member->owner;
    }
    return port->owner;
}

static void find_awaited(struct actor *actor, struct waits *waits, long *budget) {
    struct actor *full = relaxed_load(&actor->blocked_on);
    if (full && actor_is_hub(full) && hub_only_receiver(full))
        note(waits, hub_only_receiver(full), for_room, full->name);
    else if (full)
        note(waits, full, for_room, "");

    struct request *requests[MOST_LOOKED_AT];
    size_t count = 0;
    lock_acquire(&actor->lock);
    for (struct list *link = actor->requests.next;
         link != &actor->requests && count < MOST_LOOKED_AT && (*budget)-- > 0; link = link->next) {
        struct request *request = container_of(link, struct request, mail.link);
        if (request->kind == REQUEST_CALL || request->kind == REQUEST_LOOKUP || request->kind == REQUEST_RUN)
            requests[count++] = request_retain(request);
    }
    lock_release(&actor->lock);
    for (struct request **each = requests; each < requests + count; each++) {
        if ((*each)->kind == REQUEST_CALL)
            note(waits, find_callee(*each, budget), for_answer, (*each)->name);
        else
            note(waits, NULL, (*each)->kind == REQUEST_LOOKUP ? for_name : for_child, (*each)->name);
        request_release(*each);
    }
}

/* A call that has not ended has a caller that has not retired, which the registry then keeps. */
static bool note_caller(struct request *call, void *waits) {
    if (!request_has_ended(call) && !actor_is_closed(call->owner))
        note(waits, call->owner, for_answer, call->name);
    return false;
}

static void note_line(struct actor *actor, struct waits *waits, long *budget) {
    struct list *line = &actor->mailbox.blocked;
    for (struct list *link = line->next; link != line && (*budget)-- > 0; link = link->next) {
        struct blocked_send *blocked = container_of(link, struct blocked_send, mail.link);
        if (!actor_is_closed(blocked->sender))
            note(waits, blocked->sender, for_room, blocked->name);
    }
}

static void find_waiters(struct actor *actor, struct waits *waits, long *budget) {
    lock_acquire(&actor->lock);
    visit_listed(&actor->calls, note_caller, waits, budget);
    note_line(actor, waits, budget);
    lock_release(&actor->lock);
    for (struct list *at = actor->ports.previous; at != &actor->ports && (*budget)-- > 0; at = at->previous) {
        struct port *port = container_of(at, struct port, owner_link);
        lock_acquire(&actor->lock);
        visit_calls(port, note_caller, waits, budget);
        lock_release(&actor->lock);
        for (struct list *link = port->memberships.next; link != &port->memberships && (*budget)-- > 0;
             link = link->next) {
            struct hub *hub = container_of(link, struct member, membership.port_link)->hub;
            lock_scope(&hub->actor.lock);
            visit_calls(hub->port, note_caller, waits, budget);
            note_line(&hub->actor, waits, budget);
        }
    }
}

void tally_actor(struct tally *map, const struct actor *actor) {
    if (actor && !actor_is_hub(actor))
        write_uint(tally_key(map, "id"), actor->identity.id);
    else
        write_nil(tally_key(map, "id"));
    write_text(tally_key(map, "kind"), actor ? actor_kind(actor) : NULL);
    write_text(tally_key(map, "name"), actor ? actor->name : NULL);
}

static void write_waits(struct buffer *out, const struct waits *waits) {
    write_array(out, waits->count);
    for (const struct wait *wait = waits->rows; wait < waits->rows + waits->count; wait++) {
        struct tally row = {0};
        tally_actor(&row, wait->other);
        write_text(tally_key(&row, "for"), wait->why);
        write_text(tally_key(&row, "to"), wait->name[0] ? wait->name : NULL);
        write_uint(tally_key(&row, "count"), wait->count);
        write_tallied_map(out, &row);
    }
}

/* Depth first. `path` ends with the actor in hand, and `next` is which of each one's waits comes next. */
struct search {
    struct {
        struct actor *actor, *awaited[MOST_WAITS];
        size_t count, next;
    } path[LONGEST_CYCLE];
    size_t depth;
    struct actor *done[MOST_LOOKED_AT];
    size_t done_count;
    long budget;
};

static void descend(struct search *search, struct actor *actor) {
    for (size_t index = 0; index < search->done_count; index++)
        if (search->done[index] == actor)
            return;
    if (search->depth == LONGEST_CYCLE || search->done_count == MOST_LOOKED_AT)
        return;
    search->done[search->done_count++] = actor;
    struct waits waits;
    waits.count = 0;
    find_awaited(actor, &waits, &search->budget);
    typeof(search->path[0]) *step = &search->path[search->depth++];
    step->actor = actor;
    step->count = step->next = 0;
    for (const struct wait *wait = waits.rows; wait < waits.rows + waits.count; wait++)
        if (wait->other)
            step->awaited[step->count++] = wait->other;
}

/* Where in the path the first cycle starts, which then runs to its end; or the path is left empty. */
static size_t find_cycle(struct search *search, struct actor *start) {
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
    struct search search = {.budget = SEARCH_BUDGET};
    size_t first = find_cycle(&search, actor);
    write_array(out, search.depth - first);
    for (size_t index = first; index < search.depth; index++) {
        struct tally row = {0};
        tally_actor(&row, search.path[index].actor);
        write_tallied_map(out, &row);
    }
}

void tally_waits(struct tally *map, struct actor *actor) {
    struct waits waits = {0};
    find_awaited(actor, &waits, &(long){SEARCH_BUDGET});
    write_waits(tally_key(map, "waits_on"), &waits);
    waits.count = 0;
    find_waiters(actor, &waits, &(long){SEARCH_BUDGET / 10});
    write_waits(tally_key(map, "waited_on_by"), &waits);
    write_cycle(tally_key(map, "cycle"), actor);
}
