/* Who holds a socket: an isolate, a message on its way, or nobody.
 *
 * During a reload the old isolate only *lends* its sockets. Whatever the successor does with them, they stay
 * open, and go back if it fails. */
#include "daemon/isolate/reload.h"
#include "daemon/sockets/socket.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

struct socket *socket_new(struct sockets *sockets, enum socket_kind kind) {
    struct socket *socket = malloc(sizeof *socket);
    if (!socket)
        return NULL;
    *socket = (struct socket){.sockets = sockets, .kind = kind, .references = 1, .descriptor = -1};
    lock_init(&socket->lock, LOCK_SOCKET);
    list_init(&socket->link);
    list_init(&socket->loan_link);
    list_init(&socket->waiters);
    list_init(&socket->writers);
    return socket;
}

void socket_release(struct socket *socket) {
    if (!reference_drop(&socket->references))
        return;
    free(socket->binding);
    free(socket->dial);
    free(socket);
}

static void set_weight(struct socket *socket, size_t weight) {
    struct account *account = &socket->sockets->broker->account;
    if (socket->owner)
        relaxed_add(&socket->owner->weight, weight - socket->weight);
    else if (weight > socket->weight)
        account_charge(account, weight - socket->weight);
    else if (weight < socket->weight)
        account_refund(account, socket->weight - weight);
    socket->weight = weight;
}

void socket_weigh(struct socket *socket) {
    size_t weight = sizeof *socket + sizeof *socket->handle + socket->input.capacity +
                    socket->output.capacity + (socket->dial ? dial_size() : 0) +
                    malloc_usable_size(socket->binding);
    set_weight(socket, socket->handle || socket->is_lingering ? weight : 0);
}

/* Unless it says otherwise, the rest needs the driver's lock. */

/* And the socket's. What its last owner was still writing is kept, and all else that waits is let go. */
static void set_holder(struct socket *socket, struct socket_set *owner) {
    list_each (link, &socket->writers)
        socket_keep_rest(socket, container_of(link, struct socket_operation, link));
    list_each (link, &socket->waiters)
        socket_let_go(container_of(link, struct socket_operation, link));
    set_weight(socket, 0);
    list_remove(&socket->link);
    if (socket->owner)
        relaxed_add(&socket->owner->count, -1U);
    if ((socket->owner = owner)) {
        list_append(&owner->held, &socket->link);
        relaxed_add(&owner->count, 1);
    }
    socket_weigh(socket);
}

static struct socket_handle *retain(struct socket_handle *handle) {
    attachment_retain(&handle->attachment);
    return handle;
}

static void release(struct socket_handle *handle) {
    if (handle)
        attachment_release(&handle->attachment);
}

/* With `handle` NULL, it is closed. */
static void hand_to(struct socket *socket, struct socket_handle *handle) {
    lock_acquire(&socket->lock);
    struct socket_handle *before = socket->handle;
    socket->handle = handle ? retain(handle) : NULL;
    if (!handle) {
        buffer_deinit(&socket->input);
        socket->input_start = 0;
    }
    set_holder(socket, handle ? handle->owner : NULL);
    lock_release(&socket->lock);
    release(before);
}

static void take_from_holder(struct socket *socket) {
    lock_scope(&socket->lock);
    set_holder(socket, NULL);
}

/* A kill does not wait for the rest of a write. */
static void drop_writes(struct socket *socket) {
    lock_scope(&socket->lock);
    if (!list_is_empty(&socket->writers) || socket->output.size)
        socket->write_error = ECONNABORTED;
    socket_flush(socket);
}

void socket_dismiss(struct socket *socket, bool is_abrupt) {
    if (socket->lender) {
        hand_to(socket, socket->lender);
        take_from_holder(socket);
        return;
    }
    if (is_abrupt)
        drop_writes(socket);
    hand_to(socket, NULL);
    socket_linger(socket, is_abrupt);
}

static void lend(struct socket *socket) {
    lock_scope(&socket->lock);
    if (socket->lender)
        return;
    socket->lender = retain(socket->handle);
    list_append(&socket->lender->owner->lent, &socket->loan_link);
}

static void end_loan(struct socket *socket) {
    lock_acquire(&socket->lock);
    struct socket_handle *lender = socket->lender;
    socket->lender = NULL;
    list_remove(&socket->loan_link);
    socket_wake(socket, true);
    lock_release(&socket->lock);
    release(lender);
}

static void free_handle(struct socket_handle *handle) {
    socket_release(handle->socket);
    actor_release(&handle->owner->isolate->actor);
    free(handle);
}

/* Takes the driver's lock itself. */
static void hear(struct attachment *attachment, enum attachment_event news) {
    struct socket_handle *handle = container_of(attachment, struct socket_handle, attachment);
    struct socket *socket = handle->socket;
    if (news == ATTACHMENT_UNUSED) {
        free_handle(handle);
        return;
    }
    lock_scope(&socket->sockets->lock);
    if (news == ATTACHMENT_DROPPED) {
        release(handle->heir);
        handle->heir = NULL;
    }
    if (socket->handle != handle)
        return;
    if (news == ATTACHMENT_SENT)
        take_from_holder(socket);
    else if (news == ATTACHMENT_IN_SNAPSHOT && socket->owner)
        lend(socket);
    else if (news == ATTACHMENT_REFUSED && !socket->owner && !handle->owner->is_closed)
        hand_to(socket, handle);
    else if (news == ATTACHMENT_DROPPED && !socket->owner)
        socket_dismiss(socket, false);
}

