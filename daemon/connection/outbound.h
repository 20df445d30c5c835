/* Writes a connection's mail to its channel. A message takes mailbox room until its last byte is written. */
#pragma once

#include "daemon/connection/connection.h"

/* Turns mail into frames in the output, until the mailbox is empty or the output has a full batch. */
void outbound_take_mail(struct connection *connection);

/* Writes as much of the output as the channel takes, and frees the room of the mail that has been written. */
void outbound_flush(struct connection *connection);

/* Ends the turn and returns true, unless new mail or a wake-up has come. */
bool outbound_go_idle(struct connection *connection);
