/* One actor of the chaos test, the same in a client (client.c) and in a native isolate (module.c); actor.lua
 * is its twin. It sends at random, answers what it gets, and writes both down in the records of history.py.
 */
#pragma once

#include "proto/writer.h"

enum { SLOTS = 12, MOST_HELD = 16, WAIT_FOREVER = -1, WAIT_DEFAULT = -2 };
enum { UNSETTLED = 1 }; /* a post's outcome, beside 0 and the errors */
enum role { ROLE_OWN, ROLE_POOL, ROLE_TOPIC, ROLES };

struct destination {
    uint64_t port;
    char name[24]; /* or empty, for the port */
};

struct letter {
    uint64_t sender, serial;
};

struct held_call {
    uint64_t call;
    struct letter letter;
};

struct actor {
    void *host;
    int journal;
    uint64_t id, random, serial, open_calls;
    bool is_quiet, may_wait_forever;
    char name[24];
    uint64_t home; /* takes commands, bounces and death notices */
    uint64_t ports[ROLES], slot_ports[SLOTS];
    struct held_call held[MOST_HELD];
    unsigned held_count;
};

enum command { COMMAND_NONE, COMMAND_EXIT, COMMAND_CRASH };

void actor_note(const struct actor *actor, const char *format, ...) __attribute__((format(printf, 2, 3)));
void actor_start(struct actor *actor, const char *runtime, uint64_t predecessor);
/* Gives the milliseconds until the next. */
int actor_tick(struct actor *actor);
/* A `call` is the host's own handle on it, or 0 for a post. Each is given to host_answer once,
 * which ends the life of its message. */
void actor_receive(struct actor *actor, uint64_t port, uint64_t call, uint64_t sender, uint64_t missed,
                   struct reader message);
enum command actor_receive_at_home(struct actor *actor, uint64_t call, struct reader message);
void actor_end_call(struct actor *actor, uint64_t serial, int status, bool delivered, struct reader reply);

/* What the host provides. */
const char *host_error_name(int code);
uint64_t host_open(struct actor *actor);
void host_close(struct actor *actor, uint64_t port);
int host_register(struct actor *actor, enum role role, const char *name, uint64_t port);
uint64_t host_lookup(struct actor *actor, const char *name);
void host_watch(struct actor *actor, uint64_t port);
/* With `more`, it may stay UNSETTLED until host_flush says whether all of those were accepted. */
int host_post(struct actor *actor, const struct destination *to, const struct buffer *message, int timeout_ms,
              bool more);
bool host_flush(struct actor *actor);
int host_call(struct actor *actor, const struct destination *to, const struct buffer *message, int timeout_ms,
              uint64_t serial);
void host_defer(struct actor *actor, uint64_t call);
/* NULL fails the call. */
void host_answer(struct actor *actor, uint64_t call, const struct buffer *reply);
