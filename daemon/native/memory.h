/* An isolate's heap: isom_alloc, which the runtime uses for its own records too. */
#pragma once

#include "daemon/native/self.h"

/* As isom_alloc, but until it is freed the block also pays for `surcharge` bytes that lie elsewhere. */
void *memory_alloc(isom_self *self, size_t size, size_t surcharge);

void memory_free_all(isom_self *self);
