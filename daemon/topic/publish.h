/* Publishing: a post to a topic that may have no subscriber. The exchange accepts it in one step, in which it
 * is retained, captured, and copied to the subscribers or put into the backlog. */
#pragma once

#include "daemon/delivery/send.h"

enum post_mode {
    POST_PLAIN, /* it publishes only if its name is a topic, or if it is optional and its name is absent */
    POST_PUBLISH,
    POST_RETAIN, /* publishes, and keeps the value, unless the send `is_local_only` */
};

/* These two serve only post_or_publish. */
int publish_if_topic(struct actor *sender, const struct send *send, enum post_mode mode,
                     struct blocked_send **blocked, struct fault *fault);
__attribute__((cold)) void suggest_publish(struct actor *sender, const struct address *to,
                                           struct fault *fault);

/* Does what send_post does, for a program's post, which may be a publish. If the error comes from a queue
 * that captures the post, the subscribers have it all the same. */
static inline int post_or_publish(struct actor *sender, const struct send *send, enum post_mode mode,
                                  struct blocked_send **blocked, struct fault *fault) {
    if (mode != POST_PLAIN || send->optional)
        return publish_if_topic(sender, send, mode, blocked, fault);
    int error = send_post(sender, send, blocked, fault);
    if (error == ISO_E_NOT_FOUND)
        suggest_publish(sender, &send->to, fault);
    return error;
}

/* A topic's operation `accept`, for a plain post to its name or its id. */
int publish_posted(const struct send_attempt *attempt, struct blocked_send **blocked, struct fault *fault);

/* The exchange's operation `may_follow`. */
bool publish_may_follow(const struct blocked_send *last, const struct address *to);

/* For a peer's runner: publishes what its node has published to a valid name, whoever holds that name here.
 * The send `is_local_only`, and cannot wait. `serial` is 0, or the one that the node gave to a publish with
 * `retain`. After an error, nobody has the message. */
int publish_from_node(struct actor *peer, const struct send *send, uint64_t serial, struct fault *fault);

/* With a topic's lock held: publishes and frees a message of the daemon's, which that topic has accepted. */
void publish_accepted(struct message *message);
