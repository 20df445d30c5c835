/* How an actor's runner takes mail from its mailbox, and says when it has finished with a message. A message
 * takes room in the mailbox until then, so a slow receiver holds its senders back. */
#pragma once

#include "daemon/actor/actor.h"

enum take_result {
    TAKE_MAIL,
    TAKE_WOKEN, /* actor_wake was called since the last take, so the runner should look at its other work */
    TAKE_EMPTY,
};

/* Takes the next mail that passes the filter. With `go_idle`, TAKE_EMPTY ends the turn: another thread may
 * already be running the actor, or may have freed it. */
enum take_result actor_take_mail(struct actor *actor, enum mail_filter filter, bool go_idle,
                                 struct mail **mail);

/* Whether any mail waits, or any send is blocked on this actor. */
bool actor_has_mail(struct actor *actor);

/* Whether any message waits. Results do not count. */
bool actor_has_messages(struct actor *actor);

/* The runner calls one of these three for each message that it has taken. Each frees the message's room. */

/* The message is handled. This frees it, and fails its call if that is still attached. */
void actor_finish_message(struct actor *actor, struct message *message);

/* The caller keeps the message, and frees it later. */
void actor_detach_message(struct actor *actor, struct message *message);

/* The message will not be handled after all, because the receiver has disconnected. It is a dead letter. */
void actor_abandon_message(struct actor *actor, struct message *message);
