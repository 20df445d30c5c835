#include "client/cli/occurrence.h"

static int print_event(struct session *session, struct reader event, bool is_last) {
    struct occurrence occurrence = occurrence_of(event);
    if (!session->options[OPTION_JSON].text) {
        occurrence_append_line(&session->output, &occurrence, "%F %T");
        return session_end_line(session);
    }
    int status = occurrence_append_json(session, &occurrence);
    return status ? status : session_print(session, "%s", is_last ? "]" : ",");
}

static int run_events(struct session *session) {
    const struct option_value *count = &session->options[OPTION_COUNT];
    scoped_message result = NULL;
    int status = session_ask(session, "events", ISO_DEFAULT, &result);
    if (status)
        return status;
    struct reader events = field_reader(result);
    struct token array;
    if (!reader_expect(&events, &array, TOKEN_ARRAY))
        return session_fail(session, ISO_E_FAILED, "the daemon's events are no array");
    for (uint64_t left = array.size; count->text && left > count->number; left--)
        reader_skip(&events);
    if (session->options[OPTION_JSON].text)
        buffer_append_text(&session->output, reader_left(&events) ? "[" : "[]\n");
    for (const uint8_t *event = events.at; !status && reader_skip(&events); event = events.at)
        status = print_event(session, (struct reader){event, events.at}, !reader_left(&events));
    return status;
}

const struct command events_command = {
    .name = "events",
    .arguments = "",
    .summary = "List the last deaths, refusals and dead letters",
    .details = "The daemon keeps 1,000, with their causes. They come oldest first. Repeats are one line, "
               "with their\n"
               "number and the time of the last.",
    .options = {{OPTION_JSON, "Print an array of objects"}, {OPTION_COUNT, "Print only the last so many"}},
    .run = run_events,
};
