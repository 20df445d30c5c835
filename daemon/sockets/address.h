/* Converts between the system's socket addresses and errors, and the daemon's endpoints and faults. */
#pragma once

#include "daemon/isolate/endpoint.h"
#include "daemon/isolate/grants.h"

#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/un.h>

struct socket_address {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un path;
    };
    socklen_t size; /* 0 if there is no address */
};

/* The endpoint must be a path or an IP address. */
struct socket_address socket_address_of(const struct endpoint *numeric);
struct socket_address socket_address_local(int descriptor);
struct endpoint_text socket_address_text(const struct socket_address *address);

/* Sets the fault to "`doing` `what`: the reason", and returns the error code for the errno `number`. */
int socket_fail(struct fault *fault, int number, const char *doing, const char *what);

/* Checks the grant `right`, which is "listen" or "connect". `grants` may be NULL. It may change the endpoint,
 * as endpoint_fit_to_grants does. */
int socket_check_grant(const struct grants *grants, const char *right, struct endpoint *endpoint,
                       struct fault *fault);

/* Whether `path` still names the file that `file` describes. */
bool is_same_file(const char *path, const struct stat *file);

/* Whether the path is a socket file that no process has open, such as a killed daemon leaves behind. */
bool unix_socket_is_stale(const struct sockaddr_un *address);
