/* A target's seeds, and mutations of them that keep most of their structure. */
#pragma once

#include "tests/fuzz/fuzz.h"

enum { MOST_SEEDS = 64 };

struct seeds {
    const struct target *target;
    struct buffer all[MOST_SEEDS];
    size_t count;
};

void seeds_init(struct seeds *seeds, const struct target *target);
void seeds_deinit(struct seeds *seeds);

/* Writes each as a file in `folder`, and their strings as a dictionary for libFuzzer. */
void seeds_export(const struct seeds *seeds, const char *folder, const char *dictionary);

/* Changes `data`, which has room for `room` bytes, as `*random` decides. Returns its new size. */
size_t seeds_mutate(const struct seeds *seeds, uint8_t *data, size_t size, size_t room, uint64_t *random);
