#include "daemon/isolate/spawn.h"

#include "daemon/base/random.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/watch.h"
#include "daemon/dispatch/registration.h"
#include "daemon/isolate/console.h"
#include "daemon/isolate/control.h"
#include "daemon/isolate/end.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/isolate/reload.h"
#include "daemon/isolate/run.h"
#include "daemon/store/store.h"
#include "proto/size.h"
#include "proto/utf8.h"

#include <inttypes.h>
#include <stdlib.h>

static void free_isolate(struct actor *actor) {
    grants_release(isolate_of(actor)->grants);
    free(isolate_of(actor)->last_error);
    free(isolate_of(actor)->last_traceback);
    free(isolate_of(actor)->sockets);
    free_or_hold(isolate_of(actor), sizeof(struct isolate));
}

static struct name_privileges name_privileges(struct actor *actor) {
    struct isolate *isolate = isolate_of(actor);
    bool is_successor = relaxed_load(&isolate->reload_step) == RELOAD_TAKING_OVER;
    return (struct name_privileges){tree_provider(actor),
                                    is_successor ? &isolate->tree->reload->name_transfer : NULL};
}

static const char *code_path(struct actor *actor) {
    return isolate_code_path(isolate_of(actor));
}

static bool accepts_descriptors(struct actor *actor) {
    (void)actor;
    return true;
}

const struct actor_ops isolate_ops = {.noun = "isolate",
                                      .accepts_descriptors = accepts_descriptors,
                                      .code_path = code_path,
                                      .run = isolate_run,
                                      .free = free_isolate,
                                      .name_privileges = name_privileges,
                                      .halts_when_blocked = true,
                                      .calls_outlive_ports = true};

static size_t memory_limit_for(struct actor *parent, size_t wanted) {
    if (!actor_is_isolate(parent))
        return wanted ? wanted : parent->broker->limits.isolate_memory;
    size_t most = isolate_of(parent)->memory_limit;
    return wanted && wanted < most ? wanted : most;
}

/* Returns the account of the tree that the isolate will be in, retained, or NULL if out of memory. A
 * successor takes over the old root's descendants, and so it shares their account. */
static struct account *acquire_account(struct actor *parent, const struct spawn *spawn) {
    if (!spawn->path)
        return account_retain(parent->account);
    if (spawn->reload) {
        registry_scope(parent->broker);
        return account_retain(spawn->reload->old ? spawn->reload->old->actor.account : parent->account);
    }
    struct account *account = holder_new(&parent->broker->account);
    if (account) {
        holder_set_title(account, "", "a new isolate");
        holder_set_new(account, !spawn->supervision);
    }
    return account;
}

/* A tree that is refused more memory cannot start another tree either. */
static int check_memory(struct actor *parent, struct isolate *isolate, struct fault *fault) {
    bool is_another_tree = actor_is_isolate(parent) && parent->account != isolate->actor.account;
    int error = is_another_tree ? account_check(parent->account, sizeof *isolate, fault) : 0;
    return error ? error : account_check(isolate->actor.account, 0, fault);
}

static struct isolate *create(struct actor *parent, const struct spawn *spawn) {
    struct isolate *isolate = malloc(sizeof *isolate);
    char *name = strndup(spawn->name, NAME_LIMIT);
    struct message *message = message_new(spawn->message, NULL, 0);
    struct account *account = isolate && name && message ? acquire_account(parent, spawn) : NULL;
    if (!account) {
        free(isolate);
        free(name);
        message_free(message);
        return NULL;
    }
    *isolate = (struct isolate){
        .runtime = spawn->runtime,
        .context = spawn->context,
        .parent = parent->ops->is_daemon ? 0 : parent->identity.id,
        .pause_capability = random_id(),
        .terminate_capability = random_id(),
        .memory_limit = memory_limit_for(parent, size_saturate(spawn->memory)),
        .report_when = spawn->paused && spawn->report == REPORT_STARTED ? REPORT_LOADED : spawn->report,
        .entry_message = message,
        .errors_are_fatal = spawn->errors_are_fatal};
    actor_init(&isolate->actor, parent->broker, &isolate_ops, parent->identity.uid,
               parent->broker->identity.pid);
    relaxed_add(&parent->broker->undestroyed_isolates, 1);
    isolate->actor.account = account;
    isolate->actor.credentials = credentials_retain(parent->credentials);
    isolate->actor.task.is_interruptible = spawn->runtime->interrupt != NULL;
    isolate->actor.cancels_sends_on_close = spawn->runtime->can_suspend;
    bool inherits = !spawn->grants && actor_is_isolate(parent);
    isolate->grants = grants_retain(inherits ? isolate_of(parent)->grants : spawn->grants);
    utf8_repair(name, strlen(name));
    isolate->actor.name = name;
    isolate->first_start = isolate->actor.identity.id;
    isolate->group = spawn->same_group ? isolate_of(parent)->group : isolate->actor.identity.id;
    list_init(&isolate->queued_controls);
    list_init(&isolate->console_link);
    list_init(&isolate->parent_link);
    list_init(&isolate->tree_link);
    list_init(&isolate->children);
    list_init(&isolate->sibling_link);
    account_charge(account, sizeof *isolate + message_own_cost(message));
    return isolate;
}

