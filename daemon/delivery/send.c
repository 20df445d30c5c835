#include "daemon/delivery/send.h"

#include "daemon/delivery/descriptors.h"
#include "daemon/delivery/method.h"
#include "daemon/delivery/refusal.h"

#include <inttypes.h>

enum { MOST_PROXIES_FOLLOWED = 64 };

static inline int check_size_limit(struct broker *broker, struct value value, const char *noun,
                                   struct fault *fault) {
    uint64_t size = (uint64_t)value.size + value.referenced_size;
    if (size > broker->limits.message_size)
        return fault_set(fault, ISO_E_TOO_LARGE,
                         "the %s is %" PRIu64 " bytes, past the limit message_size (%" PRIu64 " bytes)", noun,
                         size, broker->limits.message_size);
    return 0;
}

int check_message_size(struct broker *broker, struct value value, const char *noun, struct fault *fault) {
    int error = check_size_limit(broker, value, noun, fault);
    return error ? error : account_check(&broker->account, (size_t)value.size + value.referenced_size, fault);
}

static __attribute__((cold, noinline)) int check_memory_past_limit(struct actor *receiver, size_t size,
                                                                   struct fault *fault) {
    lock_acquire(&receiver->lock);
    size_t backlog = receiver->mailbox.used + receiver->mailbox.wait_queue_bytes;
    lock_release(&receiver->lock);
    const struct account *full = account_find_full_for_message(receiver->account, backlog, size);
    return full ? account_refuse(full, fault) : 0;
}

/* Past the limit `memory`, a message counts as growth of its receiver. */
static inline int check_memory(struct broker *broker, const struct port *to, struct value value,
                               struct fault *fault) {
    size_t size = (size_t)value.size + value.referenced_size;
    return daemon_has_room(&broker->account, size) ? 0 : check_memory_past_limit(to->owner, size, fault);
}

int check_reply_size(struct actor *caller, struct value value, const char *noun, struct fault *fault) {
    size_t size = (size_t)value.size + value.referenced_size;
    int error = check_size_limit(caller->broker, value, noun, fault);
    if (error || (error = check_descriptors(caller, value, noun, fault)) ||
        daemon_has_room(&caller->broker->account, size))
        return error;
    return check_memory_past_limit(caller, size, fault);
}

/* Asks the receiver, and queues the message if the answer is 0. If the answer comes later, and `blocked` is
 * not NULL, that waits for it. The sender is checked under the receiver's lock, so that a message from an
 * isolate that was killed never arrives after the notification of its death. */
static inline __attribute__((always_inline)) int offer(const struct send_attempt *attempt,
                                                       struct blocked_send *blocked, struct fault *fault) {
    struct message *message = attempt->message;
    struct actor *receiver = message->port->owner;
    lock_acquire(&receiver->lock);
    int answer = attempt->sender && actor_is_closed(attempt->sender) ? port_not_open(message->to, fault)
                 : receiver->ops->admit                              ? receiver->ops->admit(attempt, fault)
                                                                     : admit_to_mailbox(attempt, fault);
    if (answer == 0) {
        enqueue_new(attempt->sender, message);
        notify_and_unlock(receiver);
        return 0;
    }
    bool blocks = answer == ADMIT_LATER && blocked && attempt->can_block;
    if (answer == ADMIT_DEFERRED && blocked && !blocked_send_defer(blocked))
        answer = fault_no_memory(fault);
    if (blocks)
        blocked_send_wait(blocked);
    if (blocks && receiver->ops->on_enqueue)
        receiver->ops->on_enqueue(receiver);
    else
        lock_release(&receiver->lock);
    return answer;
}

/* Whether the receiver waits for the sender, directly or through others. The registry must be held, which
 * keeps every actor in that chain from being freed. */
static bool would_deadlock(struct actor *sender, struct actor *receiver) {
    /* A pipeline backs up from its end. This test spares each stage a walk through all the stages
     * after it. */
    lock_acquire(&sender->lock);
    bool may_be_waited_for = sender->membership_count || !list_is_empty(&sender->mailbox.wait_queue);
    lock_release(&sender->lock);
    /* A change of members can close a cycle that no send did, so the walk is bounded. */
    struct actor *at = receiver;
    for (unsigned proxies = 0; may_be_waited_for && at && at != sender && proxies < MOST_PROXIES_FOLLOWED;) {
        proxies += at->ops->waits_for != NULL;
        at = at->ops->waits_for ? at->ops->waits_for(at) : relaxed_load(&at->blocked_on);
    }
    return at == sender;
}

/* The receiver has given one of the ADMIT_ answers. For two of them this prepares to block, and asks again.
 */
