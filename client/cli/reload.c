/* reload, of the configuration or of one isolate's code. */
#include "client/cli/control.h"
#include "client/cli/field.h"
#include "client/cli/listing.h"
#include "client/cli/script.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- The configuration ---- */

static int print_changes(struct session *session, const iso_message *report) {
    static const struct {
        const char *key, *before, *after;
    } kinds[] = {
        {"added", "added ", ""},
        {"removed", "removed ", ""},
        {"restarted", "restarted ", ""},
        {"changed", "changed ", ""},
        {"needs_restart", "not changed: ", ", which needs a restart of the daemon"},
    };
    int status = 0;
    bool has_printed = false;
    for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++) {
        struct reader items;
        struct token item;
        if (!field_find(report, kinds[kind].key, &items) || !reader_expect(&items, &item, TOKEN_ARRAY))
            continue;
        while (!status && reader_expect(&items, &item, TOKEN_STR)) {
            buffer_append_text(&session->output, kinds[kind].before);
            utf8_escape(&session->output, item.bytes, item.size, "");
            status = session_print(session, "%s", kinds[kind].after);
            has_printed = true;
        }
    }
    return has_printed ? status : session_print(session, "nothing changed");
}

static int reload_configuration(struct session *session) {
    if (session->options[OPTION_TIMEOUT].text)
        return session_fail_usage(session, "--timeout applies only to isoport reload ISOLATE");
    scoped_message report = NULL;
    int status = session_ask(session, "reload", ISO_FOREVER, &report);
    if (status)
        return status;
    return session->options[OPTION_JSON].text ? session_print_message(session, report)
                                              : print_changes(session, report);
}

/* ---- An isolate ---- */

/* What the listing says of the isolates that the argument names. */
struct origin {
    iso_address which;
    size_t matches;
    bool is_configured;
    struct buffer path; /* a C string, if there is one */
};

static int note_origin(struct session *session, void *context, struct reader row) {
    struct origin *origin = context;
    struct token name = field_token(row, "name"), id = field_token(row, "id");
    if (origin->which.name ? !token_equals(&name, origin->which.name)
                           : id.type != TOKEN_UINT || id.uint != origin->which.port)
        return 0;
    struct token configured = field_token(row, "configured"), path = field_token(row, "path");
    origin->matches++;
    origin->is_configured |= configured.type == TOKEN_BOOL && configured.boolean;
    if (path.type == TOKEN_STR && !origin->path.size) {
        buffer_append(&origin->path, path.bytes, path.size);
        buffer_append(&origin->path, "", 1);
    }
    return origin->path.failed ? session_fail_no_memory(session) : 0;
}

/* Leaves `source` without data if it is for the daemon to read the file, or to say what is wrong. */
static int find_source(struct session *session, iso_address which, struct buffer *source) {
    struct origin origin = {.which = which};
    int status = listing_visit(session, "isolates", note_origin, &origin);
    if (!status && origin.matches == 1 && !origin.is_configured && origin.path.size)
        status = script_read(session, (const char *)origin.path.data, source);
    buffer_deinit(&origin.path);
    return status;
}

static int print_ids(struct session *session, const iso_message *result) {
    if (session->options[OPTION_JSON].text)
        return session_print_message(session, result);
    struct reader ids = field_reader(result);
    struct token token;
    int status = 0;
    if (reader_expect(&ids, &token, TOKEN_ARRAY) && !token.size)
        print_warning("%s is not running; it will start with its present code", session->arguments[0]);
    while (!status && reader_expect(&ids, &token, TOKEN_UINT))
        status = session_print(session, "%" PRIu64, token.uint);
    return status;
}

static int reload_isolate(struct session *session) {
    iso_address which;
    scoped_buffer source = {0};
    int status = arguments_address(session, session->arguments[0], &which);
    if (status || (status = session_connect(session)) || (status = find_source(session, which, &source)))
        return status;
    int timeout = arguments_timeout(session, OPTION_TIMEOUT, ISO_DEFAULT);
    scoped_buffer params = {0};
    control_begin_params(&params, which, (source.data != NULL) + (timeout != ISO_DEFAULT));
    if (source.data) {
        write_text(&params, "source");
        write_bin(&params, source.data, source.size);
    }
    if (timeout != ISO_DEFAULT) {
        write_text(&params, "timeout_ms");
        write_int(&params, timeout);
    }
    if (params.failed)
        return session_fail_no_memory(session);
    scoped_message ids = NULL;
    status = session_check(
        session, iso_request(session->client, "reload_isolate", params.data, params.size, ISO_FOREVER, &ids));
    if (status)
        session_suggest_listing(session, "isolates");
    return status ? status : print_ids(session, ids);
}

static int run_reload(struct session *session) {
    return session->argument_count ? reload_isolate(session) : reload_configuration(session);
}

const struct command reload_command = {
    .name = "reload",
    .arguments = "[ISOLATE]",
    .most = 1,
    .summary = "Read the configuration again, or an isolate's code",
    .details = "Without ISOLATE, the daemon reads its configuration, and a line is printed for each change.\n"
               "With a name or an id, new code from the same file takes over, and the new ids are printed.\n"
               "If either fails, what ran before goes on.",
    .options = {{OPTION_TIMEOUT, "How long the isolate may take to hand over (default: the daemon's)"},
                {OPTION_JSON, "Print the changes as one object, or the ids as an array"}},
    .run = run_reload,
};
