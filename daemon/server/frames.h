/* What a client's frame does. */
#pragma once

#include "daemon/server/connection.h"

/* `body` is what follows the length. Returns the work that it took beyond reading it, reckoned in bytes. */
size_t dispatch_frame(struct connection *connection, struct reader body);

/* For a frame of which only the start has come. */
bool dispatch_is_owed_answer(struct connection *connection, struct reader head);
void dispatch_refusal(struct connection *connection, struct reader head, struct fault *fault);
