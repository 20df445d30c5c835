#include "daemon/connection/connection_actor.h"

#include "daemon/connection/inbound.h"
#include "daemon/connection/outbound.h"
#include "daemon/connection/reports.h"
#include "daemon/connection/reserve.h"
#include "daemon/connection/streams.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/host/descriptor_reserve.h"
#include "daemon/service/access/access.h"
#include "daemon/service/supervisor/programs.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

enum {
    HELLO_SECONDS = 5,
    ROUNDS_PER_TURN = 8,
    MANY_DELIVERIES = 32, /* with more unfinished, the next turn is heavy, since it will have their reports */
    IDLE_CAPACITY = 2048, /* the most that an empty output buffer keeps; thousands of clients may be idle */
    /* Charged to a quota in advance, so that a client at its limit can go on. It covers a small frame in each
     * direction, and the parts of pages that account_update leaves out. */
    BASE_CHARGE = 16 << 10,
};

static void shrink(struct buffer *buffer, size_t needed) {
    if (buffer->capacity <= needed + needed / 4 + IDLE_CAPACITY)
        return;
    uint8_t *data = realloc(buffer->data, needed + 1);
    if (!data)
        return;
    buffer->data = data;
    buffer->capacity = needed + 1;
}

/* A quota pays for the bytes in a buffer, not for its capacity, so spare capacity has to stay small. */
static void shrink_buffers(struct connection *connection) {
    struct buffer *input = &connection->input, *output = &connection->output.bytes;
    connection_compact_input(connection);
    shrink(input, input->size > connection->prepaid ? input->size : connection->prepaid);
    shrink(output, output->size);
}

static void close_and_destroy(struct connection *connection) {
    struct actor *actor = &connection->client.actor;
    struct event_loop *loop = connection->loop;
    if (connection->awaits_hello)
        timer_cancel(&actor->broker->timers, &connection->hello_timer);
    reserve_leave(connection);
    unread_results_deinit(connection);
    slow_reader_deinit(&connection->slow_reader);
    flow_deinit(&connection->flow, actor);
    reports_on_disconnect(connection);
    client_close(&connection->client);
    program_detach(&connection->client);
    /* Close the socket only now, so that a client that sees it close finds its names free. */
    channel_deinit(&connection->channel);
    pending_replies_deinit(&connection->pending_replies);
    buffer_deinit(&connection->input);
    frame_batch_free(connection->batch);
    account_update(actor->account, connection->charged, 0);
    account_refund(&actor->broker->account, sizeof *connection);
    quota_refund(actor->account, connection->base_charge + connection->charged_shared);
    actor_destroy(actor);
    atomic_fetch_sub_explicit(&loop->connection_count, 1, memory_order_release); /* see shutdown.c */
}

/* This spares each round the call of check_fatal_errors, which has a large stack frame. */
static bool may_have_fatal_error(const struct connection *connection) {
    return connection->awaits_hello || relaxed_load(&connection->client.eviction) ||
           relaxed_load(&connection->has_lost_reserve) || connection->channel.is_corrupt ||
           connection->channel.is_out_of_step;
}

static __attribute__((noinline)) void check_fatal_errors(struct connection *connection) {
    struct fault fault;
    if (connection->awaits_hello && relaxed_load(&connection->hello_timed_out))
        fault_format(&fault, ISO_E_TIMEOUT, "no hello came within %d s", HELLO_SECONDS);
    else if (relaxed_load(&connection->client.eviction))
        fault_format(&fault, ISO_E_LIMIT, "this client was disconnected, because %s",
                     relaxed_load(&connection->client.eviction));
    else if (relaxed_load(&connection->has_lost_reserve))
        reserve_explain_loss(&fault);
    else if (connection->channel.is_corrupt)
        fault_format(&fault, ISO_E_INVALID, "a position in the shared memory is impossible");
    else if (connection->channel.is_out_of_step)
        fault_format(&fault, ISO_E_LIMIT, "too many batches of descriptors wait for their frames of kind 14");
    else
        return;
    connection_fail(connection, &fault);
}

/* Takes mail, reads one batch of frames, and writes the output. Returns false if the turn is over. Another
 * thread may then be running the connection, or it may have been freed. */
static bool run_round(struct connection *connection, bool is_last) {
    struct actor *actor = &connection->client.actor;
    struct output *output = &connection->output;
    if (relaxed_load(&connection->feed.is_open))
        outbound_take_feed(connection);
    access_refresh(&connection->client);
    outbound_take_mail(connection);
    if (may_have_fatal_error(connection))
        check_fatal_errors(connection);
    channel_drain_wakeups(&connection->channel);
    if (broker_is_stopping(actor->broker))
        stopping_before_round(connection);
    enum inbound_status status = inbound_read(connection);
    if (status == INBOUND_MORE && turn_is_bulk() && connection->sends_reports)
        flow_on_slow_reading(&connection->flow, actor, &output->bytes);
    outbound_flush(connection);
    if (connection->stopping.step)
        stopping_after_round(connection, status != INBOUND_EMPTY);
    if (connection->is_closing) {
        close_and_destroy(connection);
        return false;
    }
    if (account_is_quota(actor->account))
        shrink_buffers(connection);
    connection_update_charge(connection);
    if (unread_results_update(connection))
        status = INBOUND_MORE;
    uint64_t finished_count = connection->written_count - connection->unfinished.count;
    actor->task.is_heavy = !output_is_empty(output) || connection->unfinished.count > MANY_DELIVERIES;
    if (!output_is_empty(output))
        slow_reader_check(&connection->slow_reader, output->written + finished_count);
    if (status == INBOUND_MORE || is_last) {
        scheduler_requeue(&actor->broker->scheduler, &actor->task);
        return false;
    }
    if (!connection->input.size)
        buffer_deinit(&connection->input);
    unfinished_shrink(&connection->unfinished);
    if (output_is_empty(output) && output->bytes.capacity > IDLE_CAPACITY)
        buffer_deinit(&output->bytes);
    return !channel_prepare_idle(&connection->channel, status == INBOUND_EMPTY) ||
           !outbound_go_idle(connection);
}

