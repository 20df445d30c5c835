#include "daemon/cluster/link.h"

#include "daemon/base/block_cache.h"
#include "daemon/base/log.h"
#include "daemon/base/random.h"
#include "daemon/cluster/adapter.h"
#include "daemon/cluster/dial.h"
#include "daemon/cluster/outbox.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* With TLS, libnats blocks until it has written all that it was given, and nothing is read meanwhile. So
     * it is given messages only when the socket polls as writable, and stops getting them at this size. */
    WRITE_BATCH = 64 << 10,
    SURE_TO_FIT = 4096, /* a socket that polls as writable takes this much at once */
    ARRIVALS_AT_ONCE = 256,
    /* libnats wakes a thread to free each message, so they are given back in heaps. */
    MOST_SPENT = 64,
    MOST_SPENT_BYTES = 256 << 10,
    CLOSE_MS = 250,
    LONGEST_PAUSE_MS = 500,
    STOP_INTERRUPT_MS = 10,
};

struct link {
    struct subject inlets[INLET_COUNT];
    struct scheduler *scheduler;
    struct link_listener *listener;
    int bell;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_stopping; /* publishes nothing: the bell follows it */
    struct outbox outbox;    /* its writer is whoever holds `io` */

    struct lock lock; /* a leaf */
    int socket;       /* the adapter's, or -1 without a connection */
    bool is_cut;
    bool had_backlog; /* at the last link_is_sending_backlog */
    uint64_t bytes_acknowledged;
    const natsConnection *reporter; /* whose violations are wanted, or NULL */
    struct buffer violations;       /* of struct violation, for the link's thread to report */

    /* Held for every call on the connection. Only the link's thread waits for it. */
    struct lock io;
    natsConnection *connection;
    natsSubscription *subscriptions[INLET_COUNT];
    struct adapter adapter;

    /* The thread's own. */
    struct dial dial;
    struct fault failure; /* why the link itself gives up on the connection; its code is 0 until then */
    size_t max_payload;   /* what the listener was told, or 0 */
    bool is_denied[INLET_COUNT];
    uint64_t resubscribe_time;
    natsMsg *spent[MOST_SPENT + ARRIVALS_AT_ONCE];
    size_t spent_count, spent_bytes;
};

static _Thread_local bool is_link_thread;

bool link_has_room(struct link *link, size_t limit) {
    return outbox_has_room(&link->outbox, limit);
}

bool link_publish(struct link *link, const struct publication *publication) {
    return outbox_add(&link->outbox, publication);
}

/* With `io` held, and the socket writable: writes what libnats has left, or else the next batch. */
static void write_batch(struct link *link) {
    if (!link->adapter.has_unwritten)
        outbox_pass(&link->outbox, link->connection, WRITE_BATCH);
    if (link->adapter.has_unwritten)
        natsConnection_ProcessWriteEvent(link->connection);
}

/* With `io` held: POLLOUT if the socket is writable, with other bits if it has failed. */
static short poll_for_writing(struct link *link) {
    struct pollfd socket = {link->adapter.socket, POLLOUT, 0};
    poll(&socket, 1, 0);
    return socket.revents;
}

/* With `io` held: whether some of what was taken from the outbox has yet to be written. */
static bool is_writing(struct link *link) {
    return link->adapter.has_unwritten || link->outbox.taken.size;
}

