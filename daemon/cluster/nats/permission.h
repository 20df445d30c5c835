/* Parses and explains the NATS error "Permissions Violation". docs/cluster.md lists the permissions. */
#pragma once

#include "proto/fault.h"

#include <stdbool.h>

enum permission {
    PERMISSION_SEND_HELLOS,
    PERMISSION_SEND_PACKETS,
    PERMISSION_SEND_TOPICS,
    PERMISSION_SEND_ANSWERS,
    PERMISSION_RECEIVE_HELLOS,
    PERMISSION_RECEIVE_PACKETS,
    PERMISSION_RECEIVE_PLAIN,
    PERMISSION_COUNT,
};

/* A denied subscription is tried again after this many times the configuration's `timeout`. */
enum { PERMISSION_RETRY_TIMEOUTS = 10 };

struct violation {
    enum permission permission;
    char subject[128]; /* truncated if it is longer */
};

/* Parses the text of an error from the server. Returns false if the error is not about permissions. */
bool violation_parse(struct violation *out, const char *error);

/* Says what was denied, what fails because of that, and which permission to give the node. */
void violation_explain(const struct violation *violation, const char *server, const char *node,
                       struct fault *fault);
