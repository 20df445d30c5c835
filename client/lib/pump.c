#include "client/lib/pump.h"

#include <errno.h>

void pump_lose(iso_client *client, const char *why) {
    if (client->lost.code)
        return;
    fault_format(&client->lost, ISO_E_DISCONNECTED, "the connection to the daemon at %s is lost: %s",
                 client->address.sun_path, why);
    output_deinit(&client->output);
    transport_hang_up(&client->link->transport);
}

static void lose_to_errno(iso_client *client, int error) {
    bool ended = error == EPIPE || error == ECONNRESET;
    pump_lose(client, ended ? "it closed it, or has stopped" : strerror(error));
}

static void take_fatal(iso_client *client, iso_message *result) {
    pump_lose(client, result->text);
    /* A refusal at the door, such as `denied`, is the error of iso_connect, or of an attempt to reconnect. */
    if (!client->info.id)
        fault_format(&client->lost, result->status, "%s", result->text);
    iso_message_free(result);
}

static void ask_for_rings(iso_client *client) {
    client->upgrade = (struct upgrade){.state = UPGRADE_UNDER_WAY, .request_id = client_next_id(client)};
    size_t start = output_begin_request(&client->output, client->upgrade.request_id, "share_memory");
    write_nil(&client->output.bytes);
    if (!output_end_frame(&client->output, start, NULL, 0))
        client->upgrade.state = UPGRADE_NONE;
}

static void take_rings(iso_client *client, iso_message *result) {
    transport_map_rings(&client->link->transport, result->status ? 0 : result_number(result, "ring_size"));
    iso_message_free(result);
    if (!client->link->transport.rings.pair.memory)
        client->upgrade.state = UPGRADE_NONE;
    link_write(client->link, NULL, 0); /* switches, even if there is nothing to send */
}

static void take_switch(iso_client *client, iso_message *frame) {
    iso_message_free(frame);
    client->upgrade.state = UPGRADE_NONE;
    input_clear(&client->input); /* the rest were bells */
    if (!transport_switch_input(&client->link->transport))
        pump_lose(client, "it went over to shared memory unasked");
}

static void take_result(iso_client *client, iso_message *result) {
    enum id_tag tag = id_tag(result->id);
    bool in_flight = tag == ID_TICKET && tickets_remove(&client->tickets, result->id);
    if (tag == ID_POST && !result->status)
        client->flow.posts.accepted++;

    if (result->fatal) {
        take_fatal(client, result);
    } else if (client->reconnect.phase) {
        reconnect_take_result(client, result);
    } else if (result->id && result->id == client->upgrade.request_id) {
        take_rings(client, result);
    } else if (!result->id && result->status) {
        flow_take_refusal(&client->flow, result, client->flow.earlier_posts + result->ordinal);
    } else if (result->id && result->id == client->awaited_id) {
        client->flow.posts.refused += tag == ID_POST && result->status;
        client->awaited = result;
        client->awaited_id = 0;
    } else if (in_flight) {
        inbox_push(&client->inbox, result);
    } else if (tag == ID_SYNC) {
        flow_take_sync(&client->flow, result);
    } else if (tag == ID_POST && result->status) { /* its sender gave up waiting, so a flush reports it */
        flow_take_refusal(&client->flow, result, id_number(result->id));
    } else {
        iso_message_free(result);
    }
}

int pump_take_frame(iso_client *client) {
    iso_message *message;
    int error = input_next(&client->input, &message);
    if (error == -ENOMEM)
        return client_no_memory(client);
    if (error) {
        input_clear(&client->input);
        pump_lose(client, "what it sent is not isoport's protocol");
    }
    if (!message)
        return 0;
    if (message->kind == ISO_CALL)
        message->link = link_ref(client->link);
    if (message->kind == ISO_RESULT)
        take_result(client, message);
    else if (message->kind && client->reconnect.enabled)
        reconnect_take_delivery(client, message);
    else if (message->kind)
        inbox_push(&client->inbox, message);
    else if (message->is_switch)
        take_switch(client, message);
    else
        iso_message_free(message);
    return 1;
}

void pump_write(iso_client *client) {
    if (client->upgrade.state == UPGRADE_DUE && !client->lost.code)
        ask_for_rings(client);
    if (!pump_has_unsent(client))
        return;
    upgrade_note(&client->upgrade, client->output.bytes.size + client->output.borrowed_size);
    int error = output_write(&client->output, client->link);
    if (!error)
        return;
    /* What the daemon sent before it went is still to be received, and may say why it went. */
    int taken;
    do
        taken = pump_take_frame(client);
    while (taken > 0 ||
           (taken == 0 && !client->lost.code && input_read(&client->input, &client->link->transport) > 0));
    lose_to_errno(client, -error);
}

