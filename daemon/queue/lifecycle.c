#include "daemon/queue/lifecycle.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/dispatch/member.h"
#include "daemon/dispatch/provider.h"
#include "daemon/dispatch/succession.h"
#include "daemon/queue/attempt.h"
#include "daemon/queue/intake.h"
#include "daemon/queue/queue_capture.h"
#include "daemon/queue/sweep.h"
#include "daemon/queue/waiters.h"
#include "daemon/queue/window.h"

#include <stdio.h>

static void update_and_unlock(struct actor *actor) {
    struct queue *queue = queue_of(actor);
    if (queue->is_closed) {
        lock_release(&actor->lock);
        return;
    }
    intake_collect(queue);
    window_update(queue);
    hub_dispatch_and_unlock(actor);
}

static struct actor_title describe(const struct actor *actor) {
    struct actor_title title;
    snprintf(title.text, sizeof title.text, "the queue \"%.100s\"", actor->name);
    return title;
}

static void free_queue(struct actor *actor) {
    queue_capture_free(queue_of(actor)->capture);
    hub_free(actor);
}

/* It has no `waits_for`, since a sender waits only for the disk, and never for a worker. */
static const struct hub_ops queue_ops = {.actor = {.noun = "queue",
                                                   .run = hub_run,
                                                   .free = free_queue,
                                                   .admit = intake_admit,
                                                   .defer = intake_defer,
                                                   .may_follow = intake_may_follow,
                                                   .on_enqueue = update_and_unlock,
                                                   .capacity = intake_capacity,
                                                   .describe = describe,
                                                   .take_result = attempt_take_result,
                                                   .take_part = job_take_progress,
                                                   .is_proxy = true,
                                                   .has_no_backlog = true},
                                         .size = sizeof(struct queue),
                                         .dispatch_one = window_dispatch_one,
                                         .on_return = window_on_return,
                                         .adopt = intake_adopt,
                                         .members_hold_name = true,
                                         .is_queue = true};

static void on_timer(struct timer *timer, uint64_t now) {
    struct queue *queue = container_of(timer, struct queue, timer);
    lock_acquire(queue_lock(queue));
    queue->timer_due = NEVER;
    if (queue->paused_until > now) {
        queue_arm_timer(queue, queue->paused_until);
    } else if (list_is_empty(&queue->unsaved)) {
        queue->paused_until = 0;
    } else {
        attempts_save_again(queue); /* the pause ends when that has succeeded */
        queue_pause(queue);
    }
    attempts_expire(queue, now);
    sweep_schedule(queue);
    queue_update_and_unlock(queue);
}

static struct port *port_with_name(struct broker *broker, const char *text, size_t size) {
    assert(registry_is_held(broker));
    const struct name *name = name_find(&broker->names, text, size);
    return name ? relaxed_load(&name->port) : NULL;
}

struct queue *queue_find(struct broker *broker, const char *name, size_t size) {
    const struct port *holder = port_with_name(broker, name, size);
    return holder ? actor_as_queue(holder->owner) : NULL;
}

int queue_check_name(struct broker *broker, const char *name, size_t size, struct fault *fault) {
    int error = name_check(name, size, fault);
    const struct port *holder = error ? NULL : port_with_name(broker, name, size);
    if (!holder || actor_as_queue(holder->owner))
        return error;
    const struct hub *hub = local_hub_of(holder->owner);
    if (hub && hub_is_parked(hub))
        return 0;
    if (hub && !list_is_empty(&hub->members))
        holder = list_first(&hub->members, struct member, hub_link)->port;
    if (hub && hub->provider)
        return fault_set(
            fault, ISO_E_EXISTS,
            "the name \"%.*s\" cannot become a queue while the configured %s %s has it; stop that first",
            (int)size, name, hub->provider->noun, hub->provider->name);
    return fault_set(fault, ISO_E_EXISTS,
                     "the name \"%.*s\" cannot become a queue while %s has it; stop that first", (int)size,
                     name, actor_title(holder->owner).text);
}

static void init(struct queue *queue, struct queue_table *table, const struct queue_settings *settings) {
    queue->hub.kind = NAME_QUEUE;
    queue->table = table;
    queue->settings = *settings;
    queue->timer.on_expiry = on_timer;
    queue->timer_due = NEVER;
    list_init(&queue->running);
    list_init(&queue->unsaved);
    intake_init(queue);
    window_init(queue);
    sweep_init(queue);
    waiters_init(queue);
}

static int open_hub(struct queue_table *table, struct name *name, const struct queue_settings *settings,
                    struct queue **out, struct fault *fault) {
    struct hub *hub;
    int error = hub_open(table->broker, &queue_ops, name, name->text, 0, &hub, fault);
    if (error)
        return error;
    struct queue *queue = *out = queue_of(&hub->actor);
    init(queue, table, settings);
    if ((error = port_open_internal(&hub->actor, 0, false, &queue->intake_port, fault))) {
        hub_close(hub, "closed");
        return error;
    }
    queue->intake_port->proxy_name = name;
    return 0;
}

