#include "daemon/lua/io/fs_guard.h"

#include "daemon/host/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

/* If the state folder cannot be listed for lack of resources, the answer is the safe one. */
static bool is_hard_link_into(const char *path, const char *state) {
    struct stat file, other;
    if (lstat(path, &file) || !S_ISREG(file.st_mode) || file.st_nlink < 2)
        return false;
    DIR *folder = opendir(state);
    if (!folder)
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM;
    bool is_found = false;
    for (const struct dirent *entry; !is_found && (entry = readdir(folder));)
        is_found = fstatat(dirfd(folder), entry->d_name, &other, 0) == 0 && other.st_dev == file.st_dev &&
                   other.st_ino == file.st_ino;
    closedir(folder);
    return is_found;
}

int fs_guard_check(const struct resolved_path *resolved, const char *state, bool displaces,
                   struct fault *fault) {
    if (resolved_path_is_inside(resolved, state) || is_hard_link_into(resolved->path, state))
        return fault_set(fault, ISO_E_DENIED,
                         "it is in the daemon's state folder, which no grant reaches; use another folder");
    if (displaces && path_leads_through(state, resolved))
        return fault_set(fault, ISO_E_DENIED, "the daemon's state folder is reached through it");
    return 0;
}

void fs_guard_hidden_name(const struct resolved_path *folder, const char *state,
                          char name[static NAME_MAX + 1]) {
    struct resolved_path parent;
    *name = '\0';
    if (path_resolve(&parent, state, FOLLOW_LAST_LINK) || !parent.size)
        return;
    size_t size = resolved_path_parent_size(&parent);
    parent.path[size] = '\0';
    if (path_is_same_file(size ? parent.path : "/", folder->size ? folder->path : "/"))
        snprintf(name, NAME_MAX + 1, "%.*s", NAME_MAX, parent.path + size + 1);
}
