/* What the tests of proto/ share. Each file gives one test case to proto_tests.c. */
#pragma once

#include "proto/buffer.h"

#include <check.h>

TCase *glob_tests(void);
TCase *json_tests(void);
TCase *json_round_trip_tests(void);
TCase *json_stream_tests(void);
TCase *msgpack_tests(void);
TCase *ring_tests(void);
TCase *text_tests(void);

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* A string literal as a pointer and a size, so that it may hold NULs. */
#define BYTES(literal) (literal), sizeof(literal) - 1

#define assert_contains(text, part) ck_assert_msg(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

/* Appends the bytes that `hex` spells; spaces are ignored. */
void append_hex(struct buffer *out, const char *hex);
void append_repeated(struct buffer *out, const char *text, size_t times);

/* The buffer as a C string. Its size stays as it is. */
const char *text_of(struct buffer *buffer);
