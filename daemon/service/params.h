/* Reads the params of methods and the options of sends, in place and without allocating. A key has one type
 * wherever it appears, so a method only lists the keys that it takes, and gets values that are checked. */
#pragma once

#include "daemon/actor/value.h"
#include "proto/fault.h"

#define PARAMS(X)                        \
    X(timeout_ms, PARAM_TIMEOUT)         \
    X(method, PARAM_TEXT)                \
    X(stream, PARAM_FLAG)                \
    X(bounce, PARAM_PORT)                \
    X(optional, PARAM_FLAG)              \
    X(publish, PARAM_FLAG)               \
    X(retain, PARAM_FLAG)                \
    X(attempts, PARAM_MESSAGE)           \
    X(backoff_ms, PARAM_NUMBER)          \
    X(after, PARAM_BYTES)                \
    X(call, PARAM_NUMBER)                \
    X(capability, PARAM_CAPABILITY)      \
    X(capture, PARAM_MESSAGE)            \
    X(clear, PARAM_FLAG)                 \
    X(concurrency, PARAM_NUMBER)         \
    X(console, PARAM_PORT)               \
    X(cursor, PARAM_NUMBER)              \
    X(default_concurrency, PARAM_NUMBER) \
    X(delay_ms, PARAM_NUMBER)            \
    X(descriptors, PARAM_FLAG)           \
    X(descendants, PARAM_FLAG)           \
    X(errors_are_fatal, PARAM_FLAG)      \
    X(fatal, PARAM_FLAG)                 \
    X(filter, PARAM_MESSAGE)             \
    X(force, PARAM_FLAG)                 \
    X(grants, PARAM_MESSAGE)             \
    X(id, PARAM_NUMBER)                  \
    X(interface, PARAM_MESSAGE)          \
    X(isolate, PARAM_PORT)               \
    X(keep_ms, PARAM_NUMBER)             \
    X(key, PARAM_TEXT)                   \
    X(kind, PARAM_TEXT)                  \
    X(label, PARAM_TEXT)                 \
    X(limit, PARAM_NUMBER)               \
    X(linked, PARAM_FLAG)                \
    X(listener, PARAM_PORT)              \
    X(max_size, PARAM_NUMBER)            \
    X(memory, PARAM_NUMBER)              \
    X(message, PARAM_MESSAGE)            \
    X(name, PARAM_TEXT)                  \
    X(on, PARAM_FLAG)                    \
    X(on_error, PARAM_PORT)              \
    X(on_exit, PARAM_PORT)               \
    X(ordered, PARAM_FLAG)               \
    X(path, PARAM_BYTES)                 \
    X(paused, PARAM_FLAG)                \
    X(port, PARAM_PORT)                  \
    X(priority, PARAM_TEXT)              \
    X(report_misses, PARAM_FLAG)         \
    X(reports, PARAM_FLAG)               \
    X(response, PARAM_MESSAGE)           \
    X(sort, PARAM_TEXT)                  \
    X(source, PARAM_BYTES)               \
    X(stop_at_refusal, PARAM_FLAG)       \
    X(token, PARAM_CAPABILITY)           \
    X(version, PARAM_NUMBER)             \
    X(wait, PARAM_FLAG)                  \
    X(wait_ms, PARAM_TIMEOUT)

enum {
#define PARAM_INDEX(key, type) PARAM_INDEX_##key,
    PARAMS(PARAM_INDEX)
#undef PARAM_INDEX
        PARAM_COUNT
};

/* A set of keys: PARAM(name) | PARAM(port). */
#define PARAM(key) (UINT64_C(1) << PARAM_INDEX_##key)

/* The tokens point into the request. An absent param is a zeroed token, which reads as nil, 0 and false. */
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

/* Reads one map, or nil for no params. `noun` is what errors call a key: "param" or "option". */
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

/* Copies a text or a path to a C string of `room` bytes at most. An absent param gives an empty string. */
int param_copy(const struct token *param, const char *key, char *text, size_t room, struct fault *fault);

/* The arguments for "%.*s" that show the start of a text in an error. */
#define TOKEN_EXCERPT(token) (int)((token)->size < 64 ? (token)->size : 64), (const char *)(token)->bytes
