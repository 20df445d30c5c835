/* Warns about a word that is a legal name, but was probably meant as a pattern. */
#pragma once

#include <stddef.h>

/* Warns of each word that has a wildcard of MQTT or NATS, and once if the shell seems to have replaced a
 * pattern with the names of files. */
void print_pattern_hints(const char *const *words, size_t count);
