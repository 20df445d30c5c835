/* Implements isom_alloc, which the runtime also uses for its own records about an isolate. */
#pragma once

#include "daemon/native/self.h"

/* Like isom_alloc, but `extra_charge` more bytes count against the memory limit until the block is freed. */
void *memory_alloc(isom_self *self, size_t size, size_t extra_charge);

void memory_free_all(isom_self *self);
