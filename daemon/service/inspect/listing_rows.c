/* The rows of the listings of ports, names, isolates and clients. A row holds only what its viewer may see.
 * Filters and sort orders read nothing but these cells, so they cannot reveal more than the rows do. */
#include "daemon/dispatch/registration.h"
#include "daemon/host/path.h"
#include "daemon/isolate/run.h"
#include "daemon/service/access/access.h"
#include "daemon/service/inspect/listing.h"
#include "daemon/service/inspect/queue_rows.h"
#include "daemon/service/supervisor/entry.h"

/* Bounds port_id_cell, since a port may have 100,000 names, and a row in `names` for each. */
enum { MAX_NAMES_CHECKED = 32 };

/* A port's id is a capability, so it is shown only to a viewer who has it already or could look it up. */
static struct cell port_id_cell(struct listing_iterator *iterator, struct port *port) {
    bool is_shown = iterator->is_administrator || port->owner == iterator->viewer;
    struct list *link = port->names.next;
    for (size_t tried = 0; !is_shown && link != &port->names && tried < MAX_NAMES_CHECKED; tried++) {
        const struct name *name = container_of(link, struct name, port_link);
        is_shown = access_may_send(iterator->viewer, name->text, name->size);
        link = link->next;
        iterator->steps++;
    }
    return is_shown ? cell_number(port->id) : (struct cell){0};
}

static struct cell method_count_cell(const struct port *port) {
    const struct interface *interface = relaxed_load(&port->interface);
    return interface ? cell_number(interface->method_count) : (struct cell){0};
}

static const struct key port_keys[] = {
    {"id", KEY_NUMBER, false},       {"owner", KEY_NUMBER, false},   {"owner_name", KEY_TEXT, false},
    {"label", KEY_TEXT, false},      {"names", KEY_TEXT, true},      {"queued", KEY_NUMBER, false},
    {"received", KEY_NUMBER, false}, {"methods", KEY_NUMBER, false}, {0},
};

static enum listing_result step_ports(struct listing_iterator *iterator, struct listing_row *row) {
    struct port *port = port_map_next(&iterator->viewer->broker->ports, &iterator->cursor);
    if (!port || !port_is_ordinary(port))
        return port ? LISTING_SKIP : LISTING_END;
    struct cell id = port_id_cell(iterator, port);
    lock_scope(&port->owner->lock);
    *row = (struct listing_row){
        .cells = {id,
                  cell_number(port->owner->identity.id),
                  cell_text(port->owner->name),
                  cell_text(port->label[0] ? port->label : NULL),
                  {0},
                  cell_number(port->queued),
                  cell_number(port->received),
                  method_count_cell(port)},
        .port = port,
    };
    return LISTING_ROW;
}

/* Gives the port's pools and topics, and then the names that it holds alone. */
static bool next_name(struct listing_iterator *iterator, const struct listing_row *row,
                      struct item_position *position, struct cell *item) {
    (void)iterator;
    struct port *port = row->port;
    position->link = position->link ? position->link->next : port->memberships.next;
    if (position->link == &port->memberships)
        *position = (struct item_position){port->names.next, .is_in_second_list = true};
    if (position->link == &port->names)
        return false;
    *item =
        cell_text(position->is_in_second_list
                      ? container_of(position->link, struct name, port_link)->text
                      : container_of(position->link, struct member, membership.port_link)->hub->name->text);
    return true;
}

const struct listing_ops port_listing = {port_keys, step_ports, next_name, NULL};

static const struct key name_keys[] = {
    {"name", KEY_TEXT, false},     {"kind", KEY_TEXT, false},      {"ports", KEY_NUMBER, true},
    {"queued", KEY_NUMBER, false}, {"methods", KEY_NUMBER, false}, {0},
};

static enum listing_result step_names(struct listing_iterator *iterator, struct listing_row *row) {
    struct table_entry *entry =
        listing_next_in_table(&iterator->viewer->broker->names.table, &iterator->cursor);
    if (!entry)
        return LISTING_END;
    struct name *name = container_of(entry, struct name, entry);
    struct port *port = relaxed_load(&name->port);
    if (!port)
        return LISTING_SKIP;
    struct hub *hub = name_hub(name);
    bool is_remote = !hub && actor_is_hub(port->owner);
    struct queue *queue = actor_as_queue(port->owner);
    *row = (struct listing_row){
        .cells = {cell_text(name->text),
                  cell_text(is_remote ? "remote" : hub_kind_name(hub)),
                  {0},
                  queue ? queue_waiting_cell(queue) : cell_number(port_backlog(port)),
                  method_count_cell(port)},
        .port = port,
        .name = name,
    };
    return LISTING_ROW;
}

static bool next_holder(struct listing_iterator *iterator, const struct listing_row *row,
                        struct item_position *position, struct cell *item) {
    struct port *port = row->port;
    if (!actor_is_hub(port->owner)) {
        if (position->link)
            return false;
        position->link = &port->names;
        bool may_look_up = access_may_send(iterator->viewer, row->name->text, row->name->size);
        *item = may_look_up ? cell_number(port->id) : port_id_cell(iterator, port);
        return true;
    }
    struct list *members = &hub_of(port->owner)->members;
    position->link = position->link ? position->link->next : members->next;
    if (position->link == members)
        return false;
    *item = port_id_cell(iterator, container_of(position->link, struct member, hub_link)->port);
    return true;
}

const struct listing_ops name_listing = {name_keys, step_names, next_holder, NULL};

