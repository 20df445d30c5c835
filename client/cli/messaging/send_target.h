/* The arguments that post, publish and call share: TO, then METHOD, JSON or both. */
#pragma once

#include "client/cli/base/cli.h"

struct send_target {
    iso_address to;
    const char *method;  /* or NULL */
    const char *message; /* the word that holds the message, or "-"; NULL for a method without params */
};

/* A single word after TO is a method if it is not JSON and could be a method's name. */
int send_target_parse(struct cli *cli, struct send_target *target);

/* Encodes the message, as input_from_argument does. It is nil for a method without params. */
int send_target_read_message(struct cli *cli, const struct send_target *target, struct buffer *message);

/* Takes the exit status of a send, and returns the one to exit with. If a word was taken for a method, and
 * the receiver has no methods, the user has probably forgotten to quote a string. The error then says so. */
int send_target_explain(struct cli *cli, const struct send_target *target, int status);
