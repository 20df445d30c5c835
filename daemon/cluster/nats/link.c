#include "daemon/cluster/nats/link.h"

#include "daemon/base/block_cache.h"
#include "daemon/base/log.h"
#include "daemon/base/random.h"
#include "daemon/cluster/nats/adapter.h"
#include "daemon/cluster/nats/dialer.h"
#include "daemon/cluster/nats/outbox.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* With TLS, libnats blocks until it has written all that it was given, and nothing is read meanwhile. So
     * it gets messages only when the socket polls as writable, and only about this many bytes at a time. */
    WRITE_BATCH = 64 << 10,
    SURE_TO_FIT = 4096, /* a socket that polls as writable takes this much without blocking */
    READ_BATCH = 256,
    /* libnats wakes a thread to free each message, so processed messages are freed in batches. */
    MOST_PROCESSED = 64,
    MOST_PROCESSED_BYTES = 256 << 10,
    CLOSE_MS = 250,
    LONGEST_PAUSE_MS = 500,
    STOP_INTERRUPT_MS = 10,
};

struct nats_link {
    struct nats_subject subjects[SUBSCRIPTION_COUNT];
    struct scheduler *scheduler;
    struct link_listener *listener;
    int wake_fd; /* an eventfd that wakes the link's thread */
    pthread_t thread;
    bool has_thread;
    atomic_bool is_stopping; /* relaxed, because a write to `wake_fd` follows the store */
    struct outbox outbox;

    struct lock lock;
    int socket;                     /* the adapter's socket, or -1 without a connection */
    bool was_aborted;               /* by link_abort_connection */
    bool had_backlog;               /* at the previous link_is_sending_backlog */
    uint64_t bytes_acknowledged;    /* by TCP, at that time */
    const natsConnection *reporter; /* on_error ignores the violations of any other connection */
    struct buffer violations;       /* an array of struct violation, for the link's thread to report */

    /* Held for every call on the connection. Only the link's thread waits for it, and others use lock_try. */
    struct lock io;
    natsConnection *connection;
    natsSubscription *subscriptions[SUBSCRIPTION_COUNT];
    struct adapter adapter;

    /* Only the link's thread uses these. */
    struct dialer dialer;
    struct fault failure; /* why the connection has to end; its code is 0 until then */
    size_t max_payload;   /* as last reported to the listener, or 0 */
    bool is_denied[SUBSCRIPTION_COUNT];
    uint64_t resubscribe_time;
    natsMsg *processed[MOST_PROCESSED + READ_BATCH];
    size_t processed_count, processed_bytes;
};

static _Thread_local bool is_link_thread;

bool link_has_room(struct nats_link *link, size_t limit) {
    return outbox_has_room(&link->outbox, limit);
}

bool link_publish(struct nats_link *link, const struct publication *publication) {
    return outbox_add(&link->outbox, publication);
}

/* Writes what libnats still holds, or else the next batch of the outbox. The socket must be writable. */
static void write_batch(struct nats_link *link) {
    assert(lock_is_held(&link->io));
    if (!link->adapter.has_unwritten)
        outbox_publish_taken(&link->outbox, link->connection, WRITE_BATCH);
    if (link->adapter.has_unwritten)
        natsConnection_ProcessWriteEvent(link->connection);
}

/* Returns POLLOUT if the socket is writable, with other bits if it has failed. */
static short poll_for_writing(struct nats_link *link) {
    assert(lock_is_held(&link->io));
    struct pollfd socket = {link->adapter.socket, POLLOUT, 0};
    poll(&socket, 1, 0);
    return socket.revents;
}

/* Whether some of what was taken from the outbox has yet to be written. */
static bool is_writing(struct nats_link *link) {
    assert(lock_is_held(&link->io));
    return link->adapter.has_unwritten || link->outbox.taken.size;
}

/* Writes a small outbox on the calling thread. Returns false if the link's thread has to write any of it. */
static bool try_write_directly(struct nats_link *link) {
    if (!lock_try(&link->io))
        return false;
    bool can_write = link->connection && !is_writing(link) && poll_for_writing(link) == POLLOUT &&
                     outbox_take(&link->outbox, SURE_TO_FIT);
    if (can_write)
        write_batch(link);
    bool is_done = can_write && !is_writing(link);
    lock_release(&link->io);
    return is_done;
}

