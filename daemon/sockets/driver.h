/* What main and the event loop call in the driver that implements daemon/isolate/socket.h. */
#pragma once

#include "daemon/actor/broker.h"

/* Sets `broker->socket_driver`. Call this before the first isolate starts. */
int sockets_start(struct broker *broker, struct fault *fault);

/* Frees the driver, which may be NULL. Call this after the broker has been freed. */
void sockets_free(struct socket_driver *ops);

/* The event loop watches this descriptor, and calls sockets_poll when it is readable. */
int sockets_descriptor(struct broker *broker);
void sockets_poll(struct broker *broker);

/* Whether all that was written to closed sockets has reached their peers. */
bool sockets_are_flushed(struct broker *broker);

/* Call this when the loop has ended. Closed sockets stop lingering, and later closes do not linger. */
void sockets_stop(struct broker *broker);
