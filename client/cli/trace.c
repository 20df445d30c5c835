#include "client/cli/follow.h"
#include "client/cli/timeline.h"

#include <inttypes.h>
#include <limits.h>

struct tracer {
    struct follower follower; /* first */
    struct timeline *timeline;
    uint64_t count;
};

static int show_event(struct session *session, struct follower *follower, struct reader event) {
    struct tracer *tracer = (struct tracer *)follower;
    struct occurrence occurrence = occurrence_of(event);
    int status = tracer->timeline ? timeline_add(session, tracer->timeline, &occurrence) : 0;
    if (!status && session->options[OPTION_JSON].text)
        status = occurrence_append_json(session, &occurrence);
    else if (!status)
        occurrence_append_line(&session->output, &occurrence, "%T");
    if (status || (status = session_end_line(session)))
        return status;
    return ++tracer->count == session->options[OPTION_COUNT].number ? FOLLOW_ENOUGH : 0;
}

static int show_gap(struct session *session, struct follower *follower, uint64_t count) {
    struct timeline *timeline = ((struct tracer *)follower)->timeline;
    int status = timeline ? timeline_add_gap(session, timeline, count) : 0;
    if (status)
        return status;
    return session->options[OPTION_JSON].text
               ? session_print(session, "{\"event\":\"missed\",\"count\":%" PRIu64 "}", count)
               : session_print(
                     session, "missed %" PRIu64 " events here, which came faster than they were read", count);
}

static int run_trace(struct session *session) {
    const char *path = session->options[OPTION_TIMELINE].text;
    struct tracer tracer = {.follower = {.kind = session->options[OPTION_JSON].text ? "messages" : "excerpts",
                                         .activity = "tracing",
                                         .on_event = show_event,
                                         .on_missed = show_gap}};
    /* The file comes second, so that a trace which cannot begin leaves an earlier one as it was. */
    int status = follow_begin(session, &tracer.follower);
    if (status || (path && (status = timeline_open(session, path, &tracer.timeline))))
        return status;
    if (!session->options[OPTION_COUNT].text || session->options[OPTION_COUNT].number)
        status = follow_run(session, &tracer.follower);
    int closed = tracer.timeline ? timeline_close(session, tracer.timeline) : 0;
    if (tracer.follower.missed)
        print_warning("missed %" PRIu64 " events; name what to trace, so that there are fewer",
                      tracer.follower.missed);
    return status ? status : closed;
}

const struct command trace_command = {
    .name = "trace",
    .arguments = "[PATTERN...]",
    .most = INT_MAX,
    .summary = "Print what happens, as it happens",
    .details =
        "One line an event: opened, closed, started, ended, posted, handled, replied, timed_out, refused or\n"
        "dead_letter. A PATTERN is a name, held or not, or the name of an isolate or a client, in which *\n"
        "stands for anything; or the id of an isolate, a client or a port. Without one, all is traced.\n"
        "Standard error says when the trace has begun. It is for administrators.",
    .options = {{OPTION_JSON, "Print an object a line, with whole messages"},
                {OPTION_TIMELINE, "Also write a timeline that Perfetto opens"},
                {OPTION_COUNT, "Exit after this many events"},
                {OPTION_FOR, "Exit after this long, such as 10s"}},
    .run = run_trace,
};
