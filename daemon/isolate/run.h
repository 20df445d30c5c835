/* An isolate's turn on a worker: what it does next, and when it has to give up the worker. */
#pragma once

#include "daemon/isolate/isolate.h"

enum interrupt {
    INTERRUPT_NONE,
    INTERRUPT_YIELD,   /* the time slice is over: return STEP_YIELDED, if that is possible at this point */
    INTERRUPT_OVERRUN, /* the event is past event_time: report isolate_explain_overrun as a fatal error */
    INTERRUPT_END,     /* the isolate has ended: return from the step, and run no more of its code */
};

/* For a runtime in the middle of a step. It is cheap enough for a C loop to call every few microseconds. */
enum interrupt isolate_check_interrupt(struct isolate *isolate);
void isolate_explain_overrun(const struct isolate *isolate, struct fault *fault);

/* "starting", "idle", "running", "waiting", "paused" or "stopping". Any thread may call it. */
const char *isolate_state(struct isolate *isolate);

/* Installs the handlers for the scheduler's preemption signal and for stuck workers. */
void isolates_init(struct broker *broker);

/* The isolates' actor_ops.run. */
void isolate_run(struct task *task);
