/* The rows of `isoport nodes`. */
#pragma once

#include "daemon/service/cluster_ops.h"

void report_nodes(struct cluster_ops *ops, struct buffer *rows); /* takes the bridge's lock */
