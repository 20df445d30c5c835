/* A topic is the hub that holds a name or a pattern for as long as it has members. A pattern is in the table
 * of names too, where it is in nobody's way, since no name has a star. So a subscription begins, ends, moves
 * in a live reload and shows in listings as any other membership does.
 *
 * A topic keeps no messages. It passes each post to the exchange, and tells that of its members. */
#pragma once

#include "daemon/dispatch/hub.h"

extern const struct hub_ops topic_ops;
