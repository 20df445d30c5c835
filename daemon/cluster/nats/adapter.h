/* The event-loop adapter that libnats asks for. It records what libnats wants, and link.c acts on that.
 * libnats calls it only from within calls that link.c makes on the connection, so it needs no lock. */
#pragma once

#include <nats/nats.h>

struct adapter {
    int socket;              /* our own duplicate, since libnats may close its socket at any time; or -1 */
    natsSock library_socket; /* the descriptor of libnats; valid if `socket` is */
    bool has_unwritten;      /* libnats waits for natsConnection_ProcessWriteEvent */
};

/* Sets `options` so that a connection made from them uses the adapter. The adapter's `socket` must be -1. */
natsStatus adapter_install(struct adapter *adapter, natsOptions *options);

/* Closes the connection without waiting, and releases the adapter's part. The caller then destroys it. */
void adapter_close(struct adapter *adapter, natsConnection *connection);
