/* The commands store and stores. */
#include "client/cli/base/paging.h"
#include "client/cli/inspect/table.h"
#include "proto/writer.h"

/* Visits each row of a method whose pages are chained by the param `after`. `name` may be NULL. It sets no
 * timeout, since the daemon reads the rows from its disk, behind any sync that is under way. */
static int visit_pages(struct cli *cli, const char *method, const char *name, row_visitor *visit,
                       void *context) {
    scoped_buffer params = {0};
    write_map(&params, name ? 2 : 1);
    if (name)
        put_text(&params, "name", name);
    write_text(&params, "after");
    size_t size = params.size;
    write_nil(&params);
    for (;;) {
        scoped_message page = NULL;
        struct token next;
        int status = cli_request(cli, method, &params, ISO_FOREVER, &page);
        if (status || (status = paging_visit_page(cli, page, visit, context, &next)) ||
            next.type == TOKEN_NIL)
            return status;
        params.size = size;
        write_bin(&params, next.bytes, next.size);
    }
}

/* The key and the value are converted apart, since a value may be nested as deeply as JSON may be here. */
static int print_row(struct cli *cli, void *context, struct reader row) {
    size_t *unreadable = context;
    struct reader value = map_find(row, "value");
    bool has_value = value.at;
    *unreadable += !has_value;
    buffer_append_text(&cli->output, "{\"key\":");
    int status = cli_append_json(cli, map_find(row, "key"));
    buffer_append_text(&cli->output, has_value ? ",\"value\":" : ",\"error\":");
    if (!status)
        status = cli_append_json(cli, has_value ? value : map_find(row, "error"));
    buffer_append_text(&cli->output, "}");
    return status ? status : cli_end_line(cli);
}

static int run_store(struct cli *cli) {
    const char *name = cli->arguments[0];
    if (cli->options[OPTION_DELETE].text) {
        scoped_buffer params = {0};
        write_map(&params, 1);
        put_text(&params, "name", name);
        return cli_request(cli, "store_delete", &params, ISO_FOREVER, NULL);
    }
    size_t unreadable = 0;
    int status = visit_pages(cli, "store", name, print_row, &unreadable);
    if (!status && unreadable)
        return cli_fail(cli, ISO_E_FAILED,
                        "%zu of the values of %s could not be read; see the lines with \"error\"", unreadable,
                        name);
    return status;
}

const struct subcommand store_command = {
    .name = "store",
    .arguments = "NAME",
    .min_args = 1,
    .max_args = 1,
    .summary = "Print an isolate's store, or delete it",
    .details =
        "Each line is a JSON object with key and value, in the order of the keys. It shows what is on\n"
        "the disk. A store that an isolate holds cannot be deleted.",
    .listing = "stores",
    .options = {{OPTION_DELETE, "Delete the store, with all its keys"},
                {OPTION_JSON, "Changes nothing: the output is always JSON lines"}},
    .run = run_store,
};

static int run_stores(struct cli *cli) {
    static const char *const columns[] = {"name", "keys", "bytes", "holder", "holder_name"};
    struct listing_table table = {.sort_key = "name", .tie_key = "name", .limit = SIZE_MAX};
    for (size_t index = 0; index < sizeof columns / sizeof *columns; index++)
        table_add_column(&table, columns[index], strlen(columns[index]));
    int status = visit_pages(cli, "stores", NULL, table_add_row, &table);
    if (!status)
        status = table_print(cli, &table);
    table_deinit(&table);
    return status;
}

const struct subcommand stores_command = {
    .name = "stores",
    .arguments = "",
    .summary = "List the isolates' stores",
    .details =
        "bytes is what counts against the limit store_size. holder is the id of the isolate that holds\n"
        "the store, if one does.",
    .options = {{OPTION_JSON, "Print an array of objects"}},
    .run = run_stores,
};
