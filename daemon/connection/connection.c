#include "daemon/connection/connection.h"

#include "daemon/connection/result.h"

#include <sys/param.h>

/* A pending reply keeps its request in memory, even after the caller has stopped paying for the request. */
enum { PENDING_REPLY_COST = 512 };

void connection_update_charge(struct connection *connection) {
    size_t size = MAX(connection->input.size - connection->input_start, connection->prepaid) +
                  connection->channel.received.batches.size + connection->output.bytes.size +
                  unfinished_cost(&connection->unfinished) +
                  connection->pending_replies.table.count * PENDING_REPLY_COST;
    account_update(connection->client.actor.account, connection->charged, size);
    connection->charged = size;
    if (connection->charged_shared != connection->unfinished.shared) {
        quota_charge(connection->client.actor.account, connection->unfinished.shared);
        quota_refund(connection->client.actor.account, connection->charged_shared);
        connection->charged_shared = connection->unfinished.shared;
    }
}

void connection_compact_input(struct connection *connection) {
    buffer_consume(&connection->input, connection->input_start);
    connection->input_start = 0;
}

void connection_fail(struct connection *connection, const struct fault *fault) {
    struct actor *actor = &connection->client.actor;
    if (connection->is_closing)
        return;
    connection->is_closing = true;
    result_error(&connection->output.bytes, 0,
                 &(struct error_map){.code = fault->code, .text = fault->text, .is_fatal = true}, 0);
    if (fault->code != ISO_E_DISCONNECTED)
        log_rate_limited(&actor->broker->refusal_log, "disconnected %s: %s: %s", actor_title(actor).text,
                         error_name(fault->code), fault->text);
}
