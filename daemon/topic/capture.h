/* A capture is a list of patterns, with a queue that stores each matching publish as a job. The queues are a
 * higher layer, so this knows a queue only by its operations. */
#pragma once

#include "daemon/base/text_list.h"
#include "daemon/topic/exchange.h"
#include "daemon/topic/receipt.h"

struct capture;

/* These are called with the exchange's lock held, and may take a queue's. */
struct capture_ops {
    const char *(*queue_name)(struct capture *capture);

    /* Whether so much waits in memory for the disk that even an isolate should wait for its commit. */
    bool (*is_behind)(struct capture *capture);

    /* Has a copy of the post stored, with its name. `sender` is NULL if it is not at hand. An error is
     * ISO_E_FULL or ISO_E_FAILED, and names the queue. Without an error, this must lead to one call of
     * receipt_end_part, after the commit. If `receipt` is NULL nobody waits, so the copy counts as an
     * accepted post, which becomes a dead letter if the commit fails. */
    int (*add_job)(struct capture *capture, const struct message *post, struct actor *sender,
                   struct receipt *receipt, struct fault *fault);
};

/* The fields are under the exchange's lock. A capture that has only `ops` has no patterns. */
struct capture {
    const struct capture_ops *ops;
    struct capture_pattern *patterns;
    size_t pattern_count;
    bool is_suspended;          /* its patterns match nothing for now */
    uint64_t last_search;       /* of the exchange's `captures`: the last one that has found it */
    struct capture *next_found; /* by that search */
};

/* Replaces the patterns in one step, with valid ones. Hold no hub's lock. Returns false, and changes nothing,
 * if out of memory. A capture must be left with none, which cannot fail. */
bool capture_set_patterns(struct exchange *exchange, struct capture *capture,
                          const struct text_list *patterns);

/* With the exchange's lock held: the first capture that matches the name, or NULL. Each leads to the next by
 * its `next_found`. */
struct capture *captures_find(struct exchange *exchange, const char *name, size_t size);

/* With the exchange's lock held: counts and logs publishes from another node that the queue has not stored.
 * Their publishers cannot be told. `name` may be a pattern. */
void capture_report_loss(struct exchange *exchange, struct capture *capture, const char *name, size_t size,
                         uint64_t count, const char *cause);

/* The rest are for the bridge to other nodes, and need no lock. */

/* The watcher, which may be NULL, is woken whenever a capture's patterns change. */
void captures_set_watcher(struct exchange *exchange, struct actor *watcher);

/* Whether any patterns have changed since captures_list_patterns. */
static inline bool captures_have_changed(struct exchange *exchange) {
    return relaxed_load(&exchange->have_captures_changed);
}

/* Calls `visit` for each pattern of each capture, with the exchange's lock held. */
void captures_list_patterns(struct exchange *exchange, void (*visit)(const char *pattern, void *context),
                            void *context);

/* These call capture_report_loss: for each capture that matches a name, or that has this very pattern. */
void captures_report_refused(struct exchange *exchange, const char *name, size_t size, const char *cause);
void captures_report_missed(struct exchange *exchange, const char *pattern, uint64_t count,
                            const char *cause);
