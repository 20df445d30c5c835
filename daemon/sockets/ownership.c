/* Tracks who owns each socket: an isolate, a message on its way, or nobody.
 *
 * During a reload the old isolate only *lends* its sockets to the successor. Whatever the successor does with
 * them, they stay open, and they go back to the old isolate if the reload fails. */
#include "daemon/isolate/reload.h"
#include "daemon/sockets/socket.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

struct socket *socket_new(struct driver *driver, enum socket_kind kind) {
    struct socket *socket = malloc(sizeof *socket);
    if (!socket)
        return NULL;
    *socket = (struct socket){.driver = driver, .kind = kind, .references = 1, .descriptor = -1};
    lock_init(&socket->lock, LOCK_SOCKET);
    list_init(&socket->link);
    list_init(&socket->lent_link);
    list_init(&socket->waiters);
    list_init(&socket->writers);
    return socket;
}

void socket_release(struct socket *socket) {
    if (!reference_drop(&socket->references))
        return;
    assert(socket->descriptor < 0 && list_is_empty(&socket->waiters) && list_is_empty(&socket->writers));
    free(socket->binding);
    free(socket->dial);
    free(socket);
}

static void set_charge(struct socket *socket, size_t bytes) {
    struct account *account = &socket->driver->broker->account;
    if (socket->owner)
        relaxed_add(&socket->owner->bytes, bytes - socket->charged);
    else if (bytes > socket->charged)
        account_charge(account, bytes - socket->charged);
    else if (bytes < socket->charged)
        account_refund(account, socket->charged - bytes);
    socket->charged = bytes;
}

void socket_update_charge(struct socket *socket) {
    assert(lock_is_held(&socket->lock));
    size_t bytes = sizeof *socket + sizeof *socket->handle + socket->input.capacity +
                   socket->output.capacity + (socket->dial ? sizeof *socket->dial : 0) +
                   malloc_usable_size(socket->binding);
    set_charge(socket, socket->handle || socket->is_lingering ? bytes : 0);
}

/* Changes the owner. The last owner's unfinished writes are buffered, and its other operations are woken. */
static void set_owner(struct socket *socket, struct socket_set *owner) {
    assert(lock_is_held(&socket->driver->lock) && lock_is_held(&socket->lock));
    list_for_each (writer, &socket->writers, struct socket_operation, link)
        socket_buffer_rest(socket, writer);
    socket_wake_waiters(socket, true);
    set_charge(socket, 0);
    list_remove(&socket->link);
    if (socket->owner)
        relaxed_add(&socket->owner->count, -1U);
    if ((socket->owner = owner)) {
        list_append(&owner->owned, &socket->link);
        relaxed_add(&owner->count, 1);
    }
    socket_update_charge(socket);
}

static struct socket_handle *retain(struct socket_handle *handle) {
    attachment_retain(&handle->attachment);
    return handle;
}

static void release(struct socket_handle *handle) {
    if (handle)
        attachment_release(&handle->attachment);
}

/* Makes `handle` the socket's live handle, or marks the socket as closed if `handle` is NULL. */
static void set_handle(struct socket *socket, struct socket_handle *handle) {
    lock_acquire(&socket->lock);
    struct socket_handle *previous = socket->handle;
    socket->handle = handle ? retain(handle) : NULL;
    if (!handle) {
        buffer_deinit(&socket->input);
        socket->input_start = 0;
    }
    set_owner(socket, handle ? handle->owner : NULL);
    lock_release(&socket->lock);
    release(previous);
}

static void clear_owner(struct socket *socket) {
    lock_scope(&socket->lock);
    set_owner(socket, NULL);
}

/* Fails the unfinished writes, since a kill does not wait for them. */
static void drop_writes(struct socket *socket) {
    lock_scope(&socket->lock);
    if (!list_is_empty(&socket->writers) || socket->output.size)
        socket->write_error = ECONNABORTED;
    socket_flush(socket);
}

