/* The folders that the configuration grants.
 *
 * A relative folder starts at the configuration's file. Under the system unit that is read-only, so the unit
 * names a state folder, and a relative folder inside the configuration's folder moves to the same place in
 * the state folder. The grants record each move, so that the script's relative paths can follow it. */
#pragma once

#include "daemon/service/config/field.h"

/* Reads the list `files` into `grants`, whose lists the configuration then owns. `script` is the absolute
 * path of the entry's script or module. */
void config_read_folders(const struct node *node, const char *script, struct grants *grants);

/* Makes the granted folders that are in the state folder, since nobody else would. It logs what fails. */
void config_make_state_folders(const struct config *config);
