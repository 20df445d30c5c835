#include "daemon/service/access/rights.h"

#include "proto/glob_match.h"

#include <stdlib.h>

struct rights {
    struct config *config; /* retained, since it owns the rules */
    bool inspect, admin;
    size_t count;
    const struct config_rule *rules[];
};

static bool rule_matches(const struct config_rule *rule, const struct credentials *credentials) {
    if (!rule->is_for_group)
        return rule->id == credentials->uid;
    for (size_t index = 0; index < credentials->group_count; index++)
        if (rule->id == credentials->groups[index])
            return true;
    return rule->id == credentials->gid && !credentials->gid_is_unmapped;
}

struct rights *rights_of_rule(struct config *config, const struct config_rule *rule) {
    struct rights *rights = malloc(sizeof *rights + sizeof(struct config_rule *));
    if (!rights)
        return NULL;
    *rights = (struct rights){
        .config = config_retain(config), .inspect = rule->inspect, .admin = rule->admin, .count = 1};
    rights->rules[0] = rule;
    return rights;
}

struct rights *rights_new(struct config *config, const struct credentials *credentials) {
    size_t count = 0;
    for (size_t index = 0; config && index < config->rule_count; index++)
        count += rule_matches(&config->rules[index], credentials);
    struct rights *rights = count ? malloc(sizeof *rights + count * sizeof(struct config_rule *)) : NULL;
    if (!rights)
        return NULL;
    *rights = (struct rights){.config = config_retain(config)};
    for (const struct config_rule *rule = config->rules; rights->count < count; rule++) {
        if (!rule_matches(rule, credentials))
            continue;
        rights->rules[rights->count++] = rule;
        rights->inspect |= rule->inspect;
        rights->admin |= rule->admin;
    }
    return rights;
}

void rights_free(struct rights *rights) {
    if (rights)
        config_release(rights->config);
    free(rights);
}

static const struct text_list *patterns_for(const struct config_rule *rule, enum access_right right) {
    return right == RIGHT_OWN ? &rule->own : right == RIGHT_SUBSCRIBE ? &rule->subscribe : &rule->send;
}

/* Whether a rule's `call` covers the name, and also the method unless that is NULL. */
static bool has_call(const struct rights *rights, const char *name, size_t size,
                     const struct identifier *method) {
    for (size_t index = 0; index < rights->count; index++) {
        const struct config_rule *rule = rights->rules[index];
        for (size_t item = 0; item < rule->call_count; item++) {
            struct config_call *call = &rule->calls[item];
            if (config_patterns_match(&(struct text_list){&call->name, 1}, name, size) &&
                (!method || config_patterns_match(&call->methods, method->text, method->size)))
                return true;
        }
    }
    return false;
}

bool rights_allow(const struct rights *rights, enum access_right right, const char *name, size_t size) {
    if (!rights)
        return false;
    if (rights->admin || right == RIGHT_ANY)
        return true;
    if (right == RIGHT_INSPECT || right == RIGHT_ADMIN)
        return right == RIGHT_INSPECT && rights->inspect;
    for (size_t index = 0; index < rights->count; index++)
        if (config_patterns_match(patterns_for(rights->rules[index], right), name, size))
            return true;
    return right == RIGHT_CALL && has_call(rights, name, size, NULL);
}

bool rights_allow_method(const struct rights *rights, const char *name, size_t size,
                         struct identifier method) {
    return rights_allow(rights, RIGHT_SEND, name, size) ||
           (rights && method.size && has_call(rights, name, size, &method));
}

bool rights_limit_methods(const struct rights *rights) {
    for (size_t index = 0; rights && !rights->admin && index < rights->count; index++)
        if (rights->rules[index]->call_count)
            return true;
    return false;
}

bool rights_allow_some(const struct rights *rights, enum access_right right, const char *pattern) {
    if (!rights || rights->admin)
        return rights != NULL;
    for (size_t index = 0; index < rights->count; index++) {
        const struct text_list *granted = patterns_for(rights->rules[index], right);
        for (size_t item = 0; item < granted->count; item++)
            if (!strchr(granted->items[item], '@') && glob_overlaps(granted->items[item], pattern))
                return true;
    }
    return false;
}

const char *right_name(enum access_right right) {
    static const char *const names[] = {"any", "send", "call", "own", "subscribe", "inspect", "admin"};
    return names[right];
}
