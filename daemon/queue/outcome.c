#include "daemon/queue/outcome.h"

#include "proto/utf8.h"

#include <inttypes.h>
#include <stdio.h>

/* Returns nil if the map has no such key. */
static struct value find_field(struct value map, const char *name) {
    struct reader reader = reader_of(map.data, map.size);
    struct token head, key;
    reader_next(&reader, &head);
    for (uint32_t pair = 0; pair < head.size && reader_next(&reader, &key); pair++) {
        const uint8_t *start = reader.at;
        if (reader_skip(&reader) && token_equals(&key, name))
            return value_of(start, (size_t)(reader.at - start));
    }
    return VALUE_NIL;
}

static struct token read_field(struct value map, const char *name) {
    struct value field = find_field(map, name);
    struct reader reader = reader_of(field.data, field.size);
    struct token token;
    reader_next(&reader, &token);
    return token;
}

void job_read_outcome(const struct request *query, struct job_outcome *out) {
    struct value map = request_value(query);
    struct token state = read_field(map, "state"), error = read_field(map, "error");
    uint64_t id = read_field(map, "id").uint;
    out->error = ISO_E_FAILED;
    out->result = VALUE_NIL;
    *out->text = '\0';
    if (token_equals(&state, "done")) {
        out->error = 0;
        out->result = find_field(map, "result");
    } else if (token_equals(&state, "cancelled")) {
        snprintf(out->text, sizeof out->text, "job %" PRIu64 " was cancelled", id);
    } else if (token_equals(&state, "failed")) {
        snprintf(out->text, sizeof out->text, "job %" PRIu64 " failed: %.*s", id, (int)error.size,
                 error.type == TOKEN_STR ? (const char *)error.bytes : "");
        utf8_repair(out->text, strlen(out->text));
    } else {
        out->error = ISO_E_TIMEOUT;
        snprintf(out->text, sizeof out->text, "job %" PRIu64 " has not ended yet", id);
    }
}
