#include "daemon/delivery/enqueue.h"

#include "daemon/dispatch/hub.h"

#include <inttypes.h>
#include <stdio.h>

static struct handler_title sender_title(struct broker *broker, struct identity sender) {
    struct handler_title title = {"the daemon"};
    if (sender.handler && sender.pid == broker->identity.pid)
        snprintf(title.text, sizeof title.text, "isolate %" PRIu64, sender.handler);
    else if (identity_is_remote(sender))
        snprintf(title.text, sizeof title.text, "another machine");
    else if (sender.handler)
        snprintf(title.text, sizeof title.text, "client %" PRIu64 " (pid %" PRIu32 ")", sender.handler,
                 sender.pid);
    return title;
}

void arrival_heed_crowding(struct handler *sender, const struct message *message) {
    struct handler *receiver = message->port->owner;
    struct broker *broker = receiver->broker;
    struct mailbox *mailbox = &receiver->mailbox;
    uint64_t size = broker->limits.mailbox_size;
    if (mailbox->used - message_cost(message) <= size / 4)
        mailbox->is_crowded = false;
    /* A topic keeps nothing. */
    if (mailbox->is_crowded || mailbox->used <= size / 4 * 3 ||
        (receiver->type->is_hub && hub_of(receiver)->is_topic))
        return;
    mailbox->is_crowded = true;
    char user[24] = "";
    if (!receiver->type->is_isolate && !receiver->type->is_hub && !identity_is_remote(receiver->identity))
        snprintf(user, sizeof user, " of uid %" PRIu32, receiver->identity.uid);
    log_rate_limited(
        &broker->crowding_log,
        "the %s of %s%s is over three quarters full, with %zu bytes queued (mailbox_size is %" PRIu64
        "); the latest message is from %s",
        receiver->type->is_hub ? "queue" : "mailbox", handler_title(receiver).text, user, mailbox->used, size,
        (sender ? handler_title(sender) : sender_title(broker, message->sender)).text);
}
