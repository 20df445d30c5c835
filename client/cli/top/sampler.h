/* Takes samples of every isolate and client, and works out their rates from one to the next.
 * A sample is read a page at a time and never waited for, so that the screen stays alive meanwhile. */
#pragma once

#include "client/cli/base/cli.h"

/* Rates are in tenths: of a message a second, and of a percent of one core. */
struct top_row {
    uint64_t id; /* 0 for a configured isolate that is not running */
    uint64_t received, sent, cpu_ms, memory;
    uint64_t time;        /* when those were read, in microseconds */
    uint32_t name, state; /* where they are in the sample's texts */
    uint32_t queued, pid;
    uint32_t in_rate, out_rate, cpu_rate;
    bool is_client;
};

struct top_sample {
    struct buffer rows, texts;
    iso_message *status;
    uint64_t start_time;
    bool has_rates; /* the first has none */
    uint64_t in_rate, cpu_rate, queued;
};

struct top_sampler {
    struct top_sample latest; /* empty, and without a status, at first */
    uint64_t interval;        /* in microseconds */
    bool may_back_off;        /* when samples cost the daemon much */

    struct top_sample next;
    uint32_t *slots; /* a hash table of the latest rows by id: each one's index plus 1 */
    size_t slot_mask;
    unsigned step;                        /* of the sample: which method is being read */
    bool is_request_pending;              /* a request is under way */
    uint64_t request_time, total_latency; /* when it was made, and how long this sample's have taken */
    uint64_t next_start,
        effective_interval; /* when the next sample begins, and how long after the latest that is */
};

static inline size_t top_row_count(const struct top_sample *sample) {
    return sample->rows.size / sizeof(struct top_row);
}

static inline struct top_row *top_rows(const struct top_sample *sample) {
    return (struct top_row *)(void *)sample->rows.data;
}

static inline const char *top_text(const struct top_sample *sample, uint32_t offset) {
    return (const char *)sample->texts.data + offset;
}

/* Does what can be done without waiting, up to one page. `*is_new` says whether `latest` has changed. */
int top_sampler_advance(struct cli *cli, struct top_sampler *sampler, bool *is_new);

/* How many milliseconds to sleep at most, on the connection's descriptor, before advancing again. */
int top_sampler_timeout(struct cli *cli, const struct top_sampler *sampler);

void top_sampler_deinit(struct top_sampler *sampler);
