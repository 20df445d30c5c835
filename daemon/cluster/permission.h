/* Reports of what NATS does not permit this daemon to do. docs/cluster.md lists what it needs. */
#pragma once

#include "proto/fault.h"

#include <stdbool.h>

/* What the daemon needs a permission for. */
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

/* A denied subscription is tried again after so many times the configuration's `timeout`. */
enum { PERMISSION_RETRY_TIMEOUTS = 10 };

struct violation {
    enum permission permission;
    char subject[128]; /* cut short if it is longer */
};

/* Reads the text of an error from the server. False if it is about anything but permissions. */
bool violation_parse(struct violation *out, const char *error);

/* Says what was denied, what fails because of that, and which permission to give the node. */
void violation_explain(const struct violation *violation, const char *server, const char *node,
                       struct fault *fault);
