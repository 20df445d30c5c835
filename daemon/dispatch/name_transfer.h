/* Moves the names of an actor to its successor, as in a live reload. When the successor registers one of
 * those names, it only *claims* it, and the old actor keeps it. Later all the claimed names change hands in
 * one step, with the messages that wait for them, or else none does. Everything here needs the registry. */
#pragma once

#include "daemon/dispatch/name_claim.h"

int name_transfer_claim(struct name_transfer *transfer, struct name *name, struct port *port,
                        uint32_t concurrency, struct fault *fault);

/* Drops the claim of one port, or of every port if `port_id` is 0. Returns false if there was none. */
bool name_transfer_drop_claims(struct name_transfer *transfer, struct name *name, uint64_t port_id);

/* Whether the successor's new subscription must be dormant until the transfer is complete. It could otherwise
 * get a post that also waits for the old actor, or get one ahead of those that do. */
bool name_transfer_delays_topic(struct name_transfer *transfer, const struct name *name);

/* A name that the successor still has to claim, or NULL. It needs the old actor's provided names. If there
 * are none of those, it needs all the old actor's names except topics. */
const struct name *name_transfer_find_missing(struct name_transfer *transfer);

/* Call this on the successor's runner, so that it takes no new message before the older ones are ahead of
 * that. The old actor refuses messages from then on, and the caller must close it. */
void name_transfer_complete(struct name_transfer *transfer, struct actor *successor);

void name_transfer_deinit(struct name_transfer *transfer);
