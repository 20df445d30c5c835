/* The configuration's `cluster`. A server's URL may hold a secret, so no error here quotes one. */
#pragma once

#include "daemon/service/config/field.h"

void config_read_cluster(const struct node *node, struct config_cluster *cluster);

bool config_cluster_exports(const struct config_cluster *cluster, const char *name, size_t size);

/* Whether the two differ at most in `export` and `topics`. */
bool config_cluster_connection_equals(const struct config_cluster *a, const struct config_cluster *b);
