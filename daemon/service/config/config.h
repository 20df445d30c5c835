/* The configuration: one JSON file and conf.d beside it, read and checked whole. Once loaded it never
 * changes, so any thread may read it. Its paths are absolute. */
#pragma once

#include "daemon/account/limits.h"
#include "daemon/isolate/grants.h"
#include "proto/buffer.h"

#include <stdatomic.h>
#include <stdbool.h>

enum restart_policy { RESTART_NEVER, RESTART_ON_FAILURE, RESTART_ALWAYS };

struct config_isolate {
    char *name;
    char *path;            /* of its script or module */
    struct buffer message; /* msgpack; empty for none */
    enum restart_policy restart;
    bool starts_on_demand;
    unsigned instances;
    struct text_list provides; /* with the default filled in; no two isolates provide one name */
    uint64_t memory;           /* 0 for the limit isolate_memory */
    struct grants *grants;     /* retained; NULL for none */
    const char *origin;        /* the file that holds the entry */
    uint64_t message_digest;   /* the same for any order of keys */
};

/* Its lists hold names, and patterns with a `*`. */
struct config_rule {
    bool is_for_group;
    uint32_t id; /* a uid, or a gid */
    struct text_list send, own, subscribe;
    bool inspect, admin;
};

enum { SERVER_ADDRESS_LIMIT = 263 };

struct config_server {
    char *address;         /* HOST:PORT, which is fit to show */
    char *user, *password; /* secret, or NULL; a user without a password is a token */
    bool wants_tls;
};

struct config_cluster {
    char *node; /* NULL if there is no cluster */
    struct config_server *servers;
    size_t server_count;
    struct text_list exports; /* names and patterns */
    struct text_list topics;  /* exported names that are topics even without a subscriber */
    uint64_t timeout_ms, forget_ms;
    bool wants_tls;
    char *credentials, *ca, *certificate, *key; /* paths, or NULL */
};

struct config {
    atomic_uint references;
    struct config_isolate *isolates; /* never NULL, so that its end can be computed */
    size_t isolate_count;
    struct config_rule *rules; /* without those whose user or group does not exist */
    size_t rule_count;
    char *socket;         /* or NULL */
    uint64_t max_workers; /* 0 for one a processor, up to cpu_limit */
    uint64_t cpu_limit;   /* the cgroup's quota in processors, when the configuration was read */
    uint64_t worker_idle_ms;
    struct limits limits; /* with the defaults filled in */
    struct text_list script_path;
    struct config_cluster cluster;
    size_t file_count;
    struct buffer warnings; /* about what does not stop it from loading; each ends with a NUL */
    struct buffer blocks;   /* pointers to all the text and lists that it owns */
};

/* A start goes on without a rule whose account cannot be looked up, and a reload fails. */
enum config_occasion { CONFIG_AT_START, CONFIG_AT_RELOAD };

/* With one reference. `path` is absolute, or NULL for the defaults. It reads files and asks the system about
 * users and groups, but looks at no script. One thread at a time, since cJSON writes a global. */
int config_load(const char *path, enum config_occasion occasion, struct config **out, struct fault *fault);

/* Logs what is wrong with it, but did not stop it from loading. */
void config_log_warnings(const struct config *config);

struct config *config_retain(struct config *config);
void config_release(struct config *config); /* or NULL */

/* Whether two entries would start the same isolates. */
bool config_isolate_equals(const struct config_isolate *a, const struct config_isolate *b);

bool config_rules_equal(const struct config *a, const struct config *b);
