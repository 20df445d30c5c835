/* Takes from a client what it holds and, since a reload, has no right to. With no lock held. */
#pragma once

#include "daemon/actor/broker.h"
#include "daemon/service/access/rights.h"

/* Any thread: its names, its places in pools and its subscriptions. Each is logged through `gate`. */
void revoke_names(struct actor *client, const struct rights *rights, struct log_limiter *gate);

/* Its runner: lookups that still wait, which would give it a port's id. They end with ISO_E_DENIED. */
void revoke_lookups(struct actor *client, const struct rights *rights);
