#include "daemon/cluster/link.h"

#include "daemon/cluster/dial.h"
#include "daemon/core/random.h"
#include "daemon/core/recycler.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* With TLS, libnats waits until all is written. A socket that polls as writable takes this at once. */
    SURE_TO_FIT = 4096,
    SMALLEST_PAYLOAD = 512,
    ARRIVALS_AT_ONCE = 256,
    /* libnats wakes a thread to free each message, so they are given back in heaps. */
    MOST_SPENT = 64,
    MOST_SPENT_BYTES = 256 << 10,
    CLOSE_MS = 250,
    LONGEST_PAUSE_MS = 500,
};

struct link {
    struct subject inlets[INLET_COUNT];
    struct pool *pool;
    struct link_listener *listener;
    int bell;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_stopping; /* publishes nothing: the bell follows it */

    struct lock lock; /* a leaf */
    struct buffer outbox;
    int socket; /* our own duplicate, since libnats closes its one when it likes; -1 without a connection */
    bool is_watched_for_room, is_cut;

    /* Held for every call on the connection. Only the link's thread waits for it. */
    struct lock io;
    natsConnection *connection;
    natsSubscription *subscriptions[INLET_COUNT];
    struct buffer passing;
    int attached; /* the socket, from the moment that libnats has one */
    bool has_unwritten;

    /* The thread's own. */
    struct dial dial;
    natsMsg *spent[MOST_SPENT + ARRIVALS_AT_ONCE];
    size_t spent_count, spent_bytes;
};

/* In the outbox, followed by the subject and the payload. */
struct posting {
    const char *error;
    uint32_t subject_size, size;
};

static _Thread_local bool is_link_thread;

bool link_has_room(struct link *link, size_t limit) {
    lock_scope(&link->lock);
    link->is_watched_for_room |= link->outbox.size >= limit;
    return link->outbox.size < limit;
}

bool link_publish(struct link *link, const struct publication *publication) {
    size_t head = reader_left(&publication->head), body = reader_left(&publication->body);
    struct posting posting = {publication->error, (uint32_t)strlen(publication->subject) + 1,
                              (uint32_t)(head + body)};
    lock_scope(&link->lock);
    link->is_watched_for_room |= link->outbox.size >= LINK_BACKLOG_LIMIT;
    if (link->socket < 0 || link->outbox.size >= LINK_BACKLOG_LIMIT ||
        !buffer_reserve(&link->outbox, sizeof posting + posting.subject_size + posting.size))
        return false;
    buffer_append(&link->outbox, &posting, sizeof posting);
    buffer_append(&link->outbox, publication->subject, posting.subject_size);
    buffer_append(&link->outbox, publication->head.at, head);
    buffer_append(&link->outbox, publication->body.at, body);
    return true;
}

static void publish(natsConnection *connection, const struct posting *posting, const char *subject) {
    const char *data = subject + posting->subject_size;
    natsMsg *message = NULL;
    if (!posting->error || natsMsg_Create(&message, subject, NULL, data, (int)posting->size) ||
        natsMsgHeader_Set(message, "Isoport-Error", posting->error) ||
        natsConnection_PublishMsg(connection, message))
        natsConnection_Publish(connection, subject, data, (int)posting->size);
    natsMsg_Destroy(message);
}

/* With `io` held: gives libnats the outbox, unless it is larger than `most`. True if it is left empty. */
static bool write_out(struct link *link, size_t most) {
    lock_acquire(&link->lock);
    bool takes_outbox = !link->has_unwritten && link->outbox.size <= most;
    if (takes_outbox) {
        struct buffer empty = link->passing;
        link->passing = link->outbox;
        link->outbox = empty;
    }
    lock_release(&link->lock);
    for (size_t at = 0; at < link->passing.size;) {
        struct posting posting;
        memcpy(&posting, link->passing.data + at, sizeof posting);
        publish(link->connection, &posting, (const char *)link->passing.data + at + sizeof posting);
        at += sizeof posting + posting.subject_size + posting.size;
    }
    buffer_truncate(&link->passing, 0);
    if (link->has_unwritten)
        natsConnection_ProcessWriteEvent(link->connection);
    return takes_outbox;
}

static size_t outbox_size(struct link *link) {
    lock_scope(&link->lock);
    return link->outbox.size;
}

static bool write_in_place(struct link *link) {
    if (!lock_try(&link->io))
        return false;
    struct pollfd socket = {link->attached, POLLOUT, 0};
    bool is_done = link->connection && !link->has_unwritten && poll(&socket, 1, 0) == 1 &&
                   socket.revents == POLLOUT && write_out(link, SURE_TO_FIT) && !link->has_unwritten;
    lock_release(&link->io);
    return is_done;
}

void link_flush(struct link *link) {
    size_t size = outbox_size(link);
    if (size && !is_link_thread && (size > SURE_TO_FIT || !write_in_place(link)))
        eventfd_write(link->bell, 1);
}

