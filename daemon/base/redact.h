/* Hides secrets in the text of an error. It may quote a port id or the folder of a script, which only an
 * administrator may see. */
#pragma once

#include "proto/buffer.h"

/* Copies `text`, with # in place of each long number, and without folders as by redact_folders. It cuts at a
 * whole character. `capacity` is not 0. */
void redact(char *out, size_t capacity, const char *text, const char *script);

/* Shortens each source position in `text`, such as "/srv/app/main.lua:12: ", to its file's name and line. If
 * `script` is not NULL, any other mention of that file's folder becomes ".". Returns the new size. */
size_t redact_folders(char *text, size_t size, const char *script);

/* Fills the empty buffer `out` with a copy of the text, and applies redact_folders to that. */
void redact_folders_in_copy(struct buffer *out, const void *text, size_t size, const char *script);

/* Appends a copy of some msgpack, with redact_folders applied to each str and bin in it. */
void redact_folders_in_msgpack(struct buffer *out, const void *msgpack, size_t size, const char *script);
