/* Drives the live reload of one isolate, or of a pool's instances one after another. It is an actor of its
 * own, so it goes on whether or not whoever asked for it stays. */
#pragma once

#include "daemon/service/service.h"

struct reloader;

/* `source` is NULL for the daemon to read each isolate's file. NULL if out of memory. */
struct reloader *reloader_new(const struct service *service, const void *source, size_t source_size,
                              int64_t timeout_ms);

/* One that has ended by the time its turn comes is passed over. */
void reloader_add(struct reloader *reloader, uint64_t isolate_id);

/* The request, which is outstanding, ends with the successors' ids, or with the first failure. The reloader
 * then frees itself. Without a request, it only does that. */
void reloader_start(struct reloader *reloader, struct request *request);
