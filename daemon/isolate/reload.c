#include "daemon/isolate/reload.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/stream.h"
#include "daemon/isolate/end.h"
#include "daemon/isolate/socket.h"
#include "daemon/store/held.h"
#include "daemon/store/store.h"

#include <inttypes.h>
#include <stdio.h>

static enum reload_step step_of(const struct isolate *isolate) {
    return relaxed_load(&isolate->reload_step);
}

static void set_step(struct isolate *isolate, enum reload_step step) {
    relaxed_store(&isolate->reload_step, step);
    if (!isolate_has_ended(isolate))
        actor_wake(&isolate->actor);
}

static const char *find_obstacle(struct isolate *isolate) {
    if (!isolate->is_root)
        return "was spawned by another isolate; reload that one";
    if (isolate->console)
        return "runs in the foreground; run it again";
    if (isolate->tree->reload)
        return "is being reloaded already";
    if (relaxed_load(&isolate->is_stopping))
        return "is stopping";
    return relaxed_load(&isolate->paused) ? "is paused; resume it first" : NULL;
}

int reload_begin(struct reload *reload, struct actor *driver, struct isolate *old, struct fault *fault) {
    const char *why = find_obstacle(old);
    if (why)
        return fault_set(fault, ISO_E_INVALID, "%s %s", actor_title(&old->actor).text, why);
    *reload = (struct reload){.driver = driver, .old = old, .name_transfer.from = &old->actor};
    old->tree->reload = reload;
    set_step(old, RELOAD_DRAINING);
    return 0;
}

bool reload_wants_successor(const struct reload *reload) {
    return reload->old && step_of(reload->old) == RELOAD_FROZEN && !reload->successor;
}

void reload_set_successor(struct reload *reload, struct isolate *successor) {
    struct tree *tree = successor->tree;
    tree->reload = reload;
    tree->provider = reload->old->tree->provider;
    if ((tree->snapshot = reload->snapshot))
        account_charge(successor->actor.account, message_own_cost(reload->snapshot));
    reload->snapshot = NULL;
    reload->successor = successor;
    successor->parent = reload->old->parent;
    successor->first_start = reload->old->first_start;
    successor->actor.identity.uid = reload->old->actor.identity.uid;
    credentials_release(successor->actor.credentials);
    successor->actor.credentials = credentials_retain(reload->old->actor.credentials);
    relaxed_store(&successor->reload_step, RELOAD_TAKING_OVER);
}

static void finish(struct reload *reload) {
    struct isolate *both[] = {reload->old, reload->successor};
    for (size_t index = 0; index < 2 && both[index]; index++) {
        both[index]->tree->reload = NULL;
        set_step(both[index], RELOAD_NONE);
    }
    name_transfer_deinit(&reload->name_transfer);
    message_free(reload->snapshot);
    reload->snapshot = NULL;
    reload->old = reload->successor = NULL;
    actor_wake(reload->driver);
}

void reload_abort(struct reload *reload, int error, const char *why) {
    struct isolate *old = reload->old;
    bool goes_on = !isolate_has_ended(old) && !relaxed_load(&old->is_stopping);
    fault_format(&reload->outcome, error, "%s was not reloaded%s: %s", actor_title(&old->actor).text,
                 goes_on ? ", and its old code goes on" : "", why);
    if (reload->successor)
        tree_queue_kill(reload->successor->tree);
    finish(reload);
}

void reload_on_end(struct reload *reload, struct isolate *isolate, enum end_reason reason,
                   const char *error) {
    if (isolate == reload->old)
        reload_abort(reload, ISO_E_CLOSED, "it ended meanwhile");
    else if (error)
        reload_abort(reload, ISO_E_FAILED, error);
    else
        reload_abort(reload, ISO_E_FAILED,
                     reason == END_EXITED ? "the new code ended at once" : "its successor was ended");
}

void reload_time_out(struct reload *reload, int64_t waited_ms) {
    const struct name *missing =
        reload->successor ? name_transfer_find_missing(&reload->name_transfer) : NULL;
    char why[NAME_LIMIT + 128];
    if (missing)
        snprintf(why, sizeof why, "the new code did not register \"%s\" within %" PRId64 " ms", missing->text,
                 waited_ms);
    else
        snprintf(why, sizeof why, "%s within %" PRId64 " ms",
                 step_of(reload->old) == RELOAD_DRAINING
                     ? "it did not finish the messages that it had started"
                 : step_of(reload->old) == RELOAD_SNAPSHOTTING && reload->snapshot
                     ? "its store's writes did not reach the disk"
                 : step_of(reload->old) == RELOAD_SNAPSHOTTING ? "its reload hook did not return"
                                                               : "the new code did not start",
                 waited_ms);
    reload_abort(reload, ISO_E_TIMEOUT, why);
}

static void freeze(struct reload *reload) {
    set_step(reload->old, RELOAD_FROZEN);
    actor_wake(reload->driver);
}

