/* Option structs start with their size, so that they can grow without breaking a compiled program. */
#pragma once

#include "proto/fault.h"

#include <string.h>

/* Copies the options into `out`, or zeroes `out` if `given` is NULL. A newer program's extra fields must be
 * zero. `min_size` is the struct's size in the first release; fields added since then default to zero. */
static inline int options_copy(void *out, size_t out_size, size_t min_size, const void *given,
                               const char *initializer, struct fault *fault) {
    memset(out, 0, out_size);
    if (!given)
        return 0;
    size_t size = *(const size_t *)given;
    if (size < min_size)
        return fault_set(fault, ISO_E_INVALID, "the options have no size; start them from %s", initializer);
    for (size_t index = out_size; index < size; index++)
        if (((const char *)given)[index])
            return fault_set(fault, ISO_E_INVALID, "an option is set that needs a newer libisoport");
    memcpy(out, given, size < out_size ? size : out_size);
    return 0;
}

/* The size of a struct whose last field was `field`. */
#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))
