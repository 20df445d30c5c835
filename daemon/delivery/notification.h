/* A notification is a message from the daemon, such as the news that a port has closed. It is prepared when
 * the listener asks for it, and holds a slot from then on, so that sending it later cannot fail. Each one
 * must be delivered or discarded. Everything here needs the registry. */
#pragma once

#include "daemon/actor/port.h"

enum { NOTIFICATION_PLACEHOLDER_SIZE = 64 };

int notification_new(struct port *listener, struct value value, struct message **out, struct fault *fault);

/* A value that reserves room in a notification whose real value is known only when it is sent. */
struct value notification_placeholder(void);

void notification_deliver(struct message *notification);

/* Delivers it with another value, or discards it if that is larger than the first and there is no memory. */
void notification_deliver_instead(struct message *notification, struct value value);
void notification_discard(struct message *notification);
