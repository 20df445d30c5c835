/* Option structs start with their size, so that they can grow without breaking a compiled program. */
#pragma once

#include "proto/fault.h"

#include <string.h>

/* Copies a program's options into `ours`, which stays zeroed for NULL. A newer program's extra fields must
 * be unset. `first_size` is the struct's size in the first release: fields added since stay zero. */
static inline int options_copy(void *ours, size_t our_size, size_t first_size, const void *theirs,
                               const char *initializer, struct fault *fault) {
    memset(ours, 0, our_size);
    if (!theirs)
        return 0;
    size_t size = *(const size_t *)theirs;
    if (size < first_size)
        return fault_set(fault, ISO_E_INVALID, "the options have no size; start them from %s", initializer);
    for (size_t index = our_size; index < size; index++)
        if (((const char *)theirs)[index])
            return fault_set(fault, ISO_E_INVALID, "an option is set that needs a newer libisoport");
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return 0;
}

/* The size of a struct whose last field was `field`. */
#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))
