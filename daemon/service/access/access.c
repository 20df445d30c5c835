#include "daemon/service/access/access.h"

#include "daemon/delivery/refusal.h"
#include "daemon/isolate/isolate.h"
#include "daemon/service/access/revoke.h"
#include "daemon/service/access/user_namespace.h"

#include <inttypes.h>
#include <stdlib.h>

struct access {
    struct broker *broker;
    struct lock lock;            /* no other is taken under it */
    struct config *config;       /* under the lock; retained, or NULL */
    _Atomic uint64_t generation; /* counts reloads; a hint without the lock */
    struct log_limiter log;
    struct user_namespace namespace;
};

struct permit {
    struct access *access;
    struct credentials credentials;

    /* The runner's. */
    struct rights *rights;
    uint64_t generation;
};

static struct client *client_of(struct actor *actor) {
    return container_of(actor, struct client, actor);
}

struct access *access_new(struct broker *broker) {
    struct access *access = malloc(sizeof *access);
    if (!access)
        return NULL;
    *access = (struct access){.broker = broker, .lock = LOCK_INITIALIZER(LOCK_LEAF)};
    user_namespace_read(&access->namespace);
    return access;
}

void access_free(struct access *access) {
    if (access && access->config)
        config_release(access->config);
    free(access);
}

/* Retains each, and pokes it, so that its runner refreshes its permit. */
static void gather_permit_holders(struct broker *broker, struct buffer *holders) {
    registry_scope(broker);
    table_each (entry, &broker->clients, 0) {
        struct actor *actor = container_of(entry, struct actor, entry);
        if (!client_of(actor)->permit)
            continue;
        actor_wake(actor);
        if (buffer_reserve(holders, sizeof(struct actor *)))
            buffer_append(holders, &(struct actor *){actor_retain(actor)}, sizeof(struct actor *));
    }
}

void access_apply(struct access *access, struct config *config) {
    lock_acquire(&access->lock);
    struct config *former = access->config;
    access->config = config_retain(config);
    relaxed_add(&access->generation, 1);
    lock_release(&access->lock);
    if (former)
        config_release(former);

    /* Each runner does this too, for a name that it is registering just now. But a subscriber must not get
     * what is posted between the end of the reload and its next turn. */
    scoped_buffer holders = {0};
    gather_permit_holders(access->broker, &holders);
    for (size_t index = 0; index < holders.size / sizeof(struct actor *); index++) {
        struct actor *actor = ((struct actor **)(void *)holders.data)[index];
        struct rights *rights = rights_new(config, &client_of(actor)->permit->credentials);
        revoke_names(actor, rights, &access->log);
        rights_free(rights);
        actor_release(actor);
    }
}

static void take_up_rules(struct permit *permit) {
    struct access *access = permit->access;
    rights_free(permit->rights);
    lock_scope(&access->lock);
    permit->rights = rights_new(access->config, &permit->credentials);
    permit->generation = relaxed_load(&access->generation);
}

static void exempt_if_administrator(struct actor *client) {
    relaxed_store(&client->account->is_exempt, access_is_administrator(client));
}

static bool find_first_rights(struct permit *permit, struct fault *fault) {
    take_up_rules(permit);
    if (!permit->rights)
        fault_format(fault, ISO_E_DENIED,
                     "uid %" PRIu32 " may not connect: no access rule is for it or one of its groups",
                     permit->credentials.uid);
    return permit->rights;
}

int access_check_connect(struct access *access, struct client *client, int socket,
                         struct credentials *credentials, struct fault *fault) {
    struct broker *broker = access->broker;
    bool is_unmapped = user_namespace_check(&access->namespace, socket, credentials, fault) != 0;
    bool needs_permit = is_unmapped || (credentials->uid != 0 && credentials->uid != broker->identity.uid);
    struct permit *permit = needs_permit ? malloc(sizeof *permit) : NULL;
    if (!permit) {
        free(credentials->groups);
        return needs_permit ? fault_no_memory(fault) : 0;
    }
    *permit = (struct permit){.access = access, .credentials = *credentials};
    client->permit = permit;
    if (is_unmapped || !find_first_rights(permit, fault)) {
        record_refusal(&client->actor, &(struct refused){0}, fault);
        return ISO_E_DENIED;
    }
    int error = client_open_quota(client, fault);
    if (!error)
        exempt_if_administrator(&client->actor);
    return error;
}

void access_deinit_client(struct client *client) {
    if (!client->permit)
        return;
    rights_free(client->permit->rights);
    free(client->permit->credentials.groups);
    free(client->permit);
}

void access_refresh_permit(struct client *client) {
    struct permit *permit = client->permit;
    /* A client that was turned away has no share, and is only waiting to be told. */
    if (permit->generation == relaxed_load(&permit->access->generation) ||
        !account_is_quota(client->actor.account))
        return;
    take_up_rules(permit);
    exempt_if_administrator(&client->actor);
    revoke_names(&client->actor, permit->rights, &permit->access->log);
    revoke_lookups(&client->actor, permit->rights);
}

