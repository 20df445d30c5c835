/* What one configuration's rules give to one process. Once made it never changes. */
#pragma once

#include "daemon/service/config/config.h"

#include <sys/types.h>

/* A process's identity, as the kernel gave it when the process connected. */
struct credentials {
    uid_t uid;
    gid_t gid;
    bool gid_is_unmapped; /* then `gid` is only a stand-in, which matches no rule */
    size_t group_count;
    gid_t *groups; /* the supplementary ones */
};

enum right {
    RIGHT_ANY,  /* whoever a rule matches has it */
    RIGHT_SEND, /* this and the next two are for a name */
    RIGHT_OWN,
    RIGHT_SUBSCRIBE,
    RIGHT_INSPECT,
    RIGHT_ADMIN,
};

struct rights;

/* The rules that match. NULL, which allows nothing, if there are none or if out of memory. */
struct rights *rights_new(struct config *config, const struct credentials *credentials);
void rights_free(struct rights *rights);

bool rights_allow(const struct rights *rights, enum right right, const char *name, size_t size);

/* As the configuration spells it. */
const char *right_name(enum right right);
