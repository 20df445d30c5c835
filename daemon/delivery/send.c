#include "daemon/delivery/send.h"

#include "daemon/delivery/enqueue.h"
#include "daemon/dispatch/member.h"

#include <inttypes.h>
#include <stdio.h>

/* What a mailbox says to a message, if not "accepted". */
enum verdict {
    VERDICT_ACCEPTED,
    VERDICT_NO_ROOM,
    VERDICT_JAMMED,
    VERDICT_CLOSED,
    VERDICT_STOPPING,
    VERDICT_OVER_SHARE
};

/* A message on its way, with its time limits worked out. */
struct attempt {
    struct actor *sender;
    struct message *message;
    enum if_full room;
    int64_t timeout_ms;
    bool has_own_timeout, is_optional;
    bool is_to_name; /* the sender gave a name. A message to a hub's id carries the hub's name too */
    uint64_t began;  /* 0 until the clock has been read */
};

void post_forget_recent(struct actor *sender) {
    if (sender->recent_port)
        port_release(sender->recent_port);
    if (sender->recent_name)
        name_release(sender->recent_name);
    sender->recent_port = NULL;
    sender->recent_name = NULL;
}

/* Whether the cached port is still the one that `to` leads to. A closed port's id can be in use again, since
 * a route to a remote port is made anew when its node returns. */
static bool is_recent(const struct actor *sender, const struct address *to) {
    struct port *port = sender->recent_port;
    struct name *name = sender->recent_name;
    if (!to->name)
        return port && port->id == to->port && !relaxed_load(&port->closed);
    return name && relaxed_load(&name->port) == port && name->size == to->name_size &&
           memcmp(name->text, to->name, name->size) == 0;
}

static __attribute__((noinline)) int look_up(struct actor *sender, const struct address *to,
                                             struct fault *fault) {
    post_forget_recent(sender);
    if (to->name) {
        sender->recent_name =
            name_acquire(&sender->broker->names, to->name, to->name_size, &sender->recent_port);
        return sender->recent_name ? 0
                                   : name_acquire_abroad(sender->broker, to->name, to->name_size,
                                                         &sender->recent_name, &sender->recent_port, fault);
    }
    sender->recent_port = port_map_acquire(&sender->broker->ports, to->port);
    if (!sender->recent_port)
        return port_not_open(to->port, fault);
    if (!sender->recent_port->is_control)
        return 0;
    post_forget_recent(sender);
    return fault_set(fault, ISO_E_INVALID, "port %" PRIu64 " controls an isolate, and takes no messages",
                     to->port);
}

/* Leaves the port in sender->recent_port. */
static int resolve(struct actor *sender, const struct address *to, struct fault *fault) {
    return is_recent(sender, to) ? 0 : look_up(sender, to, fault);
}

static bool is_topic(const struct port *port) {
    return port->is_standing && hub_of(port->owner)->is_topic;
}

int check_message_size(struct broker *broker, struct value value, const char *noun, struct fault *fault) {
    uint64_t size = (uint64_t)value.size + value.shared_size;
    if (size > broker->limits.message_size)
        return fault_set(fault, ISO_E_TOO_LARGE,
                         "the %s is %" PRIu64 " bytes, past the limit message_size (%" PRIu64 " bytes)", noun,
                         size, broker->limits.message_size);
    return account_has_room(&broker->account, size) ? 0 : account_refuse(&broker->account, fault);
}

/* While a route asks whether its name is there, a post waits for the answer, so that it can be refused. What
 * cannot wait, or has an ending of its own, goes ahead, unless that would pass its sender's earlier ones. */
static __attribute__((cold)) enum verdict judge_unconfirmed(const struct attempt *attempt, bool has_room) {
    bool needs_answer = attempt->room == IF_FULL_WAIT && attempt->timeout_ms && !attempt->message->is_call;
    bool would_pass = attempt->sender && attempt->sender->set_aside &&
                      !list_is_empty(&attempt->message->port->owner->mailbox.blocked);
    return has_room && !needs_answer && !would_pass ? VERDICT_ACCEPTED : VERDICT_NO_ROOM;
}

