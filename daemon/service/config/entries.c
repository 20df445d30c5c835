#include "daemon/service/config/entries.h"

#include "daemon/actor/name.h"
#include "proto/units.h"

enum { MAX_INSTANCES = 10000 };

static char *copy_provided_name(const struct config_field *field) {
    char *name = field_copy_name(field);
    if (!name)
        return NULL;
    field_check_unique(field, "provided name", name);
    return name;
}

static void provide_own_name(const struct config_field *field, struct config_entry *entry) {
    field_check_unique(field, "provided name", entry->name);
    char **names = config_allocate(field->loader, sizeof *names);
    if (!names)
        return;
    names[0] = entry->name;
    entry->provides = (struct text_list){names, 1};
}

static void read_after(const struct config_field *field, struct config_entry *entry) {
    if (!field_is_given(field))
        return;
    entry->after_line = field->span->position.line;
    entry->after_column = field->span->position.column;
    field_read_list(field, field_copy_text, &entry->after);
}

void config_read_entry(const struct config_field *field, const char *const *keys,
                       struct config_field *members, struct config_entry *entry) {
    static const char *const policies[] = {
        [RESTART_NEVER] = "never", [RESTART_ON_FAILURE] = "on_failure", [RESTART_ALWAYS] = "always", NULL};
    static const char *const starts[] = {[false] = "boot", [true] = "on_demand", NULL};
    static const struct quantity instance_count = {units_parse_count, 1, MAX_INSTANCES};

    const char *name = field_key_as_name(field, "entry");
    field_read_members(field, keys, members);
    *entry = (struct config_entry){.name = config_copy(field->loader, name), .origin = field->loader->path};
    entry->restart = field_choice(&members[ENTRY_RESTART], policies, RESTART_ON_FAILURE);
    entry->starts_on_demand = field_choice(&members[ENTRY_START], starts, false);
    uint64_t instances = 1;
    field_read_quantity(&members[ENTRY_INSTANCES], &instance_count, &instances);
    entry->instances = (unsigned)instances;
    if (members[ENTRY_PROVIDES].json)
        field_read_list(&members[ENTRY_PROVIDES], copy_provided_name, &entry->provides);
    else if (entry->name)
        provide_own_name(field, entry);
    read_after(&members[ENTRY_AFTER], entry);
}
