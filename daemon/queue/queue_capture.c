#include "daemon/queue/queue_capture.h"

#include "daemon/queue/intake.h"

#include <stdlib.h>
#include <sys/param.h>

/* Capture lists. The buffer's size includes the NUL at the end. */

static int compare(const char *left, size_t left_size, const char *right, size_t right_size) {
    int order = memcmp(left, right, MIN(left_size, right_size));
    return order ? order : (int)left_size - (int)right_size;
}

int capture_list_add(struct buffer *list, const char *pattern, size_t size, struct fault *fault) {
    int error = name_check_pattern(pattern, size, fault);
    if (error)
        return error;
    size_t count = 0, place = 0;
    for (size_t at = 0; at < list->size; count++) {
        const char *item = capture_list_text(list) + at;
        size_t item_size = strcspn(item, " ");
        int order = compare(item, item_size, pattern, size);
        if (order == 0)
            return 0;
        at += item_size + 1;
        place = order < 0 ? at : place;
    }
    if (count == MOST_CAPTURE_PATTERNS)
        return fault_set(fault, ISO_E_INVALID,
                         "a queue captures at most %d names and patterns; cover several with one pattern",
                         MOST_CAPTURE_PATTERNS);
    if (!buffer_reserve(list, size + 1))
        return fault_no_memory(fault);
    if (list->size)
        list->data[list->size - 1] = ' ';
    memmove(list->data + place + size + 1, list->data + place, list->size - place);
    *(char *)mempcpy(list->data + place, pattern, size) = ' ';
    list->size += size + 1;
    list->data[list->size - 1] = '\0';
    return 0;
}

int capture_list_read(struct buffer *list, const char *text, size_t size, struct fault *fault) {
    int error = 0;
    for (size_t at = 0, item_size; !error && at < size; at += item_size + 1) {
        const char *space = memchr(text + at, ' ', size - at);
        item_size = space ? (size_t)(space - text) - at : size - at;
        error = capture_list_add(list, text + at, item_size, fault);
    }
    return error;
}

/* The operations for the exchange */

static struct queue *queue_of_capture(struct capture *capture) {
    return container_of(capture, struct queue_capture, capture)->queue;
}

static const char *name_of_queue(struct capture *capture) {
    return queue_name(queue_of_capture(capture));
}

static bool is_behind(struct capture *capture) {
    return intake_is_behind(queue_of_capture(capture));
}

static int add_job(struct capture *capture, const struct message *post, struct actor *sender,
                   struct receipt *receipt, struct fault *fault) {
    return intake_add_captured(queue_of_capture(capture), post, sender, receipt, fault);
}

static const struct capture_ops ops = {name_of_queue, is_behind, add_job};

/* Changing the setting */

/* Returns false if out of memory. */
static bool split(const char *list, struct text_list *out) {
    size_t count = 1;
    for (const char *at = list; *at; at++)
        count += *at == ' ';
    if (!(out->items = calloc(count, sizeof *out->items)))
        return false;
    for (; out->count < count; out->count++) {
        size_t size = strcspn(list, " ");
        if (!(out->items[out->count] = strndup(list, size)))
            return false;
        list += size + 1;
    }
    return true;
}

int queue_capture_prepare(struct broker *broker, const char *list, struct queue_capture **out,
                          struct fault *fault) {
    *out = NULL;
    if (!*list)
        return 0;
    size_t size = strlen(list) + 1;
    struct queue_capture *capture = malloc(sizeof *capture + size);
    if (!capture)
        return fault_no_memory(fault);
    *capture =
        (struct queue_capture){.capture = {.ops = &ops, .is_suspended = true}, .exchange = broker->exchange};
    memcpy(capture->list, list, size);
    if (!split(list, &capture->patterns) ||
        !capture_set_patterns(capture->exchange, &capture->capture, &capture->patterns)) {
        queue_capture_free(capture);
        return fault_no_memory(fault);
    }
    *out = capture;
    return 0;
}

static void remove_patterns(struct queue_capture *capture) {
    if (capture)
        capture_set_patterns(capture->exchange, &capture->capture, &(struct text_list){0});
}

void queue_capture_discard(struct queue_capture *capture) {
    remove_patterns(capture);
    queue_capture_free(capture);
}

static void swap(struct queue *queue, struct queue_capture *capture) {
    lock_scope(exchange_lock(queue->hub.actor.broker->exchange));
    if (queue->capture)
        queue->capture->capture.is_suspended = true;
    if (capture) {
        capture->queue = queue;
        capture->capture.is_suspended = false;
    }
    lock_acquire(queue_lock(queue));
    queue->capture = capture;
    queue->capture_version++;
    lock_release(queue_lock(queue));
}

bool queue_capture_install(struct queue *queue, struct queue_capture *capture) {
    assert(registry_is_held(queue->hub.actor.broker) && !queue->is_closed);
    struct queue_capture *old = queue->capture;
    bool differs = strcmp(queue_capture_list(queue), capture ? capture->list : "") != 0;
    if (differs)
        swap(queue, capture);
    queue_capture_discard(differs ? old : capture);
    return differs;
}

void queue_capture_end(struct queue *queue) {
    assert(registry_is_held(queue->hub.actor.broker));
    remove_patterns(queue->capture);
}

void queue_capture_free(struct queue_capture *capture) {
    if (!capture)
        return;
    assert(!capture->capture.pattern_count);
    text_list_deinit(&capture->patterns);
    free(capture);
}
