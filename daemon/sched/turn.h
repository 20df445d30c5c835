/* Counts what the present turn of this thread has caused, since a little input can cause much work. A post
 * of one byte to a topic may wake a thousand subscribers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TURN_WAKE_LIMIT = 32, /* the tasks that a turn wakes beyond these go to the bulk queue (bulk_queue.h) */
    TURN_WORK_LIMIT = 32768, /* a unit is about the work of queueing one small message */
};

/* Ids for turns that are no task's. Nothing is limited outside a turn. */
#define TURN_NONE UINT64_C(0)
#define TURN_OF_TIMERS UINT64_MAX

struct turn {
    uint64_t task_id;
    uint32_t wakes, work;
};

extern _Thread_local struct turn this_turn;

static inline void turn_begin(uint64_t task_id) {
    this_turn = (struct turn){.task_id = task_id};
}

/* Whether the turn has caused so much work that its task should requeue itself. */
static inline bool turn_is_spent(void) {
    return this_turn.work >= TURN_WORK_LIMIT;
}

/* Whether the tasks that the turn wakes from now on go to the bulk queue. */
static inline bool turn_is_bulk(void) {
    return this_turn.wakes > TURN_WAKE_LIMIT && this_turn.task_id != TURN_NONE;
}

/* Adds work that the turn has done, or has made for the tasks that it wakes. */
static inline void turn_add_work(size_t units) {
    if (this_turn.task_id == TURN_NONE)
        return;
    if (units < TURN_WORK_LIMIT - this_turn.work) {
        this_turn.work += (uint32_t)units;
        return;
    }
    this_turn.work = TURN_WORK_LIMIT;
    this_turn.wakes = TURN_WAKE_LIMIT + 1;
}
