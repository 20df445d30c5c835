#pragma once

/* For a daemon that fails to start: tells that to the clients that wait on the socket that systemd passed in.
 * They would otherwise wait for their timeout, and fill the socket's backlog. Without such a socket it does
 * nothing. */
void turn_away_waiting_clients(void);
