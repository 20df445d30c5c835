#include "daemon/actor/deferred.h"

#include <stdlib.h>

static void work_within_budget(struct broker *broker) {
    while (broker_has_deferred_work(broker) && registry_has_budget(broker)) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that list_remove unlinks from the head
        struct deferred_job *job = list_first(&broker->deferred_jobs, struct deferred_job, link);
        if (list_is_empty(&job->items)) {
            list_remove(&job->link);
            registry_spend(broker, 1);
            if (job->finish)
                job->finish(job, broker);
            free(job);
        } else {
            job->process(job, job->items.next);
        }
    }
}

static void schedule(struct broker *broker);

static void run(struct task *task) {
    struct broker *broker = container_of(task, struct broker, deferred_task);
    registry_scope(broker);
    work_within_budget(broker);
    broker->is_deferred_task_scheduled = false;
    if (broker_has_deferred_work(broker))
        schedule(broker);
}

/* The task waits behind those that it has woken, so dead isolates are freed as fast as they end. Its id is no
 * actor's. */
static void schedule(struct broker *broker) {
    if (broker->is_deferred_task_scheduled)
        return;
    broker->is_deferred_task_scheduled = true;
    broker->deferred_task = (struct task){.run = run, .id = TURN_OF_TIMERS - 1};
    scheduler_submit_bulk(&broker->scheduler, &broker->deferred_task, broker->deferred_task.id);
}

void broker_defer(struct broker *broker, struct deferred_job *job, struct list *items) {
    assert(registry_is_held(broker));
    list_init(&job->items);
    list_move_all(&job->items, items);
    list_append(&broker->deferred_jobs, &job->link);
    schedule(broker);
}

void broker_finish_deferred_work(struct broker *broker) {
    do {
        broker->registry_spent = 0;
        if (broker->before_unlock)
            broker->before_unlock(broker);
        work_within_budget(broker);
    } while (broker->before_unlock || broker_has_deferred_work(broker));
}