int queue_check_count(size_t count, struct fault *fault) {
    return count > MOST_QUEUES ? fault_set(fault, ISO_E_LIMIT, "a daemon has at most %d queues", MOST_QUEUES)
                               : 0;
}

int queue_prepare(struct queue_table *table, const char *name, size_t size,
                  const struct queue_settings *settings, struct queue **out, struct fault *fault) {
    struct broker *broker = table->broker;
    assert(!queue_find(broker, name, size));
    struct name *pinned;
    int error = disk_start(broker->disk, fault);
    if (error || (error = name_pin(broker, name, size, &pinned, fault)))
        return error;
    if ((error = open_hub(table, pinned, settings, out, fault)))
        name_unpin(broker, pinned);
    return error;
}

void queue_discard(struct queue *queue) {
    name_unpin(queue->table->broker, queue->hub.name);
    hub_close(&queue->hub, "closed");
}

void queue_publish(struct queue *queue) {
    struct queue_table *table = queue->table;
    struct name *name = queue->hub.name;
    struct hub *pool = name_hub(name);
    intake_hold(queue, true);
    name_assign(table->broker, name, queue->intake_port);
    name_unpin(table->broker, name);
    table_add(&table->queues, &queue->entry, hash_id(queue->hub.actor.identity.id));
    if (pool)
        hub_hand_over(pool, &queue->hub,
                      "the name has become a queue, which takes no calls and has a new id");
    intake_hold(queue, false);
    lock_acquire(queue_lock(queue));
    /* A database that could not be opened may have jobs for the queue. A worker then keeps the disk trying.
     */
    if (disk_is_damaged(queue_disk(queue)))
        queue_pause(queue);
    else if (disk_check(queue_disk(queue), &(struct fault){0}))
        window_rewind(queue);
    hub_update_and_unlock(&queue->hub);
}

int queue_find_or_open(struct queue_table *table, const char *name, size_t size,
                       const struct queue_settings *settings, const char *capture_list, struct queue **out,
                       struct fault *fault) {
    if ((*out = queue_find(table->broker, name, size)))
        return 0;
    struct queue_capture *capture;
    int error = queue_check_count(table->queues.count + 1, fault);
    if (error || (error = queue_check_name(table->broker, name, size, fault)) ||
        (error = queue_capture_prepare(table->broker, capture_list, &capture, fault)))
        return error;
    if ((error = queue_prepare(table, name, size, settings, out, fault))) {
        queue_capture_discard(capture);
        return error;
    }
    queue_publish(*out);
    queue_capture_install(*out, capture);
    return 0;
}

void queue_set_settings(struct queue *queue, const struct queue_settings *settings,
                        struct queue_capture *capture) {
    bool has_new_capture = queue_capture_install(queue, capture);
    lock_acquire(queue_lock(queue));
    if (has_new_capture && queue->is_stored)
        sweep_submit(queue);
    if (!queue_settings_equal(&queue->settings, settings)) {
        queue->settings = *settings;
        window_clear(queue);
        queue_arm_timer(queue, clock_now()); /* for a new timeout */
        if (queue->is_stored)
            sweep_submit(queue);
    }
    queue_update_and_unlock(queue);
}

/* The registry is held from the moment that the queue refuses, so whoever finds its name finds it open. */
static void take_out_of_service(struct queue *queue, const struct fault *cause) {
    struct broker *broker = queue->hub.actor.broker;
    DEFINE_LIST(ended);
    registry_scope(broker);
    table_remove(&queue->table->queues, &queue->entry);
    hub_move_provider(&queue->hub, NULL);
    queue_capture_end(queue);
    lock_acquire(queue_lock(queue));
    queue->is_closed = true;
    attempts_abandon(queue);
    blocked_sends_refuse(queue->intake_port, cause->code, cause->text, &ended);
    lock_release(queue_lock(queue));
    blocked_sends_report(&ended);
    if (queue->is_deleted) /* so that they work again if the queue is created again */
        hub_park_members(&queue->hub, cause->text);
    if (relaxed_load(&queue->hub.name->port) == queue->intake_port)
        name_assign(broker, queue->hub.name, NULL);
    list_for_each (member, &queue->hub.members, struct member, hub_link)
        member_remove(member);
}

void queue_close(struct queue *queue, const struct fault *cause) {
    struct broker *broker = queue->hub.actor.broker;
    take_out_of_service(queue, cause);
    timer_cancel(&broker->timers, &queue->timer);
    intake_refuse_all(queue, cause);
    waiters_refuse_all(queue, cause);
    if (queue->number)
        table_remove(&queue->table->by_number, &queue->number_entry);
    registry_scope(broker);
    lock_acquire(queue_lock(queue));
    window_clear(queue); /* a worker may have returned jobs meanwhile */
    lock_release(queue_lock(queue));
    hub_close(&queue->hub, "closed");
}