static int add_listener(struct isolate *isolate, enum watch_kind kind, uint64_t port_id,
                        struct fault *fault) {
    struct port *listener = port_id ? port_map_find(&isolate->actor.broker->ports, port_id) : NULL;
    if (!listener || listener->is_control)
        return 0;
    return watch_set(kind, isolate->control, listener, VALUE_NIL, fault);
}

/* A successor gets the store of the isolate that it replaces, and a child inherits none. */
static int open_store(struct isolate *isolate, const struct spawn *spawn, struct fault *fault) {
    const char *name = spawn->grants ? spawn->grants->store : NULL;
    if (spawn->reload)
        name = spawn->reload->old->store ? store_name(spawn->reload->old->store) : NULL;
    if (name && !spawn->runtime->can_hold_store)
        return fault_set(fault, ISO_E_INVALID, "the grant store is for Lua scripts; a module cannot use it");
    return name ? store_open(&isolate->actor, name, spawn->reload != NULL, &isolate->store, fault) : 0;
}

/* Applies the options that can fail. */
static int apply_options(struct isolate *isolate, const struct spawn *spawn, struct fault *fault) {
    struct broker *broker = isolate->actor.broker;
    int error = add_listener(isolate, WATCH_EXIT, spawn->on_exit, fault);
    if (!error)
        error = add_listener(isolate, WATCH_ERROR, spawn->on_error, fault);
    if (!error && spawn->paused)
        error = control_add_token(isolate, isolate->pause_capability, fault);
    if (!error)
        error = open_store(isolate, spawn, fault);
    if (!error && spawn->console)
        error = console_open(isolate, port_map_find(&broker->ports, spawn->console), fault);
    return error;
}

static int register_isolate(struct actor *parent, struct isolate *isolate, const struct spawn *spawn,
                            struct request *report, struct fault *fault) {
    struct broker *broker = parent->broker;
    registry_scope(broker);
    if (actor_is_isolate(parent))
        isolate_end_if_doomed(isolate_of(parent));
    if (actor_is_closed(parent))
        return fault_set(fault, ISO_E_CLOSED, "%s has ended", actor_title(parent).text);
    if (broker->isolates.count >= broker->limits.isolates + (spawn->reload != NULL))
        return fault_set(fault, ISO_E_LIMIT,
                         "the daemon is at the limit isolates (%" PRIu64 "); end some or raise it",
                         broker->limits.isolates);
    if (spawn->reload && !reload_wants_successor(spawn->reload))
        return fault_set(fault, ISO_E_CLOSED, "the reload is over");
    int error = spawn->path ? tree_create(isolate, spawn->path, spawn->message, fault) : 0;
    if (error || (error = port_open_internal(&isolate->actor, 0, true, &isolate->control, fault)))
        return error;
    isolate->control_port = isolate->control->id;
    if ((error = apply_options(isolate, spawn, fault))) {
        watch_clear_on_subject(isolate->control); /* it never lived, so nobody hears of its end */
        if (isolate->store)
            store_close(isolate->store);
        actor_close(&isolate->actor, "failed", ISO_E_CLOSED, "its receiver ended");
        return error;
    }
    if (!spawn->console && actor_is_isolate(parent))
        console_inherit(isolate, isolate_of(parent));
    tree_join(isolate, actor_is_isolate(parent) ? isolate_of(parent) : NULL, spawn->supervision,
              spawn->reload);
    if (spawn->linked)
        list_append(&parent->linked_children, &isolate->parent_link);
    if (report) {
        request_begin(report, NEVER);
        isolate->spawn_request = request_retain(report);
    }
    table_add(&broker->isolates, &isolate->actor.entry, hash_id(isolate->actor.identity.id));
    TRACE(broker, on_isolate_start, &isolate->actor, parent);
    return 0;
}

int isolate_spawn(struct actor *parent, const struct spawn *spawn, struct spawned *out, struct fault *fault) {
    *out = (struct spawned){0};
    struct request *report = NULL;
    int error = check_message_size(parent->broker, spawn->message, "message", fault);
    if (!error && spawn->report != REPORT_NOTHING)
        error = request_new(parent, spawn->report == REPORT_OUTCOME ? REQUEST_RUN : REQUEST_SPAWN, NULL, 0,
                            &report, fault);
    if (error)
        return error;
    struct isolate *isolate = create(parent, spawn);
    error = isolate ? check_memory(parent, isolate, fault) : fault_no_memory(fault);
    if (!error)
        error = register_isolate(parent, isolate, spawn, report, fault);
    if (error) {
        value_notify_attachments(spawn->message, ATTACHMENT_REFUSED);
        if (report)
            request_finish(report);
        if (isolate) {
            isolate->runtime = NULL; /* the context goes back to the caller */
            isolate_destroy(isolate);
        }
        return error;
    }
    *out = (struct spawned){isolate_handle(isolate), report};
    /* A script can spawn isolates faster than they start, so its children queue behind isolates that have
     * mail. */
    scheduler_submit(&parent->broker->scheduler, &isolate->actor.task,
                     actor_is_isolate(parent) ? RUN_QUEUE_NEW : RUN_QUEUE_WOKEN);
    return 0;
}
