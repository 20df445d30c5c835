/* Controls an isolate through its control port. Any actor's runner may call these.
 *
 * The calling thread carries out an immediate command itself, so that works on an isolate that is paused,
 * looping or stuck. Any other command is queued until just before the isolate's next event. A command with a
 * wrong capability, or for an isolate that has ended, is ignored. A listener is any actor's port id, and is
 * ignored if it is closed. A runtime must check isolate_has_ended afterwards, since the target may be the
 * caller or its linked parent. */
#pragma once

#include "daemon/isolate/isolate.h"

enum priority { PRIORITY_IMMEDIATE, PRIORITY_BEFORE_NEXT_EVENT };

enum { PAUSE_TOKEN_LIMIT = 1024 };

struct control_target {
    struct broker *broker;
    uint64_t control_port;
    uint64_t capability; /* the secret number that the command needs, or 0 */
};

/* These need the pause capability. An isolate stays paused until every token that paused it has
 * resumed it. */
int control_pause(struct control_target target, uint64_t token, struct fault *fault);
void control_resume(struct control_target target, uint64_t token);
void control_resume_all(struct control_target target);

/* These need the terminate capability. After a stop, the isolate handles what it has accepted, and
 * then ends. */
int control_kill(struct control_target target, enum priority priority, struct fault *fault);
void control_kill_with_descendants(struct control_target target); /* always immediate */
void control_stop(struct control_target target);
void control_set_errors_fatal(struct control_target target, bool fatal);

/* These need no capability. */
int control_ping(struct control_target target, uint64_t listener, struct value response,
                 enum priority priority, struct fault *fault);
int control_add_exit_listener(struct control_target target, uint64_t listener, struct value response,
                              struct fault *fault);
void control_remove_exit_listener(struct control_target target, uint64_t listener);
int control_add_error_listener(struct control_target target, uint64_t listener, struct fault *fault);
void control_remove_error_listener(struct control_target target, uint64_t listener);

/* For the daemon's shutdown: stops every isolate, and kills those that cannot stop because they
 * are paused. */
void control_stop_all(struct broker *broker);

/* For the isolate's runner, between events: carries out the queued commands. */
void control_run_queued(struct isolate *isolate);

/* These need the registry. */
void control_stop_locked(struct isolate *isolate);
void control_drop_queued(struct isolate *isolate);
int control_add_token(struct isolate *isolate, uint64_t token, struct fault *fault);
