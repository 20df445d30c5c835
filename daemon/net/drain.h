/* The steps of a graceful stop, and its account of what was not delivered. On the loop, which turns between
 * the steps and keeps their deadlines. */
#pragma once

#include "daemon/service/supervisor/supervisor.h"

struct drain {
    struct broker *broker;
    uint64_t next_reader;  /* the hash of the first client whose input may be unread */
    uint64_t dead_letters; /* the broker's count at the start, and all that `losers` added to it */
    size_t losers;         /* actors that were ended with messages or work left */
    size_t unnamed;        /* their messages, once the log has named enough of them */
};

/* Has every connection read what its client has sent so far. */
void drain_begin(struct drain *drain, struct broker *broker);

/* Whether each has since then read all that there was, or all that flow control lets it. */
bool drain_has_read_clients(struct drain *drain);

/* Whether no isolate has a message to work on. One that is stopping takes no new ones, so until then the
 * order to stop would cut off those that pass their work on to others. */
bool drain_has_quiet_isolates(struct drain *drain);

/* Orders every isolate to stop, and kills those that are paused and so could not. */
void drain_stop_isolates(struct drain *drain, struct supervisor *supervisor);

bool drain_has_isolates(struct drain *drain);
void drain_kill_isolates(struct drain *drain);

/* Dismisses the clients to which everything is written, so that they send the others no more. True if no
 * client is left. */
bool drain_dismiss_flushed_clients(struct drain *drain);

/* Dismisses the rest. */
void drain_dismiss_clients(struct drain *drain);

/* When every connection has ended: logs the losses that no line has named. */
void drain_end(struct drain *drain);
