#include "daemon/service/access/access.h"

#include "daemon/delivery/refusal.h"
#include "daemon/service/access/calls.h"
#include "daemon/service/access/revocation.h"
#include "daemon/service/access/user_namespace.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct access {
    struct broker *broker;
    struct lock lock;
    struct config *config;       /* under the lock; retained, or NULL */
    _Atomic uint64_t generation; /* counts reloads; a hint without the lock */
    struct log_limiter log;
    struct user_namespace namespace;
    struct credentials *own_credentials; /* the daemon's */
};

struct authorization {
    struct access *access;
    struct rights *rights; /* only the client's runner uses this */
    bool limits_methods;   /* rights_limit_methods of those */
    uint64_t generation;   /* of the rules that `rights` came from */

    /* The same for other threads, which a reload cannot leave to the client's runner. Under the client's
     * lock. */
    struct rights *shared_rights;
    uint64_t shared_generation;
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
    if ((access->own_credentials = user_namespace_own_credentials(&access->namespace)))
        return access;
    free(access);
    return NULL;
}

void access_free(struct access *access) {
    if (!access)
        return;
    config_release(access->config);
    credentials_release(access->own_credentials);
    free(access);
}

/* Retains each restricted client, and wakes it so that its runner calls access_refresh. */
static void collect_restricted_clients(struct broker *broker, struct buffer *clients) {
    registry_scope(broker);
    table_for_each (actor, &broker->clients, struct actor, entry) {
        if (!client_of(actor)->auth)
            continue;
        actor_wake(actor);
        if (buffer_reserve(clients, sizeof(struct actor *)))
            buffer_append(clients, &(struct actor *){actor_retain(actor)}, sizeof(struct actor *));
    }
}

/* On any thread. The client takes ownership of `rights`, unless it has later ones already. */
static void share_rights(struct client *client, struct rights *rights, uint64_t generation) {
    struct authorization *auth = client->auth;
    struct rights *unused = rights;
    lock_acquire(&client->actor.lock);
    if (generation >= auth->shared_generation) {
        unused = auth->shared_rights;
        auth->shared_rights = rights;
        auth->shared_generation = generation;
    }
    lock_release(&client->actor.lock);
    rights_free(unused);
}

/* No rule applies to a program that the daemon has started. It keeps the rights of its own entry, even while
 * a reload stops it. */
static struct rights *find_rights(const struct client *client, struct config *config) {
    const struct client_program *program = &client->program;
    return program->spec ? rights_of_rule(program->config, &program->spec->access)
                         : rights_new(config, client->actor.credentials);
}

void access_apply(struct access *access, struct config *config) {
    lock_acquire(&access->lock);
    struct config *previous = access->config;
    access->config = config_retain(config);
    uint64_t generation = relaxed_add(&access->generation, 1) + 1;
    lock_release(&access->lock);
    config_release(previous);

    /* Each runner revokes names and calls too, which covers those that it is making just now. That is not
     * enough, since a subscriber must not get what is posted between the end of the reload and its next turn.
     */
    scoped_buffer clients = {0};
    collect_restricted_clients(access->broker, &clients);
    for (size_t index = 0; index < clients.size / sizeof(struct actor *); index++) {
        struct actor *actor = ((struct actor **)(void *)clients.data)[index];
        struct rights *rights = find_rights(client_of(actor), config);
        revoke_names(actor, rights, &access->log);
        revoke_calls(actor, rights, &access->log);
        share_rights(client_of(actor), rights, generation);
        actor_release(actor);
    }
}

static void update_rights(struct client *client) {
    struct authorization *auth = client->auth;
    struct access *access = auth->access;
    rights_free(auth->rights);
    lock_acquire(&access->lock);
    auth->rights = find_rights(client, access->config);
    struct rights *shared = find_rights(client, access->config);
    auth->generation = relaxed_load(&access->generation);
    lock_release(&access->lock);
    auth->limits_methods = rights_limit_methods(auth->rights);
    share_rights(client, shared, auth->generation);
}

static void update_exemption(struct actor *client) {
    relaxed_store(&client->account->is_exempt, access_is_administrator(client));
}

static int find_first_rights(struct client *client, struct fault *fault) {
    const struct authorization *auth = client->auth;
    update_rights(client);
    if (auth->rights)
        return 0;
    return fault_set(fault, ISO_E_DENIED,
                     "uid %" PRIu32 " may not connect: no access rule is for it or one of its groups",
                     client->actor.identity.uid);
}

int access_check_connect(struct access *access, struct client *client, int socket, struct fault *fault) {
    struct credentials *credentials = client->actor.credentials;
    struct broker *broker = access->broker;
    bool is_unmapped = user_namespace_check(&access->namespace, socket, credentials, fault) != 0;
    bool is_restricted = is_unmapped || client->program.spec ||
                         (credentials->uid != 0 && credentials->uid != broker->identity.uid);
    struct authorization *auth = is_restricted ? malloc(sizeof *auth) : NULL;
    if (!auth)
        return is_restricted ? fault_no_memory(fault) : client_open_account(client, fault);
    *auth = (struct authorization){.access = access};
    client->auth = auth;
    if (is_unmapped || find_first_rights(client, fault)) {
        record_refusal(&client->actor, &(struct refused){0}, fault);
        return ISO_E_DENIED;
    }
    int error = client_open_quota(client, fault);
    if (!error)
        update_exemption(&client->actor);
    return error;
}

