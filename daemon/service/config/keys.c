#include "daemon/service/config/keys.h"

#include "daemon/actor/name.h"
#include "daemon/base/siphash.h"
#include "daemon/isolate/endpoint.h"
#include "daemon/service/config/cluster.h"
#include "daemon/service/config/folders.h"
#include "proto/reader.h"
#include "proto/socket_path.h"
#include "proto/units.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>

enum { MOST_INSTANCES = 10000, LARGEST_ACCOUNT_RECORD = 64 << 20 };

static void read_setting(const struct node *node, const struct quantity *quantity, uint64_t *value) {
    if (node_is_given(node))
        node_claim(node, "setting", node->value->string);
    node_read_quantity(node, quantity, value);
}

static void read_socket(const struct node *node, struct config *config) {
    node_claim(node, "setting", "socket");
    char *path = node_copy_path(node);
    if (!path)
        return;
    struct fault cause;
    if (socket_address(&(struct sockaddr_un){0}, path, &cause))
        node_fail(node, "%s", cause.text);
    config->socket = path;
}

static void read_workers(const struct node *node, struct config *config) {
    enum { MAXIMUM, IDLE, KEY_COUNT };
    static const char *const keys[] = {"max", "idle", NULL};
    static const struct quantity idle = {units_parse_duration, 0, INT32_MAX};
    struct node members[KEY_COUNT];
    node_read_members(node, keys, members);
    read_setting(&members[MAXIMUM], &worker_count_quantity, &config->max_workers);
    read_setting(&members[IDLE], &idle, &config->worker_idle_ms);
}

static void read_limits(const struct node *node, struct limits *limits) {
    struct node members[LIMIT_COUNT];
    node_read_members(node, limit_keys, members);
    for (size_t index = 0; index < LIMIT_COUNT; index++) {
        uint64_t value = limits->all[index];
        read_setting(&members[index], &limit_quantities[index], &value);
        limits->all[index] = value;
    }
}

/* Makes room for as many more entries as `node` has elements, or leaves an error. */
static void *extend(const struct node *node, void *entries, size_t count, size_t entry_size) {
    if (!node_is_given(node) || !node->value->child)
        return entries;
    void *extended = realloc(entries, (count + (size_t)cJSON_GetArraySize(node->value)) * entry_size);
    if (!extended)
        node->loader->error = fault_no_memory(node->loader->fault);
    return extended ? extended : entries;
}

static char *copy_address(const struct node *node) {
    char *address = node_copy_text(node);
    struct fault cause;
    if (address && net_grant_check(address, &cause))
        node_fail(node, "%s", cause.text);
    return address;
}

/* A copy, since an isolate may outlive the configuration. */
static struct grants *copy_grants(const struct node *node, const char *script) {
    enum { LISTEN, CONNECT, FILES, INSPECT, ADMIN, KEY_COUNT };
    static const char *const keys[] = {"listen", "connect", "files", "inspect", "admin", NULL};
    struct node members[KEY_COUNT];
    struct grants grants = {0};
    node_read_members(node, keys, members);
    node_read_list(&members[LISTEN], copy_address, &grants.listen);
    node_read_list(&members[CONNECT], copy_address, &grants.connect);
    config_read_folders(&members[FILES], script, &grants);
    node_read_flag(&members[INSPECT], &grants.inspect);
    node_read_flag(&members[ADMIN], &grants.admin);
    if (!node->value || node->loader->error)
        return NULL;
    struct grants *copy = grants_copy(&grants);
    if (!copy)
        node->loader->error = fault_no_memory(node->loader->fault);
    return copy;
}

/* Of the next value. A map's pairs are summed, so their order does not count. */
static uint64_t digest(struct reader *reader) {
    static const uint64_t key[2];
    const uint8_t *start = reader->at;
    struct token token;
    reader_next(reader, &token);
    uint64_t result = siphash(key, start, (size_t)(reader->at - start));
    bool is_map = token.type == TOKEN_MAP;
    for (uint64_t left = token_children(&token); left; left -= 1 + is_map) {
        uint64_t pair[2] = {is_map ? digest(reader) : result};
        pair[1] = digest(reader);
        result = (is_map ? result : 0) + siphash(key, pair, sizeof pair);
    }
    return result;
}

static void read_message(const struct node *node, struct config_isolate *entry) {
    if (!node_is_given(node) || cJSON_IsNull(node->value))
        return;
    struct fault cause;
    if (json_span_to_message(&entry->message, node->span, &cause)) {
        node_fail(node, "%s", cause.text);
        return;
    }
    struct reader reader = reader_of(entry->message.data, entry->message.size);
    entry->message_digest = digest(&reader);
}

