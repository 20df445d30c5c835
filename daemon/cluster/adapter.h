/* The event-loop adapter that libnats asks for. It records what libnats wants, and the link acts on that.
 * libnats calls it only from within the link's own calls on the connection, so it has no lock. */
#pragma once

#include <nats/nats.h>

struct adapter {
    int socket;              /* our own duplicate, since libnats may close its socket at any time; or -1 */
    natsSock library_socket; /* set with `socket` */
    bool has_unwritten;      /* libnats waits for natsConnection_ProcessWriteEvent */
};

/* Sets `options` so that a connection made from them uses the adapter. The adapter's `socket` must be -1. */
natsStatus adapter_install(struct adapter *adapter, natsOptions *options);

/* Closes the connection without waiting, and frees what the adapter holds of it. The caller still destroys
 * the connection. */
void adapter_close(struct adapter *adapter, natsConnection *connection);
