#include "daemon/service/settings/system_unit.h"

#include "daemon/host/path.h"
#include "daemon/host/sandbox.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_GROUPS = 1024 };

/* Iterates over the words of one property's value. */
struct word_iterator {
    const char *rest;
    char word[PATH_MAX];
};

static struct word_iterator words_of(const struct system_unit *unit, const char *property) {
    char start[64];
    snprintf(start, sizeof start, "\n%s=", property);
    const char *line = unit->properties.size ? strstr((const char *)unit->properties.data, start) : NULL;
    return (struct word_iterator){.rest = line ? line + strlen(start) : ""};
}

/* systemctl puts double quotes around a word that has a space. */
static bool next_word(struct word_iterator *words) {
    words->rest += strspn(words->rest, " ");
    bool is_quoted = *words->rest == '"';
    const char *start = words->rest + is_quoted;
    size_t size = strcspn(start, is_quoted ? "\"\n" : " \n");
    snprintf(words->word, sizeof words->word, "%.*s", (int)size, start);
    words->rest = start + size + (start[size] == '"');
    return size > 0;
}

static bool has_word(const struct system_unit *unit, const char *property, const char *wanted) {
    for (struct word_iterator words = words_of(unit, property); next_word(&words);)
        if (strcmp(words.word, wanted) == 0)
            return true;
    return false;
}

/* Whether the path is under a folder that the property lists. Those folders are relative to `base`. */
static bool lists_folder_of(const struct system_unit *unit, const char *property, const char *base,
                            const char *path) {
    for (struct word_iterator words = words_of(unit, property); next_word(&words);) {
        char folder[2 * PATH_MAX];
        /* A leading - or + only says how systemd treats the folder, and a colon starts its options. */
        const char *name = words.word + strspn(words.word, "-+");
        /* A mount is written as SOURCE:DESTINATION, and the daemon sees the destination. */
        const char *destination = strstr(name, ":/");
        if (destination)
            name = destination + 1;
        snprintf(folder, sizeof folder, "%s/%.*s", base, (int)strcspn(name, ":"), name);
        path_normalize(folder);
        if (path_under(path, folder))
            return true;
    }
    return false;
}

