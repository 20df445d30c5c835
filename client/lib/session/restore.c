#include "client/lib/session/restore.h"

#include "client/lib/frame/params.h"

#include <stdlib.h>

static int compare_changes(const void *left, const void *right) {
    iso_port first = ((const iso_port_change *)left)->before;
    iso_port second = ((const iso_port_change *)right)->before;
    return (first > second) - (first < second);
}

static const char *append_text(char **cursor, const char *text) {
    const char *start = *cursor;
    *cursor = mempcpy(*cursor, text, strlen(text) + 1);
    return start;
}

/* Builds the ISO_RECONNECTED message from `summary` and a restore that is about to be committed. Every array
 * and string is copied into the message. Returns NULL if out of memory. */
static iso_message *gap_message_new(iso_gap summary, const struct session_state *state) {
    size_t text_size = strlen(summary.reason) + 1;
    summary.port_count += list_length(&state->ports);
    list_for_each (binding, &state->bindings, struct port_binding, link) {
        if (binding->refusal && binding->name) {
            summary.lost_name_count++;
            text_size += strlen(binding->name) + 1 + strlen(binding->refusal->text) + 1;
        } else if (binding->refusal) {
            summary.lost_watches++;
        }
    }
    size_t size = sizeof summary + summary.port_count * sizeof(iso_port_change) +
                  summary.lost_name_count * sizeof(iso_lost_name) + text_size;
    iso_message *message = size <= UINT32_MAX ? message_new((uint32_t)size) : NULL;
    if (!message)
        return NULL;

    iso_gap *gap = (iso_gap *)message->frame;
    iso_port_change *changes = (iso_port_change *)(gap + 1), *change = changes;
    iso_lost_name *lost = (iso_lost_name *)(changes + summary.port_count);
    char *text = (char *)(lost + summary.lost_name_count);
    *gap = summary;
    gap->reason = append_text(&text, summary.reason);
    gap->ports = changes;
    gap->lost_names = lost;
    list_for_each (port, &state->ports, struct saved_port, link)
        *change++ = (iso_port_change){port->id, port->new_id};
    qsort(changes, summary.port_count, sizeof *changes, compare_changes);
    list_for_each (binding, &state->bindings, struct port_binding, link) {
        if (!binding->refusal || !binding->name)
            continue;
        *lost = (iso_lost_name){.port = binding->port->new_id, .code = binding->refusal->status};
        lost->name = append_text(&text, binding->name);
        lost->error = append_text(&text, binding->refusal->text);
        lost++;
    }
    message->kind = ISO_RECONNECTED;
    message->data = (const uint8_t *)"\xc0";
    message->size = 1;
    return message;
}

const iso_gap *iso_message_gap(const iso_message *message) {
    return message->kind == ISO_RECONNECTED ? (const iso_gap *)message->frame : NULL;
}

iso_port iso_gap_port(const iso_gap *gap, iso_port before) {
    const iso_port_change *change = bsearch(&(iso_port_change){.before = before}, gap->ports, gap->port_count,
                                            sizeof *gap->ports, compare_changes);
    return change ? change->after : before;
}

static void begin_round(iso_client *client, enum gap_phase phase) {
    struct reconnect *reconnect = &client->reconnect;
    reconnect->phase = phase;
    reconnect->first_request = client->serial + 1;
    reconnect->unanswered = 0;
    buffer_truncate(&reconnect->request_targets, 0);
}

/* Queues a request of the current round, and frees `params`. They are always copied, never borrowed. */
static void queue_request(iso_client *client, const char *method, struct param_map params, void *target) {
    struct buffer *request_targets = &client->reconnect.request_targets;
    buffer_append(request_targets, &target, sizeof target);
    struct buffer *out = &client->output.bytes;
    size_t start = output_begin_request(&client->output, client_next_id(client), method);
    buffer_append(out, params.bytes.data, params.bytes.size);
    if (!params.bytes.size)
        write_nil(out);
    if (!output_end_frame(&client->output, start, NULL, 0) || params.bytes.failed || request_targets->failed)
        client_drop_connection(client, "out of memory");
    buffer_deinit(&params.bytes);
    client->reconnect.unanswered++;
}

