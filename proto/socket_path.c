#include "proto/socket_path.h"

#include <string.h>
#include <sys/socket.h>

int socket_address(struct sockaddr_un *address, const char *path, struct fault *fault) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t size = strlen(path);
    if (size == 0)
        return fault_set(fault, ISO_E_INVALID, "the socket path is empty");
    if (size >= sizeof address->sun_path)
        return fault_set(
            fault, ISO_E_INVALID,
            "the socket path is too long: %zu bytes, and %zu is the most; choose one shorter than %s", size,
            sizeof address->sun_path - 1, path);
    memcpy(address->sun_path, path, size);
    return 0;
}
