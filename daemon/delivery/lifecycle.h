/* The beginning and the end of actors and ports, and what becomes of their mail at the end.
 *
 * An actor ends in two steps. Any thread may *close* it. It is then gone as far as others can tell, even if
 * its runner is stuck in a user's code. Its runner then *destroys* it, which frees all that the runner
 * pointed to. */
#pragma once

#include "daemon/actor/broker.h"

/* Gives the actor an id, and one reference, which actor_destroy drops. It starts out as scheduled, so the
 * caller is its runner. */
void actor_init(struct actor *actor, struct broker *broker, const struct actor_ops *ops, uint32_t uid,
                uint32_t pid);

/* With the registry held, on any thread. The actor loses its names, its ports close, its unread messages go
 * back to their pools or become dead letters with `code` and `cause`, the calls that it has not answered end,
 * and its watchers are told `reason`. */
void actor_close(struct actor *actor, const char *reason, int code, const char *cause);

/* For the runner of a closed actor, with no lock held: frees its ports, mail and requests. The posts that it
 * has taken and not finished become dead letters. */
void actor_destroy(struct actor *actor);

/* For the owner's runner. `label` is UTF-8, or NULL. The pointer is valid until the runner closes the port or
 * destroys the owner, even if another thread closes the owner first. */
int port_open(struct actor *owner, const char *label, bool keep_alive, struct port **out,
              struct fault *fault);

/* With the registry held: opens the port of a proxy, or a control port. It does not count against the limit
 * `ports`. `id` is 0 for a random id, or else an id that no port has. */
int port_open_internal(struct actor *owner, uint64_t id, bool is_control, struct port **out,
                       struct fault *fault);

/* For the owner's runner. The port loses its names, its unread messages go back to their pools or become dead
 * letters, and its watchers are told. Its unanswered calls end too, unless the owner's calls outlive their
 * ports. */
void port_close(struct port *port);

/* For the owner's runner: finds one of its own open ports by id, or returns ISO_E_CLOSED or ISO_E_DENIED. */
int port_find_own(struct actor *owner, uint64_t id, struct port **out, struct fault *fault);

/* With the owner's lock held: moves the port's unread messages to `backlog`, and frees their room. */
void port_take_backlog(struct port *port, struct list *backlog);

/* With the actor's lock held: frees the room of a message that has left its mailbox unread. */
void actor_refund_unread(struct actor *actor, struct message *message);