enum { ID, NAME, QUEUED, QUEUED_BYTES, RECEIVED, SENT, ACTOR_KEY_COUNT };
enum { GROUP = ACTOR_KEY_COUNT, RUNTIME, STATE, MEMORY, CPU_MS, PATH, CONFIGURED, RESTARTS, CAUSE };
enum { PID = ACTOR_KEY_COUNT, UID, TRANSPORT };

#define ACTOR_KEYS                                                                                \
    [ID] = {"id", KEY_NUMBER, false}, [NAME] = {"name", KEY_TEXT, false},                         \
    [QUEUED] = {"queued", KEY_NUMBER, false}, [QUEUED_BYTES] = {"queued_bytes", KEY_SIZE, false}, \
    [RECEIVED] = {"received", KEY_NUMBER, false}, [SENT] = {"sent", KEY_NUMBER, false}

static const struct key isolate_keys[] = {
    ACTOR_KEYS,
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
    ACTOR_KEYS,
    [PID] = {"pid", KEY_NUMBER, false},
    [UID] = {"uid", KEY_NUMBER, false},
    [TRANSPORT] = {"transport", KEY_TEXT, false},
    {0},
};

static void read_actor(struct cell *cells, struct actor *actor) {
    cells[ID] = cell_number(actor->identity.id);
    cells[NAME] = cell_text(actor->name);
    cells[RECEIVED] = cell_number(relaxed_load(&actor->received));
    cells[SENT] = cell_number(relaxed_load(&actor->sent));
    lock_scope(&actor->lock);
    cells[QUEUED] = cell_number(actor->mailbox.queued);
    cells[QUEUED_BYTES] = cell_number(actor->mailbox.used);
}

static void read_supervision(struct cell *cells, const struct listing_iterator *iterator, const char *path,
                             const struct instance *instance) {
    cells[PATH] = cell_text(path && !iterator->is_administrator ? path_file_name(path) : path);
    cells[CONFIGURED] = cell_number(instance != NULL);
    cells[RESTARTS] = cell_number(instance ? instance->restarts : 0);
    cells[CAUSE] = cell_text(!instance                    ? NULL
                             : iterator->is_administrator ? instance->cause
                                                          : instance->public_cause);
}

static void read_isolate(struct cell *cells, const struct listing_iterator *iterator,
                         struct isolate *isolate) {
    const struct tree *tree = isolate->is_root ? isolate->tree : NULL;
    cells[GROUP] = cell_number(isolate->group);
    cells[RUNTIME] = cell_text(isolate->runtime->name);
    cells[MEMORY] = cell_number(relaxed_load(&isolate->memory));
    cells[CPU_MS] = cell_number(relaxed_load(&isolate->cpu_time) / MILLISECOND);
    cells[STATE] = cell_text(isolate_state(isolate));
    read_actor(cells, &isolate->actor);
    read_supervision(cells, iterator, tree ? tree->path : NULL, isolate_instance(isolate));
}

static void read_absent_instance(struct cell *cells, const struct listing_iterator *iterator,
                                 const struct instance *instance) {
    const struct config_entry *spec = instance->entry->spec;
    cells[ID] = cells[GROUP] = (struct cell){0};
    cells[NAME] = cell_text(spec->name);
    cells[RUNTIME] = cell_text(launcher_for(iterator->service->launchers, spec->path)->runtime_name);
    cells[STATE] = cell_text(instance_state_name(instance));
    cells[QUEUED] = cells[QUEUED_BYTES] = cells[RECEIVED] = cells[SENT] = cell_number(0);
    cells[MEMORY] = cells[CPU_MS] = cell_number(0);
    read_supervision(cells, iterator, spec->path, instance);
}

/* Merges two tables in hash order: the isolates, and the instances that have no isolate just now. */
static enum listing_result step_isolates(struct listing_iterator *iterator, struct listing_row *row) {
    uint64_t past_isolate = iterator->cursor;
    struct table_entry *isolate = listing_next_in_table(&iterator->viewer->broker->isolates, &past_isolate);
    struct table_entry *entry =
        listing_next_in_table(&iterator->service->supervisor->instances, &iterator->cursor);
    if (entry && (!isolate || entry->hash < isolate->hash)) {
        const struct instance *instance = container_of(entry, struct instance, id_entry);
        if (instance->supervision.root || instance->entry->is_removed ||
            instance->entry->spec->kind != CONFIG_ISOLATE)
            return LISTING_SKIP;
        read_absent_instance(row->cells, iterator, instance);
        return LISTING_ROW;
    }
    if (!isolate)
        return LISTING_END;
    iterator->cursor = past_isolate;
    read_isolate(row->cells, iterator, container_of(isolate, struct isolate, actor.entry));
    return LISTING_ROW;
}

const struct listing_ops isolate_listing = {isolate_keys, step_isolates, NULL, NULL};

static enum listing_result step_clients(struct listing_iterator *iterator, struct listing_row *row) {
    struct table_entry *entry = listing_next_in_table(&iterator->viewer->broker->clients, &iterator->cursor);
    if (!entry)
        return LISTING_END;
    struct client *client = container_of(entry, struct client, actor.entry);
    read_actor(row->cells, &client->actor);
    row->cells[PID] = cell_number(client->actor.identity.pid);
    row->cells[UID] = cell_number(client->actor.identity.uid);
    row->cells[TRANSPORT] = cell_text(relaxed_load(&client->transport));
    return LISTING_ROW;
}

const struct listing_ops client_listing = {client_keys, step_clients, NULL, NULL};
