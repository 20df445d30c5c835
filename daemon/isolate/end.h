/* How an isolate ends, and who is told of its start, its errors and its end.
 *
 * Any thread may end an isolate, which closes its actor, so it is gone as far as others can tell. If its code
 * is running, the runtime finds out at its next isolate_check_interrupt. The isolate's next turn
 * destroys it. */
#pragma once

#include "daemon/isolate/isolate.h"

/* For the isolate's runner. A runtime that calls this should return from its step at once. If the isolate's
 * store has writes on their way to the disk, this only sets `is_ending`, and the end comes once they are
 * there. So an isolate that exits or stops sends all its replies, and fails if its last commit does. */
void isolate_end(struct isolate *isolate, enum end_reason reason);

/* Ends the isolate, and gives `value` to a spawner that asked for REPORT_OUTCOME. If `text` is not NULL, the
 * spawner gets ISO_E_FAILED instead, with `value` as the optional data. */
void isolate_end_with_result(struct isolate *isolate, const char *text, size_t text_size,
                             const struct value *value);

/* The texts may be any bytes. */
struct uncaught_error {
    const char *text, *traceback;
    size_t text_size, traceback_size;
    bool always_fatal;
    bool has_reached_caller; /* it has also been sent as the answer to a call */
};

/* Tells the log, the console and the error listeners. Ends the isolate if the error or all its errors are
 * fatal. */
void isolate_report_error(struct isolate *isolate, const struct uncaught_error *error);

/* Reports a fault as an uncaught error that has no traceback, and is fatal. */
void isolate_report_fault(struct isolate *isolate, const struct fault *fault);

/* For the isolate's runner. */
void isolate_report_load_error(struct isolate *isolate, const struct fault *fault);
void isolate_destroy(struct isolate *isolate);

/* For the isolate's runner, when the isolate has loaded, or its entry has returned or suspended. */
void isolate_report_started(struct isolate *isolate);

/* The rest need the registry. */

/* Keeps an error for `inspect`. Both texts are UTF-8, and the traceback may be empty. */
enum { LAST_TRACEBACK_LIMIT = 2048 };
void isolate_set_last_error(struct isolate *isolate, const char *text, const char *traceback);

void isolate_end_locked(struct isolate *isolate, enum end_reason reason);

/* Ends a living isolate as a fatal error with this text would, but does not log it. */
void isolate_fail_locked(struct isolate *isolate, const char *text);

/* The daemon's stop gives every isolate the time to finish its work, so none is killed because its parent or
 * its root has stopped before it. */
static inline bool isolate_end_spares_descendants(const struct isolate *isolate, enum end_reason reason) {
    return reason == END_STOPPED && broker_is_stopping(isolate->actor.broker);
}

/* Ends this isolate, and only queues those that end with it (kill_queue.h). `cause` is the error if it
 * failed, and otherwise NULL or a phrase that says more about the reason. */
void isolate_close(struct isolate *isolate, enum end_reason reason, const char *cause);
