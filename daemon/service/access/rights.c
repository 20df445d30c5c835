#include "daemon/service/access/rights.h"

#include "daemon/actor/name.h"
#include "proto/glob_match.h"

#include <stdlib.h>

struct rights {
    struct config *config; /* retained, for the rules */
    bool inspect, admin;
    size_t count;
    const struct config_rule *rules[];
};

static bool is_for(const struct config_rule *rule, const struct credentials *credentials) {
    if (!rule->is_for_group)
        return rule->id == credentials->uid;
    for (size_t index = 0; index < credentials->group_count; index++)
        if (rule->id == credentials->groups[index])
            return true;
    return rule->id == credentials->gid && !credentials->gid_is_unmapped;
}

struct rights *rights_new(struct config *config, const struct credentials *credentials) {
    size_t count = 0;
    for (size_t index = 0; config && index < config->rule_count; index++)
        count += is_for(&config->rules[index], credentials);
    struct rights *rights = count ? malloc(sizeof *rights + count * sizeof(struct config_rule *)) : NULL;
    if (!rights)
        return NULL;
    *rights = (struct rights){.config = config_retain(config)};
    for (const struct config_rule *rule = config->rules; rights->count < count; rule++) {
        if (!is_for(rule, credentials))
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

static const struct text_list *patterns_for(const struct config_rule *rule, enum right right) {
    return right == RIGHT_SEND ? &rule->send : right == RIGHT_OWN ? &rule->own : &rule->subscribe;
}

bool rights_allow(const struct rights *rights, enum right right, const char *name, size_t size) {
    if (!rights)
        return false;
    if (rights->admin || right == RIGHT_ANY)
        return true;
    if (right == RIGHT_INSPECT || right == RIGHT_ADMIN)
        return right == RIGHT_INSPECT && rights->inspect;
    if (size > NAME_LIMIT) /* it is no name, and could be slow to match */
        return false;
    for (size_t rule = 0; rule < rights->count; rule++) {
        const struct text_list *patterns = patterns_for(rights->rules[rule], right);
        for (size_t index = 0; index < patterns->count; index++)
            if (glob_match(patterns->items[index], name, size, GLOB_STAR_EXCLUDES_AT))
                return true;
    }
    return false;
}

const char *right_name(enum right right) {
    static const char *const names[] = {"any", "send", "own", "subscribe", "inspect", "admin"};
    return names[right];
}
