/* Creates and deletes queues while the daemon runs. These are for the caller's runner. Each gives a request
 * that ends when the change is on the disk. */
#pragma once

#include "daemon/delivery/request.h"
#include "daemon/queue/settings.h"

int queue_create(struct actor *caller, const char *name, size_t size, const struct queue_settings *settings,
                 const char *capture_list, struct request **out, struct fault *fault);
int queue_delete(struct actor *caller, const char *name, size_t size, bool is_forced, struct request **out,
                 struct fault *fault);
