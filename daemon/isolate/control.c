#include "daemon/isolate/control.h"

#include "daemon/delivery/notification.h"
#include "daemon/delivery/watch.h"
#include "daemon/dispatch/member.h"
#include "daemon/isolate/end.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/isolate/tree.h"

#include <stdlib.h>

/* A command that waits for the next event. It is a ping if it has a response, and otherwise a kill. */
struct queued_control {
    struct list link;
    struct message *response;
};

enum needed_capability { NEEDS_NOTHING, NEEDS_PAUSE, NEEDS_TERMINATE };

/* The target's isolate, or NULL if the command is to be ignored. */
static struct isolate *find(struct control_target target, enum needed_capability needed) {
    struct port *port = port_map_find(&target.broker->ports, target.control_port);
    if (!port || !port->is_control)
        return NULL;
    struct isolate *isolate = isolate_of(port->owner);
    uint64_t capability = needed == NEEDS_PAUSE ? isolate->pause_capability : isolate->terminate_capability;
    return needed == NEEDS_NOTHING || target.capability == capability ? isolate : NULL;
}

static struct port *find_listener(struct control_target target, uint64_t id) {
    struct port *port = port_map_find(&target.broker->ports, id);
    return port && !port->is_control ? port : NULL;
}

static uint32_t token_index(const struct isolate *isolate, uint64_t token) {
    uint32_t index = 0;
    while (index < isolate->token_count && isolate->tokens[index] != token)
        index++;
    return index;
}

static void set_token_count(struct isolate *isolate, uint32_t count) {
    isolate->token_count = count;
    relaxed_store(&isolate->paused, count > 0);
    actor_wake(&isolate->actor);
}

int control_add_token(struct isolate *isolate, uint64_t token, struct fault *fault) {
    uint32_t count = isolate->token_count;
    if (token_index(isolate, token) < count)
        return 0;
    if (count == PAUSE_TOKEN_LIMIT)
        return fault_set(fault, ISO_E_LIMIT, "an isolate holds %d pause tokens at most; resume some",
                         PAUSE_TOKEN_LIMIT);
    uint64_t *tokens = reallocarray(isolate->tokens, count + 1, sizeof *tokens);
    if (!tokens)
        return fault_no_memory(fault);
    tokens[count] = token;
    isolate->tokens = tokens;
    set_token_count(isolate, count + 1);
    return 0;
}

int control_pause(struct control_target target, uint64_t token, struct fault *fault) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_PAUSE);
    return isolate ? control_add_token(isolate, token, fault) : 0;
}

void control_resume(struct control_target target, uint64_t token) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_PAUSE);
    uint32_t index = isolate ? token_index(isolate, token) : 0;
    if (!isolate || index == isolate->token_count)
        return;
    isolate->tokens[index] = isolate->tokens[isolate->token_count - 1];
    set_token_count(isolate, isolate->token_count - 1);
}

void control_resume_all(struct control_target target) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_PAUSE);
    if (isolate)
        set_token_count(isolate, 0);
}

/* Takes ownership of `response`. */
static int queue_control(struct isolate *isolate, struct message *response, struct fault *fault) {
    /* A command that is queued behind a kill would never be carried out. */
    struct list *queue = &isolate->queued_controls;
    bool is_moot =
        !list_is_empty(queue) && !container_of(queue->previous, struct queued_control, link)->response;
    struct queued_control *queued = is_moot ? NULL : malloc(sizeof *queued);
    if (!queued) {
        if (response)
            notification_discard(response);
        return is_moot ? 0 : fault_no_memory(fault);
    }
    queued->response = response;
    list_append(queue, &queued->link);
    relaxed_store(&isolate->has_queued_controls, true);
    actor_wake(&isolate->actor);
    return 0;
}