/* With the receiver's lock held. The sender is looked at here too, so that nothing from an isolate that was
 * killed lands behind the news of its death. */
static enum verdict judge(const struct attempt *attempt) {
    const struct port *port = attempt->message->port;
    struct actor *receiver = port->owner;
    const struct mailbox *mailbox = &receiver->mailbox;
    size_t cost = message_cost(attempt->message);
    uint64_t needed = (uint64_t)mailbox->used + cost, size = receiver->broker->limits.mailbox_size;
    if (relaxed_load(&port->closed) || actor_is_closed(receiver) ||
        (attempt->sender && actor_is_closed(attempt->sender)))
        return VERDICT_CLOSED;
    if (receiver->stopping)
        return port->is_standing && hub_of(receiver)->is_unconfirmed
                   ? judge_unconfirmed(attempt, needed <= size)
                   : VERDICT_STOPPING;
    if (account_is_quota(receiver->account) && !account_has_room(receiver->account, cost))
        return VERDICT_OVER_SHARE;
    if (attempt->room == IF_FULL_OVERFLOW)
        return needed / 2 < size ? VERDICT_ACCEPTED : VERDICT_NO_ROOM;
    if (mailbox->fail_fast && !attempt->has_own_timeout)
        return VERDICT_JAMMED;
    if (port->is_standing && attempt->room == IF_FULL_WAIT && attempt->timeout_ms &&
        !room_takes(room_for_waiters(receiver), cost))
        return VERDICT_NO_ROOM;
    return needed <= size && list_is_empty(&mailbox->blocked) ? VERDICT_ACCEPTED : VERDICT_NO_ROOM;
}

/* Queues the message if it can; if there is no room and `blocked` is given, lines that up instead. */
static enum verdict offer(const struct attempt *attempt, struct blocked_send *blocked) {
    struct actor *receiver = attempt->message->port->owner;
    lock_acquire(&receiver->lock);
    enum verdict verdict = judge(attempt);
    if (verdict == VERDICT_ACCEPTED) {
        arrival_accept(receiver, attempt->sender, attempt->message);
        if (receiver->ops->is_hub)
            hub_dispatch_and_unlock(hub_of(receiver));
        else
            actor_schedule_and_unlock(receiver, ALL_MAIL);
        return verdict;
    }
    if (verdict == VERDICT_NO_ROOM && blocked) {
        admission_line_up(blocked);
        if (blocked->sender->ops->is_isolate)
            relaxed_store(&blocked->sender->blocked_on, receiver);
    }
    lock_release(&receiver->lock);
    return verdict;
}

static int refuse(const struct port *port, enum verdict verdict, const char *detail, struct fault *fault) {
    if (verdict == VERDICT_CLOSED)
        return actor_is_route(port->owner) ? hub_refuse(hub_of(port->owner), fault)
                                           : port_not_open(port->id, fault);
    if (verdict == VERDICT_STOPPING && port->is_standing)
        return hub_refuse(hub_of(port->owner), fault);
    if (verdict == VERDICT_STOPPING)
        return fault_set(fault, ISO_E_CLOSED, "%s is stopping, and takes no new messages",
                         actor_title(port->owner).text);
    if (verdict == VERDICT_OVER_SHARE)
        return fault_set(fault, ISO_E_LIMIT,
                         "%s has no room within the limit user_memory (%" PRIu64 " bytes)",
                         actor_title(port->owner).text, port->owner->broker->limits.user_memory);
    if (verdict == VERDICT_JAMMED)
        detail = ", and has refused a sender after send_timeout; it takes more when it is half empty";
    admission_explain_full(port->owner, detail, fault);
    return ISO_E_FULL;
}

