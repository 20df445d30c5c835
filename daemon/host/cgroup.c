/* /proc/self/cgroup gives the process's cgroup in each hierarchy, as a path from the root of its cgroup
 * namespace. /proc/self/mountinfo gives the folders at which hierarchies are mounted, and the cgroup at the
 * top of each mount, which in a container is seldom the root. Nothing else in /proc is read, because
 * systemd's ProcSubset=pid hides the rest. */
#include "daemon/host/cgroup.h"

#include "daemon/host/path.h"

#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define STANDARD_MOUNT "/sys/fs/cgroup"

/* Gives the limit that the cgroup at `folder` sets, or CGROUP_UNLIMITED. */
typedef uint64_t limit_reader(const char *folder);

struct hierarchy {
    const char *controller; /* as v1 names it, or NULL for v2 */
    const char *standard_mount;
    limit_reader *read_limit;
};

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* Reads the number at `*text` and moves past it. The kernel writes "max" or "-1" where there is no limit. */
static uint64_t parse_number(char **text) {
    *text += strspn(*text, " ");
    return **text >= '0' && **text <= '9' ? strtoumax(*text, text, 10) : CGROUP_UNLIMITED;
}

struct numbers {
    uint64_t first, second;
};

/* The numbers after `key` on the first line that starts with it. A missing one is CGROUP_UNLIMITED. */
static struct numbers read_numbers(const char *folder, const char *name, const char *key) {
    struct numbers numbers = {CGROUP_UNLIMITED, CGROUP_UNLIMITED};
    FILE *file = open_in(folder, name);
    if (!file)
        return numbers;
    char line[128];
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *text = line + strlen(key);
        numbers.first = parse_number(&text);
        numbers.second = parse_number(&text);
        break;
    }
    fclose(file);
    return numbers;
}

/* memory.high counts too: a process above it is not killed, but is slowed to a crawl. */
static uint64_t read_v2_memory(const char *folder) {
    uint64_t max = read_numbers(folder, "memory.max", "").first;
    uint64_t high = read_numbers(folder, "memory.high", "").first;
    return MIN(max, high);
}

/* memory.stat also knows the limits of ancestors that a container cannot see. */
static uint64_t read_v1_memory(const char *folder) {
    uint64_t own = read_numbers(folder, "memory.limit_in_bytes", "").first;
    uint64_t inherited = read_numbers(folder, "memory.stat", "hierarchical_memory_limit ").first;
    return MIN(own, inherited);
}

static uint64_t processors_for(uint64_t quota, uint64_t period) {
    if (quota == CGROUP_UNLIMITED || period == CGROUP_UNLIMITED || !quota || !period)
        return CGROUP_UNLIMITED;
    return (quota - 1) / period + 1;
}

static uint64_t read_v2_cpu(const char *folder) {
    struct numbers max = read_numbers(folder, "cpu.max", "");
    return processors_for(max.first, max.second);
}

static uint64_t read_v1_cpu(const char *folder) {
    return processors_for(read_numbers(folder, "cpu.cfs_quota_us", "").first,
                          read_numbers(folder, "cpu.cfs_period_us", "").first);
}

/* Whether a list such as "cpu,cpuacct" holds `word`. */
static bool list_has(const char *list, const char *word) {
    for (;;) {
        size_t size = strcspn(list, ",");
        if (size == strlen(word) && memcmp(list, word, size) == 0)
            return true;
        if (!list[size])
            return false;
        list += size + 1;
    }
}

/* Finds the process's cgroup, from lines such as "4:cpu,cpuacct:/a/b" for v1 and "0::/a/b" for v2. Gives
 * false if the process is in no such hierarchy. */
static bool find_own_cgroup(const struct hierarchy *hierarchy, char cgroup[PATH_MAX]) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) {
        /* A container without /proc may still have its own cgroup at the top of the standard mount. */
        snprintf(cgroup, PATH_MAX, "/");
        return true;
    }
    bool is_found = false;
    char *line = NULL;
    for (size_t capacity = 0; !is_found && getline(&line, &capacity, file) > 0;) {
        char *path = line;
        path[strcspn(path, "\n")] = '\0';
        strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        is_found = path &&
                   (hierarchy->controller ? list_has(controllers, hierarchy->controller) : !*controllers) &&
                   snprintf(cgroup, PATH_MAX, "%s", path) < PATH_MAX;
    }
    free(line);
    fclose(file);
    return is_found;
}

