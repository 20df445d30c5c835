/* What a connection does while the daemon stops.
 *
 * When the connection learns of the stop, it measures how much input its client has written. That input is
 * handled as usual, however long flow control holds it back. Later sends are refused, unless the client is
 * handling a message, or is a program that has been told to stop. When the connection is told to end, it
 * measures the input again, and refuses every send in it. So nothing that a client has written is dropped
 * without being counted. It then ends once the disk has finished what it had, so that every job that is
 * stored is also confirmed. */
#pragma once

#include "proto/fault.h"
#include "proto/reader.h"

#include <stdatomic.h>

struct connection;

enum stopping_step {
    STOPPING_NOT_YET,
    STOPPING_DRAINING,
    STOPPING_LAST_INPUT, /* the connection ends once it has read up to `input_end` */
};

struct stopping {
    enum stopping_step step;
    uint64_t input_end; /* the connection's `bytes_read` once it has read the input that was measured */
    uint64_t disk_mark; /* from STOPPING_LAST_INPUT on: what the disk has to reach */

    /* The runner writes these after each round, for the event loop. */
    atomic_bool has_finished_work; /* it has read the measured input, and no delivery is unfinished */
    atomic_bool has_written_all;
    atomic_bool awaits_disk; /* the disk does not wake the connection for that, so the event loop does */

    atomic_bool must_end; /* the event loop sets this, and then wakes the connection */
};

/* The runner calls these before and after each round of reading and writing, while the daemon stops.
 * `has_more_input` is false if the round has found no more input. */
void stopping_before_round(struct connection *connection);
void stopping_after_round(struct connection *connection, bool has_more_input);

/* These return ISO_E_CLOSED if the frame that is being handled is new work, which the daemon no longer takes.
 * Call them only if the step is not STOPPING_NOT_YET. `request` begins with the method's name. */
int stopping_check_send(const struct connection *connection, size_t frame_size, struct fault *fault);
int stopping_check_request(struct connection *connection, size_t frame_size, struct reader request,
                           struct fault *fault);
