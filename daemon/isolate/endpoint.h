/* A socket's address as users write it, and what the addresses in a grant cover (docs/sockets.md). */
#pragma once

#include "daemon/base/text_list.h"
#include "proto/fault.h"

enum { ANY_PORT = -1 };

struct endpoint {
    enum { ENDPOINT_PATH, ENDPOINT_IPV4, ENDPOINT_IPV6, ENDPOINT_NAME, ENDPOINT_ANY_HOST } kind;
    int port;       /* 0 with a path */
    char host[256]; /* or the path; in one spelling, so that equal hosts are equal texts */
};

/* Takes no wildcard. */
int endpoint_parse(struct endpoint *out, const char *text, size_t size, struct fault *fault);

struct endpoint_text {
    char text[272];
};
struct endpoint_text endpoint_text(const struct endpoint *endpoint);

/* Makes `localhost` into 127.0.0.1, and returns whether the endpoint now needs no resolving. */
bool endpoint_make_numeric(struct endpoint *endpoint);

/* Whether one of `grants` covers it. Where that is so for only one of the addresses of `localhost`, the
 * endpoint becomes that one. */
bool endpoint_fit_to_grants(struct endpoint *endpoint, const struct text_list *grants);

/* ISO_E_INVALID if this cannot stand in a `listen` or `connect` grant. */
int net_grant_check(const char *address, struct fault *fault);

/* Whether the grant `outer` covers all that the grant `inner` does. */
bool net_grant_is_within(const char *inner, const char *outer);
