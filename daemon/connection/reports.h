/* What becomes of the messages that a connection has taken from its mailbox.
 *
 * Deliveries are numbered from 1. For a simple client, a delivery is finished when it has been written. A
 * client that asked for `reports` says itself which deliveries it has finished, and which it returns unseen.
 * Until then the connection keeps each message, though that no longer takes room in the mailbox.
 *
 * A message that nobody has seen goes back to the front of the mailbox. So when its port closes, it goes back
 * to its pool or becomes a dead letter like any other unread message, and in the same order. */
#pragma once

#include "daemon/connection/connection.h"

/* The output has been written up to this position. */
void reports_on_written(struct connection *connection, uint64_t written);

/* The client has answered the delivery with this number, which finishes it. `error` is NULL, or the text of
 * the answer's error, which makes a post a dead letter instead. */
void reports_on_answer(struct connection *connection, uint64_t number, const char *error, size_t error_size);

/* These handle FRAME_FINISHED and FRAME_RETURN, and return the work done, as bytes of a batch of input. */
size_t reports_on_finished(struct connection *connection, uint64_t first, uint64_t count);
size_t reports_on_return(struct connection *connection, uint64_t after, uint64_t port_id);

/* Handles FRAME_START. The number 0 only says that the client will send one before each call. */
void reports_on_start(struct connection *connection, uint64_t number);

/* Call this just before the client's actor is closed. It discards the output, whose messages nobody has seen.
 * The posts that the client got and did not finish become dead letters. If it reports starts, the calls that
 * it has not started go back. */
void reports_on_disconnect(struct connection *connection);

/* Closes the daemon's copies of the descriptors in a delivered call, which will never go back to its pool. */
void reports_drop_descriptors(struct connection *connection, uint64_t number);
