#include "daemon/actor/broker.h"

#include "daemon/isolate/run.h"

#include <stdlib.h>
#include <unistd.h>

int broker_new(const struct limits *limits, unsigned max_workers, struct broker **out, struct fault *fault) {
    struct broker *broker = aligned_alloc(_Alignof(struct broker), sizeof *broker);
    if (!broker)
        return fault_no_memory(fault);
    *broker = (struct broker){
        .limits = *limits, .identity = {0, geteuid(), (uint32_t)getpid()}, .started = clock_now()};
    if (!timer_queue_init(&broker->timers) ||
        !scheduler_init(&broker->scheduler, &broker->timers, max_workers)) {
        fault_format(fault, ISO_E_LIMIT, "cannot make a timer or event descriptor: %m");
        timer_queue_deinit(&broker->timers);
        free(broker);
        return fault->code;
    }
    lock_init(&broker->registry, LOCK_REGISTRY);
    lock_init(&broker->tracing.lock, LOCK_TRACING);
    lock_init(&broker->sender_cache.lock, LOCK_LEAF);
    list_init(&broker->kill_queue);
    port_map_init(&broker->ports);
    names_init(&broker->names);
    account_init(&broker->account, &broker->limits.memory, &broker->timers);
    event_log_init(&broker->event_log);
    turn_init(broker);
    *out = broker;
    return 0;
}

struct actor *broker_find_actor(struct broker *broker, uint64_t id) {
    struct table_entry *entry = table_find(&broker->isolates, hash_id(id));
    if (!entry)
        entry = table_find(&broker->clients, hash_id(id));
    return entry ? container_of(entry, struct actor, entry) : NULL;
}

bool broker_free(struct broker *broker, uint64_t deadline) {
    lock_acquire(&broker->registry);
    table_each (entry, &broker->isolates, 0)
        isolate_queue_kill(isolate_of(container_of(entry, struct actor, entry)));
    isolate_run_kill_queue(broker);
    lock_release(&broker->registry);

    /* The loop has stopped, and it takes the tick to get a looping isolate off its worker. */
    while (!scheduler_stop(&broker->scheduler, clock_now() + MILLISECOND)) {
        if (clock_now() > deadline)
            return false;
        timer_queue_run_due(&broker->timers);
    }
    uint64_t leaked = relaxed_load(&broker->account.total);
    if (leaked)
        log_error("%lld accounted bytes were never given back; this is a bug", (long long)leaked);

    event_log_deinit(&broker->event_log);
    careers_deinit(&broker->careers);
    account_deinit(&broker->account);
    scheduler_deinit(&broker->scheduler);
    timer_queue_deinit(&broker->timers);
    free(broker);
    return true;
}