/* With the registry held, which keeps every actor in the chain from being freed. */
static bool waits_for(struct actor *waiter, const struct actor *target) {
    /* A change of members can close a cycle that no send did, so only so many hubs are followed. */
    for (unsigned hubs = 0; waiter && waiter != target && hubs < 64;) {
        hubs += waiter->ops->is_hub;
        waiter = waiter->ops->is_hub ? hub_only_receiver(hub_of(waiter)) : relaxed_load(&waiter->blocked_on);
    }
    return waiter == target;
}

/* With the registry held. A pipeline backs up from its end, and no stage should walk all that is ahead of it
 * while nobody waits behind. */
static bool would_close_cycle(struct actor *sender, struct actor *receiver) {
    lock_acquire(&sender->lock);
    bool may_be_awaited = sender->membership_count || !list_is_empty(&sender->mailbox.blocked);
    lock_release(&sender->lock);
    return may_be_awaited ? waits_for(receiver, sender) : receiver == sender;
}

static __attribute__((noinline)) int wait_for_room(const struct attempt *attempt,
                                                   struct blocked_send **waiting, struct fault *fault) {
    struct actor *sender = attempt->sender;
    struct port *port = attempt->message->port;
    uint64_t began = attempt->began ? attempt->began : clock_now();
    struct blocked_send *blocked =
        admission_new(sender, attempt->message, deadline_after(began, attempt->timeout_ms));
    if (!blocked)
        return fault_no_memory(fault);
    blocked->has_own_timeout = attempt->has_own_timeout;
    blocked->is_optional = attempt->is_optional;

    /* A client goes on reading while it waits, so only isolates can deadlock. */
    bool is_isolate = sender->ops->is_isolate;
    if (is_isolate)
        lock_acquire(&sender->broker->registry);
    bool closes_cycle = is_isolate && would_close_cycle(sender, port->owner);
    enum verdict verdict = offer(attempt, closes_cycle ? NULL : blocked);
    if (is_isolate)
        lock_release(&sender->broker->registry);

    if (verdict == VERDICT_NO_ROOM && !closes_cycle) {
        sender->set_aside++;
        *waiting = blocked;
        return 0;
    }
    blocked_send_free(blocked);
    if (verdict == VERDICT_ACCEPTED)
        return 0;
    return refuse(port, verdict,
                  port->owner == sender ? ", and an isolate cannot wait for itself"
                                        : ", and waiting for it would close a cycle of waits",
                  fault);
}

static int deliver_once(const struct attempt *attempt, struct blocked_send **waiting, struct fault *fault) {
    struct port *port = attempt->message->port;
    enum verdict verdict = offer(attempt, NULL);
    if (verdict == VERDICT_ACCEPTED)
        return 0;
    size_t cost = message_cost(attempt->message);
    uint64_t size = port->owner->broker->limits.mailbox_size;
    if (verdict == VERDICT_NO_ROOM && cost > size)
        return fault_set(fault, ISO_E_TOO_LARGE,
                         "the message takes %zu bytes, more than the limit mailbox_size (%" PRIu64 " bytes)",
                         cost, size);
    if (verdict != VERDICT_NO_ROOM || attempt->room != IF_FULL_WAIT || attempt->timeout_ms == 0)
        return refuse(port, verdict, "", fault);
    return wait_for_room(attempt, waiting, fault);
}

static void address(struct message *message, struct port *port) {
    message->port = port;
    message->to = port->id;
}

/* Readdresses a message whose name has moved to another port during the send, as a reload makes it do. A
 * message that was sent to a port's id is for that port alone. */
static __attribute__((cold)) bool follow_name(const struct attempt *attempt) {
    struct actor *sender = attempt->sender;
    struct message *message = attempt->message;
    struct address to = {.name = message_name(message), .name_size = message->name_size};
    struct fault fault;
    if (!attempt->is_to_name || is_recent(sender, &to) || resolve(sender, &to, &fault) ||
        (message->is_call && is_topic(sender->recent_port)))
        return false;
    address(message, sender->recent_port);
    return true;
}

