/* The keys of the configuration, and what each may hold (docs/configuration.md). */
#pragma once

#include "daemon/service/config/field.h"

/* Adds what one file says to its loader's configuration. */
void config_read_keys(const struct node *root);

/* A name on this machine, in which `*` may stand for any run of characters. */
char *config_copy_pattern(const struct node *node);
