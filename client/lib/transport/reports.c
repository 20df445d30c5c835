#include "client/lib/transport/reports.h"

#include "proto/frame.h"
#include "proto/utf8.h"

enum {
    INITIAL_CAPACITY = 256, /* enough that finishing posts in order needs no allocation */
    MAX_TEXT_SIZE = 3000,   /* the daemon keeps no more, and this fits in a frame whatever the limits are */
};

bool reports_init(struct report_queue *queue) {
    *queue = (struct report_queue){0};
    return buffer_reserve(&queue->frames, INITIAL_CAPACITY);
}

void reports_deinit(struct report_queue *queue) {
    buffer_deinit(&queue->frames);
}

static bool end_frame(struct buffer *out, size_t start) {
    frame_end(out, start, 0);
    if (!out->failed)
        return true;
    buffer_truncate(out, start);
    return false;
}

bool reports_close_range(struct report_queue *queue) {
    if (queue->first == queue->end)
        return true;
    size_t start = frame_begin(&queue->frames, FRAME_FINISHED, queue->first);
    write_uint(&queue->frames, queue->end - queue->first);
    queue->first = queue->end;
    return end_frame(&queue->frames, start);
}

bool reports_add_failed(struct report_queue *queue, uint64_t number, const char *text) {
    struct buffer *out = &queue->frames;
    size_t size = strnlen(text, MAX_TEXT_SIZE), start = frame_begin(out, FRAME_RESULT, number);
    write_map(out, 1);
    write_text(out, "message");
    write_str(out, text, size);
    if (!out->failed)
        utf8_repair((char *)out->data + out->size - size, size);
    write_nil(out);
    return end_frame(out, start);
}

bool reports_add_reply(struct report_queue *queue, uint64_t number, const void *value, size_t size) {
    struct buffer *out = &queue->frames;
    size_t start = frame_begin(out, FRAME_RESULT, number);
    write_nil(out);
    buffer_append(out, value, size);
    return end_frame(out, start);
}
