#include "daemon/service/config/keys.h"

#include "daemon/actor/name.h"
#include "daemon/base/siphash.h"
#include "daemon/isolate/endpoint.h"
#include "daemon/service/config/cluster.h"
#include "daemon/service/config/entries.h"
#include "daemon/service/config/folders.h"
#include "daemon/service/config/programs.h"
#include "daemon/service/config/queues.h"
#include "daemon/service/config/rules.h"
#include "proto/reader.h"
#include "proto/socket_path.h"
#include "proto/units.h"

#include <stdlib.h>

static void read_setting(const struct config_field *field, const struct quantity *quantity, uint64_t *value) {
    if (field_is_given(field))
        field_check_unique(field, "setting", field->json->string);
    field_read_quantity(field, quantity, value);
}

static void read_socket(const struct config_field *field, struct config *config) {
    field_check_unique(field, "setting", "socket");
    char *path = field_copy_path(field);
    if (!path)
        return;
    struct fault cause;
    if (socket_address(&(struct sockaddr_un){0}, path, &cause))
        field_fail(field, "%s", cause.text);
    config->socket = path;
}

static void read_state(const struct config_field *field, struct config *config) {
    field_check_unique(field, "setting", "state");
    if (field_is_given(field))
        config->state = field_copy_path(field);
}

static void read_workers(const struct config_field *field, struct config *config) {
    enum { MAXIMUM, IDLE, KEY_COUNT };
    static const char *const keys[] = {"max", "idle", NULL};
    static const struct quantity idle = {units_parse_duration, 0, INT32_MAX};
    struct config_field members[KEY_COUNT];
    field_read_members(field, keys, members);
    read_setting(&members[MAXIMUM], &worker_count_quantity, &config->max_workers);
    read_setting(&members[IDLE], &idle, &config->worker_idle_ms);
}

static void read_limits(const struct config_field *field, struct limits *limits) {
    struct config_field members[LIMIT_COUNT];
    field_read_members(field, limit_keys, members);
    for (size_t index = 0; index < LIMIT_COUNT; index++) {
        uint64_t value = limits->all[index];
        read_setting(&members[index], &limit_quantities[index], &value);
        limits->all[index] = value;
    }
}

static char *copy_address(const struct config_field *field) {
    char *address = field_copy_text(field);
    struct fault cause;
    if (address && net_grant_check(address, &cause))
        field_fail(field, "%s", cause.text);
    return address;
}

static char *copy_store_name(const struct config_field *field, const struct config_entry *entry,
                             bool is_module) {
    char *name = field_copy_name(field);
    if (!name)
        return NULL;
    if (is_module)
        field_fail(field, "the grant store is for Lua scripts; a module cannot use it");
    else if (entry->instances > 1)
        field_fail(field,
                   "one isolate holds a store at a time, so an entry with several instances cannot have one");
    field_check_unique(field, "store", name);
    return name;
}

/* The grants are copied out of the configuration, since an isolate may outlive it. */
static struct grants *copy_grants(const struct config_field *field, const struct config_entry *entry,
                                  bool is_module) {
    enum { LISTEN, CONNECT, FILES, STORE, INSPECT, ADMIN, KEY_COUNT };
    static const char *const keys[] = {"listen", "connect", "files", "store", "inspect", "admin", NULL};
    struct config_field members[KEY_COUNT];
    struct grants grants = {0};
    field_read_members(field, keys, members);
    field_read_list(&members[LISTEN], copy_address, &grants.listen);
    field_read_list(&members[CONNECT], copy_address, &grants.connect);
    config_read_folders(&members[FILES], entry->path, &grants);
    grants.store = copy_store_name(&members[STORE], entry, is_module);
    field_read_flag(&members[INSPECT], &grants.inspect);
    field_read_flag(&members[ADMIN], &grants.admin);
    if (!field->json || field->loader->error)
        return NULL;
    struct grants *copy = grants_copy(&grants);
    if (!copy)
        field->loader->error = fault_no_memory(field->loader->fault);
    return copy;
}

