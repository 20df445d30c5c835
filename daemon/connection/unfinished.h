/* The deliveries that have been written to a client, and that it has not reported as finished. They are in an
 * array, in the order of their numbers, since most are finished in that order. A delivery that is taken out
 * of the middle leaves a hole, until there are more holes than messages. A zeroed struct is empty. */
#pragma once

#include "daemon/actor/message.h"

struct delivery {
    uint64_t number;
    struct message *message; /* NULL for a hole */
    uint64_t shared_to;      /* if the message is shared (feed.h), the id of its port; otherwise 0 */
};

static inline uint64_t delivery_port(const struct delivery *delivery) {
    return delivery->shared_to ? delivery->shared_to : delivery->message->to;
}

struct unfinished {
    struct delivery *begin, *end; /* within `storage` */
    struct delivery *storage, *storage_end;
    size_t count, bytes; /* of the messages, by message_cost */
    size_t shared;       /* the part of `bytes` that is in blobs */
};

/* These add a message to `bytes` and `shared`, and subtract it. */
static inline void unfinished_charge(struct unfinished *unfinished, const struct message *message) {
    unfinished->bytes += message_cost(message);
    if (message_has_blobs(message))
        unfinished->shared += message_shared_cost(message);
}

static inline void unfinished_refund(struct unfinished *unfinished, const struct message *message) {
    unfinished->bytes -= message_cost(message);
    if (message_has_blobs(message))
        unfinished->shared -= message_shared_cost(message);
}

/* It must be empty. */
void unfinished_deinit(struct unfinished *unfinished);

bool unfinished_grow(struct unfinished *unfinished);

/* Returns false if out of memory. */
static inline bool unfinished_append(struct unfinished *unfinished, uint64_t number, struct message *message,
                                     uint64_t shared_to) {
    if (unfinished->end == unfinished->storage_end && !unfinished_grow(unfinished))
        return false;
    *unfinished->end++ = (struct delivery){number, message, shared_to};
    unfinished->count++;
    unfinished_charge(unfinished, message);
    return true;
}

/* The first delivery or hole whose number is `number` or more, or else `end`. */
struct delivery *unfinished_seek(const struct unfinished *unfinished, uint64_t number);

/* Takes the message out of a delivery, which becomes a hole. Pointers to deliveries stay valid. */
static inline struct message *unfinished_take(struct unfinished *unfinished, struct delivery *delivery) {
    struct message *message = delivery->message;
    delivery->message = NULL;
    unfinished->count--;
    unfinished_refund(unfinished, message);
    return message;
}

/* Call this after taking messages. It removes holes, so pointers to deliveries are then invalid. */
void unfinished_compact(struct unfinished *unfinished);

/* Makes an array that is mostly unused smaller, since thousands of clients may be idle. */
void unfinished_shrink(struct unfinished *unfinished);

/* The memory that it holds beside blobs. This allows for some holes and unused places in the array. */
static inline size_t unfinished_cost(const struct unfinished *unfinished) {
    return unfinished->bytes - unfinished->shared + unfinished->count * 3 * sizeof(struct delivery);
}
