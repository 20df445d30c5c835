/* Decodes a client's frames and acts on them. docs/protocol.md describes the kinds of frame. */
#pragma once

#include "daemon/connection/connection.h"

/* `body` is what follows the length. Returns the work done beyond reading it, as bytes of the batch. */
size_t frame_handle(struct connection *connection, struct reader body);

/* For a large frame of which only the start, `head`, has arrived: whether it replies to a pending call. */
bool frame_is_pending_reply(struct connection *connection, struct reader head);

/* Whether the frame is a post that may be handled although reading is paused (flow_may_follow). */
bool frame_may_follow_blocked(struct connection *connection, struct reader head);

/* Refuses a large frame of which only the start, `head`, has arrived. */
void frame_refuse(struct connection *connection, struct reader head, struct fault *fault);