static void read_properties(struct buffer *out) {
    /* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
    FILE *output = popen("systemctl show isoport.service 2>/dev/null", "re");
    if (!output)
        return;
    buffer_append_text(out, "\n");
    char chunk[4096];
    for (size_t size; (size = fread(chunk, 1, sizeof chunk, output)) > 0;)
        buffer_append(out, chunk, size);
    buffer_append(out, "", 1);
    pclose(output);
}

static bool runs_config(const struct system_unit *unit, const char *config_path) {
    static const char joined[] = "--config=";
    for (struct word_iterator words = words_of(unit, "ExecStart"); next_word(&words);) {
        if (strcmp(words.word, "--config") == 0)
            return next_word(&words) && path_is_same_file(words.word, config_path);
        if (strncmp(words.word, joined, strlen(joined)) == 0)
            return path_is_same_file(words.word + strlen(joined), config_path);
    }
    return false;
}

static int adopt_files_folder(const struct system_unit *unit, struct fault *fault) {
    static const char assignment[] = FILES_FOLDER_VARIABLE "=";
    for (struct word_iterator words = words_of(unit, "Environment"); next_word(&words);)
        if (strncmp(words.word, assignment, strlen(assignment)) == 0 &&
            setenv(FILES_FOLDER_VARIABLE, words.word + strlen(assignment), true))
            return fault_no_memory(fault);
    return 0;
}

/* The default state folder is in the first of the unit's state directories. */
static int adopt_state_directory(const struct system_unit *unit, struct fault *fault) {
    struct word_iterator words = words_of(unit, "StateDirectory");
    char folder[sizeof "/var/lib/" + PATH_MAX];
    if (!next_word(&words))
        return 0;
    snprintf(folder, sizeof folder, "/var/lib/%s", words.word);
    return setenv("STATE_DIRECTORY", folder, true) ? fault_no_memory(fault) : 0;
}

static bool is_number(const char *text) {
    return !text[strspn(text, "0123456789")];
}

/* Appends the groups that the property names to `groups`, which has room for MAX_GROUPS. */
static void add_groups(const struct system_unit *unit, const char *property, gid_t *groups, int *count) {
    for (struct word_iterator words = words_of(unit, property); *count < MAX_GROUPS && next_word(&words);) {
        const struct group *group = getgrnam(words.word);
        if (group || is_number(words.word))
            groups[(*count)++] = group ? group->gr_gid : (gid_t)strtoul(words.word, NULL, 10);
    }
}

static int adopt_user(struct system_unit *unit, struct fault *fault) {
    struct word_iterator name = words_of(unit, "User");
    const struct passwd *user = !next_word(&name)      ? getpwuid(0)
                                : is_number(name.word) ? getpwuid((uid_t)strtoul(name.word, NULL, 10))
                                                       : getpwnam(name.word);
    if (!user || geteuid() != 0) {
        unit->is_impersonated = user && user->pw_uid == geteuid();
        return 0;
    }
    uid_t uid = user->pw_uid;
    gid_t gid = user->pw_gid, groups[MAX_GROUPS];
    int count = MAX_GROUPS;
    if (getgrouplist(user->pw_name, gid, groups, &count) < 0)
        count = MAX_GROUPS;
    add_groups(unit, "Group", groups, &count);
    add_groups(unit, "SupplementaryGroups", groups, &count);
    if (setgroups((size_t)count, groups) || setgid(gid) || setuid(uid))
        return fault_set(fault, ISO_E_DENIED, "cannot become the service's user %.100s for the check: %m",
                         name.word);
    unit->is_impersonated = true;
    return 0;
}

int system_unit_adopt(struct system_unit *unit, const char *config_path, struct fault *fault) {
    *unit = (struct system_unit){0};
    /* systemd makes this folder when it is the init system. */
    if (!*config_path || access("/run/systemd/system", F_OK))
        return 0;
    read_properties(&unit->properties);
    if (unit->properties.failed)
        return fault_no_memory(fault);
    unit->is_in_use = runs_config(unit, config_path);
    if (!unit->is_in_use) {
        buffer_deinit(&unit->properties);
        return 0;
    }
    int error = adopt_files_folder(unit, fault);
    if (!error)
        error = adopt_state_directory(unit, fault);
    return error ? error : adopt_user(unit, fault);
}

bool system_unit_provides(const struct system_unit *unit, const char *path) {
    return lists_folder_of(unit, "BindPaths", "", path) ||
           lists_folder_of(unit, "StateDirectory", "/var/lib", path) ||
           lists_folder_of(unit, "RuntimeDirectory", "/run", path) ||
           lists_folder_of(unit, "CacheDirectory", "/var/cache", path) ||
           lists_folder_of(unit, "LogsDirectory", "/var/log", path);
}

bool system_unit_mounts_read_only(const struct system_unit *unit, const char *path) {
    return has_word(unit, "ProtectSystem", "strict") && !system_unit_provides(unit, path) &&
           !lists_folder_of(unit, "ReadWritePaths", "", path) && !path_under(path, "/dev/shm");
}

bool system_unit_has_private_tmp_at(const struct system_unit *unit, const char *path) {
    return has_word(unit, "PrivateTmp", "yes") && path_is_temporary(path) &&
           !lists_folder_of(unit, "BindPaths", "", path) &&
           !lists_folder_of(unit, "BindReadOnlyPaths", "", path);
}

bool system_unit_allows_low_ports(const struct system_unit *unit) {
    return has_word(unit, "AmbientCapabilities", "cap_net_bind_service") &&
           has_word(unit, "CapabilityBoundingSet", "cap_net_bind_service");
}
