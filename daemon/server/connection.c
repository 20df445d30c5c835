#include "daemon/server/connection.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/server/inbound.h"
#include "daemon/server/outbound.h"
#include "daemon/server/result.h"
#include "daemon/service/access/access.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    HELLO_SECONDS = 5,
    ROUNDS_PER_TURN = 8,
    IDLE_CAPACITY = 2048, /* what an empty output may keep; thousands of clients may be idle */
    OWED_CALL_COST = 512, /* it keeps the request, even once the caller has stopped paying for that */
    /* What a share is never asked for, so that a client at its limit can go on: a small frame each way, and
     * the parts of pages that the account does not follow. */
    ALLOWANCE = 16 << 10,
};

static void book(struct connection *connection, size_t size) {
    account_update(connection->client.actor.account, connection->booked, size);
    connection->booked = size;
}

void connection_book(struct connection *connection) {
    size_t input = connection->input.size - connection->input_start;
    book(connection, (input > connection->reserved ? input : connection->reserved) +
                         connection->output.bytes.size + connection->owed.table.count * OWED_CALL_COST);
}

static void shrink(struct buffer *buffer, size_t needed) {
    if (buffer->capacity <= needed + needed / 4 + IDLE_CAPACITY)
        return;
    uint8_t *data = realloc(buffer->data, needed + 1);
    if (!data)
        return;
    buffer->data = data;
    buffer->capacity = needed + 1;
}

/* A share pays for what its buffers hold, so one byte must not keep the room of a large frame. */
static void shrink_buffers(struct connection *connection) {
    struct buffer *input = &connection->input, *output = &connection->output.bytes;
    inbound_drop_handled(connection);
    shrink(input, input->size > connection->reserved ? input->size : connection->reserved);
    shrink(output, output->size);
}

static void end(struct connection *connection) {
    struct actor *actor = &connection->client.actor;
    struct event_loop *loop = connection->loop;
    if (connection->awaits_hello)
        timer_cancel(&actor->broker->timers, &connection->hello_timer);
    stall_deinit(&connection->stall);
    flow_deinit(&connection->flow, actor);
    outbound_abandon(connection);
    client_close(&connection->client);
    /* Only now, so that whoever sees the socket close finds the client's names free. */
    channel_deinit(&connection->channel);
    owed_deinit(&connection->owed);
    buffer_deinit(&connection->input);
    book(connection, 0);
    account_refund(&actor->broker->account, sizeof *connection);
    quota_refund(actor->account, connection->allowance);
    actor_destroy(actor);
    atomic_fetch_sub_explicit(&loop->connections, 1, memory_order_release); /* for the loop's end */
}

static void heed_end(struct connection *connection) {
    struct fault fault;
    if (relaxed_load(&connection->is_dismissed))
        fault_format(&fault, ISO_E_DISCONNECTED, "the daemon is stopping");
    else if (connection->awaits_hello && relaxed_load(&connection->hello_is_late))
        fault_format(&fault, ISO_E_TIMEOUT, "no hello came within %d s", HELLO_SECONDS);
    else if (connection->channel.is_corrupt)
        fault_format(&fault, ISO_E_INVALID, "a position in the shared memory is impossible");
    else
        return;
    result_fatal(connection, &fault);
}

/* False if the turn is over. The connection may then be another thread's, or freed. */
static bool run_round(struct connection *connection, bool is_last) {
    struct actor *actor = &connection->client.actor;
    struct output *output = &connection->output;
    access_refresh(&connection->client);
    outbound_take_mail(connection);
    heed_end(connection);
    channel_hear_bells(&connection->channel);
    enum inbound inbound = inbound_serve(connection);
    outbound_flush(connection);
    if (connection->is_over) {
        end(connection);
        return false;
    }
    if (account_is_quota(actor->account))
        shrink_buffers(connection);
    connection_book(connection);
    if (!output_is_empty(output))
        stall_observe(&connection->stall, output);
    if (inbound == INBOUND_MORE || is_last) {
        scheduler_requeue(&actor->broker->scheduler, &actor->task);
        return false;
    }
    if (!connection->input.size)
        buffer_deinit(&connection->input);
    if (output_is_empty(output) && output->bytes.capacity > IDLE_CAPACITY)
        buffer_deinit(&output->bytes);
    return !channel_rest(&connection->channel, inbound == INBOUND_DRAINED) || !outbound_rest(connection);
}

