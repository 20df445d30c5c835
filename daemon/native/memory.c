#include "daemon/native/memory.h"

#include "daemon/base/held_blocks.h"
#include "daemon/isolate/memory.h"

#include <stdlib.h>

struct allocation {
    struct list link;
    size_t size; /* the bytes that were charged, including this header and any extra charge */
    _Alignas(max_align_t) char bytes[];
};

static size_t with_header(size_t size) {
    return size > SIZE_MAX - sizeof(struct allocation) ? SIZE_MAX : sizeof(struct allocation) + size;
}

static bool charge(isom_self *self, size_t size) {
    if (isolate_memory_charge(self->isolate, size))
        return true;
    isolate_memory_explain_limit(self->isolate, size, &this_event.fault);
    return false;
}

static void *fail_for_memory(isom_self *self, size_t charged) {
    isolate_memory_refund(self->isolate, charged);
    (void)fault_no_memory(&this_event.fault);
    return NULL;
}

void *memory_alloc(isom_self *self, size_t size, size_t extra_charge) {
    size_t whole = with_header(size), charged = whole + extra_charge;
    if (!charge(self, charged))
        return NULL;
    struct allocation *block = malloc(whole); /* calloc would bypass the allocator's per-thread cache */
    if (!block)
        return fail_for_memory(self, charged);
    block->size = charged;
    list_append(&self->allocations, &block->link);
    return memset(block->bytes, 0, size);
}

void *isom_alloc(isom_self *self, size_t size) {
    return memory_alloc(self, size, 0);
}

void *isom_realloc(isom_self *self, void *pointer, size_t size) {
    if (!pointer)
        return isom_alloc(self, size);
    struct allocation *block = container_of(pointer, struct allocation, bytes);
    size_t before = block->size, whole = with_header(size), added = whole > before ? whole - before : 0;
    if (!charge(self, added))
        return NULL;
    list_remove(&block->link);
    struct allocation *moved = realloc(block, whole);
    list_append(&self->allocations, moved ? &moved->link : &block->link);
    if (!moved)
        return fail_for_memory(self, added);
    if (added)
        memset((char *)moved + before, 0, added);
    else
        isolate_memory_refund(self->isolate, before - whole);
    moved->size = whole;
    return moved->bytes;
}

void isom_free(isom_self *self, void *pointer) {
    if (!pointer)
        return;
    struct allocation *block = container_of(pointer, struct allocation, bytes);
    isolate_memory_refund(self->isolate, block->size);
    list_remove(&block->link);
    free_or_hold(block, block->size);
}

void memory_free_all(isom_self *self) {
    list_for_each (block, &self->allocations, struct allocation, link)
        free_or_hold(block, block->size);
}
