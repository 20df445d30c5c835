#include "tests/modules/probe.h"

/* Joins a queue with a port that reports each job, and then runs it as a command. */
static int report_and_obey(isom_self *self, const isom_event *event, void *probe) {
    int error = probe_report(self, event, "job");
    return error ? error : probe_obey(self, event, probe);
}

static int do_work(struct command *command) {
    iso_port port;
    int error = isom_open(command->self, report_and_obey, command->probe, &port);
    return error ? error : isom_join_pool(command->self, text(command), port, 0);
}

static int do_enqueue(struct command *command) {
    struct command other = {0}; /* for a second text */
    const char *name = text(command);
    struct bytes value = packed(command);
    const char *key = text_of(&other, next(command));
    isom_ticket ticket;
    int error = isom_enqueue(command->self, name, value.data, value.size, key, (int64_t)number(command),
                             probe_report, "enqueued", &ticket);
    return error ? error : reply_number(command, ticket);
}

static int do_wait_job(struct command *command) {
    uint64_t job = number(command);
    isom_ticket ticket;
    int error = isom_wait_job(command->self, job, (int)number(command), probe_report, "ended", &ticket);
    return error ? error : reply_number(command, ticket);
}

static int do_cancel_job(struct command *command) {
    isom_ticket ticket;
    int error = isom_cancel_job(command->self, number(command), probe_report, "cancelled", &ticket);
    return error ? error : reply_number(command, ticket);
}

const struct operation job_operations[] = {
    OPERATION(work), OPERATION(enqueue), OPERATION(wait_job), OPERATION(cancel_job), {NULL, NULL}};
