/* The key `after` of the configured isolates. It can name entries of any file, so it is checked last. */
#pragma once

#include "daemon/service/config/field.h"

/* Fills in the configuration's `by_name` and `start_order`, and each entry's `start_rank`. It sets the
 * loader's error if an `after` names no entry, or if some entries wait for each other. */
void config_order_entries(struct config_loader *loader);
