#include "client/lib/frame/input.h"

#include "proto/frame.h"

#include <errno.h>
#include <stdlib.h>

enum { LARGE_FRAME_SIZE = INPUT_SIZE / 2 };

static ssize_t read_into(struct frame_reader *input, struct transport *transport, void *bytes, size_t room) {
    ssize_t got = transport_read(transport, bytes, room);
    input->emptied_at = input->times_reads && got >= 0 && (size_t)got < room ? nanoseconds_now_coarse() : 0;
    return got;
}

ssize_t input_read(struct frame_reader *input, struct transport *transport) {
    if (input->large) {
        ssize_t got = read_into(input, transport, input->large->frame + input->large_filled,
                                input->large->frame_size - input->large_filled);
        input->large_filled += got > 0 ? (size_t)got : 0;
        return got;
    }
    input->end -= input->start;
    input->scanned -= input->scanned < input->start ? input->scanned : input->start;
    memmove(input->bytes, input->bytes + input->start, input->end);
    input->start = 0;
    ssize_t got = read_into(input, transport, input->bytes + input->end, INPUT_SIZE - input->end);
    input->end += got > 0 ? (size_t)got : 0;
    return got;
}

bool input_has_cancel_slow(struct frame_reader *input, struct transport *transport) {
    enum { KIND_OFFSET = FRAME_PREFIX_SIZE + 1 }; /* after the array's header */
    if (input->large)
        return false;
    if (input->end - input->start < INPUT_SIZE / 2 && input_is_stale(input))
        input_read(input, transport);
    if (input->scanned < input->start)
        input->scanned = input->start;
    while (input->scanned + KIND_OFFSET < input->end) {
        const uint8_t *frame = input->bytes + input->scanned;
        if (frame[KIND_OFFSET] == FRAME_CANCEL)
            return true;
        if (frame_length(frame) > input->end - input->scanned - FRAME_PREFIX_SIZE)
            break;
        input->scanned += FRAME_PREFIX_SIZE + frame_length(frame);
    }
    return false;
}

static int parse_frame(iso_message *message, iso_message **out) {
    if (!message_parse(message)) {
        free(message);
        return -EPROTO;
    }
    *out = message;
    return 0;
}

enum { FIXSTR = 0xa0, FIXSTR_LIMIT = 32, STR8 = 0xd9 };

/* Reads the msgpack header of a name, and returns where its text begins, or NULL if that is no such header.
 * There must be two bytes to read. */
static const uint8_t *read_name_header(const uint8_t *at, size_t *name_size) {
    *name_size = *at == STR8 ? at[1] : (uint8_t)(*at - FIXSTR);
    return *at == STR8 ? at + 2 : *name_size < FIXSTR_LIMIT ? at + 1 : NULL;
}

/* `original` is where the post's `frame` was copied from. It is needed because parsing changes `frame`. */
static void envelope_remember(struct envelope_cache *cache, const iso_message *post,
                              const uint8_t *original) {
    size_t size = (size_t)(post->data - post->frame);
    if (size > sizeof cache->bytes || post->missed || post->is_retained || post->method)
        return;
    if (post->text) {
        /* The name must be the last field, with the shortest header. Parsing has moved it one byte back. */
        size_t name_at = (size_t)((const uint8_t *)post->text + 1 - post->frame),
               name_size = strlen(post->text);
        bool is_short = name_size < FIXSTR_LIMIT;
        if (name_at + name_size != size)
            return;
        size = name_at - (is_short ? 1 : 2);
        if (original[size] != (is_short ? FIXSTR + name_size : STR8))
            return;
    }
    cache->port = post->port;
    cache->sender = post->sender;
    cache->size = (uint8_t)size;
    cache->has_name = post->text;
    memcpy(cache->bytes, original, size);
}

/* Does the work of message_parse if the frame has the cached envelope. Otherwise it changes nothing, and
 * returns false. `original` is where `frame` was copied from. */
static bool envelope_apply(const struct envelope_cache *cache, iso_message *message,
                           const uint8_t *original) {
    size_t size = cache->size;
    if (!size || message->frame_size <= size + cache->has_name || memcmp(original, cache->bytes, size) != 0)
        return false;
    if (cache->has_name) {
        size_t name_size;
        const uint8_t *name = read_name_header(original + size, &name_size);
        if (!name || (size = (size_t)(name - original) + name_size) >= message->frame_size)
            return false;
        __asm__("" : "+r"(name_size)); /* or gcc, knowing that it is short, uses a slow string instruction */
        message->text = memcpy(message->frame, name, name_size); /* over the envelope, which has been read */
        message->frame[name_size] = '\0';
    }
    message->kind = ISO_POST;
    message->port = cache->port;
    message->sender = cache->sender;
    message->data = message->frame + size;
    message->size = message->frame_size - (uint32_t)size;
    return true;
}

static int parse_small_frame(struct frame_reader *input, iso_message *message, const uint8_t *original,
                             iso_message **out) {
    if (envelope_apply(&input->envelope, message, original)) {
        *out = message;
        return 0;
    }
    int error = parse_frame(message, out);
    if (!error && message->kind == ISO_POST)
        envelope_remember(&input->envelope, message, original);
    return error;
}

int input_next_frame(struct frame_reader *input, iso_message **out) {
    *out = NULL;
    iso_message *message = input->large;
    if (message) {
        if (input->large_filled < message->frame_size)
            return 0;
        input->large = NULL;
        return parse_frame(message, out);
    }

    if (input->end - input->start < FRAME_PREFIX_SIZE)
        return 0;
    const uint8_t *prefix = input->bytes + input->start;
    size_t present = input->end - input->start - FRAME_PREFIX_SIZE;
    uint32_t length = frame_length(prefix);
    if (length > input->max_frame_size)
        return -EPROTO;
    if (present >= length)
        present = length;
    else if (length < LARGE_FRAME_SIZE)
        return 0;

    message = message_new(length);
    if (!message)
        return -ENOMEM;
    memcpy(message->frame, prefix + FRAME_PREFIX_SIZE, present);
    input->start += FRAME_PREFIX_SIZE + present;
    if (present == length)
        return parse_small_frame(input, message, prefix + FRAME_PREFIX_SIZE, out);
    input->large = message;
    input->large_filled = present;
    return 0;
}

void input_clear(struct frame_reader *input) {
    batch_free(input->batch);
    input->batch = NULL;
    input->has_announcement = false;
    free(input->large);
    input->large = NULL;
    input->start = input->end = input->scanned = 0;
}
