/* Writes a trace in Chrome's trace event format, which Perfetto opens. Each actor has a track, with a slice
 * for each message that it handled, and an arrow from the send to that slice. */
#pragma once

#include "client/cli/trace/event.h"

struct timeline;

int timeline_open(struct cli *cli, const char *path, struct timeline **out);
int timeline_add(struct cli *cli, struct timeline *timeline, const struct trace_event_view *event);
int timeline_add_missed(struct cli *cli, struct timeline *timeline, uint64_t missed);

/* Ends the file, and frees the timeline. */
int timeline_close(struct cli *cli, struct timeline *timeline);
