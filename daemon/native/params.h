/* The params of a method, as a module's handler reads them. */
#pragma once

#include "daemon/actor/interface.h"

/* A handler gets a map without null params, in which an empty array or map is of the declared kind. Returns
 * false if the message, which has passed the method's check, is such a map. Otherwise writes one to `out`. */
bool params_rewrite(const struct interface_method *method, const void *data, size_t size, struct buffer *out);
