/* The rights that one configuration's access rules give to one process. A struct rights never changes. */
#pragma once

#include "daemon/actor/credentials.h"
#include "daemon/actor/identifier.h"
#include "daemon/service/config/config.h"

enum access_right {
    RIGHT_ANY,  /* every process that some rule matches has this */
    RIGHT_SEND, /* this and the next three apply to a name */
    RIGHT_CALL, /* for some method at least; RIGHT_SEND includes it */
    RIGHT_OWN,
    RIGHT_SUBSCRIBE,
    RIGHT_INSPECT,
    RIGHT_ADMIN,
};

static inline bool right_is_for_names(enum access_right right) {
    return right >= RIGHT_SEND && right <= RIGHT_SUBSCRIBE;
}

/* Collects the rules that match. Returns NULL, which allows nothing, if none does or if out of memory. */
struct rights *rights_new(struct config *config, const struct credentials *credentials);

/* The rights of a single rule, which `config` owns. Returns NULL if out of memory. */
struct rights *rights_of_rule(struct config *config, const struct config_rule *rule);

void rights_free(struct rights *rights);

bool rights_allow(const struct rights *rights, enum access_right right, const char *name, size_t size);

/* Whether `send` or `call` allows this method of the name. Only `send` allows a message without a method. */
bool rights_allow_method(const struct rights *rights, const char *name, size_t size,
                         struct identifier method);

/* Whether they can allow one method of a name and not another. */
bool rights_limit_methods(const struct rights *rights);

/* Whether the right, which applies to names, covers any name that the pattern matches. */
bool rights_allow_some(const struct rights *rights, enum access_right right, const char *pattern);

/* The right's key in the configuration. */
const char *right_name(enum access_right right);
