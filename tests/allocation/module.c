/* Serves "native". It answers a call with its own message, after a detour through a child and a timer. */
#include <isoport-module.h>

#include <string.h>

struct job {
    isom_ticket call;
    size_t size;
    char message[];
};

static int end_job(isom_self *self, struct job *job, int error) {
    if (error || isom_reply(self, job->call, job->message, job->size))
        error = isom_reply_error(self, job->call, isom_last_error(self), NULL, 0);
    isom_free(self, job);
    return error;
}

static int on_timer(isom_self *self, const isom_event *event, void *job) {
    (void)event;
    return end_job(self, job, 0);
}

static int on_child_exit(isom_self *self, const isom_event *event, void *job) {
    isom_close(self, event->port);
    int error = isom_timer(self, 1, on_timer, job, NULL);
    return error ? end_job(self, job, error) : 0;
}

static int start_child(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    return isom_post_with(self, isom_named("nobody"), event->data, event->size, ISOM_OPTIONAL, 0, 0);
}

static int on_call(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    struct job *job = isom_alloc(self, sizeof *job);
    if (!job || !(job = isom_realloc(self, job, sizeof *job + event->size)))
        return ISO_E_LIMIT;
    *job = (struct job){event->call, event->size};
    memcpy(job->message, event->data, event->size);
    isom_spawn_options options = ISOM_SPAWN_OPTIONS_INIT;
    options.flags = ISOM_SPAWN_LINKED;
    int error;
    if ((error = isom_open(self, on_child_exit, job, &options.on_exit)) ||
        (error = isom_spawn(self, start_child, event->data, event->size, &options, NULL)))
        return error;
    return isom_defer(self, event->call);
}

static int on_reload(isom_self *self, const isom_event *event, void *context) {
    (void)event, (void)context;
    return isom_snapshot(self, "\x01", 1);
}

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)event, (void)context;
    isom_on_reload(self, on_reload, NULL);
    iso_port port;
    int error = isom_print(self, "%s", "starting");
    if (!error)
        error = isom_open(self, on_call, NULL, &port);
    return error ? error : isom_register(self, "native", port);
}

ISOM_MODULE(start);
