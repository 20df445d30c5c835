/* What the bridge shows of itself. These take its lock. */
#pragma once

#include "daemon/service/cluster_view.h"

void report_nodes(struct cluster_view *view, struct buffer *figures);
