#include "tests/modules/probe.h"

/* ---- Serving ---- */

static int echo(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    return isom_reply(self, event->call, event->data, event->size);
}

static int obey(isom_self *self, const isom_event *event, void *context) {
    isom_event inner = *event;
    inner.data = isom_param_data(event, "command", &inner.size);
    return probe_obey(self, &inner, context);
}

/* Answers with what each typed reader makes of the param "value", or else with its error. */
static int read_value(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    bool boolean = false;
    int64_t integer = 0;
    double real = 0;
    iso_port port = 0;
    const char *string = NULL;
    size_t size = 0;
    int errors[] = {isom_param_boolean(event, "value", &boolean),
                    isom_param_integer(event, "value", &integer), isom_param_number(event, "value", &real),
                    isom_param_port(event, "value", &port),
                    isom_param_string(event, "value", &string, &size)};
    scoped_buffer out = {0};
    write_array(&out, 5);
    errors[0] ? write_text(&out, isom_strerror(errors[0])) : write_bool(&out, boolean);
    errors[1] ? write_text(&out, isom_strerror(errors[1])) : write_int(&out, integer);
    errors[2] ? write_text(&out, isom_strerror(errors[2])) : write_float(&out, real);
    errors[3] ? write_text(&out, isom_strerror(errors[3])) : write_uint(&out, port);
    errors[4] ? write_text(&out, isom_strerror(errors[4])) : write_bin(&out, string, size);
    return isom_reply(self, event->call, out.data, out.size);
}

static const isom_param echoed[] = {{"list", "array?"}, {"table", "map?"}, {"value", "any?"}, {0}};
static const isom_param obeyed[] = {{"command", "array"}, {0}};
static const isom_method methods[] = {
    {.name = "stream", .handler = obey, .params = obeyed, .streams = true},
    {.name = "obey", .handler = obey, .params = obeyed},
    {.name = "read", .handler = read_value, .params = echoed},
    {.name = "echo", .handler = echo, .params = echoed},
};
static const isom_service service = ISOM_SERVICE(NULL, methods);

/* The arguments are the name, and nil or the concurrency in a pool. */
static int do_serve_methods(struct command *command) {
    const char *name = text(command);
    struct token concurrency = next(command);
    iso_port port;
    int error = concurrency.type == TOKEN_NIL
                    ? isom_serve(command->self, name, &service, command->probe, &port)
                    : isom_serve_pool(command->self, name, &service, command->probe,
                                      (uint32_t)concurrency.uint, &port);
    return error ? error : reply_number(command, port);
}

static int do_serve_wrongly(struct command *command) {
    static const isom_param misspelt[] = {{"level", "int"}, {0}}, untyped[] = {{"level", NULL}, {0}};
    static const isom_method tables[][2] = {
        {{.name = "a", .handler = echo}, {.name = "b"}},
        {{.name = "a", .handler = echo}, {.name = "a", .handler = echo}},
        {{.name = "a", .handler = echo}, {.name = "b", .handler = echo, .params = misspelt}},
        {{.name = "a", .handler = echo}, {.name = "b", .handler = echo, .params = untyped}},
        {{.name = "a", .handler = echo}, {.name = "b", .handler = echo, .description = "\xff"}},
    };
    uint64_t index = number(command);
    if (index >= sizeof tables / sizeof *tables)
        return isom_serve(command->self, "wrong", NULL, NULL, NULL);
    return isom_serve(command->self, "wrong", &(isom_service)ISOM_SERVICE(NULL, tables[index]), NULL, NULL);
}

static int do_fail_named(struct command *command) {
    return isom_fail_named(command->self, text(command), "it went %s", "wrong");
}

static int do_fail_twice(struct command *command) {
    isom_fail_named(command->self, "First", "first");
    return isom_fail(command->self, "second");
}

static int do_reply_error_named(struct command *command) {
    isom_ticket call = call_ticket(command);
    const char *name = text(command);
    struct bytes value = packed(command);
    return isom_reply_error_named(command->self, call, name, "it went wrong", value.data, value.size);
}

