#include "daemon/host/resolved_path.h"

#include "daemon/host/path.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40 }; /* the kernel's limit */

size_t resolved_path_parent_size(const struct resolved_path *resolved) {
    return resolved->size ? (size_t)(strrchr(resolved->path, '/') - resolved->path) : 0;
}

static void truncate_to(struct resolved_path *resolved, size_t size) {
    resolved->path[resolved->size = size] = '\0';
}

static bool descend(struct resolved_path *resolved, const char *name, size_t size) {
    if (size == 2 && memcmp(name, "..", 2) == 0) {
        truncate_to(resolved, resolved_path_parent_size(resolved));
    } else if (size != 1 || *name != '.') {
        if (resolved->size + 1 + size >= sizeof resolved->path)
            return false;
        resolved->path[resolved->size] = '/';
        memcpy(resolved->path + resolved->size + 1, name, size);
        truncate_to(resolved, resolved->size + 1 + size);
    }
    return true;
}

/* path_resolve, which returns EEXIST as soon as it comes to `stop`, unless that is NULL. */
static int resolve_until(struct resolved_path *resolved, const char *path, enum last_link last,
                         const char *stop) {
    char rest[PATH_MAX], target[PATH_MAX];
    truncate_to(resolved, 0);
    for (unsigned links = 0; *(path += strspn(path, "/"));) {
        size_t size = strcspn(path, "/");
        if (!descend(resolved, path, size))
            return ENAMETOOLONG;
        if (stop && strcmp(resolved->path, stop) == 0)
            return EEXIST;
        path += size;
        bool keeps_link = last == KEEP_LAST_LINK && !path[strspn(path, "/")];
        ssize_t target_size = keeps_link ? -1 : readlink(resolved->path, target, sizeof target);
        if (target_size <= 0)
            continue;
        if (++links > MAX_LINKS)
            return ELOOP;
        size_t left = strlen(path) + 1;
        if ((size_t)target_size + left > sizeof rest)
            return ENAMETOOLONG;
        memmove(rest + target_size, path, left);
        path = memcpy(rest, target, (size_t)target_size);
        truncate_to(resolved, *target == '/' ? 0 : resolved_path_parent_size(resolved));
    }
    return 0;
}

int path_resolve(struct resolved_path *resolved, const char *path, enum last_link last) {
    return resolve_until(resolved, path, last, NULL);
}

bool path_leads_through(const char *path, const struct resolved_path *step) {
    struct resolved_path resolved;
    return resolve_until(&resolved, path, FOLLOW_LAST_LINK, step->path) == EEXIST;
}

/* Shortens the path until it names something that exists. Returns false if not even the root can be seen. */
static bool climb_to_existing(struct resolved_path *resolved, struct stat *info) {
    for (; resolved->size; truncate_to(resolved, resolved_path_parent_size(resolved)))
        if (lstat(resolved->path, info) == 0)
            return true;
    return stat("/", info) == 0;
}

/* The part of the folder's path that exists is compared by its inode, and the part that does not as text. */
bool resolved_path_is_inside(const struct resolved_path *resolved, const char *folder) {
    struct resolved_path whole, prefix;
    if (!*folder || path_resolve(&whole, folder, FOLLOW_LAST_LINK))
        return false;
    if (path_under(resolved->path, whole.path))
        return true;
    struct stat existing, info;
    prefix = whole;
    if (!climb_to_existing(&prefix, &existing))
        return false;
    const char *missing = whole.path + prefix.size;
    for (prefix = *resolved; climb_to_existing(&prefix, &info);
         truncate_to(&prefix, resolved_path_parent_size(&prefix))) {
        if (info.st_dev == existing.st_dev && info.st_ino == existing.st_ino &&
            path_under(resolved->path + prefix.size, missing))
            return true;
        if (!prefix.size)
            break;
    }
    return false;
}

bool path_is_inside(const char *path, const char *folder) {
    struct resolved_path resolved;
    return !path_resolve(&resolved, path, FOLLOW_LAST_LINK) && resolved_path_is_inside(&resolved, folder);
}
