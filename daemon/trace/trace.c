#include "daemon/trace/trace.h"

#include "daemon/actor/broker.h"
#include "daemon/base/siphash.h"
#include "daemon/dispatch/provider.h"
#include "proto/writer.h"

#include <stdlib.h>

enum { BUFFER_LIMIT = 16 << 20, EDGE_COST = 128 };
#define WAKE_DELAY (5 * MILLISECOND) /* so that a reader gets batches */

struct tracer {
    struct actor *owner;
    enum trace_form form;
    struct trace_filter filter;
    uint64_t clock_offset;  /* from monotonic time to the calendar's */
    uint32_t serial_before; /* an older message's mark is about whoever had this place then */
    struct request *wait;   /* retained, or NULL */
    struct backlog {
        struct buffer bytes; /* events; or for traffic, the fields of the edges */
        struct table edges;
        size_t count, missed;
    } backlog;
};

struct edge {
    struct table_entry entry;
    size_t start, size; /* of its fields */
    uint16_t field_count;
    uint64_t messages, bytes, refused;
};

struct take_time {
    struct table_entry entry;
    uint64_t time;
};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `place`
#define tracer_each(place, tracing)                                                                      \
    for (struct tracer **place = (tracing)->tracers; place < (tracing)->tracers + TRACER_LIMIT; place++) \
        if (*place)
// NOLINTEND(bugprone-macro-parentheses)

/* For a table of blocks that start with their entry. */
static void free_all(struct table *table) {
    uint64_t hash = 0;
    for (struct table_entry *entry; (entry = table_seek(table, hash));) {
        hash = entry->hash;
        table_remove(table, entry);
        free(entry);
    }
}

static size_t backlog_cost(const struct backlog *backlog) {
    return backlog->bytes.size + backlog->edges.count * EDGE_COST;
}

static bool has_news(const struct tracer *tracer) {
    return tracer->backlog.count || tracer->backlog.missed;
}

static void backlog_deinit(struct backlog *backlog, struct broker *broker) {
    account_update(&broker->account, backlog_cost(backlog), 0);
    free_all(&backlog->edges);
    buffer_deinit(&backlog->bytes);
}

static void end_wait(struct request *wait) {
    if (!wait)
        return;
    request_end(wait, 0, NULL, NULL);
    request_release(wait);
}

/* An timer does this because those who append may hold an actor's lock, and ending a request takes one. */
static void wake_readers(struct timer *timer, uint64_t now) {
    (void)now;
    struct tracing *tracing = container_of(timer, struct tracing, wake);
    struct request *waits[TRACER_LIMIT];
    size_t count = 0;
    lock_acquire(&tracing->lock);
    tracing->wake_is_set = false;
    tracer_each (place, tracing) {
        if (has_news(*place)) {
            waits[count++] = (*place)->wait;
            (*place)->wait = NULL;
        }
    }
    lock_release(&tracing->lock);
    while (count)
        end_wait(waits[--count]);
}

void tracing_init(struct tracing *tracing) {
    *tracing = (struct tracing){.lock = LOCK_INITIALIZER(LOCK_TRACING), .wake.on_expiry = wake_readers};
}

static void wake_soon(struct broker *broker, const struct tracer *tracer) {
    struct tracing *tracing = broker->tracing;
    if (!tracer->wait || tracing->wake_is_set)
        return;
    tracing->wake_is_set = true;
    timer_arm(&broker->timers, &tracing->wake, clock_now() + WAKE_DELAY);
}

/* Where the owner's tracer is, or for NULL a free place. NULL if there is none. */
static struct tracer **place_of(struct tracing *tracing, const struct actor *owner) {
    for (struct tracer **place = tracing->tracers; place < tracing->tracers + TRACER_LIMIT; place++)
        if ((*place ? (*place)->owner : NULL) == owner)
            return place;
    return NULL;
}

static void take_stock(struct broker *broker) {
    bool has_any = false, has_filters = false;
    tracer_each (place, broker->tracing) {
        has_any = true;
        has_filters |= (*place)->filter.pattern_count || (*place)->filter.id_count;
    }
    relaxed_store(&broker->has_tracers, has_any);
    relaxed_store(&broker->tracing->has_filters, has_filters);
    if (!has_any)
        free_all(&broker->tracing->takes);
}

static int enlist(struct tracer *tracer, struct fault *fault) {
    struct broker *broker = tracer->owner->broker;
    struct tracing *tracing = broker->tracing;
    lock_scope(&tracing->lock);
    /* A close sets this before it calls trace_stop, which takes the lock. */
    if (actor_is_closed(tracer->owner))
        return fault_set(fault, ISO_E_CLOSED, "%s has ended", actor_title(tracer->owner).text);
    if (place_of(tracing, tracer->owner))
        return fault_set(fault, ISO_E_EXISTS, "%s has a trace already", actor_title(tracer->owner).text);
    struct tracer **place = place_of(tracing, NULL);
    if (!place)
        return fault_set(fault, ISO_E_LIMIT, "%d traces are running, which is the most; end one",
                         TRACER_LIMIT);

    tracer->serial_before = tracing->last_serial;
    *place = tracer;
    take_stock(broker);
    return 0;
}

