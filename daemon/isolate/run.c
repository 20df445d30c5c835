#include "daemon/isolate/run.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/receive.h"
#include "daemon/isolate/control.h"
#include "daemon/isolate/introspection.h"
#include "daemon/isolate/memory.h"
#include "daemon/isolate/reload.h"
#include "daemon/isolate/socket.h"

#include <errno.h>
#include <inttypes.h>

#define IDLE_BEFORE_TIDY SECOND
#define LONG_EVENT SECOND
/* For the runtime to report it, with a traceback, even on a loaded machine. */
#define OVERRUN_GRACE (500 * MILLISECOND)

/* The isolate whose code this thread is in, for the signal actor. */
static _Thread_local _Atomic(struct isolate *) interruptible;

static void on_preempt_signal(int number) {
    (void)number;
    int saved = errno;
    struct isolate *isolate = relaxed_load(&interruptible);
    if (isolate && isolate->runtime->interrupt)
        isolate->runtime->interrupt(isolate);
    errno = saved;
}

static bool has_overrun(struct isolate *isolate, uint64_t grace) {
    uint64_t limit = isolate->actor.broker->limits.event_time, began = relaxed_load(&isolate->event_began);
    return limit && began && clock_coarse() > began + limit * MILLISECOND + grace;
}

static void warn_of_long_event(struct isolate *isolate, struct source_location place) {
    if (!atomic_exchange(&isolate->was_reported_long, true))
        log_rate_limited(&isolate->actor.broker->error_log, "an event of %s has run for over a second%s%s",
                         actor_title(&isolate->actor).text, place.text[0] ? ", and is at " : "", place.text);
}

/* In the middle of an event, at the end of each of its slices. */
static void look_in(struct isolate *isolate) {
    inspections_run_if_any(isolate);
    uint64_t began = relaxed_load(&isolate->event_began);
    if (began && clock_coarse() > began + LONG_EVENT && !relaxed_load(&isolate->was_reported_long))
        warn_of_long_event(isolate, isolate->runtime->introspection->locate_event(isolate));
}

enum interrupt isolate_check_interrupt(struct isolate *isolate) {
    if (isolate_has_ended(isolate))
        return INTERRUPT_END;
    if (!scheduler_slice_is_over())
        return INTERRUPT_NONE;
    if (isolate->runtime->introspection)
        look_in(isolate);
    return has_overrun(isolate, 0) ? INTERRUPT_OVERRUN : INTERRUPT_YIELD;
}

void isolate_explain_overrun(const struct isolate *isolate, struct fault *fault) {
    fault_format(fault, ISO_E_LIMIT, "an event ran past the limit event_time (%" PRIu64 " ms)",
                 isolate->actor.broker->limits.event_time);
}

/* On the loop, for an isolate whose runtime does not come back. */
static void on_stuck(struct scheduler *scheduler, uint64_t id, uint64_t duration) {
    struct broker *broker = container_of(scheduler, struct broker, scheduler);
    registry_lock(broker);
    struct isolate *isolate = isolate_find(broker, id);
    if (isolate)
        actor_retain(&isolate->actor);
    registry_unlock(broker);
    if (!isolate)
        return;
    if (has_overrun(isolate, OVERRUN_GRACE)) {
        struct fault fault;
        isolate_explain_overrun(isolate, &fault);
        isolate_report_fault(isolate, &fault);
    } else if (duration >= (isolate->runtime->introspection ? 2 : 1) * LONG_EVENT) {
        /* One that can say where it is has had its chance. */
        warn_of_long_event(isolate, (struct source_location){0});
    }
    actor_release(&isolate->actor);
}

void isolates_init(struct broker *broker) {
    sigaction(PREEMPT_SIGNAL, &(struct sigaction){.sa_handler = on_preempt_signal, .sa_flags = SA_RESTART},
              NULL);
    broker->scheduler.on_stuck = on_stuck;
}

const char *isolate_state(struct isolate *isolate) {
    if (relaxed_load(&isolate->paused))
        return "paused";
    if (relaxed_load(&isolate->stop_is_ordered))
        return "stopping";
    if (relaxed_load(&isolate->phase) < PHASE_ENTRY)
        return "starting";
    if (relaxed_load(&isolate->is_waiting))
        return "waiting";
    lock_scope(&isolate->actor.lock);
    return isolate->actor.scheduled ? "running" : "idle";
}

