/* Decides whether a message may reach a port, by its method and the port's interface.
 *
 * The sender checks the message if it can know the interface, so that the error reaches it. It cannot know
 * for a name on another node, or for a provided name that nobody holds. A message may also move to a port
 * with another interface, in a pool or in a live reload. So a message keeps the fingerprint of the interface
 * that it has passed, and the receiver checks it unless that is its own. No runtime checks anything. */
#pragma once

#include "daemon/actor/broker.h"

/* The method of a call that asks for the interface itself (describe.h). No user can name it. */
extern const struct identifier describe_method;

/* Whether the two checks below have anything to do. */
static inline bool message_needs_check(const struct message *message) {
    return __builtin_expect(message->trailer_size || relaxed_load(&message->port->interface), false);
}

/* How a message is sent. */
enum send_kind { SEND_POST, SEND_CALL, SEND_CALL_FOR_PARTS };

/* What a call needs to know of its check. This is zeroed if the interface is not known. */
struct passed_check {
    bool streams;
    bool has_normal_params;
    struct method_counts *counts; /* NULL if the message has been counted before */
};

/* For the sender's runner, before the message is offered. `*passed` starts zeroed. */
int method_check_sent(struct message *message, enum send_kind kind, struct passed_check *passed,
                      struct fault *fault);

/* For the receiver's runner, which has taken the message. Returns ISO_E_INVALID if its code must not see it.
 */
int method_check_taken(struct actor *receiver, struct message *message, struct fault *fault);

/* With no lock held: retains the interface that senders to the port are checked against, or gives NULL.
 * Returns false if that cannot be known before a receiver takes the message. */
bool port_find_interface(struct port *port, struct interface **out);
