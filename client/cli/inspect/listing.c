/* ports, names, isolates, clients and status. */
#include "client/cli/inspect/listing.h"

#include "client/cli/base/decode.h"
#include "client/cli/inspect/table.h"
#include "proto/query.h"
#include "proto/size.h"
#include "proto/writer.h"

void listing_write_cursor(struct buffer *params, struct token cursor) {
    write_text(params, "cursor");
    if (cursor.type == TOKEN_NIL)
        write_nil(params);
    else
        write_uint(params, cursor.uint);
}

int listing_visit_page(struct cli *cli, const iso_message *page, listing_visitor *visit, void *context,
                       struct token *cursor) {
    struct reader rows;
    struct token array;
    *cursor = map_get(message_reader(page), "next");
    if (!message_find(page, "rows", &rows) || !reader_expect(&rows, &array, TOKEN_ARRAY))
        return cli_fail(cli, ISO_E_FAILED, "the daemon's listing has no rows");
    int status = 0;
    for (const uint8_t *row = rows.at; !status && reader_skip(&rows); row = rows.at)
        status = visit(cli, context, (struct reader){row, rows.at});
    return status;
}

/* `params` is a map that lacks its last pair, which is the cursor. */
static int visit_pages(struct cli *cli, const char *method, struct buffer *params, listing_visitor *visit,
                       void *context) {
    size_t size = params->size;
    struct token cursor = {0};
    int status = cli_connect(cli);
    for (bool is_first = true; !status && (is_first || cursor.type != TOKEN_NIL); is_first = false) {
        params->size = size;
        listing_write_cursor(params, cursor);
        if (params->failed)
            return cli_fail_no_memory(cli);
        scoped_message page = NULL;
        int result = iso_request(cli->client, method, params->data, params->size, ISO_DEFAULT, &page);
        if ((status = cli_check(cli, result)))
            return result == ISO_E_INVALID ? STATUS_USAGE : status;
        status = listing_visit_page(cli, page, visit, context, &cursor);
    }
    return status;
}

int listing_visit(struct cli *cli, const char *method, listing_visitor *visit, void *context) {
    scoped_buffer params = {0};
    write_map(&params, 1);
    return visit_pages(cli, method, &params, visit, context);
}

struct listing_spec {
    const char *method;
    const char *columns[TABLE_MAX_COLUMNS]; /* up to the first NULL; the first breaks ties */
    const char *sort, *optional_column;
};

/* The daemon judges the options, since it knows the keys. It sorts only to apply a limit, or to check the
 * key. */
static void write_query(struct buffer *params, const struct option_value *options, const char *sort) {
    const struct option_value *filter = &options[OPTION_FILTER], *limit = &options[OPTION_LIMIT];
    write_map(params, limit->text ? 4 : 3);
    write_text(params, "filter");
    write_array(params, filter->count);
    for (size_t index = 0; index < filter->count; index++)
        write_text(params, filter->texts[index]);
    write_text(params, "sort");
    write_text(params, options[OPTION_SORT].text || limit->text ? sort : NULL);
    if (limit->text) {
        write_text(params, "limit");
        write_uint(params, limit->number);
    }
}

/* What the rows were chosen or sorted by is shown too. */
static void add_columns(struct listing_table *table, const struct listing_spec *listing,
                        const struct option_value *filter) {
    for (const char *const *column = listing->columns; *column; column++)
        table_add_column(table, *column, strlen(*column));
    for (size_t index = 0; index < filter->count; index++) {
        const char *key;
        size_t size = clause_key(filter->texts[index], strlen(filter->texts[index]), &key);
        table_add_column(table, key, size);
    }
    table_add_column(table, table->sort_key, strlen(table->sort_key));
}

static int add_row(struct cli *cli, void *table, struct reader row) {
    return table_add_row(cli, table, row);
}

static int print_listing(struct cli *cli, const struct listing_spec *listing) {
    const struct option_value *options = cli->options;
    const char *sort = options[OPTION_SORT].text ? options[OPTION_SORT].text : listing->sort;
    struct listing_table table = {
        .optional_column = listing->optional_column,
        .sort_key = sort + (*sort == '-'),
        .tie_key = listing->columns[0],
        .descending = *sort == '-',
        .limit = options[OPTION_LIMIT].number ? size_saturate(options[OPTION_LIMIT].number) : SIZE_MAX,
    };
    add_columns(&table, listing, &options[OPTION_FILTER]);
    scoped_buffer params = {0};
    write_query(&params, options, sort);
    int status = visit_pages(cli, listing->method, &params, add_row, &table);
    if (!status)
        status = table_print(cli, &table);
    table_deinit(&table);
    return status;
}

