#include "daemon/server/shutdown.h"

#include "daemon/connection/connection_actor.h"
#include "daemon/delivery/dead_letter.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/stream.h"
#include "daemon/isolate/control.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/queue/queue_table.h"
#include "daemon/server/drain.h"
#include "daemon/server/systemd.h"
#include "daemon/service/supervisor/stop_order.h"
#include "daemon/service/supervisor/supervisor.h"
#include "daemon/sockets/driver.h"

#include <sys/param.h>

/* The deadline of each step, in percent of `stop_timeout`. docs/operating.md has the same table. */
enum deadline {
    NEW_WORK_ENDS = 10,
    FIRST_DRAIN_ENDS = 50,
    STAGES_END = 70,
    BACKLOGS_END = 75,
    LATE_HOOKS_END = 80,
    ISOLATES_END = 85,
    BUSY_CLIENTS_END = 90,
    CLIENTS_END = 92,
    CLUSTER_ENDS = 93,
    WORKERS_END = 96,
};

/* The stop has to poll, since actors finish on other threads, which do not wake the loop. The pause starts
 * short, because thousands of stages may each take only microseconds. */
#define SHORTEST_PAUSE (MILLISECOND / 32)
#define LONGEST_PAUSE (2 * MILLISECOND)

/* Even a stop that is late gives this much time to each of the steps that only tidy up. */
#define LEAST_EXIT_TIME (100 * MILLISECOND)

enum {
    MAX_LOG_LINES = 50,
    MAX_REORDERINGS =
        8,           /* so that isolates that keep spawning others cannot keep the oldest from its stage */
    LAST_STAGES = 8, /* see stage_deadline */
};

struct shutdown {
    struct event_loop *loop;
    struct broker *broker;
    const unsigned *signal_count;
    uint64_t began, timeout;
    struct timer poll_timer;
    struct drain drain;
    struct stop_order order;
    bool has_logged_disk_wait;
    size_t cut_short; /* how many isolates and clients were ended with work left */
};

/* Waiting */

static uint64_t time_of(const struct shutdown *stop, enum deadline deadline) {
    return stop->began + stop->timeout / 100 * deadline;
}

static bool has_time_until(const struct shutdown *stop, uint64_t deadline) {
    return *stop->signal_count < 2 && clock_now() < deadline;
}

static void do_nothing(struct timer *timer, uint64_t now) {
    (void)timer, (void)now;
}

/* Runs the loop until `time`, and at least once. The connections that this thread wakes afterwards run in the
 * next call. */
static void run_loop_until(struct shutdown *stop, uint64_t time) {
    do {
        timer_arm(&stop->broker->timers, &stop->poll_timer, time);
        event_loop_run_once(stop->loop);
        scheduler_enter_loop();
    } while (has_time_until(stop, time));
}

/* A check may hold the registry for long, so each pause is at least as long as the check before it. */
static void wait_until(struct shutdown *stop, bool (*is_done)(struct shutdown *stop), uint64_t deadline) {
    for (uint64_t pause = SHORTEST_PAUSE; has_time_until(stop, deadline);
         pause = MIN(pause + pause / 2, LONGEST_PAUSE)) {
        uint64_t before = clock_now();
        if (is_done(stop))
            return;
        uint64_t now = clock_now();
        run_loop_until(stop, MIN(now + MAX(pause, now - before), deadline));
    }
}

/* This has no deadline, and ignores a second signal, because a commit is never cut short. */
static void wait_for_disk(struct shutdown *stop) {
    struct disk *disk = stop->broker->disk;
    uint64_t mark = disk_mark(disk), worth_logging = clock_now() + SECOND / 10;
    if (disk_has_reached(disk, mark))
        return;
    systemd_begin_long_wait();
    do {
        run_loop_until(stop, clock_now() + LONGEST_PAUSE);
        if (stop->has_logged_disk_wait || clock_now() < worth_logging ||
            has_time_until(stop, stop->began + stop->timeout))
            continue;
        stop->has_logged_disk_wait = true;
        log_warning("stopping: waiting for the disk to finish the last commit in %s", disk_folder(disk));
    } while (!disk_has_reached(disk, mark));
    systemd_end_long_wait();
}

static void log_cut_short(struct shutdown *stop, const char *verb, struct actor *actor, const char *cause) {
    if (++stop->cut_short <= MAX_LOG_LINES)
        log_warning("stopping: %s %s, which %s", verb, actor_title(actor).text, cause);
}

static const char *lateness(const struct shutdown *stop) {
    return *stop->signal_count > 1 ? "had not finished at the second signal"
                                   : "did not finish in time (limit stop_timeout)";
}

