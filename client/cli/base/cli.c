#include "client/cli/base/cli.h"

#include "client/cli/base/signals.h"
#include "proto/json.h"
#include "proto/writer.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

void cli_set_error(struct cli *cli, int code, const char *format, ...) {
    if (cli->error_code)
        return;
    cli->error_code = code;
    va_list arguments;
    va_start(arguments, format);
    append_vformat(&cli->error, format, arguments);
    va_end(arguments);
}

int cli_check(struct cli *cli, int result) {
    if (result >= 0)
        return 0;
    cli_set_error(cli, result, "%s", iso_last_error(cli->client));
    return exit_status_of(result);
}

void cli_suggest_listing(struct cli *cli, const char *listing) {
    if (cli->error_code == ISO_E_NOT_FOUND)
        append_format(&cli->error, "; see isoport %s", listing);
}

static void print_stderr_line(const char *code, const struct buffer *line) {
    scoped_buffer text = {0};
    utf8_escape(&text, line->data, line->size, "");
    buffer_append(&text, "", 1);
    fprintf(stderr, "isoport: %s%s%s\n", code, *code ? ": " : "",
            text.failed || line->failed ? "out of memory" : (char *)text.data);
}

/* Writes the error as a msgpack map, with the protocol's keys apart from `data`. */
static void write_error(struct buffer *out, struct cli *cli) {
    const iso_message *result = cli->failed_result;
    const char *name = result ? iso_message_error_name(result) : NULL;
    bool is_undelivered = result && !iso_message_delivered(result);
    write_map(out, 2 + (name != NULL) + is_undelivered);
    put_text(out, "code", iso_strerror(cli->error_code));
    if (name)
        put_text(out, "name", name);
    utf8_repair((char *)cli->error.data, cli->error.size);
    write_text(out, "message");
    write_str(out, cli->error.data, cli->error.size);
    if (is_undelivered) {
        write_text(out, "delivered");
        write_bool(out, false);
    }
}

/* The callee's data is converted apart from the map, since it may nest as deeply as a message can. */
static void print_json_error(struct cli *cli) {
    scoped_buffer map = {0};
    scoped_buffer json = {0};
    struct fault fault;
    write_error(&map, cli);
    bool is_whole = !map.failed && json_from_message(&json, map.data, map.size, &fault) == 0;
    size_t size;
    const void *data = cli->failed_result ? iso_message_data(cli->failed_result, &size) : NULL;
    if (is_whole && data) {
        json.size--; /* the closing brace */
        buffer_append_text(&json, ",\"data\":");
        is_whole = json_from_message(&json, data, size, &fault) == 0;
        buffer_append_text(&json, "}");
    }
    buffer_append(&json, "", 1);
    fprintf(stderr, "%s\n",
            is_whole && !json.failed ? (char *)json.data
                                     : "{\"code\":\"limit\",\"message\":\"out of memory\"}");
}

void cli_print_error(struct cli *cli) {
    if (!cli->error_code)
        return;
    if (cli->command && cli->command->has_json_errors && cli->options[OPTION_JSON].text)
        print_json_error(cli);
    else
        print_stderr_line(iso_strerror(cli->error_code), &cli->error);
    iso_message_free(cli->failed_result);
    cli->failed_result = NULL;
    cli->error_code = 0;
    buffer_deinit(&cli->error);
}

void print_warning(const char *format, ...) {
    scoped_buffer line = {0};
    va_list arguments;
    va_start(arguments, format);
    append_vformat(&line, format, arguments);
    va_end(arguments);
    print_stderr_line("", &line);
}

