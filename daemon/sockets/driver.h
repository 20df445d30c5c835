/* The driver of isolates' sockets, as the daemon's loop sees it. */
#pragma once

#include "daemon/actor/broker.h"

/* Before the first isolate starts: sets the broker's driver. */
int sockets_start(struct broker *broker, struct fault *fault);

/* After the broker has been freed. Takes NULL. */
void sockets_free(struct socket_driver *driver);

/* On the loop, when the descriptor is readable. */
int sockets_descriptor(struct broker *broker);
void sockets_poll(struct broker *broker);

/* Whether all that was written to closed sockets has reached their peers. */
bool sockets_are_flushed(struct broker *broker);

/* When the loop has ended: gives up on that, and on whatever is closed later. */
void sockets_stop(struct broker *broker);
