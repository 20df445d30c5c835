#include "daemon/delivery/notification.h"

#include "daemon/delivery/enqueue.h"
#include "daemon/dispatch/hub.h"

enum { SLOT_ROOM = 256 };

/* A slot is small. A larger response is held to the bound on replies, or one script's pings could take all of
 * the daemon's memory. */
static int check_room(struct actor *owner, size_t size, struct fault *fault) {
    if (size <= SLOT_ROOM)
        return 0;
    lock_scope(&owner->lock);
    if (owner->mailbox.used + owner->notification_bytes + size < 2 * owner->broker->limits.mailbox_size)
        return 0;
    return fault_set(fault, ISO_E_FULL,
                     "the response would fill the mailbox of %s to twice the limit mailbox_size; "
                     "one of up to %d bytes always fits",
                     actor_title(owner).text, SLOT_ROOM);
}

/* A notice is booked until it is in the mailbox. */
static void book(struct message *notice) {
    struct actor *owner = notice->port->owner;
    notice->context = message_cost(notice);
    owner->notification_bytes += notice->context;
    account_charge(owner->account, notice->context);
}

static void unbook(struct message *notice) {
    struct actor *owner = notice->port->owner;
    owner->notification_bytes -= notice->context;
    account_refund(owner->account, notice->context);
}

int notification_new(struct port *listener, struct value value, struct message **out, struct fault *fault) {
    struct broker *broker = listener->owner->broker;
    int error = check_message_size(broker, value, "response", fault);
    if (!error)
        error = check_room(listener->owner, value.size + value.shared_size, fault);
    if (!error)
        error = slot_reserve(listener->owner, fault);
    if (error)
        return error;
    struct message *notice = message_new(value, NULL, 0);
    if (!notice) {
        slot_release(listener->owner);
        return fault_no_memory(fault);
    }
    notice->port = port_retain(listener);
    notice->to = listener->id;
    notice->sender = broker->identity;
    notice->holds_slot = true;
    book(notice);
    *out = notice;
    return 0;
}

void notification_discard(struct message *notice) {
    struct actor *owner = notice->port->owner;
    unbook(notice);
    slot_release(owner);
    /* A stop hook may have been waiting for it. `stopping` is set under the registry too. */
    if (owner->stopping && !actor_is_closed(owner))
        actor_wake(owner);
    port_release(notice->port);
    message_free(notice);
}

void notification_deliver(struct message *notice) {
    struct port *port = notice->port;
    struct actor *owner = port->owner;
    lock_acquire(&owner->lock);
    /* A hub keeps no slot for it, so its queue needs another bound. */
    if (relaxed_load(&port->closed) ||
        (port->is_standing && owner->mailbox.used / 2 >= owner->broker->limits.mailbox_size)) {
        lock_release(&owner->lock);
        notification_discard(notice);
        return;
    }
    unbook(notice);
    if (port->is_standing) {
        /* The slot was the hub's, and cannot go on to a member. */
        notice->holds_slot = false;
        slot_release(owner);
        arrival_accept(owner, NULL, notice);
        hub_dispatch_and_unlock(hub_of(owner));
        port_release(port);
        return;
    }
    /* Its port may hold it back, and a stop hook has then nothing to wait for. */
    owner->wake_pending |= owner->stopping;
    arrival_accept(owner, NULL, notice);
    actor_schedule_and_unlock(owner, ALL_MAIL);
    port_release(port);
}

void notification_deliver_instead(struct message *notice, struct value value) {
    memcpy(notice->data, value.data, value.size);
    notice->size = (uint32_t)value.size;
    notification_deliver(notice);
}

struct value notification_placeholder(void) {
    static const uint8_t bin[NOTICE_PLACEHOLDER_SIZE] = {0xc4, NOTICE_PLACEHOLDER_SIZE - 2};
    return (struct value){bin, sizeof bin, 0};
}
