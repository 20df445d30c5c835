#include "daemon/delivery/admission.h"

#include <inttypes.h>
#include <stdio.h>

int explain_refusal(const struct port *port, struct fault *fault) {
    struct actor *owner = port->owner;
    assert(lock_is_held(&owner->lock));
    if (owner->ops->explain_refusal)
        return owner->ops->explain_refusal(port, fault);
    if (relaxed_load(&port->closed) || actor_is_closed(owner))
        return port_not_open(port->id, fault);
    return fault_set(fault, ISO_E_CLOSED, "%s is stopping, and takes no new messages",
                     actor_title(owner).text);
}

int explain_over_quota(const struct actor *receiver, struct fault *fault) {
    return fault_set(fault, ISO_E_LIMIT, "%s has no room within the limit user_memory (%" PRIu64 " bytes)",
                     actor_title(receiver).text, receiver->broker->limits.user_memory);
}

int explain_full(const struct actor *receiver, const char *detail, struct fault *fault) {
    return fault_set(fault, ISO_E_FULL, "the mailbox of %s is full (limit mailbox_size, %" PRIu64 " bytes)%s",
                     actor_title(receiver).text, receiver->broker->limits.mailbox_size, detail);
}

int check_fits_any_mailbox(struct broker *broker, const struct message *message, struct fault *fault) {
    uint64_t limit = broker->limits.mailbox_size;
    if (message_cost(message) <= limit)
        return 0;
    return fault_set(fault, ISO_E_TOO_LARGE,
                     "the message takes %zu bytes, more than the limit mailbox_size (%" PRIu64 " bytes)",
                     message_cost(message), limit);
}

int check_refusing(struct port *port, struct fault *fault) {
    lock_scope(&port->owner->lock);
    return actor_state(port->owner) == ACTOR_REFUSING ? explain_refusal(port, fault) : 0;
}

/* Describes a sender of which only the identity is at hand. */
static struct actor_title sender_title(struct broker *broker, struct identity sender) {
    struct actor_title title = {"the daemon"};
    if (sender.id && sender.pid == broker->identity.pid)
        snprintf(title.text, sizeof title.text, "isolate %" PRIu64, sender.id);
    else if (identity_is_remote(sender))
        snprintf(title.text, sizeof title.text, "another machine");
    else if (sender.id)
        snprintf(title.text, sizeof title.text, "client %" PRIu64 " (pid %" PRIu32 ")", sender.id,
                 sender.pid);
    return title;
}

/* The warning comes at three quarters, and again only after the mailbox has drained to one quarter. */
void warn_if_crowded(struct actor *sender, const struct message *message) {
    struct actor *receiver = message->port->owner;
    struct broker *broker = receiver->broker;
    struct mailbox *mailbox = &receiver->mailbox;
    uint64_t limit = broker->limits.mailbox_size;
    if (mailbox->used - message_cost(message) <= limit / 4)
        mailbox->is_crowded = false;
    if (mailbox->is_crowded || mailbox->used <= limit / 4 * 3 || receiver->ops->has_no_backlog)
        return;
    mailbox->is_crowded = true;
    char user[24] = "";
    if (receiver->ops->is_process)
        snprintf(user, sizeof user, " of uid %" PRIu32, receiver->identity.uid);
    log_rate_limited(
        &broker->crowding_log,
        "the %s of %s%s is over three quarters full, with %zu bytes queued (mailbox_size is %" PRIu64
        "); the latest message is from %s",
        receiver->ops->is_proxy ? "queue" : "mailbox", actor_title(receiver).text, user, mailbox->used, limit,
        (sender ? actor_title(sender) : sender_title(broker, message->sender)).text);
}
