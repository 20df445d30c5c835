#include "daemon/service/settings/check.h"

#include "daemon/base/log.h"
#include "daemon/host/path.h"
#include "daemon/host/sandbox.h"
#include "daemon/isolate/endpoint.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* What a check of one item found. Unless it is FINE, the check has put the reason in its fault. */
enum verdict { FINE, DOUBTFUL, UNUSABLE };

typedef enum verdict item_check(const struct system_unit *unit, const char *item, struct fault *reason);

struct normal_path {
    char text[PATH_MAX];
};

/* `path`/`suffix`, normalized. */
static struct normal_path normalized(const char *path, const char *suffix) {
    struct normal_path normal;
    snprintf(normal.text, sizeof normal.text, "%.*s/%s", PATH_MAX - 4, path, suffix);
    path_normalize(normal.text);
    return normal;
}

/* Why the daemon could not make a file in the folder, as an errno, or 0 if it could. */
static int write_error(const struct system_unit *unit, const char *folder) {
    struct normal_path real;
    if (!realpath(folder, real.text) || access(folder, W_OK | X_OK))
        return errno;
    return system_unit_mounts_read_only(unit, real.text) ? EROFS : 0;
}

static enum verdict check_missing_folder(const struct system_unit *unit, const char *folder,
                                         struct fault *reason) {
    /* The daemon makes the folders above one that is in the state folder. fs.mkdir does not. */
    const char *state = sandbox_state_folder();
    struct normal_path parent = normalized(folder, "..");
    while (state && path_under(parent.text, state) && access(parent.text, F_OK) &&
           strcmp(parent.text, "/") != 0)
        parent = normalized(parent.text, "..");
    errno = write_error(unit, parent.text);
    if (!errno)
        return FINE;
    fault_format(reason, ISO_E_DENIED, "%.200s does not exist, and the isolate cannot make it: %m%s", folder,
                 errno == ENOENT ? "; make the folder" : sandbox_advise_on_files(errno).text);
    return UNUSABLE;
}

static enum verdict check_folder(const struct system_unit *unit, const char *given, struct fault *reason) {
    struct normal_path folder = normalized(given, "");
    if (system_unit_has_private_tmp_at(unit, folder.text)) {
        fault_format(reason, ISO_E_DENIED,
                     PRIVATE_TMP_REASON
                     ", so no other program sees %.200s, and it is lost at each stop; grant "
                     "a relative folder instead",
                     given);
        return UNUSABLE;
    }
    struct stat about;
    int number = stat(given, &about) ? errno : !S_ISDIR(about.st_mode) ? ENOTDIR : 0;
    if (number == ENOENT)
        return system_unit_provides(unit, folder.text) ? FINE
                                                       : check_missing_folder(unit, folder.text, reason);
    if (!number && access(given, X_OK))
        number = errno;
    if (number) {
        errno = number;
        fault_format(reason, ISO_E_DENIED, "the isolate cannot enter %.200s: %m%s", given,
                     sandbox_advise_on_files(number).text);
        return UNUSABLE;
    }
    errno = write_error(unit, given);
    if (!errno)
        return FINE;
    /* The script may only want to read. */
    fault_format(reason, ISO_E_DENIED, "the isolate can read %.200s, but not write there: %m%s", given,
                 sandbox_advise_on_files(errno).text);
    return DOUBTFUL;
}

static enum verdict check_visible(const struct system_unit *unit, const char *path, struct fault *reason) {
    if (*path != '/' || !system_unit_has_private_tmp_at(unit, normalized(path, "").text))
        return FINE;
    fault_format(reason, ISO_E_DENIED, PRIVATE_TMP_REASON ", so it does not share %.200s; use another folder",
                 path);
    return UNUSABLE;
}

static enum verdict check_script_folder(const struct system_unit *unit, const char *folder,
                                        struct fault *reason) {
    if (access(folder, X_OK) == 0 || errno != EACCES)
        return check_visible(unit, folder, reason);
    fault_format(reason, ISO_E_DENIED, "the daemon cannot enter %.200s: %m%s", folder,
                 sandbox_advise_on_code(folder, EACCES).text);
    return UNUSABLE;
}

