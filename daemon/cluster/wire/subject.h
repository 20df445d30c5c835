/* The NATS subjects that a daemon uses (docs/cluster.md). libnats does not check subjects, so any byte of a
 * name that has a meaning to NATS is escaped as %XX. */
#pragma once

#include "daemon/cluster/wire/codec.h"

#define SUBJECT_ROOT "isoport."
#define SUBJECT_HELLO SUBJECT_ROOT "hello"
#define SUBJECT_NODES SUBJECT_ROOT "node."   /* the prefix for packets */
#define SUBJECT_NAMES SUBJECT_ROOT "name."   /* the prefix for posts and calls from plain NATS clients */
#define SUBJECT_TOPICS SUBJECT_ROOT "topic." /* the prefix for topic messages to plain NATS clients */

enum format { FORMAT_JSON, FORMAT_MSGPACK, FORMAT_COUNT };

struct nats_subject {
    char text[32 + 3 * NAME_LIMIT];
};

struct nats_subject subject_of_daemon(const struct daemon_id *daemon);
struct nats_subject subject_of_topic(enum format format, const char *name, size_t size);
struct nats_subject subject_of_names(const char *node); /* ends in a wildcard, which matches FORMAT.NAME */

static inline bool subject_starts_with(const char *subject, const char *prefix) {
    return strncmp(subject, prefix, strlen(prefix)) == 0;
}

struct plain_address {
    enum format format;
    size_t size;
    char name[NAME_LIMIT]; /* any bytes */
};

/* Parses the FORMAT.NAME at the end of a subject. It sets out->format even if it fails. */
int subject_parse(struct plain_address *out, const char *tail, struct fault *fault);
