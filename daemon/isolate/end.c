#include "daemon/isolate/end.h"

#include "daemon/actor/deferred.h"
#include "daemon/delivery/call.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/watch.h"
#include "daemon/isolate/console.h"
#include "daemon/isolate/control.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/isolate/socket.h"
#include "daemon/isolate/tree.h"
#include "daemon/store/store.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <stdio.h>
#include <stdlib.h>

enum { REPORT_TEXT_LIMIT = 16384, LAST_ERROR_LIMIT = 400 };

enum {
    END_WORK = 8, /* what one isolate's end spends of the registry's budget, beside its ports */
    HEAP_BYTES_PER_WORK_UNIT = 256, /* freeing a heap is work that the turn which ends its isolate causes */
};

static const char *const reason_names[] = {
    [END_EXITED] = "exited", [END_FAILED] = "failed", [END_KILLED] = "killed", [END_STOPPED] = "stopped"};

/* The spawner's request, or NULL if that has been ended. The caller ends it and releases it. */
static struct request *take_spawn_request(struct isolate *isolate) {
    assert(registry_is_held(isolate->actor.broker));
    struct request *report = isolate->spawn_request;
    isolate->spawn_request = NULL;
    return report;
}

static void report_handle(struct isolate *isolate, struct request *report) {
    struct isolate_handle handle = isolate_handle(isolate);
    scoped_buffer text = {0};
    write_isolate_handle(&text, &handle);
    struct message *value = text.failed ? NULL : message_new(value_of_buffer(&text), NULL, 0);
    request_end(report, value ? 0 : ISO_E_LIMIT, value, NULL);
    request_release(report);
}

static void report_failure(struct request *report, int error, const char *text) {
    request_end(report, error, NULL, strdup(text));
    request_release(report);
}

void isolate_report_started(struct isolate *isolate) {
    registry_scope(isolate->actor.broker);
    struct request *report = take_spawn_request(isolate);
    if (report)
        report_handle(isolate, report);
    if (isolate->is_root && relaxed_load(&isolate->phase) == PHASE_RUNNING)
        tree_on_root_start(isolate);
}

static void report_end(struct isolate *isolate, enum end_reason reason) {
    struct request *report = take_spawn_request(isolate);
    if (!report)
        return;
    if (report->kind == REQUEST_SPAWN && reason != END_KILLED) {
        report_handle(isolate, report);
        return;
    }
    char text[256];
    snprintf(text, sizeof text, "%s %s%s before it %s", actor_title(&isolate->actor).text,
             reason == END_KILLED ? "was " : "", reason_names[reason],
             report->kind == REQUEST_RUN ? "gave a result" : "had started");
    utf8_repair(text, strlen(text));
    report_failure(report, ISO_E_CLOSED, text);
}

void isolate_close(struct isolate *isolate, enum end_reason reason, const char *cause) {
    struct actor *actor = &isolate->actor;
    if (isolate_has_ended(isolate))
        return;
    list_remove(&isolate->parent_link);
    registry_spend(actor->broker, END_WORK + actor->port_count);
    table_remove(&actor->broker->isolates, &actor->entry);
    actor->broker->observer->on_isolate_end(actor, reason_names[reason], cause);
    control_drop_queued(isolate);
    if (isolate->store)
        store_close(isolate->store);
    if (isolate->sockets)
        socket_driver_of(isolate)->close_all(isolate->sockets, reason);
    actor_close(actor, reason_names[reason], ISO_E_CLOSED, "its receiver ended");
    report_end(isolate, reason);
    if (isolate_end_spares_descendants(isolate, reason))
        while (list_pop(&actor->linked_children)) {
        }
    isolate_queue_kill_children(actor);
    console_leave(isolate, reason, reason_names[reason], cause);
    if (isolate->is_root)
        tree_on_root_end(isolate, reason, reason == END_FAILED ? cause : NULL);
    turn_add_work(relaxed_load(&isolate->memory) / HEAP_BYTES_PER_WORK_UNIT);
    actor_wake(actor); /* its next turn destroys it */
}

void isolate_end_locked(struct isolate *isolate, enum end_reason reason) {
    isolate_close(isolate, reason, NULL);
    isolate_run_kill_queue(isolate->actor.broker);
}

void isolate_end(struct isolate *isolate, enum end_reason reason) {
    if (isolate->store && store_is_writing(isolate->store) && !store_is_provisional(isolate->store)) {
        isolate->is_ending = true;
        isolate->ending_reason = reason;
        return;
    }
    registry_scope(isolate->actor.broker);
    isolate_end_locked(isolate, reason);
}

/* Copies the text as a C string of UTF-8, cut so that an error and its traceback fit in one message. */
static char *copy_for_report(const struct broker *broker, const char *text, size_t size) {
    size_t most = broker->limits.message_size / 3;
    return utf8_copy(text, size, most < REPORT_TEXT_LIMIT ? most : REPORT_TEXT_LIMIT);
}

/* Returns whether a listener was told. */
static bool announce_error(struct isolate *isolate, const char *text, const char *traceback, bool is_fatal) {
    console_report_error(isolate, text, traceback);
    scoped_buffer pair = {0};
    write_array(&pair, 2);
    write_text(&pair, text);
    write_text(&pair, traceback);
    return !pair.failed && watch_report_error(isolate->control, value_of_buffer(&pair), is_fatal);
}

