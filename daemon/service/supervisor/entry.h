/* An *entry* is the supervisor's record of one configured isolate or program, with an *instance* for each
 * copy that is to run. This file decides when an instance starts, restarts or stays down, and what then
 * happens to messages for the entry's names. The entry's kind (kinds.h) runs the instances. Everything here
 * needs the registry. */
#pragma once

#include "daemon/isolate/restart_stats.h"
#include "daemon/isolate/tree.h"
#include "daemon/service/config/config.h"
#include "daemon/service/service.h"

enum instance_state {
    INSTANCE_DORMANT, /* starts with the first message */
    INSTANCE_DUE,     /* starts at `time` */
    INSTANCE_RUNNING, /* includes being spawned */
    INSTANCE_STOPPING,
    INSTANCE_STOPPED,
    INSTANCE_FAILED,
    INSTANCE_STATE_COUNT,
};

struct instance {
    struct supervision supervision; /* of an isolate */
    struct program_run *run;        /* of a command, while it is RUNNING or STOPPING; otherwise NULL */
    struct supervisor_entry *entry;
    struct table_entry id_entry; /* in the supervisor's `instances` */
    enum instance_state state;
    uint64_t time;    /* when it is due, when it started, or when its stop turns into a kill */
    bool is_starting; /* if DUE, always; if RUNNING, it has not started yet; if STOPPING, it starts next */
    bool is_restart;  /* its next start counts in `restarts` */
    unsigned quick_failures; /* in a row */
    uint64_t restarts;
    char *cause;        /* of its last failure, or NULL */
    char *traceback;    /* of `cause`, or NULL */
    char *public_cause; /* `cause` redacted, for those who are not administrators */
};

/* What differs between the kinds of entry. */
struct entry_ops {
    /* For the supervisor's runner: begins a run of the instance, which is RUNNING. It may release the
     * registry meanwhile. The run reports back through the functions at the end of this file. */
    void (*spawn)(struct instance *instance);
    /* These two are for an instance that is STOPPING. A kind whose `stop` ends the run at once has no `kill`.
     */
    void (*stop)(struct instance *instance);
    void (*kill)(struct instance *instance);

    /* The rest are optional. The first two are those of struct provider. */
    bool (*admits)(struct provider *provider, struct actor *actor);
    void (*on_register)(struct actor *holder);
    void (*on_remove)(struct supervisor_entry *entry); /* before it is stopped, and lets go of its names */

    /* Every stop has a deadline. None starts once the daemon is stopping, since it could not connect. */
    bool runs_processes;
};

struct supervisor {
    struct actor actor; /* woken when there is something to start, kill or free */
    const struct service *service;
    struct timer timer;
    struct list entries;
    struct list active;     /* the entries that are not idle; only the supervisor's runner takes one off */
    struct list external;   /* the entries of external programs */
    struct list runs;       /* of struct program_run */
    struct table by_name;   /* the entries that are not removed */
    struct table instances; /* of all entries, for listings */
    struct table stats;     /* of struct restart_stats; kept even after their entries are removed */
    struct log_limiter log;
    bool may_start, is_halted; /* set by supervisor_begin and supervisor_halt */
};

struct supervisor_entry {
    const struct entry_ops *ops;
    struct list link, active_link, obsolete_link, external_link;
    struct table_entry name_entry;
    struct supervisor *supervisor;
    struct config *config; /* retained, for `spec` */
    const struct config_entry *spec;
    struct provider provider;
    struct hub **hubs;            /* one for each name that it provides; NULL if that is not reserved */
    struct list waiters;          /* requests that wait for it to start or to stop */
    bool is_removed;              /* it is no longer configured, and is freed once its instances have ended */
    bool waits_for_removals;      /* it does not start while removed entries are still alive */
    bool has_taken_message;       /* by some instance that has ended since the entry was last started */
    bool holds_up_others;         /* an entry waits for this one to start, because of its `after` */
    bool has_logged_wait;         /* the log has said what its present start waits for */
    uint64_t first_start;         /* the id of its first isolate or run, or 0; a changed entry keeps it */
    unsigned fruitless_runs;      /* in a row: the quick failures that have left an instance down */
    uint64_t next_start_for_jobs; /* a job does not start it on demand before this time */
    uint64_t latest_position;     /* for stop_order.c */
    unsigned state_counts[INSTANCE_STATE_COUNT], starting_count; /* of its instances */
    struct instance instances[];
};

