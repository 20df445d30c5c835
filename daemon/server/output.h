/* What a connection has yet to write. Small things are gathered in one buffer; one large value at a time is
 * written from where it lies. A zeroed output is empty. */
#pragma once

#include "daemon/server/channel.h"

enum { OUTPUT_BATCH = 64 << 10 };

struct output {
    struct buffer bytes;
    struct {
        const uint8_t *data;
        size_t size, place; /* it goes before bytes.data[place] */
    } loan;
    uint64_t written; /* since the start */
    bool is_lost;     /* nothing more will be written */
};

/* Ends the frame that began at `start` with a value. True if the value is on loan: it must then stay until
 * `written` has reached output_end. There can be no loan already. */
bool output_end_with(struct output *output, size_t start, struct value value);

/* Writes what the channel takes. */
void output_flush(struct output *output, struct channel *channel);

void output_lose(struct output *output);

/* What `written` will be once all is. */
static inline uint64_t output_end(const struct output *output) {
    return output->written + output->bytes.size + output->loan.size;
}

static inline bool output_is_empty(const struct output *output) {
    return !output->bytes.size && !output->loan.size;
}

static inline bool output_takes_more(const struct output *output) {
    return output->bytes.size < OUTPUT_BATCH && !output->loan.size && !output->is_lost;
}
