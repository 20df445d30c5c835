#include "client/lib/reconnect.h"

#include "client/lib/gap.h"
#include "client/lib/greeting.h"

#include <poll.h>

enum {
    FIRST_BACK_OFF_MS = 10,
    LONGEST_BACK_OFF_MS = 1000,
    SEND_PATIENCE_MS = 500, /* how long sends wait for one attempt, in all */
    BACKLOG_WAIT_MS = 1,    /* the least that connect can be given */
};

void reconnect_deinit(struct reconnect *reconnect) {
    holdings_deinit(&reconnect->holdings);
    buffer_deinit(&reconnect->subjects);
    inbox_deinit(&reconnect->early);
}

/* ---- Losing a connection ---- */

/* Each wait is cut by up to half at random, so that a machine's clients do not all come back together. */
static void plan_attempt(struct reconnect *reconnect) {
    int wait_ms = reconnect->back_off_ms;
    reconnect->next_attempt = deadline_now() + wait_ms - (int)(nanoseconds_now() % (wait_ms / 2 + 1U));
    wait_ms = wait_ms ? 2 * wait_ms : FIRST_BACK_OFF_MS;
    reconnect->back_off_ms = wait_ms < LONGEST_BACK_OFF_MS ? wait_ms : LONGEST_BACK_OFF_MS;
}

static void begin_gap(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    reconnect->cause = client->lost;
    reconnect->refusal.code = 0;
    reconnect->lost_at = deadline_now();
    /* A daemon that drops each connection at once is not worth a prompt retry. */
    if (reconnect->lost_at - reconnect->restored_at > LONGEST_BACK_OFF_MS)
        reconnect->back_off_ms = 0;
    reconnect->unconfirmed_posts = flow_restart(&client->flow);
    pump_fail_tickets(client);
}

static void forget_ended_watch(struct holdings *holdings, const iso_message *delivery) {
    if (holdings->watch_count && !delivery->sender.id)
        holdings_remove_watch(holdings, result_number(delivery, "closed"), delivery->port);
}

/* What the attempt has read is not lost with it: it comes under the ids that the program knows. */
static void end_attempt(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    if (client->lost.code != ISO_E_DISCONNECTED)
        reconnect->refusal = client->lost;
    while (reconnect->early.first) {
        iso_message *delivery = inbox_take(&reconnect->early, NULL);
        delivery->port = holdings_old_id(&reconnect->holdings, delivery->port);
        forget_ended_watch(&reconnect->holdings, delivery);
        inbox_push(&client->inbox, delivery);
    }
    holdings_roll_back(&reconnect->holdings);
}

void reconnect_note_loss(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    if (!reconnect->enabled || !client->lost.code || reconnect->phase == GAP_WAITING)
        return;
    while (pump_take_frame(client) > 0)
        continue;
    if (reconnect->phase == GAP_NONE)
        begin_gap(client);
    else
        end_attempt(client);
    reconnect->phase = GAP_WAITING;
    plan_attempt(reconnect);

    link_retire(client->link);
    input_clear(&client->input);
    client->input.longest_frame = INPUT_SIZE;
    output_deinit(&client->output);
    client->upgrade = (struct upgrade){.state = UPGRADE_NONE};
    client->throttled = false;
    client->info.id = 0;
}

void reconnect_interrupt(iso_client *client) {
    pump_lose(client, "the attempt was given up");
    reconnect_note_loss(client);
}

/* ---- Restoring ---- */

static void begin_round(iso_client *client, enum gap_phase phase) {
    struct reconnect *reconnect = &client->reconnect;
    reconnect->phase = phase;
    reconnect->first_serial = client->serial + 1;
    reconnect->asked = reconnect->answered = 0;
    buffer_truncate(&reconnect->subjects, 0);
}

/* Frees `params`. They are copied, however large, since the frame is written later. */
static void ask(iso_client *client, const char *method, struct params params, void *subject) {
    struct buffer *subjects = &client->reconnect.subjects;
    buffer_append(subjects, &subject, sizeof subject);
    struct buffer *out = &client->output.bytes;
    size_t start = output_begin_request(&client->output, client_next_id(client), method);
    buffer_append(out, params.bytes.data, params.bytes.size);
    if (!params.bytes.size)
        write_nil(out);
    if (!output_end_frame(&client->output, start, NULL, 0) || params.bytes.failed || subjects->failed)
        pump_lose(client, "out of memory");
    buffer_deinit(&params.bytes);
    client->reconnect.asked = subjects->size / sizeof subject;
}

static void ask_for_ports(iso_client *client) {
    begin_round(client, GAP_OPENING);
    list_each (link, &client->reconnect.holdings.ports) {
        struct held_port *port = held_port_of(link);
        ask(client, "open", params_to_open(port->label), port);
    }
}

/* For a port that was not opened again, the old id has the daemon refuse the claim as `closed`. A watched
 * port that went with the old daemon is reported as closed at once. */
