/* Validates a message, which is done once, where it enters the daemon. Nothing is allocated. */
#pragma once

#include "proto/fault.h"

/* Leaves room for a frame and its params below the 32 levels at which msgpack-c stops. */
enum { MESSAGE_MAX_DEPTH = 30 };

/* Returns 0 if `data` is exactly one value with at most MESSAGE_MAX_DEPTH containers nested, every str
 * UTF-8 and no reserved ext type. Otherwise ISO_E_INVALID, with the cause and its byte offset. */
int validate_message(const void *data, size_t size, struct fault *fault);

/* Does the work of validate_message, but accepts descriptor values (descriptor.h), whatever their numbers. */
int validate_message_with_descriptors(const void *data, size_t size, struct fault *fault);
