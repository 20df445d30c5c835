/* run and spawn. */
#include "client/cli/script.h"

#include "client/cli/field.h"
#include "client/cli/input.h"
#include "proto/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#define GRANT_FORMS "listen=ADDRESS, connect=ADDRESS, files=FOLDER, inspect or admin"

enum { READ_SIZE = 16 * 1024 };

static int fail_on_file(struct session *session, const char *path, int cause) {
    int code = cause == ENOENT ? ISO_E_NOT_FOUND : cause == EACCES ? ISO_E_DENIED : ISO_E_INVALID;
    return session_fail(session, code, "cannot read the script %s: %s", path, strerror(cause));
}

static bool is_module(const char *path) {
    const char *suffix = strrchr(path, '.');
    return suffix && strcmp(suffix, ".so") == 0;
}

int script_read(struct session *session, const char *path, struct buffer *source) {
    if (is_module(path))
        return 0;
    uint64_t limit = iso_connection(session->client)->message_size;
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_on_file(session, path, errno);
    while (!feof(file) && !ferror(file) && source->size <= limit && buffer_reserve(source, READ_SIZE))
        source->size += fread(source->data + source->size, 1, READ_SIZE, file);
    int status = ferror(file) ? fail_on_file(session, path, errno) : 0;
    fclose(file);
    if (source->size > limit)
        return session_fail(session, ISO_E_TOO_LARGE,
                            "the script %s is too large: message_size is %" PRIu64
                            " bytes; move some of it into modules, or raise that limit",
                            path, limit);
    return source->failed ? session_fail_no_memory(session) : status;
}

/* Points the options into `room`, which holds a list for each kind that takes a value. */
static int read_grants(struct session *session, struct buffer *room, iso_spawn_options *options) {
    const struct option_value *given = &session->options[OPTION_GRANT];
    struct {
        const char *prefix;
        const char *const **list;
        size_t count;
    } kinds[] = {{"listen=", .list = &options->grant_listen},
                 {"connect=", .list = &options->grant_connect},
                 {"files=", .list = &options->grant_files}};
    size_t kind_count = sizeof kinds / sizeof *kinds, longest = given->count + 1;
    if (!buffer_reserve(room, kind_count * longest * sizeof(const char *)))
        return session_fail_no_memory(session);
    for (size_t index = 0; index < given->count; index++) {
        const char *text = given->texts[index];
        size_t kind = 0;
        while (kind < kind_count && strncmp(text, kinds[kind].prefix, strlen(kinds[kind].prefix)) != 0)
            kind++;
        if (kind < kind_count && text[strlen(kinds[kind].prefix)]) {
            const char **list = (const char **)(void *)room->data + kind * longest;
            list[kinds[kind].count++] = text + strlen(kinds[kind].prefix);
            list[kinds[kind].count] = NULL;
            *kinds[kind].list = list;
        } else if (strcmp(text, "inspect") == 0) {
            options->flags |= ISO_SPAWN_GRANT_INSPECT;
        } else if (strcmp(text, "admin") == 0) {
            options->flags |= ISO_SPAWN_GRANT_ADMIN;
        } else {
            return session_fail_usage(session, "--grant takes " GRANT_FORMS ", not \"%s\"", text);
        }
    }
    return 0;
}

/* In the foreground, the script's output comes to a port of this client's, and it ends with this client. */
static int start_script(struct session *session, bool foreground, iso_isolate *isolate) {
    const char *path = session->arguments[0], *json = session->arguments[1];
    const struct option_value *memory = &session->options[OPTION_MEMORY];
    if (memory->text && !memory->number)
        return session_fail_usage(session, "--memory cannot be 0; give a size such as 16MiB");
    scoped_buffer message = {0};
    scoped_buffer source = {0};
    scoped_buffer grants = {0};
    iso_spawn_options options = ISO_SPAWN_OPTIONS_INIT;
    int status = read_grants(session, &grants, &options);
    if (!status && json)
        status = input_from_argument(session, json, &message);
    if (status || (status = session_connect(session)))
        return status;
    if ((status = script_read(session, path, &source)))
        return status;
    options.source = source.data;
    options.source_size = source.size;
    options.message = message.data;
    options.message_size = message.size;
    options.name = session->options[OPTION_NAME].text;
    options.memory = memory->number;
    if (session->options[OPTION_PAUSED].text)
        options.flags |= ISO_SPAWN_PAUSED;
    if (foreground) {
        options.flags |= ISO_SPAWN_NOWAIT | ISO_SPAWN_LINKED;
        if ((status =
                 session_check(session, iso_open_labelled(session->client, "console", &options.console))))
            return status;
    }
    return session_check(session, iso_spawn(session->client, path, &options, isolate));
}

