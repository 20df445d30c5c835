#include "tests/modules/probe.h"

static void write_field(struct buffer *out, const char *key, int64_t value) {
    write_text(out, key);
    write_int(out, value);
}

int probe_report(isom_self *self, const isom_event *event, void *context) {
    scoped_buffer out = {0};
    write_array(&out, 2);
    write_text(&out, context);
    write_map(&out, 21);
    write_text(&out, "data");
    write_bin(&out, event->data, event->size);
    write_text(&out, "name");
    write_str(&out, event->name, event->name_size);
    write_text(&out, "queue");
    write_str(&out, event->queue, event->queue_size);
    write_text(&out, "error");
    write_text(&out, event->error);
    write_text(&out, "error_name");
    write_text(&out, event->error_name);
    write_text(&out, "method");
    write_str(&out, event->method, event->method_size);
    write_field(&out, "is_part", event->is_part);
    write_text(&out, "status");
    write_text(&out, isom_strerror(event->status));
    write_field(&out, "port", (int64_t)event->port);
    write_field(&out, "call", (int64_t)event->call);
    write_field(&out, "sender", (int64_t)event->sender);
    write_field(&out, "uid", event->uid);
    write_field(&out, "pid", event->pid);
    write_field(&out, "ticket", (int64_t)event->ticket);
    write_field(&out, "job", (int64_t)event->job);
    write_field(&out, "attempt", event->attempt);
    write_field(&out, "missed", event->missed);
    write_field(&out, "retained", event->retained);
    write_field(&out, "published_ms", (int64_t)event->published_ms);
    write_field(&out, "count", (int64_t)event->count);
    write_field(&out, "delivered", event->delivered);
    return isom_post(self, isom_named("boss"), out.data, out.size);
}

static int run(struct command *command);

/* Several commands in one event, until one fails. */
static int do_all(struct command *command) {
    int error = 0;
    while (!error && reader_left(&command->arguments)) {
        struct command part = *command;
        reader_skip(&command->arguments);
        part.arguments.end = command->arguments.at;
        error = run(&part);
    }
    return error;
}

static int run(struct command *command) {
    static const struct operation own[] = {OPERATION(all), {NULL, NULL}};
    static const struct operation *const tables[] = {
        own, message_operations, life_operations, job_operations, topic_operations, service_operations, NULL};
    next(command);
    struct token name = next(command);
    for (size_t index = 0; tables[index]; index++)
        for (const struct operation *operation = tables[index]; operation->name; operation++)
            if (token_equals(&name, operation->name))
                return operation->run(command);
    return isom_fail(command->self, "no such operation");
}

int probe_obey(isom_self *self, const isom_event *event, void *context) {
    return run(&(struct command){self, event, context, reader_of(event->data, event->size), ""});
}

int probe_start(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    struct probe *probe = isom_alloc(self, sizeof *probe);
    return probe ? probe_obey(self, event, probe) : ISO_E_LIMIT;
}

ISOM_MODULE(probe_start);
