/* What a reload did. Zeroed, a report is empty. */
#pragma once

#include "proto/buffer.h"

enum report_heading {
    RELOAD_ADDED,
    RELOAD_REMOVED,
    RELOAD_RESTARTED,
    RELOAD_CHANGED,
    RELOAD_NEEDS_RESTART,
    RELOAD_HEADING_COUNT
};

struct reload_report {
    struct buffer words[RELOAD_HEADING_COUNT]; /* msgpack strs */
    size_t counts[RELOAD_HEADING_COUNT];
};

void reload_report_deinit(struct reload_report *report);
void reload_report_add(struct reload_report *report, enum report_heading heading, const char *word);

/* As a map of arrays, and as one line of the log. */
void reload_report_write(const struct reload_report *report, struct buffer *out);
void reload_report_log(const struct reload_report *report, const char *path);
