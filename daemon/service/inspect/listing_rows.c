#include "daemon/service/inspect/listing_rows.h"

#include "daemon/dispatch/registration.h"
#include "daemon/isolate/run.h"
#include "daemon/service/access/access.h"
#include "daemon/service/client.h"
#include "daemon/service/supervisor/entry.h"
#include "daemon/service/supervisor/supervisor.h"

/* A port may have 100,000 names, and then a row for each of them. */
enum { NAMES_THAT_SHOW_AN_ID = 32 };

/* The cursor stops at the highest hash, since 0 would mean the start again. */
static struct table_entry *step(struct table *table, uint64_t *cursor) {
    struct table_entry *entry = *cursor == UINT64_MAX ? NULL : table_seek(table, *cursor);
    if (entry)
        *cursor = entry->hash == UINT64_MAX ? UINT64_MAX : entry->hash + 1;
    return entry;
}

/* A port's id is a capability, so it is shown only to those who have it or could look it up. */
static struct cell port_id(struct walk *walk, struct port *port) {
    bool is_shown = walk->is_administrator || port->owner == walk->viewer;
    struct list *link = port->names.next;
    for (size_t tried = 0; !is_shown && link != &port->names && tried < NAMES_THAT_SHOW_AN_ID; tried++) {
        const struct name *name = container_of(link, struct name, port_link);
        is_shown = access_may_send(walk->viewer, name->text, name->size);
        link = link->next;
        walk->steps++;
    }
    return is_shown ? cell_number(port->id) : (struct cell){0};
}

/* Ports */

static const struct key port_keys[] = {
    {"id", KEY_NUMBER, false},       {"owner", KEY_NUMBER, false},
    {"owner_name", KEY_TEXT, false}, {"label", KEY_TEXT, false},
    {"names", KEY_TEXT, true},       {"queued", KEY_NUMBER, false},
    {"received", KEY_NUMBER, false}, {0},
};

static enum found step_ports(struct walk *walk, struct row *row) {
    struct port *port = port_map_next(&walk->viewer->broker->ports, &walk->cursor);
    if (!port || !port_is_ordinary(port))
        return port ? FOUND_OTHER : FOUND_END;
    struct cell id = port_id(walk, port);
    lock_scope(&port->owner->lock);
    *row = (struct row){
        .cells = {id,
                  cell_number(port->owner->identity.id),
                  cell_text(port->owner->name),
                  cell_text(port->label[0] ? port->label : NULL),
                  {0},
                  cell_number(port->queued),
                  cell_number(port->received)},
        .port = port,
    };
    return FOUND_ROW;
}

/* Its pools and topics, and then the names that it holds alone. */
static bool next_name(struct walk *walk, const struct row *row, struct item_place *place, struct cell *item) {
    (void)walk;
    struct port *port = row->port;
    place->link = place->link ? place->link->next : port->memberships.next;
    if (place->link == &port->memberships)
        *place = (struct item_place){port->names.next, .is_in_second_list = true};
    if (place->link == &port->names)
        return false;
    *item = cell_text(place->is_in_second_list
                          ? container_of(place->link, struct name, port_link)->text
                          : container_of(place->link, struct member, membership.port_link)->hub->name->text);
    return true;
}

const struct listing port_listing = {port_keys, step_ports, next_name};

/* Names */

static const struct key name_keys[] = {
    {"name", KEY_TEXT, false},
    {"kind", KEY_TEXT, false},
    {"ports", KEY_NUMBER, true},
    {"queued", KEY_NUMBER, false},
    {0},
};

static enum found step_names(struct walk *walk, struct row *row) {
    struct table_entry *entry = step(&walk->viewer->broker->names.table, &walk->cursor);
    if (!entry)
        return FOUND_END;
    struct name *name = container_of(entry, struct name, entry);
    struct port *port = relaxed_load(&name->port);
    if (!port)
        return FOUND_OTHER;
    struct hub *hub = name_hub(name);
    bool is_remote = !hub && actor_is_hub(port->owner);
    lock_scope(&port->owner->lock);
    *row = (struct row){
        .cells = {cell_text(name->text),
                  cell_text(is_remote ? "remote" : name_kinds[hub ? hub->kind : NAME_SINGLE]),
                  {0},
                  cell_number(port->queued)},
        .port = port,
        .name = name,
    };
    return FOUND_ROW;
}

static bool next_holder(struct walk *walk, const struct row *row, struct item_place *place,
                        struct cell *item) {
    struct port *port = row->port;
    if (!actor_is_hub(port->owner)) {
        if (place->link)
            return false;
        place->link = &port->names;
        bool may_look_up = access_may_send(walk->viewer, row->name->text, row->name->size);
        *item = may_look_up ? cell_number(port->id) : port_id(walk, port);
        return true;
    }
    struct list *members = &hub_of(port->owner)->members;
    place->link = place->link ? place->link->next : members->next;
    if (place->link == members)
        return false;
    *item = port_id(walk, container_of(place->link, struct member, hub_link)->port);
    return true;
}

const struct listing name_listing = {name_keys, step_names, next_holder};

/* Isolates and clients */

enum { ID, NAME, QUEUED, QUEUED_BYTES, RECEIVED, SENT, HANDLER_KEYS };
enum { GROUP = HANDLER_KEYS, RUNTIME, STATE, MEMORY, CPU_MS, PATH, CONFIGURED, RESTARTS, CAUSE };
enum { PID = HANDLER_KEYS, UID, TRANSPORT };

