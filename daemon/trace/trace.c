#include "daemon/trace/trace.h"

#include "daemon/base/siphash.h"
#include "daemon/dispatch/provider.h"
#include "proto/writer.h"

#include <stdlib.h>

enum { BUFFER_LIMIT = 16 << 20, EDGE_COST = 128 };
#define WAKE_DELAY (5 * MILLISECOND) /* so that a reader gets events in batches */

/* What a tracer's owner has not read yet. */
struct trace_buffer {
    struct buffer bytes; /* the encoded events; for TRACE_TRAFFIC, the encoded ends of each edge */
    struct table edges;
    size_t count, missed;
};

struct tracer {
    struct list link;
    struct actor *owner;
    enum trace_form form;
    struct trace_filter filter;
    uint64_t clock_offset;  /* from monotonic time to real time */
    uint16_t bit;           /* its bit in a trace_mark's `followers` */
    uint32_t serial_before; /* in messages up to this serial, `bit` stands for an earlier tracer */
    struct request *wait;   /* the owner's trace_wait, retained, or NULL */
    struct trace_buffer unread;
};

/* The totals for one combination of sender, receiver and name. Those three are the edge's *ends*. */
struct traffic_edge {
    struct table_entry entry;
    size_t start, size; /* where its ends are in the buffer's `bytes` */
    uint16_t field_count;
    uint64_t messages, bytes, refused;
};

struct stopwatch {
    struct table_entry entry;
    uint64_t started;
    uint64_t job_id; /* these two are from the message's call, which is detached before the message ends */
    uint32_t attempt;
};

/* For a traffic_edge or a stopwatch, each of which starts with its entry. */
static void free_entry(struct table_entry *entry) {
    free(entry);
}

static size_t trace_buffer_cost(const struct trace_buffer *unread) {
    return unread->bytes.size + unread->edges.count * EDGE_COST;
}

static void trace_buffer_deinit(struct trace_buffer *unread, struct broker *broker) {
    account_update(&broker->account, trace_buffer_cost(unread), 0);
    table_clear(&unread->edges, free_entry);
    buffer_deinit(&unread->bytes);
}

static bool has_unread(const struct tracer *tracer) {
    return tracer->unread.count || tracer->unread.missed;
}

static void end_wait(struct request *wait) {
    if (!wait)
        return;
    request_end(wait, 0, NULL, NULL);
    request_release(wait);
}

/* A timer does this, because ending a request takes an actor's lock, and a trace point may hold another. */
static void wake_readers(struct timer *timer, uint64_t now) {
    (void)now;
    struct tracing *tracing = container_of(timer, struct tracing, wake);
    struct request *waits[TRACER_LIMIT];
    size_t count = 0;
    lock_acquire(&tracing->lock);
    tracing->wake_is_armed = false;
    list_for_each (tracer, &tracing->tracers, struct tracer, link) {
        if (has_unread(tracer)) {
            waits[count++] = tracer->wait;
            tracer->wait = NULL;
        }
    }
    lock_release(&tracing->lock);
    while (count)
        end_wait(waits[--count]);
}

void tracing_init(struct tracing *tracing) {
    *tracing = (struct tracing){.lock = LOCK_INITIALIZER(LOCK_TRACING), .wake.on_expiry = wake_readers};
    list_init(&tracing->tracers);
}

static void wake_soon(struct broker *broker, const struct tracer *tracer) {
    struct tracing *tracing = broker->tracing;
    assert(lock_is_held(&tracing->lock));
    if (!tracer->wait || tracing->wake_is_armed)
        return;
    tracing->wake_is_armed = true;
    timer_arm(&broker->timers, &tracing->wake, clock_now() + WAKE_DELAY);
}

static struct tracer *find_tracer(const struct actor *owner) {
    assert(lock_is_held(&owner->broker->tracing->lock));
    list_for_each (tracer, &owner->broker->tracing->tracers, struct tracer, link)
        if (tracer->owner == owner)
            return tracer;
    return NULL;
}

