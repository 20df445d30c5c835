#include "daemon/queue/configure.h"

#include "daemon/dispatch/succession.h"
#include "daemon/queue/lifecycle.h"
#include "daemon/queue/queue_capture.h"

#include <stdlib.h>

static struct queue *find(struct broker *broker, const struct queue_spec *spec) {
    return queue_find(broker, spec->name, strlen(spec->name));
}

/* A pool that is in use is not given up for a queue that could store nothing. */
static int check_new_name(struct broker *broker, const char *text, struct fault *fault) {
    const struct name *name = name_find(&broker->names, text, strlen(text));
    const struct hub *hub = name ? name_hub(name) : NULL;
    if (!hub || !hub_can_hand_over(hub))
        return queue_check_name(broker, text, strlen(text), fault);
    return list_is_empty(&hub->members) && !port_backlog(hub->port) ? 0 : disk_check(broker->disk, fault);
}

/* Sets `*draft` if the queue is new. `count` includes the drafts so far. */
static int prepare(struct broker *broker, const struct queue_spec *spec, size_t *count, struct queue **draft,
                   struct fault *fault) {
    const struct queue *existing = find(broker, spec);
    if (existing && existing->deletions)
        return fault_set(fault, ISO_E_EXISTS, "the queue is being deleted; reload again once that is done");
    if (existing)
        return 0;
    struct queue *queue;
    int error = queue_check_count(++*count, fault);
    if (error || (error = check_new_name(broker, spec->name, fault)) ||
        (error =
             queue_prepare(broker->queues, spec->name, strlen(spec->name), &spec->settings, &queue, fault)))
        return error;
    *draft = queue;
    return 0;
}

/* What a queue of the configuration needs that could fail. Either pointer may be NULL. */
struct draft {
    struct queue *queue;
    struct queue_capture *capture;
};

static int prepare_all(struct broker *broker, const struct queue_spec *specs, size_t count,
                       struct draft *drafts, struct fault *fault) {
    for (size_t index = 0, total = broker->queues->queues.count; index < count; index++) {
        struct fault cause;
        if (prepare(broker, &specs[index], &total, &drafts[index].queue, &cause) ||
            queue_capture_prepare(broker, specs[index].capture, &drafts[index].capture, &cause))
            return fault_set(fault, cause.code, "queues.%s: %s", specs[index].name, cause.text);
    }
    return 0;
}

static void discard_all(const struct draft *drafts, size_t count) {
    for (size_t index = 0; index < count; index++) {
        if (drafts[index].queue)
            queue_discard(drafts[index].queue);
        queue_capture_discard(drafts[index].capture);
    }
}

static void apply_all(struct broker *broker, const struct queue_spec *specs, size_t count,
                      const struct draft *drafts) {
    table_for_each (queue, &broker->queues->queues, struct queue, entry)
        queue->is_configured = false;
    for (size_t index = 0; index < count; index++) {
        if (drafts[index].queue)
            queue_publish(drafts[index].queue);
        struct queue *queue = find(broker, &specs[index]);
        queue->is_configured = true;
        queue_set_settings(queue, &specs[index].settings, drafts[index].capture);
    }
}

int queues_configure(struct broker *broker, const struct queue_spec *specs, size_t count,
                     struct fault *fault) {
    assert(registry_is_held(broker));
    struct draft *drafts = calloc(count + 1, sizeof *drafts);
    if (!drafts)
        return fault_no_memory(fault);
    int error = prepare_all(broker, specs, count, drafts, fault);
    if (error)
        discard_all(drafts, count);
    else
        apply_all(broker, specs, count, drafts);
    free(drafts);
    return error;
}
