/* Parses the command line into options and arguments, and prints help. */
#pragma once

#include "client/cli/base/cli.h"

/* Fills in `cli->options`. The other words move to the front of `words`, which becomes `cli->arguments`. */
int arguments_parse(struct cli *cli, char **words);

/* Fails unless `command` takes the options and the number of arguments that were given. */
int arguments_check(struct cli *cli, const struct subcommand *command);

/* Whether `word` is the name of a file, and so may be what a shell has made of a pattern without quotes. */
bool arguments_may_be_expanded(const char *word);
#define QUOTING_ADVICE "if you typed a pattern, the shell has expanded it, so put it in quotes"

/* Returns an option as the user types it, such as "--json". */
const char *arguments_option_name(enum option option);

/* Prints the help of `command`. If that is NULL, lists `commands`, an array that ends with NULL. */
int arguments_print_help(struct cli *cli, const struct subcommand *command,
                         const struct subcommand *const *commands);

/* Returns a duration option as a timeout for libisoport, or `fallback` if the option was not given. */
int arguments_timeout(const struct cli *cli, enum option option, int fallback);

/* Parses `word` as a name or an id. No name is all digits, so such a word is an id, and leaves `name`
 * NULL. */
int arguments_address(struct cli *cli, const char *word, iso_address *address);

/* Appends the address to a method's params, as one pair with the key "name" or "id". */
void arguments_write_address(struct buffer *params, iso_address address);