void reload_give_snapshot(struct isolate *isolate, struct value snapshot) {
    struct broker *broker = isolate->actor.broker;
    registry_scope(broker);
    if (step_of(isolate) != RELOAD_SNAPSHOTTING)
        return;
    struct reload *reload = isolate->tree->reload;
    struct fault fault;
    value_notify_attachments(snapshot, ATTACHMENT_IN_SNAPSHOT);
    if (check_message_size(broker, snapshot, "snapshot", &fault))
        reload_abort(reload, fault.code, fault.text);
    else if (!(reload->snapshot = message_new(snapshot, NULL, 0)))
        reload_abort(reload, ISO_E_LIMIT, "out of memory");
    else if (!isolate->store) /* or else reload_advance freezes it, after its last write */
        freeze(reload);
}

void reload_fail_snapshot(struct isolate *isolate, const char *text, size_t size) {
    struct fault fault;
    fault_format(&fault, ISO_E_FAILED, "its reload hook failed: %.*s",
                 (int)(size < sizeof fault.text ? size : sizeof fault.text), text);
    registry_scope(isolate->actor.broker);
    if (step_of(isolate) == RELOAD_SNAPSHOTTING)
        reload_abort(isolate->tree->reload, fault.code, fault.text);
}

/* Ports without a name are not paused, since events that have started may be waiting for their messages. */
static void pause_named_ports(struct actor *actor, bool pauses) {
    actor->has_paused_ports = pauses;
    lock_scope(&actor->lock);
    list_for_each (port, &actor->ports, struct port, owner_link) {
        port->is_paused = pauses && !(list_is_empty(&port->names) && list_is_empty(&port->memberships));
        mailbox_requeue_skipped(&actor->mailbox, port);
    }
}

static bool has_drained(struct isolate *isolate) {
    return !actor_is_handling(&isolate->actor) && !call_has_waiting_caller(&isolate->actor) &&
           !(isolate->runtime->delays_reload && isolate->runtime->delays_reload(isolate));
}

/* Whether the successor can never run again: it awaits nothing, has no child, and has sent nothing to be
 * answered. */
static bool expects_nothing(struct isolate *successor) {
    struct actor *actor = &successor->actor;
    const struct list *isolates = &successor->tree->isolates;
    return !actor->awaited && !actor->notification_bytes && !relaxed_load(&actor->sent) &&
           isolates->next == isolates->previous && !actor_has_mail(actor);
}

static void try_to_take_over(struct reload *reload) {
    struct isolate *old = reload->old, *successor = reload->successor;
    const struct name *missing = name_transfer_find_missing(&reload->name_transfer);
    if (!missing) {
        name_transfer_complete(&reload->name_transfer, &successor->actor);
        tree_replace_root(old, successor);
        finish(reload);
        tree_on_root_start(successor);
        if (old->sockets)
            socket_driver_of(old)->keep_for_successor(old->sockets, successor);
        isolate_end_locked(old, END_EXITED);
        if (successor->store)
            store_take_over(successor->store);
    } else if (expects_nothing(successor)) {
        char why[NAME_LIMIT + 64];
        snprintf(why, sizeof why, "the new code did not register \"%s\"", missing->text);
        reload_abort(reload, ISO_E_FAILED, why);
    } else if (successor->store) {
        /* Its writes reach the disk only when it takes over, which it cannot do until it has run on. It takes
         * no job meanwhile, since it could not complete one. */
        store_skip_syncs(successor->store);
        pause_named_ports(&successor->actor, true);
    }
}

enum reload_action reload_advance(struct isolate *isolate) {
    struct actor *actor = &isolate->actor;
    registry_scope(actor->broker);
    enum reload_step step = step_of(isolate);
    if (step == RELOAD_TAKING_OVER) {
        try_to_take_over(isolate->tree->reload);
        return RELOAD_RUN_ON;
    }
    if (step == RELOAD_SNAPSHOTTING && isolate->tree->reload->snapshot) {
        if (!store_is_writing(isolate->store))
            freeze(isolate->tree->reload);
        return RELOAD_STAY_FROZEN;
    }
    if (isolate->sockets && step != RELOAD_FROZEN)
        socket_driver_of(isolate)->reclaim_lent(isolate->sockets);
    if (actor->has_paused_ports != (step != RELOAD_NONE))
        pause_named_ports(actor, step != RELOAD_NONE);
    if (step == RELOAD_DRAINING)
        streams_close_for_handlers(actor, "the isolate that reads the stream is being reloaded");
    if (step != RELOAD_DRAINING || !has_drained(isolate))
        return step == RELOAD_FROZEN ? RELOAD_STAY_FROZEN : RELOAD_RUN_ON;
    relaxed_store(&isolate->reload_step, RELOAD_SNAPSHOTTING);
    return RELOAD_RUN_HOOK;
}
