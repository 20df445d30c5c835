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
    size_t page_size;   /* if not 0, lowers the limit on a page's bytes, which its first row may exceed */

    /* The caller is a peer. Each row then has the `serial` of its publish, and the request ends only after
     * the copies of all earlier publishes are in their mailboxes. */
    bool is_for_node;
};

/* For the caller's runner, with no lock held. The request ends with the page, which docs/protocol.md
 * describes. It leaves out the names that the caller has no right to, and does not show that they exist. */
int retained_query_begin(struct actor *caller, const struct retained_query *query, struct request **out,
                         struct fault *fault);

/* With no actor's lock held: whether the text is a name that has a value which the caller may read. */
bool retained_is_readable(struct actor *caller, const char *text, size_t size);
