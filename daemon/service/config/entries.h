/* Reads the keys that the entries of isolates and of programs have in common. */
#pragma once

#include "daemon/service/config/field.h"

/* Every entry's list of keys begins with these. */
enum { ENTRY_PROVIDES, ENTRY_RESTART, ENTRY_START, ENTRY_INSTANCES, ENTRY_AFTER, ENTRY_KEY_COUNT };
#define ENTRY_KEYS "provides", "restart", "start", "instances", "after"

/* Checks the entry's name, and sets its common fields. The other fields become zero. */
void config_read_entry(const struct config_field *field, const char *const *keys,
                       struct config_field *members, struct config_entry *entry);