static void tracer_free(struct tracer *tracer) {
    end_wait(tracer->wait);
    backlog_deinit(&tracer->backlog, tracer->owner->broker);
    trace_filter_deinit(&tracer->filter);
    free(tracer);
}

int trace_start(struct actor *owner, enum trace_form form, struct value filter, struct fault *fault) {
    struct tracer *tracer = malloc(sizeof *tracer);
    if (!tracer)
        return fault_no_memory(fault);
    *tracer = (struct tracer){
        .owner = owner, .form = form, .clock_offset = clock_read(CLOCK_REALTIME) - clock_now()};
    int error = trace_filter_read(&tracer->filter, filter, fault);
    if (error || (error = enlist(tracer, fault)))
        tracer_free(tracer);
    return error;
}

void trace_stop(struct actor *owner) {
    struct tracing *tracing = owner->broker->tracing;
    lock_acquire(&tracing->lock);
    struct tracer **place = place_of(tracing, owner), *tracer = place ? *place : NULL;
    if (tracer) {
        *place = NULL;
        take_stock(owner->broker);
    }
    lock_release(&tracing->lock);
    if (tracer)
        tracer_free(tracer);
}

static int find_own(struct actor *owner, struct tracer **out, struct fault *fault) {
    struct tracer **place = place_of(owner->broker->tracing, owner);
    if (!place)
        return fault_set(fault, ISO_E_NOT_FOUND, "%s has no trace; the method trace starts one",
                         actor_title(owner).text);
    *out = *place;
    return 0;
}

static void write_edges(struct buffer *out, struct backlog *backlog) {
    table_each (entry, &backlog->edges, 0) {
        const struct edge *edge = container_of(entry, struct edge, entry);
        struct fields fields = fields_begin(out);
        buffer_append(out, backlog->bytes.data + edge->start, edge->size);
        fields.count += edge->field_count;
        fields_add_number(&fields, "messages", edge->messages);
        fields_add_number(&fields, "bytes", edge->bytes);
        fields_add_number(&fields, "refused", edge->refused);
        fields_end(&fields);
    }
}

static int take_backlog(struct actor *owner, struct backlog *backlog, struct fault *fault) {
    struct tracer *tracer = NULL;
    lock_scope(&owner->broker->tracing->lock);
    int error = find_own(owner, &tracer, fault);
    if (error)
        return error;
    *backlog = tracer->backlog;
    tracer->backlog = (struct backlog){0};
    return 0;
}

int trace_read(struct actor *owner, struct buffer *out, struct fault *fault) {
    struct backlog backlog = {0};
    int error = take_backlog(owner, &backlog, fault);
    if (error)
        return error;
    write_map(out, 2);
    write_text(out, "missed");
    write_uint(out, backlog.missed);
    write_text(out, "events");
    write_array(out, backlog.count);
    if (backlog.edges.count)
        write_edges(out, &backlog);
    else
        buffer_append(out, backlog.bytes.data, backlog.bytes.size);
    backlog_deinit(&backlog, owner->broker);
    return 0;
}

static int leave_wait(struct request *wait, struct fault *fault) {
    struct tracer *tracer = NULL;
    lock_scope(&wait->owner->broker->tracing->lock);
    int error = find_own(wait->owner, &tracer, fault);
    if (error)
        return error;
    if (tracer->wait)
        return fault_set(fault, ISO_E_EXISTS, "a trace_wait is outstanding already");
    tracer->wait = request_retain(wait);
    if (has_news(tracer))
        wake_soon(wait->owner->broker, tracer);
    return 0;
}

