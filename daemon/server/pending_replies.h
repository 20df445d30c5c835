/* The calls that a client has been given and has not answered, by the id that it knows them by.
 * A zeroed one is empty. */
#pragma once

#include "daemon/delivery/request.h"

struct owed {
    struct table table;
    uint64_t last_id;
    size_t count_after_sweep;
};

/* Takes the message's call, and gives its id. 0 if out of memory, with the call still in the message. */
uint64_t owed_add(struct owed *owed, struct actor *client, struct message *message);

/* The call, which must now be answered, or NULL. */
struct request *owed_take(struct owed *owed, uint64_t id);

/* Once the client is closed, which has ended the calls. */
void owed_deinit(struct owed *owed);
