#include "daemon/actor/name.h"

#include "daemon/actor/broker.h"

#include "daemon/base/random.h"
#include "daemon/base/siphash.h"

#include "proto/utf8.h"

#include <ctype.h>
#include <stdlib.h>

/* The lock prefers writers, so that a stream of senders cannot keep a registration out. musl has no such
 * lock. */
#ifdef __GLIBC__
#define NAMES_LOCK_INITIALIZER PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#else
#define NAMES_LOCK_INITIALIZER PTHREAD_RWLOCK_INITIALIZER
#endif

void name_table_init(struct name_table *names) {
    *names = (struct name_table){.lock = NAMES_LOCK_INITIALIZER, .key = {random_bits(), random_bits()}};
}

static void lock_table(struct name_table *names, int (*read_or_write_lock)(pthread_rwlock_t *)) {
    lock_order_check(LOCK_NAME_TABLE);
    read_or_write_lock(&names->lock);
    lock_order_add(&names->lock, LOCK_NAME_TABLE);
}

static void unlock_table(struct name_table *names) {
    lock_order_remove(&names->lock);
    pthread_rwlock_unlock(&names->lock);
}

static bool is_white_space(uint32_t code_point) {
    return code_point == ' ' || code_point == 0xa0 || code_point == 0x1680 ||
           (code_point >= 0x2000 && code_point <= 0x200a) || code_point == 0x202f || code_point == 0x205f ||
           code_point == 0x3000;
}

/* The rule that `text` breaks, or NULL. */
static const char *find_broken_rule(const char *text, size_t size, bool allows_stars) {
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
        if (code_point == '@' && allows_stars)
            return "a name or a pattern has no @, and a topic spans nodes by itself";
        if (code_point == '@')
            return "a name has no @ or *";
        if (code_point == '*' && !allows_stars)
            return "a name has no @ or *, and a pattern is only for subscribing, with the kind topic";
        all_digits &= code_point >= '0' && code_point <= '9';
    }
    return all_digits ? "a name is not all digits, which would be a port id" : NULL;
}

int name_invalid(const char *text, size_t size, const char *broken_rule, struct fault *fault) {
    return fault_set(fault, ISO_E_INVALID, "\"%.*s%s\" cannot be a name: %s", size > 64 ? 64 : (int)size,
                     text, size > 64 ? "..." : "", broken_rule);
}

int name_already_held(const struct name *name, const struct port *holder, struct fault *fault) {
    return fault_set(fault, ISO_E_EXISTS, "the name \"%s\" is held by %s", name->text,
                     actor_title(holder->owner).text);
}

int name_check(const char *text, size_t size, struct fault *fault) {
    const char *rule = find_broken_rule(text, size, false);
    return rule ? name_invalid(text, size, rule, fault) : 0;
}

int name_check_pattern(const char *text, size_t size, struct fault *fault) {
    const char *rule = find_broken_rule(text, size, true);
    return rule ? name_invalid(text, size, rule, fault) : 0;
}

bool node_name_is_valid(const char *text, size_t size) {
    for (size_t at = 0; at < size; at++)
        if (!isalnum((uint8_t)text[at]) && text[at] != '-' && text[at] != '_')
            return false;
    return size && size <= NODE_LIMIT;
}

int name_check_address(const char *text, size_t size, struct fault *fault) {
    const char *at = size && size <= NAME_LIMIT ? memchr(text, '@', size) : NULL;
    const char *rule = find_broken_rule(text, at ? (size_t)(at - text) : size, false);
    if (at && !rule && !node_name_is_valid(at + 1, (size_t)(text + size - at - 1)))
        rule = NODE_NAME_RULE;
    return rule ? name_invalid(text, size, rule, fault) : 0;
}

int name_not_found(const char *text, size_t size, struct fault *fault) {
    return fault_set(fault, ISO_E_NOT_FOUND, "no port has the name \"%.*s\"", (int)size, text);
}

uint64_t name_hash(const struct name_table *names, const char *text, size_t size) {
    return siphash(names->key, text, size);
}

struct name *name_find(struct name_table *names, const char *text, size_t size) {
    table_for_each_match (name, &names->table, name_hash(names, text, size), struct name, entry)
        if (name->size == size && memcmp(name->text, text, size) == 0)
            return name;
    return NULL;
}

struct name *name_acquire(struct name_table *names, const char *text, size_t size, struct port **port) {
    lock_table(names, pthread_rwlock_rdlock);
    struct name *name = name_find(names, text, size);
    *port = name ? relaxed_load(&name->port) : NULL;
    if (*port) {
        port_retain(*port);
        name_retain(name);
    }
    unlock_table(names);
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
    lock_table(&broker->names, pthread_rwlock_wrlock);
    table_add(&broker->names.table, &name->entry, name_hash(&broker->names, text, size));
    unlock_table(&broker->names);
    *out = name;
    return 0;
}

void name_assign(struct broker *broker, struct name *name, struct port *port) {
    assert(registry_is_held(broker));
    struct name_table *names = &broker->names;
    bool is_unused = !port && list_is_empty(&name->waiters) && !name->is_pinned;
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
    lock_table(names, pthread_rwlock_wrlock);
    relaxed_store(&name->port, port);
    if (is_unused)
        table_remove(&names->table, &name->entry);
    unlock_table(names);
    if (is_unused) {
        account_refund(&broker->account, sizeof *name + name->size);
        name_release(name);
    }
}

int name_pin(struct broker *broker, const char *text, size_t size, struct name **out, struct fault *fault) {
    assert(registry_is_held(broker));
    *out = name_find(&broker->names, text, size);
    int error = *out ? 0 : create(broker, text, size, out, fault);
    if (!error)
        (*out)->is_pinned = true;
    return error;
}

void name_unpin(struct broker *broker, struct name *name) {
    name->is_pinned = false;
    if (!relaxed_load(&name->port))
        name_assign(broker, name, NULL);
}