/* Updates the hints that trace points read without the lock. */
static void on_tracers_changed(struct broker *broker) {
    struct tracing *tracing = broker->tracing;
    assert(lock_is_held(&tracing->lock));
    bool has_filters = false;
    list_for_each (tracer, &tracing->tracers, struct tracer, link)
        has_filters |= tracer->filter.pattern_count || tracer->filter.id_count;
    relaxed_store(&broker->has_tracers, !list_is_empty(&tracing->tracers));
    relaxed_store(&tracing->has_filters, has_filters);
    if (list_is_empty(&tracing->tracers))
        table_clear(&tracing->stopwatches, free_entry);
}

static int add_tracer(struct tracer *tracer, struct fault *fault) {
    struct tracing *tracing = tracer->owner->broker->tracing;
    lock_scope(&tracing->lock);
    /* Closing an actor sets its state before it calls trace_stop, so no tracer outlives its owner. */
    if (actor_is_closed(tracer->owner))
        return fault_set(fault, ISO_E_CLOSED, "%s has ended", actor_title(tracer->owner).text);
    if (find_tracer(tracer->owner))
        return fault_set(fault, ISO_E_EXISTS, "%s has a trace already", actor_title(tracer->owner).text);
    if (list_length(&tracing->tracers) == TRACER_LIMIT)
        return fault_set(fault, ISO_E_LIMIT, "%d traces are running, which is the most; end one",
                         TRACER_LIMIT);
    unsigned used_bits = 0;
    list_for_each (other, &tracing->tracers, struct tracer, link)
        used_bits |= other->bit;
    tracer->bit = (uint16_t)(1U << __builtin_ctz(~used_bits));
    tracer->serial_before = tracing->last_serial;
    list_append(&tracing->tracers, &tracer->link);
    on_tracers_changed(tracer->owner->broker);
    return 0;
}

static void tracer_free(struct tracer *tracer) {
    end_wait(tracer->wait);
    trace_buffer_deinit(&tracer->unread, tracer->owner->broker);
    trace_filter_deinit(&tracer->filter);
    free(tracer);
}

int trace_start(struct actor *owner, enum trace_form form, struct value filter, struct identifier method,
                struct fault *fault) {
    struct tracer *tracer = malloc(sizeof *tracer);
    if (!tracer)
        return fault_no_memory(fault);
    *tracer = (struct tracer){
        .owner = owner, .form = form, .clock_offset = clock_read(CLOCK_REALTIME) - clock_now()};
    int error = trace_filter_read(&tracer->filter, filter, method, fault);
    if (error || (error = add_tracer(tracer, fault)))
        tracer_free(tracer);
    return error;
}

void trace_stop(struct actor *owner) {
    assert(holds_no_lock_from(LOCK_ACTOR));
    lock_acquire(&owner->broker->tracing->lock);
    struct tracer *tracer = find_tracer(owner);
    if (tracer) {
        list_remove(&tracer->link);
        on_tracers_changed(owner->broker);
    }
    lock_release(&owner->broker->tracing->lock);
    if (tracer)
        tracer_free(tracer);
}

static int explain_no_trace(const struct actor *owner, struct fault *fault) {
    return fault_set(fault, ISO_E_NOT_FOUND, "%s has no trace; the method trace starts one",
                     actor_title(owner).text);
}

static void write_edges(struct buffer *out, struct trace_buffer *unread) {
    table_for_each (edge, &unread->edges, struct traffic_edge, entry) {
        struct map_builder map = map_builder_begin(out);
        buffer_append(out, unread->bytes.data + edge->start, edge->size);
        map.count += edge->field_count;
        map_builder_add_number(&map, "messages", edge->messages);
        map_builder_add_number(&map, "bytes", edge->bytes);
        map_builder_add_number(&map, "refused", edge->refused);
        map_builder_end(&map);
    }
}

/* Returns false if the actor has no trace. */
static bool take_unread(struct actor *owner, struct trace_buffer *unread) {
    lock_scope(&owner->broker->tracing->lock);
    struct tracer *tracer = find_tracer(owner);
    if (!tracer)
        return false;
    *unread = tracer->unread;
    tracer->unread = (struct trace_buffer){0};
    return true;
}

