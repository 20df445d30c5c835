/* Decides who may stay connected on a reserved descriptor (daemon/host/descriptor_reserve.h). The reserve is
 * there so that an administrator can list and kill, even if it is an administrator's program that has taken
 * all the other descriptors. So:
 *
 * - Only administrators stay, and each process has one such connection at most.
 * - Such a connection cannot register a name, since a service would stay for good.
 * - When RESERVE_PLACES are taken, a new connection ends the oldest.
 *
 * A connection becomes an ordinary one when the reserve has got its descriptor back from elsewhere. */
#pragma once

#include "daemon/connection/connection.h"

/* For a new connection that took a reserved descriptor. Gives it a place, or returns ISO_E_LIMIT. */
int reserve_admit(struct connection *connection, struct fault *fault);

/* For the runner of a connection that `has_used_reserve`. Returns ISO_E_LIMIT if it still has a place. */
int reserve_check_ordinary(struct connection *connection, struct fault *fault);

/* Sets the fatal error for a connection that has lost its place to a newer one. */
void reserve_explain_loss(struct fault *fault);

/* For a connection that is closing. */
void reserve_leave(struct connection *connection);