static int print_script_error(struct session *session, const iso_message *event) {
    struct token error = field_text(event, "error"), name = field_text(event, "isolate");
    struct token traceback = field_text(event, "traceback");
    scoped_buffer text = {0};
    buffer_append_text(&text, "isoport: failed: ");
    utf8_escape(&text, error.bytes, error.size, "");
    buffer_append_text(&text, " (in isolate ");
    utf8_escape(&text, name.bytes, name.size, "");
    buffer_append_text(&text, ")\n");
    utf8_escape(&text, traceback.bytes, traceback.size, "\t\n");
    if (text.failed)
        return session_fail_no_memory(session);
    /* What was printed before the error shows before it. */
    int status = session_flush(session);
    fwrite(text.data, 1, text.size, stderr);
    if (text.data[text.size - 1] != '\n')
        fputc('\n', stderr);
    return status;
}

static int run_run(struct session *session) {
    int status = start_script(session, true, NULL);
    while (!status) {
        scoped_message event = NULL;
        if ((status = session_receive(session, &event)))
            break;
        struct token text;
        if ((text = field_text(event, "print")).type != TOKEN_NIL) {
            utf8_escape(&session->output, text.bytes, text.size, "\t\n");
            status = session_end_line(session);
        } else if (field_text(event, "error").type != TOKEN_NIL) {
            status = print_script_error(session, event);
        } else if ((text = field_text(event, "exit")).type != TOKEN_NIL) {
            return token_equals(&text, "failed") ? STATUS_FAILED : 0;
        }
    }
    return status;
}

#define NAME_OPTION \
    { OPTION_NAME, "Its name in listings and the log (default: the file's name)" }
#define MEMORY_OPTION \
    { OPTION_MEMORY, "Its memory limit, such as 16MiB (default: the daemon's isolate_memory)" }
#define GRANT_OPTION \
    { OPTION_GRANT, GRANT_FORMS "; may be repeated" }

const struct command run_command = {
    .name = "run",
    .arguments = "FILE [JSON]",
    .fewest = 1,
    .most = 2,
    .summary = "Run a Lua script or a module (FILE.so) in the foreground",
    .details =
        "JSON, or with - the value on standard input, is its argument. What it and its descendants print\n"
        "is shown, and their errors go to standard error. They all end when it does, or when this command\n"
        "does. The exit status is 1 if the script itself dies of an error.",
    .options = {NAME_OPTION, MEMORY_OPTION, GRANT_OPTION},
    .run = run_run,
};

static int run_spawn(struct session *session) {
    iso_isolate isolate;
    int status = start_script(session, false, &isolate);
    return status ? status : session_print(session, "%" PRIu64, isolate.id);
}

const struct command spawn_command = {
    .name = "spawn",
    .arguments = "FILE [JSON]",
    .fewest = 1,
    .most = 2,
    .summary = "Start a Lua script or a module (FILE.so) and leave it running",
    .details =
        "JSON, or with - the value on standard input, is its argument. The isolate's id is printed once its\n"
        "entry has returned or first suspends. What it prints goes to the daemon's log.",
    .options = {NAME_OPTION,
                MEMORY_OPTION,
                GRANT_OPTION,
                {OPTION_PAUSED, "Run none of it until isoport resume"}},
    .run = run_spawn,
};