/* NULL if there is no set or no memory, or the isolate has ended. */
static struct socket_handle *hand_to_new(struct socket *socket, struct socket_set *set) {
    struct socket_handle *handle = set && !set->is_closed ? malloc(sizeof *handle) : NULL;
    if (!handle)
        return NULL;
    *handle = (struct socket_handle){.attachment = {.references = 1, .on_event = hear},
                                     .kind = socket->kind,
                                     .socket = socket,
                                     .owner = set};
    relaxed_add(&socket->references, 1);
    actor_retain(&set->isolate->actor);
    hand_to(socket, handle);
    return handle;
}

/* The public ones take the driver's lock. */

int socket_give(struct socket *socket, struct isolate *isolate, struct socket_handle **out,
                struct fault *fault) {
    struct socket_set *set = socket_set_of(isolate);
    lock_scope(&socket->sockets->lock);
    if ((*out = hand_to_new(socket, set)))
        return 0;
    socket_dismiss(socket, true);
    return fault_no_memory(fault);
}

struct socket_handle *socket_claim(struct isolate *isolate, struct socket_handle *sent) {
    struct socket_set *set = socket_set_of(isolate);
    struct socket *socket = sent->socket;
    lock_scope(&socket->sockets->lock);
    struct socket_handle *heir = socket->handle == sent ? hand_to_new(socket, set) : NULL;
    if (heir) {
        release(sent->heir);
        sent->heir = heir;
    }
    /* A message may name it twice. */
    return sent->heir && sent->heir->owner == set ? sent->heir : NULL;
}

static struct socket *find_bound(struct list *list, enum socket_kind kind, const struct endpoint *at,
                                 uint64_t heir) {
    struct endpoint_text wanted = endpoint_text(at);
    list_each (link, list) {
        struct socket *socket = container_of(link, struct socket, link);
        if (socket->binding && socket->kind == kind &&
            (strcmp(socket_address_text(&socket->address).text, wanted.text) == 0 ||
             (strcmp(socket->binding->wanted.text, wanted.text) == 0 &&
              (!heir || socket->binding->heir == heir))))
            return socket;
    }
    return NULL;
}

struct socket_handle *socket_inherit(struct isolate *isolate, enum socket_kind kind,
                                     const struct endpoint *at) {
    struct sockets *sockets = sockets_of(isolate->actor.broker);
    struct socket_set *set = socket_set_of(isolate);
    registry_scope(sockets->broker);
    struct reload *reload = isolate->tree ? isolate->tree->reload : NULL;
    bool succeeds = reload && reload->successor && reload->successor->tree == isolate->tree;
    struct socket_set *old = succeeds ? reload->old->sockets : NULL;
    lock_acquire(&sockets->lock);
    struct socket *socket = old ? find_bound(&old->held, kind, at, 0) : NULL;
    if (socket)
        lend(socket);
    else
        socket = find_bound(&sockets->orphans, kind, at, isolate->actor.identity.id);
    struct socket_handle *handle = socket ? hand_to_new(socket, set) : NULL;
    lock_release(&sockets->lock);
    return handle;
}

void socket_close(struct socket_handle *handle) {
    lock_scope(&handle->socket->sockets->lock);
    if (socket_is_held_by(handle))
        socket_dismiss(handle->socket, false);
}

static struct sockets *driver_of(const struct socket_set *set) {
    return sockets_of(set->isolate->actor.broker);
}

void socket_wake_all(struct socket_set *set) {
    lock_scope(&driver_of(set)->lock);
    list_each (link, &set->held) {
        struct socket *socket = container_of(link, struct socket, link);
        lock_acquire(&socket->lock);
        socket_wake(socket, true);
        list_each (writer, &socket->writers)
            socket_rouse(container_of(writer, struct socket_operation, link));
        lock_release(&socket->lock);
    }
}

size_t socket_survey(struct socket_set *set, struct socket_info *info, size_t most) {
    lock_scope(&driver_of(set)->lock);
    size_t count = 0;
    for (struct list *link = set->held.next; link != &set->held && count < most; link = link->next)
        socket_describe(container_of(link, struct socket, link)->handle, &info[count++]);
    return count;
}

void socket_take_back(struct socket_set *set) {
    lock_scope(&driver_of(set)->lock);
    list_each (link, &set->lent) {
        struct socket *socket = container_of(link, struct socket, loan_link);
        if (socket->handle != socket->lender || !socket->owner)
            hand_to(socket, socket->lender);
        end_loan(socket);
    }
}

/* The successor may have its names before it comes to listen, if it first waits for a file, say. */
void socket_bequeath(struct socket_set *set, struct isolate *successor) {
    struct sockets *sockets = driver_of(set);
    lock_scope(&sockets->lock);
    list_each (link, &set->held) {
        struct socket *socket = container_of(link, struct socket, link);
        if (!socket->binding || socket->lender || sockets->is_stopped)
            continue;
        take_from_holder(socket);
        socket->binding->heir = successor->actor.identity.id;
        socket->closed_at = clock_now();
        list_append(&sockets->orphans, &socket->link);
        sockets_sweep_soon(sockets);
    }
}

void socket_close_all(struct socket_set *set, enum end_reason reason) {
    lock_scope(&driver_of(set)->lock);
    set->is_closed = true;
    list_each (link, &set->lent) {
        struct socket *socket = container_of(link, struct socket, loan_link);
        end_loan(socket);
        if (!socket->owner && !relaxed_load(&socket->handle->attachment.copies))
            socket_dismiss(socket, false);
    }
    list_each (link, &set->held)
        socket_dismiss(container_of(link, struct socket, link), reason == END_KILLED);
}
