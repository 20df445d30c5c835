/* The rows of retained values in the database (daemon/disk/schema.c). This is for whoever has the database.
 */
#pragma once

#include "daemon/disk/database.h"
#include "daemon/topic/retained_saving.h"

/* For a `write` function. */
void retained_rows_write(struct database *database, const struct retained_change *change);

/* Gives each value to the exchange. It logs the rows that are damaged, and leaves them as they are. */
int retained_rows_load(struct database *database, struct exchange *exchange, const char *folder,
                       struct fault *fault);
