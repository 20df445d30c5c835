/* Reads a listing from the daemon, page by page. */
#pragma once

#include "client/cli/base/cli.h"
#include "proto/reader.h"

/* `row` is one msgpack value. A status other than 0 ends the listing. */
typedef int listing_visitor(struct cli *cli, void *context, struct reader row);

/* Every row, as a map. */
int listing_visit(struct cli *cli, const char *method, listing_visitor *visit, void *context);

/* For whoever asks for the pages: a cursor is nil before the first page, and after the last. */
void listing_write_cursor(struct buffer *params, struct token cursor); /* one pair of a map */
int listing_visit_page(struct cli *cli, const iso_message *page, listing_visitor *visit, void *context,
                       struct token *cursor);