/* Step 1: no new work */

static bool has_no_connections(struct shutdown *stop) {
    /* acquire: pairs with the release in close_and_destroy, which is a connection's last use of the loop. */
    return !atomic_load_explicit(&stop->loop->connection_count, memory_order_acquire);
}

static void refuse_work_from_outside(struct shutdown *stop) {
    struct broker *broker = stop->broker;
    registry_scope(broker);
    stop_log_begin(broker);
    relaxed_store(&broker->stop.hooks_are_due, time_of(stop, BACKLOGS_END));
    relaxed_store(&broker->is_stopping, true);
    table_for_each (client, &broker->clients, struct actor, entry)
        actor_wake(client);
}

static bool has_drained(struct shutdown *stop) {
    return drain_is_done(&stop->drain);
}

/* Step 2: the isolates that have stop hooks, and the programs */

static uint64_t equal_share(const struct shutdown *stop, uint64_t now) {
    uint64_t end = time_of(stop, STAGES_END);
    return (end - MIN(now, end)) / (stop->order.stages_left + 1);
}

/* The end of the stage that begins now. `span` is the time for all the stages.
 *
 * A stage gets an equal share of the time that is left. Among thousands that would be too little even for a
 * short hook, so a stage may take 2% of `stop_timeout`, but never what is kept for later stages. That
 * is up to half of the span, and half of it is for the last few stages, since the oldest isolates are
 * those that the others send to, and any hooks that are late must get through first. */
static uint64_t stage_deadline(const struct shutdown *stop, uint64_t now, uint64_t span) {
    uint64_t end = time_of(stop, STAGES_END), later = stop->order.stages_left;
    uint64_t kept =
        span / 4 / stop->order.stage_count * later + span / 4 / LAST_STAGES * MIN(later, LAST_STAGES);
    return MIN(now + MAX(equal_share(stop, now), stop->timeout / 50), end - kept);
}

static bool stage_has_ended(struct shutdown *stop) {
    registry_scope(stop->broker);
    for (size_t index = stop->order.stage_begin; index < stop->order.stage_end; index++) {
        struct isolate *isolate = isolate_find(stop->broker, stop->order.places[index].id);
        if ((isolate && drain_isolate_is_busy(isolate)) ||
            stop_place_has_live_program(&stop->order.places[index]))
            return false;
    }
    return true;
}

static bool has_drained_again(struct shutdown *stop) {
    return drain_is_still_done(&stop->drain) || drain_is_done(&stop->drain);
}

/* If the last drain never ended, some isolates may be sending to each other for ever. This drain then gets no
 * more than an equal share, so that the time to spare is kept for slow hooks. */
static void wait_for_stage(struct shutdown *stop, uint64_t span) {
    uint64_t now = clock_now(), deadline = stage_deadline(stop, now, span);
    wait_until(stop, stage_has_ended, deadline);
    wait_until(stop, has_drained_again,
               stop->drain.was_empty ? deadline : MIN(deadline, now + equal_share(stop, now)));
}

/* Gives each isolate that has a stop hook its stage. Returns false instead as soon as another isolate has set
 * a hook, if `may_reorder`. That one may have been started by a hook, or on demand by a hook's message. */
static bool run_stages(struct shutdown *stop, bool may_reorder) {
    struct supervisor *supervisor = stop->loop->service->supervisor;
    uint64_t end = time_of(stop, STAGES_END), now = clock_now(), span = end - MIN(now, end);
    relaxed_store(&stop->broker->stop.has_new_hook, false);
    stop_order_init(&stop->order, supervisor);
    bool is_outdated = false;
    while (!is_outdated && has_time_until(stop, end) && stop_order_stop_next(&stop->order, supervisor)) {
        wait_for_stage(stop, span);
        is_outdated = may_reorder && relaxed_load(&stop->broker->stop.has_new_hook);
    }
    stop_order_deinit(&stop->order);
    return !is_outdated;
}

/* Step 3: the other isolates, and the clients */

static void kill_isolates(struct shutdown *stop, bool only_paused) {
    registry_scope(stop->broker);
    table_for_each (isolate, &stop->broker->isolates, struct isolate, actor.entry) {
        bool is_paused = relaxed_load(&isolate->paused);
        if (only_paused && !is_paused)
            continue;
        lock_acquire(&isolate->actor.lock);
        bool has_messages = isolate->actor.mailbox.used;
        lock_release(&isolate->actor.lock);
        if (!is_paused || has_messages || relaxed_load(&isolate->has_stop_hook))
            log_cut_short(stop, "killed", &isolate->actor, is_paused ? "was paused" : lateness(stop));
        isolate_queue_kill(isolate);
    }
}

