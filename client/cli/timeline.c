#include "client/cli/timeline.h"

#include "proto/json.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

enum { SENDS_KEPT = 1 << 18 }; /* a message that is handled after so many later sends has no arrow */

/* Slices on one track may nest but not overlap, so a handler whose events overlap gets more lanes. */
struct lane {
    uint64_t track, busy_until;
};

struct handler {
    uint64_t id;
    struct buffer lanes;
};

struct send {
    uint64_t serial, time, track;
};

struct timeline {
    const char *path;
    FILE *file;
    struct buffer text; /* not yet written */
    void *handlers;     /* a tree, by id */
    uint64_t origin, latest, tracks, arrows;
    struct send sends[SENDS_KEPT];
};

static int fail_to_write(struct session *session, const char *path) {
    return session_fail(session, ISO_E_FAILED, "cannot write %s: %s", path, strerror(errno));
}

static int flush(struct session *session, struct timeline *timeline) {
    struct buffer *text = &timeline->text;
    size_t size = text->size;
    bool is_incomplete = text->failed;
    buffer_truncate(text, 0);
    if (is_incomplete)
        return session_fail_no_memory(session);
    return !size || fwrite(text->data, size, 1, timeline->file) ? 0 : fail_to_write(session, timeline->path);
}

int timeline_open(struct session *session, const char *path, struct timeline **out) {
    struct timeline *timeline = calloc(1, sizeof *timeline);
    if (!timeline)
        return session_fail_no_memory(session);
    timeline->path = path;
    if (!(timeline->file = fopen(path, "we"))) {
        int status = fail_to_write(session, path);
        free(timeline);
        return status;
    }
    buffer_append_text(
        &timeline->text,
        "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
        "{\"ph\":\"M\",\"pid\":1,\"tid\":0,\"name\":\"process_name\",\"args\":{\"name\":\"isoport\"}}");
    *out = timeline;
    return 0;
}

/* Empties `text`. */
static void append_string(struct buffer *out, struct buffer *text) {
    scoped_buffer packed = {0};
    write_str(&packed, text->data, text->size);
    if (text->failed || packed.failed ||
        json_from_message(out, packed.data, packed.size, &(struct fault){0}) < 0)
        out->failed = true;
    buffer_truncate(text, 0);
}

static void append_microseconds(struct buffer *out, const char *key, uint64_t nanoseconds) {
    append_format(out, ",\"%s\":%" PRIu64 ".%03" PRIu64, key, nanoseconds / 1000, nanoseconds % 1000);
}

/* Leaves the object open. */
static void begin_entry(struct timeline *timeline, const char *phase, uint64_t track, uint64_t time) {
    append_format(&timeline->text, ",\n{\"ph\":\"%s\",\"pid\":1,\"tid\":%" PRIu64, phase, track);
    append_microseconds(&timeline->text, "ts", time > timeline->origin ? time - timeline->origin : 0);
}

static int compare_ids(const void *one, const void *other) {
    uint64_t first = ((const struct handler *)one)->id, second = ((const struct handler *)other)->id;
    return (first > second) - (first < second);
}

static struct handler *handler_of(struct timeline *timeline, struct reader party) {
    struct handler wanted = {.id = field_token(party, "id").uint};
    struct handler **found = tfind(&wanted, &timeline->handlers, compare_ids), *handler;
    if (found)
        return *found;
    if (!(handler = malloc(sizeof *handler)))
        return NULL;
    *handler = wanted;
    if (tsearch(handler, &timeline->handlers, compare_ids))
        return handler;
    free(handler);
    return NULL;
}

static void name_track(struct timeline *timeline, uint64_t track, struct reader party, size_t lane) {
    scoped_buffer title = {0};
    party_describe(&title, party);
    if (lane)
        append_format(&title, " +%zu", lane);
    begin_entry(timeline, "M", track, 0);
    buffer_append_text(&timeline->text, ",\"name\":\"thread_name\",\"args\":{\"name\":");
    append_string(&timeline->text, &title);
    buffer_append_text(&timeline->text, "}}");
}

