/* Drives the live reload (daemon/isolate/reload.h) of one isolate, or of several one after another. The
 * reloader is an actor of its own, so it continues even if the client that asked for it disconnects. */
#pragma once

#include "daemon/service/service.h"

/* If `source` is NULL, each isolate's file is read again. Returns NULL if out of memory. */
struct reloader *reloader_new(const struct service *service, const void *source, size_t source_size,
                              int64_t timeout_ms);

/* Adds an isolate to reload. It is skipped if it has ended before the reloader reaches it. */
void reloader_add(struct reloader *reloader, uint64_t isolate_id);

/* Ends `request`, which must have begun, with the successors' ids or with the first failure. The reloader
 * then frees itself. If `request` is NULL, it frees itself without reloading anything. */
void reloader_start(struct reloader *reloader, struct request *request);
