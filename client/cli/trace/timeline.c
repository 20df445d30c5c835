#include "client/cli/trace/timeline.h"

#include "proto/json.h"
#include "proto/writer.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

enum { SENDS_KEPT = 1 << 18 }; /* a message that is handled after so many later sends has no arrow */

/* Slices on one track may nest but not overlap, so an actor whose events overlap gets further tracks. */
struct track {
    uint64_t id, busy_until;
};

struct actor_tracks {
    uint64_t id;
    struct buffer tracks; /* of struct track */
};

struct send_slice {
    uint64_t serial, time, track_id;
};

struct timeline {
    const char *path;
    FILE *file;
    struct buffer text; /* not yet written */
    void *actors;       /* a tsearch tree of struct actor_tracks */
    uint64_t origin, latest, track_count, arrow_count;
    struct send_slice sends[SENDS_KEPT]; /* indexed by serial number, modulo SENDS_KEPT */
};

static int fail_to_write(struct cli *cli, const char *path) {
    return cli_fail(cli, ISO_E_FAILED, "cannot write %s: %s", path, strerror(errno));
}

static int flush(struct cli *cli, struct timeline *timeline) {
    struct buffer *text = &timeline->text;
    size_t size = text->size;
    bool is_incomplete = text->failed;
    buffer_truncate(text, 0);
    if (is_incomplete)
        return cli_fail_no_memory(cli);
    return !size || fwrite(text->data, size, 1, timeline->file) ? 0 : fail_to_write(cli, timeline->path);
}