void restore_begin(iso_client *client) {
    begin_round(client, GAP_HELLO);
    client->connection->transport.expects_descriptors = client->accepts_descriptors;
    queue_request(client, "hello", params_for_hello(client->name, false, client->accepts_descriptors), NULL);
}

static void request_throttle(iso_client *client) {
    struct param_map params = {0};
    params_add_flag(&params, "on", true);
    queue_request(client, "throttle", params, NULL);
    client->throttled = true;
}

static void request_ports(iso_client *client) {
    begin_round(client, GAP_OPENING);
    if (!list_is_empty(&client->reconnect.state.ports))
        request_throttle(client);
    list_for_each (port, &client->reconnect.state.ports, struct saved_port, link)
        queue_request(client, "open", params_for_open(port->label), port);
}

/* If a port was not reopened, its old id is sent, so that the daemon refuses the binding as `closed`. A
 * watched port that died with the old daemon is reported as closed at once. */
static void request_bindings(iso_client *client) {
    begin_round(client, GAP_BINDING);
    list_for_each (binding, &client->reconnect.state.bindings, struct port_binding, link) {
        iso_port port = binding->port->new_id ? binding->port->new_id : binding->port->id;
        bool is_topic = binding->options.kind && strcmp(binding->options.kind, "topic") == 0;
        const struct buffer *interface = is_topic ? NULL : &binding->port->interface;
        struct param_map params = binding->name
                                      ? params_for_service(binding->name, port, binding->options, interface)
                                      : params_for_watch(binding->watched, port);
        if (binding->options.concurrency)
            deliveries_mark_bounded(&client->deliveries, port);
        queue_request(client, binding->name ? "register" : "watch", params, binding);
    }
}

static void finish_restore(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    iso_gap summary = {.reason = reconnect->cause.text,
                       .duration_ms = (uint64_t)(deadline_now() - reconnect->lost_at),
                       .unconfirmed_posts = reconnect->unconfirmed_posts};
    iso_message *message = gap_message_new(summary, &reconnect->state);
    if (!message) {
        client_drop_connection(client, "out of memory");
        return;
    }
    session_state_commit(&reconnect->state);
    reconnect->phase = GAP_NONE;
    reconnect->restored_at = deadline_now();
    client->upgrade.state = client->initial_upgrade_state;
    inbox_push(&client->inbox, message);
    reconnect->unread_gaps++;
}

static void on_port_or_binding_result(iso_client *client, void *target, iso_message *result) {
    struct reconnect *reconnect = &client->reconnect;
    if (reconnect->phase == GAP_BINDING && result->status) {
        ((struct port_binding *)target)->refusal = result;
        return;
    }
    if (reconnect->phase == GAP_OPENING && !result->status &&
        !session_state_set_new_id(&reconnect->state, target, result_as_number(result)))
        client_drop_connection(client, "out of memory");
    iso_message_free(result);
}

void restore_on_result(iso_client *client, iso_message *result) {
    struct reconnect *reconnect = &client->reconnect;
    uint64_t index = id_number(result->id) - reconnect->first_request;
    if (index >= reconnect->request_targets.size / sizeof(void *)) {
        iso_message_free(result);
        return;
    }
    void *target = ((void **)reconnect->request_targets.data)[index];
    if (target) {
        on_port_or_binding_result(client, target, result);
    } else if (result->status) {
        client_drop_with_result(client, result);
    } else if (reconnect->phase == GAP_HELLO) {
        reconnect->refusal.code = 0;
        client_apply_hello(client, result);
    } else {
        iso_message_free(result);
    }
    reconnect->unanswered--;
    while (reconnect->phase && !reconnect->unanswered && !client->connection_error.code) {
        if (reconnect->phase == GAP_HELLO)
            request_ports(client);
        else if (reconnect->phase == GAP_OPENING)
            request_bindings(client);
        else
            finish_restore(client);
    }
}

/* A watch ends when the daemon, whose sender id is 0, delivers its `closed` notice. */
void restore_forget_ended_watch(iso_client *client, const iso_message *delivery) {
    struct session_state *state = &client->reconnect.state;
    if (state->watch_count && !delivery->sender.id)
        session_state_remove_watch(state, result_get_number(delivery, "closed"), delivery->port);
}

void restore_abort(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    if (client->connection_error.code != ISO_E_DISCONNECTED)
        reconnect->refusal = client->connection_error;
    session_state_roll_back(&reconnect->state);
}