void socket_close_locked(struct socket *socket, bool is_abrupt) {
    assert(lock_is_held(&socket->driver->lock));
    if (socket->rollback_handle) {
        set_handle(socket, socket->rollback_handle);
        clear_owner(socket);
        return;
    }
    if (is_abrupt)
        drop_writes(socket);
    set_handle(socket, NULL);
    socket_linger(socket, is_abrupt);
}

static void lend(struct socket *socket) {
    assert(lock_is_held(&socket->driver->lock));
    lock_scope(&socket->lock);
    if (socket->rollback_handle)
        return;
    socket->rollback_handle = retain(socket->handle);
    list_append(&socket->rollback_handle->owner->lent, &socket->lent_link);
}

static void end_loan(struct socket *socket) {
    assert(lock_is_held(&socket->driver->lock));
    lock_acquire(&socket->lock);
    struct socket_handle *rollback_handle = socket->rollback_handle;
    socket->rollback_handle = NULL;
    list_remove(&socket->lent_link);
    socket_wake_waiters(socket, true);
    lock_release(&socket->lock);
    release(rollback_handle);
}

static void free_handle(struct socket_handle *handle) {
    socket_release(handle->socket);
    actor_release(&handle->owner->isolate->actor);
    free(handle);
}

/* Follows a handle into and out of messages (daemon/actor/value.h). */
static void on_attachment_event(struct attachment *attachment, enum attachment_event event) {
    struct socket_handle *handle = container_of(attachment, struct socket_handle, attachment);
    struct socket *socket = handle->socket;
    if (event == ATTACHMENT_UNUSED) {
        free_handle(handle);
        return;
    }
    lock_scope(&socket->driver->lock);
    if (event == ATTACHMENT_DROPPED) {
        release(handle->receiver);
        handle->receiver = NULL;
    }
    if (socket->handle != handle)
        return;
    if (event == ATTACHMENT_SENT)
        clear_owner(socket);
    else if (event == ATTACHMENT_IN_SNAPSHOT && socket->owner)
        lend(socket);
    else if (event == ATTACHMENT_REFUSED && !socket->owner && !handle->owner->is_closed)
        set_handle(socket, handle);
    else if (event == ATTACHMENT_DROPPED && !socket->owner)
        socket_close_locked(socket, false);
}

/* Gives the socket to `set`, with a new handle. NULL if `set` is NULL or closed, or if out of memory. */
static struct socket_handle *new_handle(struct socket *socket, struct socket_set *set) {
    assert(lock_is_held(&socket->driver->lock));
    struct socket_handle *handle = set && !set->is_closed ? malloc(sizeof *handle) : NULL;
    if (!handle)
        return NULL;
    *handle = (struct socket_handle){.attachment = {.references = 1, .on_event = on_attachment_event},
                                     .kind = socket->kind,
                                     .socket = socket,
                                     .owner = set};
    relaxed_add(&socket->references, 1);
    actor_retain(&set->isolate->actor);
    set_handle(socket, handle);
    return handle;
}

int socket_give(struct socket *socket, struct isolate *isolate, struct socket_handle **out,
                struct fault *fault) {
    struct socket_set *set = socket_set_of(isolate);
    lock_scope(&socket->driver->lock);
    if ((*out = new_handle(socket, set)))
        return 0;
    socket_close_locked(socket, true);
    return fault_no_memory(fault);
}

struct socket_handle *socket_claim(struct isolate *isolate, struct socket_handle *sent) {
    struct socket_set *set = socket_set_of(isolate);
    struct socket *socket = sent->socket;
    lock_scope(&socket->driver->lock);
    struct socket_handle *handle = socket->handle == sent ? new_handle(socket, set) : NULL;
    if (handle) {
        release(sent->receiver);
        sent->receiver = handle;
    }
    /* A message may hold the same socket twice, and both claims must give the same handle. */
    return sent->receiver && sent->receiver->owner == set ? sent->receiver : NULL;
}

/* Finds a socket by its actual address, or by the requested one if `successor_id` is 0 or matches. */
static struct socket *find_bound(struct list *list, enum socket_kind kind, const struct endpoint *at,
                                 uint64_t successor_id) {
    struct endpoint_text requested = endpoint_text(at);
    list_for_each (socket, list, struct socket, link) {
        if (socket->binding && socket->kind == kind &&
            (strcmp(socket_address_text(&socket->address).text, requested.text) == 0 ||
             (strcmp(socket->binding->requested.text, requested.text) == 0 &&
              (!successor_id || socket->binding->successor_id == successor_id))))
            return socket;
    }
    return NULL;
}

