/* An error code together with the text that explains it. */
#pragma once

#include "proto/isoport-errors.h"

#include <stddef.h>

struct fault {
    int code;
    char text[640]; /* always UTF-8; may hold a user's control characters */
};

void fault_format(struct fault *fault, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

/* Fills `fault` and evaluates to `code`, for `return fault_set(...)`. It is a macro so that the compiler and
 * the static analyser can see that the result is an error. */
#define fault_set(fault, code, ...) (fault_format(fault, code, __VA_ARGS__), (code))

#define fault_no_memory(fault) fault_set(fault, ISO_E_LIMIT, "out of memory")

/* Returns a code's name on the wire, such as "not_found" for ISO_E_NOT_FOUND, or "ok" for 0. */
const char *error_name(int code);

/* Returns the code that has this name, or ISO_E_FAILED if the name is unknown. */
int error_from_name(const char *name, size_t size);
