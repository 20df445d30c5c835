/* Control of an isolate through its control port, from any actor's runner.
 *
 * An immediate request is carried out here and now, by the thread that makes it, so it works on an isolate
 * that is paused, looping or stuck. The others wait for the isolate's next event. A wrong capability, or an
 * isolate that is gone, is ignored. Listeners are anyone's port ids; a closed one is ignored too. A runtime
 * checks isolate_has_ended afterwards, since the target may be the caller or its linked parent. */
#pragma once

#include "daemon/isolate/isolate.h"

enum priority { PRIORITY_IMMEDIATE, PRIORITY_BEFORE_NEXT_EVENT };

enum { PAUSE_TOKEN_LIMIT = 1024 };

struct control_target {
    struct broker *broker;
    uint64_t control_port;
    uint64_t capability; /* the one that the request needs, or 0 */
};

/* These need the pause capability. A new capability or token is a random_id(). */
int control_pause(struct control_target target, uint64_t token, struct fault *fault);
void control_resume(struct control_target target, uint64_t token);
void control_resume_all(struct control_target target);

/* These need the terminate capability. */
int control_kill(struct control_target target, enum priority priority, struct fault *fault);
void control_stop(struct control_target target);
void control_set_errors_fatal(struct control_target target, bool fatal);

/* These need none. */
int control_ping(struct control_target target, uint64_t listener, struct value response,
                 enum priority priority, struct fault *fault);
int control_add_exit_listener(struct control_target target, uint64_t listener, struct value response,
                              struct fault *fault);
void control_remove_exit_listener(struct control_target target, uint64_t listener);
int control_add_error_listener(struct control_target target, uint64_t listener, struct fault *fault);
void control_remove_error_listener(struct control_target target, uint64_t listener);

/* For the daemon's own end: stops every isolate, and kills those that are paused and so could not. */
void control_stop_all(struct broker *broker);

/* With the registry held. */
void control_order_stop(struct isolate *isolate);

/* For the rest of core. */
void control_obey_orders(struct isolate *isolate); /* its runner, between events */
void control_drop_orders(struct isolate *isolate); /* with the registry held */
int control_add_token(struct isolate *isolate, uint64_t token, struct fault *fault); /* likewise */
