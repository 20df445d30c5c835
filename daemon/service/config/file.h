/* One file of the configuration, as a cJSON tree. cJSON accepts much that is not JSON, rounds numbers and
 * keeps no places, so the text goes through json_list_spans first, whose spans make up for all three. */
#pragma once

#include "proto/json.h"

#include <cJSON.h>

enum { CONFIG_FILE_LIMIT = 4 << 20 };

struct config_file {
    const char *path; /* borrowed */
    struct buffer text, spans;
    cJSON *tree;
};

/* Either way, the file must be deinitialised. */
int config_file_read(struct config_file *file, const char *path, struct fault *fault);
void config_file_deinit(struct config_file *file);

/* A descriptor to read, or an error. It opens nothing but a regular file, since anything else could block. */
int config_open_regular(const char *path, struct fault *fault);

/* Explains errno, after a failure to read `path`. */
int config_refuse_path(const char *path, struct fault *fault);
