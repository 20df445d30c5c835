#include "client/cli/session.h"

#include "proto/json.h"
#include "proto/utf8.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { OUTPUT_BATCH = 64 * 1024 };

__attribute__((format(printf, 2, 0))) static void append_formatted(struct buffer *out, const char *format,
                                                                   va_list arguments) {
    char *text;
    if (vasprintf(&text, format, arguments) < 0) {
        out->failed = true;
        return;
    }
    buffer_append_text(out, text);
    free(text);
}

void session_record(struct session *session, int code, const char *format, ...) {
    if (session->error_code)
        return;
    session->error_code = code;
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&session->error, format, arguments);
    va_end(arguments);
}

int session_check(struct session *session, int result) {
    if (result >= 0)
        return 0;
    session_record(session, result, "%s", iso_last_error(session->client));
    return result == ISO_E_DISCONNECTED ? STATUS_NO_DAEMON : STATUS_FAILED;
}

void session_suggest_listing(struct session *session, const char *listing) {
    if (session->error_code != ISO_E_NOT_FOUND)
        return;
    buffer_append_text(&session->error, "; see isoport ");
    buffer_append_text(&session->error, listing);
}

static void print_error_line(const char *code, const struct buffer *line) {
    scoped_buffer text = {0};
    utf8_escape(&text, line->data, line->size, "");
    buffer_append(&text, "", 1);
    fprintf(stderr, "isoport: %s%s%s\n", code, *code ? ": " : "",
            text.failed || line->failed ? "out of memory" : (char *)text.data);
}

void session_report(struct session *session) {
    if (!session->error_code)
        return;
    print_error_line(iso_strerror(session->error_code), &session->error);
    session->error_code = 0;
    buffer_deinit(&session->error);
}

void print_warning(const char *format, ...) {
    scoped_buffer line = {0};
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&line, format, arguments);
    va_end(arguments);
    print_error_line("", &line);
}

int session_flush(struct session *session) {
    struct buffer *output = &session->output;
    size_t size = output->size;
    bool incomplete = output->failed;
    buffer_truncate(output, 0);
    if (incomplete)
        return session_fail_no_memory(session);
    for (size_t at = 0; at < size;) {
        ssize_t written = write(STDOUT_FILENO, output->data + at, size - at);
        if (written >= 0)
            at += (size_t)written;
        else if (errno == EAGAIN) /* another program that shares it has made it non-blocking */
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        else if (errno == EPIPE) /* as in `| head`, which wants no complaint */
            return STATUS_FAILED;
        else
            return session_fail(session, ISO_E_FAILED, "cannot write to standard output: %s",
                                strerror(errno));
    }
    return 0;
}

int session_end_line(struct session *session) {
    buffer_append(&session->output, "\n", 1);
    return session->output.size >= OUTPUT_BATCH || session->output.failed ? session_flush(session) : 0;
}

int session_print(struct session *session, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&session->output, format, arguments);
    va_end(arguments);
    return session_end_line(session);
}

int session_print_message(struct session *session, const iso_message *message) {
    size_t size;
    const void *data = iso_message_data(message, &size);
    struct fault fault;
    if (json_from_message(&session->output, data, size, &fault) < 0)
        return session_fail(session, fault.code, "%s", fault.text);
    return session_end_line(session);
}

int session_connect(struct session *session) {
    if (session->client)
        return 0;
    iso_options options = ISO_OPTIONS_INIT;
    options.socket_path = session->options[OPTION_SOCKET].text;
    options.flags = session->reconnects ? ISO_RECONNECT : 0;
    options.wait_ms = session->daemon_wait_ms;
    int result = iso_connect(&session->client, &options);
    int status = session_check(session, result);
    return result == ISO_E_INVALID ? STATUS_USAGE : status;
}

int session_ask(struct session *session, const char *method, int timeout_ms, iso_message **result) {
    int status = session_connect(session);
    if (status)
        return status;
    return session_check(session, iso_request(session->client, method, NULL, 0, timeout_ms, result));
}

int session_sleep(struct session *session, int descriptor, short events, bool *ready) {
    struct pollfd watched[] = {
        {.fd = iso_poll_descriptor(session->client), .events = iso_poll_events(session->client)},
        {.fd = descriptor, .events = events},
    };
    *ready = false;
    if (watched[0].fd < 0)
        return session_check(session, watched[0].fd);
    if (poll(watched, 2, iso_poll_timeout(session->client)) < 0 && errno != EINTR)
        return session_fail(session, ISO_E_FAILED, "cannot wait for the daemon: %s", strerror(errno));
    *ready = watched[1].revents != 0;
    return 0;
}

int session_idle(struct session *session) {
    bool reader_gone = false;
    int status = session_flush(session);
    if (status || (status = session_sleep(session, STDOUT_FILENO, 0, &reader_gone)))
        return status;
    return reader_gone ? STATUS_FAILED : 0;
}

int session_receive(struct session *session, iso_message **message) {
    int result;
    while ((result = iso_receive(session->client, 0, message)) == ISO_E_TIMEOUT) {
        int status = session_idle(session);
        if (status)
            return status;
    }
    return session_check(session, result);
}
