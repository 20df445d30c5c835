#include "daemon/dispatch/topic.h"

#include "daemon/delivery/address.h"
#include "daemon/delivery/blocked_send.h"
#include "daemon/delivery/receive.h"
#include "daemon/dispatch/misses.h"

enum {
    MEMBERS_AT_ONCE = 4096,
    BYTES_PER_WORK_UNIT = 512, /* each member will copy or decode the payload, though the topic does not */
};

/* The hub's lock guards all of this. */
struct topic {
    struct hub hub;
    uint64_t serial;          /* of `post`, or of the next post if that is NULL; posts are numbered from 0 */
    struct message *post;     /* has left the queue, and is being copied */
    struct list *next_link;   /* in `members`: the next member to get `post` */
    struct blob *payload;     /* for the copies of `post` to share; NULL until one needs it */
    struct blob *flattened;   /* the same without pointers, for processes, if `post` has pointers */
    struct task continuation; /* goes on with a post that has more than MEMBERS_AT_ONCE members */
    bool is_continuing;       /* the task is scheduled, so other threads leave the posts to it */
};

static struct topic *topic_of(struct hub *hub) {
    return container_of(hub, struct topic, hub);
}

static int admit(const struct send_attempt *attempt, struct fault *fault) {
    if (attempt->message->is_call)
        return fault_set(fault, ISO_E_INVALID, "%s is a topic, which takes posts and no calls",
                         actor_title(attempt->message->port->owner).text);
    return admit_to_mailbox(attempt, fault);
}

/* Copying */

/* Sets `*out` to the payload that this owner's copy shares, or to NULL if the copy has its own. Returns false
 * if there is no memory for it. A connection would have to flatten a value with pointers into its own buffer,
 * so processes share a payload that is flat already. */
static bool find_payload(struct topic *topic, const struct actor *owner, struct blob **out) {
    const struct message *post = topic->post;
    bool must_flatten = post->referenced_size && owner->ops->is_process;
    size_t size = (size_t)post->size + (must_flatten ? post->referenced_size : 0);
    *out = NULL;
    if (size <= LARGEST_COPIED_PAYLOAD)
        return true;
    struct blob **payload = must_flatten ? &topic->flattened : &topic->payload;
    struct account *account = &owner->broker->account;
    if (!*payload && account_has_room(account, size))
        *payload = blob_of_value(account, message_value(post), must_flatten);
    return (*out = *payload) != NULL;
}

/* The sender's quota does not pay for a copy, or a subscriber that does not read would stop the publisher. */
static void give_copy(struct topic *topic, struct member *member) {
    const struct message *post = topic->post;
    struct actor *owner = member->port->owner;
    struct blob *payload;
    bool has_payload = find_payload(topic, owner, &payload);
    size_t cost = message_cost(post), own_cost = cost - post->referenced_size - (payload ? post->size : 0);
    lock_acquire(&owner->lock);
    bool has_room = has_payload && check_room(owner, ADMISSION_NORMAL, cost) == ROOM_OK &&
                    account_has_room_for_message(owner->account, owner->mailbox.used, own_cost);
    struct message *copy = has_room ? message_copy(post, payload) : NULL;
    if (!copy) {
        misses_record_and_unlock(member, post);
        return;
    }
    copy->sender = post->sender;
    copy->mail.mark = post->mail.mark;
    copy->bounce = post->bounce;
    copy->missed = misses_take(member);
    counter_add(COUNTER_POSTS_ACCEPTED, message_is_counted(copy));
    enqueue_forwarded(member->port, copy);
    notify_and_unlock(owner);
}

static void finish_post(struct topic *topic) {
    if (topic->payload)
        blob_release(topic->payload);
    if (topic->flattened)
        blob_release(topic->flattened);
    count_finished(topic->post);
    message_free(topic->post);
    topic->post = NULL;
    topic->payload = topic->flattened = NULL;
    topic->serial++;
    if (blocked_sends_need_retry(&topic->hub.actor))
        blocked_sends_on_progress(&topic->hub.actor);
}

