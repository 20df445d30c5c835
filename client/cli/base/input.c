#include "client/cli/base/input.h"

#include "proto/writer.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";
enum { BOM_SIZE = sizeof BYTE_ORDER_MARK - 1 };

/* Fails if the connection is lost or a post was refused. No port is open, so no message can be received. */
static int check_daemon(struct cli *cli) {
    scoped_message unused = NULL;
    int result = iso_receive(cli->client, 0, &unused);
    if (iso_posts(cli->client)->refused) /* which came before any loss of the connection */
        return cli_check(cli, iso_flush(cli->client, ISO_DEFAULT));
    return cli_check(cli, result == ISO_E_TIMEOUT ? 0 : result);
}

/* The json_source for standard input. An error goes to `cli` and `input->status`, not to the fault. */
static ssize_t read_chunk(void *context, const char **text, struct fault *unused) {
    (void)unused;
    struct stdin_reader *input = context;
    struct cli *cli = input->cli;
    *text = input->chunk;
    while (!input->status) {
        struct pollfd source = {.fd = STDIN_FILENO, .events = POLLIN};
        if ((input->status = cli_poll(cli, &source, ISO_FOREVER, NULL)) ||
            (input->status = check_daemon(cli)) || !source.revents)
            continue;
        ssize_t size = read(STDIN_FILENO, input->chunk, sizeof input->chunk);
        if (size >= 0)
            return size;
        if (errno != EAGAIN)
            input->status = cli_fail(cli, ISO_E_FAILED, "cannot read standard input: %s", strerror(errno));
    }
    return ISO_E_FAILED;
}

void stdin_reader_init(struct stdin_reader *input, struct cli *cli) {
    *input = (struct stdin_reader){.cli = cli};
    json_stream_init(&input->json, read_chunk, input, iso_connection(cli->client)->message_size);
}

void stdin_reader_deinit(struct stdin_reader *input) {
    json_stream_deinit(&input->json);
    buffer_deinit(&input->line);
}

static int fail_on_json(struct cli *cli, const struct fault *fault) {
    cli_set_error(cli, fault->code, "%s", fault->text);
    return fault->code == ISO_E_INVALID ? STATUS_USAGE : STATUS_FAILED;
}

void input_drop_byte_order_marks(struct buffer *text) {
    size_t kept = 0;
    for (size_t at = 0; at < text->size;) {
        while (text->size - at >= BOM_SIZE && memcmp(text->data + at, BYTE_ORDER_MARK, BOM_SIZE) == 0)
            at += BOM_SIZE;
        const uint8_t *line = text->data + at, *line_end = memchr(line, '\n', text->size - at);
        size_t size = line_end ? (size_t)(line_end + 1 - line) : text->size - at;
        if (kept != at)
            memmove(text->data + kept, line, size);
        kept += size;
        at += size;
    }
    text->size = kept;
}

static size_t column_at(const uint8_t *text, size_t offset) {
    size_t column = 1;
    for (size_t at = 0; at < offset; at++)
        column += (text[at] & 0xc0) != 0x80;
    return column;
}

/* Encodes a line as a string. A NUL is refused because it suggests UTF-16, which has one in each ASCII
 * character and, without a byte order mark, is often valid UTF-8 too. */
static int encode_line(struct cli *cli, struct buffer *message, const uint8_t *text, size_t size,
                       uint64_t line_number) {
    const uint8_t *nul = size ? memchr(text, '\0', size) : NULL;
    if (nul)
        return cli_fail_usage(cli,
                              "the text at line %" PRIu64
                              ", column %zu has a NUL, so it is probably UTF-16; convert it to UTF-8",
                              line_number, column_at(text, (size_t)(nul - text)));
    size_t valid = utf8_valid_prefix(text, size);
    if (valid < size)
        return cli_fail_usage(cli,
                              "the text at line %" PRIu64 ", column %zu is not UTF-8; convert it to UTF-8",
                              line_number, column_at(text, valid));
    write_str(message, (const char *)text, size);
    return message->failed ? cli_fail_no_memory(cli) : 0;
}

/* Reads the next line into `input->line`, with its line end and without byte order marks. Stops early once
 * the line is longer than `limit`. */
static int read_line(struct stdin_reader *input, size_t limit) {
    const char *line_end = NULL;
    input->line.size = 0;
    while (!line_end && !input->ended && input->line.size <= limit) {
        if (input->at == input->end) {
            ssize_t size = read_chunk(input, &input->at, NULL);
            if (size < 0)
                return input->status;
            input->end = input->at + size;
            input->ended = size == 0;
        }
        line_end = memchr(input->at, '\n', (size_t)(input->end - input->at));
        const char *taken = line_end ? line_end + 1 : input->end;
        buffer_append(&input->line, input->at, (size_t)(taken - input->at));
        input->at = taken;
        if (input->line.failed)
            return cli_fail_no_memory(input->cli);
        if (line_end || input->ended || input->line.size > limit)
            input_drop_byte_order_marks(&input->line);
    }
    return 0;
}

static int next_line(struct stdin_reader *input, struct buffer *message) {
    size_t limit = input->json.message_limit;
    int status = read_line(input, limit);
    const uint8_t *text = input->line.data;
    size_t size = input->line.size;
    input->line_number++;
    if (status || !size)
        return status;
    if (text[size - 1] == '\n')
        size -= size > 1 && text[size - 2] == '\r' ? 2 : 1;
    if (size <= limit && (status = encode_line(input->cli, message, text, size, input->line_number)))
        return status;
    if (size <= limit && message->size <= limit)
        return 0;
    return cli_fail(input->cli, ISO_E_TOO_LARGE,
                    "line %" PRIu64 " is too long: message_size is %zu bytes; split it, or raise that limit",
                    input->line_number, limit);
}

int stdin_reader_next(struct stdin_reader *input, struct buffer *message) {
    struct fault fault;
    message->size = 0;
    if (input->cli->options[OPTION_TEXT].text)
        return next_line(input, message);
    if (json_stream_next(&input->json, message, &fault) >= 0)
        return 0;
    return input->status ? input->status : fail_on_json(input->cli, &fault);
}

static int read_only_value(struct stdin_reader *input, struct buffer *message) {
    struct fault fault;
    int status = stdin_reader_next(input, message);
    if (status)
        return status;
    if (!message->size)
        return cli_fail_usage(input->cli, "standard input is empty; give one JSON value, such as null");
    if (json_stream_expect_end(&input->json, &fault) == 0)
        return 0;
    return input->status ? input->status : fail_on_json(input->cli, &fault);
}

static int encode_argument(struct cli *cli, const char *word, struct buffer *message) {
    scoped_buffer text = {0};
    buffer_append_text(&text, word);
    if (text.failed)
        return cli_fail_no_memory(cli);
    input_drop_byte_order_marks(&text);
    return encode_line(cli, message, text.size ? text.data : (const uint8_t *)"", text.size, 1);
}

int input_from_argument(struct cli *cli, const char *word, struct buffer *message) {
    struct fault fault;
    if (cli->options[OPTION_TEXT].text)
        return encode_argument(cli, word, message);
    if (strcmp(word, "-") != 0)
        return json_to_message(message, word, strlen(word), &fault) < 0 ? fail_on_json(cli, &fault) : 0;
    int status = cli_connect(cli);
    if (status)
        return status;
    struct stdin_reader input;
    stdin_reader_init(&input, cli);
    status = read_only_value(&input, message);
    stdin_reader_deinit(&input);
    return status;
}