static inline struct instance *instance_of(struct supervision *supervision) {
    return container_of(supervision, struct instance, supervision);
}

static inline struct supervisor_entry *entry_of(struct provider *provider) {
    return container_of(provider, struct supervisor_entry, provider);
}

/* The instance whose root this isolate is, or NULL. */
static inline struct instance *isolate_instance(const struct isolate *isolate) {
    return isolate->is_root && isolate->tree && isolate->tree->supervision
               ? instance_of(isolate->tree->supervision)
               : NULL;
}

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `instance`
#define instance_for_each(instance, entry)               \
    for (struct instance *instance = (entry)->instances; \
         instance < (entry)->instances + (entry)->spec->instances; instance++)
// NOLINTEND(bugprone-macro-parentheses)

/* The new entry is in no list, and has no names. Returns NULL if out of memory. */
struct supervisor_entry *entry_new(struct supervisor *supervisor, const struct entry_ops *ops,
                                   struct config *config, const struct config_entry *spec);
void entry_free(struct supervisor_entry *entry);

/* The step before entry_install, which can still fail: reserves those of the entry's names that nobody holds.
 * entry_discard releases them, and frees the entry. */
int entry_reserve_free_names(struct supervisor_entry *entry, struct fault *fault);
void entry_discard(struct supervisor_entry *entry);

/* The entry that is configured under this name, or NULL. */
struct supervisor_entry *entry_find(struct supervisor *supervisor, const char *name, size_t size);

/* Adds the entry to its supervisor, reserves its other names, and starts it unless it starts on demand. */
void entry_install(struct supervisor_entry *entry);

/* Points the entry at an equal spec in a new configuration, so that the old configuration can be freed. */
void entry_adopt(struct supervisor_entry *entry, struct config *config, const struct config_entry *spec);

/* Stops an entry that is no longer configured, and releases the names that no new entry has taken over. */
void entry_remove(struct supervisor_entry *entry);

void entry_start(struct supervisor_entry *entry);
void entry_stop(struct supervisor_entry *entry);
void entry_activate(struct supervisor_entry *entry); /* starts it on demand, since a message waits */

/* The first entry of its `after` that is still starting, or NULL. That one wakes the supervisor when it has
 * started, or has given up. */
struct supervisor_entry *entry_find_awaited(struct supervisor_entry *entry);

/* Whether messages wait for one of its names, which nobody holds. A queue's jobs do not count. */
bool entry_has_waiting_messages(const struct supervisor_entry *entry);
bool entry_provides_queue(const struct supervisor_entry *entry);
bool entry_is_alive(const struct supervisor_entry *entry); /* an instance is RUNNING or STOPPING */

/* Whether there is nothing to start, kill or free for the entry, and no message could change that. */
bool entry_is_idle(const struct supervisor_entry *entry);

/* Retains and begins the request, and ends it when the entry has started, or has stopped. */
int entry_await(struct supervisor_entry *entry, struct request *request, bool is_for_start,
                struct fault *fault);

/* These two take an instance that is DUE. The first may release the registry meanwhile. */
void instance_spawn(struct instance *instance);
void instance_cancel_start(struct instance *instance);

struct run_outcome {
    const char *failure;    /* NULL if it exited normally */
    bool was_killed;        /* from outside */
    bool has_taken_message; /* it has begun to handle a message */
    bool has_served;        /* it has finished a message that was sent to a name */
};

/* What a kind reports about a run. instance_on_stop is for a stop that the entry has not asked for. */
void instance_on_start(struct instance *instance);
void instance_on_stop(struct instance *instance);
void instance_on_end(struct instance *instance, const struct run_outcome *outcome);
void instance_fail_to_spawn(struct instance *instance, const char *cause);

/* The state that listings show for an instance that is not running. */
const char *instance_state_name(const struct instance *instance);
