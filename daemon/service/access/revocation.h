/* Takes from a client what its new rights no longer allow. Call these with no lock held. */
#pragma once

#include "daemon/queue/job_commands.h"
#include "daemon/service/access/rights.h"

/* On any thread: removes the client from names, pools and topics. */
void revoke_names(struct actor *client, const struct rights *rights, struct log_limiter *limiter);

/* On any thread: ends its streams, and its calls that still wait for their callees. */
void revoke_calls(struct actor *client, const struct rights *rights, struct log_limiter *limiter);

/* On the client's runner: ends its lookups, and its waits for jobs. */
void revoke_waits(struct actor *client, const struct rights *rights, const struct job_viewer *viewer);