int trace_read(struct actor *owner, struct buffer *out, struct fault *fault) {
    struct trace_buffer unread;
    if (!take_unread(owner, &unread))
        return explain_no_trace(owner, fault);
    write_map(out, 2);
    write_text(out, "missed");
    write_uint(out, unread.missed);
    write_text(out, "events");
    write_array(out, unread.count);
    if (unread.edges.count)
        write_edges(out, &unread);
    else
        buffer_append(out, unread.bytes.data, unread.bytes.size);
    trace_buffer_deinit(&unread, owner->broker);
    return 0;
}

static int set_wait(struct request *wait, struct fault *fault) {
    lock_scope(&wait->owner->broker->tracing->lock);
    struct tracer *tracer = find_tracer(wait->owner);
    if (!tracer)
        return explain_no_trace(wait->owner, fault);
    if (tracer->wait)
        return fault_set(fault, ISO_E_EXISTS, "a trace_wait is outstanding already");
    tracer->wait = request_retain(wait);
    if (has_unread(tracer))
        wake_soon(wait->owner->broker, tracer);
    return 0;
}

int trace_wait(struct actor *owner, struct request **out, struct fault *fault) {
    struct request *wait = NULL;
    int error = request_new(owner, REQUEST_WORK, NULL, 0, &wait, fault);
    if (error)
        return error;
    request_begin(wait, NEVER);
    if ((error = set_wait(wait, fault)))
        request_finish(wait);
    else
        *out = wait;
    return error;
}

uint32_t trace_next_serial(struct broker *broker) {
    lock_scope(&broker->tracing->lock);
    broker->tracing->last_serial += broker->tracing->last_serial == UINT32_MAX ? 2 : 1;
    return broker->tracing->last_serial;
}

static bool follows_hub(const struct trace_filter *filter, struct hub *hub) {
    list_for_each (member, &hub->members, struct member, hub_link) {
        struct actor_info owner = actor_info_of(member->port->owner);
        if (trace_filter_has_actor(filter, &owner))
            return true;
    }
    return hub->provider && trace_filter_has_name(filter, hub->provider->name);
}

static bool follows_port(const struct trace_filter *filter, struct port *port) {
    if (actor_is_hub(port->owner))
        return follows_hub(filter, hub_of(port->owner));
    list_for_each (name, &port->names, struct name, port_link)
        if (trace_filter_has_name(filter, name->text))
            return true;
    list_for_each (member, &port->memberships, struct member, membership.port_link)
        if (trace_filter_has_name(filter, member->hub->name->text))
            return true;
    return false;
}

uint16_t trace_followers(struct port *port) {
    assert(registry_is_held(port->owner->broker));
    struct tracing *tracing = port->owner->broker->tracing;
    uint16_t followers = 0;
    lock_scope(&tracing->lock);
    list_for_each (tracer, &tracing->tracers, struct tracer, link)
        if (follows_port(&tracer->filter, port))
            followers |= tracer->bit;
    return followers;
}

/* A tracer never sees its owner's own traffic. The comparison of serials allows for wrap-around. */
static bool wants(const struct tracer *tracer, const struct trace_event *event) {
    uint64_t own_id = tracer->owner->identity.id;
    if (event->from.identity.id == own_id || event->to.identity.id == own_id ||
        !trace_filter_has_method(&tracer->filter, event->method))
        return false;
    struct trace_mark mark = event->mark;
    bool is_current = !mark.serial || mark.serial - tracer->serial_before - 1 < UINT32_MAX / 2;
    return (is_current && mark.followers & tracer->bit) || trace_filter_passes(&tracer->filter, event);
}

/* After one missed event, all are missed until the next trace_read, so the owner knows where the gap is. */
static bool has_room(const struct trace_buffer *unread) {
    return !unread->missed && trace_buffer_cost(unread) < BUFFER_LIMIT;
}

static bool append_event(struct tracer *tracer, const struct trace_event *event) {
    struct map_builder map = map_builder_begin(&tracer->unread.bytes);
    map_builder_add_number(&map, "time_ns", clock_now() + tracer->clock_offset);
    trace_event_write(&map, event, tracer->form == TRACE_MESSAGES ? DETAIL_WHOLE : DETAIL_EXCERPT);
    map_builder_end(&map);
    tracer->unread.count += !map.out->failed;
    return !map.out->failed;
}

