#include "daemon/disk/state_folder.h"

#include "daemon/base/siphash.h"

#include <dirent.h>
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

/* Errors */

int state_folder_explain(const char *verb, const char *path, struct fault *fault) {
    static const struct {
        int number, code;
        const char *text;
    } causes[] = {
        {ENOSPC, ISO_E_LIMIT, "the disk is full; free some space"},
        {EDQUOT, ISO_E_LIMIT, "the disk quota of the daemon's user is used up; free some space"},
        {EFBIG, ISO_E_LIMIT, "it has reached the limit on a file's size; raise `ulimit -f` or LimitFSIZE="},
        {EMFILE, ISO_E_LIMIT, "the daemon is at its limit on open files; end some clients, or raise it"},
        {ENFILE, ISO_E_LIMIT, "the system is at its limit on open files"},
        {ENOMEM, ISO_E_LIMIT, "out of memory"},
        {EROFS, ISO_E_FAILED,
         "the file system is read-only; make it writable, or give the daemon another --state"},
        {EACCES, ISO_E_FAILED,
         "permission denied; let the daemon's user write there, or give it another --state"},
        {EIO, ISO_E_FAILED, "Input/output error; check the disk and the kernel's log"},
    };
    for (size_t index = 0; index < sizeof causes / sizeof *causes; index++) {
        int code = causes[index].code;
        if (causes[index].number == errno)
            return fault_set(fault, code, "cannot %s %s: %s", verb, path, causes[index].text);
    }
    return fault_set(fault, ISO_E_FAILED, "cannot %s %s: %m", verb, path);
}

static int check_owner(const char *path, const struct stat *status, struct fault *fault) {
    if (status->st_uid == geteuid())
        return 0;
    return fault_set(
        fault, ISO_E_FAILED,
        "%s belongs to uid %u, but the daemon runs as uid %u; change its owner, or give the daemon "
        "another --state",
        path, (unsigned)status->st_uid, (unsigned)geteuid());
}

/* Creating and locking */

/* A folder that may be entered but not read cannot be synced, and some file systems sync no folders. */
static int sync_folder(const char *folder, struct fault *fault) {
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool has_failed = descriptor < 0 ? errno != EACCES : fsync(descriptor) && errno != EINVAL;
    int error = has_failed ? state_folder_explain("sync", folder, fault) : 0;
    if (descriptor >= 0)
        close(descriptor);
    return error;
}

/* Each new folder's parent is synced, or a power cut could take the folder with all that is in it. If that
 * fails the folder is removed, so that the next try syncs again. */
static int make_with_parents(const char *folder, struct fault *fault) {
    if (access(folder, F_OK) == 0)
        return 0;
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", folder);
    const char *parent = dirname(copy);
    int error = errno == ENOENT ? make_with_parents(parent, fault) : 0;
    if (error)
        return error;
    bool is_made = mkdir(folder, 0700) == 0;
    if (!is_made && errno != EEXIST)
        return state_folder_explain("create the state folder", folder, fault);
    if ((error = sync_folder(parent, fault)) && is_made)
        rmdir(folder);
    return error;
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

static bool is_open_as(const char *folder, int descriptor) {
    struct stat named, opened;
    return stat(folder, &named) == 0 && fstat(descriptor, &opened) == 0 && named.st_ino == opened.st_ino &&
           named.st_dev == opened.st_dev;
}

int state_folder_lock(const char *folder, int *descriptor, struct fault *fault) {
    if (*descriptor >= 0 && is_open_as(folder, *descriptor))
        return 0;
    int opened = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened < 0)
        return state_folder_explain("open the state folder", folder, fault);
    if (flock(opened, LOCK_EX | LOCK_NB) == 0) {
        if (*descriptor >= 0)
            close(*descriptor);
        *descriptor = opened;
        return 0;
    }
    int error =
        errno == EWOULDBLOCK
            ? fault_set(fault, ISO_E_EXISTS,
                        "another daemon is using the state folder %s; stop it, or give this one another "
                        "--state",
                        folder)
            : state_folder_explain("lock the state folder", folder, fault);
    close(opened);
    return error;
}

/* Privacy */

static int is_foreign(const struct dirent *entry) {
    const char *name = entry->d_name;
    return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
           strncmp(name, DATABASE_FILE, strlen(DATABASE_FILE)) != 0;
}

/* A folder that holds other things too, such as a home folder, keeps its mode. The files are private anyway,
 * but whoever can write to the folder could replace them. */
static int make_private(const char *folder, int descriptor, mode_t mode, struct fault *fault) {
    struct dirent **entries;
    int foreign = scandir(folder, &entries, is_foreign, NULL);
    if (foreign < 0)
        return state_folder_explain("list the state folder", folder, fault);
    for (int index = 0; index < foreign; index++)
        free(entries[index]);
    free(entries);
    if (!foreign && fchmod(descriptor, mode & S_IRWXU))
        return state_folder_explain("change the mode of the state folder", folder, fault);
    if (foreign && mode & (S_IWGRP | S_IWOTH))
        return fault_set(
            fault, ISO_E_FAILED,
            "other users can write to the state folder %s; change its mode, or give the daemon a "
            "folder of its own with --state",
            folder);
    return 0;
}

int state_folder_prepare(const char *folder, int *descriptor, struct fault *fault) {
    struct stat status;
    int error = state_folder_check_path(folder, fault);
    if (error || (error = make_with_parents(folder, fault)) ||
        (error = state_folder_lock(folder, descriptor, fault)))
        return error;
    if (fstat(*descriptor, &status) || access(folder, W_OK))
        return state_folder_explain("write to the state folder", folder, fault);
    if ((error = check_owner(folder, &status, fault)))
        return error;
    return status.st_mode & (S_IRWXG | S_IRWXO) ? make_private(folder, *descriptor, status.st_mode, fault)
                                                : 0;
}

static int check_file(const char *path, int file, struct fault *fault) {
    struct stat status;
    if (fstat(file, &status))
        return state_folder_explain("open", path, fault);
    if (!S_ISREG(status.st_mode))
        return fault_set(fault, ISO_E_FAILED, "%s is not a plain file; move it away", path);
    int error = check_owner(path, &status, fault);
    if (!error && (status.st_mode & 0777) != 0600 && fchmod(file, 0600))
        error = state_folder_explain("change the mode of", path, fault);
    return error;
}

int state_folder_open_file(const char *path, int flags, int *descriptor, struct fault *fault) {
    int file = open(path, flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (file < 0 && errno == ELOOP)
        return fault_set(fault, ISO_E_FAILED, "%s is a symbolic link; link the whole state folder instead",
                         path);
    if (file < 0)
        return state_folder_explain(flags & O_CREAT ? "create" : "open", path, fault);
    int error = check_file(path, file, fault);
    if (error)
        close(file);
    else
        *descriptor = file;
    return error;
}
