/* Sizes and counts are 64-bit numbers in options and on the wire, but a size_t may have only 32 bits. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The size of the largest object that a process can have. Two sizes up to this one add up without wrapping.
 */
#define LARGEST_SIZE ((size_t)PTRDIFF_MAX)

/* For an upper bound. One that is above LARGEST_SIZE can never be reached, so LARGEST_SIZE can stand for it.
 */
static inline size_t size_saturate(uint64_t size) {
    return size < LARGEST_SIZE ? (size_t)size : LARGEST_SIZE;
}
