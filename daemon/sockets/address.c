#include "daemon/sockets/address.h"

#include "daemon/host/sandbox.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

struct socket_address socket_address_of(const struct endpoint *numeric) {
    struct socket_address address;
    memset(&address, 0, sizeof address);
    if (numeric->kind == ENDPOINT_PATH) {
        address.path.sun_family = AF_UNIX;
        memcpy(address.path.sun_path, numeric->host, strlen(numeric->host));
        address.size = sizeof address.path;
    } else if (numeric->kind == ENDPOINT_IPV6) {
        address.ipv6.sin6_family = AF_INET6;
        address.ipv6.sin6_port = htons((uint16_t)numeric->port);
        inet_pton(AF_INET6, numeric->host, &address.ipv6.sin6_addr);
        address.size = sizeof address.ipv6;
    } else {
        address.ipv4.sin_family = AF_INET;
        address.ipv4.sin_port = htons((uint16_t)numeric->port);
        inet_pton(AF_INET, numeric->host, &address.ipv4.sin_addr);
        address.size = sizeof address.ipv4;
    }
    return address;
}

struct endpoint_text socket_address_text(const struct socket_address *address) {
    struct endpoint endpoint = {.kind = ENDPOINT_PATH};
    if (address->any.sa_family == AF_INET) {
        endpoint = (struct endpoint){.kind = ENDPOINT_IPV4, .port = ntohs(address->ipv4.sin_port)};
        inet_ntop(AF_INET, &address->ipv4.sin_addr, endpoint.host, sizeof endpoint.host);
    } else if (address->any.sa_family == AF_INET6) {
        endpoint = (struct endpoint){.kind = ENDPOINT_IPV6, .port = ntohs(address->ipv6.sin6_port)};
        inet_ntop(AF_INET6, &address->ipv6.sin6_addr, endpoint.host, sizeof endpoint.host);
    } else {
        memcpy(endpoint.host, address->path.sun_path, sizeof address->path.sun_path);
    }
    return endpoint_text(&endpoint);
}

struct socket_address socket_address_local(int descriptor) {
    struct socket_address address;
    memset(&address, 0, sizeof address);
    address.size = sizeof address.path;
    getsockname(descriptor, &address.any, &address.size);
    return address;
}

static int code_for(int number) {
    static const int codes[] = {
        [EADDRINUSE] = ISO_E_EXISTS,
        [EACCES] = ISO_E_DENIED,
        [EPERM] = ISO_E_DENIED,
        [EROFS] = ISO_E_DENIED,
        [ENOENT] = ISO_E_NOT_FOUND,
        [ECONNREFUSED] = ISO_E_UNREACHABLE,
        [EHOSTUNREACH] = ISO_E_UNREACHABLE,
        [ENETUNREACH] = ISO_E_UNREACHABLE,
        [ENETDOWN] = ISO_E_UNREACHABLE,
        [ECONNRESET] = ISO_E_CLOSED,
        [ECONNABORTED] = ISO_E_CLOSED,
        [EPIPE] = ISO_E_CLOSED,
        [ETIMEDOUT] = ISO_E_TIMEOUT,
        [EMSGSIZE] = ISO_E_TOO_LARGE,
        [EMFILE] = ISO_E_LIMIT,
        [ENFILE] = ISO_E_LIMIT,
        [ENOMEM] = ISO_E_LIMIT,
        [ENOBUFS] = ISO_E_LIMIT,
    };
    return (size_t)number < sizeof codes / sizeof *codes && codes[number] ? codes[number] : ISO_E_FAILED;
}

int socket_fail(struct fault *fault, int number, const char *doing, const char *what) {
    errno = number;
    bool is_hidden = number == ENOENT && *what == '/' && sandbox_is_private_tmp(what);
    fault_format(fault, code_for(number), "%s %s: %m%s", doing, what,
                 is_hidden ? "; " PRIVATE_TMP_REASON ", so have the server listen elsewhere, such as in /run"
                           : "");
    return code_for(number);
}

int socket_check_grant(const struct grants *grants, const char *right, struct endpoint *endpoint,
                       struct fault *fault) {
    if (grants &&
        endpoint_fit_to_grants(endpoint, strcmp(right, "listen") == 0 ? &grants->listen : &grants->connect))
        return 0;
    struct endpoint_text text = endpoint_text(endpoint);
    return fault_set(fault, ISO_E_DENIED,
                     "no grant covers %s; give --grant %s=%s, or add it to grants.%s in the configuration",
                     text.text, right, text.text, right);
}

bool is_same_file(const char *path, const struct stat *file) {
    struct stat found;
    return lstat(path, &found) == 0 && found.st_dev == file->st_dev && found.st_ino == file->st_ino;
}

bool unix_socket_is_stale(const struct sockaddr_un *address) {
    struct stat file;
    if (lstat(address->sun_path, &file) || !S_ISSOCK(file.st_mode))
        return false;
    /* The probe is a datagram socket, which a live listener rejects by type without seeing a connection. */
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    bool is_refused =
        connect(probe, (const struct sockaddr *)address, sizeof *address) && errno == ECONNREFUSED;
    close(probe);
    return is_refused;
}
