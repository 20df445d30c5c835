/* The commands that print a listing: ports, names, isolates, programs, clients, nodes, queues and jobs. */
#include "client/cli/base/paging.h"
#include "client/cli/inspect/table.h"
#include "proto/query.h"
#include "proto/size.h"
#include "proto/writer.h"

struct listing_spec {
    const char *columns[TABLE_MAX_COLUMNS]; /* up to the first NULL */
    const char *sort, *optional_columns[TABLE_OPTIONAL_COLUMNS];
    const char *tie_key; /* breaks ties in the default order; otherwise, or if it is NULL, columns[0] does */
    bool arrives_sorted; /* the daemon's pages come in the order of `sort` */
};

/* Writes the params of a listing, all but the cursor. The daemon validates the filters and the sort key,
 * since it knows the keys. Sorting is done here, so the key is sent only to be validated or to apply
 * --limit. */
static void write_query(struct buffer *params, const struct cli *cli, const char *sort) {
    const struct option_value *options = cli->options;
    const struct option_value *filter = &options[OPTION_FILTER], *limit = &options[OPTION_LIMIT];
    const char *name = cli->arguments[0]; /* of the queue, for `jobs` */
    write_map(params, 3 + (limit->text != NULL) + (name != NULL));
    if (name)
        put_text(params, "name", name);
    write_text(params, "filter");
    write_array(params, filter->count);
    for (size_t index = 0; index < filter->count; index++)
        write_text(params, filter->texts[index]);
    put_text(params, "sort", options[OPTION_SORT].text || limit->text ? sort : NULL);
    if (limit->text)
        put_number(params, "limit", limit->number);
}

/* Adds the default columns, and a column for each key that is filtered or sorted by. */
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

struct first_rows {
    struct listing_table *table;
    size_t missing;
};

static int add_first_row(struct cli *cli, void *context, struct reader row) {
    struct first_rows *first = context;
    int status = table_add_row(cli, first->table, row);
    return status || --first->missing ? status : PAGING_ENOUGH;
}

/* Each listing command has the name of the method that it requests. */
static int run_listing(struct cli *cli) {
    const struct listing_spec *listing = cli->command->context;
    const struct option_value *options = cli->options;
    const char *sort = options[OPTION_SORT].text ? options[OPTION_SORT].text : listing->sort;
    struct listing_table table = {
        .optional_columns = listing->optional_columns,
        .sort_key = sort + (*sort == '-'),
        .tie_key = listing->tie_key && !options[OPTION_SORT].text ? listing->tie_key : listing->columns[0],
        .descending = *sort == '-',
        .limit = options[OPTION_LIMIT].number ? size_saturate(options[OPTION_LIMIT].number) : SIZE_MAX,
    };
    add_columns(&table, listing, &options[OPTION_FILTER]);
    scoped_buffer params = {0};
    write_query(&params, cli, sort);
    const char *method = cli->command->name;
    int status =
        listing->arrives_sorted && strcmp(sort, listing->sort) == 0
            ? paging_visit_all(cli, method, &params, add_first_row, &(struct first_rows){&table, table.limit})
            : paging_visit_all(cli, method, &params, table_add_row, &table);
    if (!status)
        status = table_print(cli, &table);
    table_deinit(&table);
    return status;
}

#define LISTING_FIELDS                                                                                      \
    .run = run_listing,                                                                                     \
    .options = {{OPTION_FILTER, "Only rows that pass, such as 'queued>0' or 'KEY=text*'; may be repeated"}, \
                {OPTION_SORT, "Sort by this key, or downwards by -KEY"},                                    \
                {OPTION_LIMIT, "Only the first N rows"},                                                    \
                {OPTION_JSON, "Print an array of objects, with every key"}}

static const struct listing_spec ports_spec = {
    .columns = {"id", "owner", "owner_name", "label", "names", "queued", "received"},
    .sort = "owner",
    .optional_columns = {"methods"},
};

const struct subcommand ports_command = {
    .name = "ports",
    .arguments = "",
    LISTING_FIELDS,
    .summary = "List the open ports",
    .details = "owner is the id of an isolate or a client. queued and received count messages.",
    .context = &ports_spec,
};

static const struct listing_spec names_spec = {
    .columns = {"name", "kind", "queued", "ports"},
    .sort = "name",
    .optional_columns = {"methods"},
};

