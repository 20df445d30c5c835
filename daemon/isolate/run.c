#include "daemon/isolate/run.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/receive.h"
#include "daemon/delivery/stream.h"
#include "daemon/isolate/answer.h"
#include "daemon/isolate/control.h"
#include "daemon/isolate/end.h"
#include "daemon/isolate/introspection.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/isolate/memory.h"
#include "daemon/isolate/reload.h"
#include "daemon/isolate/socket.h"

#include <errno.h>
#include <inttypes.h>

#define IDLE_BEFORE_COLLECTING SECOND
#define LONG_EVENT SECOND
/* The time past event_time in which the runtime can still report the overrun itself, with a traceback. */
#define OVERRUN_GRACE (500 * MILLISECOND)

/* The isolate whose code this thread is running, for the signal handler. */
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
    return limit && began && clock_coarse() > began + limit * MILLISECOND + clock_coarse_lag() + grace;
}

static void warn_of_long_event(struct isolate *isolate, struct source_location place) {
    if (!atomic_exchange(&isolate->was_reported_long, true))
        log_rate_limited(&isolate->actor.broker->error_log, "an event of %s has run for over a second%s%s",
                         actor_title(&isolate->actor).text, place.text[0] ? ", and is at " : "", place.text);
}

static void on_slice_end(struct isolate *isolate) {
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
        on_slice_end(isolate);
    return has_overrun(isolate, 0) ? INTERRUPT_OVERRUN : INTERRUPT_YIELD;
}

void isolate_explain_overrun(const struct isolate *isolate, struct fault *fault) {
    fault_format(fault, ISO_E_LIMIT, "an event ran past the limit event_time (%" PRIu64 " ms)",
                 isolate->actor.broker->limits.event_time);
}

