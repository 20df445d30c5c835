#include "daemon/service/settings/check.h"

#include "daemon/disk/state_folder.h"
#include "daemon/host/path.h"
#include "daemon/host/process_launch.h"
#include "daemon/host/resolved_path.h"
#include "daemon/isolate/endpoint.h"
#include "daemon/service/config/file.h"
#include "daemon/service/config/folders.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <netinet/in.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The error does not show the path, in case a secret was written in its place. */
int config_check_cluster_files(const struct config_cluster *cluster, struct fault *fault) {
    const char *const files[][2] = {{"credentials", cluster->credentials},
                                    {"tls.ca", cluster->ca},
                                    {"tls.certificate", cluster->certificate},
                                    {"tls.key", cluster->key}};
    for (size_t index = 0; index < sizeof files / sizeof *files; index++)
        if (files[index][1] && access(files[index][1], R_OK))
            return fault_set(fault, ISO_E_INVALID, "cluster.%s: cannot read its file: %m%s", files[index][0],
                             sandbox_advise_on_code(files[index][1], errno).text);
    return 0;
}

static int compare_paths(const void *left, const void *right) {
    return strcmp(left, right);
}

static void free_nothing(void *path) {
    (void)path;
}

struct code_checker {
    const struct launcher *const *launchers;
    uint64_t deadline; /* by clock_of_thread */
    void *paths;       /* a tsearch tree of those checked, since thousands of entries may share a file */
    bool has_timed_out;
};

static int check_code(struct code_checker *checker, const char *path, struct fault *fault) {
    if (tfind(path, &checker->paths, compare_paths))
        return 0;
    if (!tsearch(path, &checker->paths, compare_paths))
        return fault_no_memory(fault);
    int descriptor = config_open_regular(path, fault);
    if (descriptor < 0)
        return descriptor;
    close(descriptor);
    const struct launcher *launcher = launcher_for(checker->launchers, path);
    int error = launcher->check ? launcher->check(path, checker->deadline, fault) : 0;
    if (error != ISO_E_TIMEOUT)
        return error;
    if (!checker->has_timed_out)
        log_warning("the reload had no time to compile %s or later scripts; use isoportd --check", path);
    checker->has_timed_out = true;
    return 0;
}

static int check_command(const struct config_entry *entry, struct fault *fault) {
    char path[PATH_MAX];
    struct fault cause;
    if (entry->kind != CONFIG_COMMAND || command_find_file(entry->path, path, &cause) == 0)
        return 0;
    return fault_set(fault, cause.code, "%s: programs.%s.command: %s", entry->origin, entry->name,
                     cause.text);
}

int config_check_entries(const struct config *config, uint64_t message_size,
                         const struct launcher *const *launchers, struct supervisor *supervisor,
                         uint64_t deadline, struct fault *fault) {
    struct code_checker checker = {.launchers = launchers, .deadline = deadline};
    int error = 0;
    for (size_t index = 0; !error && index < config->entry_count; index++) {
        const struct config_entry *entry = &config->entries[index];
        struct fault cause;
        if (supervisor && supervisor_has(supervisor, entry))
            continue;
        if (entry->kind != CONFIG_ISOLATE)
            error = check_command(entry, fault);
        else if (check_code(&checker, entry->path, &cause) ||
                 (entry->grants && sandbox_refuse_private_tmp(&entry->grants->files, &cause)))
            error =
                fault_set(fault, cause.code, "%s: isolates.%s: %s", entry->origin, entry->name, cause.text);
        else if (entry->message.size > message_size)
            error = fault_set(
                fault, ISO_E_TOO_LARGE,
                "%s: isolates.%s.message: it takes %zu bytes, and the limit message_size is %" PRIu64,
                entry->origin, entry->name, entry->message.size, message_size);
    }
    tdestroy(checker.paths, free_nothing);
    return error;
}

/* With a warning or an error, the check has put the explanation in `reason`. */
enum check_result { CHECK_OK, CHECK_WARNING, CHECK_ERROR };

typedef enum check_result item_check(const struct system_unit *unit, const char *item, struct fault *reason);

struct normalized_path {
    char text[PATH_MAX];
};

static struct normalized_path normalized(const char *path, const char *suffix) {
    struct normalized_path normal;
    snprintf(normal.text, sizeof normal.text, "%.*s/%s", PATH_MAX - 4, path, suffix);
    path_normalize(normal.text);
    return normal;
}

/* Returns 0 if the daemon could create a file in the folder, and otherwise the errno that it would get. */
static int write_error(const struct system_unit *unit, const char *folder) {
    struct normalized_path real;
    if (!realpath(folder, real.text) || access(folder, W_OK | X_OK))
        return errno;
    return system_unit_mounts_read_only(unit, real.text) ? EROFS : 0;
}

