/* listen, lookup and watch. */
#include "client/cli/arguments.h"
#include "client/cli/clock.h"
#include "client/cli/holder.h"
#include "client/cli/input.h"

#include <inttypes.h>

static int await_delivery(struct session *session, struct holder *holder, iso_message **message) {
    int status;
    while (!(status = holder_receive(session, holder, message)) && (!*message || iso_message_gap(*message))) {
        if (!*message && (status = session_idle(session)))
            break;
        iso_message_free(*message);
    }
    return status;
}

/* `reply` is empty if calls are to fail. */
static int print_next(struct session *session, struct holder *holder, const struct buffer *reply) {
    scoped_message message = NULL;
    int status = await_delivery(session, holder, &message);
    if (status || (status = session_print_message(session, message)) || !iso_message_is_call(message))
        return status;
    /* A reply tells the caller that its message was handled, so it is written out first. */
    if ((status = session_flush(session)))
        return status;
    if (reply->size)
        return holder_check_reply(session, iso_reply(session->client, message, reply->data, reply->size));
    const char *why = "this port only listens; post to it, or start isoport listen with --reply";
    return holder_check_reply(session, iso_reply_error(session->client, message, why, NULL, 0));
}

static int run_listen(struct session *session) {
    const struct option_value *count = &session->options[OPTION_COUNT];
    const char *reply_json = session->options[OPTION_REPLY].text;
    session->reconnects = true;
    scoped_buffer reply = {0};
    struct holder holder;
    int status = reply_json ? input_from_argument(session, reply_json, &reply) : 0;
    if (!status)
        status = holder_open(session, &holder, "listen", 0);
    for (uint64_t printed = 0; !status && (!count->text || printed < count->number); printed++)
        status = print_next(session, &holder, &reply);
    return status;
}

const struct command listen_command = {
    .name = "listen",
    .arguments = "NAME",
    .fewest = 1,
    .most = 1,
    .summary = "Hold a name and print what arrives",
    .details =
        "Each message is one line of JSON. A call is printed too, and fails unless --reply is given.\n"
        "If the daemon restarts, it connects again. Gaps and missed messages are told on standard error.",
    .options = {{OPTION_COUNT, "Exit after this many messages"},
                {OPTION_REPLY, "Answer every call with this"},
                {OPTION_POOL, "Share the name with others: each message goes to one"},
                {OPTION_TOPIC, "Subscribe to the name: each post goes to all"}},
    .run = run_listen,
};

static int64_t milliseconds_since(uint64_t began) {
    return (int64_t)((clock_microseconds() - began) / 1000);
}

/* Counts whole tenths of a second, so that after a prompt connection a timeout names the time that was typed.
 * It is never 0 for a wait that was asked for, so that running out of time is still a timeout. */
static int wait_left(int wait_ms, uint64_t began) {
    int64_t left = wait_ms - milliseconds_since(began) / 100 * 100;
    return wait_ms <= 0 ? wait_ms : left > 0 ? (int)left : 1;
}

/* One wait covers the daemon's start, any restart, and the name. */
static int run_lookup(struct session *session) {
    int wait_ms = arguments_timeout(session, OPTION_WAIT, 0);
    for (uint64_t began = clock_microseconds();;) {
        session->daemon_wait_ms = wait_left(wait_ms, began);
        int status = session_connect(session);
        if (status)
            return status;
        iso_port port;
        int left_ms = wait_left(wait_ms, began);
        int result = iso_lookup(session->client, session->arguments[0], left_ms, &port);
        if (!result)
            return session_print(session, "%" PRIu64, port);
        bool has_time = wait_ms == ISO_FOREVER || milliseconds_since(began) < wait_ms;
        if (result != ISO_E_DISCONNECTED || !has_time)
            return session_check(session, result);
        iso_disconnect(session->client);
        session->client = NULL;
    }
}

const struct command lookup_command = {
    .name = "lookup",
    .arguments = "NAME",
    .fewest = 1,
    .most = 1,
    .listing = "names",
    .summary = "Print the id of the port that holds a name",
    .details = "Without --wait, it fails at once if there is no daemon, or if nobody holds the name.",
    .options = {{OPTION_WAIT, "How long to wait for the daemon and the name, such as 2s or forever"}},
    .run = run_lookup,
};

static int run_watch(struct session *session) {
    iso_address watched;
    int status = arguments_address(session, session->arguments[0], &watched);
    if (status || (status = session_connect(session)))
        return status;
    iso_client *client = session->client;
    iso_port listener;
    int result = watched.name ? iso_lookup(client, watched.name, 0, &watched.port) : 0;
    if (!result && !(result = iso_open_labelled(client, "watch", &listener)))
        result = iso_watch(client, watched.port, listener);
    scoped_message notice = NULL;
    if ((status = session_check(session, result)) || (status = session_receive(session, &notice)))
        return status;
    return session_print_message(session, notice);
}

const struct command watch_command = {
    .name = "watch",
    .arguments = "TO",
    .fewest = 1,
    .most = 1,
    .listing = "names",
    .summary = "Wait until a port closes",
    .details = "TO is a name or a port id. It prints the notice, which gives the reason.",
    .run = run_watch,
};