bool pump_queue_throttle(iso_client *client, uint64_t id, bool on) {
    struct output *output = &client->output;
    size_t start = output_begin_request(output, id, "throttle");
    write_map(&output->bytes, 1);
    write_text(&output->bytes, "on");
    write_bool(&output->bytes, on);
    if (!output_end_frame(output, start, NULL, 0))
        return false;
    client->throttled = on;
    return true;
}

void pump_adjust_throttle(iso_client *client) {
    bool on = client->inbox.size > client->info.mailbox_size / (client->throttled ? 2 : 1);
    if (on != client->throttled && !client->lost.code &&
        pump_queue_throttle(client, client_next_id(client), on))
        pump_write(client);
}

static void expire_ticket(iso_client *client, iso_ticket ticket) {
    iso_message *result = message_new_failure(ticket, ISO_E_TIMEOUT, "the daemon did not answer in time");
    if (result)
        take_result(client, result);
}

static void fail_ticket(iso_client *client, iso_ticket ticket) {
    iso_message *result = message_new_failure(ticket, ISO_E_DISCONNECTED,
                                              "the connection to the daemon was lost before the answer came");
    if (result)
        take_result(client, result);
}

void pump_fail_tickets(iso_client *client) {
    tickets_make_due(&client->tickets);
    tickets_expire(&client->tickets, fail_ticket, client);
}

static int pump(iso_client *client, pump_goal *reached, int64_t deadline) {
    for (bool time_is_up = false;;) {
        pump_write(client);
        for (int taken = 1; taken;) {
            if (reached(client))
                return 0;
            taken = pump_take_frame(client);
            if (taken < 0)
                return taken;
        }
        if (time_is_up && !client->lost.code)
            return ISO_E_TIMEOUT;
        pump_adjust_throttle(client);
        if (reached(client)) /* that may have written the last bytes */
            return 0;
        if (client->lost.code)
            return client_fail_unusable(client);

        int64_t expiry = tickets_deadline(&client->tickets);
        int timeout_ms = deadline_left(expiry < deadline ? expiry : deadline);
        if (timeout_ms)
            transport_wait(&client->link->transport, pump_has_unsent(client), timeout_ms);
        ssize_t got = input_read(&client->input, &client->link->transport);
        if (got > 0)
            upgrade_note(&client->upgrade, (size_t)got);
        if (got < 0)
            lose_to_errno(client, (int)-got);
        if (got == 0) /* only now is it sure that their results are not merely unread */
            tickets_expire(&client->tickets, expire_ticket, client);
        /* A wait of 0 reads on until the transport is empty, so that an edge-triggered loop misses nothing.
         */
        time_is_up = !timeout_ms && (deadline ? !deadline_left(deadline) : got <= 0);
    }
}

int pump_until(iso_client *client, pump_goal *reached, int64_t deadline) {
    int status = pump(client, reached, deadline);
    if (!output_return_borrowed(&client->output))
        pump_lose(client, "there was no memory for the rest of a message");
    if (client->lost.code)
        reconnect_note_loss(client);
    return status;
}

static int fail_silent_daemon(iso_client *client, const char *what) {
    return client_fail(client, ISO_E_TIMEOUT, "the daemon at %s did not %s in time", client->address.sun_path,
                       what);
}

static bool is_drained(const iso_client *client) {
    return !client->lost.code && !pump_has_unsent(client);
}

int pump_drain(iso_client *client, int64_t deadline) {
    int status = pump_until(client, is_drained, deadline);
    return status == ISO_E_TIMEOUT ? fail_silent_daemon(client, "read") : status;
}

int pump_launch(iso_client *client, iso_ticket ticket, int status, int64_t deadline, iso_ticket *out) {
    /* Once it is queued, a daemon that does not read is reported as the ticket's timeout. */
    if (!status && pump_until(client, is_drained, deadline) == ISO_E_DISCONNECTED) {
        status = ISO_E_DISCONNECTED;
        client->undelivered = false;
        iso_message_free(inbox_take_result(&client->inbox, ticket)); /* the program never sees this ticket */
    }
    if (status)
        tickets_remove(&client->tickets, ticket);
    else
        *out = ticket;
    return status;
}

int pump_conclude(iso_client *client, iso_message *result, iso_message **out) {
    if (result->status)
        return client_fail_with_result(client, result);
    if (out)
        *out = result;
    else
        iso_message_free(result);
    return 0;
}

static bool has_awaited(const iso_client *client) {
    return client->awaited;
}

int pump_await(iso_client *client, uint64_t id, int64_t deadline, iso_message **out) {
    client->awaited_id = id;
    int status = pump_until(client, has_awaited, deadline);
    iso_message *result = client->awaited;
    client->awaited = NULL;
    client->awaited_id = 0;
    if (result)
        return pump_conclude(client, result, out);
    if (status == ISO_E_TIMEOUT)
        status = fail_silent_daemon(client, "answer");
    client->undelivered = false; /* it may have gone out */
    return status;
}
