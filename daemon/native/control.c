/* The functions by which a module spawns and controls isolates. */
#include "daemon/isolate/control.h"

#include "daemon/base/random.h"
#include "daemon/native/module.h"
#include "daemon/native/runtime.h"

enum { SPAWN_FLAGS = ISOM_SPAWN_PAUSED | ISOM_SPAWN_ERRORS_NOT_FATAL | ISOM_SPAWN_LINKED };

static isom_isolate public_handle(struct isolate_handle handle) {
    return (isom_isolate){handle.id, handle.control_port, handle.pause_capability,
                          handle.terminate_capability};
}

static int read_options(isom_self *self, const isom_spawn_options *options, struct spawn *spawn) {
    /* Every version so far has this size, and a module built for a later version is not loaded. */
    if (options->size != sizeof *options)
        return refuse_argument("the options have no size; start them from ISOM_SPAWN_OPTIONS_INIT");
    *spawn = (struct spawn){.name = options->name ? options->name : self_actor(self)->name,
                            .same_group = true,
                            .paused = options->flags & ISOM_SPAWN_PAUSED,
                            .errors_are_fatal = !(options->flags & ISOM_SPAWN_ERRORS_NOT_FATAL),
                            .linked = options->flags & ISOM_SPAWN_LINKED,
                            .memory = options->memory,
                            .on_exit = options->on_exit,
                            .on_error = options->on_error};
    return check_flags(options->flags, SPAWN_FLAGS);
}

int isom_spawn(isom_self *self, isom_handler *entry, const void *data, size_t size,
               const isom_spawn_options *options, isom_isolate *out) {
    static const isom_spawn_options defaults = ISOM_SPAWN_OPTIONS_INIT;
    struct spawn spawn;
    struct spawned spawned = {0};
    int error = check_handler(entry);
    if (!error)
        error = read_options(self, options ? options : &defaults, &spawn);
    if (!error)
        error = check_value(data, size, &spawn.message);
    if (!error)
        error = native_spawn(self_actor(self), module_retain(self->module), entry, &spawn, &spawned,
                             &this_event.fault);
    if (!error && out)
        *out = public_handle(spawned.handle);
    return error;
}

isom_isolate isom_current(isom_self *self) {
    return public_handle(isolate_handle(self->isolate));
}

iso_capability isom_capability(isom_self *self) {
    (void)self;
    return random_id();
}

static struct control_target target_of(isom_self *self, const isom_isolate *isolate,
                                       iso_capability capability) {
    return (struct control_target){self_actor(self)->broker, isolate->control_port, capability};
}

static enum priority priority_of(isom_priority priority) {
    return priority == ISOM_IMMEDIATE ? PRIORITY_IMMEDIATE : PRIORITY_BEFORE_NEXT_EVENT;
}

int isom_pause(isom_self *self, const isom_isolate *isolate, iso_capability token) {
    if (!token)
        return refuse_argument("a pause token is never 0; make one with isom_capability");
    return control_pause(target_of(self, isolate, isolate->pause_capability), token, &this_event.fault);
}

int isom_resume(isom_self *self, const isom_isolate *isolate, iso_capability token) {
    struct control_target target = target_of(self, isolate, isolate->pause_capability);
    if (token)
        control_resume(target, token);
    else
        control_resume_all(target);
    return 0;
}

int isom_kill(isom_self *self, const isom_isolate *isolate, isom_priority priority) {
    return control_kill(target_of(self, isolate, isolate->terminate_capability), priority_of(priority),
                        &this_event.fault);
}

int isom_stop(isom_self *self, const isom_isolate *isolate) {
    control_stop(target_of(self, isolate, isolate->terminate_capability));
    return 0;
}

int isom_set_errors_fatal(isom_self *self, const isom_isolate *isolate, bool fatal) {
    control_set_errors_fatal(target_of(self, isolate, isolate->terminate_capability), fatal);
    return 0;
}

int isom_ping(isom_self *self, const isom_isolate *isolate, iso_port listener, const void *data, size_t size,
              isom_priority priority) {
    struct value response;
    int error = check_value(data, size, &response);
    return error ? error
                 : control_ping(target_of(self, isolate, 0), listener, response, priority_of(priority),
                                &this_event.fault);
}

int isom_add_exit_listener(isom_self *self, const isom_isolate *isolate, iso_port listener, const void *data,
                           size_t size) {
    struct value response;
    int error = check_value(data, size, &response);
    return error ? error
                 : control_add_exit_listener(target_of(self, isolate, 0), listener, response,
                                             &this_event.fault);
}

int isom_remove_exit_listener(isom_self *self, const isom_isolate *isolate, iso_port listener) {
    control_remove_exit_listener(target_of(self, isolate, 0), listener);
    return 0;
}

int isom_add_error_listener(isom_self *self, const isom_isolate *isolate, iso_port listener) {
    return control_add_error_listener(target_of(self, isolate, 0), listener, &this_event.fault);
}

int isom_remove_error_listener(isom_self *self, const isom_isolate *isolate, iso_port listener) {
    control_remove_error_listener(target_of(self, isolate, 0), listener);
    return 0;
}
