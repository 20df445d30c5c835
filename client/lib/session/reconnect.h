/* Reconnects a client that has ISO_RECONNECT. There is no thread for this: attempts advance whenever the
 * program uses the client. Each attempt has its own connection, so a call from before the gap can never be
 * answered on the new one. An attempt has no timeout, since a daemon that dies hangs up, and a slow daemon
 * would be as slow for the next attempt. */
#pragma once

#include "client/lib/session/client.h"

/* If the connection was lost since the last call, fails what was in flight and schedules the next attempt. */
void reconnect_handle_loss(iso_client *client);

/* Sleeps between attempts until one connects. Returns false if the deadline passes first. */
bool reconnect_wait(iso_client *client, int64_t deadline);

/* Abandons the attempt in progress, so that the session state may be changed. */
void reconnect_abort_attempt(iso_client *client);
