/* The names of an isolate that is being reloaded. What its successor registers of them is only *claimed*, and
 * the old isolate keeps it. Then all change hands in one step, with the messages that wait for them; or none
 * does. Everything here needs the registry. */
#pragma once

#include "daemon/actor/name.h"
#include "daemon/actor/port.h"

struct name_transfer {
    struct actor *from;
    struct table claims;
};

/* The name_transfer to this actor, if it is a successor that has yet to take over. */
struct name_transfer *name_transfer_to(struct actor *actor);

int name_transfer_claim(struct name_transfer *name_transfer, struct name *name, struct port *port,
                        uint32_t concurrency, struct fault *fault);

/* For one port, or with 0 for all. False if there was none. */
bool name_transfer_drop_claims(struct name_transfer *name_transfer, struct name *name, uint64_t port_id);

/* A name that the successor has still to claim, or NULL. It needs those that the old isolate provides; or if
 * there are none, all but its topics. */
const struct name *name_transfer_find_missing(struct name_transfer *name_transfer);

/* On the successor's runner, so that it takes no new message before the older ones are in front of it. The
 * old isolate refuses messages from then on, and its caller ends it. */
void name_transfer_complete(struct name_transfer *name_transfer, struct actor *successor);

void name_transfer_deinit(struct name_transfer *name_transfer);
