/* Reads the configuration's key `cluster`. A server's URL may hold a secret, so no error quotes a URL. */
#pragma once

#include "daemon/service/config/field.h"

void config_read_cluster(const struct config_field *field, struct config_cluster *cluster);

static inline bool config_cluster_exports(const struct config_cluster *cluster, const char *name,
                                          size_t size) {
    return config_patterns_match(&cluster->exports, name, size);
}

/* Whether the two are equal apart from `export` and `topics`, which are all that a reload can change. */
bool config_cluster_connection_equals(const struct config_cluster *a, const struct config_cluster *b);