static void run_turn(struct task *task) {
    struct connection *connection = connection_of(container_of(task, struct actor, task));
    for (unsigned round = 1; run_round(connection, round == ROUNDS_PER_TURN); round++) {
    }
}

static void free_connection(struct actor *actor) {
    struct connection *connection = connection_of(actor);
    if (connection->base_charge) {
        quota_refund(actor->account, sizeof *connection);
        account_release(actor->account);
    }
    table_clear(&connection->calls_by_id, NULL);
    access_deinit_client(&connection->client);
    config_release(connection->client.program.config);
    free(connection);
}

static bool add_shared(struct port *port, struct message *shared) {
    return feed_add(&connection_of(port->owner)->feed, port, shared);
}

static bool accepts_descriptors(struct actor *actor) {
    return connection_of(actor)->accepts_descriptors;
}

static const struct actor_ops connection_ops = {.noun = "client",
                                                .run = run_turn,
                                                .free = free_connection,
                                                .has_right = access_has_topic_right,
                                                .add_shared = add_shared,
                                                .accepts_descriptors = accepts_descriptors,
                                                .on_call_change = streams_on_call_change,
                                                .runs_inline = true,
                                                .is_process = true};

static void on_hello_timeout(struct timer *timer, uint64_t now) {
    (void)now;
    struct connection *connection = container_of(timer, struct connection, hello_timer);
    relaxed_store(&connection->hello_timed_out, true);
    actor_wake(&connection->client.actor);
}

static int read_credentials(int socket, const struct ucred *peer, struct credentials **out,
                            struct fault *fault) {
    socklen_t size = 0;
    /* Some sandboxes lack the option. Access rules only add rights, so it is safe to assume no groups. */
    bool has_groups = getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) != 0 &&
                      errno != ENOPROTOOPT && errno != EOPNOTSUPP;
    if (has_groups && errno != ERANGE)
        return fault_set(fault, ISO_E_LIMIT, "cannot learn the client's groups: %m");
    if (!(*out = credentials_new(peer->uid, peer->gid, has_groups ? size / sizeof(gid_t) : 0)))
        return fault_no_memory(fault);
    if (has_groups && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, (*out)->groups, &size) != 0)
        return fault_set(fault, ISO_E_LIMIT, "cannot learn the client's groups: %m");
    return 0;
}

/* The struct stays charged until it is freed, since a blocked post can keep it long after the disconnect. */
static int charge_quota(struct connection *connection, size_t group_count, struct fault *fault) {
    struct account *quota = connection->client.actor.account;
    size_t base_charge = BASE_CHARGE + group_count * sizeof(gid_t);
    if (!account_is_quota(quota))
        return 0;
    holder_set_new(quota, !relaxed_load(&quota->is_exempt));
    int error = account_check(quota, sizeof *connection + base_charge, fault);
    holder_set_new(quota, false);
    if (error)
        return error;
    quota_charge(account_retain(quota), sizeof *connection + base_charge);
    connection->base_charge = base_charge;
    return 0;
}

static int set_up(struct connection *connection, int socket, const struct ucred *peer, struct fault *fault) {
    struct actor *actor = &connection->client.actor;
    connection->awaits_hello = true;
    connection->hello_timer.on_expiry = on_hello_timeout;
    timer_arm(&actor->broker->timers, &connection->hello_timer, clock_now() + HELLO_SECONDS * SECOND);
    if (!channel_init(&connection->channel, connection->loop, socket, actor))
        return fault_no_memory(fault);
    program_attach(connection->loop->service->supervisor, &connection->client, socket);
    int error = read_credentials(socket, peer, &actor->credentials, fault);
    if (!error)
        error = access_check_connect(connection->loop->service->access, &connection->client, socket, fault);
    if (!error)
        error = charge_quota(connection, actor->credentials->group_count, fault);
    if (!error)
        error = client_add(&connection->client, fault);
    return error || !connection->has_used_reserve ? error : reserve_admit(connection, fault);
}

void connection_start(struct event_loop *loop, int socket, bool is_from_reserve) {
    struct broker *broker = loop->service->broker;
    struct connection *connection = calloc(1, sizeof *connection);
    struct ucred peer;
    if (!connection || getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer})) {
        log_rate_limited(&broker->refusal_log, "dropped a new connection: %m");
        free(connection);
        descriptor_reserve_give(socket);
        return;
    }
    struct actor *actor = &connection->client.actor;
    actor_init(actor, broker, &connection_ops, peer.uid, (uint32_t)peer.pid);
    account_charge(&broker->account, sizeof *connection);
    relaxed_add(&loop->connection_count, 1);
    relaxed_store(&connection->client.transport, "socket");
    connection->loop = loop;
    connection->has_used_reserve = is_from_reserve;
    list_init(&connection->reserve_link);
    flow_init(&connection->flow);
    slow_reader_init(&connection->slow_reader, actor);
    struct fault fault;
    if (set_up(connection, socket, &peer, &fault))
        connection_fail(connection, &fault);
    scheduler_submit(&broker->scheduler, &actor->task, RUN_QUEUE_WOKEN);
}

void connection_shut_down(struct connection *connection) {
    assert(registry_is_held(connection->client.actor.broker));
    relaxed_store(&connection->stopping.must_end, true);
    actor_wake(&connection->client.actor);
}
