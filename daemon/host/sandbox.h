/* What the daemon knows of the sandbox that the system unit puts it in, and the advice that it gives when the
 * sandbox or a file's permissions refuse something. Any thread may call these, and they keep errno. */
#pragma once

#include "daemon/base/text_list.h"
#include "proto/socket_path.h"

#include <stdbool.h>

#define FILES_FOLDER_VARIABLE "ISOPORT_STATE_FOLDER"

/* The system unit makes this folder. Every user can connect to a socket that an isolate makes in it. */
#define PUBLIC_SOCKET_FOLDER SYSTEM_SOCKET_FOLDER "/public"

#define PRIVATE_TMP_REASON "the service has a /tmp and a /var/tmp of its own (PrivateTmp=)"
#define PUBLIC_SOCKET_ADVICE "listen in " PUBLIC_SOCKET_FOLDER ", where every user can connect"
#define LOW_PORT_ADVICE                                                                                \
    "a low port needs a capability: use a port from 1024 up, or add AmbientCapabilities=CAP_NET_BIND_" \
    "SERVICE and CapabilityBoundingSet=CAP_NET_BIND_SERVICE with `systemctl edit isoport`"

enum { FIRST_UNPRIVILEGED_PORT = 1024 };

/* The *files folder*, which the unit names for the isolates' files, or NULL if there is none. Despite the
 * variable's name, it is not the state folder, which holds the queues and stores. */
const char *sandbox_files_folder(void);

/* Whether the absolute path is in a private /tmp or /var/tmp, where other programs see other files. */
bool sandbox_is_private_tmp(const char *path);

/* ISO_E_DENIED if one of the folders is in a private /tmp or /var/tmp. Writes there would succeed, but nobody
 * would find the files, and a restart would delete them. */
int sandbox_refuse_private_tmp(const struct text_list *folders, struct fault *fault);

/* ISO_E_DENIED if the daemon may not enter one of the folders, or may not make one that is missing. It can
 * block, and does not keep errno. */
int sandbox_check_folders(const struct text_list *folders, struct fault *fault);

/* The end of an error message. It is empty, or starts with "; ". */
struct advice {
    char text[320];
};

/* For the errno `number` from reading a script, a module, a configuration file or a secret at `path`. */
struct advice sandbox_advise_on_code(const char *path, int number);

/* For the errno `number` from an operation in a granted folder. */
struct advice sandbox_advise_on_files(int number);

/* For the errno `number` from making a Unix socket's file. */
struct advice sandbox_advise_on_socket(int number);
