/* Resolves host names on threads of its own, since getaddrinfo blocks. The threads share nothing with the
 * broker, so nothing has to wait for a lookup that is no longer wanted, not even the daemon's exit. */
#pragma once

#include <netinet/in.h>

enum { MAX_ADDRESSES = 8 };

struct dns_result {
    int status, system_error;                     /* getaddrinfo's result, and errno with EAI_SYSTEM */
    unsigned count;                               /* at least 1 if `status` is 0 */
    struct sockaddr_in6 addresses[MAX_ADDRESSES]; /* each may hold a sockaddr_in instead */
};

/* Starts a lookup. Returns a non-blocking descriptor on which one struct dns_result will arrive, or -1 with
 * errno set. Closing the descriptor cancels the lookup. */
int resolver_start(const char *host, int port);
