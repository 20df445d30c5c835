/* The isoport command. */
#include "client/cli/arguments.h"
#include "client/cli/signals.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static const struct command *const commands[] = {
    &post_command,    &call_command,     &listen_command,  &serve_command,
    &lookup_command,  &watch_command,    &run_command,     &spawn_command,
    &pause_command,   &resume_command,   &ping_command,    &stop_command,
    &kill_command,    &start_command,    &reload_command,  &ports_command,
    &names_command,   &isolates_command, &clients_command, &status_command,
    &inspect_command, &top_command,      &trace_command,   &events_command,
    &graph_command,   &metrics_command,  &nodes_command,   NULL,
};

/* Otherwise the socket would take a closed stream's number, and output would go to the daemon. Opened the
 * wrong way round, a stand-in fails as the closed one would. */
static int occupy_closed_streams(struct session *session) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return session_fail(session, ISO_E_FAILED, "descriptor %d is closed; redirect it instead",
                                stream);
    return 0;
}

static const char *shift_argument(struct session *session) {
    if (!session->argument_count)
        return NULL;
    session->argument_count--;
    return *session->arguments++;
}

static int dispatch(struct session *session) {
    const char *name = shift_argument(session);
    bool help = session->options[OPTION_HELP].text;
    if (name && strcmp(name, "help") == 0) {
        help = true;
        name = shift_argument(session);
    }
    const struct command *const *found = commands;
    while (*found && (!name || strcmp((*found)->name, name) != 0))
        found++;
    if (name && !*found)
        return session_fail_usage(session, "unknown command %s; isoport --help lists them", name);
    if (help)
        return arguments_print_help(session, *found, commands);
    if (session->options[OPTION_VERSION].text)
        return session_print(session, "isoport %s", iso_version());
    if (!*found)
        return session_fail_usage(session, "no command given; isoport --help lists them");
    int status = arguments_check(session, *found);
    if (!status && (status = (*found)->run(session)) && (*found)->listing)
        session_suggest_listing(session, (*found)->listing);
    return status;
}

int main(int count, char **words) {
    struct session session = {0};
    signals_init();
    int status = occupy_closed_streams(&session);
    if (!status && !(status = arguments_parse(&session, words + (count > 0))))
        status = dispatch(&session);
    int flushed = session_flush(&session);
    session_report(&session);
    iso_disconnect(session.client);
    buffer_deinit(&session.output);
    for (enum option option = OPTION_NONE; option < OPTION_END; option++)
        free(session.options[option].texts);
    return status ? status : flushed;
}
