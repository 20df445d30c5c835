#include "daemon/cluster/wire/subject.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const formats[FORMAT_COUNT] = {"json.", "msgpack."};

struct nats_subject subject_of_daemon(const struct daemon_id *daemon) {
    struct nats_subject subject;
    snprintf(subject.text, sizeof subject.text, SUBJECT_NODES "%s.%" PRIu64, daemon->node,
             daemon->incarnation);
    return subject;
}

struct nats_subject subject_of_names(const char *node) {
    struct nats_subject subject;
    snprintf(subject.text, sizeof subject.text, SUBJECT_NAMES "%s.>", node);
    return subject;
}

struct nats_subject subject_of_topic(enum format format, const char *name, size_t size) {
    struct nats_subject subject;
    char *at = stpcpy(stpcpy(subject.text, SUBJECT_TOPICS), formats[format]);
    for (size_t index = 0; index < size; index++) {
        uint8_t byte = (uint8_t)name[index];
        bool leaves_empty_token = byte == '.' && (at[-1] == '.' || index == size - 1);
        if (byte <= ' ' || byte > '~' || byte == '%' || byte == '>' || leaves_empty_token)
            at += snprintf(at, sizeof "%00", "%%%02X", byte);
        else
            *at++ = (char)byte;
    }
    *at = '\0';
    return subject;
}

int subject_parse(struct plain_address *out, const char *tail, struct fault *fault) {
    bool is_msgpack = strncmp(tail, formats[FORMAT_MSGPACK], strlen(formats[FORMAT_MSGPACK])) == 0;
    out->format = is_msgpack ? FORMAT_MSGPACK : FORMAT_JSON;
    size_t format_size = strlen(formats[out->format]);
    if (strncmp(tail, formats[out->format], format_size) != 0)
        return fault_set(fault, ISO_E_INVALID,
                         "the subject must be " SUBJECT_ROOT "name.NODE.json.NAME, or have msgpack for json");
    const char *at = tail + format_size;
    for (out->size = 0; *at && out->size < NAME_LIMIT; out->size++) {
        bool is_escape = at[0] == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]);
        out->name[out->size] = (char)(is_escape ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : *at);
        at += is_escape ? 3 : 1;
    }
    return *at ? fault_set(fault, ISO_E_INVALID, "the subject's name is longer than %d bytes", NAME_LIMIT)
               : 0;
}
