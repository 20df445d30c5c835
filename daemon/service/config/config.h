/* The configuration: one JSON file and the folder conf.d beside it. It is read and checked as a whole, and
 * never changes afterwards, so any thread may read it. All its paths are absolute. */
#pragma once

#include "daemon/account/limits.h"
#include "daemon/isolate/grants.h"
#include "daemon/queue/settings.h"
#include "proto/buffer.h"

enum restart_policy { RESTART_NEVER, RESTART_ON_FAILURE, RESTART_ALWAYS };

/* One member of a rule's `call`. The name and the methods may be patterns. */
struct config_call {
    char *name;
    struct text_list methods;
};

/* One access rule. Its lists hold names, and patterns with a `*`. */
struct config_rule {
    bool is_for_group;
    uint32_t id; /* a uid, or a gid */
    struct text_list send, own, subscribe;
    struct config_call *calls;
    size_t call_count;
    bool inspect, admin;
};

enum config_kind { CONFIG_ISOLATE, CONFIG_COMMAND, CONFIG_EXTERNAL };

/* One entry of the key `isolates` or `programs`. */
struct config_entry {
    enum config_kind kind;
    char *name;
    enum restart_policy restart;
    bool starts_on_demand;
    unsigned instances;
    struct text_list provides;         /* with the default filled in; no two entries provide one name */
    const char *origin;                /* the file that holds the entry */
    struct text_list after;            /* names of other entries; each exists, and they make no cycle */
    uint64_t after_line, after_column; /* in `origin` */
    size_t start_rank;                 /* its index in the configuration's `start_order` */
    char *path; /* of its script or module, or the first word of its command; NULL for an external program */

    /* Of an isolate. */
    struct buffer message;   /* msgpack; empty for none */
    uint64_t message_digest; /* a hash of `message` that ignores the order of keys */
    uint64_t memory;         /* 0 for the limit isolate_memory */
    struct grants *grants;   /* retained; NULL for none */

    /* Of a program. */
    struct text_list command;  /* NULL follows its last item */
    char *folder;              /* the command's working folder, which is that of `origin` */
    struct config_rule access; /* its `own` includes `provides`; its `id` is an external program's uid */
    bool has_user;             /* it is an external program whose user exists */
};

static inline const char *config_entry_noun(const struct config_entry *entry) {
    return entry->kind == CONFIG_ISOLATE ? "isolate" : "program";
}

/* The key of the configuration that holds the entry. */
static inline const char *config_entry_key(const struct config_entry *entry) {
    return entry->kind == CONFIG_ISOLATE ? "isolates" : "programs";
}

enum { SERVER_ADDRESS_LIMIT = 263 };

struct config_server {
    char *address;         /* HOST:PORT, which holds no secret */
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
    struct config_entry *entries; /* never NULL, so pointer arithmetic on it is always defined */
    size_t entry_count;
    size_t program_count;              /* of those entries */
    struct config_entry **by_name;     /* the entries, sorted by name */
    struct config_entry **start_order; /* the entries, each behind those in its `after` */
    struct config_rule *rules;         /* without those whose user or group does not exist */
    size_t rule_count;
    size_t external_rule_count; /* of those rules, the ones that the entries of external programs imply */
    struct queue_spec *queues;  /* sorted by name */
    size_t queue_count;
    char *state;          /* the state folder, or NULL */
    char *socket;         /* or NULL */
    uint64_t max_workers; /* 0 for one worker per processor, up to cpu_limit */
    uint64_t cpu_limit;   /* the cgroup's quota in processors, when the configuration was read */
    uint64_t worker_idle_ms;
    struct limits limits; /* with the defaults filled in */
    struct text_list script_path;
    struct config_cluster cluster;
    size_t file_count;
    struct buffer warnings;    /* texts of problems that do not stop the load; each ends in a NUL */
    struct buffer allocations; /* pointers to all the strings and lists that it owns */
};

/* If a rule's user or group cannot be looked up, a start skips the rule, but a reload fails. */
enum config_phase { CONFIG_AT_START, CONFIG_AT_RELOAD };

/* Gives a configuration with one reference. `path` is absolute, or NULL for the defaults. It looks up users
 * and groups, but opens no script. Only one thread at a time may call it, since cJSON writes a global. */
int config_load(const char *path, enum config_phase phase, struct config **out, struct fault *fault);

void config_log_warnings(const struct config *config);

struct config *config_retain(struct config *config);
void config_release(struct config *config); /* accepts NULL */

/* The entry with this name, or NULL. */
struct config_entry *config_find_entry(const struct config *config, const char *name);

/* Whether two entries would start the same isolates or programs. Their `after` may differ. */
bool config_entry_equals(const struct config_entry *a, const struct config_entry *b);

bool config_rules_equal(const struct config *a, const struct config *b);

/* Whether any of the patterns matches the name. A `*` never matches `@`. */
bool config_patterns_match(const struct text_list *patterns, const char *name, size_t size);
