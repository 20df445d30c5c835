#include "daemon/service/supervisor/reloader.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/receive.h"
#include "daemon/isolate/reload.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

struct reloader {
    struct actor actor;
    const struct service *service;
    struct request *request;
    struct buffer source;
    bool has_source;
    int64_t timeout_ms;
    struct buffer ids;        /* those still to do, as uint64_t */
    struct buffer successors; /* msgpack */
    size_t successor_count;

    bool is_under_way;
    struct reload reload;
    uint64_t successor_id, deadline;
    struct timer timer;
    struct fault fault;
};

static struct reloader *reloader_of(struct actor *actor) {
    return container_of(actor, struct reloader, actor);
}

/* With the registry held, which it lets go of meanwhile. */
static void spawn_successor(struct reloader *reloader) {
    struct broker *broker = reloader->actor.broker;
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

    struct program program = {path, reloader->has_source ? reloader->source.data : NULL,
                              reloader->source.size};
    struct spawned spawned = {0};
    struct fault fault;
    int error = message ? launch_program(reloader->service->launchers, &reloader->actor, &program, &options,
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
    struct broker *broker = reloader->actor.broker;
    struct isolate *old = isolate_find(broker, id);
    if (!old || reload_begin(&reloader->reload, &reloader->actor, old, &reloader->fault))
        return;
    reloader->is_under_way = true;
    reloader->deadline = deadline_after(clock_now(), reloader->timeout_ms);
}

static void note_outcome(struct reloader *reloader) {
    reloader->is_under_way = false;
    reloader->fault = reloader->reload.outcome;
    if (reloader->fault.code)
        return;
    write_uint(&reloader->successors, reloader->successor_id);
    reloader->successor_count++;
}

/* False when there is nothing left to do. */
static bool attend(struct reloader *reloader) {
    struct broker *broker = reloader->actor.broker;
    registry_scope(broker);
    for (;;) {
        if (!reloader->is_under_way && (reloader->fault.code || !reloader->ids.size)) {
            actor_close(&reloader->actor, "closed", ISO_E_CLOSED, "its receiver ended");
            return false;
        }
        if (!reloader->is_under_way)
            begin_next(reloader);
        else if (!reloader->reload.old)
            note_outcome(reloader);
        else if (clock_now() >= reloader->deadline)
            reload_give_up(&reloader->reload, reloader->timeout_ms);
        else if (reload_wants_successor(&reloader->reload))
            spawn_successor(reloader);
        else
            break;
    }
    if (reloader->deadline != NEVER)
        timer_arm(&broker->timers, &reloader->timer, reloader->deadline);
    return true;
}

static void report(struct reloader *reloader) {
    struct fault *fault = &reloader->fault;
    if (fault->code && reloader->successor_count) {
        struct fault cause = *fault;
        fault_format(fault, cause.code, "%s; %zu other instances run the new code", cause.text,
                     reloader->successor_count);
    }
    if (fault->code) {
        request_end(reloader->request, fault->code, NULL, strdup(fault->text));
        return;
    }
    scoped_buffer ids = {0};
    write_array(&ids, reloader->successor_count);
    buffer_append(&ids, reloader->successors.data, reloader->successors.size);
    struct value value = ids.failed || reloader->successors.failed ? VALUE_NIL : value_of_buffer(&ids);
    request_end_with_result(reloader->request, NULL, 0, &value);
}

static void run(struct task *task) {
    struct actor *actor = container_of(task, struct actor, task);
    struct reloader *reloader = reloader_of(actor);
    struct mail *mail;
    while (attend(reloader))
        if (actor_take_mail(actor, ALL_MAIL, true, &mail) == TAKE_EMPTY)
            return;
    if (reloader->request) {
        report(reloader);
        request_release(reloader->request);
    }
    timer_cancel(&actor->broker->timers, &reloader->timer);
    actor_destroy(actor);
}

static void ring(struct timer *timer, uint64_t now) {
    (void)now;
    actor_wake(&container_of(timer, struct reloader, timer)->actor);
}

static void free_reloader(struct actor *actor) {
    struct reloader *reloader = reloader_of(actor);
    buffer_deinit(&reloader->source);
    buffer_deinit(&reloader->ids);
    buffer_deinit(&reloader->successors);
    free(reloader);
}

static const struct actor_ops reloader_type = {
    .noun = "daemon", .run = run, .free = free_reloader, .is_daemon = true};

struct reloader *reloader_new(const struct service *service, const void *source, size_t source_size,
                              int64_t timeout_ms) {
    struct reloader *reloader = malloc(sizeof *reloader);
    if (!reloader)
        return NULL;
    *reloader = (struct reloader){
        .service = service, .has_source = source != NULL, .timeout_ms = timeout_ms, .timer.on_expiry = ring};
    struct broker *broker = service->broker;
    actor_init(&reloader->actor, broker, &reloader_type, broker->identity.uid, broker->identity.pid);
    /* With a byte to spare, so that an empty source is still one. */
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
