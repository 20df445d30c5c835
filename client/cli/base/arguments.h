/* From what was typed to a command, its options and its arguments. */
#pragma once

#include "client/cli/base/cli.h"

/* Fills in the session's options, and moves all other words to the front of `words`, as its arguments. */
int arguments_parse(struct cli *cli, char **words);

/* Fails unless `command` takes these options and this many arguments. */
int arguments_check(struct cli *cli, const struct subcommand *command);

/* Prints a command's help, or with NULL the list of `commands`, which ends with NULL. */
int arguments_print_help(struct cli *cli, const struct subcommand *command,
                         const struct subcommand *const *commands);

/* A duration option as the library takes it. */
int arguments_timeout(const struct cli *cli, enum option option, int fallback);

/* No name is all digits, so such a word is an id. `address->name` is NULL then. */
int arguments_address(struct cli *cli, const char *word, iso_address *address);

/* Appends the address to a method's params, as one pair with the key "name" or "id". */
void arguments_write_address(struct buffer *params, iso_address address);
