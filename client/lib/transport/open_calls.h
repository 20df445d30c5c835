/* The calls that were delivered on one connection and have not ended, by number, so that a Read or a Cancel
 * frame can find its call.
 *
 * Any thread may end a call, and does so without a lock: it only sets `has_ended`. The client's thread owns
 * the rest, and reuses the records of ended calls. So a steady flow of calls allocates nothing. */
#pragma once

#include "client/lib/isoport.h"

#include <stdatomic.h>

struct open_call {
    struct open_call *next; /* in its bucket */
    atomic_bool has_ended;  /* the program has answered, failed or freed the call */
    uint64_t number;
    iso_message *message; /* valid until `has_ended` */
    uint64_t unread;      /* the cost of the parts that the caller has not read */
    uint64_t wanted;      /* the cost of the part that ISO_NOWAIT refused, until its notice is queued; or 0 */
    bool is_cancelled;
    bool wants_cancel_notice;
};

/* A zeroed table is empty. */
struct open_calls {
    struct open_call **buckets;
    size_t bucket_count; /* 0, or a power of two */
    size_t record_count;
};

void open_calls_deinit(struct open_calls *calls);

/* Returns the record for a new call, or NULL if out of memory. */
struct open_call *open_calls_add(struct open_calls *calls, uint64_t number, iso_message *message);

/* Returns NULL if there is no such call, or if it has ended. */
struct open_call *open_calls_find(const struct open_calls *calls, uint64_t number);

/* Calls `visit`, which may end the call but must add none, for each call that has not ended. */
void open_calls_visit(const struct open_calls *calls, void (*visit)(iso_client *, struct open_call *),
                      iso_client *client);

/* The caller must not use `call` afterwards. */
static inline void open_call_end(struct open_call *call) {
    atomic_store_explicit(&call->has_ended, true, memory_order_release);
}
