/* Reads a client's channel and cuts the bytes into frames, as far as flow control and the quota allow. */
#pragma once

#include "daemon/connection/connection.h"

enum inbound_status {
    INBOUND_EMPTY,   /* the channel has no more input for now */
    INBOUND_MORE,    /* there may be more input, but other tasks should run first */
    INBOUND_STOPPED, /* flow control has paused reading, or the connection is closing */
};

/* Reads one batch of input, and passes each frame to frame_handle. */
enum inbound_status inbound_read(struct connection *connection);
