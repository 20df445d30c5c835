/* A fuzz target takes any bytes, and aborts if a property does not hold for them. libfuzzer.c runs one under
 * libFuzzer, and fuzz_tests.c runs each for a moment in `make check`. */
#pragma once

#include "proto/buffer.h"
#include "proto/fault.h"
#include "proto/reader.h"

#include <stdio.h>

enum { INPUT_LIMIT = 4096 };

struct target {
    const char *name; /* its seeds are the paragraphs of seeds/NAME.txt */
    void (*run)(const uint8_t *data, size_t size);
    bool takes_text; /* any other takes msgpack, which its seeds spell as JSON */
    unsigned rounds; /* of mutation, in `make check` */
};

extern const struct target validator_target, from_json_target, to_json_target, config_target, ring_target,
    interface_target, frames_target, codec_target, bridge_target;

extern const struct target *const targets[];
extern const size_t target_count;

/* If not NULL, the targets that run a daemon tell here what it says. */
extern FILE *transcript;

#define require(condition) ((condition) ? (void)0 : property_fails(#condition, __FILE__, __LINE__))
_Noreturn void property_fails(const char *condition, const char *file, int line);

/* A known code, and a sentence in UTF-8. */
void require_explained(int error, const struct fault *fault);

bool same_bytes(const void *one, size_t one_size, const void *other, size_t other_size);

/* One line of the transcript, which ends with a msgpack value as JSON. */
void tell(const char *heading, const void *value, size_t size);

/* The path of a file in a folder of the process's own, which goes at its exit. Good until the next call. */
const char *scratch_path(const char *name);
void scratch_write(const char *name, const void *data, size_t size);
void scratch_remove(const char *name); /* a file, or a folder with all that is in it */

/* Splits off the next msgpack value, or all that is left if that is malformed. False at the end. */
bool next_step(struct reader *input, struct reader *step);

/* Appends the bytes, with each 8-byte ext of type 14 turned into a descriptor value. Seeds are JSON, which
 * cannot spell one. */
void append_with_descriptors(struct buffer *out, struct reader bytes);

/* What is in a bin, or else the step itself. So a step can stand for any bytes. */
struct reader step_bytes(struct reader step);
