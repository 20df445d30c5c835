/* The calls that have been delivered to a client and await its reply, by the number of their delivery. A
 * zeroed struct is empty. */
#pragma once

#include "daemon/delivery/request.h"

struct pending_replies {
    struct table table;

    size_t count_after_sweep;
};

/* Moves the message's call here. If out of memory, it returns false and leaves the call. */
bool pending_replies_add(struct pending_replies *pending, struct actor *client, struct message *message,
                         uint64_t id);

/* The call with this id, or NULL. */
struct request *pending_replies_find(struct pending_replies *pending, uint64_t id);

/* These record that the client has sent FRAME_START for a call, and find a call for which it has not. */
void pending_replies_mark_started(struct pending_replies *pending, uint64_t id);
bool pending_replies_has_unstarted(struct pending_replies *pending, uint64_t id);

/* Removes and returns the call with this id, which the caller must then answer. NULL if there is none. */
struct request *pending_replies_take(struct pending_replies *pending, uint64_t id);

/* Call this after the client's actor is closed, which has ended the calls. */
void pending_replies_deinit(struct pending_replies *pending);
