#include "daemon/native/runtime.h"

#include "daemon/native/event.h"
#include "daemon/native/launcher.h"
#include "daemon/native/memory.h"
#include "daemon/native/module.h"
#include "daemon/native/ticket.h"

#include <stdlib.h>

static int load(struct isolate *isolate, struct fault *fault) {
    isom_self *self = isolate->context;
    self->isolate = isolate;
    return self->entry ? 0 : module_load(self->module, &self->entry, fault);
}

static enum step start(struct isolate *isolate, struct value message) {
    event_run_entry(isolate->context, message);
    return STEP_DONE;
}

static enum step handle(struct isolate *isolate, struct mail *mail) {
    event_run_mail(isolate->context, mail);
    return STEP_DONE;
}

static bool has_message_calls(struct isolate *isolate) {
    const isom_self *self = isolate->context;
    return self->message_calls > 0;
}

/* The isolate ends once it awaits nothing. After the cancellation, it awaits only what the hook starts. */
static enum step stop(struct isolate *isolate) {
    isom_self *self = isolate->context;
    ticket_cancel_all(self);
    if (self->on_stop.function)
        event_run_hook(self, self->on_stop);
    return STEP_DONE;
}

static enum step snapshot(struct isolate *isolate) {
    event_run_reload_hook(isolate->context);
    return STEP_DONE;
}

static void self_free(isom_self *self) {
    if (self->cleanup)
        self->cleanup(self->cleanup_context);
    table_clear(&self->tickets,
                NULL); /* the tickets are allocations, and actor_destroy frees their requests */
    memory_free_all(self);
    module_release(self->module);
    free(self->pending_error);
    free(self);
}

static void destroy(struct isolate *isolate) {
    self_free(isolate->context);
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
    if (error)
        self_free(self);
    return error;
}

static int launch(struct actor *parent, const struct program *program, struct spawn *spawn,
                  struct spawned *out, struct fault *fault) {
    if (program->source)
        return fault_set(fault, ISO_E_INVALID,
                         "spawn: a module is loaded from its path, and takes no source");
    struct account *account = spawn->path ? &parent->broker->account : parent->account;
    struct native_module *module = module_new(account, program->path);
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