/* On an error the message is still the caller's. */
static int deliver(const struct attempt *attempt, struct blocked_send **waiting, struct fault *fault) {
    int error;
    do
        error = deliver_once(attempt, waiting, fault);
    while (error == ISO_E_CLOSED && follow_name(attempt));
    if (!error)
        single_writer_increment(&attempt->sender->sent);
    return error;
}

static inline __attribute__((always_inline)) int prepare(struct actor *sender, const struct send *send,
                                                         struct attempt *attempt, struct fault *fault) {
    int error = check_message_size(sender->broker, send->value, "message", fault);
    if (!error && account_is_quota(sender->account))
        error = account_check(sender->account, sizeof(struct message) + send->value.size, fault);
    if (!error)
        error = resolve(sender, &send->to, fault);
    if (error)
        return error;
    /* A hub's id stands for its name, and the member is told that name either way. */
    struct port *port = sender->recent_port;
    const struct name *name = port->is_standing ? hub_of(port->owner)->name
                              : send->to.name   ? sender->recent_name
                                                : NULL;
    struct message *message = message_new(send->value, name ? name->text : NULL, name ? name->size : 0);
    if (!message)
        return fault_no_memory(fault);
    if (account_is_quota(sender->account))
        message_charge_to(message, sender->account);
    address(message, port);
    message->sender = sender->identity;
    message->bounce = send->bounce;
    message->is_relayed = send->is_relayed;
    if (is_traced(sender->broker))
        observe_send(sender, message);
    bool has_own_timeout = send->timeout_ms != TIMEOUT_DEFAULT;
    *attempt = (struct attempt){.sender = sender,
                                .message = message,
                                .room = send->if_full,
                                .timeout_ms = has_own_timeout ? send->timeout_ms
                                                              : (int64_t)sender->broker->limits.send_timeout,
                                .has_own_timeout = has_own_timeout,
                                .is_optional = send->optional && send->to.name,
                                .is_to_name = send->to.name != NULL};
    return 0;
}

/* For the log alone: a sender is not told whose the receiver is. */
struct backlog_note {
    char text[80];
};

static struct backlog_note describe_backlog(struct actor *receiver) {
    struct backlog_note note;
    char user[24] = "";
    if (!receiver->ops->is_hub && !identity_is_remote(receiver->identity))
        snprintf(user, sizeof user, ", of uid %" PRIu32 ",", receiver->identity.uid);
    lock_scope(&receiver->lock);
    snprintf(note.text, sizeof note.text, "; the receiver%s has %zu bytes queued", user,
             receiver->mailbox.used);
    return note;
}

static void count_refusal(struct actor *sender, const struct refused *refused, const struct fault *fault) {
    struct broker *broker = sender->broker;
    observe_refusal(broker, sender, refused, fault);
    /* A wrong address is the sender's own affair; a lack of room is the operator's. */
    if (fault->code != ISO_E_FULL && fault->code != ISO_E_LIMIT)
        return;
    struct backlog_note note = {""};
    if (fault->code == ISO_E_FULL && refused && refused->receiver)
        note = describe_backlog(refused->receiver);
    log_rate_limited(&broker->refusal_log, "refused a message from %s: %s: %s%s", actor_title(sender).text,
                     error_name(fault->code), fault->text, note.text);
}

/* Frees the message, if it got so far as to be one. */
static __attribute__((cold)) void give_up(struct actor *sender, const struct send *send,
                                          struct message *message, bool is_call, const struct fault *fault) {
    struct refused refused = {.to = send->to, .value = send->value, .is_call = is_call};
    if (message) {
        refused.mark = message->mail.mark;
        refused.receiver = sender->recent_port ? sender->recent_port->owner : NULL;
    }
    count_refusal(sender, &refused, fault);
    message_free(message);
}