static struct traffic_edge *add_edge(struct trace_buffer *unread, uint64_t hash,
                                     const struct trace_event *event) {
    struct map_builder map = {.out = &unread->bytes, .start = unread->bytes.size};
    trace_event_write_ends(&map, event);
    struct traffic_edge *edge = unread->bytes.failed ? NULL : malloc(sizeof *edge);
    if (!edge)
        return NULL;
    *edge = (struct traffic_edge){
        .start = map.start, .size = unread->bytes.size - map.start, .field_count = map.count};
    table_add(&unread->edges, &edge->entry, hash);
    unread->count++;
    return edge;
}

static bool count_on_edge(struct tracer *tracer, const struct trace_event *event) {
    const uint64_t *key = tracer->owner->broker->names.key;
    uint64_t ends[] = {event->from.identity.id, event->to.identity.id,
                       event->name_size ? siphash(key, event->name, event->name_size) : 0};
    uint64_t hash = siphash(key, ends, sizeof ends);
    struct traffic_edge *edge = table_get(&tracer->unread.edges, hash, struct traffic_edge, entry);
    if (!edge && !(edge = add_edge(&tracer->unread, hash, event)))
        return false;
    if (event->code) {
        edge->refused++;
    } else {
        edge->messages++;
        edge->bytes += (uint64_t)event->value.size + event->value.referenced_size;
    }
    return true;
}

static void add_to_tracers(struct broker *broker, const struct trace_event *event, bool is_traffic) {
    lock_scope(&broker->tracing->lock);
    list_for_each (tracer, &broker->tracing->tracers, struct tracer, link) {
        if ((tracer->form == TRACE_TRAFFIC) != is_traffic || !wants(tracer, event))
            continue;
        struct trace_buffer *unread = &tracer->unread;
        size_t size = unread->bytes.size, cost = trace_buffer_cost(unread);
        if (!has_room(unread) || !(is_traffic ? count_on_edge : append_event)(tracer, event)) {
            buffer_truncate(&unread->bytes, size);
            unread->missed++;
        }
        account_update(&broker->account, cost, trace_buffer_cost(unread));
        wake_soon(broker, tracer);
    }
}

void trace_record(struct broker *broker, const struct trace_event *event) {
    add_to_tracers(broker, event, false);
}

void trace_count_traffic(struct broker *broker, const struct trace_event *event) {
    add_to_tracers(broker, event, true);
}

void trace_start_stopwatch(struct broker *broker, const struct message *message) {
    bool is_wanted = false;
    lock_scope(&broker->tracing->lock);
    list_for_each (tracer, &broker->tracing->tracers, struct tracer, link)
        is_wanted |= tracer->form != TRACE_TRAFFIC && has_room(&tracer->unread);
    struct stopwatch *stopwatch = is_wanted ? malloc(sizeof *stopwatch) : NULL;
    if (!stopwatch)
        return;
    const struct request *call = message->call;
    *stopwatch = (struct stopwatch){
        .started = clock_now(), .job_id = call ? call->job_id : 0, .attempt = call ? call->attempt : 0};
    table_add(&broker->tracing->stopwatches, &stopwatch->entry, hash_id((uintptr_t)message));
}

void trace_stop_stopwatch(struct broker *broker, const struct message *message, struct trace_event *event) {
    lock_scope(&broker->tracing->lock);
    struct table *stopwatches = &broker->tracing->stopwatches;
    struct stopwatch *stopwatch =
        table_get(stopwatches, hash_id((uintptr_t)message), struct stopwatch, entry);
    if (!stopwatch)
        return;
    uint64_t duration = clock_now() - stopwatch->started;
    event->duration = duration ? duration : 1;
    event->job_id = stopwatch->job_id;
    event->attempt = stopwatch->attempt;
    table_remove(stopwatches, &stopwatch->entry);
    free(stopwatch);
}
