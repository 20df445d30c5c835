#include "daemon/service/config/keys.h"

#include "daemon/actor/name.h"
#include "daemon/base/siphash.h"
#include "daemon/isolate/endpoint.h"
#include "daemon/service/config/cluster.h"
#include "daemon/service/config/folders.h"
#include "daemon/service/config/queues.h"
#include "proto/reader.h"
#include "proto/socket_path.h"
#include "proto/units.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>

enum { MAX_INSTANCES = 10000, MAX_RECORD_SIZE = 64 << 20 };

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

static char *copy_store_name(const struct config_field *field, const struct config_isolate *entry,
                             bool is_module) {
    char *name = field_copy_text(field);
    if (!name)
        return NULL;
    struct fault cause;
    if (name_check(name, strlen(name), &cause))
        field_fail(field, "%s", cause.text);
    else if (is_module)
        field_fail(field, "the grant store is for Lua scripts; a module cannot use it");
    else if (entry->instances > 1)
        field_fail(field,
                   "one isolate holds a store at a time, so an entry with several instances cannot have one");
    field_check_unique(field, "store", name);
    return name;
}

/* The grants are copied out of the configuration, since an isolate may outlive it. */
static struct grants *copy_grants(const struct config_field *field, const struct config_isolate *entry,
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

static void read_message(const struct config_field *field, struct config_isolate *entry) {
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
static char *copy_program(const struct config_field *entry, const struct config_field *script,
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

static char *copy_provided_name(const struct config_field *field) {
    char *name = field_copy_text(field);
    if (!name)
        return NULL;
    struct fault cause;
    if (name_check(name, strlen(name), &cause))
        field_fail(field, "%s", cause.text);
    field_check_unique(field, "provided name", name);
    return name;
}

static void provide_own_name(const struct config_field *field, struct config_isolate *entry) {
    field_check_unique(field, "provided name", entry->name);
    char **names = config_allocate(field->loader, sizeof *names);
    if (!names)
        return;
    names[0] = entry->name;
    entry->provides = (struct text_list){names, 1};
}

static void read_after(const struct config_field *field, struct config_isolate *entry) {
    if (!field_is_given(field))
        return;
    entry->after_line = field->span->position.line;
    entry->after_column = field->span->position.column;
    field_read_list(field, field_copy_text, &entry->after);
}

static void read_isolate(const struct config_field *field, struct config_isolate *entry) {
    enum { SCRIPT, MODULE, MESSAGE, RESTART, START, INSTANCES, PROVIDES, MEMORY, GRANTS, AFTER, KEY_COUNT };
    static const char *const keys[] = {"script",   "module", "message", "restart", "start", "instances",
                                       "provides", "memory", "grants",  "after",   NULL};
    static const char *const policies[] = {
        [RESTART_NEVER] = "never", [RESTART_ON_FAILURE] = "on_failure", [RESTART_ALWAYS] = "always", NULL};
    static const char *const starts[] = {[false] = "boot", [true] = "on_demand", NULL};
    static const struct quantity instance_count = {units_parse_count, 1, MAX_INSTANCES};

    const char *name = field->json->string;
    struct fault cause;
    if (name_check(name, strlen(name), &cause))
        field_fail_key(field, "%s", cause.text);
    field_check_unique(field, "isolate", name);
    struct config_field members[KEY_COUNT];
    field_read_members(field, keys, members);
    *entry = (struct config_isolate){.name = config_copy(field->loader, name), .origin = field->loader->path};
    entry->path = copy_program(field, &members[SCRIPT], &members[MODULE]);
    read_message(&members[MESSAGE], entry);
    entry->restart = field_choice(&members[RESTART], policies, RESTART_ON_FAILURE);
    entry->starts_on_demand = field_choice(&members[START], starts, false);
    uint64_t instances = 1;
    field_read_quantity(&members[INSTANCES], &instance_count, &instances);
    entry->instances = (unsigned)instances;
    if (members[PROVIDES].json)
        field_read_list(&members[PROVIDES], copy_provided_name, &entry->provides);
    else if (entry->name)
        provide_own_name(field, entry);
    field_read_quantity(&members[MEMORY], &limit_quantities[LIMIT_INDEX_isolate_memory], &entry->memory);
    entry->grants = copy_grants(&members[GRANTS], entry, members[MODULE].json != NULL);
    read_after(&members[AFTER], entry);
}

static void read_isolates(const struct config_field *field, struct config *config) {
    config->isolates =
        field_grow_array(field, config->isolates, config->isolate_count, sizeof *config->isolates);
    for (struct config_field entry = field_first(field, cJSON_Object); field_is_given(&entry);
         field_advance(&entry))
        read_isolate(&entry, &config->isolates[config->isolate_count++]);
}

/* Looks up a user or a group. Returns 0, ENOENT if there is none, or the errno of a failed lookup. */
static int find_user_or_group(const char *name, bool is_group, uint32_t *id) {
    scoped_buffer record = {0};
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    int error = ERANGE;
    for (size_t size = 4096; error == ERANGE && size <= MAX_RECORD_SIZE; size *= 4)
        error = !buffer_reserve(&record, size) ? ENOMEM
                : is_group ? getgrnam_r(name, &group, (char *)record.data, size, &found_group)
                           : getpwnam_r(name, &user, (char *)record.data, size, &found_user);
    if (!found_user && !found_group)
        return error ? error : ENOENT;
    *id = found_group ? found_group->gr_gid : found_user->pw_uid;
    return 0;
}

/* Returns whether the rule's user or group exists. A user who was deleted, or whose directory server is down,
 * must not keep the daemon from starting. Rules only grant, so leaving one out is safe. But a reload would
 * take names from connected clients for good, so it fails unless the user is known to be gone. */
static bool read_user_or_group(const struct config_field *field, struct config_rule *rule) {
    static const struct quantity id_range = {units_parse_count, 0, UINT32_MAX - 1};
    if (!field_is_given(field))
        return false;
    const char *kind = field->json->string, *name = cJSON_IsNumber(field->json) ? "0" : field_text(field);
    if (!name)
        return false;
    if (!name[strspn(name, "0123456789")]) {
        uint64_t id = 0;
        field_read_quantity(field, &id_range, &id);
        rule->id = (uint32_t)id;
        return true;
    }
    int error = errno = find_user_or_group(name, rule->is_for_group, &rule->id);
    if (error == ENOENT)
        field_warn(field,
                   "there is no %s \"%.80s\", so this rule grants nothing; remove the rule, or create the %s "
                   "and reload",
                   kind, name, kind);
    else if (error == ENOMEM || error == EMFILE || error == ENFILE ||
             (error && field->loader->phase == CONFIG_AT_RELOAD))
        field_fail(field, "cannot look up the %s \"%.80s\": %m", kind, name);
    else if (error)
        field_warn(
            field,
            "cannot look up the %s \"%.80s\": %m; this rule grants nothing until a reload finds the %s", kind,
            name, kind);
    return !error;
}

/* Returns whether the rule's user or group exists. The whole rule is checked either way. */
static bool read_rule(const struct config_field *field, struct config_rule *rule) {
    enum { USER, GROUP, SEND, OWN, SUBSCRIBE, INSPECT, ADMIN, KEY_COUNT };
    static const char *const keys[] = {"user", "group", "send", "own", "subscribe", "inspect", "admin", NULL};
    struct config_field members[KEY_COUNT];
    field_read_members(field, keys, members);
    *rule = (struct config_rule){.is_for_group = members[GROUP].json != NULL};
    if (!members[USER].json == !members[GROUP].json)
        field_fail(field, "a rule takes either \"user\" or \"group\", and this has %s",
                   rule->is_for_group ? "both" : "neither");
    bool exists = read_user_or_group(&members[rule->is_for_group ? GROUP : USER], rule);
    field_read_list(&members[SEND], field_copy_address_pattern, &rule->send);
    field_read_list(&members[OWN], field_copy_pattern, &rule->own);
    field_read_list(&members[SUBSCRIBE], field_copy_pattern, &rule->subscribe);
    field_read_flag(&members[INSPECT], &rule->inspect);
    field_read_flag(&members[ADMIN], &rule->admin);
    return exists;
}

static void read_access(const struct config_field *field, struct config *config) {
    config->rules = field_grow_array(field, config->rules, config->rule_count, sizeof *config->rules);
    for (struct config_field rule = field_first(field, cJSON_Array); field_is_given(&rule);
         field_advance(&rule))
        if (read_rule(&rule, &config->rules[config->rule_count]))
            config->rule_count++;
}

void config_read_keys(const struct config_field *root) {
    enum { SOCKET, STATE, WORKERS, LIMIT_VALUES, SCRIPT_PATH, QUEUES, ISOLATES, ACCESS, CLUSTER, KEY_COUNT };
    static const char *const keys[] = {"socket", "state",    "workers", "limits",  "script_path",
                                       "queues", "isolates", "access",  "cluster", NULL};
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
    read_access(&members[ACCESS], config);
    config_read_cluster(&members[CLUSTER], &config->cluster);
}