int send_post(struct actor *sender, const struct send *send, struct blocked_send **waiting,
              struct fault *fault) {
    struct attempt attempt = {0};
    *waiting = NULL;
    int error = prepare(sender, send, &attempt, fault);
    if (!error)
        error = deliver(&attempt, waiting, fault);
    if (!error)
        return 0;
    value_notify_attachments(send->value, ATTACHMENT_REFUSED);
    if (send->optional && send->to.name && post_finds_nobody(error)) {
        message_free(attempt.message);
        return 0;
    }
    give_up(sender, send, attempt.message, false, fault);
    return error;
}

static int deliver_call(struct attempt *attempt, struct request *call, struct blocked_send **waiting,
                        struct fault *fault) {
    int64_t call_timeout = (int64_t)attempt->sender->broker->limits.call_timeout;
    call->port = attempt->message->to;
    call->timeout_ms = attempt->has_own_timeout ? attempt->timeout_ms : call_timeout;
    if (!attempt->has_own_timeout && attempt->timeout_ms > call_timeout)
        attempt->timeout_ms = call_timeout;
    call->mail.mark = attempt->message->mail.mark;
    call->began = clock_coarse();
    attempt->began = clock_now();
    request_begin(call, deadline_after(attempt->began, call->timeout_ms));
    attempt->message->call = request_retain(call);
    attempt->message->is_call = true;
    int error = deliver(attempt, waiting, fault);
    if (error) {
        relaxed_add(&call->references, -1U); /* the message's; the owner's goes next */
        request_finish(call);
    }
    return error;
}

int send_call(struct actor *sender, const struct send *send, struct request **call,
              struct blocked_send **waiting, struct fault *fault) {
    struct attempt attempt = {0};
    *waiting = NULL;
    int error = prepare(sender, send, &attempt, fault);
    if (!error && is_topic(attempt.message->port))
        error = fault_set(fault, ISO_E_INVALID, "%s is a topic, which takes posts and no calls",
                          actor_title(attempt.message->port->owner).text);
    if (!error)
        error = request_new(sender, REQUEST_CALL, message_name(attempt.message), attempt.message->name_size,
                            call, fault);
    if (!error)
        error = deliver_call(&attempt, *call, waiting, fault);
    if (!error)
        return 0;
    *call = NULL;
    value_notify_attachments(send->value, ATTACHMENT_REFUSED);
    give_up(sender, send, attempt.message, true, fault);
    return error;
}

int send_from_daemon(struct broker *broker, struct identity sender, uint64_t port_id, struct value value,
                     enum if_full room) {
    struct fault fault;
    struct port *port = port_map_acquire(&broker->ports, port_id);
    if (!port)
        return ISO_E_CLOSED;
    const struct name *name = port->is_standing ? hub_of(port->owner)->name : NULL;
    struct attempt attempt = {.message = message_new(value, name ? name->text : NULL, name ? name->size : 0),
                              .room = room,
                              .has_own_timeout = true};
    int error = ISO_E_LIMIT;
    if (attempt.message) {
        address(attempt.message, port);
        attempt.message->sender = sender;
        enum verdict verdict = offer(&attempt, NULL);
        error = verdict == VERDICT_ACCEPTED ? 0 : refuse(port, verdict, "", &fault);
    }
    if (error)
        message_free(attempt.message);
    port_release(port);
    return error;
}

void post_count_unsent_notice(struct broker *broker, uint64_t port_id, int error, const char *what) {
    struct fault fault;
    fault_format(&fault, error, "port %" PRIu64 " could not take %s", port_id, what);
    observe_refusal(broker, NULL, &(struct refused){.to.port = port_id}, &fault);
}

void record_refusal(struct actor *sender, const struct fault *fault) {
    count_refusal(sender, NULL, fault);
}

void post_refuse(struct actor *sender, struct actor *receiver, const struct message *message,
                 const struct fault *fault) {
    struct refused refused = {{message->to, message_name(message), message->name_size},
                              receiver,
                              message_value(message),
                              message->mail.mark,
                              message->is_call};
    count_refusal(sender, &refused, fault);
}
