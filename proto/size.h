/* Sizes and counts are 64-bit numbers in options and on the wire, but a size_t may have only 32 bits. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The size of the largest possible object. Two sizes up to this one add up without wrapping. */
#define LARGEST_SIZE ((size_t)PTRDIFF_MAX)

/* Converts a limit to size_t. Clamping is harmless, since no object can be larger than LARGEST_SIZE. */
static inline size_t size_saturate(uint64_t size) {
    return size < LARGEST_SIZE ? (size_t)size : LARGEST_SIZE;
}
