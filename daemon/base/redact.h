/* An error's sentence may quote a port id or a capability, which only an administrator may be shown. */
#pragma once

#include <stddef.h>

/* Copies `text` with # for each long number, cut at a whole character to fit `room`, which is not 0. */
void redact(char *out, size_t room, const char *text);
