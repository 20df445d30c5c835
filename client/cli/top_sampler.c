#include "client/cli/top_sampler.h"

#include "client/cli/clock.h"
#include "client/cli/field.h"
#include "client/cli/listing.h"
#include "proto/writer.h"

#include <stdlib.h>

/* A sample may keep the daemon busy for one part in this many of the time. */
enum { DAEMON_SHARE = 20, SLOWEST_PACE = 5000000, LONGEST_SLEEP_MS = 1000 };

enum { PART_ISOLATES, PART_CLIENTS, PART_STATUS };

/* Only what the table needs is asked for, which is a fifth of the bytes of whole rows. */
enum { ID, NAME, RECEIVED, SENT, QUEUED, STATE, CPU_MS, MEMORY, MOST_KEYS, PID = STATE };
static const struct part {
    const char *method;
    size_t key_count;
    const char *keys[MOST_KEYS];
} parts[] = {
    [PART_ISOLATES] = {"isolates",
                       8,
                       {"id", "name", "received", "sent", "queued", "state", "cpu_ms", "memory"}},
    [PART_CLIENTS] = {"clients", 6, {"id", "name", "received", "sent", "queued", "pid"}},
    [PART_STATUS] = {"status", 0, {NULL}},
};

/* The slot that has this id, or is free for it. */
static uint32_t *place_of(const struct top_sampler *sampler, uint64_t id) {
    size_t slot = (size_t)((id * UINT64_C(0x9e3779b97f4a7c15)) >> 32);
    for (;; slot++) {
        uint32_t *place = &sampler->places[slot & sampler->place_mask];
        if (!*place || top_rows(&sampler->latest)[*place - 1].id == id)
            return place;
    }
}

static bool index_latest(struct top_sampler *sampler) {
    size_t count = top_row_count(&sampler->latest), slots = 16;
    while (slots < 2 * count)
        slots *= 2;
    free(sampler->places);
    sampler->places = calloc(slots, sizeof *sampler->places);
    sampler->place_mask = slots - 1;
    for (size_t index = 0; sampler->places && index < count; index++)
        if (top_rows(&sampler->latest)[index].id)
            *place_of(sampler, top_rows(&sampler->latest)[index].id) = (uint32_t)index + 1;
    return sampler->places;
}

static uint32_t tenths_a_second(uint64_t count, uint64_t microseconds) {
    double tenths = (double)count * 1e7 / (double)(microseconds ? microseconds : 1) + 0.5;
    return tenths < UINT32_MAX ? (uint32_t)tenths : UINT32_MAX;
}

/* A row that the latest sample lacks has done all its work since that began. */
static void set_rates(const struct top_sampler *sampler, struct top_row *row) {
    uint32_t place = *place_of(sampler, row->id);
    const struct top_row *before =
        place ? &top_rows(&sampler->latest)[place - 1] : &(struct top_row){.time = sampler->latest.began};
    uint64_t elapsed = row->time - before->time;
    row->in_rate = tenths_a_second(row->received - before->received, elapsed);
    row->out_rate = tenths_a_second(row->sent - before->sent, elapsed);
    /* CPU time is booked a slice at a time, so a short sample can seem to hold more than there was. */
    uint32_t cpu = tenths_a_second(row->cpu_ms - before->cpu_ms, elapsed * 10);
    row->cpu_rate = cpu < 1000 ? cpu : 1000;
}

static uint32_t keep_text(struct top_sample *sample, const struct token *text) {
    uint32_t place = (uint32_t)sample->texts.size;
    if (text->type == TOKEN_STR)
        buffer_append(&sample->texts, text->bytes, text->size);
    buffer_append(&sample->texts, "", 1);
    return place;
}

struct arrival {
    struct top_sampler *sampler;
    uint64_t time;
};

static int add_row(struct session *session, void *context, struct reader array) {
    const struct arrival *arrival = context;
    struct top_sampler *sampler = arrival->sampler;
    struct top_sample *sample = &sampler->next;
    struct token values[MOST_KEYS] = {0}, header;
    reader_next(&array, &header);
    for (size_t index = 0; index < parts[sampler->part].key_count; index++)
        reader_next(&array, &values[index]);
    bool is_client = sampler->part == PART_CLIENTS;
    struct top_row row = {
        .id = values[ID].uint,
        .received = values[RECEIVED].uint,
        .sent = values[SENT].uint,
        .cpu_ms = values[CPU_MS].uint,
        .memory = values[MEMORY].uint,
        .time = arrival->time,
        .queued = (uint32_t)values[QUEUED].uint,
        .pid = is_client ? (uint32_t)values[PID].uint : 0,
        .is_client = is_client,
    };
    row.name = keep_text(sample, &values[NAME]);
    row.state = keep_text(sample, &values[STATE]);
    if (sample->has_rates)
        set_rates(sampler, &row);
    sample->in_rate += row.in_rate;
    sample->cpu_rate += row.cpu_rate;
    sample->queued += row.queued;
    buffer_append(&sample->rows, &row, sizeof row);
    return sample->rows.failed || sample->texts.failed ? session_fail_no_memory(session) : 0;
}

