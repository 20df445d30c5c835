/* A path is first resolved, following symbolic links, and compared with the grants. It is then opened one
 * component at a time without following links, so a race can only make an operation fail.
 *
 * openat2 could do the second step in one call, but seccomp filters cannot read its arguments, so sandboxes
 * refuse it: systemd's RestrictSUIDSGID= makes it fail with ENOSYS. */
#include "daemon/lua/io/fs_path.h"

#include "daemon/host/path.h"
#include "daemon/host/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static int code_of_errno(int number) {
    switch (number) {
    case ENOENT:
        return ISO_E_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
    case ELOOP: /* a symbolic link has appeared since the path was resolved */
        return ISO_E_DENIED;
    case EEXIST:
        return ISO_E_EXISTS;
    case EISDIR:
    case ENOTDIR:
    case ENAMETOOLONG:
    case ENOTEMPTY:
        return ISO_E_INVALID;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return ISO_E_LIMIT;
    default:
        return ISO_E_FAILED;
    }
}

int fs_explain_errno(struct fault *fault) {
    int code = code_of_errno(errno);
    return fault_set(fault, code, "%m%s", sandbox_advise_on_files(errno).text);
}

/* Redirects `path` by the innermost moved folder that contains it. Fails if the result is too long. */
static bool follow_moves(char path[static PATH_MAX], const struct grants *grants) {
    char normal[PATH_MAX];
    snprintf(normal, sizeof normal, "%s", path);
    path_normalize(normal);
    const char *from = NULL, *to = NULL, *rest = NULL;
    for (size_t index = 0; index < grants->moved_from.count; index++) {
        const char *inside = path_under(normal, grants->moved_from.items[index]);
        if (inside && (!rest || inside > rest)) {
            from = grants->moved_from.items[index];
            to = grants->moved_to.items[index];
            rest = inside;
        }
    }
    if (!rest || strcmp(from, to) == 0)
        return true;
    return snprintf(path, PATH_MAX, "%s%s%s", to, rest, fs_path_must_be_folder(path) ? "/" : "") < PATH_MAX;
}

int fs_path_make_absolute(char path[static PATH_MAX], const char *script, const struct grants *grants,
                          const char *given, struct fault *fault) {
    bool is_relative = *given != '/';
    int folder_size = is_relative ? (int)(strrchr(script, '/') + 1 - script) : 0;
    bool fits = snprintf(path, PATH_MAX, "%.*s%.*s", folder_size, script, PATH_MAX, given) < PATH_MAX;
    if (fits && is_relative && grants && grants->moved_from.count)
        fits = follow_moves(path, grants);
    if (!fits)
        return fault_set(fault, ISO_E_INVALID, "a whole path must be under %d bytes: %.100s...", PATH_MAX,
                         path);
    return 0;
}

bool fs_path_must_be_folder(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    return !*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static bool is_under(struct resolved_path *resolved, const char *folder) {
    const char *rest = path_under(resolved->path, folder);
    if (rest)
        resolved->granted_size = (size_t)(rest - resolved->path);
    return rest;
}

/* A granted folder that is a prefix of a resolved path contains no link, so it rarely needs resolving. */
static bool is_granted(struct resolved_path *resolved, const struct grants *grants) {
    size_t outermost = SIZE_MAX;
    for (size_t index = 0; index < grants->files.count; index++)
        if (is_under(resolved, grants->files.items[index]) && resolved->granted_size < outermost)
            outermost = resolved->granted_size;
    resolved->granted_size = outermost;
    if (outermost != SIZE_MAX || grants->files_are_resolved)
        return outermost != SIZE_MAX;
    struct resolved_path folder;
    for (size_t index = 0; index < grants->files.count; index++)
        if (!path_resolve(&folder, grants->files.items[index], FOLLOW_LAST_LINK) &&
            is_under(resolved, folder.path))
            return true;
    return false;
}

int fs_path_resolve(struct resolved_path *resolved, const struct grants *grants, const char *path,
                    enum last_link last, struct fault *fault) {
    int number = path_resolve(resolved, path, last);
    if (!is_granted(resolved, grants))
        return fault_set(fault, ISO_E_DENIED, "it leads outside the folders that the isolate is granted");
    errno = number;
    return number ? fault_set(fault, ISO_E_INVALID, "%m") : 0;
}

/* Opens the folder `name` in `parent`, and closes `parent`. A link gives ELOOP. */
static int enter_folder(int parent, const char *name, int flags) {
    int folder = openat(parent, name, flags | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int number = errno;
    struct stat info;
    if (folder < 0 && number == ENOTDIR && fstatat(parent, name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
        (S_ISLNK(info.st_mode) || S_ISDIR(info.st_mode)))
        number = ELOOP; /* if it is a folder now, it was replaced while it was being opened */
    close(parent);
    errno = number;
    return folder;
}

int fs_path_open_folder(const struct resolved_path *resolved, size_t size, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s", (int)size, resolved->path);
    char *rest = size ? path + 1 : NULL;
    int folder = open("/", (rest ? O_PATH : flags) | O_DIRECTORY | O_CLOEXEC);
    while (folder >= 0 && rest) {
        const char *name = strsep(&rest, "/");
        folder = enter_folder(folder, name, rest ? O_PATH : flags);
    }
    return folder;
}

int fs_path_open_parent(const struct resolved_path *resolved, int flags, const char **name) {
    if (resolved->size == resolved->granted_size) {
        *name = ".";
        return fs_path_open_folder(resolved, resolved->size, flags);
    }
    *name = resolved->path + resolved_path_parent_size(resolved) + 1;
    return fs_path_open_folder(resolved, resolved_path_parent_size(resolved), flags);
}
