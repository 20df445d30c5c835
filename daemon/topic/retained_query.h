/* Reads and clears the retained values that match a pattern, a page at a time. */
#pragma once

#include "daemon/delivery/request.h"

struct retained_query {
    const char *pattern; /* or a name */
    size_t pattern_size;
    const char *after; /* the `next` of the page before, or empty */
    size_t after_size;
    bool clears;
    bool wants_one_row; /* the page has no more than that */
};

/* For the caller's runner, with no lock held. The request ends with the page, which docs/protocol.md
 * describes. It leaves out the names that the caller has no right to, and does not show that they exist. */
int retained_query_begin(struct actor *caller, const struct retained_query *query, struct request **out,
                         struct fault *fault);
