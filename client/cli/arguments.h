/* From what was typed to a command, its options and its arguments. */
#pragma once

#include "client/cli/session.h"

/* Fills in the session's options, and moves all other words to the front of `words`, as its arguments. */
int arguments_parse(struct session *session, char **words);

/* Fails unless `command` takes these options and this many arguments. */
int arguments_check(struct session *session, const struct command *command);

/* Prints a command's help, or with NULL the list of `commands`, which ends with NULL. */
int arguments_print_help(struct session *session, const struct command *command,
                         const struct command *const *commands);

/* A duration option as the library takes it. */
int arguments_timeout(const struct session *session, enum option option, int otherwise);

/* No name is all digits, so such a word is an id. `address->name` is NULL then. */
int arguments_address(struct session *session, const char *word, iso_address *address);