/* mountinfo writes a space, a tab, a newline or a backslash in a path as three octal digits: \040. */
static char *unescape(char *path) {
    char *out = path;
    for (const char *in = path; *in; in++) {
        if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out++ = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 3;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
    return path;
}

struct mount {
    const char *top;    /* the cgroup that it shows at `folder` */
    const char *folder; /* the mount point */
};

/* Gives false unless the line of mountinfo is for this hierarchy. The line is cut up, and `mount` points into
 * it. Its fields are: ID PARENT DEVICE ROOT FOLDER OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS. */
static bool parse_mount(char *line, const struct hierarchy *hierarchy, struct mount *mount) {
    enum { ROOT = 3, FOLDER = 4 };
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    const char *options = strsep(&tail, " \n");
    if (!options || strcmp(type, hierarchy->controller ? "cgroup" : "cgroup2") != 0 ||
        (hierarchy->controller && !list_has(options, hierarchy->controller)))
        return false;
    char *fields[FOLDER + 1];
    for (size_t index = 0; index <= FOLDER; index++)
        fields[index] = strsep(&line, " ");
    if (!fields[FOLDER])
        return false;
    *mount = (struct mount){.top = unescape(fields[ROOT]), .folder = unescape(fields[FOLDER])};
    return true;
}

/* The path, below the mount's folder, of `cgroup` or else of its nearest ancestor that can be found there.
 * NULL if the mount shows only unrelated cgroups. */
static const char *path_in_mount(const struct mount *mount, const char *cgroup) {
    const char *below = path_under(cgroup, mount->top);
    if (below)
        return path_under(below, "/..") ? NULL : below;
    /* A mount from outside the cgroup namespace has a top such as "/../..". That cgroup is an ancestor, but
     * the names of the ones in between are hidden. */
    const char *top = mount->top;
    while (top && *top)
        top = path_under(top, "/..");
    return top;
}

static uint64_t lowest_in_mount(const struct mount *mount, const char *cgroup, limit_reader *read_limit) {
    const char *below = path_in_mount(mount, cgroup);
    char folder[PATH_MAX];
    if (!below || snprintf(folder, sizeof folder, "%s%s", mount->folder, below) >= PATH_MAX)
        return CGROUP_UNLIMITED;
    uint64_t lowest = CGROUP_UNLIMITED;
    for (;;) {
        uint64_t limit = read_limit(folder);
        lowest = MIN(lowest, limit);
        char *slash = strrchr(folder + strlen(mount->folder), '/');
        if (!slash)
            return lowest;
        *slash = '\0';
    }
}

static uint64_t lowest_in_hierarchy(const struct hierarchy *hierarchy) {
    char cgroup[PATH_MAX];
    if (!find_own_cgroup(hierarchy, cgroup))
        return CGROUP_UNLIMITED;
    /* The standard folder is read even if mountinfo does not list it, as happens in a chroot, and where a
     * container's runtime shows the limits through another kind of file system. */
    char standard_top[PATH_MAX] = "/";
    char standard_folder[PATH_MAX];
    if (!realpath(hierarchy->standard_mount, standard_folder)) /* "cpu" is often a link to "cpu,cpuacct" */
        *standard_folder = '\0';
    uint64_t lowest = CGROUP_UNLIMITED;
    FILE *file = fopen("/proc/self/mountinfo", "re");
    char *line = NULL;
    for (size_t capacity = 0; file && getline(&line, &capacity, file) > 0;) {
        struct mount mount;
        if (!parse_mount(line, hierarchy, &mount))
            continue;
        if (strcmp(mount.folder, standard_folder) == 0) {
            /* Of several mounts on one folder, the last one listed hides the others. */
            snprintf(standard_top, sizeof standard_top, "%s", mount.top);
            continue;
        }
        uint64_t limit = lowest_in_mount(&mount, cgroup, hierarchy->read_limit);
        lowest = MIN(lowest, limit);
    }
    free(line);
    if (file)
        fclose(file);
    struct mount standard = {.top = standard_top, .folder = hierarchy->standard_mount};
    uint64_t limit = lowest_in_mount(&standard, cgroup, hierarchy->read_limit);
    return MIN(lowest, limit);
}

/* A machine may have both versions mounted, with each controller in one of them. */
static uint64_t lowest_of_both(const struct hierarchy *v1, const struct hierarchy *v2) {
    uint64_t v1_limit = lowest_in_hierarchy(v1), v2_limit = lowest_in_hierarchy(v2);
    return MIN(v1_limit, v2_limit);
}

uint64_t cgroup_memory_limit(void) {
    return lowest_of_both(&(struct hierarchy){"memory", STANDARD_MOUNT "/memory", read_v1_memory},
                          &(struct hierarchy){NULL, STANDARD_MOUNT, read_v2_memory});
}

uint64_t cgroup_cpu_limit(void) {
    return lowest_of_both(&(struct hierarchy){"cpu", STANDARD_MOUNT "/cpu", read_v1_cpu},
                          &(struct hierarchy){NULL, STANDARD_MOUNT, read_v2_cpu});
}
