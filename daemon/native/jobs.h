/* A module's requests about a queue's jobs: isom_enqueue, isom_wait_job and isom_cancel_job. */
#pragma once

#include "daemon/native/ticket.h"
#include "daemon/queue/outcome.h"

/* Completes the event for the result of such a request, and returns its data. The event may point into
 * `outcome` afterwards. */
struct value jobs_fill_event(const struct ticket *ticket, const struct request *request, isom_event *event,
                             struct job_outcome *outcome);
