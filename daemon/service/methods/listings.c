/* The methods that list ports, names, isolates, programs, clients, queues and jobs, and the method `status`.
 */
#include "daemon/actor/descriptor.h"
#include "daemon/service/inspect/job_listing.h"
#include "daemon/service/inspect/listing.h"
#include "daemon/service/inspect/program_rows.h"
#include "daemon/service/inspect/queue_rows.h"
#include "daemon/service/methods/methods.h"
#include "daemon/service/settings/settings.h"

#include <config.h>

static int list_ports(struct invocation *invocation) {
    return listing_write_page(invocation, &port_listing);
}

static int list_names(struct invocation *invocation) {
    return listing_write_page(invocation, &name_listing);
}

static int list_isolates(struct invocation *invocation) {
    return listing_write_page(invocation, &isolate_listing);
}

static int list_programs(struct invocation *invocation) {
    return listing_write_page(invocation, &program_listing);
}

static int list_clients(struct invocation *invocation) {
    return listing_write_page(invocation, &client_listing);
}

/* If the state cannot be read, even which queues there are is unknown. */
static int list_queues(struct invocation *invocation) {
    int error = disk_check(invocation->caller->broker->disk, invocation->fault);
    return error ? error : listing_write_page(invocation, &queue_listing);
}

/* Names the isolates that workers are stuck in. An isolate that was killed meanwhile has no name any more. */
static void put_stuck(struct buffer *out, struct broker *broker) {
    uint64_t ids[STUCK_WORKER_LIMIT];
    size_t count = scheduler_stuck_tasks(&broker->scheduler, ids);
    write_text(out, "stuck");
    write_array(out, count);
    for (size_t index = 0; index < count; index++) {
        struct isolate *isolate = isolate_find(broker, ids[index]);
        write_text(out, isolate ? isolate->actor.name : "(ended)");
    }
}

static void put_limits(struct buffer *out, const struct limits *limits) {
    write_text(out, "limits");
    write_map(out, LIMIT_COUNT);
    for (size_t index = 0; index < LIMIT_COUNT; index++)
        put_number(out, limit_keys[index], limits->all[index]);
}

static void put_workers(struct buffer *out, struct scheduler *scheduler) {
    lock_scope(&scheduler->lock);
    put_number(out, "workers", scheduler->worker_count);
    put_number(out, "max_workers", scheduler->max_workers);
}

static int status(struct invocation *invocation) {
    struct broker *broker = invocation->caller->broker;
    struct buffer *out = invocation->out;
    registry_scope(broker);
    struct post_counts posts = broker_post_counts(broker);
    write_map(out, 19);
    put_text(out, "socket", invocation->service->socket_path);
    const char *state_folder = invocation->service->settings->state_folder;
    put_text(out, "state", *state_folder ? state_folder : NULL);
    put_text(out, "version", PACKAGE_VERSION);
    put_number(out, "pid", broker->identity.pid);
    put_number(out, "uptime_ms", (clock_now() - broker->started) / MILLISECOND);
    put_workers(out, &broker->scheduler);
    put_stuck(out, broker);
    put_number(out, "isolates", broker->isolates.count);
    put_number(out, "ports", broker->ports.count);
    put_number(out, "names", broker->names.held);
    put_number(out, "clients", broker->clients.count);
    put_number(out, "accepted", posts.accepted);
    put_number(out, "finished", posts.finished);
    put_number(out, "dead_letters", posts.dead_letters);
    put_number(out, "refused", relaxed_load(&broker->refused));
    put_number(out, "memory", relaxed_load(&broker->account.total));
    put_number(out, "descriptors", descriptors_count());
    put_limits(out, &broker->limits);
    return 0;
}

const struct method listing_methods[] = {
    {{"ports", 0, LISTING_PARAMS}, list_ports, NEED_INSPECT},
    {{"names", 0, LISTING_PARAMS}, list_names, NEED_INSPECT},
    {{"isolates", 0, LISTING_PARAMS}, list_isolates, NEED_INSPECT},
    {{"programs", 0, LISTING_PARAMS}, list_programs, NEED_INSPECT},
    {{"clients", 0, LISTING_PARAMS}, list_clients, NEED_INSPECT},
    {{"queues", 0, LISTING_PARAMS}, list_queues, NEED_INSPECT},
    {{"jobs", PARAM(name), LISTING_PARAMS}, job_listing_start, NEED_INSPECT_OR_SEND},
    {{"status", 0, 0}, status, NEED_INSPECT},
    {.invoke = NULL},
};
