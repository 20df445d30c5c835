/* ports, names, isolates, clients and status. */
#include "client/cli/listing.h"

#include "client/cli/field.h"
#include "client/cli/table.h"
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

int listing_visit_page(struct session *session, const iso_message *page, listing_visitor *visit,
                       void *context, struct token *cursor) {
    struct reader rows;
    struct token array;
    *cursor = field_token(field_reader(page), "next");
    if (!field_find(page, "rows", &rows) || !reader_expect(&rows, &array, TOKEN_ARRAY))
        return session_fail(session, ISO_E_FAILED, "the daemon's listing has no rows");
    int status = 0;
    for (const uint8_t *row = rows.at; !status && reader_skip(&rows); row = rows.at)
        status = visit(session, context, (struct reader){row, rows.at});
    return status;
}

/* `params` is a map that lacks its last pair, which is the cursor. */
static int visit_pages(struct session *session, const char *method, struct buffer *params,
                       listing_visitor *visit, void *context) {
    size_t size = params->size;
    struct token cursor = {0};
    int status = session_connect(session);
    for (bool is_first = true; !status && (is_first || cursor.type != TOKEN_NIL); is_first = false) {
        params->size = size;
        listing_write_cursor(params, cursor);
        if (params->failed)
            return session_fail_no_memory(session);
        scoped_message page = NULL;
        int result = iso_request(session->client, method, params->data, params->size, ISO_DEFAULT, &page);
        if ((status = session_check(session, result)))
            return result == ISO_E_INVALID ? STATUS_USAGE : status;
        status = listing_visit_page(session, page, visit, context, &cursor);
    }
    return status;
}

int listing_visit(struct session *session, const char *method, listing_visitor *visit, void *context) {
    scoped_buffer params = {0};
    write_map(&params, 1);
    return visit_pages(session, method, &params, visit, context);
}

struct listing {
    const char *method;
    const char *columns[TABLE_MAX_COLUMNS]; /* up to the first NULL; the first breaks ties */
    const char *sort, *column_if_any;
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
static void add_columns(struct table *table, const struct listing *listing,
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

static int add_row(struct session *session, void *table, struct reader row) {
    return table_add(session, table, row);
}

static int print_listing(struct session *session, const struct listing *listing) {
    const struct option_value *options = session->options;
    const char *sort = options[OPTION_SORT].text ? options[OPTION_SORT].text : listing->sort;
    struct table table = {
        .column_if_any = listing->column_if_any,
        .sort_key = sort + (*sort == '-'),
        .tie_key = listing->columns[0],
        .descending = *sort == '-',
        .limit = options[OPTION_LIMIT].number ? size_saturate(options[OPTION_LIMIT].number) : SIZE_MAX,
    };
    add_columns(&table, listing, &options[OPTION_FILTER]);
    scoped_buffer params = {0};
    write_query(&params, options, sort);
    int status = visit_pages(session, listing->method, &params, add_row, &table);
    if (!status)
        status = table_print(session, &table);
    table_deinit(&table);
    return status;
}

#define A_LISTING                                                                                           \
    .arguments = "",                                                                                        \
    .options = {{OPTION_FILTER, "Only rows that pass, such as 'queued>0' or 'KEY=text*'; may be repeated"}, \
                {OPTION_SORT, "Sort by this key, or downwards by -KEY"},                                    \
                {OPTION_LIMIT, "Only the first N rows"},                                                    \
                {OPTION_JSON, "Print an array of objects, with every key"}}

static int run_ports(struct session *session) {
    static const struct listing listing = {
        .method = "ports",
        .columns = {"id", "owner", "owner_name", "label", "names", "queued", "received"},
        .sort = "owner",
    };
    return print_listing(session, &listing);
}

const struct command ports_command = {
    .name = "ports",
    A_LISTING,
    .summary = "List the open ports",
    .details = "owner is the id of an isolate or a client. queued and received count messages.",
    .run = run_ports,
};

static int run_names(struct session *session) {
    static const struct listing listing = {
        .method = "names",
        .columns = {"name", "kind", "queued", "ports"},
        .sort = "name",
    };
    return print_listing(session, &listing);
}

const struct command names_command = {
    .name = "names",
    A_LISTING,
    .summary = "List the registered names",
    .details = "kind is single, pool, topic or remote. queued counts the messages that wait at the name\n"
               "itself, and ports has the ids of the ports that hold it.",
    .run = run_names,
};

static int run_isolates(struct session *session) {
    static const struct listing listing = {
        .method = "isolates",
        .columns = {"id", "name", "group", "runtime", "state", "memory", "queued", "cpu_ms", "restarts"},
        .sort = "id",
        .column_if_any = "cause",
    };
    return print_listing(session, &listing);
}

const struct command isolates_command = {
    .name = "isolates",
    A_LISTING,
    .summary = "List the isolates",
    .details = "state is starting, idle, running, waiting, paused or stopping, and for a configured isolate\n"
               "also stopped or failed. cause, if any has one, is why it last failed. memory is in bytes.\n"
               "Further keys: received, sent, queued_bytes, path, configured.",
    .run = run_isolates,
};

static int run_clients(struct session *session) {
    static const struct listing listing = {
        .method = "clients",
        .columns = {"id", "name", "pid", "uid", "transport", "queued"},
        .sort = "id",
    };
    return print_listing(session, &listing);
}

const struct command clients_command = {
    .name = "clients",
    A_LISTING,
    .summary = "List the connected processes",
    .details = "This command is one of them. queued counts the messages that wait for a client to read.\n"
               "Further keys: received, sent, queued_bytes.",
    .run = run_clients,
};

static int run_nodes(struct session *session) {
    static const struct listing listing = {
        .method = "nodes",
        .columns = {"name", "state", "self", "rtt_us", "sent", "received", "lost", "ports"},
        .sort = "name",
        .column_if_any = "note",
    };
    return print_listing(session, &listing);
}

const struct command nodes_command = {
    .name = "nodes",
    A_LISTING,
    .summary = "List the nodes of the cluster",
    .details = "state is joining, up or down, or duplicate if this daemon stands aside for another of its\n"
               "name. sent, received and lost count messages. This node's own row is about NATS.\n"
               "Further keys: id, sent_bytes, received_bytes, gaps, unconfirmed_bytes, server.",
    .run = run_nodes,
};

static int run_status(struct session *session) {
    scoped_message result = NULL;
    int status = session_ask(session, "status", ISO_DEFAULT, &result);
    if (status)
        return status;
    return session_print_message(session, result);
}

const struct command status_command = {
    .name = "status",
    .arguments = "",
    .summary = "Print the daemon's counts and limits",
    .details = "The output is one JSON object. Sizes are in bytes, and times in milliseconds.",
    .options = {{OPTION_JSON, "Changes nothing: the output is always JSON"}},
    .run = run_status,
};
