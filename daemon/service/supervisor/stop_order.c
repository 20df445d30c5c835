#include "daemon/service/supervisor/stop_order.h"

#include "daemon/isolate/control.h"
#include "daemon/service/supervisor/entry.h"

#include <stdlib.h>
#include <sys/param.h>

/* Sets each entry's `latest_position`. An entry that starts on demand, or that a reload has added, can be
 * newer than one that is configured to come after it. */
static void apply_after(struct supervisor *supervisor) {
    const struct config *config = NULL;
    list_for_each (entry, &supervisor->entries, struct supervisor_entry, link) {
        entry->latest_position = UINT64_MAX;
        config = entry->is_removed ? config : entry->config;
    }
    for (size_t rank = config ? config->entry_count : 0; rank--;) {
        const struct config_entry *spec = config->start_order[rank];
        const struct supervisor_entry *entry = entry_find(supervisor, spec->name, strlen(spec->name));
        uint64_t position = MIN(entry->latest_position, entry->first_start ? entry->first_start : UINT64_MAX);
        for (size_t index = 0; index < spec->after.count; index++) {
            const char *name = spec->after.items[index];
            struct supervisor_entry *earlier = entry_find(supervisor, name, strlen(name));
            earlier->latest_position = MIN(earlier->latest_position, position);
        }
    }
}

static struct stop_place place_of(struct isolate *isolate) {
    struct stop_place place = {isolate->first_start, 0, isolate->first_start, isolate->actor.identity.id,
                               NULL};
    struct provider *provider = tree_provider(&isolate->actor);
    if (!provider)
        return place;
    const struct supervisor_entry *entry = entry_of(provider);
    if (isolate->is_root && entry->first_start)
        place.first_start = entry->first_start;
    place.position = MIN(place.first_start, entry->latest_position);
    place.start_rank = entry->spec->start_rank;
    return place;
}

static int compare_places(const void *left, const void *right) {
    const struct stop_place *a = left, *b = right;
    if (a->position != b->position)
        return a->position > b->position ? -1 : 1;
    if (a->start_rank != b->start_rank)
        return a->start_rank > b->start_rank ? -1 : 1;
    return (a->first_start < b->first_start) - (a->first_start > b->first_start);
}

static bool can_be_stopped(const struct isolate *isolate) {
    return !relaxed_load(&isolate->paused) && !relaxed_load(&isolate->is_stopping);
}

static void collect_places(struct stop_order *order, struct supervisor *supervisor) {
    struct broker *broker = supervisor->actor.broker;
    registry_scope(broker);
    if (!(order->places = reallocarray(NULL, broker->isolates.count + supervisor->by_name.count + 1,
                                       sizeof *order->places)))
        return;
    apply_after(supervisor);
    table_for_each (isolate, &broker->isolates, struct isolate, actor.entry)
        if (relaxed_load(&isolate->has_stop_hook) && can_be_stopped(isolate))
            order->places[order->place_count++] = place_of(isolate);
    list_for_each (entry, &supervisor->entries, struct supervisor_entry, link)
        if (entry->ops->runs_processes && entry->state_counts[INSTANCE_RUNNING])
            order->places[order->place_count++] =
                (struct stop_place){MIN(entry->first_start, entry->latest_position), entry->spec->start_rank,
                                    entry->first_start, 0, entry};
}

void stop_order_init(struct stop_order *order, struct supervisor *supervisor) {
    *order = (struct stop_order){0};
    collect_places(order, supervisor);
    if (!order->places) {
        log_error("stopping: there is no memory to put the isolates in order, so they all stop at once");
        return;
    }
    qsort(order->places, order->place_count, sizeof *order->places, compare_places);
    for (size_t index = 0; index < order->place_count; index++)
        order->stage_count += !index || compare_places(&order->places[index - 1], &order->places[index]);
    order->stages_left = order->stage_count;
}

void stop_order_deinit(struct stop_order *order) {
    free(order->places);
    *order = (struct stop_order){0};
}

static void stop_isolate(struct isolate *isolate) {
    struct instance *instance = isolate_instance(isolate);
    if (instance)
        entry_stop(instance->entry);
    else
        control_stop_locked(isolate);
}

bool stop_order_stop_next(struct stop_order *order, struct supervisor *supervisor) {
    if (!order->stages_left)
        return false;
    order->stages_left--;
    order->stage_begin = order->stage_end;
    struct broker *broker = supervisor->actor.broker;
    registry_scope(broker);
    do {
        const struct stop_place *place = &order->places[order->stage_end];
        struct isolate *isolate = isolate_find(broker, place->id);
        if (place->program)
            entry_stop(place->program);
        else if (isolate && can_be_stopped(isolate))
            stop_isolate(isolate);
    } while (++order->stage_end < order->place_count &&
             !compare_places(&order->places[order->stage_begin], &order->places[order->stage_end]));
    return true;
}

bool stop_place_has_live_program(const struct stop_place *place) {
    return place->program && entry_is_alive(place->program);
}
