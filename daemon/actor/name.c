#include "daemon/actor/name.h"

#include "daemon/actor/broker.h"
#include "daemon/actor/cluster_hooks.h"
#include "daemon/base/random.h"
#include "daemon/base/siphash.h"
#include "daemon/dispatch/hub.h"
#include "proto/utf8.h"

#include <ctype.h>
#include <stdlib.h>

/* Senders read the names all the time, and must not keep a registration out. musl has no lock that prefers
 * writers. */
#ifdef __GLIBC__
#define NAMES_LOCK_INITIALIZER PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#else
#define NAMES_LOCK_INITIALIZER PTHREAD_RWLOCK_INITIALIZER
#endif

void names_init(struct names *names) {
    *names = (struct names){.lock = NAMES_LOCK_INITIALIZER, .key = {random_bits(), random_bits()}};
}

static bool is_white_space(uint32_t code_point) {
    return code_point == ' ' || code_point == 0xa0 || code_point == 0x1680 ||
           (code_point >= 0x2000 && code_point <= 0x200a) || code_point == 0x202f || code_point == 0x205f ||
           code_point == 0x3000;
}

/* The rule that `text` breaks, or NULL. */
static const char *broken_rule(const char *text, size_t size) {
    if (size == 0 || size > NAME_LIMIT)
        return "a name is 1 to 255 bytes long";
    bool all_digits = true;
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t code_point;
        length = utf8_decode(text + at, size - at, &code_point);
        if (!length)
            return "a name is UTF-8";
        if (is_white_space(code_point) || utf8_is_control(code_point))
            return "a name has no white space or control characters";
        if (code_point == '@' || code_point == '*')
            return "a name has no @ or *";
        all_digits &= code_point >= '0' && code_point <= '9';
    }
    return all_digits ? "a name is not all digits, which would be a port id" : NULL;
}

static int check_rule(const char *rule, const char *text, size_t size, struct fault *fault) {
    if (!rule)
        return 0;
    return fault_set(fault, ISO_E_INVALID, "\"%.*s%s\" cannot be a name: %s", size > 64 ? 64 : (int)size,
                     text, size > 64 ? "..." : "", rule);
}

int name_check(const char *text, size_t size, struct fault *fault) {
    return check_rule(broken_rule(text, size), text, size, fault);
}

bool node_name_is_valid(const char *text, size_t size) {
    for (size_t at = 0; at < size; at++)
        if (!isalnum((uint8_t)text[at]) && text[at] != '-' && text[at] != '_')
            return false;
    return size && size <= NODE_LIMIT;
}

static const char *find_at_sign(const char *text, size_t size) {
    return size && size <= NAME_LIMIT ? memchr(text, '@', size) : NULL;
}

int name_check_address(const char *text, size_t size, struct fault *fault) {
    const char *at = find_at_sign(text, size);
    const char *rule = broken_rule(text, at ? (size_t)(at - text) : size);
    if (at && !rule && !node_name_is_valid(at + 1, (size_t)(text + size - at - 1)))
        rule = NODE_NAME_RULE;
    return check_rule(rule, text, size, fault);
}

/* Leaves `out->node` empty for a name on this machine, with its node's name or without. */
static int parse_address(const struct broker *broker, const char *text, size_t size, struct remote_name *out,
                         struct fault *fault) {
    const char *at = find_at_sign(text, size);
    *out = (struct remote_name){.text = text, .size = size, .name_size = at ? (size_t)(at - text) : size};
    int error = name_check_address(text, size, fault);
    if (error || !at)
        return error;
    if (!broker->abroad)
        return check_rule("a name has no @ or *, and NAME@NODE needs \"cluster\" in the configuration", text,
                          size, fault);
    memcpy(out->node, at + 1, size - out->name_size - 1);
    if (strcmp(out->node, broker->abroad->node) == 0)
        *out->node = '\0';
    return 0;
}

