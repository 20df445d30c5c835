/* The listing `programs`, and what `inspect` shows of a program. Both need the registry. */
#pragma once

#include "daemon/service/inspect/describe.h"
#include "daemon/service/inspect/listing.h"

extern const struct listing_ops program_listing;

void describe_program(struct description *description, const struct supervisor_entry *entry);
