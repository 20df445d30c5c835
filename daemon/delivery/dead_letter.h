/* What becomes of an accepted message that its receiver will never see. Both need the registry. */
#pragma once

#include "daemon/actor/actor.h"

/* Counts and frees the message, ending its call or bouncing it. */
void dead_letter(struct actor *receiver, struct message *message, const char *cause);

/* Likewise, where the reason is not ISO_E_CLOSED. */
void dead_letter_as(struct actor *receiver, struct message *message, int code, const char *cause);
