/* An interface is the list of methods that a port takes, with the types of their params (docs/services.md).
 * It never changes, so any thread that has a reference may read it. */
#pragma once

#include "daemon/actor/identifier.h"
#include "daemon/actor/value.h"

struct name_table;

enum { INTERFACE_SIZE_LIMIT = 256 << 10, INTERFACE_METHOD_LIMIT = 1024, METHOD_PARAM_LIMIT = 64 };

enum value_type {
    TYPE_BOOLEAN,
    TYPE_INTEGER,
    TYPE_NUMBER,
    TYPE_STRING,
    TYPE_BYTES,
    TYPE_ARRAY,
    TYPE_MAP,
    TYPE_PORT,
    TYPE_DESCRIPTOR,
    TYPE_ANY,
    TYPE_COUNT,
};

extern const char *const value_type_names[TYPE_COUNT];

struct interface_param {
    struct identifier name;
    enum value_type type;
};

struct interface_method {
    struct identifier name;
    struct interface_param *params; /* sorted by name */
    uint32_t param_count;
    uint64_t required; /* a bit for each param that is not optional */
    bool streams;
    _Atomic(struct method_counts *) last_counts; /* a cache (method_counts.h), and all that ever changes */
};

struct interface {
    atomic_uint references;
    /* Equal for equal interfaces, and never 0. The hash has a secret key, so nobody can make two collide. */
    uint64_t fingerprint;
    struct buffer text; /* the interface as msgpack, sorted and without empty keys; the names point into it */
    size_t cost;        /* all its memory */
    size_t method_count;
    struct interface_method methods[]; /* sorted by name */
};

/* Reads an interface from a valid message. The result has one reference. `names` supplies the hash. */
int interface_parse(const struct name_table *names, struct value value, struct interface **out,
                    struct fault *fault);

/* Both accept NULL, and are safe under any lock. */
struct interface *interface_retain(struct interface *interface);
void interface_release(struct interface *interface);

/* The interface as a message, or nil for NULL. */
static inline struct value interface_value(const struct interface *interface) {
    return interface ? value_of_buffer(&interface->text) : VALUE_NIL;
}

/* The order of methods and params. */
int identifier_compare(struct identifier one, struct identifier other);
