#include "daemon/service/config/folders.h"

#include "daemon/base/log.h"
#include "daemon/host/path.h"
#include "daemon/host/sandbox.h"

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

static void record_move(struct grants *grants, char *from, char *to) {
    grants->moved_from.items[grants->moved_from.count++] = from;
    grants->moved_to.items[grants->moved_to.count++] = to;
}

/* Moves the relative folder `*folder`, which `item` gives, unless it is outside the configuration's folder.
 */
static void move_folder(const struct node *item, char **folder, struct grants *grants) {
    struct config_loader *loader = item->loader;
    char *written = join(loader, *folder, "");
    char *config_folder = copy_folder_of(loader, loader->main_path);
    const char *rest = loader->error ? NULL : path_under(written, config_folder);
    if (!rest)
        return;
    /* An entry keeps its files when it is moved between the main file and conf.d. */
    const char *rest_of_drop_in = path_under(rest, "/conf.d");
    if (rest_of_drop_in)
        rest = rest_of_drop_in;
    char *moved = join(loader, sandbox_state_folder(), rest);
    if (!moved)
        return;
    if (strlen(moved) >= PATH_MAX) {
        node_fail(item, "a path must be under %d bytes", PATH_MAX);
        return;
    }
    *folder = moved;
    record_move(grants, written, moved);
    /* The files of the configuration's own folder must stay where they are. */
    if (*rest && has_entries(written) && !path_is_same_file(written, moved))
        node_warn(item,
                  "this folder is %.150s, so the isolate does not see the files in %.150s; move them, or "
                  "grant their folder by its absolute path",
                  moved, written);
}

static bool has_move_for(const struct grants *grants, size_t count, const char *path) {
    for (size_t index = 0; index < count; index++)
        if (path_under(path, grants->moved_from.items[index]))
            return true;
    return false;
}

/* A script that is not beside the configuration knows a moved folder by the same relative name. That name
 * must never take a path away from a folder that the entry grants, or two isolates with folders of their own
 * would share files. So each folder that stays is recorded as a move to itself, and a name inside any granted
 * folder is left out. */
static void add_names_for_script(struct config_loader *loader, const char *script, struct grants *grants) {
    size_t moved_count = grants->moved_to.count;
    for (size_t index = 0; moved_count && index < grants->files.count; index++) {
        char *folder = join(loader, grants->files.items[index], "");
        if (folder)
            record_move(grants, folder, folder);
    }
    size_t granted_count = grants->moved_to.count;
    const char *state = join(loader, sandbox_state_folder(), "");
    const char *script_folder = copy_folder_of(loader, script);
    for (size_t index = 0; !loader->error && index < moved_count; index++) {
        char *moved = grants->moved_to.items[index];
        char *name = join(loader, script_folder, path_under(moved, state));
        if (name && !has_move_for(grants, granted_count, name))
            record_move(grants, name, moved);
    }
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
    size_t size = 3 * grants->files.count * sizeof(char *);
    grants->moved_from.items = config_allocate(node->loader, size);
    grants->moved_to.items = config_allocate(node->loader, size);
    for (struct node item = node_first(node, cJSON_Array); node_is_given(&item); node_advance(&item))
        if (*item.value->valuestring != '/')
            move_folder(&item, &grants->files.items[item.index], grants);
    add_names_for_script(node->loader, script, grants);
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

void config_make_state_folders(const struct config *config) {
    if (!sandbox_state_folder() || *sandbox_state_folder() != '/')
        return;
    char state[PATH_MAX], folder[PATH_MAX];
    snprintf(state, sizeof state, "%s", sandbox_state_folder());
    path_normalize(state);
    for (size_t index = 0; index < config->isolate_count; index++) {
        const struct config_isolate *entry = &config->isolates[index];
        for (size_t item = 0; entry->grants && item < entry->grants->files.count; item++) {
            snprintf(folder, sizeof folder, "%s", entry->grants->files.items[item]);
            path_normalize(folder);
            errno = path_under(folder, state) ? make_folders(folder) : 0;
            if (errno)
                log_warning("%s: isolates.%s: cannot make its folder %s: %m", entry->origin, entry->name,
                            folder);
        }
    }
}
