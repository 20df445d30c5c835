/* Adds a job to a queue, on this node or another, and gives its id. */
#pragma once

#include "daemon/delivery/request.h"
#include "daemon/queue/settings.h"

enum { JOB_KEY_LIMIT = 255 };

struct enqueue {
    const char *name;
    size_t name_size;
    struct value value;
    const char *key; /* UTF-8, or NULL */
    size_t key_size;
    uint64_t delay_ms;
    bool waits; /* the request ends with the job's description instead, once the job has ended */
};

/* For the caller's runner, with no lock held. The request ends with the job's id. One that waits for the
 * job has the queue's name, so that a reload can withdraw the right to it. */
int queue_enqueue(struct actor *caller, const struct enqueue *enqueue, struct request **out,
                  struct fault *fault);
