/* The port of `listen`, `serve` or `subscribe`, which keeps its names across restarts of the daemon. Lost
 * connections and missed messages are reported on standard error. */
#pragma once

#include "client/cli/base/cli.h"

struct named_port {
    const char *name; /* the first, if there are several; for a subscriber it may be a pattern */
    char others[32];  /* what follows `name` in a sentence: empty, or such as " and 2 more" */
    iso_port port;
    bool is_subscriber;
    bool misses_have_lines; /* the command prints them itself, so they get no warning */
    bool is_disconnected;   /* and the warning has been printed */
};

/* Connects, opens the port, and gives it the command's first argument as its name: alone, or shared as --pool
 * or --topic says. `cli->connect_flags` must have ISO_RECONNECT. */
int named_port_open(struct cli *cli, struct named_port *port, const char *label, unsigned concurrency);

/* Connects, opens the port, and subscribes it to the command's first `count` arguments, which must differ.
 * `cli->connect_flags` must have ISO_RECONNECT. */
int named_port_subscribe(struct cli *cli, struct named_port *port, const char *label, size_t count);

/* Whether this is a topic's report of missed posts, which has no message of its own. */
static inline bool is_miss_report(const iso_message *message) {
    return iso_message_missed(message) && !iso_message_sender(message).id;
}

/* Sets `*message` to a post, a call, ISO_RECONNECTED, a topic's report of missed posts, or NULL if none is
 * waiting. Fails if the name is lost. The caller owns `*message` even after a failure. */
int named_port_receive(struct cli *cli, struct named_port *port, iso_message **message);

/* Takes ownership of the newest message that has been received, on which no work has started. The disconnect
 * then returns it to the daemon. */
void return_message(struct cli *cli, iso_message *message);

/* As cli_check, for the result of a reply. A lost connection is no error: the call has already failed. */
int check_reply_result(struct cli *cli, int result);
