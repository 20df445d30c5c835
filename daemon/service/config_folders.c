#include "daemon/service/config_folders.h"

#include "daemon/core/log.h"
#include "daemon/core/path.h"
#include "daemon/core/sandbox.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

/* A normalized copy of `folder`/`rest`, which the configuration owns. NULL after an error. */
static char *join(struct config_loader *loader, const char *folder, const char *rest) {
    size_t size = strlen(folder) + strlen(rest) + sizeof "/";
    char *path = config_allocate(loader, size);
    if (path) {
        snprintf(path, size, "%s/%s", folder, rest);
        path_normalize(path);
    }
    return path;
}

static char *copy_folder_of(struct config_loader *loader, const char *file) {
    return join(loader, file, "..");
}

static bool has_entries(const char *path) {
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    size_t count = 0;
    while (count <= 2 && readdir(folder))
        count++;
    closedir(folder);
    return count > 2; /* . and .. */
}

static bool are_the_same_file(const char *left, const char *right) {
    struct stat a, b;
    return stat(left, &a) == 0 && stat(right, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static void record_move(struct grants *grants, char *from, char *to) {
    grants->moved_from.items[grants->moved_from.count++] = from;
    grants->moved_to.items[grants->moved_to.count++] = to;
}

/* Moves the relative folder `*folder`, which `item` gives, unless it is outside the configuration's folder.
 */
static void move_folder(const struct node *item, const char *script, char **folder, struct grants *grants) {
    struct config_loader *loader = item->loader;
    char *written = join(loader, *folder, "");
    char *config_folder = copy_folder_of(loader, loader->main_path);
    char *script_folder = copy_folder_of(loader, script);
    const char *rest = loader->error ? NULL : path_under(written, config_folder);
    if (!rest)
        return;
    /* An entry keeps its files when it is moved between the main file and conf.d. */
    const char *rest_of_drop_in = path_under(rest, "/conf.d");
    if (rest_of_drop_in)
        rest = rest_of_drop_in;
    char *moved = join(loader, sandbox_state_folder(), rest);
    /* A script that is not beside the configuration knows the folder by the same relative name. */
    char *from_script = join(loader, script_folder, rest);
    if (loader->error)
        return;
    if (strlen(moved) >= PATH_MAX) {
        node_fail(item, "a path must be under %d bytes", PATH_MAX);
        return;
    }
    *folder = moved;
    record_move(grants, written, moved);
    record_move(grants, from_script, moved);
    if (has_entries(written) && !are_the_same_file(written, moved))
        node_warn(item,
                  "this folder is %.150s, so the isolate does not see the files in %.150s; move them, or "
                  "grant their folder by its absolute path",
                  moved, written);
}

void config_read_folders(const struct node *node, const char *script, struct grants *grants) {
    node_read_list(node, node_copy_path, &grants->files);
    const char *state = sandbox_state_folder();
    if (!state || !node_is_given(node) || !grants->files.count)
        return;
    if (*state != '/') {
        node_fail(node, "$" STATE_FOLDER_VARIABLE " must be an absolute path, not \"%.100s\"", state);
        return;
    }
    size_t size = 2 * grants->files.count * sizeof(char *);
    grants->moved_from.items = config_allocate(node->loader, size);
    grants->moved_to.items = config_allocate(node->loader, size);
    for (struct node item = node_first(node, cJSON_Array); node_is_given(&item); node_advance(&item))
        if (*item.value->valuestring != '/')
            move_folder(&item, script, &grants->files.items[item.index], grants);
}

/* As mkdir -p. Returns 0 or an errno. */
static int make_folders(const char *folder) {
    char path[PATH_MAX];
    for (size_t size = 1, whole = strlen(folder); size <= whole; size++) {
        if (size < whole && folder[size] != '/')
            continue;
        snprintf(path, sizeof path, "%.*s", (int)size, folder);
        if (mkdir(path, 0777) < 0 && errno != EEXIST)
            return errno;
    }
    return 0;
}

void config_make_moved_folders(const struct config *config) {
    for (size_t index = 0; index < config->isolate_count; index++) {
        const struct config_isolate *entry = &config->isolates[index];
        /* record_move lists each folder twice. */
        for (size_t move = 0; entry->grants && move < entry->grants->moved_to.count; move += 2) {
            const char *folder = entry->grants->moved_to.items[move];
            errno = make_folders(folder);
            if (errno)
                log_warning("%s: isolates.%s: cannot make its folder %s: %m", entry->origin, entry->name,
                            folder);
        }
    }
}
