/* The operations of isoport.fs that change files. */
#include "daemon/lua/io/fs.h"

#include "daemon/base/siphash.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

enum { TEMPORARY_SIZE = 64, MAX_TEMPORARIES = 1000 };

static bool write_all(int file, const struct fs_operation *operation) {
    for (size_t at = 0; at < operation->data_size;) {
        ssize_t size = write(file, operation->data + at, operation->data_size - at);
        if (size < 0)
            return false;
        at += (size_t)size;
    }
    return true;
}

int fs_append(struct fs_operation *operation, const struct resolved_path *resolved, struct fault *fault) {
    scoped_descriptor file =
        fs_open_regular(resolved, O_WRONLY | O_APPEND | O_CREAT, &(struct stat){0}, fault);
    if (file < 0)
        return file;
    return write_all(file, operation) ? 0 : fs_explain_errno(fault);
}

/* A temporary file belongs to whoever holds its flock. The name must still lead to the locked file. */
static bool try_lock(int folder, const char *name, int file) {
    struct stat held, named;
    return flock(file, LOCK_EX | LOCK_NB) == 0 && fstat(file, &held) == 0 &&
           fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) == 0 && held.st_ino == named.st_ino;
}

static void remove_if_left_behind(int folder, const char *name) {
    scoped_descriptor file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file >= 0 && try_lock(folder, name, file))
        unlinkat(folder, name, 0);
}

/* The name is derived from the target's, so the next write removes a file that a killed daemon left. */
static int create_temporary(int folder, const char *target, mode_t mode, char name[static TEMPORARY_SIZE]) {
    uint64_t hash = siphash((const uint64_t[2]){0}, target, strlen(target));
    for (unsigned number = 0; number < MAX_TEMPORARIES; number++) {
        snprintf(name, TEMPORARY_SIZE, TEMPORARY_PREFIX "%016" PRIx64 "-%u", hash, number);
        remove_if_left_behind(folder, name);
        int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        /* On a file system without locks, nobody else can lock and remove the file either. */
        if (file < 0 ? errno != EEXIST : (errno = 0, try_lock(folder, name, file) || errno == ENOLCK))
            return file;
        close_scoped(&file);
    }
    errno = EEXIST;
    return -1;
}

static bool copy_owner_and_mode(int file, const struct stat *old) {
    /* Only a privileged daemon may change a file's owner, so a failure here is ignored. */
    if (fchown(file, old->st_uid, old->st_gid) < 0)
        (void)!fchown(file, (uid_t)-1, old->st_gid);
    return fchmod(file, old->st_mode & 0777) == 0;
}

static int write_and_rename(struct fs_operation *operation, const struct resolved_path *resolved,
                            bool is_durable, struct fault *fault) {
    const char *name;
    scoped_descriptor folder = fs_path_open_parent(resolved, O_RDONLY, &name);
    if (folder < 0)
        return fs_explain_errno(fault);
    struct stat old;
    bool exists = fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    int error = exists ? fs_expect_regular(&old, fault) : errno == ENOENT ? 0 : fs_explain_errno(fault);
    if (error)
        return error;
    char temporary[TEMPORARY_SIZE];
    scoped_descriptor file = create_temporary(folder, name, exists ? 0600 : 0666, temporary);
    if (file < 0)
        return fs_explain_errno(fault);
    if (!write_all(file, operation) || (exists && !copy_owner_and_mode(file, &old)) ||
        (is_durable && fsync(file) < 0) || renameat(folder, temporary, folder, name) < 0) {
        error = fs_explain_errno(fault);
        unlinkat(folder, temporary, 0);
        return error;
    }
    return is_durable && fsync(folder) < 0 ? fs_explain_errno(fault) : 0;
}

int fs_write(struct fs_operation *operation, const struct resolved_path *resolved, struct fault *fault) {
    return write_and_rename(operation, resolved, false, fault);
}

int fs_replace(struct fs_operation *operation, const struct resolved_path *resolved, struct fault *fault) {
    return write_and_rename(operation, resolved, true, fault);
}

int fs_remove(struct fs_operation *operation, const struct resolved_path *resolved, struct fault *fault) {
    if (resolved->size == resolved->granted_size)
        return fault_set(fault, ISO_E_DENIED, "it is the granted folder itself");
    const char *name;
    scoped_descriptor folder = fs_path_open_parent(resolved, O_PATH, &name);
    int flags = fs_path_must_be_folder(operation->path) ? AT_REMOVEDIR : 0;
    if (folder < 0 ||
        (unlinkat(folder, name, flags) < 0 && (errno != EISDIR || unlinkat(folder, name, AT_REMOVEDIR) < 0)))
        return fs_explain_errno(fault);
    return 0;
}

/* It syncs the parent, because otherwise a durable fs.replace in the new folder could be lost in a crash. */
static int make_folder(const struct resolved_path *resolved, size_t size, struct fault *fault) {
    scoped_descriptor existing = fs_path_open_folder(resolved, size, O_PATH);
    if (existing >= 0 || errno != ENOENT)
        return existing >= 0 ? 0 : fs_explain_errno(fault);
    const char *slash = memrchr(resolved->path, '/', size);
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%.*s", (int)(resolved->path + size - slash - 1), slash + 1);
    scoped_descriptor parent = fs_path_open_folder(resolved, (size_t)(slash - resolved->path), O_RDONLY);
    if (parent < 0 || (mkdirat(parent, name, 0777) < 0 && errno != EEXIST) || fsync(parent) < 0)
        return fs_explain_errno(fault);
    return 0;
}

int fs_mkdir(struct fs_operation *operation, const struct resolved_path *resolved, struct fault *fault) {
    (void)operation;
    int error = 0;
    for (size_t size = resolved->granted_size; !error && size <= resolved->size; size++)
        if (size == resolved->size || resolved->path[size] == '/')
            error = make_folder(resolved, size, fault);
    return error;
}
