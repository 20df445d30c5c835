#include "daemon/delivery/notification.h"

#include "daemon/delivery/descriptors.h"
#include "daemon/delivery/send.h"

enum { SLOT_ROOM = 256 };

/* A slot covers only a small value. A larger one must fit as a reply would, or the pings of one script could
 * take all of the daemon's memory. */
static int check_size(struct actor *listener, size_t size, struct fault *fault) {
    lock_scope(&listener->lock);
    if (size <= SLOT_ROOM || fits_mailbox(listener, ADMISSION_OVERFLOW, listener->notification_bytes + size))
        return 0;
    return fault_set(fault, ISO_E_FULL,
                     "the response would fill the mailbox of %s to twice the limit mailbox_size; "
                     "one of up to %d bytes always fits",
                     actor_title(listener).text, SLOT_ROOM);
}

int notification_new(struct port *listener, struct value value, struct message **out, struct fault *fault) {
    struct actor *owner = listener->owner;
    assert(registry_is_held(owner->broker));
    int error = check_message_size(owner->broker, value, "response", fault);
    if (error || (error = check_descriptors(owner, value, "response", fault)) ||
        (error = check_size(owner, value.size + value.referenced_size, fault)) ||
        (error = slot_reserve(owner, fault)))
        return error;
    struct message *notification = *out = message_new(value, NULL, 0);
    if (!notification) {
        slot_release(owner);
        return fault_no_memory(fault);
    }
    notification->port = port_retain(listener);
    notification->to = listener->id;
    notification->sender = owner->broker->identity;
    notification->holds_slot = true;
    notification->context =
        message_cost(notification); /* the listener pays this until it is in the mailbox */
    owner->notification_bytes += notification->context;
    account_charge(owner->account, notification->context);
    return 0;
}

static void refund(struct message *notification) {
    struct actor *owner = notification->port->owner;
    assert(registry_is_held(owner->broker));
    owner->notification_bytes -= notification->context;
    account_refund(owner->account, notification->context);
}

void notification_discard(struct message *notification) {
    struct actor *owner = notification->port->owner;
    refund(notification);
    slot_release(owner);
    if (actor_state(owner) == ACTOR_REFUSING) /* it is stopping, and may have been waiting only for this */
        actor_wake(owner);
    port_release(notification->port);
    message_free(notification);
}

void notification_deliver(struct message *notification) {
    struct port *port = notification->port;
    struct actor *owner = port->owner;
    /* A proxy's slot cannot go with the message to a member. So it ends here, and the queue needs another
     * bound. */
    bool keeps_slot = !owner->ops->is_proxy;
    lock_acquire(&owner->lock);
    if (relaxed_load(&port->closed) ||
        !fits_mailbox(owner, keeps_slot ? ADMISSION_RESERVED : ADMISSION_OVERFLOW, 0)) {
        lock_release(&owner->lock);
        notification_discard(notification);
        return;
    }
    refund(notification);
    notification->holds_slot = keeps_slot;
    if (!keeps_slot)
        slot_release(owner);
    /* An actor that is stopping must see that nothing more is to come, even if the port is on hold. */
    owner->wake_pending |= actor_state(owner) == ACTOR_REFUSING;
    enqueue_new(NULL, notification);
    notify_and_unlock(owner);
    port_release(port);
}

void notification_deliver_instead(struct message *notification, struct value value) {
    if (value.size <= notification->size) {
        memcpy(notification->data, value.data, value.size);
        notification->size = value.size;
        notification_deliver(notification);
        return;
    }
    struct message *larger = message_new(value, NULL, 0);
    if (!larger) {
        notification_discard(notification);
        return;
    }
    larger->port = notification->port; /* it takes over the reference, the slot and the charge */
    larger->to = notification->to;
    larger->sender = notification->sender;
    larger->holds_slot = true;
    larger->context = notification->context;
    message_free(notification);
    notification_deliver(larger);
}

struct value notification_placeholder(void) {
    static const uint8_t bin[NOTIFICATION_PLACEHOLDER_SIZE] = {0xc4, NOTIFICATION_PLACEHOLDER_SIZE - 2};
    return (struct value){bin, sizeof bin, 0};
}
