#include "daemon/service/broker_setup.h"

#include "daemon/actor/deferred.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/isolate/run.h"
#include "daemon/topic/setup.h"
#include "daemon/trace/event_log.h"
#include "daemon/trace/sender_cache.h"
#include "daemon/trace/trace.h"

#include <stdlib.h>

struct broker_storage {
    struct broker broker;
    struct exchange exchange;
    struct tracing tracing;
    struct event_log event_log;
    struct sender_cache sender_cache;
};

int broker_new(const struct limits *limits, unsigned max_workers, struct broker **out, struct fault *fault) {
    struct broker_storage *storage = aligned_alloc(_Alignof(struct broker_storage), sizeof *storage);
    int error = storage ? broker_init(&storage->broker, limits, max_workers, &trace_observer, fault)
                        : fault_no_memory(fault);
    if (error) {
        free(storage);
        return error;
    }
    tracing_init(storage->broker.tracing = &storage->tracing);
    event_log_init(storage->broker.event_log = &storage->event_log);
    sender_cache_init(storage->broker.sender_cache = &storage->sender_cache);
    isolates_init(&storage->broker);
    if ((error = exchange_open(&storage->exchange, &storage->broker, fault))) {
        broker_free(&storage->broker, NEVER);
        return error;
    }
    storage->sender_cache.exchange_id = storage->exchange.actor.identity.id;
    *out = &storage->broker;
    return 0;
}

bool broker_free(struct broker *broker, uint64_t deadline) {
    registry_lock(broker);
    table_for_each (isolate, &broker->isolates, struct isolate, actor.entry)
        isolate_queue_kill(isolate);
    broker_finish_deferred_work(broker);
    registry_unlock(broker);
    exchange_close(broker->exchange);
    timer_cancel(&broker->timers, &broker->tracing->wake);
    if (!broker_deinit(broker, deadline))
        return false;
    exchange_deinit(broker->exchange);
    event_log_deinit(broker->event_log);
    free(container_of(broker, struct broker_storage, broker));
    return true;
}
