/* The state behind the reply function that `receive` returns for a call. */
#pragma once

#include "daemon/delivery/request.h"
#include "daemon/lua/vm/object.h"

/* The function's one upvalue. Collecting it unused fails the call. Its user value is the event that took
 * the call, so that it can clear that event's `reply`. */
struct reply {
    struct object object;
    struct request *call; /* NULL once answered */
};