int timeline_open(struct cli *cli, const char *path, struct timeline **out) {
    struct timeline *timeline = calloc(1, sizeof *timeline);
    if (!timeline)
        return cli_fail_no_memory(cli);
    timeline->path = path;
    if (!(timeline->file = fopen(path, "we"))) {
        int status = fail_to_write(cli, path);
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

/* Appends `text` as a JSON string, and empties `text`. */
static void append_json_string(struct buffer *out, struct buffer *text) {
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

/* Starts the JSON object of an entry, and leaves the object open for more fields. */
static void begin_entry(struct timeline *timeline, const char *phase, uint64_t track_id, uint64_t time) {
    append_format(&timeline->text, ",\n{\"ph\":\"%s\",\"pid\":1,\"tid\":%" PRIu64, phase, track_id);
    append_microseconds(&timeline->text, "ts", time > timeline->origin ? time - timeline->origin : 0);
}

static int compare_ids(const void *one, const void *other) {
    uint64_t first = ((const struct actor_tracks *)one)->id,
             second = ((const struct actor_tracks *)other)->id;
    return (first > second) - (first < second);
}

static struct actor_tracks *find_or_add_actor(struct timeline *timeline, struct reader actor) {
    struct actor_tracks wanted = {.id = map_get(actor, "id").uint};
    struct actor_tracks **found = tfind(&wanted, &timeline->actors, compare_ids), *owner;
    if (found)
        return *found;
    if (!(owner = malloc(sizeof *owner)))
        return NULL;
    *owner = wanted;
    if (tsearch(owner, &timeline->actors, compare_ids))
        return owner;
    free(owner);
    return NULL;
}

static void name_track(struct timeline *timeline, uint64_t track_id, struct reader actor, size_t index) {
    scoped_buffer title = {0};
    actor_describe(&title, actor);
    if (index)
        append_format(&title, " +%zu", index);
    begin_entry(timeline, "M", track_id, 0);
    buffer_append_text(&timeline->text, ",\"name\":\"thread_name\",\"args\":{\"name\":");
    append_json_string(&timeline->text, &title);
    buffer_append_text(&timeline->text, "}}");
}

/* Returns the actor's first track that is free at `start`, adding one if necessary. NULL if out of memory. */
static struct track *find_free_track(struct timeline *timeline, struct reader actor, uint64_t start) {
    struct actor_tracks *owner = find_or_add_actor(timeline, actor);
    if (!owner)
        return NULL;
    size_t count = owner->tracks.size / sizeof(struct track), index = 0;
    while (index < count && ((struct track *)(void *)owner->tracks.data)[index].busy_until > start)
        index++;
    if (index == count) {
        buffer_append(&owner->tracks, &(struct track){.id = ++timeline->track_count}, sizeof(struct track));
        name_track(timeline, timeline->track_count, actor, index);
    }
    return owner->tracks.failed ? NULL : (struct track *)(void *)owner->tracks.data + index;
}

/* Appends the entry's name and description, and closes its JSON object. */
static void finish_entry(struct timeline *timeline, const struct trace_event_view *event) {
    struct buffer *out = &timeline->text;
    scoped_buffer text = {0};
    append_token(&text, "", &event->kind);
    if (event->name.size)
        append_token(&text, " ", &event->name);
    append_token(&text, " ", &event->method);
    buffer_append_text(out, ",\"cat\":\"isoport\",\"name\":");
    append_json_string(out, &text);
    buffer_append_text(out, ",\"args\":{\"what\":");
    trace_event_describe(&text, event);
    append_json_string(out, &text);
    buffer_append_text(out, "}}");
}

/* Draws an arrow from the send of message `serial`. Both ends are written when the message is handled, since
 * a post to a topic needs an arrow for each subscriber, and a message that is never handled needs none. */
static void add_arrow(struct timeline *timeline, uint64_t serial, uint64_t track_id, uint64_t time) {
    const struct send_slice *send = &timeline->sends[serial % SENDS_KEPT];
    if (!serial || send->serial != serial)
        return;
    timeline->arrow_count++;
    begin_entry(timeline, "s", send->track_id, send->time);
    append_format(&timeline->text, ",\"cat\":\"message\",\"name\":\"message\",\"id\":%" PRIu64 "}",
                  timeline->arrow_count);
    begin_entry(timeline, "f", track_id, time);
    append_format(&timeline->text,
                  ",\"cat\":\"message\",\"name\":\"message\",\"id\":%" PRIu64 ",\"bp\":\"e\"}",
                  timeline->arrow_count);
}

int timeline_add(struct cli *cli, struct timeline *timeline, const struct trace_event_view *event) {
    bool is_handled = token_equals(&event->kind, "handled"),
         is_posted = token_equals(&event->kind, "posted") || token_equals(&event->kind, "dispatched"),
         is_on_sender_track = is_posted || !event->to.at || token_equals(&event->kind, "replied") ||
                              token_equals(&event->kind, "refused") || token_equals(&event->kind, "emitted");
    uint64_t end = timeline->latest = event->time_ns.uint, serial = event->serial.uint;
    uint64_t duration = is_handled ? event->duration_ns.uint : 0, start = end - duration;
    if (!timeline->origin)
        timeline->origin = start - 1000000000; /* a later event may have started earlier */
    struct track *track = find_free_track(timeline, is_on_sender_track ? event->from : event->to,
                                          is_handled ? start : UINT64_MAX);
    if (!track)
        return cli_fail_no_memory(cli);

    /* An arrow must start and end at a slice, so a send is drawn as a slice of 1 ns. */
    begin_entry(timeline, is_handled || is_posted ? "X" : "i", track->id, start);
    if (is_handled || is_posted)
        append_microseconds(&timeline->text, "dur", duration ? duration : 1);
    finish_entry(timeline, event);
    if (is_posted)
        timeline->sends[serial % SENDS_KEPT] = (struct send_slice){serial, start, track->id};
    if (is_handled) {
        track->busy_until = end;
        add_arrow(timeline, serial, track->id, start);
    }
    return flush(cli, timeline);
}

int timeline_add_missed(struct cli *cli, struct timeline *timeline, uint64_t missed) {
    begin_entry(timeline, "i", 0, timeline->latest);
    append_format(&timeline->text, ",\"s\":\"g\",\"cat\":\"isoport\",\"name\":\"missed %" PRIu64 " events\"}",
                  missed);
    return flush(cli, timeline);
}

static void free_actor(void *owner) {
    buffer_deinit(&((struct actor_tracks *)owner)->tracks);
    free(owner);
}

int timeline_close(struct cli *cli, struct timeline *timeline) {
    buffer_append_text(&timeline->text, "\n]}\n");
    int status = flush(cli, timeline);
    if (fclose(timeline->file) && !status)
        status = fail_to_write(cli, timeline->path);
    tdestroy(timeline->actors, free_actor);
    buffer_deinit(&timeline->text);
    free(timeline);
    return status;
}
