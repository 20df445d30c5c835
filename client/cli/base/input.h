/* Converts what the user gives, as an argument or on standard input, to msgpack messages. */
#pragma once

#include "client/cli/base/cli.h"
#include "proto/json.h"

/* Reads standard input as JSON values, or with --text as lines. `cli` must be connected. */
struct stdin_reader {
    struct cli *cli;
    int status; /* of a failure while waiting or reading */
    struct json_stream json;
    struct buffer line;
    uint64_t line_number;
    const char *at, *end; /* the unread part of `chunk`, with --text */
    bool ended;
    char chunk[64 * 1024];
};

void stdin_reader_init(struct stdin_reader *input, struct cli *cli);
void stdin_reader_deinit(struct stdin_reader *input);

/* Replaces `message` with the next message, or empties it at the end of input. While waiting for input, this
 * sends the posts that libisoport has buffered, and fails if the daemon goes away or refuses a post. */
int stdin_reader_next(struct stdin_reader *input, struct buffer *message);

/* Removes byte order marks from the start of every line, which is where `cat` leaves them when it joins
 * files. Elsewhere in a line, U+FEFF is an ordinary character. */
void input_drop_byte_order_marks(struct buffer *text);

/* Encodes `word` as one message, or all of standard input if `word` is "-". Only the latter connects to the
 * daemon, so that broken JSON in an argument is reported even when there is no daemon. */
int input_from_argument(struct cli *cli, const char *word, struct buffer *message);
