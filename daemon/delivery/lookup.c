#include "daemon/delivery/lookup.h"

#include "daemon/delivery/address.h"
#include "daemon/delivery/admission.h"

/* A name that is only waited for has no holder to pay for it, so each waiting lookup counts against its
 * quota. */
static size_t cost_of_waiting(const struct request *lookup) {
    return sizeof(struct name) + 2 * (size_t)lookup->name_size;
}

static void stop_waiting(struct request *lookup) {
    struct broker *broker = lookup->owner->broker;
    quota_refund(lookup->owner->account, cost_of_waiting(lookup));
    registry_scope(broker);
    list_remove(&lookup->link);
    if (lookup->awaited_name && !relaxed_load(&lookup->awaited_name->port))
        name_assign(broker, lookup->awaited_name, NULL); /* frees the name if nobody else waits for it */
}

void name_end_lookups(struct name *name) {
    list_for_each (lookup, &name->waiters, struct request, link) {
        list_remove(&lookup->link);
        lookup->awaited_name = NULL;
        request_end_with_port(lookup, relaxed_load(&name->port)->id);
    }
}

/* A proxy may hold a name and yet refuse messages as not found, as while a configured isolate is stopped. */
static int get_id_if_present(struct port *holder, uint64_t *port_id, struct fault *fault) {
    if (check_refusing(holder, fault) == ISO_E_NOT_FOUND)
        return ISO_E_NOT_FOUND;
    *port_id = holder->id;
    return 0;
}

static int find_now(struct broker *broker, const char *text, size_t size, uint64_t *port_id,
                    struct fault *fault) {
    struct port *holder;
    struct name *name = name_acquire(&broker->names, text, size, &holder);
    if (!name)
        return name_not_found(text, size, fault);
    int error = get_id_if_present(holder, port_id, fault);
    port_release(holder);
    name_release(name);
    return error;
}

/* Looking and starting to wait are one step under the registry, so that no registration falls
 * between them. */
static int find_or_wait(struct request *lookup, uint64_t *port_id, struct fault *fault) {
    struct broker *broker = lookup->owner->broker;
    registry_scope(broker);
    struct name *name;
    int error = name_pin(broker, lookup->name, lookup->name_size, &name, fault);
    if (error)
        return error;
    struct port *holder = relaxed_load(&name->port);
    if (!holder || get_id_if_present(holder, port_id, fault)) {
        lookup->awaited_name = name;
        list_append(&name->waiters, &lookup->link);
        request_begin(lookup, deadline_after(clock_now(), lookup->timeout_ms));
    }
    name_unpin(broker, name);
    return 0;
}

int name_lookup(struct actor *actor, const char *text, size_t size, int64_t wait_ms, uint64_t *port_id,
                struct request **wait, struct fault *fault) {
    struct broker *broker = actor->broker;
    *port_id = 0;
    *wait = NULL;
    struct remote_name parsed;
    int error = address_parse(broker, text, size, &parsed, fault);
    if (error)
        return error;
    bool is_remote = *parsed.node;
    if (!is_remote && (!(error = find_now(broker, text, parsed.name_size, port_id, fault)) || wait_ms == 0))
        return error;

    struct request *lookup;
    if ((error =
             request_new(actor, REQUEST_LOOKUP, text, is_remote ? size : parsed.name_size, &lookup, fault)))
        return error;
    lookup->timeout_ms = wait_ms;
    lookup->on_finish = stop_waiting;
    quota_charge(actor->account, cost_of_waiting(lookup));
    error = is_remote ? broker->cluster->look_up(broker->cluster, &parsed, lookup, fault)
                      : find_or_wait(lookup, port_id, fault);
    if (error || *port_id)
        request_finish(lookup);
    else
        *wait = lookup;
    return error;
}