const struct subcommand names_command = {
    .name = "names",
    .arguments = "",
    LISTING_FIELDS,
    .summary = "List the registered names",
    .details = "kind is single, pool, topic, pattern, queue or remote. queued counts the messages that wait\n"
               "at the name itself, and ports has the ids of the ports that hold it or subscribe to it.\n"
               "methods, if any name has an interface, counts its methods: see isoport describe.\n"
               "A name that only has a retained value is not listed: see isoport retained.",
    .context = &names_spec,
};

static const struct listing_spec isolates_spec = {
    .columns = {"id", "name", "group", "runtime", "state", "memory", "queued", "cpu_ms", "restarts"},
    .sort = "id",
    .optional_columns = {"cause"},
};

const struct subcommand isolates_command = {
    .name = "isolates",
    .arguments = "",
    LISTING_FIELDS,
    .summary = "List the isolates",
    .details = "state is starting, idle, running, waiting, paused or stopping, and for a configured isolate\n"
               "also stopped or failed. cause, if any has one, is why it last failed. memory is in bytes.\n"
               "Further keys: received, sent, queued_bytes, path, configured.",
    .context = &isolates_spec,
};

static const struct listing_spec programs_spec = {
    .columns = {"name", "instance", "state", "pid", "restarts", "queued", "provides"},
    .sort = "name",
    .tie_key = "instance",
    .optional_columns = {"cause"},
};

const struct subcommand programs_command = {
    .name = "programs",
    .arguments = "",
    LISTING_FIELDS,
    .summary = "List the configured programs",
    .details =
        "state is starting, running, stopping, stopped or failed, or absent for an external program\n"
        "that holds none of its names. queued counts the messages that wait at those names. cause, if\n"
        "any has one, is why it last failed. Further keys: path, external, uid.",
    .context = &programs_spec,
};

static const struct listing_spec clients_spec = {
    .columns = {"id", "name", "pid", "uid", "transport", "queued"},
    .sort = "id",
};

const struct subcommand clients_command = {
    .name = "clients",
    .arguments = "",
    LISTING_FIELDS,
    .summary = "List the connected processes",
    .details = "This command is one of them. queued counts the messages that wait for a client to read.\n"
               "Further keys: received, sent, queued_bytes.",
    .context = &clients_spec,
};

static const struct listing_spec nodes_spec = {
    .columns = {"name", "state", "self", "rtt_us", "sent", "received", "lost", "ports"},
    .sort = "name",
    .optional_columns = {"note"},
};

const struct subcommand nodes_command = {
    .name = "nodes",
    .arguments = "",
    LISTING_FIELDS,
    .summary = "List the nodes of the cluster",
    .details = "state is joining, up or down, or duplicate if this daemon stands aside for another of its\n"
               "name. sent, received and lost count messages. This node's own row is about NATS.\n"
               "Further keys: id, sent_bytes, received_bytes, gaps, unconfirmed_bytes, server.",
    .context = &nodes_spec,
};

static const struct listing_spec queues_spec = {
    .columns = {"name", "waiting", "running", "failed", "workers", "bytes", "oldest_ms"},
    .sort = "name",
    .optional_columns = {"capture"},
};

const struct subcommand queues_command = {
    .name = "queues",
    .arguments = "",
    LISTING_FIELDS,
    .summary = "List the durable queues",
    .details = "waiting, running and failed count jobs. oldest_ms is the age of the oldest job.\n"
               "capture, if any has one, is the patterns whose publishes become jobs.\n"
               "Further keys: kept_bytes, enqueued, completed, attempts, backoff_ms, timeout_ms, ordered,\n"
               "max_size, keep_ms.",
    .context = &queues_spec,
};

static const struct listing_spec jobs_spec = {
    .columns = {"id", "state", "attempts", "age_ms", "due_ms", "bytes", "key"},
    .sort = "id",
    .optional_columns = {"name", "error", "progress"},
    .arrives_sorted = true,
};

const struct subcommand jobs_command = {
    .name = "jobs",
    .arguments = "NAME",
    .min_args = 1,
    .max_args = 1,
    .listing = "queues",
    LISTING_FIELDS,
    .summary = "List the jobs of a queue",
    .details = "state is waiting, running, done, failed or cancelled. due_ms is what is left of a delay or\n"
               "a backoff. error, if any has one, is why its last attempt failed. name, if any has one, is\n"
               "the name that a captured job was published to. progress, if any has one, is the last part\n"
               "that a running job's worker has emitted. Further keys: uid, node.",
    .context = &jobs_spec,
};