static int do_caller(struct command *command) {
    isom_credentials *caller;
    int error = isom_caller(command->self, call_ticket(command), &caller);
    return error ? error : reply_number(command, (uint64_t)caller->uid);
}

/* ---- Emitting ---- */

static int do_emit(struct command *command) {
    isom_ticket call = call_ticket(command);
    struct bytes part = packed(command);
    return isom_emit(command->self, call, part.data, part.size);
}

static int do_is_cancelled(struct command *command) {
    return reply_number(command, isom_is_cancelled(command->self, call_ticket(command)));
}

/* Reports the event as "room", and then obeys the command in the context. */
static int on_room(isom_self *self, const isom_event *event, void *context) {
    const struct bytes *saved = context;
    isom_event inner = *event;
    inner.data = saved->data;
    inner.size = saved->size;
    int error = probe_report(self, event, "room");
    return error || event->status ? event->status : probe_obey(self, &inner, NULL);
}

static int do_await_room(struct command *command) {
    isom_ticket call = call_ticket(command);
    size_t size = reader_left(&command->arguments);
    struct bytes *saved = isom_alloc(command->self, sizeof *saved + size);
    if (!saved)
        return ISO_E_LIMIT;
    *saved = (struct bytes){memcpy(saved + 1, command->arguments.at, size), size};
    return isom_await_room(command->self, call, on_room, saved, NULL);
}

static int do_on_cancel(struct command *command) {
    return isom_on_cancel(command->self, call_ticket(command), probe_report, "cancelled", NULL);
}

/* ---- Calling ---- */

typedef int method_caller(isom_self *self, isom_address to, const char *method, const void *data, size_t size,
                          int timeout_ms, isom_handler *handler, void *context, isom_ticket *out);

static int call_through(struct command *command, method_caller *call, isom_handler *handler) {
    struct command second = *command; /* it has its own space for a text */
    const char *method = text(&second);
    command->arguments = second.arguments;
    isom_address to = address(command);
    struct bytes value = packed(command);
    isom_ticket ticket;
    int error =
        call(command->self, to, method, value.data, value.size, ISOM_DEFAULT, handler, "result", &ticket);
    return error ? error : reply_number(command, ticket);
}

static int do_call_method(struct command *command) {
    return call_through(command, isom_call_method, probe_report);
}

static int do_stream(struct command *command) {
    return call_through(command, isom_stream, probe_report);
}

static int hold_and_report(isom_self *self, const isom_event *event, void *context) {
    int error = event->is_part ? isom_hold_stream(self, event->ticket) : 0;
    return error ? error : probe_report(self, event, context);
}

static int do_stream_one_by_one(struct command *command) {
    return call_through(command, isom_stream, hold_and_report);
}

static int cancel_and_report(isom_self *self, const isom_event *event, void *context) {
    isom_cancel(self, event->ticket);
    return probe_report(self, event, context);
}

static int do_stream_first(struct command *command) {
    return call_through(command, isom_stream, cancel_and_report);
}

static int do_resume_stream(struct command *command) {
    return isom_resume_stream(command->self, number(command));
}

static int do_post_method(struct command *command) {
    const char *method = text(command);
    struct bytes value = packed(command);
    return isom_post_method(command->self, isom_named("lights"), method, value.data, value.size);
}

static int do_describe(struct command *command) {
    return isom_describe(command->self, address(command), ISOM_DEFAULT, probe_report, "interface", NULL);
}

const struct operation service_operations[] = {OPERATION(serve_methods),
                                               OPERATION(serve_wrongly),
                                               OPERATION(fail_named),
                                               OPERATION(fail_twice),
                                               OPERATION(reply_error_named),
                                               OPERATION(caller),
                                               OPERATION(emit),
                                               OPERATION(is_cancelled),
                                               OPERATION(await_room),
                                               OPERATION(on_cancel),
                                               OPERATION(call_method),
                                               OPERATION(stream),
                                               OPERATION(stream_one_by_one),
                                               OPERATION(stream_first),
                                               OPERATION(resume_stream),
                                               OPERATION(post_method),
                                               OPERATION(describe),
                                               {NULL, NULL}};
