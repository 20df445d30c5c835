/* Samples the counters of every isolate and client, and computes rates from one sample to the next. A sample
 * is read a page at a time with asynchronous requests, so that the screen stays responsive. */
#pragma once

#include "client/cli/base/cli.h"

enum top_kind { TOP_ISOLATE, TOP_CLIENT, TOP_QUEUE };

/* Rates are fixed-point: tenths of a message per second, or tenths of a percent of one core. */
struct top_row {
    /* 0 for a configured isolate that is not running. For a queue, a hash of its name, which is not shown. */
    uint64_t id;
    uint64_t received, sent, cpu_ms, memory;
    uint64_t time;        /* when the counters were read, in microseconds */
    uint32_t name, state; /* offsets into the sample's `texts` */
    uint32_t queued, pid;
    uint32_t in_rate, out_rate, cpu_rate;
    enum top_kind kind;
};

static inline bool top_row_shows_id(const struct top_row *row) {
    return row->id && row->kind != TOP_QUEUE;
}

struct top_sample {
    struct buffer rows, texts;
    iso_message *status;
    uint64_t start_time;
    bool has_rates;                     /* false for the first sample */
    bool lacks_queues;                  /* the daemon could not list them */
    uint64_t in_rate, cpu_rate, queued; /* sums over the rows; `in_rate` leaves the queues out */
};

struct top_sampler {
    struct top_sample latest; /* the last complete sample; its `status` is NULL at first */
    uint64_t interval;        /* in microseconds */
    bool may_back_off;        /* whether to sample less often if the daemon is slow to answer */

    struct top_sample next; /* the sample that is being read */
    uint32_t *slots;        /* a hash table from id to 1 + the row's index in `latest` */
    size_t slot_mask;
    unsigned step; /* an index into `steps` in sampler.c */
    bool is_request_pending;
    uint64_t request_time;       /* when the pending request was sent */
    uint64_t total_latency;      /* of the requests for `next` */
    uint64_t next_start;         /* when the next sample is due */
    uint64_t effective_interval; /* `interval`, or more after backing off */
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

/* Sends a request or reads one page, without blocking. `*is_new` says whether `latest` has changed. */
int top_sampler_advance(struct cli *cli, struct top_sampler *sampler, bool *is_new);

/* Returns how many milliseconds the caller may sleep on the connection before it advances the sampler. */
int top_sampler_timeout(const struct top_sampler *sampler);

void top_sampler_deinit(struct top_sampler *sampler);
