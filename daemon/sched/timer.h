/* The daemon's deadlines, behind one timer descriptor. Any thread sets an alarm without waking the loop;
 * the loop watches the descriptor and rings them. */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/base/pqueue.h"

struct alarm {
    struct deadline deadline;
    void (*ring)(struct alarm *alarm, uint64_t now); /* on the loop's thread, with no lock held */
};

struct alarms {
    struct lock lock;
    struct heap heap;
    uint64_t armed; /* when the descriptor will fire */
    struct alarm *ringing;
    int descriptor;
};

/* False if there is no descriptor to be had, with errno set. */
bool alarms_init(struct alarms *alarms);
void alarms_deinit(struct alarms *alarms);
void alarms_ring_due(struct alarms *alarms);

/* Makes it ring at `time`, unless it is already set for earlier. */
void alarm_set(struct alarms *alarms, struct alarm *alarm, uint64_t time);

/* Afterwards it is neither set nor ringing, and may be freed. Call it with no lock held, and not from the
 * alarm's own `ring`. */
void alarm_cancel(struct alarms *alarms, struct alarm *alarm);