/* Ends the isolate as failed. The spawner is told last, so that the isolate's names are free by then. */
static void fail(struct isolate *isolate, int spawner_error, const char *text) {
    struct request *report = take_spawn_request(isolate);
    isolate_close(isolate, END_FAILED, text);
    isolate_run_kill_queue(isolate->actor.broker);
    if (report)
        report_failure(report, spawner_error, text);
}

void isolate_set_last_error(struct isolate *isolate, const char *text, const char *traceback) {
    assert(registry_is_held(isolate->actor.broker));
    size_t size = strlen(traceback);
    if (size > LAST_TRACEBACK_LIMIT) { /* keep the innermost frames, each of them whole */
        const char *line_end = memrchr(traceback, '\n', LAST_TRACEBACK_LIMIT);
        size = line_end ? (size_t)(line_end - traceback) : 0;
    }
    free(isolate->last_error);
    free(isolate->last_traceback);
    isolate->last_error = utf8_copy(text, strlen(text), LAST_ERROR_LIMIT);
    isolate->last_traceback = size ? strndup(traceback, size) : NULL;
}

void isolate_report_error(struct isolate *isolate, const struct uncaught_error *error) {
    struct broker *broker = isolate->actor.broker;
    char *text = copy_for_report(broker, error->text, error->text_size);
    char *traceback = copy_for_report(broker, error->traceback, error->traceback_size);
    const char *shown = text ? text : "out of memory", *frames = traceback ? traceback : "";
    registry_lock(broker);
    bool is_fatal = error->always_fatal || isolate->errors_are_fatal;
    registry_unlock(broker);
    /* The registry is not held for this, since writing to the log may take a moment. */
    if (!isolate_has_ended(isolate))
        console_log_error(isolate, shown, frames, is_fatal);
    registry_lock(broker);
    if (!isolate_has_ended(isolate)) {
        bool has_listener = announce_error(isolate, shown, frames, is_fatal);
        if (is_fatal && !has_listener && !error->has_reached_caller && !isolate->spawn_request)
            console_count_unreceived_error(isolate);
        isolate_set_last_error(isolate, shown, frames);
        if (!is_fatal)
            broker->observer->on_failure(&isolate->actor, NULL, ISO_E_FAILED, shown, strlen(shown));
        if (is_fatal)
            fail(isolate, isolate->report_when == REPORT_OUTCOME ? ISO_E_CLOSED : ISO_E_FAILED, shown);
    }
    registry_unlock(broker);
    free(text);
    free(traceback);
}

void isolate_fail_locked(struct isolate *isolate, const char *text) {
    announce_error(isolate, text, "", true);
    fail(isolate, isolate->report_when == REPORT_OUTCOME ? ISO_E_CLOSED : ISO_E_FAILED, text);
}

void isolate_report_fault(struct isolate *isolate, const struct fault *fault) {
    char text[sizeof fault->text + 16];
    int size = snprintf(text, sizeof text, "%s: %s", error_name(fault->code), fault->text);
    isolate_report_error(isolate, &(struct uncaught_error){text, "", (size_t)size, .always_fatal = true});
}

void isolate_report_load_error(struct isolate *isolate, const struct fault *fault) {
    if (isolate->report_when == REPORT_NOTHING) {
        isolate_report_fault(isolate, fault);
        return;
    }
    registry_scope(isolate->actor.broker);
    fail(isolate, fault->code, fault->text);
}

void isolate_end_with_result(struct isolate *isolate, const char *text, size_t text_size,
                             const struct value *value) {
    struct value result = value ? *value : VALUE_NIL;
    value_retain(result); /* so that a socket in it does not close with the isolate */
    registry_lock(isolate->actor.broker);
    struct request *report = take_spawn_request(isolate);
    isolate_end_locked(isolate, END_EXITED);
    registry_unlock(isolate->actor.broker);
    if (report) {
        request_end_with_result(report, text, text_size, value);
        request_release(report);
    }
    value_release(result);
}

void isolate_destroy(struct isolate *isolate) {
    struct broker *broker = isolate->actor.broker;
    /* Taking the registry also waits for a thread that is still ending the isolate, and uses its ports and
     * calls. */
    registry_lock(broker);
    assert(list_is_empty(&isolate->parent_link));
    free(isolate->tokens);
    tree_leave(isolate);
    registry_unlock(broker);
    size_t heap_size = relaxed_load(&isolate->memory);
    trim_begin_free(&broker->accounts.trim, heap_size);
    if (isolate->runtime)
        isolate->runtime->destroy(isolate);
    isolate->context = NULL;
    trim_end_free(&broker->accounts.trim, heap_size);
    if (isolate->store)
        store_destroy(isolate->store);
    isolate_drop_entry_message(isolate);
    account_refund(isolate->actor.account, sizeof *isolate + isolate->memory_reserved);
    actor_destroy(&isolate->actor);
    relaxed_add(&broker->undestroyed_isolates, (size_t)-1);
}
