/* A message for NATS. */
#pragma once

#include "daemon/cluster/subject.h"

struct publication {
    const char *subject;
    const char *error; /* a static text for the header Isoport-Error, or NULL */
    struct reader head, body;
    enum format format; /* of a message for plain clients */
};
