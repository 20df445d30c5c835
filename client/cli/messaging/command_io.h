/* Converts a message to the input of a command that `serve` runs, and that command's output to values. */
#pragma once

#include "client/cli/base/cli.h"

/* Appends the message as a line of JSON, or with --text a string as it is, with a line end. Returns false if
 * out of memory. */
bool command_input(const struct cli *cli, const iso_message *message, struct buffer *input);

/* These append one value: bin if the text is not UTF-8, else JSON unless --text was given, else a string
 * without its last line end. Blank output is nil without --text, but a blank line is a string. */
void command_output_to_reply(const struct cli *cli, struct buffer *output, struct buffer *reply);
void command_line_to_part(const struct cli *cli, const uint8_t *line, size_t size, struct buffer *part);

size_t size_without_trailing_space(const uint8_t *text, size_t size);