static void ask_for_names_and_watches(iso_client *client) {
    begin_round(client, GAP_CLAIMING);
    list_each (link, &client->reconnect.holdings.claims) {
        struct claim *claim = claim_of(link);
        iso_port port = claim->port->reopened_as ? claim->port->reopened_as : claim->port->id;
        if (claim->name)
            ask(client, "register", params_to_register(claim->name, port, claim->kind, claim->concurrency),
                claim);
        else
            ask(client, "watch", params_to_watch(claim->watched, port), claim);
    }
}

static void finish(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    iso_gap summary = {.reason = reconnect->cause.text,
                       .duration_ms = (uint64_t)(deadline_now() - reconnect->lost_at),
                       .unconfirmed_posts = reconnect->unconfirmed_posts};
    iso_message *news = gap_message_new(summary, &reconnect->holdings);
    if (!news) {
        pump_lose(client, "out of memory");
        return;
    }
    holdings_commit(&reconnect->holdings);
    reconnect->phase = GAP_NONE;
    reconnect->restored_at = deadline_now();
    client->upgrade.state = client->first_upgrade_state;
    inbox_push(&client->inbox, news);
    reconnect->unreceived++;
    while (reconnect->early.first)
        reconnect_take_delivery(client, inbox_take(&reconnect->early, NULL));
}

static void take_greeting(iso_client *client, iso_message *result) {
    if (!result->status) {
        client->reconnect.refusal.code = 0;
        greeting_take(client, result);
        return;
    }
    pump_lose(client, result->text);
    fault_format(&client->lost, result->status, "%s", result->text);
    iso_message_free(result);
}

static void take_answer(iso_client *client, void *subject, iso_message *result) {
    struct reconnect *reconnect = &client->reconnect;
    if (reconnect->phase == GAP_CLAIMING && result->status) {
        ((struct claim *)subject)->refusal = result;
        return;
    }
    if (reconnect->phase == GAP_OPENING && !result->status &&
        !holdings_note_reopened(&reconnect->holdings, subject, result_as_number(result)))
        pump_lose(client, "out of memory");
    iso_message_free(result);
}

void reconnect_take_result(iso_client *client, iso_message *result) {
    struct reconnect *reconnect = &client->reconnect;
    uint64_t index = id_number(result->id) - reconnect->first_serial;
    if (index >= reconnect->asked) {
        iso_message_free(result);
        return;
    }
    if (reconnect->phase == GAP_GREETING)
        take_greeting(client, result);
    else
        take_answer(client, ((void **)reconnect->subjects.data)[index], result);
    reconnect->answered++;
    while (reconnect->phase && reconnect->answered == reconnect->asked && !client->lost.code) {
        if (reconnect->phase == GAP_GREETING)
            ask_for_ports(client);
        else if (reconnect->phase == GAP_OPENING)
            ask_for_names_and_watches(client);
        else
            finish(client);
    }
}

void reconnect_take_delivery(iso_client *client, iso_message *delivery) {
    struct reconnect *reconnect = &client->reconnect;
    if (!reconnect->phase)
        forget_ended_watch(&reconnect->holdings, delivery);
    inbox_push(reconnect->phase ? &reconnect->early : &client->inbox, delivery);
}

/* ---- Attempts ---- */

static bool attempt(iso_client *client) {
    struct reconnect *reconnect = &client->reconnect;
    if (link_replace(&client->link, &client->address, BACKLOG_WAIT_MS)) {
        plan_attempt(reconnect);
        return false;
    }
    client->lost.code = 0;
    reconnect->attempted_at = deadline_now();
    begin_round(client, GAP_GREETING);
    ask(client, "hello", greeting_params(client), NULL);
    return true;
}

bool reconnect_wait(iso_client *client, int64_t deadline) {
    const struct reconnect *reconnect = &client->reconnect;
    while (deadline_left(reconnect->next_attempt) || !attempt(client)) {
        if (!deadline_left(deadline))
            return false;
        poll(NULL, 0, deadline_left(reconnect->next_attempt < deadline ? reconnect->next_attempt : deadline));
    }
    return true;
}

static bool is_restored(const iso_client *client) {
    return client->reconnect.phase == GAP_NONE;
}

bool reconnect_try(iso_client *client) {
    reconnect_note_loss(client);
    if (!client->lost.code || reconnect_wait(client, 0)) {
        int64_t deadline = client->reconnect.attempted_at + SEND_PATIENCE_MS;
        pump_until(client, is_restored, deadline_left(deadline) ? deadline : 0);
    }
    return is_restored(client);
}

iso_port reconnect_current_port(const iso_client *client, iso_port port) {
    size_t left = client->reconnect.unreceived;
    for (const iso_message *message = client->inbox.first; left; message = message->next) {
        if (message->kind == ISO_RECONNECTED) {
            iso_port after = iso_gap_port(iso_message_gap(message), port);
            port = after ? after : port;
            left--;
        }
    }
    return port;
}
