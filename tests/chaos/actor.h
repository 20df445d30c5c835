/* One actor of the chaos test, the same in a client (client.c) and in a native isolate (module.c); actor.lua
 * is its twin. It sends at random, answers what it gets, and writes both down in the records of history.py.
 */
#pragma once

#include "proto/writer.h"

enum { SLOTS = 12, MOST_HELD = 16, MOST_KEPT = 16, WAIT_FOREVER = -1, WAIT_DEFAULT = -2 };
enum { UNSETTLED = 1 }; /* a post's outcome, beside 0 and the errors */
enum role { ROLE_OWN, ROLE_POOL, ROLE_TOPIC, ROLE_WORKER, ROLES }; /* only a client is a worker */
enum publishing { NOT_PUBLISHED, PUBLISHED, RETAINED };

/* What the host must do about a message that the actor has taken. */
enum action {
    ACTION_FINISH,
    ACTION_KEEP,  /* leave it unfinished until host_release; only for a client */
    ACTION_FAIL,  /* make it a dead letter */
    ACTION_EXIT,  /* finish it, and end cleanly */
    ACTION_CRASH, /* end abruptly */
};

struct destination {
    uint64_t port;
    char name[24]; /* or empty, for the port */
    enum publishing publishing;
    bool is_flood; /* the message has the largest padding */
};

struct letter {
    uint64_t sender, serial;
};

struct held_call {
    uint64_t call;
    struct letter letter;
};

struct kept_post {
    void *handle;
    uint64_t port;
    struct letter letter;
};

/* A post or a call, as the host hands it to the actor. */
struct delivery {
    uint64_t port, sender, missed;
    const char *name; /* without a NUL; or NULL */
    size_t name_size;
    bool is_retained;
    /* The host's own handle on a call, or 0 for a post. Each is given to host_answer once, which ends the
     * life of its message. */
    uint64_t call;
    void *handle; /* for host_release */
    struct reader value;
};

struct actor {
    void *host;
    int journal;
    uint64_t id, random, serial, open_calls;
    bool is_quiet, is_client;
    char name[24];
    const char *worker_pool; /* the pool of processes that a client joins, sooner or later */
    unsigned worker_concurrency;
    uint64_t home; /* takes commands, bounces and death notices */
    uint64_t ports[ROLES], slot_ports[SLOTS];
    uint64_t feed;     /* the port that subscribes to patterns */
    uint64_t patterns; /* a bit for each that it has now */
    uint64_t marker;   /* the serial of the conductor's last publish to "marker" */
    bool awaits_markers;
    struct held_call held[MOST_HELD];
    struct kept_post kept[MOST_KEPT];
    unsigned held_count, kept_count;
};

void actor_note(const struct actor *actor, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* An isolate that reloads another must have been given that one's `patterns`. */
void actor_start(struct actor *actor, const char *runtime, uint64_t predecessor);
/* Gives the milliseconds until the next. */
int actor_tick(struct actor *actor);
/* An isolate's stop hook. */
void actor_stop(struct actor *actor);
enum action actor_receive(struct actor *actor, struct delivery delivery);
void actor_end_call(struct actor *actor, uint64_t serial, int status, bool delivered, struct reader reply);

/* What the host provides. */
const char *host_error_name(int code);
uint64_t host_open(struct actor *actor);
void host_close(struct actor *actor, uint64_t port);
int host_register(struct actor *actor, enum role role, const char *name, uint64_t port, unsigned concurrency);
int host_unregister(struct actor *actor, const char *name);
uint64_t host_lookup(struct actor *actor, const char *name);
void host_watch(struct actor *actor, uint64_t port);
/* With `more`, it may stay UNSETTLED until host_flush gives the outcome that all of those share, if
 * they do. */
int host_post(struct actor *actor, const struct destination *to, const struct buffer *message, int timeout_ms,
              bool more);
int host_flush(struct actor *actor, unsigned count);
int host_call(struct actor *actor, const struct destination *to, const struct buffer *message, int timeout_ms,
              uint64_t serial);
/* Finishes a post that was kept. */
void host_release(struct actor *actor, void *handle);
void host_defer(struct actor *actor, uint64_t call);
/* NULL fails the call. */
void host_answer(struct actor *actor, uint64_t call, const struct buffer *reply);
