/* From a client's mailbox to its channel. A message stays charged until its last byte is written. */
#pragma once

#include "daemon/server/connection.h"

/* Turns mail into frames, until there is none or a batch is full. */
void outbound_take_mail(struct connection *connection);

/* Writes what the channel takes, and finishes the mail that has gone. */
void outbound_flush(struct connection *connection);

/* Ends the turn, unless there is something new to do. */
bool outbound_rest(struct connection *connection);

/* Gives up on the output: the messages in it are dead letters. */
void outbound_abandon(struct connection *connection);