static void enter_step(struct isolate *isolate, bool is_new_event) {
    if (is_new_event) {
        isolate->event_time = 0;
        relaxed_store(&isolate->was_reported_long, false);
    }
    relaxed_store(&isolate->event_began, isolate->last_active - isolate->event_time);
    relaxed_store(&interruptible, isolate);
}

/* The coarse clock only moves now and then, but whoever is running when it does pays for the whole move,
 * which comes out fair. */
static void leave_step(struct isolate *isolate, enum step step) {
    relaxed_store(&interruptible, NULL);
    relaxed_store(&isolate->event_began, 0);
    relaxed_store(&isolate->is_waiting, isolate->actor.blocked_sends > 0);
    uint64_t now = clock_coarse(), spent = now - isolate->last_active;
    isolate->last_active = isolate->last_event = now;
    isolate->event_time += spent;
    relaxed_store(&isolate->cpu_time, relaxed_load(&isolate->cpu_time) + spent);
    isolate->sliced = step == STEP_SLICED;
    isolate_memory_trim_reserve(isolate);
    if (!isolate->sliced && relaxed_load(&isolate->phase) == PHASE_ENTRY) {
        relaxed_store(&isolate->phase, PHASE_RUNNING);
        if (isolate->report_when == REPORT_STARTED || isolate->is_root)
            isolate_report_progress(isolate);
    }
}

static void load(struct isolate *isolate) {
    struct fault fault;
    if (isolate->runtime->load(isolate, &fault)) {
        isolate_report_load_error(isolate, &fault);
        return;
    }
    relaxed_store(&isolate->phase, PHASE_LOADED);
    if (isolate->report_when == REPORT_LOADED)
        isolate_report_progress(isolate);
}

static void start(struct isolate *isolate) {
    relaxed_store(&isolate->phase, PHASE_ENTRY);
    enter_step(isolate, true);
    enum step step = isolate->runtime->start(isolate, message_value(isolate->entry_message));
    isolate_drop_entry_message(isolate);
    if (isolate->is_root)
        tree_drop_snapshot(isolate);
    leave_step(isolate, step);
}

static void set_idle_timer(struct isolate *isolate) {
    struct request *timer = NULL;
    struct fault fault;
    if (request_new(&isolate->actor, REQUEST_INTERNAL, NULL, 0, &timer, &fault))
        return;
    isolate->idle_timer_is_set = true;
    request_begin(timer, isolate->last_event + IDLE_BEFORE_TIDY);
}

/* The timer is not moved by each event, but set again when it proves early. */
static void tidy_if_idle(struct isolate *isolate, struct request *timer) {
    bool was_idle = timer->deadline.key >= isolate->last_event + IDLE_BEFORE_TIDY;
    request_finish(timer);
    isolate->idle_timer_is_set = false;
    if (!was_idle || !isolate->wants_tidy)
        return;
    isolate->wants_tidy = false;
    isolate->runtime->tidy(isolate);
    isolate_memory_trim_reserve(isolate);
}

/* Notices get through to an isolate that is stopping, so its stop hook can wait for its children's exits. */
static bool hook_awaits_notice(struct isolate *isolate) {
    if (relaxed_load(&isolate->phase) != PHASE_LAST_EVENT || !isolate->runtime->can_suspend)
        return false;
    registry_scope(isolate->actor.broker);
    return isolate->actor.notification_bytes > 0;
}

/* Whether an empty queue would be the end of it, or of all but its stop hook. */
static bool is_nearly_done(struct isolate *isolate) {
    struct actor *actor = &isolate->actor;
    if (!relaxed_load(&isolate->stop_is_ordered))
        return !actor->keep_alive_ports && !actor->awaited;
    /* With its ports refusing, only something awaited could still move an unfinished event on. */
    if (!actor->awaited)
        return !hook_awaits_notice(isolate);
    return relaxed_load(&isolate->phase) != PHASE_LAST_EVENT && list_is_empty(&actor->in_progress) &&
           !call_has_waiting_caller(actor) &&
           !(isolate->runtime->delays_stop && isolate->runtime->delays_stop(isolate));
}

