/* A configured isolate's entry, and each of its instances: when one starts, restarts and is given up on, and
 * what that means for those who send to its names. Everything here needs the registry. */
#pragma once

#include "daemon/dispatch/member.h"
#include "daemon/isolate/restart_stats.h"
#include "daemon/isolate/tree.h"
#include "daemon/service/config/config.h"

enum instance_state {
    INSTANCE_DORMANT, /* starts with the first message */
    INSTANCE_DUE,
    INSTANCE_RUNNING,
    INSTANCE_STOPPING,
    INSTANCE_STOPPED,
    INSTANCE_FAILED,
    INSTANCE_STATE_COUNT,
};

struct instance {
    struct supervision supervision;
    struct entry *entry;
    struct table_entry listed; /* in the roster's `instances` */
    enum instance_state state;
    uint64_t time;    /* when it is due, when it started, or when its stop turns into a kill */
    bool is_starting; /* it is due, or has yet to get through its entry, or is stopping and due next */
    bool is_restart;
    unsigned quick_failures; /* in a row */
    uint64_t restarts;
    char *cause;        /* of its last failure, or NULL */
    char *public_cause; /* that, redacted */
};

/* What all entries share. */
struct roster {
    struct actor *runner; /* wake_pending when there is something to start, kill or free */
    struct list entries;
    struct list agenda;      /* the entries that the runner has to look at; it alone takes one off */
    struct table configured; /* the entries, by name, until they are retired */
    struct table instances;
    struct table stats; /* of struct restart_stats; kept even after their entries are removed */
    struct log_limiter log;
    bool has_begun, is_halted;
};

struct entry {
    struct list link, agenda_link, leaving_link;
    struct table_entry named;
    struct roster *roster;
    struct config *config; /* retained, for `spec` */
    const struct config_isolate *spec;
    struct provider provider;
    struct hub **hubs; /* one for each name that it provides; NULL where it has none */
    struct list waits; /* requests for its start or its stop */
    bool is_retiring;  /* no longer configured, and freed once its instances are gone */
    bool awaits_retirees;
    bool was_reached; /* since it was last started or summoned, an instance has ended that took a message */
    unsigned in_state[INSTANCE_STATE_COUNT], starting; /* counts of its instances */
    struct instance instances[];
};

static inline struct instance *instance_of(struct supervision *supervision) {
    return container_of(supervision, struct instance, supervision);
}

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `instance`
#define instance_each(instance, entry)                   \
    for (struct instance *instance = (entry)->instances; \
         instance < (entry)->instances + (entry)->spec->instances; instance++)
// NOLINTEND(bugprone-macro-parentheses)

/* In no list yet, and with no names. NULL if out of memory. */
struct entry *entry_new(struct roster *roster, struct config *config, const struct config_isolate *spec);
void entry_free(struct entry *entry);

/* Before it is installed, while a reload can still fail. entry_discard gives them back, and frees it. */
int entry_reserve_free_names(struct entry *entry, struct fault *fault);
void entry_discard(struct entry *entry);

/* The one that is configured under this name, or NULL. */
struct entry *entry_find(struct roster *roster, const char *name, size_t size);

/* Lists it, reserves its names, and makes it due unless it starts on demand. */
void entry_install(struct entry *entry);

/* Moves it to an equal spec, so that no earlier configuration stays in memory for its sake. */
void entry_adopt(struct entry *entry, struct config *config, const struct config_isolate *spec);

/* Lets go of the names that no other entry has taken over, and stops it. */
void entry_retire(struct entry *entry);

void entry_start(struct entry *entry);
void entry_stop(struct entry *entry);
void entry_summon(struct entry *entry);
bool entry_has_isolates(const struct entry *entry);

/* Whether it has nothing to start, kill or free, and no message could change that. */
bool entry_is_settled(const struct entry *entry);

/* Has the request end when the entry has started, or stopped. Takes a reference to it. */
int entry_await(struct entry *entry, struct request *request, bool is_for_start, struct fault *fault);

/* Around a spawn, which is made without the registry. The second is only for one that failed. */
void instance_begin(struct instance *instance);
void instance_fail_to_spawn(struct instance *instance, const char *cause);

/* The state of one without an isolate, for listings. */
const char *instance_state_name(const struct instance *instance);
