/* The gateway is the actor that represents plain NATS clients. It posts and calls for them, and passes on
 * each publish to an exported name. Its turns also do the bridge's periodic work. These functions need the
 * bridge's lock. */
#pragma once

#include "daemon/cluster/state/bridge.h"

/* Sets bridge->gateway, which it retains, and bridge->gateway_port. */
int gateway_open(struct bridge *bridge, struct fault *fault);
void gateway_close(struct bridge *bridge);

void gateway_receive(struct bridge *bridge, const struct nats_message *message);

/* For a reply or a topic's message that link_publish took, and that could not be sent. */
void gateway_on_publish_failed(struct bridge *bridge, const struct publication *publication,
                               const struct fault *fault);
