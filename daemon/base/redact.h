/* Hides secrets in the text of an error. It may quote a port id, which only an administrator may see. */
#pragma once

#include <stddef.h>

/* Copies `text`, with # in place of each long number. It cuts at a whole character. `capacity` is not 0. */
void redact(char *out, size_t capacity, const char *text);
