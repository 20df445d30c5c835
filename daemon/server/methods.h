/* A client's requests, and the methods that concern the connection itself. */
#pragma once

#include "daemon/server/connection.h"

/* `request` is what follows the frame's id. */
bool session_is_hello(uint64_t frame_kind, struct reader request);

/* Runs it and writes its result, now or later. An error is the caller's to write. */
int session_request(struct connection *connection, uint64_t id, struct reader *request, struct fault *fault);
