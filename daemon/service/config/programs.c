#include "daemon/service/config/programs.h"

#include "daemon/service/config/entries.h"
#include "daemon/service/config/rules.h"

/* Returns a new list of the items of both. NULL follows its last item. */
static struct text_list join_lists(struct config_loader *loader, const struct text_list *first,
                                   const struct text_list *second) {
    size_t count = first->count + second->count;
    char **items = config_allocate(loader, (count + 1) * sizeof *items);
    for (size_t index = 0; items && index < count; index++)
        items[index] = index < first->count ? first->items[index] : second->items[index - first->count];
    return (struct text_list){items, items ? count : 0};
}

/* An argument may be empty. A first word without a slash is left for the search in $PATH. */
static char *copy_word(const struct config_field *field) {
    const char *text = cJSON_GetStringValue(field->json);
    if (field->index && text && !*text && !field->span->has_nul)
        return config_copy(field->loader, "");
    return !field->index && text && strchr(text, '/') ? field_copy_path(field) : field_copy_text(field);
}

static void read_command(const struct config_field *field, struct config_entry *entry) {
    if (!field_is_given(field))
        return;
    if (!cJSON_IsArray(field->json))
        field_fail_type(field, "a list of a file and its arguments, such as [\"/bin/server\", \"--fast\"]");
    struct text_list words = {0};
    field_read_list(field, copy_word, &words);
    if (!words.count)
        field_fail(field, "this list cannot be empty; it begins with the file to run");
    entry->command = join_lists(field->loader, &words, &(struct text_list){0});
    entry->folder = config_copy(field->loader, entry->origin);
    if (!entry->command.items || !entry->folder)
        return;
    entry->path = entry->command.items[0];
    char *slash = strrchr(entry->folder, '/');
    slash[slash == entry->folder] = '\0';
}

static void refuse_keys_of_commands(const struct config_field *members) {
    for (size_t key = ENTRY_RESTART; key < ENTRY_KEY_COUNT; key++)
        if (field_is_given(&members[key]))
            field_fail_key(&members[key],
                           "the daemon does not start a program that has \"external_user\", so "
                           "this key has no meaning; remove it");
}

static void read_program(const struct config_field *field, struct config_entry *entry) {
    enum { COMMAND = ENTRY_KEY_COUNT, EXTERNAL_USER, ACCESS, KEY_COUNT };
    static const char *const keys[] = {ENTRY_KEYS, "command", "external_user", "access", NULL};
    struct config_field members[KEY_COUNT];
    config_read_entry(field, keys, members, entry);
    entry->kind = members[COMMAND].json ? CONFIG_COMMAND : CONFIG_EXTERNAL;
    if (!members[COMMAND].json == !members[EXTERNAL_USER].json)
        field_fail_key(field, "a program takes either \"command\" or \"external_user\", and this has %s",
                       members[COMMAND].json ? "both" : "neither");
    if (entry->kind == CONFIG_EXTERNAL)
        refuse_keys_of_commands(members);
    read_command(&members[COMMAND], entry);
    entry->has_user = config_read_external_user(&members[EXTERNAL_USER], &entry->access);
    config_read_rights(&members[ACCESS], &entry->access);
    entry->access.own = join_lists(field->loader, &entry->provides, &entry->access.own);
}

void config_read_programs(const struct config_field *field, struct config *config) {
    config->entries = field_grow_array(field, config->entries, config->entry_count, sizeof *config->entries);
    config->rules = field_grow_array(field, config->rules, config->rule_count, sizeof *config->rules);
    for (struct config_field program = field_first(field, cJSON_Object); field_is_given(&program);
         field_advance(&program)) {
        struct config_entry *entry = &config->entries[config->entry_count++];
        config->program_count++;
        read_program(&program, entry);
        if (entry->has_user) {
            config->rules[config->rule_count++] = entry->access;
            config->external_rule_count++;
        }
    }
}
