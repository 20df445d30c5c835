/* The last step of a name transfer: chooses the successor's port for each message that waited for the old
 * actor. */
#pragma once

#include "daemon/dispatch/name_claim.h"

/* With the registry held. Moves the messages to the front of the successor's mailbox, and leaves in `backlog`
 * those that it has no port for. A retained value is not moved, since the successor gets a snapshot of its
 * own. */
void backlog_transfer(struct name_transfer *transfer, struct actor *successor, struct list *backlog);