void link_cut(struct link *link) {
    lock_scope(&link->lock);
    link->is_cut = link->socket >= 0;
    if (link->is_cut)
        shutdown(link->socket, SHUT_RDWR);
}

/* What libnats asks of an event loop. It calls these from within our own calls. */

static natsStatus on_attach(void **out, void *context, natsConnection *connection, natsSock socket) {
    (void)connection;
    struct link *link = *out = context;
    link->attached = dup(socket);
    return link->attached < 0 ? NATS_SYS_ERROR : NATS_OK;
}

static natsStatus on_read_interest(void *link, bool is_wanted) {
    (void)link, (void)is_wanted;
    return NATS_OK;
}

static natsStatus on_write_interest(void *link, bool is_wanted) {
    ((struct link *)link)->has_unwritten = is_wanted;
    return NATS_OK;
}

static natsStatus on_detach(void *link) {
    (void)link;
    return NATS_OK;
}

static natsStatus drive(natsOptions *options, void *link) {
    return natsOptions_SetEventLoop(options, link, on_attach, on_read_interest, on_write_interest, on_detach);
}

static void free_spent(struct link *link) {
    while (link->spent_count)
        natsMsg_Destroy(link->spent[--link->spent_count]);
    link->spent_bytes = 0;
}

static void hang_up(struct link *link) {
    lock_acquire(&link->lock);
    link->socket = -1;
    link->is_cut = false;
    buffer_deinit(&link->outbox);
    lock_release(&link->lock);
    free_spent(link);

    lock_scope(&link->io);
    if (link->connection) {
        dial_learn(&link->dial, link->connection);
        /* Once it has failed to write, libnats does not wait to flush. */
        shutdown(link->attached, SHUT_WR);
        if (link->has_unwritten)
            natsConnection_ProcessWriteEvent(link->connection);
        natsConnection_Close(link->connection);
    }
    for (enum inlet inlet = 0; inlet < INLET_COUNT; inlet++) {
        natsSubscription_Destroy(link->subscriptions[inlet]);
        link->subscriptions[inlet] = NULL;
    }
    natsConnection_Destroy(link->connection);
    if (link->attached >= 0)
        close(link->attached);
    link->connection = NULL;
    link->attached = -1;
    link->has_unwritten = false;
}

static int open_connection(struct link *link, size_t *max_payload, struct fault *fault) {
    lock_scope(&link->io);
    int error = dial_next(&link->dial, drive, link, &link->connection, fault);
    if (error)
        return error;
    *max_payload = (size_t)natsConnection_GetMaxPayload(link->connection);
    if (*max_payload < SMALLEST_PAYLOAD)
        return fault_set(fault, ISO_E_UNREACHABLE, "NATS at %s has a max_payload under %d bytes",
                         link->dial.address, SMALLEST_PAYLOAD);
    /* No more is pending than one read brings, so libnats need drop nothing. */
    for (enum inlet inlet = 0; inlet < INLET_COUNT; inlet++)
        if (natsConnection_SubscribeSync(&link->subscriptions[inlet], link->connection,
                                         link->inlets[inlet].text) ||
            natsSubscription_SetPendingLimits(link->subscriptions[inlet], -1, -1))
            return fault_set(fault, ISO_E_UNREACHABLE, "cannot subscribe to NATS at %s", link->dial.address);
    lock_acquire(&link->lock);
    link->socket = link->attached;
    lock_release(&link->lock);
    return 0;
}

static size_t collect(struct link *link, struct arrival arrivals[static ARRIVALS_AT_ONCE]) {
    size_t count = 0;
    lock_scope(&link->io);
    for (enum inlet inlet = 0; inlet < INLET_COUNT; inlet++) {
        uint64_t queued = 0;
        natsSubscription_QueuedMsgs(link->subscriptions[inlet], &queued);
        for (natsMsg *message; queued && count < ARRIVALS_AT_ONCE; queued--) {
            if (natsSubscription_NextMsg(&message, link->subscriptions[inlet], 0))
                continue;
            const char *data = natsMsg_GetData(message);
            arrivals[count] = (struct arrival){inlet, natsMsg_GetSubject(message), natsMsg_GetReply(message),
                                               data ? data : "", (size_t)natsMsg_GetDataLength(message)};
            link->spent[link->spent_count++] = message;
            link->spent_bytes += arrivals[count++].size;
        }
    }
    return count;
}

static void read_in(struct link *link) {
    struct arrival arrivals[ARRIVALS_AT_ONCE];
    lock_acquire(&link->io);
    natsConnection_ProcessReadEvent(link->connection);
    lock_release(&link->io);
    for (size_t count = ARRIVALS_AT_ONCE; count == ARRIVALS_AT_ONCE;) {
        if (link->spent_count >= MOST_SPENT || link->spent_bytes >= MOST_SPENT_BYTES)
            free_spent(link);
        if ((count = collect(link, arrivals)))
            link->listener->received(link->listener, arrivals, count);
    }
}

