/* The daemon's default socket paths, and the conversion of a path to a sockaddr_un. */
#pragma once

#include "proto/fault.h"

#include <sys/un.h>

#define SOCKET_VARIABLE "ISOPORT_SOCKET"
#define SYSTEM_SOCKET_FOLDER "/run/isoport"
#define SYSTEM_SOCKET_PATH SYSTEM_SOCKET_FOLDER "/isoport.sock"
#define USER_SOCKET_NAME "isoport.sock" /* in $XDG_RUNTIME_DIR */

/* Returns ISO_E_INVALID if the path is empty or does not fit. */
int socket_address(struct sockaddr_un *address, const char *path, struct fault *fault);
