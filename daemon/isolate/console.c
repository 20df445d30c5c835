#include "daemon/isolate/console.h"

#include "daemon/delivery/notification.h"
#include "daemon/isolate/kill_queue.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <stdlib.h>

enum {
    ISOLATE_LOG_BURST = 1000,
    ISOLATE_LOG_PER_SECOND = 100,
    DAEMON_LOG_BURST = 10000,
    DAEMON_LOG_PER_SECOND = 1000,
    ISOLATE_BUG_BURST = 10,
    ISOLATE_BUGS_PER_SECOND = 1,
    DAEMON_BUG_BURST = 100,
    DAEMON_BUGS_PER_SECOND = 10,
    LOGGED_LINE_LIMIT = 4096,
    PRINT_ENVELOPE = 16,
    EXIT_NOTIFICATION_SIZE = 256,
    KILL_CAUSE_LIMIT = 180, /* so that the other keys of that notification fit too */
};

/* Under the registry. It lasts as long as the isolate that it was opened for, whose id is in the port's
 * `context`. */
struct console {
    struct isolate *root;
    struct list isolates;
    struct message *exit_notification; /* made in advance, so that the end needs no memory */
    uint64_t unreceived_errors;        /* the descendants that died of an error that nobody received */
};

int console_open(struct isolate *root, struct port *port, struct fault *fault) {
    if (port->context)
        return fault_set(fault, ISO_E_INVALID, "that port is the console of a running script; open another");
    struct console *console = malloc(sizeof *console);
    if (!console)
        return fault_no_memory(fault);
    static const uint8_t room[EXIT_NOTIFICATION_SIZE] = {0xc4,
                                                         EXIT_NOTIFICATION_SIZE - 2}; /* a msgpack bin */
    int error = notification_new(port, value_of(room, sizeof room), &console->exit_notification, fault);
    if (error) {
        free(console);
        return error;
    }
    console->root = root;
    console->unreceived_errors = 0;
    list_init(&console->isolates);
    list_append(&console->isolates, &root->console_link);
    root->console = console;
    root->console_port = port->id;
    port->context = root->actor.identity.id;
    return 0;
}

void console_inherit(struct isolate *child, struct isolate *parent) {
    child->console = parent->console;
    child->console_port = parent->console_port;
    if (child->console)
        list_append(&child->console->isolates, &child->console_link);
}

void console_count_unreceived_error(struct isolate *isolate) {
    if (isolate->console && isolate->console->root != isolate)
        isolate->console->unreceived_errors++;
}

/* The first KILL_CAUSE_LIMIT bytes at most, without splitting a character. */
static size_t shown_size(const char *cause) {
    size_t size = strnlen(cause, KILL_CAUSE_LIMIT);
    while (size && ((uint8_t)cause[size] & 0xc0) == 0x80)
        size--;
    return size;
}

static void send_exit(struct console *console, enum end_reason reason, const char *reason_name,
                      const char *cause) {
    struct isolate *root = console->root;
    /* Only its own runner makes an isolate exit or stop, so the runtime's state is safe to read then. */
    bool is_suspended = (reason == END_EXITED || reason == END_STOPPED) &&
                        root->runtime->is_entry_suspended && root->runtime->is_entry_suspended(root);
    bool has_cause = reason == END_KILLED && cause;
    uint8_t bytes[EXIT_NOTIFICATION_SIZE]; /* enough for all of it, so the buffer never grows */
    struct buffer text = {bytes, 0, sizeof bytes, false};
    write_map(&text, 1U + has_cause + is_suspended + (console->unreceived_errors > 0));
    write_text(&text, "exit");
    write_text(&text, reason_name);
    if (has_cause) {
        write_text(&text, "cause");
        write_str(&text, cause, shown_size(cause));
    }
    if (is_suspended) {
        write_text(&text, "entry_suspended");
        write_bool(&text, true);
    }
    if (console->unreceived_errors) {
        write_text(&text, "unreceived_errors");
        write_uint(&text, console->unreceived_errors);
    }
    notification_deliver_instead(console->exit_notification, value_of_buffer(&text));
}

void console_leave(struct isolate *isolate, enum end_reason reason, const char *reason_name,
                   const char *cause) {
    struct console *console = isolate->console;
    list_remove(&isolate->console_link);
    if (!console || console->root != isolate)
        return;
    for (struct list *link; (link = list_pop(&console->isolates));) {
        struct isolate *member = container_of(link, struct isolate, console_link);
        member->console = NULL;
        isolate_queue_kill(member);
    }
    console->exit_notification->port->context = 0;
    send_exit(console, reason, reason_name, cause);
    free(console);
}

