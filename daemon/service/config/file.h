/* Reads one file of the configuration into a cJSON tree. cJSON accepts invalid JSON, rounds numbers and keeps
 * no positions. So json_list_spans first checks the file, and records each value's text and place. */
#pragma once

#include "proto/json.h"

#include <cJSON.h>

enum { CONFIG_FILE_LIMIT = 4 << 20 };

struct config_file {
    const char *path; /* borrowed */
    struct buffer text, spans;
    cJSON *tree;
};

/* Call config_file_deinit afterwards, even after an error. */
int config_file_read(struct config_file *file, const char *path, struct fault *fault);
void config_file_deinit(struct config_file *file);

/* Returns a descriptor for reading, or an error. It opens only a regular file, since others could block. */
int config_open_regular(const char *path, struct fault *fault);

/* Sets and returns the error for a failure to read `path`, from errno. */
int config_fail_to_read(const char *path, struct fault *fault);
