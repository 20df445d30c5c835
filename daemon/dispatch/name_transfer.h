/* The names of an isolate that is being reloaded. What its successor registers of them is only *claimed*, and
 * the old isolate keeps it. Then all change hands in one step, with the messages that wait for them; or none
 * does. Everything here needs the registry. */
#pragma once

#include "daemon/actor/name.h"
#include "daemon/actor/port.h"

struct handover {
    struct handler *from;
    struct table claims;
};

/* The handover to this handler, if it is a successor that has yet to take over. */
struct handover *handover_to(struct handler *handler);

int handover_claim(struct handover *handover, struct name *name, struct port *port, uint32_t concurrency,
                   struct fault *fault);

/* For one port, or with 0 for all. False if there was none. */
bool handover_drop_claims(struct handover *handover, struct name *name, uint64_t port_id);

/* A name that the successor has still to claim, or NULL. It needs those that the old isolate provides; or if
 * there are none, all but its topics. */
const struct name *handover_find_missing(struct handover *handover);

/* On the successor's runner, so that it takes no new message before the older ones are in front of it. The
 * old isolate refuses messages from then on, and its caller ends it. */
void handover_complete(struct handover *handover, struct handler *successor);

void handover_deinit(struct handover *handover);
