/* Reads a listing, which the daemon returns a page at a time. Each page has `rows`, and the cursor of the
 * next page. The cursor is nil before the first page and after the last. */
#pragma once

#include "client/cli/base/cli.h"

/* Gets one row, as a msgpack value. A status other than 0 ends the listing. */
typedef int row_visitor(struct cli *cli, void *context, struct reader row);

enum { PAGING_ENOUGH = -1 }; /* from a visitor: paging_visit_all stops, and succeeds */

/* Requests every page, and visits each row. `params` is a map that lacks its last pair, the cursor. */
int paging_visit_all(struct cli *cli, const char *method, struct buffer *params, row_visitor *visit,
                     void *context);

/* For a caller that sends the requests itself: append the cursor to the params, and visit the page. */
void paging_write_cursor(struct buffer *params, struct token cursor);
int paging_visit_page(struct cli *cli, const iso_message *page, row_visitor *visit, void *context,
                      struct token *next_cursor);