#define KEYS_OF_A_HANDLER                                                                         \
    [ID] = {"id", KEY_NUMBER, false}, [NAME] = {"name", KEY_TEXT, false},                         \
    [QUEUED] = {"queued", KEY_NUMBER, false}, [QUEUED_BYTES] = {"queued_bytes", KEY_SIZE, false}, \
    [RECEIVED] = {"received", KEY_NUMBER, false}, [SENT] = {"sent", KEY_NUMBER, false}

static const struct key isolate_keys[] = {
    KEYS_OF_A_HANDLER,
    [GROUP] = {"group", KEY_NUMBER, false},
    [RUNTIME] = {"runtime", KEY_TEXT, false},
    [STATE] = {"state", KEY_TEXT, false},
    [MEMORY] = {"memory", KEY_SIZE, false},
    [CPU_MS] = {"cpu_ms", KEY_MILLISECONDS, false},
    [PATH] = {"path", KEY_TEXT, false},
    [CONFIGURED] = {"configured", KEY_FLAG, false},
    [RESTARTS] = {"restarts", KEY_NUMBER, false},
    [CAUSE] = {"cause", KEY_TEXT, false},
    {0},
};

static const struct key client_keys[] = {
    KEYS_OF_A_HANDLER,
    [PID] = {"pid", KEY_NUMBER, false},
    [UID] = {"uid", KEY_NUMBER, false},
    [TRANSPORT] = {"transport", KEY_TEXT, false},
    {0},
};

static void read_handler(struct cell *cells, struct actor *actor) {
    cells[ID] = cell_number(actor->identity.id);
    cells[NAME] = cell_text(actor->name);
    cells[RECEIVED] = cell_number(relaxed_load(&actor->received));
    cells[SENT] = cell_number(relaxed_load(&actor->sent));
    lock_scope(&actor->lock);
    cells[QUEUED] = cell_number(actor->mailbox.queued);
    cells[QUEUED_BYTES] = cell_number(actor->mailbox.used);
}

static void read_supervision(struct cell *cells, const struct walk *walk, const char *path,
                             const struct instance *instance) {
    cells[PATH] = cell_text(path);
    cells[CONFIGURED] = cell_number(instance != NULL);
    cells[RESTARTS] = cell_number(instance ? instance->restarts : 0);
    cells[CAUSE] = cell_text(!instance                ? NULL
                             : walk->is_administrator ? instance->cause
                                                      : instance->public_cause);
}

static void read_isolate(struct cell *cells, const struct walk *walk, struct isolate *isolate) {
    const struct tree *tree = isolate->is_root ? isolate->tree : NULL;
    cells[GROUP] = cell_number(isolate->group);
    cells[RUNTIME] = cell_text(isolate->runtime->name);
    cells[MEMORY] = cell_number(relaxed_load(&isolate->memory));
    cells[CPU_MS] = cell_number(relaxed_load(&isolate->cpu_time) / MILLISECOND);
    cells[STATE] = cell_text(isolate_state(isolate));
    read_handler(cells, &isolate->actor);
    read_supervision(cells, walk, tree ? tree->path : NULL,
                     tree && tree->supervision ? instance_of(tree->supervision) : NULL);
}

static void read_absent_instance(struct cell *cells, const struct walk *walk,
                                 const struct instance *instance) {
    const struct config_isolate *spec = instance->entry->spec;
    cells[ID] = cells[GROUP] = (struct cell){0};
    cells[NAME] = cell_text(spec->name);
    cells[RUNTIME] = cell_text(launcher_for(walk->service->launchers, spec->path)->runtime_name);
    cells[STATE] = cell_text(instance_state_name(instance));
    cells[QUEUED] = cells[QUEUED_BYTES] = cells[RECEIVED] = cells[SENT] = cell_number(0);
    cells[MEMORY] = cells[CPU_MS] = cell_number(0);
    read_supervision(cells, walk, spec->path, instance);
}

/* Two tables, merged in the order of their hashes: the isolates, and the instances that have none now. */
static enum found step_isolates(struct walk *walk, struct row *row) {
    uint64_t past_isolate = walk->cursor;
    struct table_entry *isolate = step(&walk->viewer->broker->isolates, &past_isolate);
    struct table_entry *entry = step(&supervisor_roster(walk->service->supervisor)->instances, &walk->cursor);
    if (entry && (!isolate || entry->hash < isolate->hash)) {
        const struct instance *instance = container_of(entry, struct instance, listed);
        if (instance->supervision.root || instance->entry->is_retiring)
            return FOUND_OTHER;
        read_absent_instance(row->cells, walk, instance);
        return FOUND_ROW;
    }
    if (!isolate)
        return FOUND_END;
    walk->cursor = past_isolate;
    read_isolate(row->cells, walk, container_of(isolate, struct isolate, actor.entry));
    return FOUND_ROW;
}

const struct listing isolate_listing = {isolate_keys, step_isolates, NULL};

static enum found step_clients(struct walk *walk, struct row *row) {
    struct table_entry *entry = step(&walk->viewer->broker->clients, &walk->cursor);
    if (!entry)
        return FOUND_END;
    struct client *client = container_of(entry, struct client, actor.entry);
    read_handler(row->cells, &client->actor);
    row->cells[PID] = cell_number(client->actor.identity.pid);
    row->cells[UID] = cell_number(client->actor.identity.uid);
    row->cells[TRANSPORT] = cell_text(relaxed_load(&client->transport));
    return FOUND_ROW;
}

const struct listing client_listing = {client_keys, step_clients, NULL};
