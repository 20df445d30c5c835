#include "daemon/server/output.h"

#include "proto/frame.h"

enum { WORTH_LENDING = 16 << 10 };

bool output_end_with(struct output *output, size_t start, struct value value) {
    bool lends = value.size >= WORTH_LENDING && !value.shared_size;
    if (lends) {
        output->loan.data = value.data;
        output->loan.size = value.size;
        output->loan.place = output->bytes.size;
    } else if (value.shared_size) {
        value_flatten(&output->bytes, value);
    } else {
        buffer_append(&output->bytes, value.data, value.size);
    }
    frame_end(&output->bytes, start, lends ? value.size : 0);
    return lends;
}

static size_t least(size_t one, size_t other) {
    return one < other ? one : other;
}

void output_flush(struct output *output, struct channel *channel) {
    /* With bytes missing, the frames would be misread from here on. The peer must not wait for them. */
    if (output->bytes.failed)
        wire_cut(&channel->wire);
    if (output->bytes.failed || output->is_lost) {
        output_lose(output);
        return;
    }
    size_t done = 0; /* of the buffer */
    while (done < output->bytes.size || output->loan.size) {
        size_t place = output->loan.size ? output->loan.place : output->bytes.size;
        struct iovec parts[] = {{output->bytes.data + done, place - done},
                                {(void *)output->loan.data, output->loan.size},
                                {output->bytes.data + place, output->bytes.size - place}};
        ssize_t sent = channel_write(channel, parts, output->loan.size ? 3 : 1);
        if (sent < 0) {
            output_lose(output);
            return;
        }
        if (!sent)
            break;
        size_t of_loan = least((size_t)sent - least((size_t)sent, place - done), output->loan.size);
        if (of_loan)
            output->loan.data += of_loan;
        output->loan.size -= of_loan;
        output->written += (size_t)sent;
        done += (size_t)sent - of_loan;
    }
    output->loan.place -= output->loan.size ? done : 0;
    buffer_consume(&output->bytes, done);
}

void output_lose(struct output *output) {
    buffer_deinit(&output->bytes);
    output->loan.size = 0;
    output->is_lost = true;
}