/* A hook runs after the backlog, and usually saves all that came before. So it is worth more than the rest of
 * a backlog that would take too long. The blocked sends are refused, or they would become a new backlog. */
static void drop_backlogs_before_hooks(struct shutdown *stop) {
    static const struct loss loss = {.code = ISO_E_CLOSED,
                                     .cause = "the daemon is stopping, and its stop hook had to run"};
    registry_scope(stop->broker);
    table_for_each (isolate, &stop->broker->isolates, struct isolate, actor.entry) {
        if (!relaxed_load(&isolate->has_stop_hook) || relaxed_load(&isolate->phase) == PHASE_STOP_HOOK)
            continue;
        DEFINE_LIST(backlog);
        DEFINE_LIST(refused);
        lock_acquire(&isolate->actor.lock);
        list_for_each (port, &isolate->actor.ports, struct port, owner_link) {
            port_take_backlog(port, &backlog);
            blocked_sends_refuse(port, ISO_E_CLOSED, NULL, &refused);
        }
        lock_release(&isolate->actor.lock);
        dead_letter_all(&isolate->actor, &backlog, loss);
        blocked_sends_report(&refused);
        actor_wake(&isolate->actor);
    }
}

static bool has_no_isolates(struct shutdown *stop) {
    registry_scope(stop->broker);
    return !stop->broker->isolates.count;
}

static bool has_no_stopping_isolates(struct shutdown *stop) {
    registry_scope(stop->broker);
    table_for_each (isolate, &stop->broker->isolates, struct isolate, actor.entry)
        if (relaxed_load(&isolate->is_stopping))
            return false;
    return true;
}

/* An isolate that is stopping may still spawn children, and wait for them. So those are stopped in a further
 * round, once all of the last round have ended. */
static void stop_in_rounds_until(struct shutdown *stop, uint64_t deadline) {
    while (has_time_until(stop, deadline) && !has_no_isolates(stop)) {
        if (has_no_stopping_isolates(stop)) {
            kill_isolates(stop, true);
            control_stop_all(stop->broker);
        }
        run_loop_until(stop, clock_now() + SHORTEST_PAUSE);
        wait_until(stop, has_no_stopping_isolates, deadline);
    }
}

static bool has_no_stopping_programs(struct shutdown *stop) {
    return !supervisor_has_stopping_programs(stop->loop->service->supervisor);
}

/* What a program does at SIGTERM counts as its hook. */
static bool has_no_late_hooks(struct shutdown *stop) {
    if (!has_no_stopping_programs(stop))
        return false;
    registry_scope(stop->broker);
    table_for_each (isolate, &stop->broker->isolates, struct isolate, actor.entry)
        if (relaxed_load(&isolate->is_stopping) && relaxed_load(&isolate->has_stop_hook) &&
            !relaxed_load(&isolate->paused))
            return false;
    return true;
}

/* A hook may send to any isolate that has none, so those must not stop while a hook is still to run. */
static void wait_for_late_hooks(struct shutdown *stop) {
    wait_until(stop, has_no_late_hooks, time_of(stop, BACKLOGS_END));
    if (*stop->signal_count > 1 || has_no_late_hooks(stop))
        return;
    drop_backlogs_before_hooks(stop);
    wait_until(stop, has_no_late_hooks, time_of(stop, LATE_HOOKS_END));
}

static void stop_other_isolates(struct shutdown *stop) {
    wait_for_late_hooks(stop);
    supervisor_halt(stop->loop->service->supervisor);
    kill_isolates(stop, true);
    control_stop_all(stop->broker);
    stop_in_rounds_until(stop, time_of(stop, BACKLOGS_END));
    if (*stop->signal_count < 2)
        drop_backlogs_before_hooks(stop);
    stop_in_rounds_until(stop, time_of(stop, ISOLATES_END));
    wait_until(stop, has_no_stopping_programs, time_of(stop, ISOLATES_END));
    kill_isolates(stop, false);
    supervisor_kill_programs(stop->loop->service->supervisor);
}

static bool has_written_all(struct shutdown *stop) {
    if (!has_drained(stop) || !sockets_are_flushed(stop->broker))
        return false;
    registry_scope(stop->broker);
    table_for_each (client, &stop->broker->clients, struct actor, entry)
        if (drain_client_is_busy(client, true))
            return false;
    return true;
}

