#include "daemon/service/access/calls.h"

#include "daemon/delivery/address.h"
#include "daemon/delivery/method.h"
#include "daemon/delivery/request.h"
#include "daemon/dispatch/hub.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

enum { MAX_NAMES_CHECKED = 256 }; /* a port may have 100,000, and the registry is held */

/* Of several names, the highest counts. */
enum verdict { NO_RIGHT, OTHER_METHODS_ONLY, ALLOWED };

static enum verdict check_spelling(const struct rights *rights, const char *name, size_t size,
                                   struct identifier method) {
    if (!rights_allow(rights, RIGHT_CALL, name, size))
        return NO_RIGHT;
    return rights_allow_method(rights, name, size, method) ? ALLOWED : OTHER_METHODS_ONLY;
}

/* A rule may also give a local name as NAME@NODE, with this machine's node. */
static enum verdict check_name(const struct broker *broker, const struct rights *rights, const char *name,
                               struct identifier method) {
    enum verdict verdict = check_spelling(rights, name, strlen(name), method);
    if (verdict == ALLOWED || !broker->cluster || strchr(name, '@'))
        return verdict;
    char address[NAME_LIMIT + NODE_LIMIT + 2];
    int size = snprintf(address, sizeof address, "%s@%s", name, broker->cluster->node);
    enum verdict with_node = check_spelling(rights, address, (size_t)size, method);
    return MAX(verdict, with_node);
}

struct name_search {
    const struct broker *broker;
    const struct rights *rights;
    struct identifier method;
    size_t count;
    enum verdict verdict;
    const char *name; /* the first that has that verdict */
};

/* Returns whether the search goes on. `name` may be NULL. */
static bool visit(struct name_search *search, const char *name) {
    enum verdict verdict = name ? check_name(search->broker, search->rights, name, search->method) : NO_RIGHT;
    if (name && (!search->name || verdict > search->verdict)) {
        search->verdict = verdict;
        search->name = name;
    }
    return verdict != ALLOWED && ++search->count <= MAX_NAMES_CHECKED;
}

/* The topics and queues that a port has joined are not names of that port, since they carry no methods. */
static void visit_names(struct name_search *search, struct port *port) {
    if (port->proxy_name) {
        visit(search, port->proxy_name->text);
        return;
    }
    const struct text_list *found_as = actor_is_hub(port->owner) ? &hub_of(port->owner)->found_as : NULL;
    for (size_t index = 0; found_as && index < found_as->count; index++)
        if (!visit(search, found_as->items[index]))
            return;
    list_for_each (name, &port->names, struct name, port_link)
        if (!visit(search, name->text))
            return;
    list_for_each (member, &port->memberships, struct member, membership.port_link) {
        const struct hub *hub = member->hub;
        if (!visit(search, actor_is_topic(&hub->actor) || hub_is_queue(hub) ? NULL : hub->name->text))
            return;
    }
}

bool port_allows_method(struct actor *client, const struct rights *rights, uint64_t port_id,
                        struct identifier method, char denied[static NAME_LIMIT + 1]) {
    struct broker *broker = client->broker;
    registry_scope(broker);
    struct port *port = port_map_find(&broker->ports, port_id);
    if (!port || port->owner == client)
        return true;
    struct name_search search = {.broker = broker, .rights = rights, .method = method};
    visit_names(&search, port);
    bool may_have_missed_one = search.count > MAX_NAMES_CHECKED && relaxed_load(&port->interface);
    if (!search.name || search.verdict == ALLOWED || (search.verdict == NO_RIGHT && !may_have_missed_one))
        return true;
    memcpy(denied, search.name, strlen(search.name) + 1);
    return false;
}

/* Returns ISO_E_DENIED if the client could not make the call now. */
static int check_call(struct actor *client, const struct rights *rights, const struct request *call,
                      struct fault *fault) {
    struct identifier method = call_method(call);
    bool is_describe = identifiers_equal(method, describe_method);
    char denied[NAME_LIMIT + 1];
    const char *name = denied;
    if (call->is_by_name) {
        name = call->name;
        if (check_name(client->broker, rights, name, method) >= (is_describe ? OTHER_METHODS_ONLY : ALLOWED))
            return 0;
    } else if (!rights) {
        return fault_set(fault, ISO_E_DENIED,
                         "no access rule is for uid %" PRIu32 " or one of its groups any more",
                         client->identity.uid);
    } else if (is_describe || !rights_limit_methods(rights) ||
               port_allows_method(client, rights, call->port, method, denied)) {
        return 0;
    }
    if (!method.size || is_describe)
        return fault_set(fault, ISO_E_DENIED, "uid %" PRIu32 " has lost the right %s for \"%s\"",
                         client->identity.uid, is_describe ? "call" : "send", name);
    return fault_set(fault, ISO_E_DENIED,
                     "uid %" PRIu32 " has lost the right to call the method \"%.*s\" of \"%s\"",
                     client->identity.uid, IDENTIFIER_TEXT(method), name);
}

static void collect_calls(struct actor *client, struct buffer *calls) {
    lock_scope(&client->lock);
    list_for_each (call, &client->requests, struct request, mail.link)
        if (call->kind == REQUEST_CALL && (call->stream || !request_was_delivered(call)) &&
            buffer_reserve(calls, sizeof(struct request *)))
            buffer_append(calls, &(struct request *){request_retain(call)}, sizeof(struct request *));
}

size_t end_denied_calls(struct actor *client, const struct rights *rights) {
    scoped_buffer calls = {0};
    collect_calls(client, &calls);
    size_t count = 0;
    for (size_t index = 0; index < calls.size / sizeof(struct request *); index++) {
        struct request *call = ((struct request **)(void *)calls.data)[index];
        struct fault fault;
        if (check_call(client, rights, call, &fault)) {
            request_abort(call, ISO_E_DENIED, fault.text);
            count++;
        }
        request_release(call);
    }
    return count;
}