/* The monitor calls this for an isolate whose runtime has ignored the end of its time slice. */
static void on_stuck(struct scheduler *scheduler, uint64_t id, uint64_t duration) {
    struct broker *broker = container_of(scheduler, struct broker, scheduler);
    /* The event loop must not wait here, since the task may be stuck on the registry. It will be told again.
     */
    if (!lock_try(&broker->registry))
        return;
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
        /* A runtime with introspection has had an extra second in which to warn with the location. */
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
    if (relaxed_load(&isolate->is_stopping))
        return "stopping";
    if (relaxed_load(&isolate->phase) < PHASE_ENTRY)
        return "starting";
    if (relaxed_load(&isolate->is_blocked))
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

/* The coarse clock advances only every few milliseconds. Whichever isolate is running at that moment is
 * charged for the whole advance, which is fair on average. */
static void leave_step(struct isolate *isolate, enum step step) {
    relaxed_store(&interruptible, NULL);
    relaxed_store(&isolate->event_began, 0);
    relaxed_store(&isolate->is_blocked, isolate->actor.blocked_sends > 0);
    uint64_t now = clock_coarse(), spent = now - isolate->last_active;
    isolate->last_active = isolate->last_event = now;
    isolate->event_time += spent;
    relaxed_store(&isolate->cpu_time, relaxed_load(&isolate->cpu_time) + spent);
    isolate->has_yielded = step == STEP_YIELDED;
    isolate_memory_trim_reserve(isolate);
    if (!isolate->has_yielded && relaxed_load(&isolate->phase) == PHASE_ENTRY) {
        relaxed_store(&isolate->phase, PHASE_RUNNING);
        if (isolate->report_when == REPORT_STARTED || isolate->is_root)
            isolate_report_started(isolate);
    }
}

static void load(struct isolate *isolate) {
    struct fault fault;
    if (isolate->runtime->load(isolate, &fault)) {
        isolate_report_load_error(isolate, &fault);
        return;
    }
    relaxed_store(&isolate->phase, PHASE_LOADED);
    if (isolate->report_when == REPORT_LOADED && !isolate->store) /* or else once that has loaded too */
        isolate_report_started(isolate);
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
    request_begin(timer, isolate->last_event + IDLE_BEFORE_COLLECTING);
}

/* Events do not move the idle timer. If one has run since the timer was set, `advance` sets the
 * timer again. */
static void collect_if_idle(struct isolate *isolate, struct request *timer) {
    bool was_idle = timer->deadline.key >= isolate->last_event + IDLE_BEFORE_COLLECTING;
    request_finish(timer);
    isolate->idle_timer_is_set = false;
    if (!was_idle || !isolate->has_garbage)
        return;
    isolate->has_garbage = false;
    isolate->runtime->collect_garbage(isolate);
    isolate_memory_trim_reserve(isolate);
}

/* Notifications reach an isolate that is stopping, so its stop hook can wait for its children to exit. */
static bool hook_awaits_notification(struct isolate *isolate) {
    if (relaxed_load(&isolate->phase) != PHASE_STOP_HOOK || !isolate->runtime->can_suspend)
        return false;
    registry_scope(isolate->actor.broker);
    return isolate->actor.notification_bytes > 0;
}

/* Whether the isolate has nothing left to wait for once its mailbox is empty. */
static bool may_end_when_empty(struct isolate *isolate) {
    struct actor *actor = &isolate->actor;
    if (!relaxed_load(&isolate->is_stopping))
        return !actor->keep_alive_ports && !actor->awaited;
    /* Its ports refuse messages, so only an awaited result could still resume an unfinished event. */
    if (!actor->awaited)
        return !hook_awaits_notification(isolate);
    return relaxed_load(&isolate->phase) != PHASE_STOP_HOOK && !actor_is_handling(actor) &&
           !call_has_waiting_caller(actor) &&
           !(isolate->runtime->delays_stop && isolate->runtime->delays_stop(isolate));
}

static void end_or_run_stop_hook(struct isolate *isolate) {
    if (!relaxed_load(&isolate->is_stopping)) {
        isolate_end(isolate, END_EXITED);
    } else if (relaxed_load(&isolate->phase) == PHASE_STOP_HOOK) {
        isolate_end(isolate, END_STOPPED);
    } else {
        relaxed_store(&isolate->phase, PHASE_STOP_HOOK);
        enter_step(isolate, true);
        leave_step(isolate, isolate->runtime->stop(isolate));
    }
}

/* Timers that are always due would keep the mailbox from ever being empty. So a stop puts a marker in the
 * mailbox, and waits only for the timers that are ahead of it. */
static void queue_stop_marker(struct isolate *isolate) {
    struct fault fault;
    if (!request_new(&isolate->actor, REQUEST_INTERNAL, NULL, 0, &isolate->stop_marker, &fault))
        request_end(isolate->stop_marker, 0, NULL, NULL);
}

static void reach_stop_marker(struct isolate *isolate) {
    request_finish(isolate->stop_marker);
    isolate->stop_marker = NULL;
    if (may_end_when_empty(isolate) && !actor_has_messages(&isolate->actor))
        end_or_run_stop_hook(isolate);
}

static void handle(struct isolate *isolate, struct mail *mail) {
    struct request *result = mail->kind == MAIL_RESULT ? container_of(mail, struct request, mail) : NULL;
    if (result && result == isolate->stop_marker) {
        reach_stop_marker(isolate);
        return;
    }
    if (result && result->kind == REQUEST_INTERNAL) {
        collect_if_idle(isolate, result);
        return;
    }
    enter_step(isolate, mail->kind != MAIL_BLOCKED_SEND);
    leave_step(isolate, isolate->runtime->handle(isolate, mail));
}

/* Does the next thing between events. Returns false if the isolate has gone idle, and this thread may no
 * longer touch it. A halted isolate is paused, blocked in a send, or frozen for a live reload. */
static bool advance(struct isolate *isolate) {
    struct actor *actor = &isolate->actor;
    /* Whoever changes one of these flags then wakes the isolate, so a stale value costs one more round at
     * most. */
    bool is_halted = actor->blocked_sends || relaxed_load(&isolate->paused);
    if (!is_halted && relaxed_load(&isolate->has_queued_controls)) {
        control_run_queued(isolate);
        return true;
    }
    if (!is_halted && relaxed_load(&isolate->phase) == PHASE_LOADED) {
        start(isolate);
        return true;
    }
    if (relaxed_load(&isolate->is_stopping))
        streams_close_for_handlers(actor, "the isolate that reads the stream is stopping");
    if (!is_halted && (relaxed_load(&isolate->reload_step) || actor->has_paused_ports)) {
        enum reload_action action = reload_advance(isolate);
        if (action == RELOAD_RUN_HOOK) {
            enter_step(isolate, true);
            leave_step(isolate, isolate->runtime->snapshot(isolate));
            return true;
        }
        is_halted = action == RELOAD_STAY_FROZEN;
    }
    if (isolate->sockets)
        socket_set_update(isolate->sockets);
    bool may_end = !is_halted && !actor->has_paused_ports && may_end_when_empty(isolate);
    if (isolate->has_garbage && !isolate->idle_timer_is_set && !may_end)
        set_idle_timer(isolate);
    if (may_end && actor->awaited && !isolate->stop_marker) /* only during a stop */
        queue_stop_marker(isolate);
    struct mail *mail;
    enum take_result take =
        actor_take_mail(actor, is_halted ? SEND_OUTCOMES_ONLY : ALL_MAIL, !may_end, &mail);
    if (take == TAKE_MAIL)
        handle(isolate, mail);
    else if (take == TAKE_EMPTY && may_end)
        end_or_run_stop_hook(isolate);
    return take != TAKE_EMPTY || may_end;
}

/* Takes the news from the isolate's store. Returns whether the isolate must run no code until there is more,
 * or has ended. An event that is blocked in a send goes on regardless, since its outcome cannot wait. */
static bool must_wait_for_store(struct isolate *isolate) {
    struct fault fault;
    enum store_status status = store_poll(isolate->store, &fault);
    if (status == STORE_FAILED) {
        if (isolate->has_loaded_store)
            isolate_report_fault(isolate, &fault);
        else
            isolate_report_load_error(isolate, &fault);
        return true;
    }
    if (status != STORE_LOADING && !isolate->has_loaded_store) {
        isolate->has_loaded_store = true;
        if (isolate->report_when == REPORT_LOADED)
            isolate_report_started(isolate);
    }
    if (isolate->is_ending)
        isolate_end(isolate, isolate->ending_reason);
    bool must_wait = (status != STORE_READY || isolate->is_ending) && !isolate->actor.blocked_sends;
    relaxed_store(&isolate->is_blocked, must_wait || isolate->actor.blocked_sends);
    return must_wait;
}

/* Like `advance`, for an isolate that waits for its store. It can still be inspected, pinged and killed. */
static bool wait_for_store(struct isolate *isolate) {
    inspections_run_if_any(isolate);
    if (!isolate->has_yielded && !isolate_has_ended(isolate) && relaxed_load(&isolate->has_queued_controls))
        control_run_queued(isolate);
    struct mail *none;
    return isolate_has_ended(isolate) ||
           actor_take_mail(&isolate->actor, SEND_OUTCOMES_ONLY, true, &none) == TAKE_WOKEN;
}

void isolate_run(struct task *task) {
    struct isolate *isolate = isolate_of(container_of(task, struct actor, task));
    isolate->last_active = clock_coarse();
    if (relaxed_load(&isolate->is_doomed)) {
        registry_scope(isolate->actor.broker);
        isolate_end_if_doomed(isolate);
    }
    while (!isolate_has_ended(isolate)) {
        if (relaxed_load(&isolate->phase) == PHASE_NEW) {
            load(isolate);
            continue;
        }
        if (isolate_has_store(isolate) && must_wait_for_store(isolate)) {
            if (!wait_for_store(isolate))
                return;
            continue;
        }
        if (!isolate->has_yielded) /* or else they run at the end of a slice, where the location is exact */
            inspections_run_if_any(isolate);
        if (isolate->has_yielded) {
            enter_step(isolate, false);
            leave_step(isolate, isolate->runtime->resume(isolate));
        } else if (!advance(isolate)) {
            return;
        }
        /* An isolate with no mail goes idle instead of being queued, so that it is served early when next
         * woken. */
        if (!isolate_has_ended(isolate) &&
            (isolate->has_yielded || (scheduler_slice_is_over() && actor_has_mail(&isolate->actor)))) {
            scheduler_requeue(&isolate->actor.broker->scheduler, task);
            return;
        }
    }
    inspections_run(isolate);
    isolate_destroy(isolate);
}