static void tell_of_room(struct link *link) {
    lock_acquire(&link->lock);
    bool is_news = link->is_watched_for_room && !link->outbox.size;
    link->is_watched_for_room &= !is_news;
    lock_release(&link->lock);
    if (is_news)
        link->listener->drained(link->listener);
}

/* False if the connection is lost. */
static bool write_and_choose_events(struct link *link, short *events) {
    lock_acquire(&link->io);
    write_out(link, SIZE_MAX);
    bool has_unwritten = link->has_unwritten, is_open = !natsConnection_IsClosed(link->connection);
    lock_release(&link->io);
    pool_enter_loop();
    tell_of_room(link);
    pool_leave_loop(link->pool);
    *events = has_unwritten || outbox_size(link) ? POLLIN | POLLOUT : POLLIN;
    return is_open;
}

static void serve(struct link *link) {
    struct pollfd sources[] = {{link->attached, 0, 0}, {link->bell, POLLIN, 0}};
    for (;;) {
        bool is_last = relaxed_load(&link->is_stopping);
        if (!write_and_choose_events(link, &sources[0].events) || is_last)
            return;
        poll(sources, 2, -1);
        if (sources[1].revents)
            eventfd_read(link->bell, &(eventfd_t){0});
        if (sources[0].revents & ~POLLOUT) {
            pool_enter_loop();
            read_in(link);
            pool_leave_loop(link->pool);
        }
    }
}

static void explain_loss(struct link *link, struct fault *fault) {
    const char *text = NULL;
    lock_scope(&link->io);
    natsConnection_GetLastError(link->connection, &text);
    lock_acquire(&link->lock);
    text = link->is_cut ? "it does not answer" : text && *text ? text : "it closed the connection";
    lock_release(&link->lock);
    fault_format(fault, ISO_E_UNREACHABLE, "lost NATS at %s: %.200s", link->dial.address, text);
}

/* Spread out, so that a server that comes back does not get every daemon at once. */
static void pause_between_rounds(struct link *link) {
    uint64_t longest = link->dial.config->timeout_ms / 4;
    longest = longest < LONGEST_PAUSE_MS ? longest : LONGEST_PAUSE_MS;
    eventfd_read(link->bell, &(eventfd_t){0});
    if (!relaxed_load(&link->is_stopping))
        poll(&(struct pollfd){link->bell, POLLIN, 0}, 1, (int)(longest - random_bits() % (longest / 2)));
}

static void *run(void *argument) {
    struct link *link = argument;
    is_link_thread = true;
    for (size_t tries = 1; !relaxed_load(&link->is_stopping); tries++) {
        struct fault fault;
        size_t max_payload;
        if (!open_connection(link, &max_payload, &fault)) {
            uint64_t since = clock_now();
            link->listener->connected(link->listener, link->dial.address, max_payload);
            serve(link);
            explain_loss(link, &fault);
            tries = clock_now() - since > SECOND ? 0 : tries;
        }
        hang_up(link);
        link->listener->disconnected(link->listener, fault.text);
        if (tries >= dial_choices(&link->dial)) {
            pause_between_rounds(link);
            tries = 0;
        }
    }
    recycler_empty_thread();
    return NULL;
}

struct link *link_new(const struct config_cluster *config, const struct subject inlets[static INLET_COUNT],
                      struct pool *pool, struct link_listener *listener) {
    int bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    struct link *link = bell < 0 ? NULL : malloc(sizeof *link);
    if (!link) {
        close(bell);
        return NULL;
    }
    *link = (struct link){.pool = pool,
                          .listener = listener,
                          .bell = bell,
                          .socket = -1,
                          .attached = -1,
                          .dial.config = config};
    memcpy(link->inlets, inlets, sizeof link->inlets);
    return link;
}

bool link_start(struct link *link) {
    if (link->has_thread)
        return true;
    /* It blocks every signal, and so do the threads that libnats starts from it. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    link->has_thread = pthread_create(&link->thread, NULL, run, link) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (link->has_thread)
        pthread_setname_np(link->thread, "isoport-nats");
    return link->has_thread;
}

bool link_stop(struct link *link, uint64_t deadline) {
    relaxed_store(&link->is_stopping, true);
    eventfd_write(link->bell, 1);
    uint64_t time = clock_read(CLOCK_REALTIME) + deadline - clock_now();
    struct timespec limit = {(time_t)(time / SECOND), (long)(time % SECOND)};
    bool has_ended = !link->has_thread || pthread_timedjoin_np(link->thread, NULL, &limit) == 0;
    if (!has_ended)
        pthread_detach(link->thread);
    return has_ended;
}

void link_free(struct link *link) {
    if (link->has_thread)
        nats_CloseAndWait(CLOSE_MS);
    close(link->bell);
    buffer_deinit(&link->outbox);
    buffer_deinit(&link->passing);
    free(link);
}
