/* The actor that stands for plain NATS clients: it posts and calls for them, and publishes the exported
 * topics. Its turn is also when the bridge looks at the time. All of this needs the bridge's lock. */
#pragma once

#include "daemon/cluster/bridge.h"

/* Sets bridge->gateway, with a reference for the bridge, and bridge->gateway_port until it is closed. */
int gateway_open(struct bridge *bridge, struct fault *fault);
void gateway_close(struct bridge *bridge);

void gateway_receive(struct bridge *bridge, const struct arrival *arrival);

/* For an answer or a topic's message that the link took and could not send. */
void gateway_note_unsent(struct bridge *bridge, const struct publication *publication,
                         const struct fault *fault);
