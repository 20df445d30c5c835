/* Who gets a name, and who loses it. */
#pragma once

#include "daemon/dispatch/member.h"

struct registration {
    const char *name;
    size_t name_size;
    enum name_kind kind;
    uint32_t concurrency; /* of a pool's member: its most unanswered calls, or 0 for no limit */
};

/* "single", "pool" and "topic". */
extern const char *const name_kinds[NAME_KIND_COUNT];

/* False if the text is none of those. */
bool name_kind_parse(const char *text, size_t size, enum name_kind *kind);

/* For the runner whose port it is. ISO_E_EXISTS if the name is another's or of another kind, or if this port
 * has it already. */
int name_register(struct port *port, const struct registration *registration, struct fault *fault);

/* For a runner. Without a `port_id`, a pool or a topic loses all of the actor's own ports. ISO_E_NOT_FOUND
 * if there is nothing to give up; ISO_E_DENIED if it is another's, but for an administrator. */
int name_unregister(struct actor *actor, const char *text, size_t size, uint64_t port_id,
                    bool is_administrator, struct fault *fault);

/* The rest needs the registry. */

void name_drop_all(struct port *port);

/* ISO_E_EXISTS if reserving the name would take it from a holder that does not give way. */
int name_check_reservable(struct broker *broker, const char *text, bool (*gives_way)(struct actor *holder),
                          struct fault *fault);

/* Takes the name from any holder. The hub lasts until hub_set_provider ends the reservation. */
int name_reserve(struct broker *broker, const char *text, struct provider *provider, enum name_kind kind,
                 struct hub **out, struct fault *fault);
