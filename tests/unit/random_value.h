/* Random messages, from a seed that is not 0. */
#pragma once

#include "proto/buffer.h"

uint64_t next_random(uint64_t *state);
void write_random_float(struct buffer *out, uint64_t *state);

/* A valid message in its shortest encoding, with at most `levels` containers nested. */
void write_random_value(struct buffer *out, uint64_t *state, int levels);
