#include "client/cli/messaging/command_io.h"

#include "client/cli/base/input.h"
#include "proto/writer.h"

#include <ctype.h>

bool command_input(const struct cli *cli, const iso_message *message, struct buffer *input) {
    struct reader value = message_reader(message), start = value;
    struct token text;
    struct fault fault;
    if (cli->options[OPTION_TEXT].text && reader_expect(&start, &text, TOKEN_STR))
        buffer_append(input, text.bytes, text.size);
    else if (json_from_message(input, value.at, reader_left(&value), &fault))
        return false;
    buffer_append(input, "\n", 1);
    return !input->failed;
}

size_t size_without_trailing_space(const uint8_t *text, size_t size) {
    while (size && isspace(text[size - 1]))
        size--;
    return size;
}

/* With --text, a CR belongs to the text, since the line end that command_input adds has none. */
static size_t size_without_line_end(const struct cli *cli, const uint8_t *text, size_t size) {
    if (!size || text[size - 1] != '\n')
        return size;
    return !cli->options[OPTION_TEXT].text && size > 1 && text[size - 2] == '\r' ? size - 2 : size - 1;
}

static void encode_text(const struct cli *cli, const struct buffer *text, struct buffer *value) {
    struct fault fault;
    if (cli->options[OPTION_TEXT].text || !text->size ||
        json_to_message(value, (const char *)text->data, text->size, &fault) == ISO_E_INVALID)
        write_str(value, text->data, size_without_line_end(cli, text->data, text->size));
}

void command_output_to_reply(const struct cli *cli, struct buffer *output, struct buffer *reply) {
    if (output->size && !utf8_is_valid(output->data, output->size)) {
        write_bin(reply, output->data, output->size);
        return;
    }
    if (!cli->options[OPTION_TEXT].text)
        input_drop_byte_order_marks(output);
    if (!cli->options[OPTION_TEXT].text && !size_without_trailing_space(output->data, output->size))
        write_nil(reply);
    else
        encode_text(cli, output, reply);
}

void command_line_to_part(const struct cli *cli, const uint8_t *line, size_t size, struct buffer *part) {
    if (!utf8_is_valid(line, size)) {
        write_bin(part, line, size - (line[size - 1] == '\n'));
        return;
    }
    scoped_buffer text = {0}; /* a copy, since the line is converted again if the reader has no room */
    buffer_append(&text, line, size);
    if (!cli->options[OPTION_TEXT].text)
        input_drop_byte_order_marks(&text);
    encode_text(cli, &text, part);
    part->failed |= text.failed;
}
