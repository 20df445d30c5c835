/* Runs a client's requests, and implements the methods that concern the connection itself. */
#pragma once

#include "daemon/connection/connection.h"

/* In both functions, `request` is what follows the frame's id. */
bool method_is_hello(uint64_t frame_kind, struct reader request);

/* Runs the method, whose result is written now or later. If this returns an error, the caller writes that. */
int method_invoke(struct connection *connection, uint64_t id, struct reader *request, struct fault *fault);
