/* The NATS subjects (docs/cluster.md). libnats does not check a subject, so a name is encoded in one. */
#pragma once

#include "daemon/cluster/envelope.h"

#define SUBJECT_ROOT "isoport."
#define SUBJECT_HELLO SUBJECT_ROOT "hello"

/* How the other kinds of subject start. */
#define SUBJECT_NODES SUBJECT_ROOT "node."
#define SUBJECT_NAMES SUBJECT_ROOT "name."
#define SUBJECT_TOPICS SUBJECT_ROOT "topic."

enum format { FORMAT_JSON, FORMAT_MSGPACK, FORMAT_COUNT };

struct subject {
    char text[32 + 3 * NAME_LIMIT];
};

struct subject subject_of_daemon(const struct origin *daemon);
struct subject subject_of_topic(enum format format, const char *name, size_t size);

static inline bool subject_starts_with(const char *subject, const char *prefix) {
    return strncmp(subject, prefix, strlen(prefix)) == 0;
}

/* The wildcard for all of a node's names. */
struct subject subject_of_names(const char *node);

struct plain_address {
    enum format format;
    size_t size;
    char name[NAME_LIMIT]; /* any bytes */
};

/* Reads what stands for that wildcard. Pure. If it fails, the format is still set. */
int subject_parse(struct plain_address *out, const char *tail, struct fault *fault);
