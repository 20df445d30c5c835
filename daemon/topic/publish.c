#include "daemon/topic/publish.h"

#include "daemon/delivery/receive.h"
#include "daemon/delivery/refusal.h"
#include "daemon/topic/capture.h"
#include "daemon/topic/catch_up.h"
#include "daemon/topic/fan_out.h"
#include "daemon/topic/misses.h"
#include "daemon/topic/remote_snapshot.h"

#include <inttypes.h>

/* One publish, while the exchange's lock is held for it. */
struct publication {
    struct exchange *exchange;
    const struct send_attempt *attempt;
    struct fan_out fan_out;
    struct capture *captures;
    bool retains, needs_backlog;
    uint64_t remote_serial; /* as for publish_from_node */

    /* What `prepare` has allocated. Each pointer may be NULL. */
    struct retained_draft draft;
    struct receipt *receipt;
    struct backlog_post *backlog_post;

    bool must_end_part; /* of the receipt, once the lock is released */
};

static void find_receivers(struct publication *publication) {
    struct exchange *exchange = publication->exchange;
    const struct message *message = publication->attempt->message;
    const char *name = message_name(message);
    const struct name *topic_name = message->port->proxy_name;
    uint64_t hash = topic_name ? topic_name->entry.hash
                               : name_hash(&exchange->actor.broker->names, name, message->name_size);
    publication->fan_out =
        (struct fan_out){message, hash, exchange_match_hashed(exchange, name, message->name_size, hash)};
    publication->captures = captures_find(exchange, name, message->name_size);
    publication->needs_backlog = fan_out_needs_backlog(exchange, &publication->fan_out);
}

/* All that can refuse a publish as a whole */

static int check_capturable(const struct publication *publication, struct fault *fault) {
    struct capture *capture = publication->captures;
    struct fault cause;
    if (!capture || publication->attempt->message->is_local_only ||
        !check_durable_value(message_value(publication->attempt->message), &cause))
        return 0;
    return fault_set(fault, cause.code, "the queue \"%s\" captures this name, and %s",
                     capture->ops->queue_name(capture), cause.text);
}

/* An isolate would be halted meanwhile, so it waits for a commit only if the disk is behind. */
static bool waits_for_captures(const struct publication *publication) {
    if (!publication->captures || !publication->attempt->can_defer)
        return false;
    if (!publication->attempt->sender->ops->halts_when_blocked)
        return true;
    for (struct capture *capture = publication->captures; capture; capture = capture->next_found)
        if (capture->ops->is_behind(capture))
            return true;
    return false;
}

static int prepare_receipt(struct publication *publication, struct fault *fault) {
    const struct send_attempt *attempt = publication->attempt;
    struct exchange *exchange = publication->exchange;
    bool waits_for_backlog = publication->needs_backlog && attempt->sender &&
                             backlog_is_full(exchange, message_cost(attempt->message));
    if (waits_for_backlog && !attempt->can_block)
        return fault_set(
            fault, ISO_E_FULL,
            "the posts that wait to be copied to thousands of subscribers have reached the limit "
            "mailbox_size (%" PRIu64 " bytes)",
            exchange->actor.broker->limits.mailbox_size);
    if (!waits_for_backlog && !waits_for_captures(publication))
        return 0;
    attempt->message->port = exchange->port;
    return (publication->receipt = receipt_new(attempt)) ? 0 : fault_no_memory(fault);
}

static int prepare(struct publication *publication, struct fault *fault) {
    struct exchange *exchange = publication->exchange;
    const struct send_attempt *attempt = publication->attempt;
    int error = check_capturable(publication, fault);
    if (!error && publication->retains)
        error = retained_prepare(exchange, attempt->message, account_is_restricted(attempt->sender->account),
                                 &publication->draft, fault);
    if (error)
        return error;
    error = prepare_receipt(publication, fault);
    if (!error && publication->needs_backlog &&
        !(publication->backlog_post = backlog_prepare(exchange, &publication->fan_out)))
        error = fault_no_memory(fault);
    if (error && publication->retains)
        retained_discard(exchange, &publication->draft);
    if (error && publication->receipt)
        receipt_await(publication->receipt, NULL);
    return error;
}

