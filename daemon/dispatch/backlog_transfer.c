#include "daemon/dispatch/backlog_transfer.h"

#include "daemon/delivery/receive.h"
#include "daemon/delivery/request.h"
#include "daemon/dispatch/member.h"

#include <stdlib.h>

/* Several old ports may have copies of one post. So a new port takes the posts to each name from only one old
 * port, and an assignment records which. */
struct assignment {
    struct table_entry entry;
    const struct message *first; /* it has the name and the old port */
    struct port *port;
};

struct sorter {
    struct name_transfer *transfer;
    struct actor *successor;
    struct table assignments; /* by the hash of the name */
    const struct message *message;
    uint64_t hash; /* of that message's name */
};

/* The assignment for the message's name that leads to `port`, or from the message's own port if that is NULL.
 */
static struct assignment *find_assignment(struct sorter *sorter, const struct port *port) {
    const struct message *message = sorter->message;
    table_for_each_match (assignment, &sorter->assignments, sorter->hash, struct assignment, entry)
        if ((port ? assignment->port == port : assignment->first->port == message->port) &&
            assignment->first->name_size == message->name_size &&
            memcmp(message_name(assignment->first), message_name(message), message->name_size) == 0)
            return assignment;
    return NULL;
}

/* How a new port has come to subscribe to the message's name. A later value outweighs an earlier one. */
enum relation {
    NOT_SUBSCRIBED,
    NEWLY_SUBSCRIBED,
    FOLLOWS_OTHER_PORT, /* that old port has had its own copy */
    FOLLOWS_THIS_PORT,
};

static enum relation relation_of(struct sorter *sorter, struct port *port) {
    const struct message *message = sorter->message;
    enum relation most = NOT_SUBSCRIBED;
    list_for_each (member, &port->memberships, struct member, membership.port_link) {
        if (!member_subscribes_to(member, message_name(message), message->name_size))
            continue;
        const struct name_claim *claim = name_claim_find(sorter->transfer, member->hub->name, port->id);
        enum relation relation = !claim || !claim->old_port         ? NEWLY_SUBSCRIBED
                                 : claim->old_port == message->port ? FOLLOWS_THIS_PORT
                                                                    : FOLLOWS_OTHER_PORT;
        most = relation > most ? relation : most;
    }
    return most;
}

/* The first loop only saves time, for an isolate with thousands of subscriptions to plain names. */
static struct port *choose_subscriber(struct sorter *sorter, const struct name *name) {
    table_for_each_match (claim, &sorter->transfer->claims, sorter->hash, struct name_claim, entry)
        if (claim->name == name && claim->old_port == sorter->message->port &&
            !find_assignment(sorter, claim->port))
            return claim->port;
    struct port *newcomer = NULL;
    list_for_each (port, &sorter->successor->ports, struct port, owner_link) {
        enum relation relation = relation_of(sorter, port);
        if (relation == FOLLOWS_THIS_PORT && !find_assignment(sorter, port))
            return port;
        if (relation == NEWLY_SUBSCRIBED && !newcomer && !find_assignment(sorter, port))
            newcomer = port;
    }
    return newcomer;
}

/* Without memory for an assignment, the worst that can happen is that a port gets two copies of a post. */
static struct port *assign_post(struct sorter *sorter, const struct name *name) {
    struct assignment *assignment = find_assignment(sorter, NULL);
    if (assignment)
        return assignment->port;
    struct port *port = choose_subscriber(sorter, name);
    if ((assignment = malloc(sizeof *assignment))) {
        *assignment = (struct assignment){.first = sorter->message, .port = port};
        table_add(&sorter->assignments, &assignment->entry, sorter->hash);
    }
    return port;
}

/* The successor's port that has claimed the name that the message was sent to, or that subscribes to it.
 * Returns NULL if there is none. A job goes by its queue's name, which its call has, since a captured one was
 * sent to another. */
static struct port *find_new_port(struct sorter *sorter, const struct message *message) {
    struct name_table *names = &sorter->successor->broker->names;
    if (!message->name_size)
        return NULL;
    struct name *name = message->is_job ? name_find(names, message->call->name, message->call->name_size)
                                        : name_find(names, message_name(message), message->name_size);
    const struct port *holder = name ? relaxed_load(&name->port) : NULL;
    const struct name_claim *claim = holder ? name_claim_find(sorter->transfer, name, 0) : NULL;
    if (claim && !actor_is_topic(holder->owner))
        return claim->port;
    if (message->is_call || message->membership || holder == message->port) /* so it was not published */
        return NULL;
    sorter->message = message;
    sorter->hash = name_hash(names, message_name(message), message->name_size);
    return assign_post(sorter, name);
}

static void free_assignment(struct table_entry *entry) {
    free(container_of(entry, struct assignment, entry));
}

void backlog_transfer(struct name_transfer *transfer, struct actor *successor, struct list *backlog) {
    struct sorter sorter = {.transfer = transfer, .successor = successor};
    DEFINE_LIST(moved);
    DEFINE_LIST(superseded);
    list_for_each (message, backlog, struct message, mail.link) {
        struct port *port = find_new_port(&sorter, message);
        message->context = (uintptr_t)port;
        if (port)
            list_move(message->is_retained ? &superseded : &moved, &message->mail.link);
    }
    table_clear(&sorter.assignments, free_assignment);
    list_for_each (message, &superseded, struct message, mail.link) {
        count_unread_value(message);
        message_free(message);
    }
    lock_scope(&successor->lock);
    list_for_each_reverse (message, &moved, struct message, mail.link) {
        list_remove(&message->mail.link);
        mailbox_push_front(&successor->mailbox, successor->account, message, pointer_of(message->context));
    }
}
