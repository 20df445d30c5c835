/* Resolves host names on threads of its own, since the system's resolver blocks. They share nothing with the
 * broker, so nothing waits for a lookup that is no longer wanted, not even the daemon's exit. */
#pragma once

#include <netinet/in.h>

enum { MOST_ADDRESSES = 8 };

struct resolution {
    int status, system_error;                      /* getaddrinfo's result, and errno with EAI_SYSTEM */
    unsigned count;                                /* at least 1 if `status` is 0 */
    struct sockaddr_in6 addresses[MOST_ADDRESSES]; /* or IPv4 ones, in the same room */
};

/* Gives a non-blocking descriptor on which one struct resolution will arrive, or -1 with errno set.
 * Closing it withdraws the question. */
int resolver_ask(const char *host, int port);
