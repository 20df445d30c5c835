/* How an actor's runner takes mail from its mailbox, and says when it has finished with a message. A message
 * takes room in the mailbox until then, so a slow receiver holds its senders back. */
#pragma once

#include "daemon/account/counters.h"
#include "daemon/delivery/dead_letter.h"

enum take_result {
    TAKE_MAIL,
    TAKE_WOKEN, /* there is no mail this time, but the runner should look at its other work and take again */
    TAKE_EMPTY,
};

/* Takes the next mail that passes the filter. With `go_idle`, TAKE_EMPTY ends the turn: another thread may
 * already be running the actor, or may have freed it. */
enum take_result actor_take_mail(struct actor *actor, enum mail_filter filter, bool go_idle,
                                 struct mail **mail);

/* For a runner that has made room without finishing mail: lets the proxies that wait for room try again. */
void actor_resume_proxies(struct actor *actor);

/* Whether any mail waits, or any send is blocked on this actor. */
bool actor_has_mail(struct actor *actor);

/* Whether any message waits. Results do not count. */
bool actor_has_messages(struct actor *actor);

/* For the runner, or with the lock of an actor that is not scheduled: whether it has taken a message and not
 * finished it. Streams do not count, since neither a stop nor a live reload waits for them. */
bool actor_is_handling(const struct actor *actor);

/* The runner calls one of these four for each message that it has taken. Each frees the message's room. */

/* The message is handled. This frees it. A call that is still attached fails, unless it is a job. */
void actor_finish_message(struct actor *actor, struct message *message);

/* The post will not be finished, for example because its handler has failed. It becomes a dead letter. */
void actor_abandon_message(struct actor *actor, struct message *message, struct loss loss);

/* The actor's code has not seen the message, and cannot take it. A call ends with the error, and a post
 * becomes a dead letter. */
void actor_reject_message(struct actor *actor, struct message *message, const struct fault *fault);

/* The caller keeps the message, for example until another process says what became of it. */
void actor_detach_message(struct actor *actor, struct message *message);

/* The runner then calls one of these for each detached message. */

/* Frees the message. Call actor_report_progress after a batch of them. */
void actor_finish_detached(struct actor *actor, struct message *message);

/* Makes a dead letter of the message. */
void actor_abandon_detached(struct actor *actor, struct message *message, struct loss loss);

/* Makes dead letters of a list of messages, and empties the list. */
void actor_abandon_all_detached(struct actor *actor, struct list *messages, struct loss loss);

/* Puts a message that nobody has seen back at the front of the mailbox, for one of the actor's ports. `call`
 * is the unanswered call that was detached from it, or NULL. */
void actor_return_detached(struct actor *actor, struct message *message, struct port *port,
                           struct request *call);

/* Tells the senders that are blocked on the actor that it is making progress. */
void actor_report_progress(struct actor *actor);

/* For whoever frees an accepted message that is not a dead letter. */
static inline void count_finished(const struct message *message) {
    counter_add(COUNTER_POSTS_FINISHED, message_is_counted(message));
}

/* A retained value that its subscriber never saw is finished too, since the next subscription gets it. */
static inline void count_unread_value(const struct message *message) {
    count_finished(message);
    counter_add(COUNTER_UNREAD_VALUES, message_is_counted(message));
}
