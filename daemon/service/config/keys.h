/* The keys of the configuration, and what each may hold (docs/configuration.md). */
#pragma once

#include "daemon/service/config/field.h"

/* Adds the contents of one file to the loader's configuration. */
void config_read_keys(const struct config_field *root);
