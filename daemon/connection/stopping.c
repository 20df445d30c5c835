#include "daemon/connection/stopping.h"

#include "daemon/connection/outbound.h"
#include "daemon/delivery/refusal.h"
#include "daemon/disk/disk.h"

/* The position in the input just after the last frame that has been taken. */
static uint64_t input_position(const struct connection *connection) {
    return connection->bytes_read - (connection->input.size - connection->input_start);
}

/* A client that stops at a refusal must learn how the post that waits has ended, before it hears of the posts
 * behind it. Otherwise it could not tell where to resume. */
static bool awaits_outcome(const struct connection *connection) {
    return connection->client.actor.stops_at_refusal && !list_is_empty(&connection->flow.blocked_sends);
}

void stopping_before_round(struct connection *connection) {
    struct stopping *stopping = &connection->stopping;
    enum stopping_step step = relaxed_load(&stopping->must_end) ? STOPPING_LAST_INPUT : STOPPING_DRAINING;
    struct disk *disk = connection->client.actor.broker->disk;
    if (step != stopping->step) {
        stopping->disk_mark = disk_mark(disk);
        stopping->step = step;
        stopping->input_end = connection->bytes_read + channel_measure_input(&connection->channel);
    }
    if (step != STOPPING_LAST_INPUT)
        return;
    relaxed_store(&stopping->awaits_disk, !disk_has_reached(disk, stopping->disk_mark));
    outbound_take_mail(connection); /* the answers that the disk has given until that check */
    struct fault fault;
    refuse_new_work(&fault);
    if (awaits_outcome(connection))
        list_for_each (blocked, &connection->flow.blocked_sends, struct blocked_send, sender_link)
            blocked_send_withdraw(blocked, &fault);
    else
        connection->ignores_flow_control = true;
}

void stopping_after_round(struct connection *connection, bool has_more_input) {
    struct stopping *stopping = &connection->stopping;
    bool has_read = !has_more_input || input_position(connection) >= stopping->input_end;
    if (has_read && stopping->step == STOPPING_LAST_INPUT && !awaits_outcome(connection) &&
        !relaxed_load(&stopping->awaits_disk)) {
        struct fault fault;
        fault_format(&fault, ISO_E_DISCONNECTED, "the daemon is stopping");
        connection_fail(connection, &fault);
        outbound_flush(connection);
    }
    relaxed_store(&stopping->has_finished_work, has_read && !connection->unfinished.count &&
                                                    list_is_empty(&connection->client.actor.in_progress));
    relaxed_store(&stopping->has_written_all, output_is_empty(&connection->output));
}

int stopping_check_send(const struct connection *connection, size_t frame_size, struct fault *fault) {
    bool was_written_in_time = input_position(connection) - frame_size < connection->stopping.input_end;
    bool is_handling = connection->unfinished.count || connection->pending_replies.table.count;
    bool is_in_stop_hook = relaxed_load(&connection->client.program.is_stopping);
    if (connection->stopping.step == STOPPING_DRAINING &&
        (was_written_in_time || is_handling || is_in_stop_hook))
        return 0;
    return refuse_new_work(fault);
}

int stopping_check_request(struct connection *connection, size_t frame_size, struct reader request,
                           struct fault *fault) {
    struct token method;
    if (!reader_next(&request, &method))
        return 0;
    bool is_send = token_equals(&method, "enqueue");
    bool starts_code = token_equals(&method, "spawn") || token_equals(&method, "reload_isolate");
    int error = is_send || starts_code ? stopping_check_send(connection, frame_size, fault) : 0;
    if (error && is_send)
        record_refusal(&connection->client.actor, &(struct refused){0}, fault);
    return error;
}
