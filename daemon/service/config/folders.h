/* The folders that the configuration grants to isolates.
 *
 * A relative folder is relative to the configuration file. The system unit makes that file's folder
 * read-only, and names a writable *files folder*. A relative grant inside the former is then *moved* to the
 * same place in the files folder. The grants record each move, so that a script's paths follow it. */
#pragma once

#include "daemon/service/config/field.h"

#define GRANT_IN_STATE_FOLDER \
    "%.200s is in the daemon's state folder, which no grant reaches; grant another folder"

/* Reads the list `files` into `grants`, whose lists the configuration then owns. `script` is the absolute
 * path of the entry's script or module. */
void config_read_folders(const struct config_field *field, const char *script, struct grants *grants);

/* Creates the granted folders that are in the files folder, since nobody else would. It logs failures,
 * and skips a folder in `state_folder`, which no grant reaches. */
void config_make_files_folders(const struct config *config, const char *state_folder);
