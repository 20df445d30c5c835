/* Runs a connection as an actor. Its turn reads frames (inbound.h) and writes its mail (outbound.h). The turn
 * is an inline task: the event loop runs it when the socket is ready, and a worker after sending it mail. */
#pragma once

#include "daemon/connection/connection.h"

/* For the event loop: starts a connection, which owns the socket and frees itself when it ends. If the socket
 * has a reserved descriptor, the rules of reserve.h apply. */
void connection_start(struct event_loop *loop, int socket, bool is_from_reserve);

/* With the registry held: makes the connection tell its client that the daemon is stopping, and end. */
void connection_shut_down(struct connection *connection);