/* False if it leaves anything for the link's thread to do. */
static bool write_in_place(struct link *link) {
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

void link_flush(struct link *link) {
    size_t size = outbox_size(&link->outbox);
    if (size && !is_link_thread && (size > SURE_TO_FIT || !write_in_place(link)))
        eventfd_write(link->bell, 1);
}

void link_cut(struct link *link) {
    lock_scope(&link->lock);
    link->is_cut = link->socket >= 0;
    if (link->is_cut)
        shutdown(link->socket, SHUT_RDWR);
}

bool link_is_sending_backlog(struct link *link) {
    struct tcp_info info = {0};
    lock_scope(&link->lock);
    if (link->socket >= 0)
        getsockopt(link->socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    bool has_advanced = link->had_backlog && info.tcpi_bytes_acked > link->bytes_acknowledged;
    link->had_backlog = info.tcpi_notsent_bytes > 0;
    link->bytes_acknowledged = info.tcpi_bytes_acked;
    return has_advanced;
}

void link_check_deadline(struct link *link) {
    if (dial_is_overdue(&link->dial))
        dial_interrupt(link->thread);
}

/* On a thread of libnats, which would otherwise print the error. The text is that thread's last error. */
static void on_error(natsConnection *connection, natsSubscription *subscription, natsStatus status,
                     void *context) {
    static struct log_limiter gate;
    (void)subscription;
    struct link *link = context;
    struct violation violation;
    natsStatus status_of_text;
    const char *text = nats_GetLastError(&status_of_text);
    if (!text || status_of_text != status)
        text = natsStatus_GetText(status);
    if (!violation_parse(&violation, text)) {
        log_rate_limited(&gate, "NATS reports: %.200s", text);
        return;
    }
    lock_scope(&link->lock);
    if (connection == link->reporter) {
        buffer_append(&link->violations, &violation, sizeof violation);
        eventfd_write(link->bell, 1);
    }
}

static natsStatus set_callbacks(natsOptions *options, void *context) {
    struct link *link = context;
    natsStatus status = natsOptions_SetErrorHandler(options, on_error, link);
    return status ? status : adapter_install(&link->adapter, options);
}

static void free_spent(struct link *link) {
    while (link->spent_count)
        natsMsg_Destroy(link->spent[--link->spent_count]);
    link->spent_bytes = 0;
}

/* Without a connection no other thread writes, so this needs no `io`. */
static void report_unsent(struct link *link) {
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

static void hang_up(struct link *link) {
    outbox_set_open(&link->outbox, false);
    lock_acquire(&link->lock);
    link->socket = -1;
    link->is_cut = link->had_backlog = false;
    link->reporter = NULL;
    buffer_deinit(&link->violations);
    lock_release(&link->lock);
    free_spent(link);

    lock_acquire(&link->io);
    if (link->connection) {
        dial_learn(&link->dial, link->connection);
        adapter_close(&link->adapter, link->connection);
    }
    for (enum inlet inlet = 0; inlet < INLET_COUNT; inlet++) {
        natsSubscription_Destroy(link->subscriptions[inlet]);
        link->subscriptions[inlet] = NULL;
        link->is_denied[inlet] = false;
    }
    natsConnection_Destroy(link->connection);
    link->connection = NULL;
    lock_release(&link->io);

    link->max_payload = 0;
    link->resubscribe_time = NEVER;
    report_unsent(link);
}

/* With `io` held. No more is pending than one read brings, so libnats need drop nothing. */
static void subscribe(struct link *link, enum inlet inlet) {
    natsSubscription **subscription = &link->subscriptions[inlet];
    natsSubscription_Destroy(*subscription);
    *subscription = NULL;
    link->is_denied[inlet] = false;
    if (natsConnection_SubscribeSync(subscription, link->connection, link->inlets[inlet].text) ||
        natsSubscription_SetPendingLimits(*subscription, -1, -1))
        fault_format(&link->failure, ISO_E_UNREACHABLE, "cannot subscribe to NATS at %s", link->dial.address);
}

/* If it returns false, `failure` says why. */
static bool open_connection(struct link *link) {
    lock_scope(&link->io);
    link->failure.code = 0;
    if (dial_next(&link->dial, set_callbacks, link, &link->connection, &link->failure))
        return false;
    for (enum inlet inlet = 0; inlet < INLET_COUNT; inlet++)
        subscribe(link, inlet);
    if (link->failure.code)
        return false;
    lock_acquire(&link->lock);
    link->socket = link->adapter.socket;
    link->reporter = link->connection;
    lock_release(&link->lock);
    outbox_set_open(&link->outbox, true);
    return true;
}

/* Schedules another try of a denied subscription, so that a permission that is added takes effect. */
static void plan_resubscription(struct link *link, enum inlet inlet) {
    link->is_denied[inlet] = true;
    link->resubscribe_time =
        clock_now() + PERMISSION_RETRY_TIMEOUTS * link->dial.config->timeout_ms * MILLISECOND;
}

static void resubscribe_if_due(struct link *link) {
    if (link->resubscribe_time == NEVER || clock_now() < link->resubscribe_time)
        return;
    link->resubscribe_time = NEVER;
    lock_scope(&link->io);
    for (enum inlet inlet = 0; inlet < INLET_COUNT; inlet++)
        if (link->is_denied[inlet])
            subscribe(link, inlet);
}

static void handle_violation(struct link *link, const struct violation *violation) {
    enum permission permission = violation->permission;
    /* Without hellos the connection is of no use, and would seem to be a server that does not answer. */
    if (permission == PERMISSION_SEND_HELLOS || permission == PERMISSION_RECEIVE_HELLOS) {
        violation_explain(violation, link->dial.address, link->dial.config->node, &link->failure);
        return;
    }
    if (permission == PERMISSION_RECEIVE_PACKETS || permission == PERMISSION_RECEIVE_PLAIN)
        plan_resubscription(link, permission == PERMISSION_RECEIVE_PLAIN ? INLET_PLAIN : INLET_PACKETS);
    link->listener->denied(link->listener, violation);
}

static void handle_violations(struct link *link) {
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

/* The server gives an account's max_payload in a second INFO, after libnats has finished connecting, but
 * before any message. A later INFO can change it again. */
static void read_in(struct link *link) {
    struct arrival arrivals[ARRIVALS_AT_ONCE];
    lock_acquire(&link->io);
    natsConnection_ProcessReadEvent(link->connection);
    int64_t limit = MIN(natsConnection_GetMaxPayload(link->connection), INT32_MAX);
    lock_release(&link->io);
    if (limit < SMALLEST_PAYLOAD) {
        fault_format(&link->failure, ISO_E_UNREACHABLE,
                     "NATS at %s has a max_payload under %d bytes for this daemon; raise it",
                     link->dial.address, SMALLEST_PAYLOAD);
        return;
    }
    for (size_t count = ARRIVALS_AT_ONCE; count == ARRIVALS_AT_ONCE;) {
        if (link->spent_count >= MOST_SPENT || link->spent_bytes >= MOST_SPENT_BYTES)
            free_spent(link);
        count = collect(link, arrivals);
        if ((count || link->max_payload) && link->max_payload != (size_t)limit) {
            link->max_payload = (size_t)limit;
            link->listener->max_payload_set(link->listener, link->max_payload);
        }
        if (count)
            link->listener->received(link->listener, arrivals, count);
    }
}

/* For the message that libnats has refused. One that is too large is reported and skipped. After any other
 * error libnats may hold a part of the message, so the connection cannot go on. */
static void handle_refusal(struct link *link, natsStatus refusal) {
    if (refusal != NATS_MAX_PAYLOAD) {
        fault_format(&link->failure, ISO_E_UNREACHABLE, "cannot publish to NATS at %s: %s",
                     link->dial.address, natsStatus_GetText(refusal));
        return;
    }
    /* No other thread writes while a taken message is left, so this one stays in place. */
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

static enum write_result write_out(struct link *link) {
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

static void serve(struct link *link) {
    struct pollfd sources[] = {{link->adapter.socket, 0, 0}, {link->bell, POLLIN, 0}};
    while (!link->failure.code) {
        bool is_stopping = relaxed_load(&link->is_stopping);
        enum write_result written = write_out(link);
        if (written == WRITE_CLOSED || link->failure.code || (is_stopping && written != WRITE_MORE))
            return;
        sources[0].events = written == WRITE_DONE ? POLLIN : POLLIN | POLLOUT;
        poll(sources, 2, is_stopping ? 0 : -1);
        scheduler_enter_loop();
        if (sources[1].revents) {
            eventfd_read(link->bell, &(eventfd_t){0});
            handle_violations(link);
        }
        if (sources[0].revents & ~POLLOUT)
            read_in(link);
        scheduler_leave_loop(link->scheduler);
        resubscribe_if_due(link);
    }
}

static void explain_loss(struct link *link) {
    const char *text = NULL;
    lock_scope(&link->io);
    natsConnection_GetLastError(link->connection, &text);
    /* libnats keeps the text of an earlier violation, which does not end a connection. */
    if (!text || !*text || violation_parse(&(struct violation){0}, text))
        text = "it closed the connection";
    lock_acquire(&link->lock);
    text = link->is_cut ? "it does not answer" : text;
    lock_release(&link->lock);
    fault_format(&link->failure, ISO_E_UNREACHABLE, "lost NATS at %s: %.200s", link->dial.address, text);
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
        if (open_connection(link)) {
            uint64_t since = clock_now();
            link->listener->connected(link->listener, link->dial.address);
            serve(link);
            if (!link->failure.code)
                explain_loss(link);
            tries = clock_now() - since > SECOND ? 0 : tries;
        }
        hang_up(link);
        link->listener->disconnected(link->listener, link->failure.text);
        if (tries >= dial_choices(&link->dial)) {
            pause_between_rounds(link);
            tries = 0;
        }
    }
    block_cache_flush_thread();
    return NULL;
}

struct link *link_new(const struct config_cluster *config, const struct subject inlets[static INLET_COUNT],
                      struct scheduler *scheduler, struct link_listener *listener) {
    int bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    struct link *link = bell < 0 ? NULL : malloc(sizeof *link);
    if (!link) {
        close(bell);
        return NULL;
    }
    *link = (struct link){.scheduler = scheduler,
                          .listener = listener,
                          .bell = bell,
                          .socket = -1,
                          .adapter.socket = -1,
                          .resubscribe_time = NEVER};
    lock_init(&link->lock, LOCK_LEAF);
    lock_init(&link->io, LOCK_NATS_IO);
    lock_init(&link->outbox.lock, LOCK_LEAF);
    dial_init(&link->dial, config);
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

static bool join_within(pthread_t thread, uint64_t nanoseconds) {
    uint64_t time = clock_read(CLOCK_REALTIME) + nanoseconds;
    struct timespec limit = {.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};
    return pthread_timedjoin_np(thread, NULL, &limit) == 0;
}

bool link_stop(struct link *link, uint64_t deadline) {
    relaxed_store(&link->is_stopping, true);
    eventfd_write(link->bell, 1);
    while (link->has_thread && !join_within(link->thread, STOP_INTERRUPT_MS * MILLISECOND)) {
        if (clock_now() >= deadline) {
            pthread_detach(link->thread);
            return false;
        }
        dial_interrupt(link->thread);
    }
    return true;
}

void link_free(struct link *link) {
    /* If the threads of libnats have not ended, one of them may yet call on_error with the link. */
    if (link->has_thread && nats_CloseAndWait(CLOSE_MS) == NATS_TIMEOUT)
        return;
    close(link->bell);
    free(link);
}
