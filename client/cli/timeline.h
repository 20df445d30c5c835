/* A trace as a file of Chrome's trace events, which Perfetto opens: a track for each handler, a slice for
 * each message that it handled, and an arrow to that from the send. */
#pragma once

#include "client/cli/occurrence.h"

struct timeline;

int timeline_open(struct session *session, const char *path, struct timeline **out);
int timeline_add(struct session *session, struct timeline *timeline, const struct occurrence *occurrence);
int timeline_add_gap(struct session *session, struct timeline *timeline, uint64_t missed);

/* Ends the file, and frees the timeline. */
int timeline_close(struct session *session, struct timeline *timeline);
