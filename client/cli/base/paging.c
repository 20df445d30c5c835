#include "client/cli/base/paging.h"

#include "proto/writer.h"

void paging_write_cursor(struct buffer *params, struct token cursor) {
    write_text(params, "cursor");
    if (cursor.type == TOKEN_NIL)
        write_nil(params);
    else
        write_uint(params, cursor.uint);
}

int paging_visit_page(struct cli *cli, const iso_message *page, row_visitor *visit, void *context,
                      struct token *next_cursor) {
    struct reader rows = map_get_array(message_reader(page), "rows");
    *next_cursor = map_get(message_reader(page), "next");
    int status = rows.at ? 0 : cli_fail(cli, ISO_E_FAILED, "the daemon's listing has no rows");
    for (struct reader row; !status && next_value(&rows, &row);)
        status = visit(cli, context, row);
    return status;
}

int paging_visit_all(struct cli *cli, const char *method, struct buffer *params, row_visitor *visit,
                     void *context) {
    size_t size = params->size;
    struct token cursor = {0};
    int status;
    do {
        params->size = size;
        paging_write_cursor(params, cursor);
        scoped_message page = NULL;
        if ((status = cli_request(cli, method, params, ISO_DEFAULT, &page)))
            return cli->error_code == ISO_E_INVALID ? STATUS_USAGE : status;
        status = paging_visit_page(cli, page, visit, context, &cursor);
    } while (!status && cursor.type != TOKEN_NIL);
    return status == PAGING_ENOUGH ? 0 : status;
}
