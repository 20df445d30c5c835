#include "daemon/topic/unlisted.h"

#include "daemon/dispatch/member.h"

#include <stdlib.h>

static int open_topic(struct broker *broker, const char *pattern, struct hub **out, struct fault *fault) {
    size_t size = strlen(pattern);
    struct name *name = calloc(1, sizeof *name + size + 1);
    if (!name)
        return fault_no_memory(fault);
    atomic_init(&name->references, 1);
    name->size = (uint8_t)size;
    memcpy(name->text, pattern, size + 1);
    int error = hub_open(broker, broker->topic_ops, name, pattern, 0, out, fault);
    name_release(name);
    if (!error)
        topic_of(*out)->is_pattern = true;
    return error;
}

int subscribe_unlisted(struct port *port, const char *pattern, bool reports_misses, struct member **out,
                       struct fault *fault) {
    struct hub *hub = NULL;
    int error = open_topic(port->owner->broker, pattern, &hub, fault);
    if (error)
        return error;
    if ((error = member_add(hub, port, (struct member_options){.reports_misses = reports_misses}, fault)))
        hub_close(hub, "closed");
    else
        *out = member_find(hub, port);
    return error;
}
