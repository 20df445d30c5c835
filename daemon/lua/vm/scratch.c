#include "daemon/lua/vm/scratch.h"

#include <pthread.h>

enum { KEPT_CAPACITY = 256 << 10 };

static __thread struct buffer buffers[SCRATCH_COUNT];
static pthread_key_t thread_exit;
static bool has_key;

static void free_buffers(void *owned) {
    for (int which = 0; which < SCRATCH_COUNT; which++)
        buffer_deinit((struct buffer *)owned + which);
}

static void create_key(void) {
    has_key = pthread_key_create(&thread_exit, free_buffers) == 0;
}

struct buffer *scratch_take(enum scratch which) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct buffer *buffer = &buffers[which];
    if (buffer->capacity > KEPT_CAPACITY)
        buffer_deinit(buffer);
    buffer_truncate(buffer, 0);
    if (!buffer->data) {
        pthread_once(&once, create_key);
        buffer->failed = !has_key || pthread_setspecific(thread_exit, buffers) != 0;
    }
    return buffer;
}
