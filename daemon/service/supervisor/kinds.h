/* The kinds of entry. Each has a file of its own, which knows how to run an instance. */
#pragma once

#include "daemon/service/supervisor/entry.h"

extern const struct entry_ops isolate_entry_ops, command_entry_ops, external_entry_ops;
