/* The name server. A name is held by one port, and goes when that port closes. For a pool, a topic or a
 * provided name, that is the port of a hub. */
#pragma once

#include "daemon/delivery/request.h"

enum { NAME_LIMIT = 255, NODE_LIMIT = 63 };

enum name_kind { NAME_SINGLE, NAME_POOL, NAME_TOPIC, NAME_KIND_COUNT };

struct name {
    struct table_entry entry;
    atomic_uint references;
    _Atomic(struct port *) port; /* NULL while it is only waited for; without a lock, only to compare */
    struct list port_link, waiters;
    bool is_open; /* between name_open and name_close */
    uint8_t size;
    char text[]; /* ends in a NUL */
};

/* Changed under the registry and the write lock, so either lets one read it. */
struct names {
    pthread_rwlock_t lock;
    struct table table;
    size_t held;
    uint64_t key[2]; /* secret, so that nobody can choose names that collide */
};

void names_init(struct names *names);

/* ISO_E_INVALID, with the rule that it breaks, unless `text` can be a name. */
int name_check(const char *text, size_t size, struct fault *fault);

#define NODE_NAME_RULE "a node's name is 1 to 63 letters, digits, hyphens and underscores"
bool node_name_is_valid(const char *text, size_t size);

/* `name@node`, which as a whole is no longer than a name. */
struct remote_name {
    const char *text;
    size_t size, name_size;
    char node[NODE_LIMIT + 1];
};

/* As name_check, but it may be `name@node` too. */
int name_check_address(const char *text, size_t size, struct fault *fault);

/* For a sender, with no lock held, where name_acquire has found nothing: says why, unless it is `name@node`
 * and can be sent to. */
__attribute__((cold)) int name_acquire_abroad(struct broker *broker, const char *text, size_t size,
                                              struct name **name, struct port **port, struct fault *fault);

/* Any thread: the name and the port that holds it, both retained, or NULL. */
struct name *name_acquire(struct names *names, const char *text, size_t size, struct port **port);
void name_release(struct name *name);

static inline struct name *name_retain(struct name *name) {
    relaxed_add(&name->references, 1);
    return name;
}

int name_not_found(const char *text, size_t size, struct fault *fault);

/* For a runner. If the name is held, sets `*port_id`. If not, and `wait_ms` is 0, ISO_E_NOT_FOUND. Otherwise
 * sets `*wait` to a request, which ends with the id in its `port`, or with ISO_E_TIMEOUT. The other output is
 * zeroed. For a name on another node it is always a request, which may also end with ISO_E_NOT_FOUND or
 * ISO_E_UNREACHABLE. */
int name_lookup(struct actor *actor, const char *text, size_t size, int64_t wait_ms, uint64_t *port_id,
                struct request **wait, struct fault *fault);

/* Whether a lookup would have to ask another node. */
bool name_is_remote(const struct broker *broker, const char *text, size_t size);

/* For the rest of core. */
void name_stop_waiting(struct request *lookup); /* with no lock held */

/* The rest needs the registry. */

struct name *name_find(struct names *names, const char *text, size_t size);
struct hub *name_hub(const struct name *name); /* or NULL, as for a remote name, whose hub is the bridge's */

/* Finds or makes the name, which then lasts until name_close even if nobody holds it. */
int name_open(struct broker *broker, const char *text, size_t size, struct name **out, struct fault *fault);
void name_close(struct broker *broker, struct name *name);

/* Gives the name to `port`, or to nobody; a name that nobody holds or waits for is freed. */
void name_assign(struct broker *broker, struct name *name, struct port *port);

/* Ends the lookups that wait for a name which is now held. */
void name_tell_waiters(struct name *name);
