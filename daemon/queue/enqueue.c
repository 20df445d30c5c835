#include "daemon/queue/enqueue.h"

#include "daemon/delivery/address.h"
#include "daemon/delivery/refusal.h"
#include "daemon/delivery/send.h"
#include "daemon/queue/failure.h"
#include "daemon/queue/intake.h"
#include "daemon/queue/waiters.h"
#include "proto/utf8.h"

#include <stdlib.h>

static int check_enqueue(struct actor *caller, const struct enqueue *enqueue, struct fault *fault) {
    if (enqueue->key && (!enqueue->key_size || enqueue->key_size > JOB_KEY_LIMIT ||
                         !utf8_is_valid(enqueue->key, enqueue->key_size)))
        return fault_set(fault, ISO_E_INVALID, "a job's key is 1 to %d bytes of UTF-8", JOB_KEY_LIMIT);
    if (enqueue->delay_ms > LONGEST_QUEUE_TIME_MS)
        return fault_set(fault, ISO_E_INVALID, "a job's delay is at most 100 years");
    int error = check_message_size(caller->broker, enqueue->value, "message", fault);
    return error ? error : check_durable_value(enqueue->value, fault);
}

/* If the database could not be opened, the name may be that of a queue in it. */
static int find_queue(struct actor *caller, const struct enqueue *enqueue, struct queue **out,
                      struct fault *fault) {
    struct destination to;
    int error = address_resolve(
        caller, &(struct address){.name = enqueue->name, .name_size = enqueue->name_size}, &to, fault);
    if (!error && actor_is_hub(to.port->owner) && check_refusing(to.port, fault) == ISO_E_NOT_FOUND)
        error = ISO_E_NOT_FOUND;
    *out = error ? NULL : actor_as_queue(to.port->owner);
    if (*out || (error && error != ISO_E_NOT_FOUND))
        return error;
    int disk_error = failure_check_disk(caller, fault);
    if (disk_error)
        return disk_error;
    if (error)
        return fault_set(fault, error, "there is no queue \"%.*s\"; `isoport queue create` makes one",
                         (int)enqueue->name_size, enqueue->name);
    return fault_set(fault, ISO_E_INVALID, "\"%.*s\" is not a queue, so it takes only posts and calls",
                     (int)enqueue->name_size, enqueue->name);
}

static int enqueue_locally(struct actor *caller, struct queue *queue, const struct enqueue *enqueue,
                           struct request **out, struct fault *fault) {
    size_t key_size = enqueue->key ? enqueue->key_size : 0;
    int error = account_check(caller->account, sizeof(struct pending_enqueue) + enqueue->value.size, fault);
    size_t name_size = enqueue->waits ? queue->hub.name->size : 0;
    if (error || (error = request_new(caller, REQUEST_WORK, queue_name(queue), name_size, out, fault)))
        return error;
    request_begin(*out, NEVER);
    if (enqueue->waits)
        waiters_prepare(*out);
    struct pending_enqueue *pending = malloc(sizeof *pending + key_size);
    struct message *message = pending ? message_new(enqueue->value, NULL, 0) : NULL;
    if (message) {
        *pending = (struct pending_enqueue){.mail.kind = MAIL_RESULT,
                                            .request = *out,
                                            .message = message,
                                            .delay_ms = enqueue->delay_ms,
                                            .waits = enqueue->waits,
                                            .key_size = (uint8_t)key_size};
        memcpy(pending->key, key_size ? enqueue->key : "", key_size);
    }
    if (!(error = message ? intake_add_enqueue(queue, pending, fault) : fault_no_memory(fault)))
        return 0;
    message_free(message);
    free(pending);
    request_finish(*out);
    *out = NULL;
    return error;
}

int queue_enqueue(struct actor *caller, const struct enqueue *enqueue, struct request **out,
                  struct fault *fault) {
    struct cluster_hooks *cluster = caller->broker->cluster;
    struct remote_name parsed;
    struct queue *queue;
    int error = check_enqueue(caller, enqueue, fault);
    if (!error && cluster)
        error = address_parse(caller->broker, enqueue->name, enqueue->name_size, &parsed, fault);
    if (!error && cluster && *parsed.node)
        error = cluster->enqueue(cluster, caller, &parsed, enqueue, out, fault);
    else if (!error && !(error = find_queue(caller, enqueue, &queue, fault)))
        error = enqueue_locally(caller, queue, enqueue, out, fault);
    if (error)
        record_refusal(caller,
                       &(struct refused){
                           .name = enqueue->name, .name_size = enqueue->name_size, .value = enqueue->value},
                       fault);
    return error;
}
