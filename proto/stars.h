/* Patterns in which `*` stands for any run of characters, and nothing else is special. */
#pragma once

#include <stdbool.h>

/* Whether it matches the whole text. */
bool stars_match(const char *pattern, const char *text);