static void run(struct task *task) {
    struct connection *connection = connection_of(container_of(task, struct actor, task));
    for (unsigned round = 1; run_round(connection, round == ROUNDS_PER_TURN); round++) {
    }
}

static void free_connection(struct actor *actor) {
    struct connection *connection = connection_of(actor);
    if (connection->allowance) {
        quota_refund(actor->account, sizeof *connection);
        account_release(actor->account);
    }
    access_deinit_client(&connection->client);
    free(connection);
}

static const struct actor_ops client_type = {
    .noun = "client", .run = run, .free = free_connection, .runs_inline = true, .is_process = true};

static void on_hello_timeout(struct timer *timer, uint64_t now) {
    (void)now;
    struct connection *connection = container_of(timer, struct connection, hello_timer);
    relaxed_store(&connection->hello_is_late, true);
    actor_wake(&connection->client.actor);
}

static int read_groups(int socket, struct credentials *credentials, struct fault *fault) {
    socklen_t size = 0;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0)
        return 0;
    /* Some sandboxes lack the option. Rules only ever add rights, so it is safe to know of no groups. */
    if (errno == ENOPROTOOPT || errno == EOPNOTSUPP)
        return 0;
    if (errno == ERANGE && (credentials->groups = malloc(size)) &&
        getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, credentials->groups, &size) == 0) {
        credentials->group_count = size / sizeof(gid_t);
        return 0;
    }
    fault_format(fault, ISO_E_LIMIT, "cannot learn the client's groups: %m");
    free(credentials->groups);
    return ISO_E_LIMIT;
}

/* The struct is charged until it is freed: a post that waits for room keeps it long after the end. */
static int charge_share(struct connection *connection, size_t group_count, struct fault *fault) {
    struct account *share = connection->client.actor.account;
    size_t allowance = ALLOWANCE + group_count * sizeof(gid_t);
    if (!account_is_quota(share))
        return 0;
    int error = account_check(share, sizeof *connection + allowance, fault);
    if (error)
        return error;
    quota_charge(account_retain(share), sizeof *connection + allowance);
    connection->allowance = allowance;
    return 0;
}

static int admit(struct connection *connection, int socket, const struct ucred *peer, struct fault *fault) {
    struct actor *actor = &connection->client.actor;
    connection->awaits_hello = true;
    connection->hello_timer.on_expiry = on_hello_timeout;
    timer_arm(&actor->broker->timers, &connection->hello_timer, clock_now() + HELLO_SECONDS * SECOND);
    if (!channel_init(&connection->channel, connection->loop, socket, actor))
        return fault_no_memory(fault);
    struct credentials credentials = {.uid = peer->uid, .gid = peer->gid};
    int error = read_groups(socket, &credentials, fault);
    if (!error)
        error = access_check_connect(connection->loop->service->access, &connection->client, socket,
                                     &credentials, fault);
    if (!error)
        error = charge_share(connection, credentials.group_count, fault);
    return error ? error : client_add(&connection->client, fault);
}

void connection_start(struct event_loop *loop, int socket) {
    struct broker *broker = loop->service->broker;
    struct connection *connection = calloc(1, sizeof *connection);
    struct ucred peer;
    if (!connection || getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer})) {
        log_rate_limited(&broker->refusal_log, "dropped a new connection: %m");
        free(connection);
        close(socket);
        return;
    }
    struct actor *actor = &connection->client.actor;
    actor_init(actor, broker, &client_type, peer.uid, (uint32_t)peer.pid);
    account_charge(&broker->account, sizeof *connection);
    relaxed_add(&loop->connections, 1);
    relaxed_store(&connection->client.transport, "socket");
    connection->loop = loop;
    flow_init(&connection->flow);
    stall_init(&connection->stall, actor);
    struct fault fault;
    if (admit(connection, socket, &peer, &fault))
        result_fatal(connection, &fault);
    scheduler_submit(&broker->scheduler, &actor->task, RUN_QUEUE_WOKEN);
}

void connection_dismiss(struct connection *connection) {
    relaxed_store(&connection->is_dismissed, true);
    actor_wake(&connection->client.actor);
}
