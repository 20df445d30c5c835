/* A worked example of a new kind of receiver: a journal that accepts a message only after it has committed
 * the message to storage. The send path knows it only through struct actor_ops.
 *
 * The journal's state is ACTOR_DEFERRING until it closes. So every send to it blocks, and stays in the wait
 * queue until the journal accepts or refuses it, or it times out. A send that times out during a commit may
 * be in storage all the same. The example leaves out how the stored messages are read. */
#pragma once

#include "daemon/actor/port.h"

struct storage {
    /* Writes a batch of msgpack values, and returns NULL or the text of an error. It may block. */
    const char *(*commit)(struct storage *storage, const struct buffer *batch);
};

/* `*out` is the journal's one port. It is valid until journal_close. */
int journal_open(struct broker *broker, struct storage *storage, struct port **out, struct fault *fault);

/* Any thread may call it. The sends that still wait are refused with ISO_E_CLOSED. */
void journal_close(struct actor *journal);