int trace_wait(struct actor *owner, struct request **out, struct fault *fault) {
    struct request *wait = NULL;
    int error = request_new(owner, REQUEST_WORK, NULL, 0, &wait, fault);
    if (error)
        return error;
    request_begin(wait, NEVER);
    if ((error = leave_wait(wait, fault)))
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

static bool follows_member(const struct trace_filter *filter, struct hub *hub) {
    list_each (link, &hub->members) {
        struct actor_info member = actor_info_of(container_of(link, struct member, hub_link)->port->owner);
        if (trace_filter_has_party(filter, &member))
            return true;
    }
    return hub->provider && trace_filter_has_name(filter, hub->provider->name);
}

static bool follows_port(const struct trace_filter *filter, struct port *port) {
    if (actor_is_hub(port->owner))
        return follows_member(filter, hub_of(port->owner));
    list_each (link, &port->names)
        if (trace_filter_has_name(filter, container_of(link, struct name, port_link)->text))
            return true;
    list_each (link, &port->memberships)
        if (trace_filter_has_name(filter,
                                  container_of(link, struct member, membership.port_link)->hub->name->text))
            return true;
    return false;
}

uint16_t trace_followers(struct port *port) {
    struct tracing *tracing = port->owner->broker->tracing;
    unsigned followers = 0;
    lock_scope(&tracing->lock);
    tracer_each (place, tracing)
        followers |= (unsigned)follows_port(&(*place)->filter, port) << (place - tracing->tracers);
    return (uint16_t)followers;
}

static bool wants(const struct tracing *tracing, struct tracer *const *place,
                  const struct trace_event *occurrence) {
    const struct tracer *tracer = *place;
    uint64_t own = tracer->owner->identity.id;
    if (occurrence->from.identity.id == own || occurrence->to.identity.id == own)
        return false;
    struct trace_mark mark = occurrence->mark;
    bool is_current = !mark.serial || mark.serial - tracer->serial_before - 1 < UINT32_MAX / 2;
    return (is_current && mark.followers >> (place - tracing->tracers) & 1) ||
           trace_filter_passes(&tracer->filter, occurrence);
}

/* Once it has missed one it misses all until it reads, so that it can be told where the gap is. */
static bool has_room(const struct backlog *backlog) {
    return !backlog->missed && backlog_cost(backlog) < BUFFER_LIMIT;
}

static bool append_event(struct tracer *tracer, const struct trace_event *occurrence) {
    struct fields fields = fields_begin(&tracer->backlog.bytes);
    fields_add_number(&fields, "time_ns", clock_now() + tracer->clock_offset);
    trace_event_write(&fields, occurrence, tracer->form == TRACE_MESSAGES ? DETAIL_WHOLE : DETAIL_EXCERPT);
    fields_end(&fields);
    tracer->backlog.count += !fields.out->failed;
    return !fields.out->failed;
}

static struct edge *add_edge(struct backlog *backlog, uint64_t hash, const struct trace_event *occurrence) {
    struct fields fields = {.out = &backlog->bytes, .start = backlog->bytes.size};
    trace_event_write_parties(&fields, occurrence);
    struct edge *edge = backlog->bytes.failed ? NULL : malloc(sizeof *edge);
    if (!edge)
        return NULL;
    *edge = (struct edge){
        .start = fields.start, .size = backlog->bytes.size - fields.start, .field_count = fields.count};
    table_add(&backlog->edges, &edge->entry, hash);
    backlog->count++;
    return edge;
}

static bool count_on_edge(struct tracer *tracer, const struct trace_event *occurrence) {
    const uint64_t *key = tracer->owner->broker->names.key;
    uint64_t ends[] = {occurrence->from.identity.id, occurrence->to.identity.id,
                       occurrence->name_size ? siphash(key, occurrence->name, occurrence->name_size) : 0};
    uint64_t hash = siphash(key, ends, sizeof ends);
    struct table_entry *entry = table_find(&tracer->backlog.edges, hash);
    struct edge *edge =
        entry ? container_of(entry, struct edge, entry) : add_edge(&tracer->backlog, hash, occurrence);
    if (edge && occurrence->code) {
        edge->refused++;
    } else if (edge) {
        edge->messages++;
        edge->bytes += (uint64_t)occurrence->value.size + occurrence->value.shared_size;
    }
    return edge != NULL;
}

static void offer(struct broker *broker, const struct trace_event *occurrence, bool is_traffic) {
    lock_scope(&broker->tracing->lock);
    tracer_each (place, broker->tracing) {
        struct tracer *tracer = *place;
        struct backlog *backlog = &tracer->backlog;
        if ((tracer->form == TRACE_TRAFFIC) != is_traffic || !wants(broker->tracing, place, occurrence))
            continue;
        size_t size = backlog->bytes.size, cost = backlog_cost(backlog);
        if (!has_room(backlog) || !(is_traffic ? count_on_edge : append_event)(tracer, occurrence)) {
            buffer_truncate(&backlog->bytes, size);
            backlog->missed++;
        }
        account_update(&broker->account, cost, backlog_cost(backlog));
        wake_soon(broker, tracer);
    }
}

void trace_tell(struct broker *broker, const struct trace_event *occurrence) {
    offer(broker, occurrence, false);
}

void trace_count(struct broker *broker, const struct trace_event *occurrence) {
    offer(broker, occurrence, true);
}

void trace_note_take(struct broker *broker, const struct message *message) {
    bool is_wanted = false;
    lock_scope(&broker->tracing->lock);
    tracer_each (place, broker->tracing)
        is_wanted |= (*place)->form != TRACE_TRAFFIC && has_room(&(*place)->backlog);
    struct take_time *take = is_wanted ? malloc(sizeof *take) : NULL;
    if (!take)
        return;
    take->time = clock_now();
    table_add(&broker->tracing->takes, &take->entry, hash_id((uintptr_t)message));
}

uint64_t trace_since_take(struct broker *broker, const struct message *message) {
    lock_scope(&broker->tracing->lock);
    struct table_entry *entry = table_find(&broker->tracing->takes, hash_id((uintptr_t)message));
    if (!entry)
        return 0;
    uint64_t duration = clock_now() - container_of(entry, struct take_time, entry)->time;
    table_remove(&broker->tracing->takes, entry);
    free(entry);
    return duration ? duration : 1;
}
