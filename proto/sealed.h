/* Sealed memfds: memory that nobody can change or shrink any more, so that a receiver can map it safely. */
#pragma once

#include "proto/fault.h"

/* Makes a memfd of `size` bytes, has `fill` write them, and seals it. Returns the descriptor, or an error. */
int sealed_make_with(size_t size, void (*fill)(void *bytes, size_t size, void *context), void *context,
                     struct fault *fault);

/* Makes a sealed memfd with a copy of the bytes. Returns the descriptor, or an error. */
int sealed_make(const void *bytes, size_t size, struct fault *fault);

/* Maps all of a sealed memfd for reading. Returns ISO_E_INVALID for any other descriptor. */
int sealed_map(int descriptor, const void **bytes, size_t *size, struct fault *fault);
void sealed_unmap(const void *bytes, size_t size);
