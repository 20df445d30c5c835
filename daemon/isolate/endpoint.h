/* Parses socket addresses as users write them, and matches them against grants (docs/sockets.md). */
#pragma once

#include "daemon/base/text_list.h"
#include "proto/fault.h"

enum { ANY_PORT = -1 };

struct endpoint {
    enum { ENDPOINT_PATH, ENDPOINT_IPV4, ENDPOINT_IPV6, ENDPOINT_NAME, ENDPOINT_ANY_HOST } kind;
    int port;       /* 0 with a path */
    char host[256]; /* or the path; normalised, so that equal hosts are equal strings */
};

/* Parses an address. It refuses the wildcard `*`, which is only for grants. */
int endpoint_parse(struct endpoint *out, const char *text, size_t size, struct fault *fault);

struct endpoint_text {
    char text[272];
};
struct endpoint_text endpoint_text(const struct endpoint *endpoint);

/* Turns `localhost` into 127.0.0.1. Returns false if the endpoint is still a name that has to be resolved. */
bool endpoint_make_numeric(struct endpoint *endpoint);

/* Whether any of `grants` covers the endpoint. If the endpoint is `localhost` and a grant covers only one of
 * its two addresses, the endpoint becomes that address. */
bool endpoint_fit_to_grants(struct endpoint *endpoint, const struct text_list *grants);

/* Returns ISO_E_INVALID if `address` is not valid in a `listen` or `connect` grant. */
int net_grant_check(const char *address, struct fault *fault);

/* Whether the grant `outer` covers every address that the grant `inner` covers. */
bool net_grant_is_within(const char *inner, const char *outer);