/* Publishing */

/* A publisher on another node cannot be refused, so the subscribers get what no queue can store. */
static void capture_from_node(const struct publication *publication) {
    const struct message *message = publication->attempt->message;
    struct fault cause;
    bool is_durable = !publication->captures || !check_durable_value(message_value(message), &cause);
    for (struct capture *capture = publication->captures; capture; capture = capture->next_found)
        if (!is_durable ||
            capture->ops->add_job(capture, message, publication->attempt->sender, NULL, &cause))
            capture_report_loss(publication->exchange, capture, message_name(message), message->name_size, 1,
                                cause.text);
}

/* Every queue is asked, so that one that is full costs the others nothing. Returns the first error. */
static int give_to_captures(const struct publication *publication, struct fault *fault) {
    int error = 0;
    for (struct capture *capture = publication->captures; capture; capture = capture->next_found) {
        struct fault cause;
        if (!capture->ops->add_job(capture, publication->attempt->message, publication->attempt->sender,
                                   publication->receipt, &cause)) {
            if (publication->receipt)
                publication->receipt->outstanding++;
        } else if (!error) {
            *fault = cause;
            error = cause.code;
        }
    }
    return error;
}

/* Unless the send is deferred or an error is returned, this counts the post as accepted. */
static int carry_out(struct publication *publication, struct blocked_send **blocked, struct fault *fault) {
    struct exchange *exchange = publication->exchange;
    const struct send_attempt *attempt = publication->attempt;
    struct receipt *receipt = publication->receipt;
    uint64_t serial = ++exchange->last_serial;
    if (publication->retains) {
        if (publication->draft.replaces)
            snapshots_keep_value(publication->fan_out.matches, publication->draft.retained);
        retained_commit(exchange, &publication->draft, serial);
    }
    if (attempt->message->updates_retained)
        remote_snapshots_note_publish(
            publication->fan_out.matches, publication->fan_out.name_hash,
            &(struct seen_publish){serial, attempt->message->sender.id, publication->remote_serial});
    int error = 0;
    if (attempt->message->is_local_only)
        capture_from_node(publication);
    else
        error = give_to_captures(publication, fault);
    if (receipt) {
        /* A process always gets a queue's error as the outcome of a deferred send. That is how its connection
         * knows to say that the message was delivered. */
        publication->must_end_part = error && receipt->send->sender->ops->is_process;
        receipt->outstanding += (unsigned)publication->needs_backlog + publication->must_end_part;
        *blocked = receipt_await(receipt, error ? fault : NULL);
    }
    bool is_accepted = !error && !*blocked;
    if (is_accepted && attempt->sender)
        count_accepted_unqueued(attempt->sender, attempt->message);
    if (publication->needs_backlog) {
        backlog_add(exchange, publication->backlog_post, serial, receipt, is_accepted);
    } else {
        fan_out_now(&publication->fan_out, serial);
        if (is_accepted)
            count_finished(attempt->message);
    }
    return *blocked ? 0 : error;
}

static int publish_locked(struct publication *publication, enum post_mode mode, struct blocked_send **blocked,
                          struct fault *fault) {
    const struct send_attempt *attempt = publication->attempt;
    lock_scope(exchange_lock(publication->exchange));
    if (publication->exchange->refuses_publishes || actor_is_closed(&publication->exchange->actor))
        return refuse_new_work(fault);
    if (actor_is_closed(attempt->sender))
        return port_not_open(attempt->message->to, fault);
    find_receivers(publication);
    /* An optional post that reaches nobody is not counted, and a socket in it stays its sender's. */
    if (attempt->is_optional && mode == POST_PLAIN && !publication->fan_out.matches.count &&
        !publication->captures)
        return name_not_found(message_name(attempt->message), attempt->message->name_size, fault);
    int error = prepare(publication, fault);
    return error ? error : carry_out(publication, blocked, fault);
}

