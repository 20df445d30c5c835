/* The frames of streams and cancellation, in both directions (docs/protocol.md). For the connection's runner.
 */
#pragma once

#include "daemon/connection/connection.h"

/* These handle the client's frames. `number` is that of a delivery, and `id` that of the client's own call.
 */

/* Returns an error if the part cannot be emitted, and the call must therefore fail. */
int streams_on_part(struct connection *connection, uint64_t number, struct value part, struct fault *fault);
void streams_on_begin(struct connection *connection, uint64_t number);
void streams_on_read(struct connection *connection, uint64_t id, uint64_t cost);
void streams_on_cancel(struct connection *connection, uint64_t id);

/* Writes the parts that wait in one of the client's calls. */
void streams_write_parts(struct connection *connection, struct request *call);

/* A connection's operation on_call_change. */
void streams_on_call_change(struct actor *actor, struct request *call);

/* The blocked send of one of the client's calls has ended, and is about to be freed. */
void streams_on_unblocked(struct connection *connection, const struct blocked_send *blocked);