int access_find_caller(const struct request *call, const struct credentials **out, struct fault *fault) {
    const struct actor *caller = call->owner;
    if (identity_is_remote(caller->identity))
        return fault_set(fault, ISO_E_INVALID,
                         "the caller is on another node, so it has no uid or groups here");
    if (caller->ops->is_proxy)
        return fault_set(fault, ISO_E_INVALID,
                         "the caller is a queue, which keeps only the uid of whoever added the job");
    *out = caller->credentials ? caller->credentials : caller->broker->service->access->own_credentials;
    return 0;
}

void access_deinit_client(struct client *client) {
    if (!client->auth)
        return;
    rights_free(client->auth->rights);
    rights_free(client->auth->shared_rights);
    free(client->auth);
}

void access_refresh_rights(struct client *client) {
    struct authorization *auth = client->auth;
    /* A client whose connection was refused has no quota, and only waits to be told so. */
    if (auth->generation == relaxed_load(&auth->access->generation) ||
        !account_is_quota(client->actor.account))
        return;
    update_rights(client);
    update_exemption(&client->actor);
    revoke_names(&client->actor, auth->rights, &auth->access->log);
    revoke_calls(&client->actor, auth->rights, &auth->access->log);
    revoke_waits(&client->actor, auth->rights,
                 &(struct job_viewer){access_is_administrator(&client->actor), access_may_send});
}

/* Records and logs a denial, whose text is in `fault`. */
static int record_denial(struct client *client, const struct refused *refused, const struct fault *fault) {
    record_refusal(&client->actor, refused, fault);
    log_rate_limited(&client->auth->access->log, "denied %s: %s", actor_title(&client->actor).text,
                     fault->text);
    return ISO_E_DENIED;
}

/* The error reads "lacks the right RIGHT for " and then `prefix` and the quoted target. It depends on the
 * rules alone, so it does not reveal whether a name exists. */
static void explain_lack(const struct client *client, enum access_right right, const char *prefix,
                         const char *target, size_t size, struct fault *fault) {
    if (client->program.spec)
        fault_format(
            fault, ISO_E_DENIED,
            "the program %s lacks the right %s for %s\"%.*s\"; the key access of its entry can grant it",
            client->program.spec->name, right_name(right), prefix, (int)size, target);
    else
        fault_format(fault, ISO_E_DENIED,
                     "uid %" PRIu32 " lacks the right %s for %s\"%.*s\"; an access rule can grant it",
                     client->actor.identity.uid, right_name(right), prefix, (int)size, target);
}

/* `target` is the name if the right is for a name, and otherwise the daemon's method. */
static int deny(struct client *client, enum access_right right, const char *target, size_t size,
                struct fault *fault) {
    bool is_for_name = right_is_for_names(right);
    if (right == RIGHT_ANY)
        fault_format(fault, ISO_E_DENIED,
                     "uid %" PRIu32 " may not %.*s: no access rule is for it or one of its groups any more",
                     client->actor.identity.uid, (int)size, target);
    else
        explain_lack(client, right, is_for_name ? "" : "the method ", target, size, fault);
    return record_denial(client, &(struct refused){.name = is_for_name ? target : NULL, .name_size = size},
                         fault);
}

static int require_right(struct client *client, enum access_right right, const char *target, size_t size,
                         struct fault *fault) {
    if (rights_allow(client->auth->rights, right, target, size))
        return 0;
    bool is_for_name = right_is_for_names(right);
    if (is_for_name &&
        (right == RIGHT_SEND || right == RIGHT_CALL ? name_check_address : name_check)(target, size, fault)) {
        record_refusal(&client->actor, &(struct refused){0}, fault);
        return fault->code;
    }
    return deny(client, right, target, size, fault);
}

/* A pattern that could never give anything is denied, so that its user does not wait in vain. */
static int require_right_for_pattern(struct client *client, enum access_right right, const char *text,
                                     size_t size, struct fault *fault) {
    char pattern[NAME_LIMIT + 1];
    if (name_check_pattern(text, size, fault)) {
        record_refusal(&client->actor, &(struct refused){0}, fault);
        return fault->code;
    }
    *(char *)mempcpy(pattern, text, size) = '\0';
    return rights_allow_some(client->auth->rights, right, pattern) ? 0
                                                                   : deny(client, right, text, size, fault);
}