/* If this returns an error, the message is still the caller's. */
static int publish(const struct send_attempt *attempt, enum post_mode mode, uint64_t remote_serial,
                   struct blocked_send **blocked, struct fault *fault) {
    struct message *message = attempt->message;
    message->updates_retained = mode == POST_RETAIN;
    struct publication publication = {.exchange = attempt->sender->broker->exchange,
                                      .attempt = attempt,
                                      .retains = mode == POST_RETAIN && !message->is_local_only,
                                      .remote_serial = remote_serial};
    int error = check_fits_any_mailbox(attempt->sender->broker, message, fault);
    if (!error && !(error = publish_locked(&publication, mode, blocked, fault)) && !*blocked)
        message_free(message);
    if (publication.must_end_part)
        receipt_end_part(publication.receipt, NULL);
    return error;
}

int publish_posted(const struct send_attempt *attempt, struct blocked_send **blocked, struct fault *fault) {
    return publish(attempt, POST_PLAIN, 0, blocked, fault);
}

int publish_from_node(struct actor *peer, const struct send *send, uint64_t serial, struct fault *fault) {
    assert(send->is_local_only && send->if_full == IF_FULL_FAIL);
    struct send_attempt attempt = {0};
    if (send_prepare_for(peer, send, peer->broker->exchange->port, &attempt, fault) ||
        publish(&attempt, serial ? POST_RETAIN : POST_PUBLISH, serial, &(struct blocked_send *){NULL}, fault))
        return send_fail(peer, send, attempt.message, false, fault);
    single_writer_increment(&peer->sent);
    return 0;
}

/* Nobody is there to be refused, so a failure is only counted and logged. */
void publish_accepted(struct message *message) {
    struct broker *broker = message->port->owner->broker;
    struct publication publication = {.exchange = broker->exchange,
                                      .attempt = &(struct send_attempt){.message = message}};
    struct fault fault;
    lock_acquire(exchange_lock(broker->exchange));
    find_receivers(&publication);
    if (!message_is_counted(message) || check_capturable(&publication, &fault))
        publication.captures = NULL;
    int error = prepare(&publication, &fault);
    if (!error)
        error = carry_out(&publication, &(struct blocked_send *){NULL}, &fault);
    lock_release(exchange_lock(broker->exchange));
    if (error) {
        count_finished(message);
        relaxed_add(&broker->refused, 1);
        relaxed_add(&broker->refusals[-error], 1);
        log_rate_limited(&broker->refusal_log, "could not publish all of a message to \"%.*s\": %s",
                         message->name_size, message_name(message), fault.text);
    }
    message_free(message);
}

/* Which posts are publishes */

enum holder_kind { NO_HOLDER, HELD_BY_TOPIC, HELD_BY_QUEUE, HELD_BY_OTHER };

static enum holder_kind find_holder(struct actor *sender, const struct address *to) {
    struct destination found = sender->address_cache[0];
    bool is_cached = address_leads_to(to, found);
    if (!is_cached &&
        !(found.name = name_acquire(&sender->broker->names, to->name, to->name_size, &found.port)))
        return NO_HOLDER;
    const struct actor *holder = found.port->owner;
    enum holder_kind kind = actor_is_topic(holder)   ? HELD_BY_TOPIC
                            : actor_is_queue(holder) ? HELD_BY_QUEUE
                                                     : HELD_BY_OTHER;
    if (!is_cached) {
        port_release(found.port);
        name_release(found.name);
    }
    return kind;
}

/* Leaves out this node's own name, if the address has that. */
static int check_name(struct broker *broker, struct address *to, struct fault *fault) {
    struct remote_name parsed;
    if (!to->name)
        return fault_set(fault, ISO_E_INVALID, "a publish goes to a name, and not to a port's id");
    int error = address_parse(broker, to->name, to->name_size, &parsed, fault);
    if (!error && *parsed.node)
        return fault_set(fault, ISO_E_INVALID,
                         "a topic spans the nodes that export it, so publish to \"%.*s\" without @%s",
                         (int)parsed.name_size, to->name, parsed.node);
    to->name_size = error ? to->name_size : parsed.name_size;
    return error;
}

