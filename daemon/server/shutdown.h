/* The steps of a graceful stop, in order. They log the messages that could not be delivered. server.c calls
 * them on the event loop, runs the loop between them, and keeps their deadlines. */
#pragma once

#include "daemon/service/supervisor/supervisor.h"

struct shutdown {
    struct broker *broker;
    uint64_t next_client;     /* the hash of the first client whose input may be unread */
    uint64_t dead_letters;    /* the broker's count at the start, plus those that are already reported */
    size_t reported;          /* how many actors were ended with messages or work left */
    size_t unlisted_messages; /* the messages of those actors that got no line in the log */
};

/* Wakes every connection, so that it reads what its client has sent so far. */
void shutdown_begin(struct shutdown *stop, struct broker *broker);

/* Whether every connection has since read all its input, or as much as flow control allows. */
bool shutdown_has_read_clients(struct shutdown *stop);

/* Whether no isolate has a message to work on. A stopping isolate refuses new messages, so an earlier order
 * to stop would lose the work that isolates pass to each other. */
bool shutdown_has_idle_isolates(struct shutdown *stop);

/* Orders every isolate to stop, and kills those that are paused and so cannot. */
void shutdown_stop_isolates(struct shutdown *stop, struct supervisor *supervisor);

bool shutdown_has_isolates(struct shutdown *stop);
void shutdown_kill_isolates(struct shutdown *stop);

/* Disconnects the clients whose output is all written, so that they send no more to the others. Returns true
 * if no client is left. */
bool shutdown_disconnect_flushed_clients(struct shutdown *stop);

/* Disconnects the remaining clients, and discards their unwritten output. */
void shutdown_disconnect_clients(struct shutdown *stop);

/* Logs the lost messages that no earlier line has counted. Call this when every connection has ended. */
void shutdown_end(struct shutdown *stop);