/* The file's name chooses the runtime, as it does for `spawn`, so the key must agree with it. */
static char *copy_program(const struct node *entry, const struct node *script, const struct node *module) {
    if (node_is_given(entry) && !script->value == !module->value)
        node_fail_key(entry, "an isolate takes either \"script\" or \"module\", and this has %s",
                      script->value ? "both" : "neither");
    char *path = node_copy_path(script->value ? script : module);
    const char *suffix = path ? strrchr(path, '.') : NULL;
    bool is_module = suffix && strcmp(suffix, ".so") == 0;
    if (path && script->value && is_module)
        node_fail(script, "a file that ends in .so is a module; write \"module\" for \"script\"");
    if (path && module->value && !is_module)
        node_fail(module, "a module's file ends in .so; for Lua, write \"script\" for \"module\"");
    return path;
}

static char *copy_provided_name(const struct node *node) {
    char *name = node_copy_text(node);
    if (!name)
        return NULL;
    struct fault cause;
    if (name_check(name, strlen(name), &cause))
        node_fail(node, "%s", cause.text);
    node_claim(node, "provided name", name);
    return name;
}

static void provide_own_name(const struct node *node, struct config_isolate *entry) {
    node_claim(node, "provided name", entry->name);
    char **names = config_allocate(node->loader, sizeof *names);
    if (!names)
        return;
    names[0] = entry->name;
    entry->provides = (struct text_list){names, 1};
}

static void read_isolate(const struct node *node, struct config_isolate *entry) {
    enum { SCRIPT, MODULE, MESSAGE, RESTART, START, INSTANCES, PROVIDES, MEMORY, GRANTS, KEY_COUNT };
    static const char *const keys[] = {"script",    "module",   "message", "restart", "start",
                                       "instances", "provides", "memory",  "grants",  NULL};
    static const char *const policies[] = {
        [RESTART_NEVER] = "never", [RESTART_ON_FAILURE] = "on_failure", [RESTART_ALWAYS] = "always", NULL};
    static const char *const starts[] = {[false] = "boot", [true] = "on_demand", NULL};
    static const struct quantity instance_count = {units_parse_count, 1, MOST_INSTANCES};

    const char *name = node->value->string;
    struct fault cause;
    if (name_check(name, strlen(name), &cause))
        node_fail_key(node, "%s", cause.text);
    node_claim(node, "isolate", name);
    struct node members[KEY_COUNT];
    node_read_members(node, keys, members);
    *entry = (struct config_isolate){.name = config_copy(node->loader, name), .origin = node->loader->path};
    entry->path = copy_program(node, &members[SCRIPT], &members[MODULE]);
    read_message(&members[MESSAGE], entry);
    entry->restart = node_choice(&members[RESTART], policies, RESTART_ON_FAILURE);
    entry->starts_on_demand = node_choice(&members[START], starts, false);
    uint64_t instances = 1;
    node_read_quantity(&members[INSTANCES], &instance_count, &instances);
    entry->instances = (unsigned)instances;
    if (members[PROVIDES].value)
        node_read_list(&members[PROVIDES], copy_provided_name, &entry->provides);
    else if (entry->name)
        provide_own_name(node, entry);
    node_read_quantity(&members[MEMORY], &limit_quantities[LIMIT_INDEX_isolate_memory], &entry->memory);
    entry->grants = copy_grants(&members[GRANTS], entry->path);
}

static void read_isolates(const struct node *node, struct config *config) {
    config->isolates = extend(node, config->isolates, config->isolate_count, sizeof *config->isolates);
    for (struct node entry = node_first(node, cJSON_Object); node_is_given(&entry); node_advance(&entry))
        read_isolate(&entry, &config->isolates[config->isolate_count++]);
}

/* 0, ENOENT, or why the system cannot tell. */
static int find_account(const char *name, bool is_group, uint32_t *id) {
    scoped_buffer room = {0};
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    int error = ERANGE;
    for (size_t size = 4096; error == ERANGE && size <= LARGEST_ACCOUNT_RECORD; size *= 4)
        error = !buffer_reserve(&room, size) ? ENOMEM
                : is_group                   ? getgrnam_r(name, &group, (char *)room.data, size, &found_group)
                                             : getpwnam_r(name, &user, (char *)room.data, size, &found_user);
    if (!found_user && !found_group)
        return error ? error : ENOENT;
    *id = found_group ? found_group->gr_gid : found_user->pw_uid;
    return 0;
}

/* Returns whether the rule has an account. One that has been deleted, or whose directory server is down, must
 * not keep the daemon from starting and serving everyone else. Rules only ever grant, so leaving one out is
 * safe. But a reload would take names from connected clients for good, so it fails unless the account is
 * known to be gone. */
