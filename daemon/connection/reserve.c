#include "daemon/connection/reserve.h"

#include "daemon/host/descriptor_reserve.h"
#include "daemon/service/access/access.h"

#include <inttypes.h>
#include <sys/resource.h>

/* The rest of the reserve is for telling new connections of the limit. */
enum { RESERVE_PLACES = 4 };
static_assert((int)RESERVE_PLACES < (int)DESCRIPTOR_RESERVE_SIZE,
              "a newcomer needs a descriptor to be answered");

static int refuse(struct fault *fault, const char *detail) {
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    return fault_set(
        fault, ISO_E_LIMIT,
        "the daemon is at its limit on open files (%" PRIu64
        "), and %s; `isoport clients` and `isoport isolates` show who is there: end some, or raise "
        "the limit (LimitNOFILE, ulimit -n)",
        (uint64_t)files.rlim_cur, detail);
}

/* Makes the oldest connections ordinary ones, for each descriptor that the reserve has got back. */
static void release_places(struct event_loop *loop) {
    assert(registry_is_held(loop->service->broker));
    for (size_t missing = descriptor_reserve_refill(); list_length(&loop->on_reserve) > missing;)
        list_pop(&loop->on_reserve);
}

int reserve_admit(struct connection *connection, struct fault *fault) {
    struct actor *actor = &connection->client.actor;
    struct list *places = &connection->loop->on_reserve;
    if (!access_is_administrator(actor))
        return refuse(fault, "keeps its last descriptors for administrators");
    registry_scope(actor->broker);
    list_append(places, &connection->reserve_link);
    release_places(connection->loop);
    /* Every process outside the daemon's pid namespace has the pid 0. */
    list_for_each (other, places, struct connection, reserve_link) {
        if (other != connection && actor->identity.pid &&
            other->client.actor.identity.pid == actor->identity.pid) {
            list_remove(&connection->reserve_link);
            return refuse(fault, "this process has one of its reserved descriptors already");
        }
    }
    if (list_length(places) > RESERVE_PLACES) {
        struct connection *oldest = container_of(list_pop(places), struct connection, reserve_link);
        relaxed_store(&oldest->has_lost_reserve, true);
        actor_wake(&oldest->client.actor);
    }
    log_rate_limited(&actor->broker->error_log,
                     "the daemon is at its limit on open files, so %s got one of the reserved descriptors",
                     actor_title(actor).text);
    return 0;
}

int reserve_check_ordinary(struct connection *connection, struct fault *fault) {
    registry_scope(connection->client.actor.broker);
    release_places(connection->loop);
    return list_is_empty(&connection->reserve_link) && !relaxed_load(&connection->has_lost_reserve)
               ? 0
               : refuse(fault, "a connection on one of its reserved descriptors cannot register a name");
}

void reserve_explain_loss(struct fault *fault) {
    refuse(fault, "has given this connection's reserved descriptor to a newer one");
}

void reserve_leave(struct connection *connection) {
    if (!connection->has_used_reserve)
        return;
    registry_scope(connection->client.actor.broker);
    list_remove(&connection->reserve_link);
}