static void wind_down(struct isolate *isolate) {
    if (!relaxed_load(&isolate->stop_is_ordered)) {
        isolate_end(isolate, END_EXITED);
    } else if (relaxed_load(&isolate->phase) == PHASE_LAST_EVENT) {
        isolate_end(isolate, END_STOPPED);
    } else {
        relaxed_store(&isolate->phase, PHASE_LAST_EVENT);
        enter_step(isolate, true);
        leave_step(isolate, isolate->runtime->stop(isolate));
    }
}

/* Timers that are always due would keep the queue from ever being empty, so a stop waits only for those
 * that are ahead of a marker. */
static void queue_stop_marker(struct isolate *isolate) {
    struct fault fault;
    if (!request_new(&isolate->actor, REQUEST_INTERNAL, NULL, 0, &isolate->stop_marker, &fault))
        request_end(isolate->stop_marker, 0, NULL, NULL);
}

static void reach_stop_marker(struct isolate *isolate) {
    request_finish(isolate->stop_marker);
    isolate->stop_marker = NULL;
    if (is_nearly_done(isolate) && !actor_has_messages(&isolate->actor))
        wind_down(isolate);
}

static void handle(struct isolate *isolate, struct mail *mail) {
    struct request *result = mail->kind == MAIL_RESULT ? container_of(mail, struct request, mail) : NULL;
    if (result && result == isolate->stop_marker) {
        reach_stop_marker(isolate);
        return;
    }
    if (result && result->kind == REQUEST_INTERNAL) {
        tidy_if_idle(isolate, result);
        return;
    }
    enter_step(isolate, mail->kind != MAIL_BLOCKED_SEND);
    leave_step(isolate, isolate->runtime->handle(isolate, mail));
}

/* Does the next thing between events. False if it has come to rest, and is no longer this thread's. */
static bool advance(struct isolate *isolate) {
    struct actor *actor = &isolate->actor;
    /* Whoever changes these pokes the actor afterwards, so a stale value costs one more round at most. */
    bool is_held = actor->blocked_sends || relaxed_load(&isolate->paused);
    if (!is_held && relaxed_load(&isolate->has_orders)) {
        control_obey_orders(isolate);
        return true;
    }
    if (!is_held && relaxed_load(&isolate->phase) == PHASE_LOADED) {
        start(isolate);
        return true;
    }
    if (!is_held && (relaxed_load(&isolate->reload_step) || actor->has_paused_ports)) {
        enum reload_turn turn = reload_advance(isolate);
        if (turn == TURN_SNAPSHOT) {
            enter_step(isolate, true);
            leave_step(isolate, isolate->runtime->snapshot(isolate));
            return true;
        }
        is_held = turn == TURN_FREEZE;
    }
    if (isolate->sockets)
        socket_set_update(isolate->sockets);
    bool may_end = !is_held && !actor->has_paused_ports && is_nearly_done(isolate);
    if (isolate->wants_tidy && !isolate->idle_timer_is_set && !may_end)
        set_idle_timer(isolate);
    if (may_end && actor->awaited && !isolate->stop_marker) /* only a stop ends one that awaits something */
        queue_stop_marker(isolate);
    struct mail *mail;
    enum take_result take = actor_take_mail(actor, is_held ? CONTROL_MAIL_ONLY : ALL_MAIL, !may_end, &mail);
    if (take == TAKE_MAIL)
        handle(isolate, mail);
    else if (take == TAKE_EMPTY && may_end)
        wind_down(isolate);
    return take != TAKE_EMPTY || may_end;
}

void isolate_run(struct task *task) {
    struct isolate *isolate = isolate_of(container_of(task, struct actor, task));
    isolate->last_active = clock_coarse();
    while (!isolate_has_ended(isolate)) {
        if (relaxed_load(&isolate->phase) == PHASE_NEW) {
            load(isolate);
            continue;
        }
        if (!isolate->sliced) /* else at the end of its slice, where its place is exact */
            inspections_run_if_any(isolate);
        if (isolate->sliced) {
            enter_step(isolate, false);
            leave_step(isolate, isolate->runtime->resume(isolate));
        } else if (!advance(isolate)) {
            return;
        }
        /* One with nothing left to do rests instead, and so counts as idle when it is next woken. */
        if (!isolate_has_ended(isolate) &&
            (isolate->sliced || (scheduler_slice_is_over() && actor_has_mail(&isolate->actor)))) {
            scheduler_requeue(&isolate->actor.broker->scheduler, task);
            return;
        }
    }
    inspections_run(isolate);
    isolate_retire(isolate);
}
