/* What the bridge shows of itself. These take its lock. */
#pragma once

#include "daemon/service/cluster_ops.h"

void report_nodes(struct cluster_ops *view, struct buffer *figures);
