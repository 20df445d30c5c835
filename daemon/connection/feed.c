#include "daemon/connection/feed.h"

#include "daemon/actor/broker.h"
#include "daemon/delivery/receive.h"

enum { MOST_ENTRIES = 2048 }; /* bounds the work of one turn */

/* A mailbox that is filling up takes the ordinary way, which warns of that. */
static bool can_add(const struct feed *feed, const struct actor *owner) {
    const struct mailbox *mailbox = &owner->mailbox;
    return feed_count(feed) < MOST_ENTRIES && mailbox->queued == feed_count(feed) &&
           list_is_empty(&mailbox->normal) && !mailbox->is_crowded &&
           mailbox->used < owner->broker->limits.mailbox_size / 2;
}

bool feed_add(struct feed *feed, struct port *port, struct message *shared) {
    struct actor *owner = port->owner;
    assert(lock_is_held(&owner->lock));
    if (!atomic_load_explicit(&feed->is_open, memory_order_acquire)) {
        relaxed_store(&feed->is_wanted, true);
        return false;
    }
    if (!can_add(feed, owner))
        return false;
    if (!buffer_reserve(&feed->entries, sizeof(struct feed_entry))) {
        buffer_truncate(&feed->entries, feed->entries.size);
        return false;
    }
    struct feed_entry *entry = feed_entries(feed) + feed_count(feed);
    *entry = (struct feed_entry){port, shared};
    __builtin_prefetch(entry + 1, 1); /* or the unlock after the next post may wait for that cache line */
    feed->entries.size += sizeof(struct feed_entry);
    port->queued++;
    owner->mailbox.queued++;
    mailbox_charge_message(&owner->mailbox, owner->account, shared);
    counter_add(COUNTER_REQUEUED, 1);
    owner->wake_pending = true; /* or a runner that is going idle could take later mail first */
    return true;
}

void feed_close(struct feed *feed, struct actor *owner) {
    lock_scope(&owner->lock);
    relaxed_store(&feed->is_open, false);
}

struct message *feed_copy(struct actor *owner, const struct message *shared, uint64_t to) {
    struct message *copy =
        message_copy(shared, shared->has_shared_payload ? message_shared_payload(shared) : NULL);
    if (copy) {
        message_copy_envelope(copy, shared);
        copy->to = to;
    } else if (message_is_counted(shared)) {
        registry_scope(owner->broker);
        relaxed_add(&owner->broker->dead_letters, 1);
        log_dead_letters(owner, 1, (struct loss){ISO_E_LIMIT, "the daemon had no memory to follow it", true});
    }
    return copy;
}

static void dequeue(struct feed_entry entry) {
    entry.port->queued--;
    entry.port->owner->mailbox.queued--;
}

static void move_to_mailbox(struct feed_entry entry) {
    struct actor *owner = entry.port->owner;
    struct message *copy = feed_copy(owner, entry.shared, entry.port->id);
    lock_acquire(&owner->lock);
    dequeue(entry);
    if (copy) {
        mailbox_refund_message(&owner->mailbox, owner->account, entry.shared);
        mailbox_push_front(&owner->mailbox, owner->account, copy, entry.port);
    } else {
        actor_refund_later(owner, entry.shared);
    }
    lock_release(&owner->lock);
    message_release_shared(entry.shared, 1);
}

void feed_clear(struct feed *feed, struct actor *owner, size_t taken) {
    assert(!relaxed_load(&feed->is_open));
    const struct feed_entry *entries = feed_entries(feed);
    for (size_t index = feed_count(feed); index > taken; index--)
        move_to_mailbox(entries[index - 1]);
    lock_acquire(&owner->lock);
    for (size_t index = 0; index < taken; index++) {
        dequeue(entries[index]);
        entries[index].port->received++;
        actor_refund_later(owner, entries[index].shared);
    }
    lock_release(&owner->lock);
    owner->has_progressed |= taken > 0;
    relaxed_store(&owner->received, relaxed_load(&owner->received) + taken);
    counter_add(COUNTER_DEQUEUED, feed_count(feed));
    buffer_deinit(&feed->entries);
}