static enum check_result check_missing_folder(const struct system_unit *unit, const char *folder,
                                              struct fault *reason) {
    /* The daemon creates missing parents in the files folder. Elsewhere fs.mkdir needs the parent. */
    const char *files_folder = sandbox_files_folder();
    struct normalized_path parent = normalized(folder, "..");
    while (files_folder && path_under(parent.text, files_folder) && access(parent.text, F_OK) &&
           strcmp(parent.text, "/") != 0)
        parent = normalized(parent.text, "..");
    errno = write_error(unit, parent.text);
    if (!errno)
        return CHECK_OK;
    fault_format(reason, ISO_E_DENIED, "%.200s does not exist, and the isolate cannot make it: %m%s", folder,
                 errno == ENOENT ? "; make the folder" : sandbox_advise_on_files(errno).text);
    return CHECK_ERROR;
}

static enum check_result check_folder(const struct system_unit *unit, const char *given,
                                      struct fault *reason) {
    struct normalized_path folder = normalized(given, "");
    if (system_unit_has_private_tmp_at(unit, folder.text)) {
        fault_format(reason, ISO_E_DENIED,
                     PRIVATE_TMP_REASON
                     ", so no other program sees %.200s, and it is lost at each stop; grant "
                     "a relative folder instead",
                     given);
        return CHECK_ERROR;
    }
    struct stat status;
    int error = stat(given, &status) ? errno : !S_ISDIR(status.st_mode) ? ENOTDIR : 0;
    if (error == ENOENT)
        return system_unit_provides(unit, folder.text) ? CHECK_OK
                                                       : check_missing_folder(unit, folder.text, reason);
    if (!error && access(given, X_OK))
        error = errno;
    if (error) {
        errno = error;
        fault_format(reason, ISO_E_DENIED, "the isolate cannot enter %.200s: %m%s", given,
                     sandbox_advise_on_files(error).text);
        return CHECK_ERROR;
    }
    errno = write_error(unit, given);
    if (!errno)
        return CHECK_OK;
    /* The script may only want to read. */
    fault_format(reason, ISO_E_DENIED, "the isolate can read %.200s, but not write there: %m%s", given,
                 sandbox_advise_on_files(errno).text);
    return CHECK_WARNING;
}

static enum check_result check_visible(const struct system_unit *unit, const char *path,
                                       struct fault *reason) {
    if (*path != '/' || !system_unit_has_private_tmp_at(unit, normalized(path, "").text))
        return CHECK_OK;
    fault_format(reason, ISO_E_DENIED, PRIVATE_TMP_REASON ", so it does not share %.200s; use another folder",
                 path);
    return CHECK_ERROR;
}

static enum check_result check_script_folder(const struct system_unit *unit, const char *folder,
                                             struct fault *reason) {
    if (access(folder, X_OK) == 0 || errno != EACCES)
        return check_visible(unit, folder, reason);
    fault_format(reason, ISO_E_DENIED, "the daemon cannot enter %.200s: %m%s", folder,
                 sandbox_advise_on_code(folder, EACCES).text);
    return CHECK_ERROR;
}

