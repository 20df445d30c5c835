#include "daemon/topic/setup.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/topic/catch_up.h"
#include "daemon/topic/fan_out.h"
#include "daemon/topic/publish.h"
#include "daemon/topic/retained.h"
#include "daemon/topic/topic.h"

/* Its only turn comes after it has closed. */
static void run(struct task *task) {
    actor_destroy(container_of(task, struct actor, task));
}

static void do_not_free(struct actor *actor) {
    (void)actor;
}

static int refuse(const struct send_attempt *attempt, struct fault *fault) {
    return port_not_open(attempt->message->to, fault);
}

/* A receipt keeps track of the send (receipt.h). */
static bool defer(struct blocked_send *blocked) {
    (void)blocked;
    return true;
}

static struct actor_title describe(const struct actor *actor) {
    (void)actor;
    return (struct actor_title){"the topics"};
}

int exchange_open(struct exchange *exchange, struct broker *broker, struct fault *fault) {
    static const struct actor_ops ops = {.noun = "topic",
                                         .run = run,
                                         .free = do_not_free,
                                         .admit = refuse,
                                         .defer = defer,
                                         .may_follow = publish_may_follow,
                                         .describe = describe,
                                         .is_proxy = true,
                                         .has_no_backlog = true};
    *exchange = (struct exchange){0};
    actor_init(&exchange->actor, broker, &ops, broker->identity.uid, broker->identity.pid);
    lock_init(exchange_lock(exchange), LOCK_EXCHANGE);
    retained_init(exchange);
    fan_out_init(exchange);
    catch_ups_init(exchange);
    list_init(&exchange->value_sources);
    list_init(&exchange->capture_patterns);
    broker->exchange = exchange;
    broker->topic_ops = &topic_ops;
    if (!buffer_reserve(&exchange->matches, sizeof(struct topic *)))
        return fault_no_memory(fault);
    registry_scope(broker);
    int error = port_open_internal(&exchange->actor, 0, false, &exchange->port, fault);
    if (!error)
        port_retain(exchange->port); /* a worker that is stuck may still publish after the close */
    return error;
}

void exchange_refuse_publishes(struct exchange *exchange) {
    lock_scope(exchange_lock(exchange));
    exchange->refuses_publishes = true;
}

void exchange_close(struct exchange *exchange) {
    struct broker *broker = exchange->actor.broker;
    registry_lock(broker);
    actor_close(&exchange->actor, "closed", ISO_E_CLOSED, "the daemon is stopping");
    registry_unlock(broker);
    timer_cancel(&broker->timers, &exchange->retry_timer);
    retained_deinit(exchange);
    scheduler_submit(&broker->scheduler, &exchange->actor.task, RUN_QUEUE_WOKEN);
}

void exchange_deinit(struct exchange *exchange) {
    assert(!exchange->topics.count && !exchange->subscribers.count);
    assert(!pattern_index_count(&exchange->patterns) && !pattern_index_count(&exchange->captures));
    assert(list_is_empty(&exchange->backlog.posts));
    if (exchange->port)
        port_release(exchange->port);
    buffer_deinit(&exchange->matches);
}