static bool read_account(const struct node *node, struct config_rule *rule) {
    static const struct quantity account_id = {units_parse_count, 0, UINT32_MAX - 1};
    if (!node_is_given(node))
        return false;
    const char *kind = node->value->string, *name = cJSON_IsNumber(node->value) ? "0" : node_text(node);
    if (!name)
        return false;
    if (!name[strspn(name, "0123456789")]) {
        uint64_t id = 0;
        node_read_quantity(node, &account_id, &id);
        rule->id = (uint32_t)id;
        return true;
    }
    int error = errno = find_account(name, rule->is_for_group, &rule->id);
    if (error == ENOENT)
        node_warn(node,
                  "there is no %s \"%.80s\", so this rule grants nothing; remove the rule, or create the %s "
                  "and reload",
                  kind, name, kind);
    else if (error == ENOMEM || error == EMFILE || error == ENFILE ||
             (error && node->loader->occasion == CONFIG_AT_RELOAD))
        node_fail(node, "cannot look up the %s \"%.80s\": %m", kind, name);
    else if (error)
        node_warn(node,
                  "cannot look up the %s \"%.80s\": %m; this rule grants nothing until a reload finds the %s",
                  kind, name, kind);
    return !error;
}

static char *copy_pattern(const struct node *node, bool may_have_node) {
    char *pattern = node_copy_text(node);
    if (!pattern)
        return NULL;
    /* With a letter for each star, it must be a name. */
    char sample[NAME_LIMIT + 1];
    size_t size = strnlen(pattern, sizeof sample);
    for (size_t at = 0; at < size; at++)
        sample[at] = pattern[at] == '*' ? 'x' : pattern[at];
    if ((may_have_node ? name_check_address : name_check)(sample, size, &(struct fault){0}))
        node_fail(node,
                  "\"%.80s\" is not a name or a pattern, which is up to %d bytes, not all digits, and has no "
                  "white space, control characters or @%s",
                  pattern, NAME_LIMIT, may_have_node ? " but before a node's name" : "");
    return pattern;
}

char *config_copy_pattern(const struct node *node) {
    return copy_pattern(node, false);
}

static char *copy_pattern_with_node(const struct node *node) {
    return copy_pattern(node, true);
}

/* Returns whether the rule is for anyone. It is checked in full either way. */
static bool read_rule(const struct node *node, struct config_rule *rule) {
    enum { USER, GROUP, SEND, OWN, SUBSCRIBE, INSPECT, ADMIN, KEY_COUNT };
    static const char *const keys[] = {"user", "group", "send", "own", "subscribe", "inspect", "admin", NULL};
    struct node members[KEY_COUNT];
    node_read_members(node, keys, members);
    *rule = (struct config_rule){.is_for_group = members[GROUP].value != NULL};
    if (!members[USER].value == !members[GROUP].value)
        node_fail(node, "a rule takes either \"user\" or \"group\", and this has %s",
                  rule->is_for_group ? "both" : "neither");
    bool has_account = read_account(&members[rule->is_for_group ? GROUP : USER], rule);
    node_read_list(&members[SEND], copy_pattern_with_node, &rule->send);
    node_read_list(&members[OWN], config_copy_pattern, &rule->own);
    node_read_list(&members[SUBSCRIBE], config_copy_pattern, &rule->subscribe);
    node_read_flag(&members[INSPECT], &rule->inspect);
    node_read_flag(&members[ADMIN], &rule->admin);
    return has_account;
}

static void read_access(const struct node *node, struct config *config) {
    config->rules = extend(node, config->rules, config->rule_count, sizeof *config->rules);
    for (struct node rule = node_first(node, cJSON_Array); node_is_given(&rule); node_advance(&rule))
        if (read_rule(&rule, &config->rules[config->rule_count]))
            config->rule_count++;
}

void config_read_keys(const struct node *root) {
    enum { SOCKET, WORKERS, LIMIT_VALUES, SCRIPT_PATH, ISOLATES, ACCESS, CLUSTER, KEY_COUNT };
    static const char *const keys[] = {"socket",   "workers", "limits",  "script_path",
                                       "isolates", "access",  "cluster", NULL};
    struct config *config = root->loader->config;
    struct node members[KEY_COUNT];
    node_read_members(root, keys, members);
    read_socket(&members[SOCKET], config);
    read_workers(&members[WORKERS], config);
    read_limits(&members[LIMIT_VALUES], &config->limits);
    node_read_list(&members[SCRIPT_PATH], node_copy_path, &config->script_path);
    read_isolates(&members[ISOLATES], config);
    read_access(&members[ACCESS], config);
    config_read_cluster(&members[CLUSTER], &config->cluster);
}