void link_flush(struct nats_link *link) {
    size_t size = outbox_size(&link->outbox);
    if (size && !is_link_thread && (size > SURE_TO_FIT || !try_write_directly(link)))
        eventfd_write(link->wake_fd, 1);
}

void link_abort_connection(struct nats_link *link) {
    lock_scope(&link->lock);
    link->was_aborted = link->socket >= 0;
    if (link->was_aborted)
        shutdown(link->socket, SHUT_RDWR);
}

bool link_is_sending_backlog(struct nats_link *link) {
    struct tcp_info info = {0};
    lock_scope(&link->lock);
    if (link->socket >= 0)
        getsockopt(link->socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    bool has_advanced = link->had_backlog && info.tcpi_bytes_acked > link->bytes_acknowledged;
    link->had_backlog = info.tcpi_notsent_bytes > 0;
    link->bytes_acknowledged = info.tcpi_bytes_acked;
    return has_advanced;
}

void link_check_deadline(struct nats_link *link) {
    if (dialer_is_overdue(&link->dialer))
        dialer_interrupt(link->thread);
}

/* Runs on a thread of libnats, which would otherwise print the error. nats_GetLastError has the text. */
static void on_error(natsConnection *connection, natsSubscription *subscription, natsStatus status,
                     void *context) {
    static struct log_limiter limiter;
    (void)subscription;
    struct nats_link *link = context;
    struct violation violation;
    natsStatus status_of_text;
    const char *text = nats_GetLastError(&status_of_text);
    if (!text || status_of_text != status)
        text = natsStatus_GetText(status);
    if (!violation_parse(&violation, text)) {
        log_rate_limited(&limiter, "NATS reports: %.200s", text);
        return;
    }
    lock_scope(&link->lock);
    if (connection == link->reporter) {
        buffer_append(&link->violations, &violation, sizeof violation);
        eventfd_write(link->wake_fd, 1);
    }
}

static natsStatus set_callbacks(natsOptions *options, void *context) {
    struct nats_link *link = context;
    natsStatus status = natsOptions_SetErrorHandler(options, on_error, link);
    return status ? status : adapter_install(&link->adapter, options);
}

static void free_processed(struct nats_link *link) {
    while (link->processed_count)
        natsMsg_Destroy(link->processed[--link->processed_count]);
    link->processed_bytes = 0;
}

/* Reports and drops all that is in the outbox. It needs no `io`: without a connection, nobody else writes. */
static void report_unsent(struct nats_link *link) {
    struct outbox *outbox = &link->outbox;
    struct fault fault;
    fault_format(&fault, ISO_E_UNREACHABLE, "the connection to NATS was lost");
    while (outbox->taken.size || (outbox_take(outbox, SIZE_MAX) && outbox->taken.size)) {
        struct publication publication = outbox_peek(outbox);
        link->listener->publish_failed(link->listener, &publication, &fault);
        outbox_skip(outbox);
    }
    outbox_clear(outbox);
}

static void disconnect(struct nats_link *link) {
    outbox_set_open(&link->outbox, false);
    lock_acquire(&link->lock);
    link->socket = -1;
    link->was_aborted = link->had_backlog = false;
    link->reporter = NULL;
    buffer_deinit(&link->violations);
    lock_release(&link->lock);
    free_processed(link);

    lock_acquire(&link->io);
    if (link->connection) {
        dialer_add_discovered(&link->dialer, link->connection);
        adapter_close(&link->adapter, link->connection);
    }
    for (enum nats_subscription kind = 0; kind < SUBSCRIPTION_COUNT; kind++) {
        natsSubscription_Destroy(link->subscriptions[kind]);
        link->subscriptions[kind] = NULL;
        link->is_denied[kind] = false;
    }
    natsConnection_Destroy(link->connection);
    link->connection = NULL;
    lock_release(&link->io);

    link->max_payload = 0;
    link->resubscribe_time = NEVER;
    report_unsent(link);
}

/* The limits on pending messages are off, so that libnats drops none. One read bounds what is pending. */
static void subscribe(struct nats_link *link, enum nats_subscription kind) {
    assert(lock_is_held(&link->io));
    natsSubscription **subscription = &link->subscriptions[kind];
    natsSubscription_Destroy(*subscription);
    *subscription = NULL;
    link->is_denied[kind] = false;
    if (natsConnection_SubscribeSync(subscription, link->connection, link->subjects[kind].text) ||
        natsSubscription_SetPendingLimits(*subscription, -1, -1))
        fault_format(&link->failure, ISO_E_UNREACHABLE, "cannot subscribe to NATS at %s",
                     link->dialer.address);
}

/* If this returns false, link->failure says why. */
static bool open_connection(struct nats_link *link) {
    lock_scope(&link->io);
    link->failure.code = 0;
    if (dialer_connect_next(&link->dialer, set_callbacks, link, &link->connection, &link->failure))
        return false;
    for (enum nats_subscription kind = 0; kind < SUBSCRIPTION_COUNT; kind++)
        subscribe(link, kind);
    if (link->failure.code)
        return false;
    lock_acquire(&link->lock);
    link->socket = link->adapter.socket;
    link->reporter = link->connection;
    lock_release(&link->lock);
    outbox_set_open(&link->outbox, true);
    return true;
}

/* Schedules a retry of a denied subscription, so that adding the permission needs no restart. */
static void plan_resubscription(struct nats_link *link, enum nats_subscription kind) {
    link->is_denied[kind] = true;
    link->resubscribe_time =
        clock_now() + PERMISSION_RETRY_TIMEOUTS * link->dialer.config->timeout_ms * MILLISECOND;
}

static void resubscribe_if_due(struct nats_link *link) {
    if (link->resubscribe_time == NEVER || clock_now() < link->resubscribe_time)
        return;
    link->resubscribe_time = NEVER;
    lock_scope(&link->io);
    for (enum nats_subscription kind = 0; kind < SUBSCRIPTION_COUNT; kind++)
        if (link->is_denied[kind])
            subscribe(link, kind);
}

static void handle_violation(struct nats_link *link, const struct violation *violation) {
    enum permission permission = violation->permission;
    /* Without hellos the connection is useless. End it now, or the log would blame a silent server. */
    if (permission == PERMISSION_SEND_HELLOS || permission == PERMISSION_RECEIVE_HELLOS) {
        violation_explain(violation, link->dialer.address, link->dialer.config->node, &link->failure);
        return;
    }
    if (permission == PERMISSION_RECEIVE_PACKETS || permission == PERMISSION_RECEIVE_PLAIN)
        plan_resubscription(link, permission == PERMISSION_RECEIVE_PLAIN ? SUBSCRIPTION_PLAIN
                                                                         : SUBSCRIPTION_PACKETS);
    link->listener->denied(link->listener, violation);
}

static void handle_violations(struct nats_link *link) {
    lock_acquire(&link->lock);
    scoped_buffer violations = link->violations;
    link->violations = (struct buffer){0};
    lock_release(&link->lock);
    for (size_t offset = 0; offset < violations.size; offset += sizeof(struct violation)) {
        struct violation violation;
        memcpy(&violation, violations.data + offset, sizeof violation);
        handle_violation(link, &violation);
    }
}

static size_t take_messages(struct nats_link *link, struct nats_message messages[static READ_BATCH]) {
    size_t count = 0;
    lock_scope(&link->io);
    for (enum nats_subscription kind = 0; kind < SUBSCRIPTION_COUNT; kind++) {
        uint64_t queued = 0;
        natsSubscription_QueuedMsgs(link->subscriptions[kind], &queued);
        for (natsMsg *message; queued && count < READ_BATCH; queued--) {
            if (natsSubscription_NextMsg(&message, link->subscriptions[kind], 0))
                continue;
            const char *data = natsMsg_GetData(message);
            messages[count] =
                (struct nats_message){kind, natsMsg_GetSubject(message), natsMsg_GetReply(message),
                                      data ? data : "", (size_t)natsMsg_GetDataLength(message)};
            link->processed[link->processed_count++] = message;
            link->processed_bytes += messages[count++].size;
        }
    }
    return count;
}

/* The server gives a NATS account's max_payload in a second INFO, after libnats has finished connecting, but
 * before any message. A later INFO can change it again. */
static void read_input(struct nats_link *link) {
    struct nats_message messages[READ_BATCH];
    lock_acquire(&link->io);
    natsConnection_ProcessReadEvent(link->connection);
    int64_t limit = MIN(natsConnection_GetMaxPayload(link->connection), INT32_MAX);
    lock_release(&link->io);
    if (limit < SMALLEST_PAYLOAD) {
        fault_format(&link->failure, ISO_E_UNREACHABLE,
                     "NATS at %s has a max_payload under %d bytes for this daemon; raise it",
                     link->dialer.address, SMALLEST_PAYLOAD);
        return;
    }
    for (size_t count = READ_BATCH; count == READ_BATCH;) {
        if (link->processed_count >= MOST_PROCESSED || link->processed_bytes >= MOST_PROCESSED_BYTES)
            free_processed(link);
        count = take_messages(link, messages);
        if ((count || link->max_payload) && link->max_payload != (size_t)limit) {
            link->max_payload = (size_t)limit;
            link->listener->max_payload_set(link->listener, link->max_payload);
        }
        if (count)
            link->listener->received(link->listener, messages, count);
    }
}

/* libnats has refused the next message in the outbox. A message that is too large is reported and skipped.
 * After any other error libnats may hold a part of the message, so the connection has to end. */
static void handle_refusal(struct nats_link *link, natsStatus refusal) {
    if (refusal != NATS_MAX_PAYLOAD) {
        fault_format(&link->failure, ISO_E_UNREACHABLE, "cannot publish to NATS at %s: %s",
                     link->dialer.address, natsStatus_GetText(refusal));
        return;
    }
    /* No other thread writes while `taken` is not empty, so the message stays valid without `io`. */
    struct publication publication = outbox_peek(&link->outbox);
    struct fault fault;
    fault_format(&fault, ISO_E_TOO_LARGE,
                 "it is %zu bytes, and the max_payload of NATS has shrunk to %zu bytes",
                 reader_left(&publication.body), link->max_payload);
    link->listener->publish_failed(link->listener, &publication, &fault);
    lock_scope(&link->io);
    outbox_skip(&link->outbox);
}

enum write_result {
    WRITE_DONE,
    WRITE_MORE,    /* there is more, and the socket may take it */
    WRITE_BLOCKED, /* there is more, and the socket is full */
    WRITE_CLOSED,
};

static enum write_result write_output(struct nats_link *link) {
    lock_acquire(&link->io);
    bool has_output = is_writing(link) || outbox_size(&link->outbox);
    bool is_blocked = has_output && !poll_for_writing(link);
    if (has_output && !is_blocked) {
        outbox_take(&link->outbox, SIZE_MAX);
        write_batch(link);
    }
    bool is_closed = natsConnection_IsClosed(link->connection);
    bool has_more = is_writing(link);
    natsStatus refusal = link->outbox.refusal;
    lock_release(&link->io);
    if (is_closed)
        return WRITE_CLOSED;
    scheduler_enter_loop();
    if (refusal)
        handle_refusal(link, refusal);
    if (outbox_has_drained(&link->outbox))
        link->listener->drained(link->listener);
    scheduler_leave_loop(link->scheduler);
    return is_blocked ? WRITE_BLOCKED : has_more || outbox_size(&link->outbox) ? WRITE_MORE : WRITE_DONE;
}

static void serve(struct nats_link *link) {
    struct pollfd sources[] = {{link->adapter.socket, 0, 0}, {link->wake_fd, POLLIN, 0}};
    while (!link->failure.code) {
        bool is_stopping = relaxed_load(&link->is_stopping);
        enum write_result written = write_output(link);
        if (written == WRITE_CLOSED || link->failure.code || (is_stopping && written != WRITE_MORE))
            return;
        sources[0].events = written == WRITE_DONE ? POLLIN : POLLIN | POLLOUT;
        poll(sources, 2, is_stopping ? 0 : -1);
        scheduler_enter_loop();
        if (sources[1].revents) {
            eventfd_read(link->wake_fd, &(eventfd_t){0});
            handle_violations(link);
        }
        if (sources[0].revents & ~POLLOUT)
            read_input(link);
        scheduler_leave_loop(link->scheduler);
        resubscribe_if_due(link);
    }
}

static void explain_loss(struct nats_link *link) {
    const char *text = NULL;
    lock_scope(&link->io);
    natsConnection_GetLastError(link->connection, &text);
    /* libnats keeps the text of an earlier violation, which does not end a connection. */
    if (!text || !*text || violation_parse(&(struct violation){0}, text))
        text = "it closed the connection";
    lock_acquire(&link->lock);
    text = link->was_aborted ? "it does not answer" : text;
    lock_release(&link->lock);
    fault_format(&link->failure, ISO_E_UNREACHABLE, "lost NATS at %s: %.200s", link->dialer.address, text);
}

/* The pause is random, so that a server that comes back does not get every daemon at once. */
static void pause_between_rounds(struct nats_link *link) {
    uint64_t longest = MIN(link->dialer.config->timeout_ms / 4, LONGEST_PAUSE_MS);
    eventfd_read(link->wake_fd, &(eventfd_t){0});
    if (!relaxed_load(&link->is_stopping))
        poll(&(struct pollfd){link->wake_fd, POLLIN, 0}, 1, (int)(longest - random_bits() % (longest / 2)));
}

static void *run(void *argument) {
    struct nats_link *link = argument;
    is_link_thread = true;
    for (size_t tries = 1; !relaxed_load(&link->is_stopping); tries++) {
        if (open_connection(link)) {
            uint64_t since = clock_now();
            link->listener->connected(link->listener, link->dialer.address);
            serve(link);
            if (!link->failure.code)
                explain_loss(link);
            tries = clock_now() - since > SECOND ? 0 : tries;
        }
        disconnect(link);
        link->listener->disconnected(link->listener, link->failure.text);
        if (tries >= dialer_server_count(&link->dialer)) {
            pause_between_rounds(link);
            tries = 0;
        }
    }
    block_cache_flush_thread();
    return NULL;
}

struct nats_link *link_new(const struct config_cluster *config,
                           const struct nats_subject subjects[static SUBSCRIPTION_COUNT],
                           struct scheduler *scheduler, struct link_listener *listener) {
    int wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    struct nats_link *link = wake_fd < 0 ? NULL : malloc(sizeof *link);
    if (!link) {
        close(wake_fd);
        return NULL;
    }
    *link = (struct nats_link){.scheduler = scheduler,
                               .listener = listener,
                               .wake_fd = wake_fd,
                               .socket = -1,
                               .adapter.socket = -1,
                               .resubscribe_time = NEVER};
    lock_init(&link->lock, LOCK_LEAF);
    lock_init(&link->io, LOCK_NATS_IO);
    lock_init(&link->outbox.lock, LOCK_LEAF);
    dialer_init(&link->dialer, config);
    memcpy(link->subjects, subjects, sizeof link->subjects);
    return link;
}

bool link_start(struct nats_link *link) {
    if (link->has_thread)
        return true;
    /* The new thread blocks every signal, and the threads that libnats starts from it inherit that. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    link->has_thread = pthread_create(&link->thread, NULL, run, link) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (link->has_thread)
        pthread_setname_np(link->thread, "isoport-nats");
    return link->has_thread;
}

static bool join_within(pthread_t thread, uint64_t nanoseconds) {
    uint64_t time = clock_read(CLOCK_REALTIME) + nanoseconds;
    struct timespec limit = {.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};
    return pthread_timedjoin_np(thread, NULL, &limit) == 0;
}

bool link_stop(struct nats_link *link, uint64_t deadline) {
    relaxed_store(&link->is_stopping, true);
    eventfd_write(link->wake_fd, 1);
    while (link->has_thread && !join_within(link->thread, STOP_INTERRUPT_MS * MILLISECOND)) {
        if (clock_now() >= deadline) {
            pthread_detach(link->thread);
            return false;
        }
        dialer_interrupt(link->thread);
    }
    return true;
}

void link_free(struct nats_link *link) {
    /* If the threads of libnats have not ended, one of them may yet call on_error with the link. */
    if (link->has_thread && nats_CloseAndWait(CLOSE_MS) == NATS_TIMEOUT)
        return;
    close(link->wake_fd);
    free(link);
}
