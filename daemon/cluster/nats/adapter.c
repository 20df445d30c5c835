#include "daemon/cluster/nats/adapter.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

/* From 3.9.2 the adapter must close the socket of libnats, and from 3.11 it must drop a reference to the
 * connection. Each release added a function for that. 3.9.1 and 3.9.2 share a soname, so the loaded library
 * decides and not the headers: the functions are declared weak, and are NULL if they are absent. */
// NOLINTBEGIN(readability-redundant-declaration): newer headers declare them too, but not as weak
__attribute__((weak)) void natsConnection_ProcessCloseEvent(natsSock *socket);
__attribute__((weak)) void natsConnection_ProcessDetachedEvent(natsConnection *connection);
// NOLINTEND(readability-redundant-declaration)

static natsStatus on_attach(void **out, void *context, natsConnection *connection, natsSock socket) {
    (void)connection;
    struct adapter *adapter = *out = context;
    adapter->library_socket = socket;
    adapter->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    return adapter->socket < 0 ? NATS_SYS_ERROR : NATS_OK;
}

static natsStatus on_read_interest(void *adapter, bool is_wanted) {
    (void)adapter, (void)is_wanted;
    return NATS_OK;
}

static natsStatus on_write_interest(void *adapter, bool is_wanted) {
    ((struct adapter *)adapter)->has_unwritten = is_wanted;
    return NATS_OK;
}

static natsStatus on_detach(void *adapter) {
    (void)adapter;
    return NATS_OK;
}

natsStatus adapter_install(struct adapter *adapter, natsOptions *options) {
    return natsOptions_SetEventLoop(options, adapter, on_attach, on_read_interest, on_write_interest,
                                    on_detach);
}

void adapter_close(struct adapter *adapter, natsConnection *connection) {
    /* natsConnection_Close can wait half a second for the answer to a flush, which nobody would read. Newer
     * releases do so even with nothing to write. It skips the wait after a failed write, so cause one. */
    shutdown(adapter->socket, SHUT_WR);
    natsConnection_Publish(connection, "unsent", NULL, 0);
    if (adapter->has_unwritten)
        natsConnection_ProcessWriteEvent(connection);
    natsConnection_Close(connection);
    if (natsConnection_ProcessCloseEvent)
        natsConnection_ProcessCloseEvent(&adapter->library_socket);
    if (natsConnection_ProcessDetachedEvent)
        natsConnection_ProcessDetachedEvent(connection);
    close(adapter->socket);
    *adapter = (struct adapter){.socket = -1};
}
