/* A dead letter is a message that was accepted, but that its receiver will never handle. */
#pragma once

#include "daemon/actor/actor.h"

/* With the registry held, and no actor's lock: reports the message and frees it. A call ends with `code`. A
 * post is counted, and bounces if its sender asked for that. `cause` is a phrase such as "its port was
 * closed". */
void dead_letter(struct actor *receiver, struct message *message, int code, const char *cause);
