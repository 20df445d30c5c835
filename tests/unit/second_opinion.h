/* Whether bytes are a message, as msgpack-c and the C library's decoder of UTF-8 see it. */
#pragma once

#include <stddef.h>

enum opinion {
    OPINION_INVALID,
    OPINION_VALID,
    OPINION_MISREAD, /* valid, but our reader finds other values in it than msgpack-c does */
};

enum opinion second_opinion(const void *data, size_t size);
