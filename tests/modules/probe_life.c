#include "tests/modules/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

/* ---- Errors, output and memory ---- */

static int do_fail(struct command *command) {
    return isom_fail(command->self, "%s", text(command));
}

static int do_return(struct command *command) {
    return (int)number(command);
}

static int do_print(struct command *command) {
    return isom_print(command->self, "%s", text(command));
}

static int do_print_numbers(struct command *command) {
    int error = 0;
    for (int line = 0, count = (int)number(command); !error && line < count; line++)
        error = isom_print(command->self, "%d", line);
    return error;
}

/* Gives how many bytes were not zero, and then sets them all. */
static int do_resize(struct command *command) {
    size_t size = number(command), kept = 0;
    uint8_t *block = isom_realloc(command->self, command->probe->block, size);
    if (!block)
        return ISO_E_LIMIT;
    command->probe->block = block;
    for (size_t index = 0; index < size; index++)
        kept += block[index] != 0;
    memset(block, 1, size);
    return reply_number(command, kept);
}

static int do_free(struct command *command) {
    isom_free(command->self, command->probe->block);
    command->probe->block = NULL;
    return 0;
}

/* ---- Workers ---- */

static int do_will_block(struct command *command) {
    isom_will_block(command->self);
    return 0;
}

/* Until the FIFO has a byte, which it takes. poll is never restarted after a signal. */
static int do_block(struct command *command) {
    struct pollfd fifo = {.fd = open(text(command), O_RDONLY | O_NONBLOCK | O_CLOEXEC), .events = POLLIN};
    int error = fifo.fd < 0 ? errno : EAGAIN;
    while (error == EAGAIN) /* another probe may take it first */
        error = poll(&fifo, 1, -1) < 0 || read(fifo.fd, &(char){0}, 1) < 0 ? errno : 0;
    if (fifo.fd >= 0)
        close(fifo.fd);
    return error ? isom_fail(command->self, "errno %d", error) : 0;
}

static int do_spin(struct command *command) {
    while (!isom_has_ended(command->self)) {
    }
    return 0;
}

static int do_spin_for_a_slice(struct command *command) {
    while (!isom_should_yield(command->self)) {
    }
    return 0;
}

/* ---- Life cycle ---- */

static isom_isolate handle(struct command *command) {
    isom_isolate isolate = {0};
    next(command);
    isolate.id = number(command);
    isolate.control_port = number(command);
    isolate.pause_capability = number(command);
    isolate.terminate_capability = number(command);
    return isolate;
}

static int reply_handle(struct command *command, isom_isolate isolate) {
    scoped_buffer out = {0};
    write_array(&out, 4);
    write_uint(&out, isolate.id);
    write_uint(&out, isolate.control_port);
    write_uint(&out, isolate.pause_capability);
    write_uint(&out, isolate.terminate_capability);
    return reply(command, &out);
}

static int do_exit(struct command *command) {
    isom_exit(command->self);
    return 0;
}

static int call_boss(isom_self *self, const isom_event *event, void *context) {
    (void)event, (void)context;
    return isom_call(self, isom_named("boss"), "\xa4stop", 5, ISOM_FOREVER, probe_report, "result", NULL);
}

static int do_on_stop(struct command *command) {
    isom_on_stop(command->self, call_boss, NULL);
    return 0;
}

static void remove_file(void *context) {
    const struct probe *probe = context;
    unlink(probe->farewell_path);
}

static int do_remove_at_end(struct command *command) {
    struct token path = next(command);
    if (path.type != TOKEN_STR || path.size >= sizeof command->probe->farewell_path)
        return isom_fail(command->self, "not a path");
    memcpy(command->probe->farewell_path, path.bytes, path.size);
    isom_on_cleanup(command->self, remove_file, command->probe);
    return 0;
}

static int do_spawn(struct command *command) {
    struct bytes argument = packed(command);
    isom_spawn_options options = ISOM_SPAWN_OPTIONS_INIT;
    options.name = text(command);
    options.flags = (unsigned)number(command);
    options.memory = number(command);
    options.on_exit = number(command);
    options.on_error = number(command);
    isom_isolate child;
    int error = isom_spawn(command->self, probe_start, argument.data, argument.size, &options, &child);
    return error ? error : reply_handle(command, child);
}

static int do_current(struct command *command) {
    return reply_handle(command, isom_current(command->self));
}

static int do_pause(struct command *command) {
    isom_isolate isolate = handle(command);
    iso_capability token = isom_capability(command->self);
    int error = isom_pause(command->self, &isolate, token);
    return error ? error : reply_number(command, token);
}

static int do_resume(struct command *command) {
    isom_isolate isolate = handle(command);
    return isom_resume(command->self, &isolate, number(command));
}

static int do_kill(struct command *command) {
    isom_isolate isolate = handle(command);
    return isom_kill(command->self, &isolate, (isom_priority)number(command));
}

static int do_stop(struct command *command) {
    isom_isolate isolate = handle(command);
    return isom_stop(command->self, &isolate);
}

static int do_set_errors_fatal(struct command *command) {
    isom_isolate isolate = handle(command);
    return isom_set_errors_fatal(command->self, &isolate, next(command).boolean);
}

static int do_ping(struct command *command) {
    isom_isolate isolate = handle(command);
    iso_port listener = number(command);
    struct bytes value = packed(command);
    return isom_ping(command->self, &isolate, listener, value.data, value.size,
                     (isom_priority)number(command));
}

static int do_add_exit_listener(struct command *command) {
    isom_isolate isolate = handle(command);
    iso_port listener = number(command);
    struct bytes value = packed(command);
    return isom_add_exit_listener(command->self, &isolate, listener, value.data, value.size);
}

static int do_remove_exit_listener(struct command *command) {
    isom_isolate isolate = handle(command);
    return isom_remove_exit_listener(command->self, &isolate, number(command));
}

static int do_add_error_listener(struct command *command) {
    isom_isolate isolate = handle(command);
    return isom_add_error_listener(command->self, &isolate, number(command));
}

static int do_remove_error_listener(struct command *command) {
    isom_isolate isolate = handle(command);
    return isom_remove_error_listener(command->self, &isolate, number(command));
}

const struct operation life_operations[] = {OPERATION(fail),
                                            OPERATION(return ),
                                            OPERATION(print),
                                            OPERATION(print_numbers),
                                            OPERATION(resize),
                                            OPERATION(free),
                                            OPERATION(will_block),
                                            OPERATION(block),
                                            OPERATION(spin),
                                            OPERATION(spin_for_a_slice),
                                            OPERATION(exit),
                                            OPERATION(on_stop),
                                            OPERATION(remove_at_end),
                                            OPERATION(spawn),
                                            OPERATION(current),
                                            OPERATION(pause),
                                            OPERATION(resume),
                                            OPERATION(kill),
                                            OPERATION(stop),
                                            OPERATION(set_errors_fatal),
                                            OPERATION(ping),
                                            OPERATION(add_exit_listener),
                                            OPERATION(remove_exit_listener),
                                            OPERATION(add_error_listener),
                                            OPERATION(remove_error_listener),
                                            {NULL, NULL}};
