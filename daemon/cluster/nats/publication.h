/* A message to publish on NATS. */
#pragma once

#include "daemon/cluster/wire/subject.h"

struct publication {
    const char *subject;
    const char *error;        /* a static text for the header Isoport-Error, or NULL */
    struct reader head, body; /* the payload is `head` followed by `body` */
    enum format format;       /* of a message for plain NATS clients */
};
