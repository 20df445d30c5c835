#include "daemon/connection/unfinished.h"

#include <stdlib.h>

enum { LEAST_CAPACITY = 16 };

void unfinished_deinit(struct unfinished *unfinished) {
    assert(!unfinished->count && !unfinished->bytes);
    free(unfinished->storage);
    *unfinished = (struct unfinished){0};
}

/* Moves the messages to the start of the storage, without the holes. */
static void pack(struct unfinished *unfinished) {
    struct delivery *to = unfinished->storage;
    for (const struct delivery *from = unfinished->begin; from != unfinished->end; from++)
        if (from->message)
            *to++ = *from;
    unfinished->begin = unfinished->storage;
    unfinished->end = to;
}

static size_t capacity_of(const struct unfinished *unfinished) {
    return unfinished->storage ? (size_t)(unfinished->storage_end - unfinished->storage) : 0;
}

/* The messages must be packed. Returns false, and changes nothing, if out of memory. */
static bool resize(struct unfinished *unfinished, size_t capacity) {
    struct delivery *storage = reallocarray(unfinished->storage, capacity, sizeof *storage);
    if (!storage)
        return false;
    unfinished->begin = unfinished->storage = storage;
    unfinished->end = storage + unfinished->count;
    unfinished->storage_end = storage + capacity;
    return true;
}

bool unfinished_grow(struct unfinished *unfinished) {
    pack(unfinished);
    size_t wanted = 2 * unfinished->count + LEAST_CAPACITY;
    return capacity_of(unfinished) >= wanted || resize(unfinished, wanted);
}

struct delivery *unfinished_seek(const struct unfinished *unfinished, uint64_t number) {
    struct delivery *low = unfinished->begin, *high = unfinished->end;
    while (low != high && low->number < number) {
        struct delivery *middle = low + (high - low) / 2;
        if (middle->number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void unfinished_compact(struct unfinished *unfinished) {
    if (!unfinished->count) {
        unfinished->begin = unfinished->end = unfinished->storage;
        return;
    }
    while (!unfinished->begin->message)
        unfinished->begin++;
    if ((size_t)(unfinished->end - unfinished->begin) > 2 * unfinished->count)
        pack(unfinished);
}

void unfinished_shrink(struct unfinished *unfinished) {
    size_t wanted = 2 * unfinished->count + LEAST_CAPACITY;
    if (capacity_of(unfinished) <= 4 * wanted)
        return;
    pack(unfinished);
    resize(unfinished, wanted);
}
