#include "daemon/isolate/introspection.h"

enum { MOST_INSPECTIONS = 16 };

bool inspection_request(struct isolate *isolate, struct inspection *inspection) {
    inspection->next = relaxed_load(&isolate->inspections);
    size_t waiting = 0;
    for (const struct inspection *other = inspection->next; other; other = other->next)
        waiting++;
    if (waiting == MOST_INSPECTIONS)
        return false;
    relaxed_store(&isolate->inspections, inspection);
    actor_wake(&isolate->actor);
    return true;
}

void inspections_run(struct isolate *isolate) {
    registry_lock(isolate->actor.broker);
    struct inspection *inspection = relaxed_load(&isolate->inspections);
    relaxed_store(&isolate->inspections, NULL);
    registry_unlock(isolate->actor.broker);
    for (struct inspection *next; inspection; inspection = next) {
        next = inspection->next;
        inspection->run(inspection, isolate);
    }
}
