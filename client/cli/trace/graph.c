/* The command graph. The daemon counts the messages between each pair of actors, so heavy traffic loses no
 * events. This file adds up the batches of counts, and prints them as DOT. */
#include "client/cli/trace/consumer.h"
#include "client/cli/trace/event.h"
#include "proto/units.h"

#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <stdlib.h>

/* A node or an edge. `text` is the start of its line of DOT, and is its unique key. */
struct dot_statement {
    uint64_t messages, bytes, refused;
    char text[];
};

struct graph {
    struct trace_consumer consumer; /* must be first: add_edge casts it */
    /* tsearch trees of statements. The daemon does not always know a sender's name, so a node can be in both
     * trees of nodes. The named statement is printed later, and so its label wins. */
    void *unnamed_nodes, *nodes, *edges;
};

static int compare_texts(const void *one, const void *other) {
    return strverscmp(((const struct dot_statement *)one)->text, ((const struct dot_statement *)other)->text);
}

/* Returns NULL if out of memory. */
static struct dot_statement *find_or_add_statement(void **tree, const struct buffer *text) {
    struct dot_statement *statement = text->failed ? NULL : calloc(1, sizeof *statement + text->size + 1);
    if (!statement)
        return NULL;
    memcpy(statement->text, text->data, text->size);
    struct dot_statement **found = tsearch(statement, tree, compare_texts);
    if (!found || *found != statement)
        free(statement);
    return found ? *found : NULL;
}

/* Escapes `text` for a quoted label, in which Graphviz also reads a backslash as an escape and & as an
 * entity. */
static void append_quoted(struct buffer *out, const struct token *text) {
    scoped_buffer shown = {0};
    append_token(&shown, "", text);
    out->failed |= shown.failed;
    for (size_t at = 0; at < shown.size; at++) {
        if (shown.data[at] == '"' || shown.data[at] == '\\')
            buffer_append_text(out, "\\");
        buffer_append(out, shown.data + at, 1);
        if (shown.data[at] == '&')
            buffer_append_text(out, "amp;");
    }
}

static void append_actor_node(struct buffer *id, struct buffer *attributes, struct reader actor) {
    struct token kind = map_get(actor, "kind"), name = map_get(actor, "name");
    uint64_t number = map_get(actor, "id").uint;
    append_format(id, "h%" PRIu64, number);
    if (token_equals(&kind, "topic")) {
        buffer_append_text(attributes, "retained values\", shape=note");
        return;
    }
    append_quoted(attributes, &name);
    buffer_append_text(attributes, name.size ? "\\n" : "");
    append_quoted(attributes, &kind);
    if (number && !token_equals(&kind, "queue"))
        append_format(attributes, " %" PRIu64, number);
    buffer_append_text(attributes, token_equals(&kind, "client")  ? "\", shape=box"
                                   : token_equals(&kind, "queue") ? "\", shape=cylinder"
                                                                  : "\"");
}

/* Appends the node for a destination that is no actor: a name, or "(no receiver)". */
static void append_name_node(struct buffer *id, struct buffer *attributes, const struct token *name) {
    buffer_append_text(id, "\"name ");
    append_quoted(id, name);
    buffer_append_text(id, "\"");
    append_quoted(attributes, name);
    buffer_append_text(attributes, name->size ? "\", shape=plaintext" : "(no receiver)\", shape=plaintext");
}

/* Adds the node for `actor` to the graph, and appends its id to `edge`. Returns false if out of memory. */
static bool add_node(struct graph *graph, struct buffer *edge, struct reader actor,
                     const struct token *name) {
    scoped_buffer node = {0};
    scoped_buffer attributes = {0};
    struct token kind = map_get(actor, "kind");
    if (!actor.at || token_equals(&kind, "name"))
        append_name_node(&node, &attributes, name);
    else
        append_actor_node(&node, &attributes, actor);
    buffer_append(edge, node.data, node.size);
    buffer_append_text(&node, " [label=\"");
    buffer_append(&node, attributes.data, attributes.size);
    return !attributes.failed &&
           find_or_add_statement(map_get(actor, "name").type ? &graph->nodes : &graph->unnamed_nodes, &node);
}