static void schedule_continuation(struct topic *topic);

/* Copies the post to the next members. Returns true if all have it, and else leaves the rest to the task. */
static bool copy_to_some(struct topic *topic) {
    const struct message *post = topic->post;
    size_t work = 1 + message_cost(post) / BYTES_PER_WORK_UNIT;
    struct list *link = topic->next_link, *end = &topic->hub.members;
    for (unsigned left = MEMBERS_AT_ONCE; left && link != end; left--, link = link->next) {
        struct member *member = container_of(link, struct member, hub_link);
        if (!member->is_accepting || member->next_post > topic->serial)
            continue;
        member->next_post = topic->serial + 1;
        if (post->is_local_only && identity_is_remote(member->port->owner->identity))
            continue;
        turn_add_work(work);
        give_copy(topic, member);
    }
    topic->next_link = link;
    if (link == end)
        finish_post(topic);
    else
        schedule_continuation(topic);
    return link == end;
}

/* A post that finds the queue empty is always begun at once, so an ordinary topic has no backlog. */
static bool dispatch_one(struct hub *hub) {
    struct topic *topic = topic_of(hub);
    if (topic->is_continuing)
        return false;
    if (hub->port->queued > 1 && turn_is_spent()) {
        schedule_continuation(topic);
        return false;
    }
    topic->post = hub_pop(hub);
    topic->next_link = hub->members.next;
    return copy_to_some(topic);
}

static void run_continuation(struct task *task) {
    struct topic *topic = container_of(task, struct topic, continuation);
    struct port *port = topic->hub.port;
    lock_acquire(&topic->hub.actor.lock);
    topic->is_continuing = false;
    if (topic->post)
        copy_to_some(topic);
    hub_dispatch_and_unlock(&topic->hub.actor);
    relaxed_add(&port->owner->broker->continuing_topics, -1U);
    port_release(port);
}

/* The reference to the port keeps the topic in memory, even if it closes before the task runs. */
static void schedule_continuation(struct topic *topic) {
    struct actor *actor = &topic->hub.actor;
    topic->is_continuing = true;
    topic->continuation = (struct task){.run = run_continuation, .id = actor->identity.id};
    relaxed_add(&actor->broker->continuing_topics, 1);
    port_retain(topic->hub.port);
    scheduler_submit_bulk(&actor->broker->scheduler, &topic->continuation, actor->identity.id);
}

/* Members */

/* The serial that the next post to be accepted will have. */
static uint64_t end_of_queue(const struct topic *topic) {
    return topic->serial + (topic->post != NULL) + topic->hub.port->queued;
}

static void on_join(struct member *member) {
    member->next_post = end_of_queue(topic_of(member->hub));
}

/* The member misses the posts that were accepted and have not reached it. */
static void on_leave(struct member *member) {
    struct topic *topic = topic_of(member->hub);
    uint64_t end = end_of_queue(topic);
    if (topic->next_link == &member->hub_link)
        topic->next_link = member->hub_link.next;
    if (member->is_accepting && member->next_post < end)
        misses_count(topic->hub.actor.broker, end - member->next_post);
}

static void on_members_change(struct hub *hub, const struct actor *owner) {
    struct cluster_hooks *cluster = owner->broker->cluster;
    if (cluster && !identity_is_remote(owner->identity))
        cluster->on_topic_change(cluster, hub->name);
}

const struct hub_ops topic_ops = {.actor = {HUB_ACTOR_OPS, .noun = "name", .admit = admit,
                                            .explain_refusal = hub_explain_refusal, .has_no_backlog = true},
                                  .size = sizeof(struct topic),
                                  .dispatch_one = dispatch_one,
                                  .on_join = on_join,
                                  .on_leave = on_leave,
                                  .on_members_change = on_members_change,
                                  .members_hold_name = true};
