/* post and call. */
#include "client/cli/arguments.h"
#include "client/cli/input.h"
#include "proto/reader.h"

#include <inttypes.h>
#include <stdio.h>

static int post_message(struct session *session, iso_address to, const struct buffer *message,
                        unsigned flags) {
    int timeout = arguments_timeout(session, OPTION_TIMEOUT, ISO_DEFAULT);
    return session_check(session,
                         iso_post_with(session->client, to, message->data, message->size, flags, timeout, 0));
}

/* Ends the error with what became of the stream, so that the user knows where to take it up again. */
static void append_tally(struct session *session, bool settled) {
    const iso_post_counts *posts = iso_posts(session->client);
    char tally[160];
    int size = snprintf(tally, sizeof tally, " (%s%" PRIu64 " %s accepted", settled ? "" : "at least ",
                        posts->accepted, posts->accepted == 1 ? "message was" : "messages were");
    if (posts->refused && posts->first_refused <= posts->accepted)
        snprintf(tally + size, sizeof tally - (size_t)size,
                 ", some of them after message %" PRIu64 " was refused", posts->first_refused);
    buffer_append_text(&session->error, tally);
    buffer_append_text(&session->error, ")");
}

static int post_stream(struct session *session, iso_address to) {
    int status = session_connect(session);
    if (status)
        return status;
    const iso_post_counts *posts = iso_posts(session->client);
    scoped_buffer message = {0};
    struct input input;
    input_init(&input, session);
    while (!status && !posts->refused && !(status = input_next(&input, &message)) && message.size)
        status = post_message(session, to, &message, ISO_MORE);
    input_deinit(&input);
    /* The daemon bounds this wait: it refuses a post whose own time is up. */
    int flushed = session_check(session, iso_flush(session->client, ISO_FOREVER));
    if (status || flushed)
        append_tally(session, posts->accepted + posts->refused == posts->sent);
    return status ? status : flushed;
}

static int run_post(struct session *session) {
    iso_address to;
    int status = arguments_address(session, session->arguments[0], &to);
    if (status)
        return status;
    if (strcmp(session->arguments[1], "-") == 0)
        return post_stream(session, to);
    scoped_buffer message = {0};
    if ((status = input_from_argument(session, session->arguments[1], &message)) ||
        (status = session_connect(session)))
        return status;
    return post_message(session, to, &message, ISO_CONFIRM);
}

const struct command post_command = {
    .name = "post",
    .arguments = "TO JSON|-",
    .fewest = 2,
    .most = 2,
    .listing = "names",
    .summary = "Post a message, or each one on standard input",
    .details = "TO is a name or a port id. With -, each JSON value is posted as it arrives, until one is\n"
               "broken or refused; the error then says how many were accepted.",
    .options = {{OPTION_TEXT, "Send the argument, or each line of input, as a string"},
                {OPTION_TIMEOUT,
                 "How long a message may wait for room (default: the daemon's send_timeout)"}},
    .run = run_post,
};

static void append_callee_data(struct session *session) {
    size_t size;
    const void *data = iso_last_error_data(session->client, &size);
    scoped_buffer json = {0};
    struct fault fault;
    if (!data || json_from_message(&json, data, size, &fault) < 0)
        return;
    /* A script that raises a string gives it as both the sentence and the data. */
    struct reader value = reader_of(data, size);
    struct token text;
    if (reader_next(&value, &text) && token_equals(&text, iso_last_error(session->client)))
        return;
    buffer_append_text(&session->error, " (data: ");
    buffer_append(&session->error, json.data, json.size);
    buffer_append_text(&session->error, ")");
}

static int run_call(struct session *session) {
    iso_address to;
    scoped_buffer message = {0};
    scoped_message reply = NULL;
    int status = arguments_address(session, session->arguments[0], &to);
    if (status || (status = input_from_argument(session, session->arguments[1], &message)) ||
        (status = session_connect(session)))
        return status;
    int timeout = arguments_timeout(session, OPTION_TIMEOUT, ISO_DEFAULT);
    status =
        session_check(session, iso_call(session->client, to, message.data, message.size, timeout, &reply));
    if (!status)
        return session_print_message(session, reply);
    append_callee_data(session);
    return status;
}

const struct command call_command = {
    .name = "call",
    .arguments = "TO JSON|-",
    .fewest = 2,
    .most = 2,
    .listing = "names",
    .summary = "Send a message and print the reply",
    .details = "TO is a name or a port id. With -, the message is the one JSON value on standard input.",
    .options = {{OPTION_TIMEOUT,
                 "How long to wait, such as 250ms or forever (default: the daemon's call_timeout)"}},
    .run = run_call,
};
