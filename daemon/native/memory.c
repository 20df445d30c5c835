#include "daemon/native/memory.h"

#include "daemon/isolate/memory.h"

#include <stdlib.h>

struct block {
    struct list link;
    size_t size; /* as charged: with this header, and any surcharge */
    _Alignas(max_align_t) char bytes[];
};

static size_t with_header(size_t size) {
    return size > SIZE_MAX - sizeof(struct block) ? SIZE_MAX : sizeof(struct block) + size;
}

static bool charge(isom_self *self, size_t size) {
    if (isolate_memory_charge(self->isolate, size))
        return true;
    isolate_memory_explain_limit(self->isolate, size, &running.fault);
    return false;
}

static void *fail_for_memory(isom_self *self, size_t charged) {
    isolate_memory_refund(self->isolate, charged);
    (void)fault_no_memory(&running.fault);
    return NULL;
}

void *memory_alloc(isom_self *self, size_t size, size_t surcharge) {
    size_t whole = with_header(size), charged = whole + surcharge;
    if (!charge(self, charged))
        return NULL;
    struct block *block = malloc(whole); /* calloc would pass by the allocator's per-thread cache */
    if (!block)
        return fail_for_memory(self, charged);
    block->size = charged;
    list_append(&self->blocks, &block->link);
    return memset(block->bytes, 0, size);
}

void *isom_alloc(isom_self *self, size_t size) {
    return memory_alloc(self, size, 0);
}

void *isom_realloc(isom_self *self, void *pointer, size_t size) {
    if (!pointer)
        return isom_alloc(self, size);
    struct block *block = container_of(pointer, struct block, bytes);
    size_t before = block->size, whole = with_header(size), added = whole > before ? whole - before : 0;
    if (!charge(self, added))
        return NULL;
    list_remove(&block->link);
    struct block *moved = realloc(block, whole);
    list_append(&self->blocks, moved ? &moved->link : &block->link);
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
    struct block *block = container_of(pointer, struct block, bytes);
    isolate_memory_refund(self->isolate, block->size);
    list_remove(&block->link);
    free(block);
}

void memory_free_all(isom_self *self) {
    list_each (link, &self->blocks)
        free(container_of(link, struct block, link));
}