static __attribute__((noinline)) int block(const struct send_attempt *attempt, int answer,
                                           struct blocked_send **out, struct fault *fault) {
    struct actor *sender = attempt->sender, *receiver = attempt->message->port->owner;
    if (answer == ADMIT_UNLOCKED)
        return receiver->ops->accept(attempt, out, fault);
    if (check_fits_any_mailbox(sender->broker, attempt->message, fault))
        return fault->code;
    if (!attempt->can_block && answer == ADMIT_LATER)
        return explain_full(receiver, "", fault);
    /* The sender holds a message while it waits. A quota has paid for that already. */
    if (!account_is_quota(sender->account) &&
        account_check(sender->account, message_cost(attempt->message), fault))
        return fault->code;
    struct blocked_send *blocked = blocked_send_new(attempt);
    if (!blocked)
        return fault_no_memory(fault);

    /* Under the registry, no two senders can each find no cycle and then close one between them. */
    bool halts = sender->ops->halts_when_blocked;
    if (halts)
        registry_lock(sender->broker);
    bool deadlocks = halts && would_deadlock(sender, receiver);
    answer = offer(attempt, deadlocks ? NULL : blocked, fault);
    if (halts)
        registry_unlock(sender->broker);

    if (!deadlocks && (answer == ADMIT_DEFERRED || (answer == ADMIT_LATER && attempt->can_block))) {
        sender->blocked_sends++;
        *out = blocked;
        return 0;
    }
    blocked_send_free(blocked);
    if (answer <= 0)
        return answer;
    return explain_full(receiver,
                        !deadlocks           ? ""
                        : receiver == sender ? ", and an isolate cannot wait for itself"
                                             : ", and waiting for it would close a cycle of waits",
                        fault);
}

/* Readdresses a message whose name has moved to another port since it was resolved. A message that was sent
 * to a port id is for that port alone. If the name has no holder now, the message is left without a port. */
static __attribute__((cold)) bool follow_name(const struct send_attempt *attempt) {
    if (!attempt->is_by_name)
        return false;
    struct message *message = attempt->message;
    struct address to = {.name = message_name(message), .name_size = message->name_size};
    struct destination now;
    address_resolve(attempt->sender, &to, &now, &(struct fault){0});
    message->port = now.port;
    if (!now.port || now.port->id == message->to ||
        check_descriptors(now.port->owner, message_value(message), "message", &(struct fault){0}))
        return false;
    message->to = now.port->id;
    return true;
}

/* If this returns an error, the message is still the caller's. */
static inline __attribute__((always_inline)) int deliver(const struct send_attempt *attempt,
                                                         struct blocked_send **blocked, struct fault *fault) {
    int error;
    do {
        error = offer(attempt, NULL, fault);
        if (error > 0)
            error = block(attempt, error, blocked, fault);
    } while (error == ISO_E_CLOSED && follow_name(attempt));
    if (!error)
        single_writer_increment(&attempt->sender->sent);
    else if (attempt->is_by_name)
        port_replace_id_in_error(fault, message_name(attempt->message), attempt->message->name_size);
    return error;
}

static inline const struct name *addressed_name(struct destination to) {
    return to.port->proxy_name ? to.port->proxy_name : to.name;
}

static inline struct message *build_message(struct identity sender, struct port *port, struct value value,
                                            const char *name, size_t name_size, struct identifier method) {
    struct message *message = __builtin_expect(method.size, 0)
                                  ? message_new_with_method(value, name, name_size, method)
                                  : message_new(value, name, name_size);
    if (!message)
        return NULL;
    message->port = port;
    message->to = port->id;
    message->sender = sender;
    return message;
}

/* `port` is NULL, or takes the message in place of the holder of the name. */
static inline __attribute__((always_inline)) int prepare(struct actor *sender, const struct send *send,
                                                         struct port *port, struct send_attempt *attempt,
                                                         struct fault *fault) {
    attempt->message = NULL;
    struct destination to = {port, NULL};
    bool has_quota = account_is_quota(sender->account);
    int error = check_size_limit(sender->broker, send->value, "message", fault);
    if (!error && send->method.text && send->method.text != describe_method.text)
        error = identifier_check(send->method, "method", fault);
    if (!error && has_quota)
        error = account_check(sender->account, sizeof(struct message) + send->value.size, fault);
    if (error || (!port && (error = address_resolve(sender, &send->to, &to, fault))) ||
        (error = check_descriptors(to.port->owner, send->value, "message", fault)) ||
        (error = check_memory(sender->broker, to.port, send->value, fault)))
        return error;
    const struct name *name = addressed_name(to);
    struct message *message =
        port ? build_message(sender->identity, port, send->value, send->to.name, send->to.name_size,
                             send->method)
             : build_message(sender->identity, to.port, send->value, name ? name->text : NULL,
                             name ? name->size : 0, send->method);
    if (!message)
        return fault_no_memory(fault);
    if (has_quota)
        message_charge_to(message, sender->account);
    message->bounce = send->bounce;
    message->is_local_only = send->is_local_only;
    TRACE(sender->broker, on_send, sender, message);
    bool has_own_timeout = send->timeout_ms != TIMEOUT_DEFAULT;
    int64_t timeout_ms = has_own_timeout ? send->timeout_ms : (int64_t)sender->broker->limits.send_timeout;
    *attempt = (struct send_attempt){.sender = sender,
                                     .message = message,
                                     .class = send->if_full == IF_FULL_OVERFLOW ? ADMISSION_OVERFLOW
                                                                                : ADMISSION_NORMAL,
                                     .can_block = send->if_full == IF_FULL_WAIT && timeout_ms != 0,
                                     .can_defer = send->if_full == IF_FULL_WAIT,
                                     .has_own_timeout = has_own_timeout,
                                     .is_by_name = send->to.name != NULL,
                                     .is_optional = send->optional && send->to.name,
                                     .timeout_ms = timeout_ms};
    return 0;
}

