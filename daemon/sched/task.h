/* Tasks, and queues of them. scheduler.h explains how they are run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The run queues, most urgent first. */
enum run_queue {
    RUN_QUEUE_WOKEN, /* tasks that were idle until now, or whose last turn was short */
    RUN_QUEUE_NEW,   /* isolates that another isolate has just spawned */
    RUN_QUEUE_BUSY,  /* tasks that have more to do after a long turn */
    RUN_QUEUE_BULK,  /* tasks that one turn woke with many others (bulk_queue.h) */
};

struct task {
    struct task *next;
    void (*run)(struct task *task);
    uint64_t id; /* identifies the task if it is stuck */
    bool is_inline;
    bool is_heavy;         /* an inline task sets this if its next turn is likely to move much data */
    bool is_interruptible; /* it may be sent PREEMPT_SIGNAL, which can cut a system call short */
    uint8_t run_queue;     /* an enum run_queue */
    uint8_t lane;          /* within RUN_QUEUE_BULK */
};

struct task_queue {
    struct task *first, *last;
    unsigned checks_waited; /* how many of the monitor's checks have found tasks here since one was taken */
};

static inline void task_queue_append(struct task_queue *queue, struct task *task) {
    task->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = task;
    queue->last = task;
}