static int ask(struct session *session, struct top_sampler *sampler, struct token cursor) {
    const struct part *part = &parts[sampler->part];
    scoped_buffer params = {0};
    write_map(&params, part->key_count ? 2 : 0);
    if (part->key_count) {
        listing_write_cursor(&params, cursor);
        write_text(&params, "response");
        write_array(&params, part->key_count);
        for (size_t index = 0; index < part->key_count; index++)
            write_text(&params, part->keys[index]);
    }
    if (params.failed)
        return session_fail_no_memory(session);
    sampler->is_asking = true;
    sampler->asked = clock_microseconds();
    return session_check(session, iso_request_start(session->client, part->method, params.data, params.size,
                                                    ISO_FOREVER, &(iso_ticket){0}));
}

static int begin_sample(struct session *session, struct top_sampler *sampler) {
    struct top_sample *next = &sampler->next;
    iso_message_free(next->status);
    next->rows.size = next->texts.size = 0;
    *next = (struct top_sample){next->rows, next->texts, .began = clock_microseconds(),
                                .has_rates = sampler->latest.status != NULL};
    sampler->part = PART_ISOLATES;
    sampler->waited = 0;
    return ask(session, sampler, (struct token){0});
}

static int end_sample(struct session *session, struct top_sampler *sampler, iso_message *status) {
    struct top_sample former = sampler->latest;
    sampler->latest = sampler->next;
    sampler->latest.status = status;
    sampler->next = former;
    /* The first rates should not be long in coming. */
    uint64_t gentle =
        sampler->may_slow_down && sampler->latest.has_rates ? sampler->waited * DAEMON_SHARE : 0;
    gentle = gentle < SLOWEST_PACE ? gentle : SLOWEST_PACE;
    sampler->pace = gentle > sampler->interval ? gentle : sampler->interval;
    sampler->due = sampler->latest.began + sampler->pace;
    return index_latest(sampler) ? 0 : session_fail_no_memory(session);
}

static int take_page(struct session *session, struct top_sampler *sampler, const iso_message *page,
                     uint64_t now) {
    struct token cursor;
    int status = listing_visit_page(session, page, add_row, &(struct arrival){sampler, now}, &cursor);
    if (status)
        return status;
    sampler->part += cursor.type == TOKEN_NIL;
    return ask(session, sampler, cursor);
}

int top_sampler_advance(struct session *session, struct top_sampler *sampler, bool *is_new) {
    scoped_message result = NULL;
    int error = iso_receive(session->client, 0, &result);
    uint64_t now = clock_microseconds();
    *is_new = false;
    if (error == ISO_E_TIMEOUT)
        return !sampler->is_asking && now >= sampler->due ? begin_sample(session, sampler) : 0;
    if (error || iso_message_kind(result) != ISO_RESULT)
        return session_check(session, error);
    if ((error = iso_message_status(result))) {
        session_record(session, error, "%s", iso_message_error(result));
        return error == ISO_E_DISCONNECTED ? STATUS_NO_DAEMON : STATUS_FAILED;
    }
    sampler->is_asking = false;
    sampler->waited += now - sampler->asked;
    if (sampler->part != PART_STATUS)
        return take_page(session, sampler, result, now);
    iso_message *status = result;
    result = NULL;
    *is_new = true;
    return end_sample(session, sampler, status);
}

int top_sampler_timeout(struct session *session, const struct top_sampler *sampler) {
    uint64_t now = clock_microseconds(), left = sampler->due > now ? (sampler->due - now + 999) / 1000 : 0;
    int own = sampler->is_asking || left > LONGEST_SLEEP_MS ? LONGEST_SLEEP_MS : (int)left;
    int library = iso_poll_timeout(session->client);
    return library >= 0 && library < own ? library : own;
}

static void sample_deinit(struct top_sample *sample) {
    buffer_deinit(&sample->rows);
    buffer_deinit(&sample->texts);
    iso_message_free(sample->status);
}

void top_sampler_deinit(struct top_sampler *sampler) {
    sample_deinit(&sampler->latest);
    sample_deinit(&sampler->next);
    free(sampler->places);
}
