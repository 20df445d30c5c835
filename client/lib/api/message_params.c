/* Finding one param in a message that is a map. */
#include "client/lib/session/client.h"

#include <stdlib.h>

const void *iso_param_data(const iso_message *message, const char *name, size_t *size) {
    struct reader value = result_find(message, name);
    bool is_absent = !value.at || reader_take_nil(&(struct reader){value.at, value.end});
    if (size)
        *size = is_absent ? 0 : reader_left(&value);
    return is_absent ? NULL : value.at;
}

static int read_param(const iso_message *message, const char *name, struct token *token) {
    struct reader value = result_find(message, name);
    if (reader_next(&value, token) && token->type != TOKEN_NIL)
        return 0;
    return fault_set(thread_fault(), ISO_E_NOT_FOUND, "the message has no param %s", name);
}

static int fail_type(const char *name, const char *wanted) {
    return fault_set(thread_fault(), ISO_E_INVALID, "the param %s is not %s", name, wanted);
}

int iso_param_boolean(const iso_message *message, const char *name, bool *out) {
    struct token token;
    int status = read_param(message, name, &token);
    if (status || token.type != TOKEN_BOOL)
        return status ? status : fail_type(name, "a boolean");
    *out = token.boolean;
    return 0;
}

int iso_param_integer(const iso_message *message, const char *name, int64_t *out) {
    struct token token;
    int status = read_param(message, name, &token);
    if (status || !(token.type == TOKEN_NEGATIVE || (token.type == TOKEN_UINT && token.uint <= INT64_MAX)))
        return status ? status : fail_type(name, "an integer that fits in int64_t");
    *out = token.negative;
    return 0;
}

int iso_param_port(const iso_message *message, const char *name, iso_port *out) {
    struct token token;
    int status = read_param(message, name, &token);
    if (status || token.type != TOKEN_PORT)
        return status ? status : fail_type(name, "a port");
    *out = token.uint;
    return 0;
}

int iso_param_descriptor(const iso_message *message, const char *name, int *out) {
    struct token token;
    int status = read_param(message, name, &token);
    if (status)
        return status;
    int descriptor =
        token.type == TOKEN_EXT ? descriptor_of_ext(token.ext_type, token.bytes, token.size) : -1;
    if (descriptor < 0)
        return fail_type(name, "a descriptor");
    *out = descriptor;
    return 0;
}

int iso_param_number(const iso_message *message, const char *name, double *out) {
    struct token token;
    int status = read_param(message, name, &token);
    if (status || !(token.type == TOKEN_FLOAT || token.type == TOKEN_UINT || token.type == TOKEN_NEGATIVE))
        return status ? status : fail_type(name, "a number");
    *out = token.type == TOKEN_FLOAT  ? token.real
           : token.type == TOKEN_UINT ? (double)token.uint
                                      : (double)token.negative;
    return 0;
}

int iso_param_string(const iso_message *message, const char *name, char **out) {
    *out = NULL;
    struct token token;
    int status = read_param(message, name, &token);
    if (status || token.type != TOKEN_STR || memchr(token.bytes, '\0', token.size))
        return status ? status : fail_type(name, "a string without a NUL");
    *out = strndup((const char *)token.bytes, token.size);
    return *out ? 0 : fault_no_memory(thread_fault());
}
