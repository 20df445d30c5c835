/* Answering calls. The current event's call stays in its message, so only a deferred call needs a ticket. */
#pragma once

#include "daemon/native/self.h"

/* Returns NULL unless that is the current event's call or a deferred one, and has not been answered. */
struct request *reply_find_call(isom_self *self, isom_ticket call);

/* Does what reply_find_call does, but returns ISO_E_INVALID instead of NULL. */
int reply_require_call(isom_self *self, isom_ticket call, struct request **out);
