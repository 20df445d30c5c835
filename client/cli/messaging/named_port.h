/* A name that a command holds for as long as it runs, also across a restart of the daemon. Gaps and missed
 * messages are told on standard error. */
#pragma once

#include "client/cli/base/cli.h"

struct named_port {
    const char *name;
    iso_port port;
    bool is_disconnected; /* and has said so */
};

/* Connects, and takes the first argument as a name of the kind that --pool or --topic says. The
 * session must be one that reconnects. */
int named_port_open(struct cli *cli, struct named_port *port, const char *label, unsigned concurrency);

/* Gives a post, a call, ISO_RECONNECTED, or NULL if nothing waits. Fails if the name is lost. */
int named_port_receive(struct cli *cli, struct named_port *port, iso_message **message);

/* Passes the result of a reply. A call from before a gap has failed already, which is no reason to stop. */
int check_reply_result(struct cli *cli, int result);
