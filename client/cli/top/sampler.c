#include "client/cli/top/sampler.h"

#include "client/cli/base/clock.h"
#include "client/cli/base/paging.h"
#include "proto/writer.h"

#include <stdlib.h>

/* Backing off keeps the daemon's time spent on samples below 1 / BACKOFF_FACTOR, up to MAX_BACKOFF_US. */
enum { BACKOFF_FACTOR = 20, MAX_BACKOFF_US = 5000000, MAX_SLEEP_MS = 1000 };

enum { STEP_ISOLATES = TOP_ISOLATE, STEP_CLIENTS = TOP_CLIENT, STEP_QUEUES = TOP_QUEUE, STEP_STATUS };

/* The requests that make up a sample. They ask only for the keys that `top` needs, which is a fifth of the
 * bytes of whole rows. Each row then comes as an array, which this enum indexes. */
enum { ID, NAME, RECEIVED, SENT, QUEUED, STATE, CPU_MS, MEMORY, MAX_KEYS, PID = STATE };
enum { WORKERS = ID, RUNNING = STATE }; /* of a queue */
static const struct sample_step {
    const char *method;
    size_t key_count;
    const char *keys[MAX_KEYS];
} steps[] = {
    [STEP_ISOLATES] = {"isolates",
                       8,
                       {"id", "name", "received", "sent", "queued", "state", "cpu_ms", "memory"}},
    [STEP_CLIENTS] = {"clients", 6, {"id", "name", "received", "sent", "queued", "pid"}},
    [STEP_QUEUES] = {"queues", 6, {"workers", "name", "enqueued", "completed", "waiting", "running"}},
    [STEP_STATUS] = {"status", 0, {NULL}},
};

/* Returns the slot that holds `id`, or else the empty slot where `id` belongs. */
static uint32_t *find_slot(const struct top_sampler *sampler, uint64_t id) {
    size_t probe = (size_t)((id * UINT64_C(0x9e3779b97f4a7c15)) >> 32);
    for (;; probe++) {
        uint32_t *slot = &sampler->slots[probe & sampler->slot_mask];
        if (!*slot || top_rows(&sampler->latest)[*slot - 1].id == id)
            return slot;
    }
}

static bool index_latest(struct top_sampler *sampler) {
    size_t count = top_row_count(&sampler->latest), slot_count = 16;
    while (slot_count < 2 * count)
        slot_count *= 2;
    free(sampler->slots);
    sampler->slots = calloc(slot_count, sizeof *sampler->slots);
    sampler->slot_mask = slot_count - 1;
    for (size_t index = 0; sampler->slots && index < count; index++)
        if (top_rows(&sampler->latest)[index].id)
            *find_slot(sampler, top_rows(&sampler->latest)[index].id) = (uint32_t)index + 1;
    return sampler->slots;
}

static uint32_t rate_in_tenths(uint64_t count, uint64_t microseconds) {
    double tenths = (double)count * 1e7 / (double)(microseconds ? microseconds : 1) + 0.5;
    return tenths < UINT32_MAX ? (uint32_t)tenths : UINT32_MAX;
}

/* A row that is not in the latest sample is new, so its counters were 0 when that sample started. So were
 * those of a queue that has been deleted and created again, if they have fallen. */
static void set_rates(const struct top_sampler *sampler, struct top_row *row) {
    uint32_t slot = *find_slot(sampler, row->id);
    const struct top_row *before = slot ? &top_rows(&sampler->latest)[slot - 1] : NULL,
                         unused = {.time = sampler->latest.start_time};
    if (!before || before->received > row->received || before->sent > row->sent)
        before = &unused;
    uint64_t elapsed = row->time - before->time;
    row->in_rate = rate_in_tenths(row->received - before->received, elapsed);
    row->out_rate = rate_in_tenths(row->sent - before->sent, elapsed);
    /* CPU time is accounted a whole time slice at once, so a short sample can appear to exceed 100%. */
    uint32_t cpu = rate_in_tenths(row->cpu_ms - before->cpu_ms, elapsed * 10);
    row->cpu_rate = cpu < 1000 ? cpu : 1000;
}

/* FNV-1a, with a top bit that no actor's id has. */
static uint64_t id_of_queue(const struct token *name) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t at = 0; name->type == TOKEN_STR && at < name->size; at++)
        hash = (hash ^ name->bytes[at]) * UINT64_C(0x100000001b3);
    return hash | UINT64_C(1) << 63;
}

static struct token state_of_queue(const struct token *values) {
    const char *state = values[RUNNING].uint                           ? "running"
                        : values[QUEUED].uint && !values[WORKERS].uint ? "unserved"
                                                                       : "idle";
    return (struct token){
        .type = TOKEN_STR, .bytes = (const uint8_t *)state, .size = (uint32_t)strlen(state)};
}

static uint32_t store_text(struct top_sample *sample, const struct token *text) {
    uint32_t slot = (uint32_t)sample->texts.size;
    if (text->type == TOKEN_STR)
        buffer_append(&sample->texts, text->bytes, text->size);
    buffer_append(&sample->texts, "", 1);
    return slot;
}

struct page_context {
    struct top_sampler *sampler;
    uint64_t time;
};

