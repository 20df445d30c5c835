/* Messages from the user: typed as an argument, or arriving on standard input. */
#pragma once

#include "client/cli/base/cli.h"
#include "proto/json.h"

/* Standard input, as JSON values or with --text as lines. The session must be connected. */
struct stdin_reader {
    struct cli *cli;
    int status; /* of a failure while waiting or reading */
    struct json_stream json;
    struct buffer line;
    uint64_t line_number;
    const char *at, *end; /* what is left of `chunk`, for lines */
    bool ended;
    char chunk[64 * 1024];
};

void stdin_reader_init(struct stdin_reader *input, struct cli *cli);
void stdin_reader_deinit(struct stdin_reader *input);

/* Replaces `message` with the next one, or leaves it empty at the end. While input pauses, posts that the
 * library holds back are sent, and the loss of the daemon or a refused post ends the wait. */
int stdin_reader_next(struct stdin_reader *input, struct buffer *message);

/* Removes each byte order mark from the start of any line, which is where `cat` leaves those of the files
 * that it joins. Within a line U+FEFF is a character like any other. */
void input_drop_byte_order_marks(struct buffer *text);

/* Appends the one message that `word` gives: itself, or for "-" all of standard input. It connects only if
 * it must, so that broken JSON is reported even when there is no daemon. */
int input_from_argument(struct cli *cli, const char *word, struct buffer *message);
