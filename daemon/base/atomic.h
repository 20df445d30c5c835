/* Counters, hints and reference counts that several threads share. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A 64-bit counter or limit that crossed a cache line could be read half written. */
_Static_assert(sizeof(struct {
                   char before;
                   _Atomic uint64_t counter;
               }) == 16,
               "the compiler must align 64-bit atomics in a struct; on i386, use gcc 11.1 or later");

/* For values that publish no other memory, and so need no ordering. */
#define relaxed_load(variable) atomic_load_explicit(variable, memory_order_relaxed)
#define relaxed_store(variable, value) atomic_store_explicit(variable, value, memory_order_relaxed)
#define relaxed_add(variable, value) atomic_fetch_add_explicit(variable, value, memory_order_relaxed)

/* Adds 1 without a locked instruction. Only one thread at a time may write the counter. */
static inline void single_writer_increment(_Atomic uint64_t *counter) {
    relaxed_store(counter, relaxed_load(counter) + 1);
}

/* Returns true for the last reference. It is acq_rel, so the thread that frees sees the others' writes. */
static inline bool reference_drop(atomic_uint *references) {
    return atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}
