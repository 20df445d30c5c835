#include "daemon/disk/state_folder.h"

#include "daemon/base/siphash.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The default */

static const char *absolute_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value == '/' ? value : NULL;
}

/* Such as `run-user-1000-isoport.sock-5f3a9c1e`. The hash keeps `/a-b/s` apart from `/a/b/s`. The links in
 * the path stay unresolved, since its folders may not exist yet, and the name must never depend on that. */
static void name_after_socket(const char *socket_path, char name[static NAME_MAX + 1]) {
    char folder[PATH_MAX] = "", path[2 * PATH_MAX], plain[2 * PATH_MAX] = "", *end = plain, *rest = path;
    if (*socket_path != '/' && !getcwd(folder, sizeof folder))
        *folder = '\0';
    snprintf(path, sizeof path, "%s/%s", folder, socket_path);
    for (const char *part; (part = strsep(&rest, "/"));)
        if (*part && strcmp(part, ".") != 0)
            end = stpcpy(stpcpy(end, end == plain ? "" : "/"), part);
    uint32_t hash = (uint32_t)siphash((const uint64_t[]){0, 0}, plain, (size_t)(end - plain));
    snprintf(name, NAME_MAX + 1, "%.120s-%08" PRIx32, plain, hash);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '-';
}

void state_folder_default(const char *socket_path, char folder[static PATH_MAX]) {
    const char *unit = absolute_variable("STATE_DIRECTORY"),
               *state_home = absolute_variable("XDG_STATE_HOME"), *home = absolute_variable("HOME");
    const struct passwd *user = unit || state_home || home ? NULL : getpwuid(geteuid());
    char name[NAME_MAX + 1];
    name_after_socket(socket_path, name);
    *folder = '\0';
    if (unit) /* systemd separates several folders with colons */
        snprintf(folder, PATH_MAX, "%.*s/durable", (int)strcspn(unit, ":"), unit);
    else if (state_home)
        snprintf(folder, PATH_MAX, "%s/isoport/%s", state_home, name);
    else if (home || user)
        snprintf(folder, PATH_MAX, "%s/.local/state/isoport/%s", home ? home : user->pw_dir, name);
}

/* Creating and locking */

int state_folder_explain(const char *verb, const char *path, struct fault *fault) {
    bool is_limit =
        errno == ENOSPC || errno == EDQUOT || errno == EMFILE || errno == ENFILE || errno == ENOMEM;
    int code = is_limit ? ISO_E_LIMIT : ISO_E_FAILED;
    return fault_set(fault, code, "cannot %s %s: %m", verb, path);
}

int state_folder_sync(const char *folder, struct fault *fault) {
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int error = descriptor < 0 || fsync(descriptor) ? state_folder_explain("sync", folder, fault) : 0;
    if (descriptor >= 0)
        close(descriptor);
    return error;
}

/* Each new folder's parent is synced, or a power cut could take the folder with all that is in it. */
static int make_with_parents(const char *folder, struct fault *fault) {
    if (access(folder, F_OK) == 0)
        return 0;
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", folder);
    const char *parent = dirname(copy);
    int error = errno == ENOENT ? make_with_parents(parent, fault) : 0;
    if (!error && mkdir(folder, 0700) && errno != EEXIST)
        error = state_folder_explain("create the state folder", folder, fault);
    return error ? error : state_folder_sync(parent, fault);
}

int state_folder_check_path(const char *folder, struct fault *fault) {
    if (!*folder)
        return fault_set(
            fault, ISO_E_FAILED,
            "the daemon has no state folder, since its user has no home; give it --state FOLDER");
    if (strlen(folder) > STATE_FOLDER_LIMIT)
        return fault_set(fault, ISO_E_FAILED, "the state folder's path is longer than %d bytes: %.200s...",
                         STATE_FOLDER_LIMIT, folder);
    return 0;
}

int state_folder_lock(const char *folder, int *descriptor, struct fault *fault) {
    int error = state_folder_check_path(folder, fault);
    if (error || (error = make_with_parents(folder, fault)))
        return error;
    int opened = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened < 0)
        return state_folder_explain("open the state folder", folder, fault);
    if (flock(opened, LOCK_EX | LOCK_NB) == 0) {
        *descriptor = opened;
        return 0;
    }
    error = errno == EWOULDBLOCK
                ? fault_set(fault, ISO_E_EXISTS,
                            "another daemon is using the state folder %s; stop it, or give this one another "
                            "--state",
                            folder)
                : state_folder_explain("lock the state folder", folder, fault);
    close(opened);
    return error;
}
