#include "daemon/service/config/folders.h"

#include "daemon/base/log.h"
#include "daemon/host/path.h"
#include "daemon/host/resolved_path.h"
#include "daemon/host/sandbox.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

/* Returns `folder`/`rest`, normalized and owned by the configuration, or NULL after an error. */
static char *join_path(struct config_loader *loader, const char *folder, const char *rest) {
    size_t size = strlen(folder) + strlen(rest) + sizeof "/";
    char *path = config_allocate(loader, size);
    if (path) {
        snprintf(path, size, "%s/%s", folder, rest);
        path_normalize(path);
    }
    return path;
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

/* Moves the relative grant `*folder` to the files folder, unless it is outside the configuration's folder. */
static void move_folder(const struct config_field *item, char **folder, struct grants *grants) {
    struct config_loader *loader = item->loader;
    char *original = join_path(loader, *folder, "");
    char *config_folder = join_path(loader, loader->main_path, "..");
    const char *rest = loader->error ? NULL : path_under(original, config_folder);
    if (!rest)
        return;
    /* An entry keeps its files when it is moved between the main file and conf.d. */
    const char *rest_of_drop_in = path_under(rest, "/conf.d");
    if (rest_of_drop_in)
        rest = rest_of_drop_in;
    char *moved = join_path(loader, sandbox_files_folder(), rest);
    if (!moved)
        return;
    if (strlen(moved) >= PATH_MAX) {
        field_fail(item, "a path must be under %d bytes", PATH_MAX);
        return;
    }
    *folder = moved;
    record_move(grants, original, moved);
    /* No warning is given for the configuration's own folder, whose files must stay where they are. */
    if (*rest && has_entries(original) && !path_is_same_file(original, moved))
        field_warn(item,
                   "this folder is %.150s, so the isolate does not see the files in %.150s; move them, or "
                   "grant their folder by its absolute path",
                   moved, original);
}

static bool has_move_for(const struct grants *grants, size_t count, const char *path) {
    for (size_t index = 0; index < count; index++)
        if (path_under(path, grants->moved_from.items[index]))
            return true;
    return false;
}

/* Lets a script that is not beside the configuration reach each moved folder by the same relative name. Such
 * an alias must never redirect a path inside a granted folder, or isolates with separate folders would share
 * files. So each grant is recorded as a move to itself, and an alias inside a grant is skipped. */
static void add_script_aliases(struct config_loader *loader, const char *script, struct grants *grants) {
    size_t moved_count = grants->moved_to.count;
    for (size_t index = 0; moved_count && index < grants->files.count; index++) {
        char *folder = join_path(loader, grants->files.items[index], "");
        if (folder)
            record_move(grants, folder, folder);
    }
    size_t granted_count = grants->moved_to.count;
    const char *files_folder = join_path(loader, sandbox_files_folder(), "");
    const char *script_folder = join_path(loader, script, "..");
    for (size_t index = 0; !loader->error && index < moved_count; index++) {
        char *moved = grants->moved_to.items[index];
        char *name = join_path(loader, script_folder, path_under(moved, files_folder));
        if (name && !has_move_for(grants, granted_count, name))
            record_move(grants, name, moved);
    }
}

void config_read_folders(const struct config_field *field, const char *script, struct grants *grants) {
    field_read_list(field, field_copy_path, &grants->files);
    const char *files_folder = sandbox_files_folder();
    if (!files_folder || !field_is_given(field) || !grants->files.count)
        return;
    if (*files_folder != '/') {
        field_fail(field, "$" FILES_FOLDER_VARIABLE " must be an absolute path, not \"%.100s\"",
                   files_folder);
        return;
    }
    size_t size = 3 * grants->files.count * sizeof(char *);
    grants->moved_from.items = config_allocate(field->loader, size);
    grants->moved_to.items = config_allocate(field->loader, size);
    for (struct config_field item = field_first(field, cJSON_Array); field_is_given(&item);
         field_advance(&item))
        if (*item.json->valuestring != '/')
            move_folder(&item, &grants->files.items[item.index], grants);
    add_script_aliases(field->loader, script, grants);
}

/* Does what mkdir -p does. Returns 0 or an errno. */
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

void config_make_files_folders(const struct config *config, const char *state_folder) {
    if (!sandbox_files_folder() || *sandbox_files_folder() != '/')
        return;
    char files_folder[PATH_MAX], folder[PATH_MAX];
    snprintf(files_folder, sizeof files_folder, "%s", sandbox_files_folder());
    path_normalize(files_folder);
    for (size_t index = 0; index < config->entry_count; index++) {
        const struct config_entry *entry = &config->entries[index];
        for (size_t item = 0; entry->grants && item < entry->grants->files.count; item++) {
            snprintf(folder, sizeof folder, "%s", entry->grants->files.items[item]);
            path_normalize(folder);
            if (path_is_inside(folder, state_folder)) {
                log_warning("%s: isolates.%s.grants.files: " GRANT_IN_STATE_FOLDER, entry->origin,
                            entry->name, folder);
                continue;
            }
            errno = path_under(folder, files_folder) ? make_folders(folder) : 0;
            if (errno)
                log_warning("%s: isolates.%s: cannot make its folder %s: %m", entry->origin, entry->name,
                            folder);
        }
    }
}
