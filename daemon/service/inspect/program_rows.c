#include "daemon/service/inspect/program_rows.h"

#include "daemon/host/path.h"
#include "daemon/service/supervisor/programs.h"

enum { NAME, INSTANCE, STATE, PID, RESTARTS, QUEUED, PROVIDES, PATH, EXTERNAL, UID, CAUSE };

static const struct key program_keys[] = {
    [NAME] = {"name", KEY_TEXT, false},           [INSTANCE] = {"instance", KEY_NUMBER, false},
    [STATE] = {"state", KEY_TEXT, false},         [PID] = {"pid", KEY_NUMBER, false},
    [RESTARTS] = {"restarts", KEY_NUMBER, false}, [QUEUED] = {"queued", KEY_NUMBER, false},
    [PROVIDES] = {"provides", KEY_TEXT, true},    [PATH] = {"path", KEY_TEXT, false},
    [EXTERNAL] = {"external", KEY_FLAG, false},   [UID] = {"uid", KEY_NUMBER, false},
    [CAUSE] = {"cause", KEY_TEXT, false},         {0},
};

/* A queue's jobs are left out, since they are not all in memory. */
static uint64_t count_waiting(const struct supervisor_entry *entry) {
    uint64_t count = 0;
    for (size_t index = 0; index < entry->spec->provides.count; index++)
        if (entry->hubs[index] && !hub_is_queue(entry->hubs[index]))
            count += port_backlog(entry->hubs[index]->port);
    return count;
}

static void read_instance(struct cell *cells, const struct instance *instance, bool shows_secrets) {
    const struct supervisor_entry *entry = instance->entry;
    const struct config_entry *spec = entry->spec;
    uint32_t pid = program_pid(instance);
    cells[NAME] = cell_text(spec->name);
    cells[INSTANCE] = cell_number((uint64_t)(instance - entry->instances) + 1);
    cells[STATE] = cell_text(program_state_name(instance));
    cells[PID] = pid ? cell_number(pid) : (struct cell){0};
    cells[RESTARTS] = cell_number(instance->restarts);
    cells[QUEUED] = cell_number(count_waiting(entry));
    cells[PATH] = cell_text(spec->path && !shows_secrets ? path_file_name(spec->path) : spec->path);
    cells[EXTERNAL] = cell_number(spec->kind == CONFIG_EXTERNAL);
    cells[UID] = spec->kind == CONFIG_COMMAND ? cell_number(entry->supervisor->actor.identity.uid)
                 : spec->has_user             ? cell_number(spec->access.id)
                                              : (struct cell){0};
    cells[CAUSE] = cell_text(shows_secrets ? instance->cause : instance->public_cause);
}

static enum listing_result step_programs(struct listing_iterator *iterator, struct listing_row *row) {
    struct table_entry *next =
        listing_next_in_table(&iterator->service->supervisor->instances, &iterator->cursor);
    if (!next)
        return LISTING_END;
    const struct instance *instance = container_of(next, struct instance, id_entry);
    const struct supervisor_entry *entry = instance->entry;
    if (entry->spec->kind == CONFIG_ISOLATE || (entry->is_removed && !instance->run))
        return LISTING_SKIP;
    *row = (struct listing_row){.texts = &entry->spec->provides};
    read_instance(row->cells, instance, iterator->is_administrator);
    return LISTING_ROW;
}

static bool next_provided_name(struct listing_iterator *iterator, const struct listing_row *row,
                               struct item_position *position, struct cell *item) {
    (void)iterator;
    if (position->index == row->texts->count)
        return false;
    *item = cell_text(row->texts->items[position->index++]);
    return true;
}

const struct listing_ops program_listing = {program_keys, step_programs, next_provided_name, NULL};

static void put_cell(struct container_builder *map, const struct cell *cells, size_t key) {
    listing_write_cell(builder_key(map, program_keys[key].name), cells[key], program_keys[key].type);
}

static void put_texts(struct container_builder *map, const char *key, const struct text_list *texts) {
    struct buffer *out = builder_key(map, key);
    write_array(out, texts->count);
    for (size_t index = 0; index < texts->count; index++)
        write_text(out, texts->items[index]);
}

static void write_instance(struct buffer *out, const struct instance *instance, bool shows_secrets) {
    static const size_t keys[] = {INSTANCE, STATE, PID, RESTARTS, CAUSE};
    struct cell cells[ROW_MAX_KEYS];
    struct container_builder row = {0}, clients = {0};
    read_instance(cells, instance, shows_secrets);
    for (size_t index = 0; index < sizeof keys / sizeof *keys; index++)
        put_cell(&row, cells, keys[index]);
    if (instance->run)
        list_for_each (client, &instance->run->clients, struct client, program.link)
            if (clients.count < MAX_DESCRIBED)
                write_uint(builder_next(&clients), client->actor.identity.id);
    builder_write_array(builder_key(&row, "clients"), &clients);
    builder_write_map(out, &row);
}

/* The keys that an isolate has too are those of the first instance. Arguments may hold secrets. */
void describe_program(struct description *description, const struct supervisor_entry *entry) {
    static const size_t keys[] = {NAME, STATE, PID, RESTARTS, PATH, EXTERNAL, UID};
    struct container_builder *map = &description->map, instances = {0};
    struct cell cells[ROW_MAX_KEYS];
    read_instance(cells, &entry->instances[0], description->shows_secrets);
    write_nil(builder_key(map, "id"));
    write_text(builder_key(map, "kind"), "program");
    write_bool(builder_key(map, "configured"), true);
    for (size_t index = 0; index < sizeof keys / sizeof *keys; index++)
        put_cell(map, cells, keys[index]);
    listing_write_cell(builder_key(map, "last_error"), cells[CAUSE], KEY_TEXT);
    put_texts(map, "provides", &entry->spec->provides);
    if (description->shows_secrets && entry->spec->kind == CONFIG_COMMAND)
        put_texts(map, "command", &entry->spec->command);
    for (size_t index = 0; index < entry->spec->instances && index < MAX_DESCRIBED; index++)
        write_instance(builder_next(&instances), &entry->instances[index], description->shows_secrets);
    write_uint(builder_key(map, "instance_count"), entry->spec->instances);
    builder_write_array(builder_key(map, "instances"), &instances);
}
