/* A dead letter is a post that was accepted, but that its receiver has not finished and never will. Every
 * accepted post ends either here or in count_finished. Everything here needs the registry, and no actor's
 * lock. */
#pragma once

#include "daemon/actor/actor.h"

/* Why a message will not be finished. */
struct loss {
    int code;           /* the `reason` of a post's bounce, and the error of a call */
    const char *cause;  /* a phrase such as "its port was closed" */
    bool was_delivered; /* the receiver may have seen the message */
};

struct loss_cause {
    char text[512];
};

/* The loss of a post whose handler has failed with this error, which may be any bytes. It points into
 * `cause`. Unlike the rest, this needs no lock. */
struct loss loss_for_failed_handler(struct loss_cause *cause, const char *error, size_t error_size);

/* Reports the message and frees it. A call ends with an error. A post is counted and logged, and bounces if
 * its sender asked for that. */
void dead_letter(struct actor *receiver, struct message *message, struct loss loss);

/* The same for a list of messages, with one line in the log. It empties the list. The end of a long list is
 * deferred (daemon/actor/deferred.h). */
void dead_letter_all(struct actor *receiver, struct list *messages, struct loss loss);

/* The two halves of dead_letter, for a caller that logs many at once. The first returns how many posts it has
 * counted, which is 0 or 1. */
size_t dead_letter_unlogged(struct actor *receiver, struct message *message, struct loss loss);
void log_dead_letters(struct actor *receiver, size_t count, struct loss loss);
