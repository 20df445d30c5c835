#include "tests/modules/probe.h"

/* ---- Ports and messages ---- */

static int do_serve(struct command *command) {
    int error = isom_open(command->self, probe_obey, command->probe, &command->probe->port);
    return error ? error : isom_register(command->self, text(command), command->probe->port);
}

static int do_open(struct command *command) {
    const char *label = text(command);
    iso_port port;
    int error =
        isom_open_with(command->self, probe_report, "message", label, (unsigned)number(command), &port);
    return error ? error : reply_number(command, port);
}

/* Opens another port that takes commands. */
static int do_open_obedient(struct command *command) {
    iso_port port;
    int error =
        isom_open_with(command->self, probe_obey, command->probe, NULL, (unsigned)number(command), &port);
    return error ? error : reply_number(command, port);
}

static int do_close(struct command *command) {
    iso_port port = number(command);
    return isom_close(command->self, port ? port : command->probe->port);
}

static int do_register(struct command *command) {
    const char *name = text(command);
    return isom_register(command->self, name, number(command));
}

static int do_unregister(struct command *command) {
    return isom_unregister(command->self, text(command));
}

static int do_lookup(struct command *command) {
    iso_port port;
    int error = isom_lookup(command->self, text(command), &port);
    return error ? error : reply_number(command, port);
}

static int do_await_name(struct command *command) {
    const char *name = text(command);
    isom_ticket ticket;
    int error = isom_await_name(command->self, name, (int)number(command), probe_report, "lookup", &ticket);
    return error ? error : reply_number(command, ticket);
}

static int do_watch(struct command *command) {
    iso_port port = number(command);
    return isom_watch(command->self, port, number(command));
}

static int do_unwatch(struct command *command) {
    iso_port port = number(command);
    return isom_unwatch(command->self, port, number(command));
}

static int do_repack(struct command *command) {
    struct bytes value = packed(command);
    uint8_t pair[1 + 2 * ISOM_PACKED_SIZE] = {0x92};
    isom_pack_port(isom_unpack_port(value.data, value.size), pair + 1);
    isom_pack_capability(isom_unpack_capability(value.data, value.size), pair + 1 + ISOM_PACKED_SIZE);
    return isom_reply(command->self, command->event->call, pair, sizeof pair);
}

static int do_post(struct command *command) {
    isom_address to = address(command);
    struct bytes value = packed(command);
    return isom_post(command->self, to, value.data, value.size);
}

static int do_post_with(struct command *command) {
    isom_address to = address(command);
    struct bytes value = packed(command);
    unsigned flags = (unsigned)number(command);
    int timeout_ms = (int)number(command);
    return isom_post_with(command->self, to, value.data, value.size, flags, timeout_ms, number(command));
}

static int do_on_refused(struct command *command) {
    isom_on_refused(command->self, probe_report, "refused");
    return 0;
}

static int post_next(isom_self *self, struct probe *probe) {
    scoped_buffer out = {0};
    write_uint(&out, probe->sent);
    int error = isom_post(self, isom_to(probe->sink), out.data, out.size);
    probe->sent += !error;
    return error;
}

/* Posts 0, 1, 2... in one event until that fails. */
static int do_flood(struct command *command) {
    struct probe *probe = command->probe;
    probe->sink = number(command);
    while (post_next(command->self, probe) == 0) {
    }
    scoped_buffer out = {0};
    write_array(&out, 2);
    write_uint(&out, probe->sent);
    write_text(&out, isom_last_error(command->self));
    return reply(command, &out);
}

static int produce(isom_self *self, const isom_event *event, void *context) {
    (void)event;
    struct probe *probe = context;
    int error = 0;
    while (!error && probe->sent < probe->to_send) {
        if (isom_should_yield(self))
            return isom_timer(self, 0, produce, probe, NULL);
        error = post_next(self, probe);
    }
    return error;
}

static int do_produce(struct command *command) {
    command->probe->sink = number(command);
    command->probe->to_send = number(command);
    return produce(command->self, command->event, command->probe);
}

/* ---- Calls and timers ---- */

static int call_with(struct command *command, isom_handler *handler) {
    isom_address to = address(command);
    struct bytes value = packed(command);
    isom_ticket ticket;
    int error = isom_call(command->self, to, value.data, value.size, (int)number(command), handler, "result",
                          &ticket);
    return error ? error : reply_number(command, ticket);
}

static int do_call(struct command *command) {
    return call_with(command, probe_report);
}

static int pass_error_on(isom_self *self, const isom_event *event, void *context) {
    (void)self, (void)context;
    return event->status;
}

static int do_call_or_fail(struct command *command) {
    return call_with(command, pass_error_on);
}

static int do_reply(struct command *command) {
    isom_ticket call = call_ticket(command);
    struct bytes value = packed(command);
    return isom_reply(command->self, call, value.data, value.size);
}

static int do_reply_error(struct command *command) {
    isom_ticket call = call_ticket(command);
    const char *reason = text(command);
    struct bytes value = packed(command);
    return isom_reply_error(command->self, call, reason, value.data, value.size);
}

static int do_defer(struct command *command) {
    int error = isom_defer(command->self, command->event->call);
    return error ? error : probe_report(command->self, command->event, "deferred");
}

static int do_timer(struct command *command) {
    isom_ticket ticket;
    int error = isom_timer(command->self, (int64_t)number(command), probe_report, "timer", &ticket);
    return error ? error : reply_number(command, ticket);
}

static int do_periodic(struct command *command) {
    isom_ticket ticket;
    int error = isom_periodic(command->self, (int64_t)number(command), probe_report, "tick", &ticket);
    return error ? error : reply_number(command, ticket);
}

static int count_down(isom_self *self, const isom_event *event, void *context) {
    struct probe *probe = context;
    if (--probe->timer_ticks == 0)
        isom_cancel(self, event->ticket);
    return isom_print(self, "%d", (int)probe->timer_ticks);
}

static int do_count_down(struct command *command) {
    command->probe->timer_ticks = number(command);
    return isom_periodic(command->self, 1, count_down, command->probe, NULL);
}

static int do_timers_without_end(struct command *command) {
    int error = 0;
    while (!error)
        error = isom_timer(command->self, INT64_MAX, probe_report, "timer", NULL);
    return error;
}

static int do_cancel(struct command *command) {
    return reply_number(command, isom_cancel(command->self, number(command)));
}

const struct operation message_operations[] = {OPERATION(serve),
                                               OPERATION(open),
                                               OPERATION(open_obedient),
                                               OPERATION(close),
                                               OPERATION(register),
                                               OPERATION(unregister),
                                               OPERATION(lookup),
                                               OPERATION(await_name),
                                               OPERATION(watch),
                                               OPERATION(unwatch),
                                               OPERATION(repack),
                                               OPERATION(post),
                                               OPERATION(post_with),
                                               OPERATION(on_refused),
                                               OPERATION(flood),
                                               OPERATION(produce),
                                               OPERATION(call),
                                               OPERATION(call_or_fail),
                                               OPERATION(reply),
                                               OPERATION(reply_error),
                                               OPERATION(defer),
                                               OPERATION(timer),
                                               OPERATION(periodic),
                                               OPERATION(count_down),
                                               OPERATION(timers_without_end),
                                               OPERATION(cancel),
                                               {NULL, NULL}};