int send_prepare_for(struct actor *sender, const struct send *send, struct port *port,
                     struct send_attempt *attempt, struct fault *fault) {
    return prepare(sender, send, port, attempt, fault);
}

int send_fail(struct actor *sender, const struct send *send, struct message *message, bool is_call,
              const struct fault *fault) {
    struct refused refused = {send->to.port,        send->to.name,      send->to.name_size,
                              .value = send->value, .is_call = is_call, .method = send->method};
    if (message) {
        refused.mark = message->mail.mark;
        refused.receiver = message->port ? message->port->owner : NULL;
    }
    value_notify_attachments(send->value, ATTACHMENT_REFUSED);
    bool is_optional_and_absent = !is_call && send->optional && send->to.name && is_absent_error(fault->code);
    if (!is_optional_and_absent)
        record_refusal(sender, &refused, fault);
    message_free(message);
    return is_optional_and_absent ? 0 : fault->code;
}

int send_post(struct actor *sender, const struct send *send, struct blocked_send **blocked,
              struct fault *fault) {
    struct send_attempt attempt;
    *blocked = NULL;
    if (prepare(sender, send, NULL, &attempt, fault) ||
        (message_needs_check(attempt.message) &&
         method_check_sent(attempt.message, SEND_POST, &(struct passed_check){0}, fault)) ||
        deliver(&attempt, blocked, fault))
        return send_fail(sender, send, attempt.message, false, fault);
    return 0;
}

static int deliver_call(struct send_attempt *attempt, bool takes_parts, struct request **out,
                        struct blocked_send **blocked, struct fault *fault) {
    struct message *message = attempt->message;
    struct passed_check passed = {0};
    int error =
        message_needs_check(message)
            ? method_check_sent(message, takes_parts ? SEND_CALL_FOR_PARTS : SEND_CALL, &passed, fault)
            : 0;
    if (error || (error = request_new_call(attempt->sender, message, out, fault)))
        return error;
    struct request *call = *out;
    if (takes_parts && !(call->stream = stream_new(call->owner, call, attempt->has_own_timeout))) {
        call->was_refused = true;
        request_finish(call);
        return fault_no_memory(fault);
    }
    int64_t call_timeout =
        passed.streams ? TIMEOUT_FOREVER : (int64_t)attempt->sender->broker->limits.call_timeout;
    call->port = message->to;
    call->is_by_name = attempt->is_by_name;
    call->timeout_ms = attempt->has_own_timeout ? attempt->timeout_ms : call_timeout;
    call->mail.mark = message->mail.mark;
    call->began = clock_coarse();
    relaxed_store(&call->counts, passed.counts);
    if (message_has_descriptors(message))
        call_hold_descriptors(call, message);
    request_begin(call, deadline_after(clock_now(), call->timeout_ms));
    if (passed.streams)
        request_begin_stream(call);
    message->call = request_retain(call);
    message->is_call = true;
    if ((error = deliver(attempt, blocked, fault))) {
        relaxed_add(&call->references, -1U); /* the message's reference; the owner's goes next */
        call->was_refused = true;
        request_finish(call);
    }
    return error;
}

int send_call(struct actor *sender, const struct send *send, struct request **call,
              struct blocked_send **blocked, struct fault *fault) {
    struct send_attempt attempt;
    *blocked = NULL;
    if (!prepare(sender, send, NULL, &attempt, fault) &&
        !deliver_call(&attempt, send->takes_parts, call, blocked, fault))
        return 0;
    *call = NULL;
    return send_fail(sender, send, attempt.message, true, fault);
}

int send_from_daemon(struct broker *broker, struct identity sender, uint64_t port_id, struct value value,
                     enum admission_class class) {
    struct port *port = port_map_acquire(&broker->ports, port_id);
    if (!port)
        return ISO_E_CLOSED;
    const struct name *name = port->proxy_name;
    struct send_attempt attempt = {.message = build_message(sender, port, value, name ? name->text : NULL,
                                                            name ? name->size : 0, (struct identifier){0}),
                                   .class = class,
                                   .has_own_timeout = true};
    struct fault fault;
    int answer = attempt.message ? check_descriptors(port->owner, value, "message", &fault) : ISO_E_LIMIT;
    if (!answer)
        answer = offer(&attempt, NULL, &fault);
    if (answer)
        message_free(attempt.message);
    port_release(port);
    return answer == ADMIT_LATER ? ISO_E_FULL : answer;
}
