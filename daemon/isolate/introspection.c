#include "daemon/isolate/introspection.h"

enum { MOST_VISITS = 16 };

bool visit_request(struct isolate *isolate, struct visit *visit) {
    visit->next = relaxed_load(&isolate->visits);
    size_t waiting = 0;
    for (const struct visit *other = visit->next; other; other = other->next)
        waiting++;
    if (waiting == MOST_VISITS)
        return false;
    relaxed_store(&isolate->visits, visit);
    handler_poke(&isolate->handler);
    return true;
}

void visit_run_all(struct isolate *isolate) {
    struct lock *registry = lock_acquire(&isolate->handler.broker->registry);
    struct visit *visit = relaxed_load(&isolate->visits);
    relaxed_store(&isolate->visits, NULL);
    lock_release(registry);
    for (struct visit *next; visit; visit = next) {
        next = visit->next;
        visit->run(visit, isolate);
    }
}
