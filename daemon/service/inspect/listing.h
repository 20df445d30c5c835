/* One page of a listing. It looks at a bounded number of rows, whatever matches, so that it holds the
 * registry and its thread only briefly; and it leaves nothing behind, so a viewer may stop at any page. */
#pragma once

#include "daemon/service/inspect/listing_rows.h"

#define LISTING_PARAMS (PARAM(cursor) | PARAM(filter) | PARAM(sort) | PARAM(limit) | PARAM(response))

int listing_write_page(struct invocation *invocation, const struct listing *listing);
