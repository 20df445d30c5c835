/* From a client's channel to whole frames, as far as flow control allows. */
#pragma once

#include "daemon/server/connection.h"

enum inbound {
    INBOUND_DRAINED,
    INBOUND_MORE,    /* which should wait until others have had their turn */
    INBOUND_STOPPED, /* by flow control, or for good */
};

/* Reads and handles one batch. */
enum inbound inbound_serve(struct connection *connection);

/* Moves what has not been handled to the front of the input. */
void inbound_drop_handled(struct connection *connection);
