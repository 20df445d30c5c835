/* A queue's setting `capture`. The exchange gives each matching publish to the queue's intake.
 *
 * The setting is passed around and stored as a *capture list*: one text with the names and patterns in order,
 * without repeats, and with a space between them. So equal settings are equal texts, and "" is none. */
#pragma once

#include "daemon/queue/queue.h"
#include "daemon/topic/capture.h"

enum { MOST_CAPTURE_PATTERNS = 256 };

/* Adds a name or a pattern to the list in a buffer, which starts empty. */
int capture_list_add(struct buffer *list, const char *pattern, size_t size, struct fault *fault);

static inline const char *capture_list_text(const struct buffer *list) {
    return list->size ? (const char *)list->data : "";
}

/* Adds the patterns of a stored list. */
int capture_list_read(struct buffer *list, const char *text, size_t size, struct fault *fault);

struct queue_capture {
    struct capture capture;
    struct exchange *exchange;
    struct queue *queue; /* NULL until it is in force */
    struct text_list patterns;
    char list[];
};

/* With the registry or the queue's lock held. */
static inline const char *queue_capture_list(const struct queue *queue) {
    return queue->capture ? queue->capture->list : "";
}

/* The rest need the registry, and no hub's lock. Changing the setting takes two steps, so that a reload can
 * change several queues or none. */

/* Gives a capture that is not in force yet, or NULL for an empty list. One of the next two must follow. */
int queue_capture_prepare(struct broker *broker, const char *list, struct queue_capture **out,
                          struct fault *fault);
void queue_capture_discard(struct queue_capture *capture);

/* Replaces the queue's capture in one step, so a publish that matches both is never missed. Returns whether
 * the setting has changed. */
bool queue_capture_install(struct queue *queue, struct queue_capture *capture);

/* The queue is closing, and gets no more publishes. It keeps its list, since its row may yet be written. */
void queue_capture_end(struct queue *queue);

/* For the end of the queue's memory, with or without the registry. Accepts NULL. */
void queue_capture_free(struct queue_capture *capture);
