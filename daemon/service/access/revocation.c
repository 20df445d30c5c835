#include "daemon/service/access/revocation.h"

#include "daemon/dispatch/registration.h"
#include "daemon/service/access/calls.h"

#include <inttypes.h>

struct lost_name {
    uint64_t port;
    enum access_right right;
    uint8_t size;
    char name[NAME_LIMIT];
};

/* A pattern stays, since each of its messages is checked. */
static void add_if_lost(const struct rights *rights, enum access_right right, const struct name *name,
                        const struct port *port, struct buffer *lost_names) {
    if (name_is_pattern(name->text, name->size) || rights_allow(rights, right, name->text, name->size))
        return;
    struct lost_name lost = {.port = port->id, .right = right, .size = name->size};
    memcpy(lost.name, name->text, name->size);
    buffer_append(lost_names, &lost, sizeof lost);
}

static void find_lost_names(struct actor *client, const struct rights *rights, struct buffer *lost_names) {
    registry_scope(client->broker);
    list_for_each (port, &client->ports, struct port, owner_link) {
        list_for_each (name, &port->names, struct name, port_link)
            add_if_lost(rights, RIGHT_OWN, name, port, lost_names);
        list_for_each (member, &port->memberships, struct member, membership.port_link)
            add_if_lost(rights, actor_is_topic(&member->hub->actor) ? RIGHT_SUBSCRIBE : RIGHT_OWN,
                        member->hub->name, port, lost_names);
    }
}

static struct actor_title title_of(struct actor *client) {
    registry_scope(client->broker);
    return actor_title(client);
}

void revoke_names(struct actor *client, const struct rights *rights, struct log_limiter *limiter) {
    scoped_buffer lost_names = {0};
    find_lost_names(client, rights, &lost_names);
    for (size_t at = 0; at < lost_names.size; at += sizeof(struct lost_name)) {
        const struct lost_name *lost = (void *)(lost_names.data + at);
        struct fault fault;
        if (name_unregister(client, lost->name, lost->size, lost->port, false, &fault) == 0)
            log_rate_limited(
                limiter, "took \"%.*s\" from %s of uid %" PRIu32 ", which has lost the right %s for it",
                lost->size, lost->name, title_of(client).text, client->identity.uid, right_name(lost->right));
    }
}

void revoke_calls(struct actor *client, const struct rights *rights, struct log_limiter *limiter) {
    size_t count = end_denied_calls(client, rights);
    if (count)
        log_rate_limited(
            limiter, "ended %zu call%s of %s of uid %" PRIu32 ", which has lost the right for %s", count,
            count == 1 ? "" : "s", title_of(client).text, client->identity.uid, count == 1 ? "it" : "them");
}

/* A lookup would give a port's id, and an enqueue may give a job's result. Each has the name that it is for,
 * except a local enqueue that does not wait. */
static bool needs_send(const struct request *request) {
    return request->kind == REQUEST_LOOKUP || (request->kind == REQUEST_WORK && request->name_size);
}

static bool waits_for_job(const struct request *request) {
    return request->kind == REQUEST_WORK && request->awaited_job;
}

void revoke_waits(struct actor *client, const struct rights *rights, const struct job_viewer *viewer) {
    scoped_buffer waits = {0}; /* only the runner frees a request, so these pointers stay valid */
    lock_acquire(&client->lock);
    list_for_each (request, &client->requests, struct request, mail.link)
        if (waits_for_job(request) ||
            (needs_send(request) && !rights_allow(rights, RIGHT_SEND, request->name, request->name_size)))
            buffer_append(&waits, &request, sizeof(struct request *));
    lock_release(&client->lock);
    for (size_t index = 0; index < waits.size / sizeof(struct request *); index++) {
        struct request *wait = ((struct request **)(void *)waits.data)[index];
        struct fault fault;
        if (waits_for_job(wait)) {
            job_check_wait(wait, viewer);
            continue;
        }
        fault_format(&fault, ISO_E_DENIED, "uid %" PRIu32 " has lost the right send for \"%s\"%s",
                     client->identity.uid, wait->name,
                     wait->kind == REQUEST_WORK ? "; its job is not cancelled" : "");
        request_end_with_fault(wait, &fault);
    }
}
