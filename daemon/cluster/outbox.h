/* The messages that wait for the connection to NATS. Any thread adds them. The writer, which is whoever has
 * the connection to itself, takes all that wait at once, and passes those to libnats in batches. Zeroed, an
 * outbox is closed. */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/cluster/publication.h"

#include <nats/nats.h>

enum { OUTBOX_LIMIT = 32 << 20 };

struct outbox {
    struct lock lock; /* a leaf */
    struct buffer waiting;
    bool is_open, is_watched_for_room;

    /* The writer's. */
    struct buffer taken;
    size_t offset;      /* of the next message in `taken` */
    natsStatus refusal; /* why libnats did not accept that message, or NATS_OK */
};

/* Any thread. */

void outbox_set_open(struct outbox *outbox, bool is_open);

/* Copies the message. False if the outbox is closed or full. */
bool outbox_add(struct outbox *outbox, const struct publication *publication);

/* The bytes that wait to be taken. */
size_t outbox_size(struct outbox *outbox);

/* Whether less than `limit` waits to be taken. */
bool outbox_has_room(struct outbox *outbox, size_t limit);

/* True once when nothing waits any more, after somebody was told that there was no room. */
bool outbox_has_drained(struct outbox *outbox);

/* The writer. */

/* Takes what waits. False if that is larger than `most`, or if some of what was taken before is left. */
bool outbox_take(struct outbox *outbox, size_t most);

/* Passes taken messages to libnats until `size` bytes have gone, none is left, or `refusal` is set. */
void outbox_pass(struct outbox *outbox, natsConnection *connection, size_t size);

/* The next taken message, which must exist. Its whole payload is in `body`. It lasts until outbox_skip. */
struct publication outbox_peek(const struct outbox *outbox);

/* Drops the next taken message, and clears `refusal`. */
void outbox_skip(struct outbox *outbox);

/* Frees the memory of an outbox that is closed. */
void outbox_clear(struct outbox *outbox);
