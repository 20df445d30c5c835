#include "client/cli/field.h"
#include "client/cli/session.h"

static int run_metrics(struct session *session) {
    scoped_message result = NULL;
    int status = session_ask(session, "metrics", ISO_DEFAULT, &result);
    if (status)
        return status;
    struct reader reader = field_reader(result);
    struct token text;
    if (!reader_expect(&reader, &text, TOKEN_STR))
        return session_fail(session, ISO_E_FAILED, "the daemon's metrics are no text");
    buffer_append(&session->output, text.bytes, text.size);
    return 0;
}

const struct command metrics_command = {
    .name = "metrics",
    .arguments = "",
    .summary = "Print the daemon's counts for Prometheus",
    .details = "Every name starts with isoport_. Only configured isolates have labels of their own.",
    .run = run_metrics,
};
