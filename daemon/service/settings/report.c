#include "daemon/service/settings/report.h"

#include "daemon/base/log.h"
#include "proto/writer.h"

static const struct {
    const char *key, *phrase;
} headings[RELOAD_HEADING_COUNT] = {{"added", "added "},
                                    {"removed", "removed "},
                                    {"restarted", "restarted "},
                                    {"changed", "changed "},
                                    {"needs_restart", "the daemon needs a restart to change "}};

void reload_report_deinit(struct reload_report *report) {
    for (size_t heading = 0; heading < RELOAD_HEADING_COUNT; heading++)
        buffer_deinit(&report->words[heading]);
}

void reload_report_add(struct reload_report *report, enum report_heading heading, const char *word) {
    write_text(&report->words[heading], word);
    report->counts[heading]++;
}

void reload_report_write(const struct reload_report *report, struct buffer *out) {
    write_map(out, RELOAD_HEADING_COUNT);
    for (size_t heading = 0; heading < RELOAD_HEADING_COUNT; heading++) {
        const struct buffer *words = &report->words[heading];
        write_text(out, headings[heading].key);
        write_array(out, report->counts[heading]);
        buffer_append(out, words->data, words->size);
        out->failed |= words->failed;
    }
}

void reload_report_log(const struct reload_report *report, const char *path) {
    scoped_buffer line = {0};
    for (size_t heading = 0; heading < RELOAD_HEADING_COUNT; heading++) {
        line.failed |= report->words[heading].failed;
        if (!report->words[heading].size)
            continue;
        buffer_append_text(&line, line.size ? "; " : "");
        struct reader words = reader_of(report->words[heading].data, report->words[heading].size);
        struct token word;
        for (const char *before = headings[heading].phrase; reader_next(&words, &word); before = ", ") {
            buffer_append_text(&line, before);
            buffer_append(&line, word.bytes, word.size);
        }
    }
    if (line.failed)
        log_notice("reloaded %s: there is no memory to list the changes", path);
    else if (line.size)
        log_notice("reloaded %s: %.*s", path, (int)line.size, (const char *)line.data);
    else
        log_notice("reloaded %s: nothing changed", path);
}
