/* Reads the key `programs`. */
#pragma once

#include "daemon/service/config/field.h"

/* Adds each program to the configuration's entries, and a rule for the user of each external program. */
void config_read_programs(const struct config_field *field, struct config *config);
