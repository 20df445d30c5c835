/* Unguessable numbers, from the kernel's generator. Any thread may call these. */
#pragma once

#include <stdint.h>

uint64_t random_bits(void);

/* A number from 1 to 2^53 - 1, so that it survives JSON readers that only have doubles. */
uint64_t random_id(void);
