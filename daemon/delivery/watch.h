/* Who is to be told of what: watchers of ports, and listeners for isolates' exits and errors. Each holds a
 * slot in its listener's mailbox from the start, so that the news is never refused. */
#pragma once

#include "daemon/actor/port.h"

/* Runner: `listener`, one of its own ports, gets {"closed": port, "reason": text} once, when the port with
 * this id closes, or at once if there is none. Watching twice is the same as once. */
int watch_add(struct port *listener, uint64_t port_id, struct fault *fault);
void watch_remove(struct port *listener, uint64_t port_id);

/* For the rest of core, with the registry held. */

enum watch_kind { WATCH_CLOSE, WATCH_EXIT, WATCH_ERROR };

/* Replaces any watch of this kind between the two. `response` is what WATCH_EXIT sends. */
int watch_set(enum watch_kind kind, struct port *subject, struct port *listener, struct value response,
              struct fault *fault);
void watch_clear(enum watch_kind kind, struct port *subject, struct port *listener);

/* Tells the port's watchers, and forgets them and what the port itself listened for. */
void watch_announce_close(struct port *port, const char *reason);

/* Likewise, but the port goes on listening: it is out of reach, and may come back. */
void watch_tell_watchers(struct port *port, const char *reason);

void watch_forget(struct port *port); /* its watchers, without telling them */

/* Sends `report` to the error listeners on a control port. The last report uses up their slots. */
void watch_announce_error(struct port *control, struct value report, bool is_last);