#define LISTING_FIELDS                                                                                      \
    .arguments = "",                                                                                        \
    .options = {{OPTION_FILTER, "Only rows that pass, such as 'queued>0' or 'KEY=text*'; may be repeated"}, \
                {OPTION_SORT, "Sort by this key, or downwards by -KEY"},                                    \
                {OPTION_LIMIT, "Only the first N rows"},                                                    \
                {OPTION_JSON, "Print an array of objects, with every key"}}

static int run_ports(struct cli *cli) {
    static const struct listing_spec listing = {
        .method = "ports",
        .columns = {"id", "owner", "owner_name", "label", "names", "queued", "received"},
        .sort = "owner",
    };
    return print_listing(cli, &listing);
}

const struct subcommand ports_command = {
    .name = "ports",
    LISTING_FIELDS,
    .summary = "List the open ports",
    .details = "owner is the id of an isolate or a client. queued and received count messages.",
    .run = run_ports,
};

static int run_names(struct cli *cli) {
    static const struct listing_spec listing = {
        .method = "names",
        .columns = {"name", "kind", "queued", "ports"},
        .sort = "name",
    };
    return print_listing(cli, &listing);
}

const struct subcommand names_command = {
    .name = "names",
    LISTING_FIELDS,
    .summary = "List the registered names",
    .details = "kind is single, pool, topic or remote. queued counts the messages that wait at the name\n"
               "itself, and ports has the ids of the ports that hold it.",
    .run = run_names,
};

static int run_isolates(struct cli *cli) {
    static const struct listing_spec listing = {
        .method = "isolates",
        .columns = {"id", "name", "group", "runtime", "state", "memory", "queued", "cpu_ms", "restarts"},
        .sort = "id",
        .optional_column = "cause",
    };
    return print_listing(cli, &listing);
}

const struct subcommand isolates_command = {
    .name = "isolates",
    LISTING_FIELDS,
    .summary = "List the isolates",
    .details = "state is starting, idle, running, waiting, paused or stopping, and for a configured isolate\n"
               "also stopped or failed. cause, if any has one, is why it last failed. memory is in bytes.\n"
               "Further keys: received, sent, queued_bytes, path, configured.",
    .run = run_isolates,
};

static int run_clients(struct cli *cli) {
    static const struct listing_spec listing = {
        .method = "clients",
        .columns = {"id", "name", "pid", "uid", "transport", "queued"},
        .sort = "id",
    };
    return print_listing(cli, &listing);
}

const struct subcommand clients_command = {
    .name = "clients",
    LISTING_FIELDS,
    .summary = "List the connected processes",
    .details = "This command is one of them. queued counts the messages that wait for a client to read.\n"
               "Further keys: received, sent, queued_bytes.",
    .run = run_clients,
};

static int run_nodes(struct cli *cli) {
    static const struct listing_spec listing = {
        .method = "nodes",
        .columns = {"name", "state", "self", "rtt_us", "sent", "received", "lost", "ports"},
        .sort = "name",
        .optional_column = "note",
    };
    return print_listing(cli, &listing);
}

const struct subcommand nodes_command = {
    .name = "nodes",
    LISTING_FIELDS,
    .summary = "List the nodes of the cluster",
    .details = "state is joining, up or down, or duplicate if this daemon stands aside for another of its\n"
               "name. sent, received and lost count messages. This node's own row is about NATS.\n"
               "Further keys: id, sent_bytes, received_bytes, gaps, unconfirmed_bytes, server.",
    .run = run_nodes,
};

static int run_status(struct cli *cli) {
    scoped_message result = NULL;
    int status = cli_request(cli, "status", ISO_DEFAULT, &result);
    if (status)
        return status;
    return cli_print_message(cli, result);
}

const struct subcommand status_command = {
    .name = "status",
    .arguments = "",
    .summary = "Print the daemon's counts and limits",
    .details = "The output is one JSON object. Sizes are in bytes, and times in milliseconds.",
    .options = {{OPTION_JSON, "Changes nothing: the output is always JSON"}},
    .run = run_status,
};
