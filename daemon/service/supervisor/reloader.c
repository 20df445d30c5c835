#include "daemon/service/supervisor/reloader.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/receive.h"
#include "daemon/isolate/reload.h"
#include "daemon/service/builder.h"

#include <limits.h>
#include <stdlib.h>

struct reloader {
    struct actor actor;
    const struct service *service;
    struct request *request;
    struct buffer source; /* its data is NULL if the files are to be read */
    int64_t timeout_ms;
    struct buffer ids;                   /* of the isolates still to reload, as uint64_t */
    struct container_builder successors; /* their ids */

    bool is_reloading;
    struct reload reload;
    uint64_t successor_id, deadline;
    struct timer timer;
    struct fault fault;
};

static struct reloader *reloader_of(struct actor *actor) {
    return container_of(actor, struct reloader, actor);
}

/* Releases the registry during the spawn. */
static void spawn_successor(struct reloader *reloader) {
    struct broker *broker = reloader->actor.broker;
    assert(registry_is_held(broker));
    struct isolate *old = reloader->reload.old;
    struct message *message = message_new(message_value(old->tree->message), NULL, 0);
    char path[PATH_MAX];
    strncpy(path, old->tree->path, sizeof path - 1)[sizeof path - 1] = '\0';
    struct spawn options = {.name = old->actor.name,
                            .message = message ? message_value(message) : VALUE_NIL,
                            .errors_are_fatal = old->errors_are_fatal,
                            .memory = old->memory_limit,
                            .grants = old->grants,
                            .reload = &reloader->reload};
    actor_retain(&old->actor);
    registry_unlock(broker);

    struct isolate_code code = {path, reloader->source.data, reloader->source.size};
    struct spawned spawned = {0};
    struct fault fault;
    int error = message ? launch_isolate(reloader->service->launchers, &reloader->actor, &code, &options,
                                         &spawned, &fault)
                        : fault_no_memory(&fault);
    reloader->successor_id = spawned.handle.id;
    message_free(message);
    actor_release(&old->actor);

    registry_lock(broker);
    if (error && reloader->reload.old)
        reload_abort(&reloader->reload, error, fault.text);
}

static void begin_next(struct reloader *reloader) {
    uint64_t id;
    memcpy(&id, reloader->ids.data, sizeof id);
    buffer_consume(&reloader->ids, sizeof id);
    struct isolate *old = isolate_find(reloader->actor.broker, id);
    if (!old || reload_begin(&reloader->reload, &reloader->actor, old, &reloader->fault))
        return;
    reloader->is_reloading = true;
    reloader->deadline = deadline_after(clock_now(), reloader->timeout_ms);
}

static void record_outcome(struct reloader *reloader) {
    reloader->is_reloading = false;
    reloader->fault = reloader->reload.outcome;
    if (!reloader->fault.code)
        write_uint(builder_next(&reloader->successors), reloader->successor_id);
}

/* Takes every step that is possible now. Returns false once the reloader has finished and closed. */
static bool advance(struct reloader *reloader) {
    struct broker *broker = reloader->actor.broker;
    registry_scope(broker);
    for (;;) {
        if (!reloader->is_reloading && (reloader->fault.code || !reloader->ids.size)) {
            actor_close(&reloader->actor, "closed", ISO_E_CLOSED, "its receiver ended");
            return false;
        }
        if (!reloader->is_reloading)
            begin_next(reloader);
        else if (!reloader->reload.old)
            record_outcome(reloader);
        else if (clock_now() >= reloader->deadline)
            reload_time_out(&reloader->reload, reloader->timeout_ms);
        else if (reload_wants_successor(&reloader->reload))
            spawn_successor(reloader);
        else
            break;
    }
    if (reloader->deadline != NEVER)
        timer_arm(&broker->timers, &reloader->timer, reloader->deadline);
    return true;
}

static void end_request(struct reloader *reloader) {
    struct fault *fault = &reloader->fault;
    if (fault->code && reloader->successors.count) {
        struct fault cause = *fault;
        fault_format(fault, cause.code, "%s; %zu other instances run the new code", cause.text,
                     reloader->successors.count);
    }
    if (fault->code) {
        request_end(reloader->request, fault->code, NULL, strdup(fault->text));
        return;
    }
    scoped_buffer ids = {0};
    builder_write_array(&ids, &reloader->successors);
    struct value value = ids.failed ? VALUE_NIL : value_of_buffer(&ids);
    request_end_with_result(reloader->request, NULL, 0, &value);
}

static void run(struct task *task) {
    struct actor *actor = container_of(task, struct actor, task);
    struct reloader *reloader = reloader_of(actor);
    struct mail *mail;
    while (advance(reloader))
        if (actor_take_mail(actor, ALL_MAIL, true, &mail) == TAKE_EMPTY)
            return;
    if (reloader->request) {
        end_request(reloader);
        request_release(reloader->request);
    }
    timer_cancel(&actor->broker->timers, &reloader->timer);
    actor_destroy(actor);
}

static void on_timer(struct timer *timer, uint64_t now) {
    (void)now;
    actor_wake(&container_of(timer, struct reloader, timer)->actor);
}

static void free_reloader(struct actor *actor) {
    struct reloader *reloader = reloader_of(actor);
    buffer_deinit(&reloader->source);
    buffer_deinit(&reloader->ids);
    buffer_deinit(&reloader->successors.bytes);
    free(reloader);
}

static const struct actor_ops reloader_ops = {
    .noun = "daemon", .run = run, .free = free_reloader, .is_daemon = true};

struct reloader *reloader_new(const struct service *service, const void *source, size_t source_size,
                              int64_t timeout_ms) {
    struct reloader *reloader = malloc(sizeof *reloader);
    if (!reloader)
        return NULL;
    *reloader = (struct reloader){.service = service,

                                  .timeout_ms = timeout_ms,
                                  .timer.on_expiry = on_timer};
    struct broker *broker = service->broker;
    actor_init(&reloader->actor, broker, &reloader_ops, broker->identity.uid, broker->identity.pid);
    /* Reserve one extra byte, so that an empty source still has a pointer that is not NULL. */
    if (source && buffer_reserve(&reloader->source, source_size + 1))
        buffer_append(&reloader->source, source, source_size);
    return reloader;
}

void reloader_add(struct reloader *reloader, uint64_t isolate_id) {
    buffer_append(&reloader->ids, &isolate_id, sizeof isolate_id);
}

void reloader_start(struct reloader *reloader, struct request *request) {
    reloader->request = request ? request_retain(request) : NULL;
    if (!request || reloader->ids.failed || reloader->source.failed)
        (void)fault_no_memory(&reloader->fault);
    scheduler_submit(&reloader->actor.broker->scheduler, &reloader->actor.task, RUN_QUEUE_WOKEN);
}
