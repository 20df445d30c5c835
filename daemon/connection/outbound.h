/* Writes a connection's mail to its channel. A message takes mailbox room until its last byte is written. */
#pragma once

#include "daemon/connection/connection.h"

/* Closes the feed, and writes its posts, or else moves them to the mailbox. A turn begins with this. */
void outbound_take_feed(struct connection *connection);

/* Turns mail into frames in the output, until the mailbox is empty or the output has a full batch. */
void outbound_take_mail(struct connection *connection);

/* Writes as much of the output as the channel takes, and frees the room of the mail that has been written. */
void outbound_flush(struct connection *connection);

/* Ends the turn and returns true, unless new mail or a wake-up has come. It may open the feed. */
bool outbound_go_idle(struct connection *connection);