bool name_is_remote(const struct broker *broker, const char *text, size_t size) {
    struct remote_name address;
    return find_at_sign(text, size) && !parse_address(broker, text, size, &address, &(struct fault){0}) &&
           *address.node;
}

int name_acquire_abroad(struct broker *broker, const char *text, size_t size, struct name **name,
                        struct port **port, struct fault *fault) {
    struct remote_name address;
    int error = parse_address(broker, text, size, &address, fault);
    if (error)
        return error;
    if (*address.node)
        return broker->abroad->find_route(broker->abroad, &address, name, port, fault);
    *name = address.name_size < size ? name_acquire(&broker->names, text, address.name_size, port) : NULL;
    return *name ? 0 : name_not_found(text, address.name_size, fault);
}

int name_not_found(const char *text, size_t size, struct fault *fault) {
    return fault_set(fault, ISO_E_NOT_FOUND, "no port has the name \"%.*s\"", (int)size, text);
}

struct name *name_find(struct names *names, const char *text, size_t size) {
    uint64_t hash = siphash(names->key, text, size);
    for (struct table_entry *entry = table_find(&names->table, hash); entry && entry->hash == hash;
         entry = entry->next) {
        struct name *name = container_of(entry, struct name, entry);
        if (name->size == size && memcmp(name->text, text, size) == 0)
            return name;
    }
    return NULL;
}

struct name *name_acquire(struct names *names, const char *text, size_t size, struct port **port) {
    pthread_rwlock_rdlock(&names->lock);
    struct name *name = name_find(names, text, size);
    *port = name ? relaxed_load(&name->port) : NULL;
    if (*port) {
        port_retain(*port);
        relaxed_add(&name->references, 1);
    }
    pthread_rwlock_unlock(&names->lock);
    return *port ? name : NULL;
}

void name_release(struct name *name) {
    if (reference_drop(&name->references))
        free(name);
}

static int create(struct broker *broker, const char *text, size_t size, struct name **out,
                  struct fault *fault) {
    if (!account_has_room(&broker->account, sizeof(struct name) + size))
        return account_refuse(&broker->account, fault);
    struct name *name = calloc(1, sizeof *name + size + 1);
    if (!name)
        return fault_no_memory(fault);
    atomic_init(&name->references, 1);
    list_init(&name->port_link);
    list_init(&name->waiters);
    name->size = (uint8_t)size;
    memcpy(name->text, text, size);
    account_charge(&broker->account, sizeof *name + size);
    pthread_rwlock_wrlock(&broker->names.lock);
    table_add(&broker->names.table, &name->entry, siphash(broker->names.key, text, size));
    pthread_rwlock_unlock(&broker->names.lock);
    *out = name;
    return 0;
}

void name_assign(struct broker *broker, struct name *name, struct port *port) {
    struct names *names = &broker->names;
    bool is_unused = !port && list_is_empty(&name->waiters) && !name->is_open;
    struct port *holder = relaxed_load(&name->port);
    if (holder) {
        names->held--;
        holder->owner->name_count--;
        quota_refund(holder->owner->account, sizeof *name + name->size);
        list_remove(&name->port_link);
    }
    if (port) {
        names->held++;
        port->owner->name_count++;
        quota_charge(port->owner->account, sizeof *name + name->size);
        list_append(&port->names, &name->port_link);
    }
    pthread_rwlock_wrlock(&names->lock);
    relaxed_store(&name->port, port);
    if (is_unused)
        table_remove(&names->table, &name->entry);
    pthread_rwlock_unlock(&names->lock);
    if (is_unused) {
        account_refund(&broker->account, sizeof *name + name->size);
        name_release(name);
    }
}

int name_open(struct broker *broker, const char *text, size_t size, struct name **out, struct fault *fault) {
    *out = name_find(&broker->names, text, size);
    int error = *out ? 0 : create(broker, text, size, out, fault);
    if (!error)
        (*out)->is_open = true;
    return error;
}

void name_close(struct broker *broker, struct name *name) {
    name->is_open = false;
    if (!relaxed_load(&name->port))
        name_assign(broker, name, NULL);
}

