/* Reads the configuration's key `queues`. */
#pragma once

#include "daemon/service/config/field.h"

/* Appends the queues of one file to the configuration. */
void config_read_queues(const struct config_field *field, struct config *config);

/* Sorts the queues by name, for config_find_queue. Call it once all files have been read. */
void config_sort_queues(struct config *config);

/* The queue with this name, or NULL. */
const struct queue_spec *config_find_queue(const struct config *config, const char *name);
