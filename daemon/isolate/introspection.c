#include "daemon/isolate/introspection.h"

enum { MOST_VISITS = 16 };

bool inspection_request(struct isolate *isolate, struct inspection *visit) {
    visit->next = relaxed_load(&isolate->visits);
    size_t waiting = 0;
    for (const struct inspection *other = visit->next; other; other = other->next)
        waiting++;
    if (waiting == MOST_VISITS)
        return false;
    relaxed_store(&isolate->visits, visit);
    actor_wake(&isolate->actor);
    return true;
}

void inspections_run(struct isolate *isolate) {
    registry_lock(isolate->actor.broker);
    struct inspection *visit = relaxed_load(&isolate->visits);
    relaxed_store(&isolate->visits, NULL);
    registry_unlock(isolate->actor.broker);
    for (struct inspection *next; visit; visit = next) {
        next = visit->next;
        visit->run(visit, isolate);
    }
}