/* Tries a bind, since a sysctl decides which ports are privileged. The socket never listens. */
static bool is_port_denied(int port) {
    int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons((uint16_t)port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    bool is_denied = bind(probe, (struct sockaddr *)&address, sizeof address) && errno == EACCES;
    close(probe);
    return is_denied;
}

static enum check_result check_listen(const struct system_unit *unit, const char *address,
                                      struct fault *reason) {
    /* Without the unit, the daemon may be started with a folder or a capability that the check lacks. */
    enum check_result if_refused = unit->is_in_use ? CHECK_ERROR : CHECK_WARNING;
    if (*address != '/') {
        const char *colon = strrchr(address, ':');
        long port = colon ? strtol(colon + 1, NULL, 10) : 0;
        if (!port || port >= FIRST_UNPRIVILEGED_PORT || system_unit_allows_low_ports(unit) ||
            !is_port_denied((int)port))
            return CHECK_OK;
        fault_format(reason, ISO_E_DENIED, "the isolate cannot listen on %s; " LOW_PORT_ADVICE, address);
        return if_refused;
    }
    if (check_visible(unit, address, reason) != CHECK_OK)
        return CHECK_ERROR;
    struct normalized_path folder = normalized(address, "..");
    errno = write_error(unit, folder.text);
    if (!errno || (errno == ENOENT && system_unit_provides(unit, folder.text)))
        return CHECK_OK;
    fault_format(reason, ISO_E_DENIED, "the isolate cannot listen on %s: %m%s", address,
                 sandbox_advise_on_socket(errno).text);
    return if_refused;
}

/* `location` and `key` say where the list is in the configuration, for errors. */
static int check_list(const struct system_unit *unit, const char *location, const char *key,
                      const struct text_list *list, item_check *check, struct fault *fault) {
    for (size_t index = 0; index < list->count; index++) {
        struct fault reason;
        enum check_result result = check(unit, list->items[index], &reason);
        if (result == CHECK_ERROR)
            return fault_set(fault, reason.code, "%s%s: %s", location, key, reason.text);
        if (result == CHECK_WARNING)
            log_warning("%s%s: %s", location, key, reason.text);
    }
    return 0;
}

static int check_entry(const struct system_unit *unit, const struct config_entry *entry,
                       struct fault *fault) {
    char location[sizeof fault->text], *path = entry->path;
    snprintf(location, sizeof location, "%s: %s.%s", entry->origin, config_entry_key(entry), entry->name);
    int error =
        check_list(unit, location, "", &(struct text_list){&path, path != NULL}, check_visible, fault);
    const struct grants *grants = entry->grants;
    if (!error && grants)
        error = check_list(unit, location, ".grants.files", &grants->files, check_folder, fault);
    if (!error && grants)
        error = check_list(unit, location, ".grants.listen", &grants->listen, check_listen, fault);
    if (!error && grants)
        error = check_list(unit, location, ".grants.connect", &grants->connect, check_visible, fault);
    return error;
}

/* The error does not show the path, in case a secret was written in its place. */
static int check_cluster(const struct system_unit *unit, const struct config_cluster *cluster,
                         struct fault *fault) {
    const char *const files[] = {cluster->credentials, cluster->ca, cluster->certificate, cluster->key};
    for (size_t index = 0; index < sizeof files / sizeof *files; index++)
        if (files[index] && check_visible(unit, files[index], fault) != CHECK_OK)
            return fault_set(fault, ISO_E_DENIED,
                             "cluster: " PRIVATE_TMP_REASON ", so move the cluster's files out of there");
    return 0;
}

static int check_grants_avoid(const struct config *config, const char *state_folder, struct fault *fault) {
    for (size_t index = 0; index < config->entry_count; index++) {
        const struct config_entry *entry = &config->entries[index];
        for (size_t item = 0; entry->grants && item < entry->grants->files.count; item++)
            if (path_is_inside(entry->grants->files.items[item], state_folder))
                return fault_set(fault, ISO_E_DENIED, "%s: isolates.%s.grants.files: " GRANT_IN_STATE_FOLDER,
                                 entry->origin, entry->name, entry->grants->files.items[item]);
    }
    return 0;
}

static bool uses_state(const struct config *config) {
    for (size_t index = 0; index < config->entry_count; index++)
        if (config->entries[index].grants && config->entries[index].grants->store)
            return true;
    return config->state || config->queue_count;
}

/* The daemon creates the state folder with its parents, so the innermost folder that exists decides. */
static int check_state_folder(const struct system_unit *unit, const char *given, struct fault *fault) {
    struct fault cause;
    if (state_folder_check_path(given, &cause))
        return fault_set(fault, ISO_E_INVALID, "state: %s", cause.text);
    struct normalized_path folder = normalized(given, ""), existing = folder;
    if (system_unit_has_private_tmp_at(unit, folder.text))
        return fault_set(fault, ISO_E_DENIED, STATE_IN_PRIVATE_TMP, given);
    struct stat status;
    int error;
    while ((error = stat(existing.text, &status) ? errno : 0) == ENOENT && strcmp(existing.text, "/") != 0) {
        if (system_unit_provides(unit, existing.text) &&
            !system_unit_provides(unit, normalized(existing.text, "..").text))
            return 0;
        existing = normalized(existing.text, "..");
    }
    errno = error ? error : !S_ISDIR(status.st_mode) ? ENOTDIR : write_error(unit, existing.text);
    if (!errno)
        return 0;
    return fault_set(
        fault, ISO_E_DENIED, "state: the daemon cannot keep its state in %.200s: %m; %s", given,
        errno == EROFS && unit->is_in_use
            ? "leave the key out, or add the folder to ReadWritePaths= with `systemctl edit isoport`"
            : "choose a folder that its user may write to");
}

int config_check_resources(const struct config *config, const char *state_folder,
                           const struct system_unit *unit, struct fault *fault) {
    if (unit->is_in_use && !unit->is_impersonated) {
        log_warning(
            "the service's access to files and ports was not checked; run the check as root for that");
        return 0;
    }
    int error = check_list(unit, "", "script_path", &config->script_path, check_script_folder, fault);
    if (!error && uses_state(config))
        error = check_state_folder(unit, state_folder, fault);
    if (!error)
        error = check_grants_avoid(config, state_folder, fault);
    for (size_t index = 0; !error && index < config->entry_count; index++)
        error = check_entry(unit, &config->entries[index], fault);
    return error ? error : check_cluster(unit, &config->cluster, fault);
}