int cli_flush(struct cli *cli) {
    struct buffer *output = &cli->output;
    size_t size = output->size;
    bool incomplete = output->failed;
    buffer_truncate(output, 0);
    if (incomplete)
        return cli_fail_no_memory(cli);
    for (size_t at = 0; at < size;) {
        if (signals_interrupted())
            return STATUS_FAILED;
        ssize_t written = write(STDOUT_FILENO, output->data + at, size - at);
        if (written >= 0) {
            at += (size_t)written;
            cli->written += (uint64_t)written;
        } else if (errno == EAGAIN) { /* another process that shares the pipe made it non-blocking */
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        } else if (errno == EPIPE) { /* the reader left, as with `| head`: exit with no message */
            return STATUS_FAILED;
        } else if (errno != EINTR) {
            return cli_fail(cli, ISO_E_FAILED, "cannot write to standard output: %s", strerror(errno));
        }
    }
    return 0;
}

int cli_end_line(struct cli *cli) {
    buffer_append(&cli->output, "\n", 1);
    return cli->output.size >= OUTPUT_BATCH || cli->output.failed ? cli_flush(cli) : 0;
}

int cli_print(struct cli *cli, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_vformat(&cli->output, format, arguments);
    va_end(arguments);
    return cli_end_line(cli);
}

int cli_append_json(struct cli *cli, struct reader value) {
    struct fault fault;
    if (json_from_message(&cli->output, value.at, reader_left(&value), &fault) < 0)
        return cli_fail(cli, fault.code, "%s", fault.text);
    return 0;
}

int cli_print_message(struct cli *cli, const iso_message *message) {
    int status = cli_append_json(cli, message_reader(message));
    return status ? status : cli_end_line(cli);
}

int cli_connect(struct cli *cli) {
    if (cli->client)
        return 0;
    iso_options options = ISO_OPTIONS_INIT;
    options.socket_path = cli->options[OPTION_SOCKET].text;
    options.flags = cli->connect_flags;
    options.wait_ms = cli->daemon_wait_ms;
    int result = iso_connect(&cli->client, &options);
    int status = cli_check(cli, result);
    return result == ISO_E_INVALID ? STATUS_USAGE : status;
}

int cli_request(struct cli *cli, const char *method, const struct buffer *params, int timeout_ms,
                iso_message **result) {
    params = params ? params : &(struct buffer){0};
    int status = params->failed ? cli_fail_no_memory(cli) : cli_connect(cli);
    if (status)
        return status;
    return cli_check(cli, iso_request(cli->client, method, params->data, params->size, timeout_ms, result));
}

int cli_poll(struct cli *cli, struct pollfd *other, int max_wait_ms, const sigset_t *mask) {
    struct pollfd watched[] = {
        {.fd = iso_poll_descriptor(cli->client), .events = iso_poll_events(cli->client)},
        {.fd = other->fd, .events = other->events},
    };
    if (watched[0].fd < 0)
        return cli_check(cli, watched[0].fd);
    int wait_ms = iso_poll_timeout(cli->client);
    if (max_wait_ms != ISO_FOREVER && (wait_ms < 0 || wait_ms > max_wait_ms))
        wait_ms = max_wait_ms;
    struct timespec timeout = {wait_ms / 1000, wait_ms % 1000 * 1000000L};
    if (ppoll(watched, 2, wait_ms < 0 ? NULL : &timeout, mask) < 0 && errno != EINTR)
        return cli_fail(cli, ISO_E_FAILED, "cannot wait for the daemon: %s", strerror(errno));
    other->revents = watched[1].revents;
    return 0;
}

int cli_idle(struct cli *cli, int max_wait_ms, const sigset_t *mask) {
    struct pollfd output = {.fd = STDOUT_FILENO};
    int status = cli_flush(cli);
    if (status || (status = cli_poll(cli, &output, max_wait_ms, mask)))
        return status;
    return output.revents ? STATUS_FAILED : 0;
}

int cli_receive(struct cli *cli, iso_message **message) {
    int result;
    while ((result = iso_receive(cli->client, 0, message)) == ISO_E_TIMEOUT) {
        int status = cli_idle(cli, ISO_FOREVER, NULL);
        if (status)
            return status;
    }
    return cli_check(cli, result);
}
