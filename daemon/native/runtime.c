#include "daemon/native/runtime.h"

#include "daemon/native/crash.h"
#include "daemon/native/event.h"
#include "daemon/native/launcher.h"
#include "daemon/native/memory.h"
#include "daemon/native/module.h"
#include "daemon/native/ticket.h"

#include <stdlib.h>

static int load(struct isolate *isolate, struct fault *fault) {
    isom_self *self = isolate->context;
    self->isolate = isolate;
    if (self->entry)
        return 0;
    crash_scope_enter(isolate, self->module, MODULE_LOADING);
    int error = module_load(self->module, &self->entry, fault);
    crash_scope_leave();
    return error;
}

static isom_self *begin_step(struct isolate *isolate) {
    isom_self *self = isolate->context;
    crash_scope_enter(isolate, self->module, MODULE_HANDLING);
    return self;
}

static enum step end_step(void) {
    crash_scope_leave();
    return STEP_DONE;
}

static enum step start(struct isolate *isolate, struct value message) {
    event_run_entry(begin_step(isolate), message);
    return end_step();
}

static enum step handle(struct isolate *isolate, struct mail *mail) {
    event_run_mail(begin_step(isolate), mail);
    return end_step();
}

static bool has_message_calls(struct isolate *isolate) {
    const isom_self *self = isolate->context;
    return self->message_calls > 0;
}

/* The isolate ends once it awaits nothing. After the cancellation, it awaits only what the hook starts. */
static enum step stop(struct isolate *isolate) {
    isom_self *self = begin_step(isolate);
    ticket_cancel_all(self);
    if (self->on_stop.function)
        event_run_hook(self, self->on_stop);
    return end_step();
}

static enum step snapshot(struct isolate *isolate) {
    event_run_reload_hook(begin_step(isolate));
    return end_step();
}

static void self_free(isom_self *self) {
    table_clear(&self->tickets,
                NULL); /* the tickets are allocations, and actor_destroy frees their requests */
    memory_free_all(self);
    free(self->pending_error);
    free(self);
}

static void destroy(struct isolate *isolate) {
    isom_self *self = isolate->context;
    struct native_module *module = self->module;
    crash_scope_enter(isolate, module, MODULE_CLEANING_UP);
    if (self->cleanup)
        self->cleanup(self->cleanup_context);
    self_free(self);
    crash_scope_enter(isolate, module, MODULE_UNLOADING);
    module_release(module);
    crash_scope_leave();
}

static const char *code_path(const struct isolate *isolate) {
    const isom_self *self = isolate->context;
    return module_path(self->module);
}

/* A handler is never preempted, so there is no `resume` and no `interrupt`. */
static const struct runtime native_runtime = {
    .name = "native",
    .code_path = code_path,
    .load = load,
    .start = start,
    .handle = handle,
    .delays_stop = has_message_calls,
    .stop = stop,
    .delays_reload = has_message_calls,
    .snapshot = snapshot,
    .destroy = destroy,
};

int native_spawn(struct actor *parent, struct native_module *module, isom_handler *entry, struct spawn *spawn,
                 struct spawned *out, struct fault *fault) {
    isom_self *self = malloc(sizeof *self);
    if (!self) {
        module_release(module);
        return fault_no_memory(fault);
    }
    *self = (isom_self){.module = module, .entry = entry};
    list_init(&self->allocations);
    spawn->runtime = &native_runtime;
    spawn->context = self;
    int error = isolate_spawn(parent, spawn, out, fault);
    if (error) {
        self_free(self);
        module_release(module);
    }
    return error;
}

static int launch(struct actor *parent, const struct isolate_code *code, struct spawn *spawn,
                  struct spawned *out, struct fault *fault) {
    if (code->source)
        return fault_set(fault, ISO_E_INVALID,
                         "spawn: a module is loaded from its path, and takes no source");
    struct account *account = spawn->path ? &parent->broker->account : parent->account;
    struct native_module *module = module_new(account, code->path);
    return module ? native_spawn(parent, module, NULL, spawn, out, fault) : fault_no_memory(fault);
}

const struct launcher module_launcher = {
    .suffix = ".so", .runtime_name = "native", .launch = launch, .check = module_check};

bool isom_has_ended(isom_self *self) {
    return self->is_exiting || isolate_has_ended(self->isolate);
}

bool isom_should_yield(isom_self *self) {
    return self_actor(self)->blocked_sends || scheduler_slice_is_over() || isom_has_ended(self);
}

void isom_will_block(isom_self *self) {
    (void)self;
    scheduler_expect_block();
}

void isom_exit(isom_self *self) {
    self->is_exiting = true;
}

void isom_on_stop(isom_self *self, isom_handler *handler, void *context) {
    self->on_stop = (struct callback){handler, context};
    isolate_set_has_stop_hook(self->isolate, handler != NULL);
}

void isom_on_reload(isom_self *self, isom_handler *handler, void *context) {
    self->on_reload = (struct callback){handler, context};
}

void isom_on_cleanup(isom_self *self, void (*cleanup)(void *context), void *context) {
    self->cleanup = cleanup;
    self->cleanup_context = context;
}
