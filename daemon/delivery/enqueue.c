#include "daemon/delivery/enqueue.h"

#include "daemon/dispatch/hub.h"

#include <inttypes.h>
#include <stdio.h>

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

void arrival_heed_crowding(struct actor *sender, const struct message *message) {
    struct actor *receiver = message->port->owner;
    struct broker *broker = receiver->broker;
    struct mailbox *mailbox = &receiver->mailbox;
    uint64_t size = broker->limits.mailbox_size;
    if (mailbox->used - message_cost(message) <= size / 4)
        mailbox->is_crowded = false;
    /* A topic keeps nothing. */
    if (mailbox->is_crowded || mailbox->used <= size / 4 * 3 ||
        (receiver->ops->is_hub && hub_of(receiver)->is_topic))
        return;
    mailbox->is_crowded = true;
    char user[24] = "";
    if (!receiver->ops->is_isolate && !receiver->ops->is_hub && !identity_is_remote(receiver->identity))
        snprintf(user, sizeof user, " of uid %" PRIu32, receiver->identity.uid);
    log_rate_limited(
        &broker->crowding_log,
        "the %s of %s%s is over three quarters full, with %zu bytes queued (mailbox_size is %" PRIu64
        "); the latest message is from %s",
        receiver->ops->is_hub ? "queue" : "mailbox", actor_title(receiver).text, user, mailbox->used, size,
        (sender ? actor_title(sender) : sender_title(broker, message->sender)).text);
}