/* Hashes the reader's next value. The hashes of a map's pairs are summed, so their order does not matter. */
static uint64_t message_digest(struct reader *reader) {
    static const uint64_t key[2];
    const uint8_t *start = reader->at;
    struct token token;
    reader_next(reader, &token);
    uint64_t result = siphash(key, start, (size_t)(reader->at - start));
    bool is_map = token.type == TOKEN_MAP;
    for (uint64_t left = token_children(&token); left; left -= 1 + is_map) {
        uint64_t pair[2] = {is_map ? message_digest(reader) : result};
        pair[1] = message_digest(reader);
        result = (is_map ? result : 0) + siphash(key, pair, sizeof pair);
    }
    return result;
}

static void read_message(const struct config_field *field, struct config_entry *entry) {
    if (!field_is_given(field) || cJSON_IsNull(field->json))
        return;
    struct fault cause;
    if (json_span_to_message(&entry->message, field->span, &cause)) {
        field_fail(field, "%s", cause.text);
        return;
    }
    struct reader reader = reader_of(entry->message.data, entry->message.size);
    entry->message_digest = message_digest(&reader);
}

/* The file's name chooses the runtime, as it does for `spawn`, so the key must agree with it. */
static char *copy_code_path(const struct config_field *entry, const struct config_field *script,
                            const struct config_field *module) {
    if (field_is_given(entry) && !script->json == !module->json)
        field_fail_key(entry, "an isolate takes either \"script\" or \"module\", and this has %s",
                       script->json ? "both" : "neither");
    char *path = field_copy_path(script->json ? script : module);
    const char *suffix = path ? strrchr(path, '.') : NULL;
    bool is_module = suffix && strcmp(suffix, ".so") == 0;
    if (path && script->json && is_module)
        field_fail(script, "a file that ends in .so is a module; write \"module\" for \"script\"");
    if (path && module->json && !is_module)
        field_fail(module, "a module's file ends in .so; for Lua, write \"script\" for \"module\"");
    return path;
}

static void read_isolate(const struct config_field *field, struct config_entry *entry) {
    enum { SCRIPT = ENTRY_KEY_COUNT, MODULE, MESSAGE, MEMORY, GRANTS, KEY_COUNT };
    static const char *const keys[] = {ENTRY_KEYS, "script", "module", "message", "memory", "grants", NULL};
    struct config_field members[KEY_COUNT];
    field_check_unique(field, "isolate", field->json->string);
    config_read_entry(field, keys, members, entry);
    entry->path = copy_code_path(field, &members[SCRIPT], &members[MODULE]);
    read_message(&members[MESSAGE], entry);
    field_read_quantity(&members[MEMORY], &limit_quantities[LIMIT_INDEX_isolate_memory], &entry->memory);
    entry->grants = copy_grants(&members[GRANTS], entry, members[MODULE].json != NULL);
}

static void read_isolates(const struct config_field *field, struct config *config) {
    config->entries = field_grow_array(field, config->entries, config->entry_count, sizeof *config->entries);
    for (struct config_field entry = field_first(field, cJSON_Object); field_is_given(&entry);
         field_advance(&entry))
        read_isolate(&entry, &config->entries[config->entry_count++]);
}

void config_read_keys(const struct config_field *root) {
    enum {
        SOCKET,
        STATE,
        WORKERS,
        LIMIT_VALUES,
        SCRIPT_PATH,
        QUEUES,
        ISOLATES,
        PROGRAMS,
        ACCESS,
        CLUSTER,
        KEY_COUNT
    };
    static const char *const keys[] = {"socket",   "state",    "workers", "limits",  "script_path", "queues",
                                       "isolates", "programs", "access",  "cluster", NULL};
    struct config *config = root->loader->config;
    struct config_field members[KEY_COUNT];
    field_read_members(root, keys, members);
    read_socket(&members[SOCKET], config);
    read_state(&members[STATE], config);
    read_workers(&members[WORKERS], config);
    read_limits(&members[LIMIT_VALUES], &config->limits);
    field_read_list(&members[SCRIPT_PATH], field_copy_path, &config->script_path);
    config_read_queues(&members[QUEUES], config);
    read_isolates(&members[ISOLATES], config);
    config_read_programs(&members[PROGRAMS], config);
    config_read_access(&members[ACCESS], config);
    config_read_cluster(&members[CLUSTER], &config->cluster);
}
