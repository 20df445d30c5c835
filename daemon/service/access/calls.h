/* Applies the right `call` where the address alone does not decide: to a send to a port's id, and to the
 * calls that are open when the rules change. Call these with no lock held. */
#pragma once

#include "daemon/actor/broker.h"
#include "daemon/service/access/rights.h"

/* The rules give nobody a port's id for the right `call`, but a service or another user might. So a client is
 * held to its methods at a port that has such a name, unless one of the port's names allows the message.
 * Returns false if that denies it, and puts one such name in `denied`. Only rights for which
 * rights_limit_methods is true need this. */
bool port_allows_method(struct actor *client, const struct rights *rights, uint64_t port_id,
                        struct identifier method, char denied[static NAME_LIMIT + 1]);

/* On any thread: ends with ISO_E_DENIED the calls that the client could not make with these rights, if they
 * still wait for their callees or take parts. Returns how many. */
size_t end_denied_calls(struct actor *client, const struct rights *rights);