/* Records and logs the denial of a send to `name`, or to the id of a port that has this name. */
static int deny_send(struct client *client, const char *name, size_t size, struct identifier method,
                     struct fault *fault) {
    if (name_check_address(name, size, fault) || (method.text && identifier_check(method, "method", fault))) {
        record_refusal(&client->actor, &(struct refused){0}, fault);
        return fault->code;
    }
    if (!method.text)
        return deny(client, RIGHT_SEND, name, size, fault);
    char prefix[IDENTIFIER_LIMIT + sizeof "the method \"\" of "];
    snprintf(prefix, sizeof prefix, "the method \"%.*s\" of ", IDENTIFIER_TEXT(method));
    explain_lack(client, RIGHT_CALL, prefix, name, size, fault);
    return record_denial(client, &(struct refused){.name = name, .name_size = size, .method = method}, fault);
}

static __attribute__((noinline)) int check_methods_of_port(struct client *client, const struct send *send,
                                                           struct fault *fault) {
    char name[NAME_LIMIT + 1];
    return port_allows_method(&client->actor, client->auth->rights, send->to.port, send->method, name)
               ? 0
               : deny_send(client, name, strlen(name), send->method, fault);
}

int access_check_restricted_send(struct client *client, const struct send *send, struct fault *fault) {
    const struct address *to = &send->to;
    access_refresh_rights(client);
    if (to->name)
        return rights_allow_method(client->auth->rights, to->name, to->name_size, send->method)
                   ? 0
                   : deny_send(client, to->name, to->name_size, send->method, fault);
    return client->auth->limits_methods ? check_methods_of_port(client, send, fault)
                                        : require_right(client, RIGHT_ANY, "send", strlen("send"), fault);
}

static bool has_grant(struct actor *isolate, enum method_need need) {
    const struct grants *grants = isolate_of(isolate)->grants;
    return grants && (grants->admin || (need == NEED_INSPECT && grants->inspect));
}

/* A runtime keeps its own record of an isolate's ports, so an isolate may not change them through methods. */
static int check_isolate(struct actor *isolate, const char *method, enum method_need need,
                         const union params *params, struct fault *fault) {
    if (need == NEED_TO_USE_RETAINED)
        return 0;
    if (need == NEED_INSPECT_OR_SEND)
        need = NEED_INSPECT;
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
    if (!client->auth)
        return 0;
    access_refresh_rights(client);
    const char *name = (const char *)params->name.bytes;
    size_t size = params->name.size;
    switch (method->need) {
    case NEED_NOTHING:
        return 0;
    case NEED_ANY_RULE:
        return require_right(client, RIGHT_ANY, verb, strlen(verb), fault);
    case NEED_SEND:
        return require_right(client, RIGHT_SEND, name, size, fault);
    case NEED_TO_CALL:
        return param_is_given(&params->name) ? require_right(client, RIGHT_CALL, name, size, fault)
                                             : require_right(client, RIGHT_ANY, verb, strlen(verb), fault);
    case NEED_TO_JOIN:
        return token_equals(&params->kind, "topic")
                   ? require_right_for_pattern(client, RIGHT_SUBSCRIBE, name, size, fault)
                   : require_right(client, RIGHT_OWN, name, size, fault);
    case NEED_TO_USE_RETAINED:
        return require_right_for_pattern(
            client, param_flag(&params->clear, false) ? RIGHT_SEND : RIGHT_SUBSCRIBE, name, size, fault);
    case NEED_TO_LEAVE:
        return name_is_pattern(name, size) || rights_allow(client->auth->rights, RIGHT_SUBSCRIBE, name, size)
                   ? 0
                   : require_right(client, RIGHT_OWN, name, size, fault);
    case NEED_INSPECT_OR_SEND:
        return access_may_inspect(caller) ? 0 : require_right(client, RIGHT_SEND, name, size, fault);
    case NEED_INSPECT:
        return require_right(client, RIGHT_INSPECT, verb, strlen(verb), fault);
    default:
        return require_right(client, RIGHT_ADMIN, verb, strlen(verb), fault);
    }
}

bool access_is_administrator(struct actor *actor) {
    if (actor_is_isolate(actor))
        return has_grant(actor, NEED_ADMIN);
    const struct authorization *auth = client_of(actor)->auth;
    return !auth || rights_allow(auth->rights, RIGHT_ADMIN, NULL, 0);
}

bool access_may_inspect(struct actor *actor) {
    if (actor_is_isolate(actor))
        return has_grant(actor, NEED_INSPECT);
    const struct authorization *auth = client_of(actor)->auth;
    return !auth || rights_allow(auth->rights, RIGHT_INSPECT, NULL, 0);
}

bool access_may_send(struct actor *actor, const char *name, size_t size) {
    const struct authorization *auth = actor_is_isolate(actor) ? NULL : client_of(actor)->auth;
    return !auth || rights_allow(auth->rights, RIGHT_SEND, name, size);
}

bool access_has_topic_right(struct actor *client, enum topic_right right, const char *name, size_t size) {
    const struct authorization *auth = client_of(client)->auth;
    return !auth ||
           rights_allow(auth->shared_rights, right == TOPIC_READ ? RIGHT_SUBSCRIBE : RIGHT_SEND, name, size);
}
