/* A name that a command holds for as long as it runs, also across a restart of the daemon. Gaps and missed
 * messages are told on standard error. */
#pragma once

#include "client/cli/session.h"

struct holder {
    const char *name;
    iso_port port;
    bool in_gap; /* and has said so */
};

/* Connects, and takes the first argument as a name of the kind that --pool or --topic says. The
 * session must be one that reconnects. */
int holder_open(struct session *session, struct holder *holder, const char *label, unsigned concurrency);

/* Gives a post, a call, ISO_RECONNECTED, or NULL if nothing waits. Fails if the name is lost. */
int holder_receive(struct session *session, struct holder *holder, iso_message **message);

/* Passes the result of a reply. A call from before a gap has failed already, which is no reason to stop. */
int holder_check_reply(struct session *session, int result);
