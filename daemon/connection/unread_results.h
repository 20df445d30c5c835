/* Stops reading from a client that leaves its results unread, since its next frames would only cause more.
 * Reading goes on as soon as the client has caught up. A client that reads while it waits to write, as
 * libisoport and the Python client do, is therefore only slowed down.
 *
 * While memory is plentiful a client may leave twice mailbox_size unread, deliveries included. Otherwise only
 * results count, since a client that reads nothing until it has written its reply would be stuck for good. */
#pragma once

#include "daemon/connection/output.h"

/* A zeroed struct has nothing unread. */
struct unread_results {
    size_t in_output; /* at most this much of the output is results of the client's own frames */
    uint64_t end;     /* the value of `output.written` at which all of those are written */
    size_t counted;   /* this client's part of the event loop's `unread_result_bytes` */
    bool pauses_reading;
};

struct connection;

/* Notes that all the output after the position `start`, an earlier output_end, is results. */
static inline void unread_results_add(struct unread_results *unread, const struct output *output,
                                      uint64_t start) {
    if (output_end(output) <= start)
        return;
    if (output->written >= unread->end)
        unread->in_output = 0;
    unread->end = output_end(output);
    unread->in_output += unread->end - start;
}

/* Call this after writing. It sets `pauses_reading`, and returns true if that has just become false. */
bool unread_results_update(struct connection *connection);

void unread_results_deinit(struct connection *connection);
