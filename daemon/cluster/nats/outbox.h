/* The outbox holds the messages that wait to be written to NATS. Any thread adds to `waiting`. The *writer*
 * is the thread that holds the link's `io` lock. It moves all waiting messages to `taken` in one step, and
 * passes those to libnats in batches. A new outbox is closed. */
#pragma once

#include "daemon/cluster/nats/publication.h"

#include <nats/nats.h>

struct outbox {
    struct lock lock;
    struct buffer waiting;
    bool is_open, was_found_full;

    /* Only the writer uses these. */
    struct buffer taken;
    size_t offset;      /* of the next message in `taken` */
    natsStatus refusal; /* why libnats did not accept that message, or NATS_OK */
};

/* Any thread may call these. */

void outbox_set_open(struct outbox *outbox, bool is_open);
size_t outbox_size(struct outbox *outbox);                 /* the bytes in `waiting` */
bool outbox_has_room(struct outbox *outbox, size_t limit); /* whether outbox_size is under `limit` */

/* Copies the message. Returns false if the outbox is closed or full. */
bool outbox_add(struct outbox *outbox, const struct publication *publication);

/* Returns true once when `waiting` has become empty after some caller found no room. */
bool outbox_has_drained(struct outbox *outbox);

/* Only the writer calls these. */

/* Moves `waiting` to `taken`. Returns false if that is more than `most` bytes, or if `taken` is not empty. */
bool outbox_take(struct outbox *outbox, size_t most);

/* Passes taken messages to libnats until `size` bytes have gone, none is left, or `refusal` is set. */
void outbox_publish_taken(struct outbox *outbox, natsConnection *connection, size_t size);

/* The next taken message, which must exist. Its whole payload is in `body`, and lasts until outbox_skip. */
struct publication outbox_peek(const struct outbox *outbox);

/* Drops the next taken message, and clears `refusal`. */
void outbox_skip(struct outbox *outbox);

/* Frees the buffers of a closed outbox. */
void outbox_clear(struct outbox *outbox);