static int add_edge(struct cli *cli, struct trace_consumer *consumer, struct reader row) {
    struct graph *graph = (struct graph *)consumer;
    struct trace_event_view ends = trace_event_parse(row);
    struct token receiver_kind = map_get(ends.to, "kind");
    if (token_equals(&receiver_kind, "topic")) /* a publish that was refused ends at its name */
        ends.to = (struct reader){0};
    scoped_buffer text = {0};
    bool has_nodes = add_node(graph, &text, ends.from, &ends.name);
    buffer_append_text(&text, " -> ");
    has_nodes &= add_node(graph, &text, ends.to, &ends.name);
    buffer_append_text(&text, " [label=\"");
    if (ends.name.size && ends.to.at) {
        append_quoted(&text, &ends.name);
        buffer_append_text(&text, "\\n");
    }
    struct dot_statement *edge = has_nodes ? find_or_add_statement(&graph->edges, &text) : NULL;
    if (!edge)
        return cli_fail_no_memory(cli);
    edge->messages += map_get(row, "messages").uint;
    edge->bytes += map_get(row, "bytes").uint;
    edge->refused += map_get(row, "refused").uint;
    return 0;
}

static void append_counts(struct buffer *out, const struct dot_statement *edge) {
    if (edge->messages)
        append_format(out, "%" PRIu64 " message%s%s", edge->messages, plural(edge->messages),
                      edge->refused ? ", " : "");
    if (edge->refused)
        append_format(out, "%" PRIu64 " refused", edge->refused);
    append_format(out, "\", tooltip=\"%" PRIu64 " bytes\"%s%s", edge->bytes,
                  edge->refused ? ", color=red" : "", edge->messages ? "" : ", style=dashed");
}

/* Where append_statement writes, since twalk passes its callback no context. */
static struct buffer *walk_output;

static void append_statement(const void *tree_node, VISIT visit, int depth) {
    (void)depth;
    struct buffer *out = walk_output;
    const struct dot_statement *statement = *(struct dot_statement *const *)tree_node;
    if (visit != postorder && visit != leaf)
        return;
    buffer_append_text(out, "  ");
    buffer_append_text(out, statement->text);
    if (statement->messages || statement->refused)
        append_counts(out, statement);
    buffer_append_text(out, "];\n");
}

static void append_graph(struct buffer *out, const struct graph *graph) {
    buffer_append_text(out, "digraph isoport {\n  rankdir=LR;\n");
    if (graph->consumer.missed)
        append_format(out, "  label=\"missed %" PRIu64 " messages\";\n", graph->consumer.missed);
    walk_output = out;
    twalk(graph->unnamed_nodes, append_statement);
    twalk(graph->nodes, append_statement);
    twalk(graph->edges, append_statement);
    buffer_append_text(out, "}\n");
}

static int run_graph(struct cli *cli) {
    struct graph graph = {.consumer = {.kind = "traffic", .activity = "sampling", .on_event = add_edge}};
    int status = consumer_start(cli, &graph.consumer);
    if (status)
        return status;
    status = consumer_run(cli, &graph.consumer);
    append_graph(&cli->output, &graph); /* as far as it got, if the daemon has gone */
    if (graph.consumer.missed)
        print_warning("missed %" PRIu64 " messages, between too many pairs; name what to sample",
                      graph.consumer.missed);
    tdestroy(graph.unnamed_nodes, free);
    tdestroy(graph.nodes, free);
    tdestroy(graph.edges, free);
    return status;
}

const struct subcommand graph_command = {
    .name = "graph",
    .arguments = "[PATTERN...]",
    .max_args = INT_MAX,
    .summary = "Draw who sends to whom, as Graphviz DOT",
    .details = "It samples until Ctrl-C, or for as long as --for says, and then prints the graph:\n"
               "  isoport graph --for 10s | dot -Tsvg >graph.svg\n"
               "A PATTERN is as for trace. It is for administrators.",
    .options = {{OPTION_FOR, "How long to sample, such as 10s"}},
    .run = run_graph,
};
