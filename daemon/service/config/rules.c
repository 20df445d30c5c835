#include "daemon/service/config/rules.h"

#include "proto/units.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>

enum { MAX_RECORD_SIZE = 64 << 20 };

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
 * take names from connected clients for good, so it fails unless the user is known to be gone. `what` is
 * "rule" or "entry", for warnings. */
static bool read_user_or_group(const struct config_field *field, struct config_rule *rule, const char *what) {
    static const struct quantity id_range = {units_parse_count, 0, UINT32_MAX - 1};
    if (!field_is_given(field))
        return false;
    const char *kind = rule->is_for_group ? "group" : "user",
               *name = cJSON_IsNumber(field->json) ? "0" : field_text(field);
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
                   "there is no %s \"%.80s\", so this %s grants nothing; remove the %s, or create the %s "
                   "and reload",
                   kind, name, what, what, kind);
    else if (error == ENOMEM || error == EMFILE || error == ENFILE ||
             (error && field->loader->phase == CONFIG_AT_RELOAD))
        field_fail(field, "cannot look up the %s \"%.80s\": %m", kind, name);
    else if (error)
        field_warn(field,
                   "cannot look up the %s \"%.80s\": %m; this %s grants nothing until a reload finds the %s",
                   kind, name, what, kind);
    return !error;
}

bool config_read_external_user(const struct config_field *field, struct config_rule *rule) {
    return read_user_or_group(field, rule, "entry");
}

/* A program's rights have the keys from SEND on. */
enum { USER, GROUP, SEND, CALL, OWN, SUBSCRIBE, INSPECT, ADMIN, KEY_COUNT };
static const char *const keys[] = {"user",      "group",   "send",  "call", "own",
                                   "subscribe", "inspect", "admin", NULL};

static void read_rights(const struct config_field members[KEY_COUNT], struct config_rule *rule) {
    field_read_list(&members[SEND], field_copy_address_pattern, &rule->send);
    field_read_calls(&members[CALL], rule);
    field_read_list(&members[OWN], field_copy_pattern, &rule->own);
    field_read_list(&members[SUBSCRIBE], field_copy_pattern, &rule->subscribe);
    field_read_flag(&members[INSPECT], &rule->inspect);
    field_read_flag(&members[ADMIN], &rule->admin);
}

void config_read_rights(const struct config_field *field, struct config_rule *rule) {
    struct config_field members[KEY_COUNT];
    field_read_members(field, keys + SEND, members + SEND);
    read_rights(members, rule);
}

/* Returns whether the rule's user or group exists. The whole rule is checked either way. */
static bool read_rule(const struct config_field *field, struct config_rule *rule) {
    struct config_field members[KEY_COUNT];
    field_read_members(field, keys, members);
    *rule = (struct config_rule){.is_for_group = members[GROUP].json != NULL};
    if (!members[USER].json == !members[GROUP].json)
        field_fail(field, "a rule takes either \"user\" or \"group\", and this has %s",
                   rule->is_for_group ? "both" : "neither");
    bool exists = read_user_or_group(&members[rule->is_for_group ? GROUP : USER], rule, "rule");
    read_rights(members, rule);
    return exists;
}

void config_read_access(const struct config_field *field, struct config *config) {
    config->rules = field_grow_array(field, config->rules, config->rule_count, sizeof *config->rules);
    for (struct config_field rule = field_first(field, cJSON_Array); field_is_given(&rule);
         field_advance(&rule))
        if (read_rule(&rule, &config->rules[config->rule_count]))
            config->rule_count++;
}
