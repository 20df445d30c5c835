/* The table of names. One port holds a name at a time. The name of a pool or a topic is held by a proxy's
 * port. */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/base/table.h"
#include "proto/fault.h"
#include "proto/list.h"

#include <pthread.h>
#include <string.h>

enum { NAME_LIMIT = 255, NODE_LIMIT = 63 };

struct broker;

/* A name is in the table while a port holds it, a lookup waits for it, or it is pinned. */
struct name {
    struct table_entry entry;
    atomic_uint references;
    _Atomic(struct port *) port; /* the holder, or NULL; without a lock it may only be compared */
    struct list port_link;
    struct list waiters; /* lookups, as struct request */
    bool is_pinned;
    uint8_t size;
    char text[]; /* ends in a NUL */
};

/* A change takes both the registry and the write lock, so the registry or the read lock is enough for
 * reading. */
struct name_table {
    pthread_rwlock_t lock;
    struct table table;
    size_t held;     /* how many of the names have a holder */
    uint64_t key[2]; /* for the hash; secret, so that nobody can choose names that collide */
};

void name_table_init(struct name_table *names);

/* Returns ISO_E_INVALID, with the rule that `text` breaks, unless it can be a name. */
int name_check(const char *text, size_t size, struct fault *fault);

/* Like name_check, but also accepts a pattern, which is a name with stars in it. */
int name_check_pattern(const char *text, size_t size, struct fault *fault);

static inline bool name_is_pattern(const char *text, size_t size) {
    return memchr(text, '*', size) != NULL;
}

/* Like name_check, but also accepts `name@node`, which as a whole must be no longer than a name. */
int name_check_address(const char *text, size_t size, struct fault *fault);

#define NODE_NAME_RULE "a node's name is 1 to 63 letters, digits, hyphens and underscores"
bool node_name_is_valid(const char *text, size_t size);

/* These set an error, and return its code. */
int name_invalid(const char *text, size_t size, const char *broken_rule, struct fault *fault);
int name_not_found(const char *text, size_t size, struct fault *fault);
int name_already_held(const struct name *name, const struct port *holder, struct fault *fault);

/* What a name has as its `entry.hash`. It suits any table whose keys users choose. */
uint64_t name_hash(const struct name_table *names, const char *text, size_t size);

/* Returns the name and sets `*port` to its holder, both retained, or returns NULL. Any thread may call it. */
struct name *name_acquire(struct name_table *names, const char *text, size_t size, struct port **port);
void name_release(struct name *name);

static inline struct name *name_retain(struct name *name) {
    relaxed_add(&name->references, 1);
    return name;
}

/* The rest need the registry. */

struct name *name_find(struct name_table *names, const char *text, size_t size);

/* Finds or adds the name, and keeps it in the table until name_unpin even if nobody holds it. */
int name_pin(struct broker *broker, const char *text, size_t size, struct name **out, struct fault *fault);
void name_unpin(struct broker *broker, struct name *name);

/* Makes `port`, which may be NULL, the name's holder. A name that is no longer in use leaves the table. */
void name_assign(struct broker *broker, struct name *name, struct port *port);
