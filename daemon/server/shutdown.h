/* The steps of a graceful stop, and its account of what was not delivered. On the loop, which turns between
 * the steps and keeps their deadlines. */
#pragma once

#include "daemon/service/supervisor/supervisor.h"

struct shutdown {
    struct broker *broker;
    uint64_t next_reader;  /* the hash of the first client whose input may be unread */
    uint64_t dead_letters; /* the broker's count at the start, and all that `losers` added to it */
    size_t losers;         /* actors that were ended with messages or work left */
    size_t unnamed;        /* their messages, once the log has named enough of them */
};

/* Has every connection read what its client has sent so far. */
void shutdown_begin(struct shutdown *stop, struct broker *broker);

/* Whether each has since then read all that there was, or all that flow control lets it. */
bool shutdown_has_read_clients(struct shutdown *stop);

/* Whether no isolate has a message to work on. One that is stopping takes no new ones, so until then the
 * order to stop would cut off those that pass their work on to others. */
bool shutdown_has_idle_isolates(struct shutdown *stop);

/* Orders every isolate to stop, and kills those that are paused and so could not. */
void shutdown_stop_isolates(struct shutdown *stop, struct supervisor *supervisor);

bool shutdown_has_isolates(struct shutdown *stop);
void shutdown_kill_isolates(struct shutdown *stop);

/* Dismisses the clients to which everything is written, so that they send the others no more. True if no
 * client is left. */
bool shutdown_disconnect_flushed_clients(struct shutdown *stop);

/* Dismisses the rest. */
void shutdown_disconnect_clients(struct shutdown *stop);

/* When every connection has ended: logs the losses that no line has named. */
void shutdown_end(struct shutdown *stop);
