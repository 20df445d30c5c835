/* A broker, an observer that records, and actors that do nothing by themselves.
 *
 * The test's thread is the runner of every test actor, so a test sends, takes and finishes each message
 * itself. No event loop runs, so a timeout expires only in expire_within. */
#pragma once

#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/send.h"
#include "tests/unit/support.h"

enum {
    /* The cost of a numbered message. Accounts follow a mailbox in whole pages, and this makes them see each
     * message. */
    COST = 4096,
    MAILBOX_SIZE = 4 * COST,

    /* In milliseconds. Timeouts are hours, so that the time that a test takes makes no difference. */
    HOUR = 3600 * 1000,
    SEND_TIMEOUT = 5 * HOUR,
    CALL_TIMEOUT = 10 * HOUR,
};

extern struct broker broker;
extern struct observer observer; /* a test may replace any of its functions */
extern struct actor *sender, *receiver;
extern struct port *port;                /* the receiver's */
extern _Thread_local struct fault fault; /* the latest error */

void fixture_setup(void);

/* Ends the remaining actors, and checks that each is freed and that every account is back at zero. */
void fixture_teardown(void);

/* What the observer was told since the last call, such as "refusal:full dead_letter:3". */
const char *take_events(void);

/* Actors */

struct test_actor {
    struct actor actor;
    struct list link;
    unsigned turns; /* how often it was scheduled since count_turns */
};

void test_actor_run(struct task *task);
void test_actor_free(struct actor *actor);

/* How the operations of each kind of test actor begin. */
#define TEST_ACTOR_OPS .noun = "actor", .run = test_actor_run, .free = test_actor_free, .runs_inline = true

extern const struct actor_ops plain_ops;
extern const struct actor_ops halting_ops; /* like an isolate, it halts while one of its sends is blocked */

struct actor *new_actor(const struct actor_ops *ops);

/* A plain actor with a quota of its own. Its user has no other actor. */
struct actor *new_actor_with_quota(void);

struct port *new_port(struct actor *owner);

/* The first step of an actor's end, with the reason "killed". */
void close_actor(struct actor *actor);

/* Closes the actor, unless it is closed already, and destroys it. */
void end_actor(struct actor *actor);

void end_all_actors(void);

/* Ends the actor's turn. It must have no mail that passes the filter. */
void go_idle(struct actor *actor, enum mail_filter filter);

/* Runs the actors that are scheduled, and returns how many turns this actor has had since the last call. */
unsigned count_turns(struct actor *actor);

/* Expires the actor's timer if it is armed for no more than this many milliseconds from now. */
void expire_within(struct actor *actor, int64_t milliseconds);

/* Sending */

/* A value that holds a number, and makes a message of this cost. It is valid until the thread's next such
 * value. */
struct value numbered(int number, size_t cost);
int number_of(struct value value);

/* Sends of a numbered message of the cost COST, which block for the default timeout. */
struct send to_id(uint64_t id, int number);
struct send to_port(const struct port *to, int number);
struct send to_name(const char *name, int number);

/* Each returns the send with one thing changed. */
struct send with_cost(struct send send, size_t cost);
struct send with_timeout(struct send send, int64_t timeout_ms);
struct send with_if_full(struct send send, enum if_full if_full);

enum { ACCEPTED, BLOCKED };

/* These return ACCEPTED, BLOCKED or an error. */
int post(struct actor *from, struct send send);
int start_call(struct actor *from, struct send send, struct request **call);

/* Posts the numbers from `first` to `last` from `sender`. Each must be accepted. */
void post_range(const struct port *to, int first, int last);
void post_range_to_name(const char *name, int first, int last);

/* Receiving */

/* These take the actor's next mail, which must be of that kind, or return NULL if there is none. */
struct message *take_message(struct actor *actor);
struct request *take_result(struct actor *actor);

/* Takes and finishes messages until there are none, and lists them, as in "1 2 3". A value that is not
 * numbered is shown as JSON. */
const char *receive_all(struct actor *actor);

/* Takes and finishes one message, frees its room, and returns its number. */
int receive_one(struct actor *actor);

/* Takes the outcomes of the actor's blocked sends, and lists them, as in "5:ok 6:full". */
const char *take_outcomes(struct actor *actor);

/* Takes and finishes the actor's results, and lists them, as in "ok timeout+delivered". The suffix marks a
 * failed call that its callee had taken. */
const char *take_results(struct actor *actor);