static int add_row(struct cli *cli, void *context, struct reader array) {
    const struct page_context *page = context;
    struct top_sampler *sampler = page->sampler;
    struct top_sample *sample = &sampler->next;
    struct token values[MAX_KEYS] = {0}, header;
    reader_next(&array, &header);
    for (size_t index = 0; index < steps[sampler->step].key_count; index++)
        reader_next(&array, &values[index]);
    enum top_kind kind = (enum top_kind)sampler->step;
    if (kind == TOP_QUEUE)
        values[STATE] = state_of_queue(values);
    struct top_row row = {
        .id = kind == TOP_QUEUE ? id_of_queue(&values[NAME]) : values[ID].uint,
        .received = values[RECEIVED].uint,
        .sent = values[SENT].uint,
        .cpu_ms = values[CPU_MS].uint,
        .memory = values[MEMORY].uint,
        .time = page->time,
        .queued = values[QUEUED].uint < UINT32_MAX ? (uint32_t)values[QUEUED].uint : UINT32_MAX,
        .pid = kind == TOP_CLIENT ? (uint32_t)values[PID].uint : 0,
        .kind = kind,
    };
    row.name = store_text(sample, &values[NAME]);
    row.state = store_text(sample, &values[STATE]);
    if (sample->has_rates)
        set_rates(sampler, &row);
    sample->in_rate += kind == TOP_QUEUE ? 0 : row.in_rate; /* a job counts at its worker */
    sample->cpu_rate += row.cpu_rate;
    sample->queued += row.queued;
    buffer_append(&sample->rows, &row, sizeof row);
    return sample->rows.failed || sample->texts.failed ? cli_fail_no_memory(cli) : 0;
}

static int start_request(struct cli *cli, struct top_sampler *sampler, struct token cursor) {
    const struct sample_step *step = &steps[sampler->step];
    scoped_buffer params = {0};
    write_map(&params, step->key_count ? 2 : 0);
    if (step->key_count) {
        paging_write_cursor(&params, cursor);
        write_text(&params, "response");
        write_array(&params, step->key_count);
        for (size_t index = 0; index < step->key_count; index++)
            write_text(&params, step->keys[index]);
    }
    if (params.failed)
        return cli_fail_no_memory(cli);
    sampler->is_request_pending = true;
    sampler->request_time = clock_microseconds();
    return cli_check(cli, iso_request_start(cli->client, step->method, params.data, params.size, ISO_FOREVER,
                                            &(iso_ticket){0}));
}

static int begin_sample(struct cli *cli, struct top_sampler *sampler) {
    struct top_sample *next = &sampler->next;
    iso_message_free(next->status);
    next->rows.size = next->texts.size = 0;
    *next = (struct top_sample){next->rows, next->texts, .start_time = clock_microseconds(),
                                .has_rates = sampler->latest.status != NULL};
    sampler->step = STEP_ISOLATES;
    sampler->total_latency = 0;
    return start_request(cli, sampler, (struct token){0});
}

static int end_sample(struct cli *cli, struct top_sampler *sampler, iso_message *status) {
    struct top_sample previous = sampler->latest;
    sampler->latest = sampler->next;
    sampler->latest.status = status;
    sampler->next = previous;
    /* Never back off before the second sample, which gives the first rates. */
    uint64_t backoff =
        sampler->may_back_off && sampler->latest.has_rates ? sampler->total_latency * BACKOFF_FACTOR : 0;
    backoff = backoff < MAX_BACKOFF_US ? backoff : MAX_BACKOFF_US;
    sampler->effective_interval = backoff > sampler->interval ? backoff : sampler->interval;
    sampler->next_start = sampler->latest.start_time + sampler->effective_interval;
    return index_latest(sampler) ? 0 : cli_fail_no_memory(cli);
}

static int add_page(struct cli *cli, struct top_sampler *sampler, const iso_message *page, uint64_t now) {
    struct token cursor;
    int status = paging_visit_page(cli, page, add_row, &(struct page_context){sampler, now}, &cursor);
    if (status)
        return status;
    sampler->step += cursor.type == TOKEN_NIL;
    return start_request(cli, sampler, cursor);
}

int top_sampler_advance(struct cli *cli, struct top_sampler *sampler, bool *is_new) {
    scoped_message result = NULL;
    int error = iso_receive(cli->client, 0, &result);
    uint64_t now = clock_microseconds();
    *is_new = false;
    if (error == ISO_E_TIMEOUT)
        return !sampler->is_request_pending && now >= sampler->next_start ? begin_sample(cli, sampler) : 0;
    if (error || iso_message_kind(result) != ISO_RESULT)
        return cli_check(cli, error);
    error = iso_message_status(result);
    /* The daemon serves all else while its state is damaged, so that is still shown. */
    if (error && error != ISO_E_DISCONNECTED && sampler->step == STEP_QUEUES) {
        sampler->next.lacks_queues = true;
        sampler->step++;
        return start_request(cli, sampler, (struct token){0});
    }
    if (error) {
        cli_set_error(cli, error, "%s", iso_message_error(result));
        return error == ISO_E_DISCONNECTED ? STATUS_NO_DAEMON : STATUS_FAILED;
    }
    sampler->is_request_pending = false;
    sampler->total_latency += now - sampler->request_time;
    if (sampler->step != STEP_STATUS)
        return add_page(cli, sampler, result, now);
    iso_message *status = result;
    result = NULL;
    *is_new = true;
    return end_sample(cli, sampler, status);
}

int top_sampler_timeout(const struct top_sampler *sampler) {
    uint64_t now = clock_microseconds(),
             left = sampler->next_start > now ? (sampler->next_start - now + 999) / 1000 : 0;
    return sampler->is_request_pending || left > MAX_SLEEP_MS ? MAX_SLEEP_MS : (int)left;
}

static void sample_deinit(struct top_sample *sample) {
    buffer_deinit(&sample->rows);
    buffer_deinit(&sample->texts);
    iso_message_free(sample->status);
}

void top_sampler_deinit(struct top_sampler *sampler) {
    sample_deinit(&sampler->latest);
    sample_deinit(&sampler->next);
    free(sampler->slots);
}
