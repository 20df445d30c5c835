/* The rights that one configuration's access rules give to one process. A struct rights never changes. */
#pragma once

#include "daemon/actor/credentials.h"
#include "daemon/service/config/config.h"

enum access_right {
    RIGHT_ANY,  /* every process that some rule matches has this */
    RIGHT_SEND, /* this and the next two apply to a name */
    RIGHT_OWN,
    RIGHT_SUBSCRIBE,
    RIGHT_INSPECT,
    RIGHT_ADMIN,
};

/* Collects the rules that match. Returns NULL, which allows nothing, if none does or if out of memory. */
struct rights *rights_new(struct config *config, const struct credentials *credentials);

/* The rights of a single rule, which `config` owns. Returns NULL if out of memory. */
struct rights *rights_of_rule(struct config *config, const struct config_rule *rule);

void rights_free(struct rights *rights);

bool rights_allow(const struct rights *rights, enum access_right right, const char *name, size_t size);

/* Whether the right, which applies to names, covers any name that the pattern matches. */
bool rights_allow_some(const struct rights *rights, enum access_right right, const char *pattern);

/* The right's key in the configuration. */
const char *right_name(enum access_right right);