static int check_publish(struct actor *sender, struct send *send, enum post_mode mode, struct fault *fault) {
    int error = check_name(sender->broker, &send->to, fault);
    if (error)
        return error;
    enum holder_kind holder = find_holder(sender, &send->to);
    if (holder == HELD_BY_QUEUE || holder == HELD_BY_OTHER)
        return fault_set(fault, ISO_E_INVALID, "\"%.*s\" is %s, and not a topic; post to it instead",
                         (int)send->to.name_size, send->to.name,
                         holder == HELD_BY_QUEUE ? "a queue" : "the name of a port or a pool");
    return mode == POST_RETAIN ? check_durable_value(send->value, fault) : 0;
}

/* The first test spares an optional post to a service the cost of wording an error. */
static bool is_optional_publish(struct actor *sender, struct send *send) {
    return send->to.name && find_holder(sender, &send->to) <= HELD_BY_TOPIC &&
           !check_publish(sender, send, POST_PLAIN, &(struct fault){0});
}

int publish_if_topic(struct actor *sender, const struct send *send, enum post_mode mode,
                     struct blocked_send **blocked, struct fault *fault) {
    struct send checked = *send;
    checked.optional = mode == POST_PLAIN;
    if (send->method.text && mode != POST_PLAIN) {
        *blocked = NULL;
        fault_format(fault, ISO_E_INVALID, "a publish cannot name a method, since topics have none");
        return send_fail(sender, send, NULL, false, fault);
    }
    if (checked.optional && (send->method.text || !is_optional_publish(sender, &checked)))
        return send_post(sender, send, blocked, fault);
    struct send_attempt attempt = {0};
    *blocked = NULL;
    if ((!checked.optional && check_publish(sender, &checked, mode, fault)) ||
        send_prepare_for(sender, &checked, sender->broker->exchange->port, &attempt, fault) ||
        publish(&attempt, mode, 0, blocked, fault))
        return send_fail(sender, &checked, attempt.message, false, fault);
    single_writer_increment(&sender->sent);
    return 0;
}

/* The same name has the same captures, and a queue that has failed one post refuses those behind it. */
bool publish_may_follow(const struct blocked_send *last, const struct address *to) {
    if (last->will_fail)
        return false;
    if (!to->name)
        return to->port == last->port;
    return to->name_size == last->name_size && memcmp(to->name, last->name, to->name_size) == 0 &&
           find_holder(last->sender, to) <= HELD_BY_TOPIC;
}

/* The gateway does not count, since it matches every exported name whether or not a client listens. */
static bool has_listener(struct matches matches, const struct address *to) {
    for (size_t index = 0; index < matches.count; index++)
        list_for_each (subscription, &matches.topics[index]->subscriptions, struct subscription, topic_link) {
            struct actor *owner = subscription_owner(subscription);
            lock_scope(&owner->lock);
            if (!identity_is_remote(owner->identity) ||
                (subscription_is_relayed(subscription) &&
                 actor_has_right(owner, TOPIC_READ, to->name, to->name_size)))
                return true;
        }
    return false;
}

void suggest_publish(struct actor *sender, const struct address *to, struct fault *fault) {
    struct exchange *exchange = sender->broker->exchange;
    if (!to->name || name_check(to->name, to->name_size, &(struct fault){0}) ||
        find_holder(sender, to) != NO_HOLDER)
        return;
    lock_scope(exchange_lock(exchange));
    if (has_listener(exchange_match(exchange, to->name, to->name_size), to) ||
        captures_find(exchange, to->name, to->name_size))
        fault_format(
            fault, ISO_E_NOT_FOUND,
            "no port has the name \"%.*s\"; a pattern matches it, but only `publish` reaches patterns",
            (int)to->name_size, to->name);
}