void control_run_queued(struct isolate *isolate) {
    registry_scope(isolate->actor.broker);
    if (relaxed_load(&isolate->paused))
        return;
    relaxed_store(&isolate->has_queued_controls, false);
    list_for_each (queued, &isolate->queued_controls, struct queued_control, link) {
        if (!queued->response) {
            isolate_end_locked(isolate, END_KILLED);
            return;
        }
        notification_deliver(queued->response);
        list_remove(&queued->link);
        free(queued);
    }
}

void control_drop_queued(struct isolate *isolate) {
    list_for_each (queued, &isolate->queued_controls, struct queued_control, link) {
        if (queued->response)
            notification_discard(queued->response);
        free(queued);
    }
    list_init(&isolate->queued_controls);
}

int control_kill(struct control_target target, enum priority priority, struct fault *fault) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_TERMINATE);
    if (isolate && priority == PRIORITY_BEFORE_NEXT_EVENT)
        return queue_control(isolate, NULL, fault);
    if (isolate)
        isolate_end_locked(isolate, END_KILLED);
    return 0;
}

void control_kill_with_descendants(struct control_target target) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_TERMINATE);
    if (isolate)
        tree_queue_kill_with_descendants(isolate);
}

void control_stop_locked(struct isolate *isolate) {
    /* This comes first. Hubs may still forward messages to it, and those must be queued before it finds none
     * and ends. */
    members_stop(&isolate->actor);
    lock_acquire(&isolate->actor.lock);
    actor_set_state(&isolate->actor, ACTOR_REFUSING);
    isolate->actor.wake_pending = true;
    relaxed_store(&isolate->is_stopping, true);
    actor_schedule_and_unlock(&isolate->actor, SEND_OUTCOMES_ONLY);
    if (isolate->is_root)
        tree_on_root_stop(isolate);
}

void control_stop(struct control_target target) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_TERMINATE);
    if (isolate)
        control_stop_locked(isolate);
}

void control_stop_all(struct broker *broker) {
    registry_scope(broker);
    table_for_each (isolate, &broker->isolates, struct isolate, actor.entry) {
        if (relaxed_load(&isolate->paused))
            isolate_queue_kill(isolate);
        else
            control_stop_locked(isolate);
    }
}

void control_set_errors_fatal(struct control_target target, bool fatal) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_TERMINATE);
    if (isolate)
        isolate->errors_are_fatal = fatal;
}

int control_ping(struct control_target target, uint64_t listener, struct value response,
                 enum priority priority, struct fault *fault) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_NOTHING);
    struct port *port = find_listener(target, listener);
    if (!isolate || !port)
        return 0;
    struct message *notification;
    int error = notification_new(port, response, &notification, fault);
    if (error)
        return error;
    if (priority == PRIORITY_BEFORE_NEXT_EVENT)
        return queue_control(isolate, notification, fault);
    notification_deliver(notification);
    return 0;
}

int control_add_exit_listener(struct control_target target, uint64_t listener, struct value response,
                              struct fault *fault) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_NOTHING);
    struct port *port = find_listener(target, listener);
    if (!port)
        return 0;
    if (isolate)
        return watch_set(WATCH_EXIT, isolate->control, port, response, fault);
    struct message *notification;
    int error = notification_new(port, response, &notification, fault);
    if (!error)
        notification_deliver(notification);
    return error;
}

int control_add_error_listener(struct control_target target, uint64_t listener, struct fault *fault) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_NOTHING);
    struct port *port = find_listener(target, listener);
    return isolate && port ? watch_set(WATCH_ERROR, isolate->control, port, VALUE_NIL, fault) : 0;
}

static void remove_listener(struct control_target target, enum watch_kind kind, uint64_t listener) {
    registry_scope(target.broker);
    struct isolate *isolate = find(target, NEEDS_NOTHING);
    struct port *port = find_listener(target, listener);
    if (isolate && port)
        watch_clear(kind, isolate->control, port);
}

void control_remove_exit_listener(struct control_target target, uint64_t listener) {
    remove_listener(target, WATCH_EXIT, listener);
}

void control_remove_error_listener(struct control_target target, uint64_t listener) {
    remove_listener(target, WATCH_ERROR, listener);
}
