/* The service is every operation of the daemon other than a send, such as `open`, `spawn` or `status`. Each
 * is a *method* (daemon/service/methods/methods.h). A method runs on its caller's runner, which may be the
 * event loop, so it never waits: it gives either its value, or a request that ends with the value. */
#pragma once

#include "daemon/service/launcher.h"
#include "daemon/service/params.h"
#include "proto/writer.h"

struct service {
    struct broker *broker;
    const char *socket_path;
    const struct launcher *const *launchers; /* ends with the one that has no suffix */
    struct access *access;
    struct settings *settings;
    struct supervisor *supervisor;
    struct saver *saver;
    struct cluster_ops *cluster; /* NULL if there is no cluster */
    struct listener *listener;
    /* Recreates the socket file if it was deleted. Any thread may call it. NULL until the daemon listens. */
    void (*restore_socket)(struct listener *listener);
};

/* One call of a method. */
struct invocation {
    const struct service *service;
    struct actor *caller;
    union params params;
    struct buffer *out;      /* receives the value as msgpack; writing nothing means nil */
    struct request *pending; /* the method sets this instead, if the value comes later */
    struct fault *fault;
};

/* What a client needs in order to call a method. An isolate can call only the first four kinds, and needs
 * the grant `admin` or `inspect` for the first three. */
enum method_need {
    NEED_ADMIN,
    NEED_INSPECT,
    NEED_INSPECT_OR_SEND, /* `send` is for the param `name`, and the method then shows less */
    NEED_TO_USE_RETAINED, /* `subscribe`, or to `clear` `send`, for some name that the param `name` matches */
    NEED_NOTHING,         /* it only releases things, which even a client without rules may do */
    NEED_ANY_RULE,        /* some access rule matches the client */
    NEED_SEND,            /* the right `send` for the param `name` */
    NEED_TO_CALL,         /* `send` or `call` for the param `name`, or without that param, any rule */
    NEED_TO_JOIN,         /* `subscribe` for that name if the param `kind` is "topic", and otherwise `own` */
    NEED_TO_LEAVE,        /* either of those two rights */
};

struct method {
    struct signature signature;
    int (*invoke)(struct invocation *invocation);
    enum method_need need;
};
