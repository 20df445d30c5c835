/* The params of methods and the options of sends. A key has one type wherever it appears, so each method
 * only says which keys it takes, and its code reads values that are already checked. */
#pragma once

#include "daemon/actor/value.h"
#include "proto/fault.h"

#define PARAMS(X)                   \
    X(timeout_ms, PARAM_TIMEOUT)    \
    X(bounce, PARAM_PORT)           \
    X(optional, PARAM_FLAG)         \
    X(capability, PARAM_CAPABILITY) \
    X(concurrency, PARAM_NUMBER)    \
    X(console, PARAM_PORT)          \
    X(cursor, PARAM_NUMBER)         \
    X(errors_are_fatal, PARAM_FLAG) \
    X(fatal, PARAM_FLAG)            \
    X(filter, PARAM_MESSAGE)        \
    X(grants, PARAM_MESSAGE)        \
    X(id, PARAM_NUMBER)             \
    X(isolate, PARAM_PORT)          \
    X(kind, PARAM_TEXT)             \
    X(label, PARAM_TEXT)            \
    X(limit, PARAM_NUMBER)          \
    X(linked, PARAM_FLAG)           \
    X(listener, PARAM_PORT)         \
    X(memory, PARAM_NUMBER)         \
    X(message, PARAM_MESSAGE)       \
    X(name, PARAM_TEXT)             \
    X(on, PARAM_FLAG)               \
    X(on_error, PARAM_PORT)         \
    X(on_exit, PARAM_PORT)          \
    X(path, PARAM_BYTES)            \
    X(paused, PARAM_FLAG)           \
    X(port, PARAM_PORT)             \
    X(priority, PARAM_TEXT)         \
    X(response, PARAM_MESSAGE)      \
    X(sort, PARAM_TEXT)             \
    X(source, PARAM_BYTES)          \
    X(token, PARAM_CAPABILITY)      \
    X(version, PARAM_NUMBER)        \
    X(wait, PARAM_FLAG)             \
    X(wait_ms, PARAM_TIMEOUT)

enum {
#define PARAM_INDEX(key, type) PARAM_INDEX_##key,
    PARAMS(PARAM_INDEX)
#undef PARAM_INDEX
        PARAM_COUNT
};

/* A set of keys: PARAM(name) | PARAM(port). */
#define PARAM(key) (UINT64_C(1) << PARAM_INDEX_##key)

/* Views into the frame. What is absent is a zeroed token: nil, 0 and false at once. */
union params {
    struct {
#define PARAM_FIELD(key, type) struct token key;
        PARAMS(PARAM_FIELD)
#undef PARAM_FIELD
    };
    struct token all[PARAM_COUNT];
};

struct signature {
    const char *name; /* of the method, for errors */
    uint64_t required, optional;
};

/* Reads one map, or nil for none. `noun` is "param" or "option". */
int params_read(struct reader *reader, const struct signature *signature, const char *noun,
                union params *params, struct fault *fault);

static inline bool param_is_given(const struct token *param) {
    return param->type != TOKEN_NIL;
}

static inline bool param_flag(const struct token *param, bool fallback) {
    return param_is_given(param) ? param->boolean : fallback;
}

static inline int64_t param_timeout(const struct token *param, int64_t fallback) {
    return param_is_given(param) ? param->negative : fallback;
}

static inline struct value param_message(const struct token *param) {
    return param_is_given(param) ? (struct value){param->bytes, param->size, 0} : VALUE_NIL;
}

/* A text or a path as a C string in `room` bytes; an absent one is empty. */
int param_copy(const struct token *param, const char *key, char *text, size_t room, struct fault *fault);

/* For an error's format: as much of a text as is worth showing. */
#define TOKEN_EXCERPT(token) (int)((token)->size < 64 ? (token)->size : 64), (const char *)(token)->bytes
