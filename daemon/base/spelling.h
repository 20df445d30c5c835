/* Finds what a misspelled word was meant to be, for the suggestion in an error. */
#pragma once

#include <stddef.h>

/* The Levenshtein distance between the first 48 bytes of each text, ignoring case. */
size_t edit_distance(const char *given, size_t given_size, const char *known, size_t known_size);