/* `subject` is the name if the right is for one, and else what was tried. The answer depends on the rules
 * alone, so it cannot tell whether a name exists. */
static int deny(struct client *client, enum right right, const char *subject, size_t size,
                struct fault *fault) {
    struct actor *actor = &client->actor;
    uint32_t uid = actor->identity.uid;
    bool is_for_name = right == RIGHT_SEND || right == RIGHT_OWN || right == RIGHT_SUBSCRIBE;
    if (is_for_name && (right == RIGHT_SEND ? name_check_address : name_check)(subject, size, fault)) {
        record_refusal(actor, &(struct refused){0}, fault);
        return fault->code;
    }
    if (right == RIGHT_ANY)
        fault_format(fault, ISO_E_DENIED,
                     "uid %" PRIu32 " may not %.*s: no access rule is for it or one of its groups any more",
                     uid, (int)size, subject);
    else
        fault_format(fault, ISO_E_DENIED,
                     "uid %" PRIu32 " lacks the right %s for %s\"%.*s\"; an access rule can grant it", uid,
                     right_name(right), is_for_name ? "" : "the method ", (int)size, subject);
    record_refusal(actor, &(struct refused){.name = is_for_name ? subject : NULL, .name_size = size}, fault);
    log_rate_limited(&client->permit->access->log, "denied %s: %s", actor_title(actor).text, fault->text);
    return ISO_E_DENIED;
}

static int demand(struct client *client, enum right right, const char *subject, size_t size,
                  struct fault *fault) {
    return rights_allow(client->permit->rights, right, subject, size)
               ? 0
               : deny(client, right, subject, size, fault);
}

int access_check_address(struct client *client, const struct address *to, struct fault *fault) {
    access_refresh_permit(client);
    return to->name ? demand(client, RIGHT_SEND, to->name, to->name_size, fault)
                    : demand(client, RIGHT_ANY, "send", strlen("send"), fault);
}

static bool has_grant(struct actor *isolate, enum method_need need) {
    const struct grants *grants = isolate_of(isolate)->grants;
    return grants && (grants->admin || (need == NEED_INSPECT && grants->inspect));
}

/* A runtime keeps its own record of an isolate's ports, so the methods that change those are not for it. */
static int check_isolate(struct actor *isolate, const char *method, enum method_need need,
                         const union params *params, struct fault *fault) {
    bool is_for_clients = need != NEED_ADMIN && need != NEED_INSPECT;
    if (is_for_clients || param_is_given(&params->console))
        return fault_set(fault, ISO_E_INVALID,
                         "%s%s is for clients; an isolate has functions of its own for that", method,
                         is_for_clients ? "" : " with a console");
    if (has_grant(isolate, need))
        return 0;
    return fault_set(fault, ISO_E_DENIED, "the method \"%s\" needs the grant %s", method,
                     need == NEED_INSPECT ? "inspect" : "admin");
}

int access_check_method(struct actor *caller, const struct method *method, const union params *params,
                        struct fault *fault) {
    const char *verb = method->signature.name;
    if (actor_is_isolate(caller))
        return check_isolate(caller, verb, method->need, params, fault);
    struct client *client = client_of(caller);
    if (!client->permit)
        return 0;
    access_refresh_permit(client);
    const char *name = (const char *)params->name.bytes;
    size_t size = params->name.size;
    switch (method->need) {
    case NEED_NOTHING:
        return 0;
    case NEED_ANY_RULE:
        return demand(client, RIGHT_ANY, verb, strlen(verb), fault);
    case NEED_SEND:
        return demand(client, RIGHT_SEND, name, size, fault);
    case NEED_TO_JOIN:
        return demand(client, token_equals(&params->kind, "topic") ? RIGHT_SUBSCRIBE : RIGHT_OWN, name, size,
                      fault);
    case NEED_TO_LEAVE:
        return rights_allow(client->permit->rights, RIGHT_SUBSCRIBE, name, size)
                   ? 0
                   : demand(client, RIGHT_OWN, name, size, fault);
    case NEED_INSPECT:
        return demand(client, RIGHT_INSPECT, verb, strlen(verb), fault);
    default:
        return demand(client, RIGHT_ADMIN, verb, strlen(verb), fault);
    }
}

bool access_is_administrator(struct actor *client) {
    if (actor_is_isolate(client))
        return has_grant(client, NEED_ADMIN);
    const struct permit *permit = client_of(client)->permit;
    return !permit || rights_allow(permit->rights, RIGHT_ADMIN, NULL, 0);
}

bool access_may_send(struct actor *client, const char *name, size_t size) {
    const struct permit *permit = actor_is_isolate(client) ? NULL : client_of(client)->permit;
    return !permit || rights_allow(permit->rights, RIGHT_SEND, name, size);
}