struct hub *name_hub(const struct name *name) {
    struct port *port = relaxed_load(&name->port);
    return port && port->is_standing && !hub_of(port->owner)->is_route ? hub_of(port->owner) : NULL;
}

void name_tell_waiters(struct name *name) {
    for (struct list *link; (link = list_pop(&name->waiters));) {
        struct request *lookup = container_of(link, struct request, link);
        lookup->awaited_name = NULL;
        request_end_with_port(lookup, relaxed_load(&name->port)->id);
    }
}

/* A provided name is absent while its isolate is stopped or has failed. */
static int check_present(struct port *holder, struct fault *fault) {
    if (!holder->is_standing)
        return 0;
    struct hub *hub = hub_of(holder->owner);
    lock_scope(&hub->actor.lock);
    return hub->refusal ? fault_set(fault, ISO_E_NOT_FOUND, "%s", hub->refusal) : 0;
}

/* Looking and starting to wait are one step under the registry, so no registration falls between them. */
static int find_or_wait(struct request *lookup, uint64_t *port_id, struct fault *fault) {
    struct broker *broker = lookup->owner->broker;
    lock_scope(&broker->registry);
    struct name *name = name_find(&broker->names, lookup->name, lookup->name_size);
    int error = name ? 0 : create(broker, lookup->name, lookup->name_size, &name, fault);
    if (error)
        return error;
    struct port *holder = relaxed_load(&name->port);
    if (holder && !check_present(holder, fault)) {
        *port_id = holder->id;
        return 0;
    }
    lookup->awaited_name = name;
    list_append(&name->waiters, &lookup->link);
    request_begin(lookup, deadline_after(clock_now(), lookup->timeout_ms));
    return 0;
}

static int look_up_here(struct actor *actor, const char *text, size_t size, int64_t wait_ms,
                        uint64_t *port_id, struct request **wait, struct fault *fault) {
    struct port *port;
    struct name *name = name_acquire(&actor->broker->names, text, size, &port);
    int error;
    if (name) {
        error = check_present(port, fault);
        *port_id = error ? 0 : port->id;
        port_release(port);
        name_release(name);
    } else if (!(error = name_check(text, size, fault))) {
        error = name_not_found(text, size, fault);
    }
    if (error != ISO_E_NOT_FOUND || wait_ms == 0)
        return error;
    struct request *lookup = NULL;
    error = request_new(actor, REQUEST_LOOKUP, text, size, &lookup, fault);
    if (error)
        return error;
    lookup->timeout_ms = wait_ms;
    error = find_or_wait(lookup, port_id, fault);
    if (error || *port_id)
        request_finish(lookup);
    else
        *wait = lookup;
    return error;
}

int name_lookup(struct actor *actor, const char *text, size_t size, int64_t wait_ms, uint64_t *port_id,
                struct request **wait, struct fault *fault) {
    *port_id = 0;
    *wait = NULL;
    struct remote_name address = {.name_size = size};
    int error = find_at_sign(text, size) ? parse_address(actor->broker, text, size, &address, fault) : 0;
    if (error)
        return error;
    if (!*address.node)
        return look_up_here(actor, text, address.name_size, wait_ms, port_id, wait, fault);
    struct request *lookup = NULL;
    if ((error = request_new(actor, REQUEST_LOOKUP, text, size, &lookup, fault)))
        return error;
    lookup->timeout_ms = wait_ms;
    if ((error = actor->broker->abroad->look_up(actor->broker->abroad, &address, lookup, fault)))
        request_finish(lookup);
    else
        *wait = lookup;
    return error;
}

void name_stop_waiting(struct request *lookup) {
    struct broker *broker = lookup->owner->broker;
    lock_scope(&broker->registry);
    list_remove(&lookup->link);
    if (lookup->awaited_name && !relaxed_load(&lookup->awaited_name->port))
        name_assign(broker, lookup->awaited_name, NULL);
}
