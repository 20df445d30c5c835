/* A watch ties a listener's port to a subject port. It notifies the listener when the subject closes. On an
 * isolate's control port, a watch can also be a listener for that isolate's exit or errors. */
#pragma once

#include "daemon/actor/port.h"

/* For the listener's runner. The listener gets {"closed": port, "reason": text} once, when the port with this
 * id closes, or at once if there is no such port. Watching twice is the same as watching once. */
int watch_add(struct port *listener, uint64_t port_id, struct fault *fault);
void watch_remove(struct port *listener, uint64_t port_id);

/* Like watch_add, but it does not fire at once for an open port whose owner `is_abandoned`. */
int watch_add_for_next_end(struct port *listener, uint64_t port_id, struct fault *fault);

/* The rest need the registry. */

enum watch_kind { WATCH_CLOSE, WATCH_EXIT, WATCH_ERROR };

/* Replaces any watch of this kind between the two ports. `response` is the value that WATCH_EXIT sends. */
int watch_set(enum watch_kind kind, struct port *subject, struct port *listener, struct value response,
              struct fault *fault);
void watch_clear(enum watch_kind kind, struct port *subject, struct port *listener);

/* Notifies the listeners of the watches on a port, and ends those watches. */
void watch_notify_all(struct port *subject, const char *reason);

/* Makes the watches on `subject`, which stays open, fire with those on `closing` and with the same reason.
 * That port must finish closing before the registry is released. */
void watch_notify_along_with(struct port *subject, struct port *closing);

/* These end watches without notifying anybody: those on a port, and those whose listener it is. */
void watch_clear_on_subject(struct port *subject);
void watch_clear_of_listener(struct port *listener);

/* Sends `report` to the error listeners of a control port. The last report uses their slots, and ends the
 * watches. Returns whether another actor than the port's owner was listening. */
bool watch_report_error(struct port *control, struct value report, bool is_last);
