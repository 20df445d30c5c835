/* The calls that have been delivered to a client and await its reply, by the id in their delivery frames. A
 * zeroed struct is empty. */
#pragma once

#include "daemon/delivery/request.h"

struct pending_replies {
    struct table table;
    uint64_t last_id;
    size_t count_after_sweep;
};

/* Moves the message's call here, and returns its id. If out of memory, it returns 0 and leaves the call. */
uint64_t pending_replies_add(struct pending_replies *pending, struct actor *client, struct message *message);

/* Removes and returns the call with this id, which the caller must then answer. NULL if there is none. */
struct request *pending_replies_take(struct pending_replies *pending, uint64_t id);

/* Call this after the client's actor is closed, which has ended the calls. */
void pending_replies_deinit(struct pending_replies *pending);