/* Asks the kernel, since the first free port is a setting. The socket never listens, so it disturbs nobody.
 */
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

static enum verdict check_listen(const struct system_unit *unit, const char *address, struct fault *reason) {
    /* Outside the unit, whatever starts the daemon may give it a folder or a capability that the check lacks.
     */
    enum verdict if_refused = unit->is_checked ? UNUSABLE : DOUBTFUL;
    if (*address != '/') {
        const char *colon = strrchr(address, ':');
        long port = colon ? strtol(colon + 1, NULL, 10) : 0;
        if (!port || port >= FIRST_UNPRIVILEGED_PORT || system_unit_allows_low_ports(unit) ||
            !is_port_denied((int)port))
            return FINE;
        fault_format(reason, ISO_E_DENIED, "the isolate cannot listen on %s; " LOW_PORT_ADVICE, address);
        return if_refused;
    }
    if (check_visible(unit, address, reason) != FINE)
        return UNUSABLE;
    struct normal_path folder = normalized(address, "..");
    errno = write_error(unit, folder.text);
    if (!errno || (errno == ENOENT && system_unit_provides(unit, folder.text)))
        return FINE;
    fault_format(reason, ISO_E_DENIED, "the isolate cannot listen on %s: %m%s", address,
                 sandbox_advise_on_socket(errno).text);
    return if_refused;
}

/* `place` says where the configuration has the list. */
static int check_list(const struct system_unit *unit, const char *place, const char *key,
                      const struct text_list *list, item_check *check, struct fault *fault) {
    for (size_t index = 0; index < list->count; index++) {
        struct fault reason;
        enum verdict verdict = check(unit, list->items[index], &reason);
        if (verdict == UNUSABLE)
            return fault_set(fault, reason.code, "%s%s: %s", place, key, reason.text);
        if (verdict == DOUBTFUL)
            log_warning("%s%s: %s", place, key, reason.text);
    }
    return 0;
}

static int check_isolate(const struct system_unit *unit, const struct config_isolate *entry,
                         struct fault *fault) {
    char place[sizeof fault->text], *program = entry->path;
    snprintf(place, sizeof place, "%s: isolates.%s", entry->origin, entry->name);
    int error = check_list(unit, place, "", &(struct text_list){&program, 1}, check_visible, fault);
    const struct grants *grants = entry->grants;
    if (!error && grants)
        error = check_list(unit, place, ".grants.files", &grants->files, check_folder, fault);
    if (!error && grants)
        error = check_list(unit, place, ".grants.listen", &grants->listen, check_listen, fault);
    if (!error && grants)
        error = check_list(unit, place, ".grants.connect", &grants->connect, check_visible, fault);
    return error;
}

/* The path is not shown, in case a secret stands where it should. */
static int check_cluster(const struct system_unit *unit, const struct config_cluster *cluster,
                         struct fault *fault) {
    const char *const files[] = {cluster->credentials, cluster->ca, cluster->certificate, cluster->key};
    for (size_t index = 0; index < sizeof files / sizeof *files; index++)
        if (files[index] && check_visible(unit, files[index], fault) != FINE)
            return fault_set(fault, ISO_E_DENIED,
                             "cluster: " PRIVATE_TMP_REASON ", so move the cluster's files out of there");
    return 0;
}

int config_check_resources(const struct config *config, const struct system_unit *unit, struct fault *fault) {
    if (unit->is_checked && !unit->is_impersonated) {
        log_warning(
            "the service's access to files and ports was not checked; run the check as root for that");
        return 0;
    }
    int error = check_list(unit, "", "script_path", &config->script_path, check_script_folder, fault);
    for (size_t index = 0; !error && index < config->isolate_count; index++)
        error = check_isolate(unit, &config->isolates[index], fault);
    return error ? error : check_cluster(unit, &config->cluster, fault);
}
