/* The disk's errors name the state folder, which is not for every user to know. Whatever a user with only the
 * right `send` can ask of a queue gets its errors through these functions. */
#pragma once

#include "daemon/delivery/request.h"

/* Returns `failure`, or one with the same code and no path if `viewer` may not see it. Accepts NULL. */
const struct fault *failure_shown_to(const struct actor *viewer, const struct fault *failure);

/* Ends the request with the failure, as its owner may see it. */
void failure_end_request(struct request *request, const struct fault *failure);

/* Does what disk_check does, with an error that `viewer` may see. */
int failure_check_disk(const struct actor *viewer, struct fault *fault);
