#include "daemon/host/sandbox.h"

#include "daemon/host/mountinfo.h"
#include "daemon/host/path.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *sandbox_files_folder(void) {
    const char *folder = getenv(FILES_FOLDER_VARIABLE);
    return folder && *folder ? folder : NULL;
}

/* systemd mounts a folder named systemd-private-* on /tmp, and BindPaths= can mount a shared folder under
 * that. So the innermost mount that holds the path decides. */
static bool is_on_private_mount(const char *path) {
    bool is_private = false;
    size_t innermost = 0;
    struct mount_entry mount;
    for (struct mountinfo reader = {0}; mountinfo_next(&reader, &mount);) {
        if (!path_under(path, mount.mount_point) || strlen(mount.mount_point) < innermost)
            continue;
        innermost = strlen(mount.mount_point);
        is_private = strstr(mount.root, "/systemd-private-") != NULL;
    }
    return is_private;
}

bool sandbox_is_private_tmp(const char *path) {
    int saved = errno;
    char normal[PATH_MAX];
    snprintf(normal, sizeof normal, "%s", path);
    path_normalize(normal);
    bool is_private = path_is_temporary(normal) && is_on_private_mount(normal);
    errno = saved;
    return is_private;
}

__attribute__((format(printf, 1, 2))) static struct advice advise(const char *format, ...) {
    int saved = errno;
    struct advice advice = {"; "};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(advice.text + 2, sizeof advice.text - 2, format, arguments);
    va_end(arguments);
    errno = saved;
    return advice;
}

struct advice sandbox_advise_on_code(const char *path, int number) {
    if (number == EACCES)
        return advise(
            "the daemon runs as uid %u: let that user read the file and enter the folders above it, "
            "or move the file to where it can, such as beside the configuration",
            geteuid());
    if (number == ENOENT && sandbox_is_private_tmp(path))
        return advise(PRIVATE_TMP_REASON ", so move the files elsewhere, such as beside the configuration");
    return (struct advice){""};
}

struct advice sandbox_advise_on_files(int number) {
    const char *files_folder = sandbox_files_folder();
    if (files_folder && number == EROFS)
        return advise("grant a folder under %.100s, or let uid %u write to this one and add its real path, "
                      "with links followed, to ReadWritePaths= with `systemctl edit isoport`",
                      files_folder, geteuid());
    if (files_folder && number == EACCES)
        return advise("the daemon runs as uid %u: give that user access, as with chown, or grant a folder "
                      "under %.100s that it owns",
                      geteuid(), files_folder);
    if (number == EACCES)
        return advise("the daemon runs as uid %u: give that user access, or grant another folder", geteuid());
    return (struct advice){""};
}

struct advice sandbox_advise_on_socket(int number) {
    if (sandbox_files_folder() && (number == EROFS || number == EACCES || number == ENOENT))
        return advise(PUBLIC_SOCKET_ADVICE ", or in a folder that uid %u may write to, which you add to "
                                           "ReadWritePaths= with `systemctl edit isoport`",
                      geteuid());
    if (number == EACCES)
        return advise("the daemon runs as uid %u: listen in a folder that this user may write to", geteuid());
    return (struct advice){""};
}

/* Why the daemon can neither enter the folder nor make it, as an errno, or 0. */
static int folder_error(const char *folder) {
    if (access(folder, X_OK) == 0)
        return 0;
    if (errno != ENOENT)
        return errno;
    char parent[PATH_MAX + sizeof "/.."];
    snprintf(parent, sizeof parent, "%s/..", folder);
    path_normalize(parent);
    return access(parent, W_OK) ? errno : 0;
}

int sandbox_refuse_private_tmp(const struct text_list *folders, struct fault *fault) {
    const char *files_folder = sandbox_files_folder();
    for (size_t index = 0; index < folders->count; index++)
        if (sandbox_is_private_tmp(folders->items[index]))
            return fault_set(fault, ISO_E_DENIED,
                             PRIVATE_TMP_REASON ", so files in %.200s would be lost at each stop; grant a "
                                                "folder %s%.100s",
                             folders->items[index], files_folder ? "under " : "elsewhere",
                             files_folder ? files_folder : "");
    return 0;
}

int sandbox_check_folders(const struct text_list *folders, struct fault *fault) {
    for (size_t index = 0; index < folders->count; index++) {
        errno = folder_error(folders->items[index]);
        if (errno == EACCES || errno == EROFS)
            return fault_set(fault, ISO_E_DENIED, "the daemon cannot use the granted folder %.200s: %m%s",
                             folders->items[index], sandbox_advise_on_files(errno).text);
    }
    return 0;
}
