/* The rules for who gets a name, and who loses it. */
#pragma once

#include "daemon/dispatch/provider.h"

struct registration {
    const char *name; /* for a topic, it may be a pattern */
    size_t name_size;
    enum name_kind kind;
    /* For a pool: the most unfinished messages that this member takes, or 0 for no limit. */
    uint32_t concurrency;
    bool reports_misses;          /* for a topic: this member wants miss reports (daemon/topic/misses.h) */
    bool has_default_concurrency; /* the user did not choose `concurrency`, so a queue uses 1 */
    struct value interface; /* a valid message that gives the port its interface; `data` is NULL for none */
};

/* What lets an actor register a name that is not free. Either field may be NULL. */
struct name_privileges {
    struct provider *provider;      /* it may hold the names that are reserved for this provider */
    struct name_transfer *transfer; /* it may claim the names of the actor that it is going to replace */
};

/* Returns false unless the text is "single", "pool" or "topic", which a port can register. */
bool name_kind_parse(const char *text, size_t size, enum name_kind *kind);

/* For the runner of the port's owner. Returns ISO_E_EXISTS if another actor has the name, if the name is of
 * another kind, or if this port has it already. */
int name_register(struct port *port, const struct registration *registration, struct fault *fault);

/* For the actor's runner. If `port_id` is 0, all of the actor's ports leave a pool or a topic. Returns
 * ISO_E_NOT_FOUND if there is nothing to give up. Only an administrator may take a name from
 * another actor. */
int name_unregister(struct actor *actor, const char *text, size_t size, uint64_t port_id,
                    bool is_administrator, struct fault *fault);

/* The rest need the registry. */

/* Returns ISO_E_EXISTS if reserving the name would take it from a holder for which `gives_way` is false. */
int name_check_reservable(struct broker *broker, const char *text, bool (*gives_way)(struct actor *holder),
                          struct fault *fault);

/* Makes it a provided name, whoever holds it now. The hub lasts until hub_set_provider ends
 * the reservation. */
int name_reserve(struct broker *broker, const char *text, struct provider *provider, enum name_kind kind,
                 struct hub **out, struct fault *fault);
