/* SipHash-1-3: a keyed hash, for tables whose keys come from clients or scripts. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t siphash(const uint64_t key[2], const void *data, size_t size);
