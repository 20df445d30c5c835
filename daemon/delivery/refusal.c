#include "daemon/delivery/refusal.h"

#include <inttypes.h>
#include <stdio.h>

static void count(struct broker *broker, struct actor *sender, const struct refused *refused,
                  const struct fault *fault) {
    relaxed_add(&broker->refused, 1);
    relaxed_add(&broker->refusals[-fault->code], 1);
    broker->observer->on_refusal(broker, sender, refused, fault);
}

/* This is for the log only, since a sender is not told which user the receiver belongs to. */
static void describe_backlog(struct actor *receiver, char *text, size_t size) {
    char user[24] = "";
    if (!receiver->ops->is_proxy && !identity_is_remote(receiver->identity))
        snprintf(user, sizeof user, ", of uid %" PRIu32 ",", receiver->identity.uid);
    lock_scope(&receiver->lock);
    snprintf(text, size, "; the receiver%s has %zu bytes queued", user, receiver->mailbox.used);
}

void record_refusal(struct actor *sender, const struct refused *refused, const struct fault *fault) {
    count(sender->broker, sender, refused, fault);
    /* A wrong address concerns only the sender, but the operator should hear of a lack of room. */
    if (fault->code != ISO_E_FULL && fault->code != ISO_E_LIMIT && !broker_is_stopping(sender->broker))
        return;
    char backlog[80] = "";
    if (fault->code == ISO_E_FULL && refused->receiver && !refused->receiver->ops->has_no_backlog)
        describe_backlog(refused->receiver, backlog, sizeof backlog);
    log_rate_limited(&sender->broker->refusal_log, "refused a message from %s: %s: %s%s",
                     actor_title(sender).text, error_name(fault->code), fault->text, backlog);
}

int refuse_new_work(struct fault *fault) {
    return fault_set(fault, ISO_E_CLOSED,
                     "the daemon is stopping, and takes no new work; try again once it has restarted");
}

int explain_stop_at_refusal(struct fault *fault) {
    return fault_set(fault, ISO_E_CLOSED,
                     "an earlier post was not accepted, and this client stops at a refusal");
}

void record_unsent(struct broker *broker, uint64_t port_id, int error, const char *what) {
    struct fault fault;
    fault_format(&fault, error, "port %" PRIu64 " could not take %s", port_id, what);
    count(broker, NULL, &(struct refused){.port = port_id}, &fault);
}
