/* An isolate's turn on a worker: what it does next, and when it has to give way. */
#pragma once

#include "daemon/isolate/isolate.h"

enum interrupt {
    INTERRUPT_NONE,
    INTERRUPT_YIELD,   /* return STEP_SLICED, if that is possible here */
    INTERRUPT_OVERRUN, /* the event is past `event_time`: report isolate_explain_overrun as always fatal */
    INTERRUPT_END,     /* the isolate has ended: leave the step, running no more of its code */
};

/* For a runtime in the middle of a step. Cheap enough for a C loop to ask every few microseconds. */
enum interrupt isolate_check_interrupt(struct isolate *isolate);
void isolate_explain_overrun(const struct isolate *isolate, struct fault *fault);

/* "starting", "idle", "running", "waiting", "paused" or "stopping". Any thread. */
const char *isolate_state(struct isolate *isolate);

/* For the rest of core. */
void isolates_init(struct broker *broker);
void isolate_run(struct task *task);