static bool has_no_ending_clients(struct shutdown *stop) {
    registry_scope(stop->broker);
    table_for_each (client, &stop->broker->clients, struct actor, entry)
        if (relaxed_load(&connection_of(client)->stopping.must_end))
            return false;
    return true;
}

static void disconnect_clients(struct shutdown *stop, bool only_busy) {
    registry_scope(stop->broker);
    table_for_each (client, &stop->broker->clients, struct actor, entry) {
        if (only_busy && !drain_client_is_busy(client, true))
            continue;
        if (only_busy)
            log_cut_short(stop, "disconnected", client, lateness(stop));
        connection_shut_down(connection_of(client));
    }
}

static void wake_clients_that_await_disk(struct shutdown *stop) {
    registry_scope(stop->broker);
    table_for_each (client, &stop->broker->clients, struct actor, entry)
        if (relaxed_load(&connection_of(client)->stopping.awaits_disk))
            actor_wake(client);
}

/* A connection that has been told to end waits only for the disk, so this needs no deadline. */
static void wait_for_ending_clients(struct shutdown *stop, bool (*is_done)(struct shutdown *stop)) {
    do {
        wait_for_disk(stop);
        wake_clients_that_await_disk(stop);
        run_loop_until(stop, clock_now() + SHORTEST_PAUSE);
    } while (!is_done(stop));
}

/* The drain has ended the streams whose callees are here, but not those that come from other nodes. */
static void close_streams_of_clients(struct shutdown *stop) {
    registry_scope(stop->broker);
    table_for_each (client, &stop->broker->clients, struct actor, entry)
        streams_close_all(client, "the daemon is stopping");
}

/* The busy clients go first, so that the others hear what became of their calls and posts to those. */
static void end_clients(struct shutdown *stop) {
    uint64_t deadline = time_of(stop, BUSY_CLIENTS_END);
    close_streams_of_clients(stop);
    wait_until(stop, has_written_all, deadline);
    if (!has_time_until(stop, deadline))
        disconnect_clients(stop, true);
    wait_for_ending_clients(stop, has_no_ending_clients);
    wait_until(stop, has_written_all, time_of(stop, CLIENTS_END));
    disconnect_clients(stop, false);
    wait_for_ending_clients(stop, has_no_connections);
}

/* The deadline of a step that only tidies up, and should take no longer than `longest`. */
static uint64_t exit_deadline(const struct shutdown *stop, enum deadline deadline, uint64_t longest) {
    uint64_t now = clock_now();
    longest = *stop->signal_count > 1 ? MIN(longest, SECOND) : longest;
    return MAX(MIN(time_of(stop, deadline), now + longest), now + LEAST_EXIT_TIME);
}

struct exit_deadlines shutdown_run(struct event_loop *loop, const unsigned *signal_count,
                                   uint64_t new_work_ends) {
    struct broker *broker = loop->service->broker;
    struct shutdown stop = {.loop = loop,
                            .broker = broker,
                            .signal_count = signal_count,
                            .began = clock_now(),
                            .timeout = broker->limits.stop_timeout * MILLISECOND,
                            .poll_timer.on_expiry = do_nothing,
                            .drain.broker = broker};
    wait_until(&stop, has_no_connections, MIN(new_work_ends, time_of(&stop, NEW_WORK_ENDS)));
    refuse_work_from_outside(&stop);
    queues_begin_stop(broker);
    wait_until(&stop, has_drained, time_of(&stop, FIRST_DRAIN_ENDS));

    for (unsigned count = 0; !run_stages(&stop, count < MAX_REORDERINGS); count++) {
    }
    wait_until(&stop, has_drained, time_of(&stop, STAGES_END));

    stop_other_isolates(&stop);
    end_clients(&stop);
    if (stop.cut_short > MAX_LOG_LINES)
        log_warning("stopping: %zu more isolates and clients were ended before they had finished",
                    stop.cut_short - MAX_LOG_LINES);

    for (uint64_t deadline = exit_deadline(&stop, CLUSTER_ENDS, SECOND / 4);
         !ring_poller_deinit(&loop->poller) && clock_now() < deadline;)
        run_loop_until(&stop, clock_now() + SHORTEST_PAUSE);
    scheduler_leave_loop(&broker->scheduler);
    timer_cancel(&broker->timers, &stop.poll_timer);
    uint64_t cluster = exit_deadline(&stop, CLUSTER_ENDS, stop.timeout / 5);
    return (struct exit_deadlines){
        cluster, MAX(exit_deadline(&stop, WORKERS_END, stop.timeout), cluster + LEAST_EXIT_TIME)};
}