void console_close_port(struct port *port) {
    struct isolate *root = port->context ? isolate_find(port->owner->broker, port->context) : NULL;
    if (root)
        isolate_queue_kill(root);
}

void console_report_error(struct isolate *isolate, const char *text, const char *traceback) {
    if (!isolate->console_port)
        return;
    scoped_buffer report = {0};
    write_map(&report, 3);
    write_text(&report, "error");
    write_text(&report, text);
    write_text(&report, "traceback");
    write_text(&report, traceback);
    write_text(&report, "isolate");
    write_text(&report, isolate->actor.name);
    if (!report.failed)
        send_from_daemon(isolate->actor.broker, isolate->actor.identity, isolate->console_port,
                         value_of_buffer(&report), ADMISSION_OVERFLOW);
}

/* Errors have other rate limits than prints, and a fatal error is exempt from the isolate's own limit. So no
 * flood of prints, or of one isolate's errors, can hide a death. */
void console_log_error(struct isolate *isolate, const char *text, const char *traceback, bool is_fatal) {
    struct log_limiter *own = &isolate->uncaught_log, *shared = &isolate->actor.broker->uncaught_log;
    if ((!is_fatal && !log_limiter_allows(own, ISOLATE_LOG_BURST, ISOLATE_LOG_PER_SECOND)) ||
        !log_limiter_allows(shared, DAEMON_LOG_BURST, DAEMON_LOG_PER_SECOND))
        return;
    log_with_drop_count(relaxed_load(&own->dropped) ? own : shared, LOG_AS_ERROR, "%s %s: %s%s%s",
                        actor_title(&isolate->actor).text, is_fatal ? "failed" : "had an error", text,
                        *traceback ? "\n" : "", traceback);
}

/* Any sender can repeat such an error at will, so its rate limits are low. */
void console_log_bug(struct isolate *isolate, const char *text, const char *traceback) {
    struct log_limiter *own = &isolate->bug_log, *shared = &isolate->actor.broker->bug_log;
    if (!log_limiter_allows(own, ISOLATE_BUG_BURST, ISOLATE_BUGS_PER_SECOND) ||
        !log_limiter_allows(shared, DAEMON_BUG_BURST, DAEMON_BUGS_PER_SECOND))
        return;
    log_with_drop_count(relaxed_load(&own->dropped) ? own : shared, LOG_AS_ERROR,
                        "%s had an error in a handler: %s%s%s", actor_title(&isolate->actor).text, text,
                        *traceback ? "\n" : "", traceback);
}

static void print_to_log(struct isolate *isolate, const char *line, size_t size) {
    struct log_limiter *own = &isolate->print_log, *shared = &isolate->actor.broker->print_log;
    if (!log_limiter_allows(own, ISOLATE_LOG_BURST, ISOLATE_LOG_PER_SECOND) ||
        !log_limiter_allows(shared, DAEMON_LOG_BURST, DAEMON_LOG_PER_SECOND)) {
        if (!isolate->was_reported_flooding)
            log_rate_limited(&isolate->actor.broker->error_log,
                             "%s prints faster than the log's limit, so lines are dropped",
                             actor_title(&isolate->actor).text);
        isolate->was_reported_flooding = true;
        return;
    }
    scoped_buffer text = {0};
    utf8_escape(&text, line, size < LOGGED_LINE_LIMIT ? size : LOGGED_LINE_LIMIT, "\t");
    buffer_append(&text, "", 1);
    if (!text.failed)
        log_with_drop_count(own, LOG_AS_INFO, "%s: %s", isolate->actor.name, (const char *)text.data);
}

int console_print(struct isolate *isolate, const char *line, size_t size, bool can_wait,
                  struct blocked_send **blocked, struct fault *fault) {
    *blocked = NULL;
    if (!isolate->console_port) {
        print_to_log(isolate, line, size);
        return 0;
    }
    scoped_buffer text = {0};
    buffer_reserve(&text, size + PRINT_ENVELOPE);
    write_map(&text, 1);
    write_text(&text, "print");
    write_bin(&text, line, size);
    if (text.failed)
        return fault_no_memory(fault);
    struct send send = {.to.port = isolate->console_port,
                        .value = value_of_buffer(&text),
                        .timeout_ms = TIMEOUT_FOREVER,
                        .if_full = can_wait ? IF_FULL_WAIT : IF_FULL_OVERFLOW};
    return send_post(&isolate->actor, &send, blocked, fault);
}