struct socket_handle *socket_inherit(struct isolate *isolate, enum socket_kind kind,
                                     const struct endpoint *at) {
    struct driver *driver = driver_of(isolate->actor.broker);
    struct socket_set *set = socket_set_of(isolate);
    registry_scope(driver->broker);
    struct reload *reload = isolate->tree ? isolate->tree->reload : NULL;
    bool is_successor = reload && reload->successor && reload->successor->tree == isolate->tree;
    struct socket_set *old = is_successor ? reload->old->sockets : NULL;
    lock_acquire(&driver->lock);
    struct socket *socket = old ? find_bound(&old->owned, kind, at, 0) : NULL;
    if (socket)
        lend(socket);
    else
        socket = find_bound(&driver->orphans, kind, at, isolate->actor.identity.id);
    struct socket_handle *handle = socket ? new_handle(socket, set) : NULL;
    lock_release(&driver->lock);
    return handle;
}

void socket_close(struct socket_handle *handle) {
    lock_scope(&handle->socket->driver->lock);
    if (handle_is_live(handle))
        socket_close_locked(handle->socket, false);
}

static struct driver *driver_of_set(const struct socket_set *set) {
    return driver_of(set->isolate->actor.broker);
}

void socket_wake_all(struct socket_set *set) {
    lock_scope(&driver_of_set(set)->lock);
    list_for_each (socket, &set->owned, struct socket, link) {
        lock_acquire(&socket->lock);
        socket_wake_waiters(socket, true);
        list_for_each (writer, &socket->writers, struct socket_operation, link)
            operation_wake(writer);
        lock_release(&socket->lock);
    }
}

size_t socket_describe_all(struct socket_set *set, struct socket_info *info, size_t max_count) {
    assert(registry_is_held(set->isolate->actor.broker));
    lock_scope(&driver_of_set(set)->lock);
    size_t count = 0;
    for (struct list *link = set->owned.next; link != &set->owned && count < max_count; link = link->next)
        socket_describe(container_of(link, struct socket, link)->handle, &info[count++]);
    return count;
}

void socket_reclaim_lent(struct socket_set *set) {
    assert(registry_is_held(set->isolate->actor.broker));
    lock_scope(&driver_of_set(set)->lock);
    list_for_each (socket, &set->lent, struct socket, lent_link) {
        if (socket->handle != socket->rollback_handle || !socket->owner)
            set_handle(socket, socket->rollback_handle);
        end_loan(socket);
    }
}

/* Keeps the bound sockets open as orphans. The reload succeeds once the successor has registered its names,
 * which can be before it listens, for example if it first reads a file. */
void socket_keep_for_successor(struct socket_set *set, struct isolate *successor) {
    assert(registry_is_held(set->isolate->actor.broker));
    struct driver *driver = driver_of_set(set);
    lock_scope(&driver->lock);
    list_for_each (socket, &set->owned, struct socket, link) {
        if (!socket->binding || socket->rollback_handle || driver->is_stopped)
            continue;
        clear_owner(socket);
        socket->binding->successor_id = successor->actor.identity.id;
        socket->closed_at = clock_now();
        list_append(&driver->orphans, &socket->link);
        driver_arm_sweep(driver);
    }
}

void socket_close_all(struct socket_set *set, enum end_reason reason) {
    assert(registry_is_held(set->isolate->actor.broker));
    lock_scope(&driver_of_set(set)->lock);
    set->is_closed = true;
    list_for_each (socket, &set->lent, struct socket, lent_link) {
        end_loan(socket);
        if (!socket->owner && !relaxed_load(&socket->handle->attachment.copies))
            socket_close_locked(socket, false);
    }
    list_for_each (socket, &set->owned, struct socket, link)
        socket_close_locked(socket, reason == END_KILLED);
}
