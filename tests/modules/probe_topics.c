#include "tests/modules/probe.h"

static int do_subscribe(struct command *command) {
    const char *pattern = text(command);
    return isom_subscribe(command->self, pattern, number(command));
}

static int do_retained(struct command *command) {
    isom_ticket ticket;
    int error = isom_retained(command->self, text(command), probe_report, "value", &ticket);
    return error ? error : reply_number(command, ticket);
}

static int report_and_cancel(isom_self *self, const isom_event *event, void *kind) {
    return isom_cancel(self, event->ticket) ? probe_report(self, event, kind)
                                            : isom_fail(self, "the ticket has ended");
}

static int do_first_retained(struct command *command) {
    return isom_retained(command->self, text(command), report_and_cancel, "first", NULL);
}

static int do_clear_retained(struct command *command) {
    isom_ticket ticket;
    int error = isom_clear_retained(command->self, text(command), probe_report, "cleared", &ticket);
    return error ? error : reply_number(command, ticket);
}

const struct operation topic_operations[] = {OPERATION(subscribe),
                                             OPERATION(retained),
                                             OPERATION(first_retained),
                                             OPERATION(clear_retained),
                                             {NULL, NULL}};