/* The party's first lane that is free from `start`, or NULL if out of memory. */
static struct lane *lane_for(struct timeline *timeline, struct reader party, uint64_t start) {
    struct handler *handler = handler_of(timeline, party);
    if (!handler)
        return NULL;
    size_t count = handler->lanes.size / sizeof(struct lane), index = 0;
    while (index < count && ((struct lane *)(void *)handler->lanes.data)[index].busy_until > start)
        index++;
    if (index == count) {
        buffer_append(&handler->lanes, &(struct lane){.track = ++timeline->tracks}, sizeof(struct lane));
        name_track(timeline, timeline->tracks, party, index);
    }
    return handler->lanes.failed ? NULL : (struct lane *)(void *)handler->lanes.data + index;
}

/* Ends the object. */
static void append_words(struct timeline *timeline, const struct occurrence *occurrence) {
    struct buffer *out = &timeline->text;
    scoped_buffer text = {0};
    utf8_escape(&text, occurrence->event.bytes, occurrence->event.size, "");
    if (occurrence->name.size) {
        buffer_append_text(&text, " ");
        utf8_escape(&text, occurrence->name.bytes, occurrence->name.size, "");
    }
    buffer_append_text(out, ",\"cat\":\"isoport\",\"name\":");
    append_string(out, &text);
    buffer_append_text(out, ",\"args\":{\"what\":");
    occurrence_describe(&text, occurrence);
    append_string(out, &text);
    buffer_append_text(out, "}}");
}

/* Both ends are written at once: a topic's message has an arrow for each member, and none is left loose. */
static void add_arrow(struct timeline *timeline, uint64_t serial, uint64_t track, uint64_t time) {
    const struct send *send = &timeline->sends[serial % SENDS_KEPT];
    if (!serial || send->serial != serial)
        return;
    timeline->arrows++;
    begin_entry(timeline, "s", send->track, send->time);
    append_format(&timeline->text, ",\"cat\":\"message\",\"name\":\"message\",\"id\":%" PRIu64 "}",
                  timeline->arrows);
    begin_entry(timeline, "f", track, time);
    append_format(&timeline->text,
                  ",\"cat\":\"message\",\"name\":\"message\",\"id\":%" PRIu64 ",\"bp\":\"e\"}",
                  timeline->arrows);
}

int timeline_add(struct session *session, struct timeline *timeline, const struct occurrence *occurrence) {
    bool is_handled = token_equals(&occurrence->event, "handled"),
         is_posted = token_equals(&occurrence->event, "posted"),
         is_senders = is_posted || !occurrence->to.at || token_equals(&occurrence->event, "replied") ||
                      token_equals(&occurrence->event, "refused");
    uint64_t end = timeline->latest = occurrence->time_ns.uint, serial = occurrence->serial.uint;
    uint64_t duration = is_handled ? occurrence->duration_ns.uint : 0, start = end - duration;
    if (!timeline->origin)
        timeline->origin = start - 1000000000; /* what ends later may have started earlier */
    struct lane *lane =
        lane_for(timeline, is_senders ? occurrence->from : occurrence->to, is_handled ? start : UINT64_MAX);
    if (!lane)
        return session_fail_no_memory(session);

    /* An arrow's ends need slices, so a send is one too, of a nanosecond. */
    begin_entry(timeline, is_handled || is_posted ? "X" : "i", lane->track, start);
    if (is_handled || is_posted)
        append_microseconds(&timeline->text, "dur", duration ? duration : 1);
    append_words(timeline, occurrence);
    if (is_posted)
        timeline->sends[serial % SENDS_KEPT] = (struct send){serial, start, lane->track};
    if (is_handled) {
        lane->busy_until = end;
        add_arrow(timeline, serial, lane->track, start);
    }
    return flush(session, timeline);
}

int timeline_add_gap(struct session *session, struct timeline *timeline, uint64_t missed) {
    begin_entry(timeline, "i", 0, timeline->latest);
    append_format(&timeline->text, ",\"s\":\"g\",\"cat\":\"isoport\",\"name\":\"missed %" PRIu64 " events\"}",
                  missed);
    return flush(session, timeline);
}

static void free_handler(void *handler) {
    buffer_deinit(&((struct handler *)handler)->lanes);
    free(handler);
}

int timeline_close(struct session *session, struct timeline *timeline) {
    buffer_append_text(&timeline->text, "\n]}\n");
    int status = flush(session, timeline);
    if (fclose(timeline->file) && !status)
        status = fail_to_write(session, timeline->path);
    tdestroy(timeline->handlers, free_handler);
    buffer_deinit(&timeline->text);
    free(timeline);
    return status;
}
