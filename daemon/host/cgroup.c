/* /proc/self/cgroup gives the process's cgroup in each hierarchy, as a path from the root of its cgroup
 * namespace. /proc/self/mountinfo gives the folders at which hierarchies are mounted, and the cgroup at the
 * root of each mount, which in a container is seldom the hierarchy's root. Nothing else in /proc is read,
 * because systemd's ProcSubset=pid hides the rest. */
#include "daemon/host/cgroup.h"

#include "daemon/host/mountinfo.h"
#include "daemon/host/path.h"

#include <inttypes.h>
#include <limits.h>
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
        /* A container without /proc may still have its own cgroup at the root of the standard mount. */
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

static bool is_of_hierarchy(const struct mount_entry *mount, const struct hierarchy *hierarchy) {
    if (!hierarchy->controller)
        return strcmp(mount->type, "cgroup2") == 0;
    return strcmp(mount->type, "cgroup") == 0 && list_has(mount->super_options, hierarchy->controller);
}

/* Returns the path, below the mount point, of `cgroup` or else of its nearest ancestor that can be found
 * there. Returns NULL if the mount shows only unrelated cgroups. */
static const char *path_in_mount(const struct mount_entry *mount, const char *cgroup) {
    const char *below = path_under(cgroup, mount->root);
    if (below)
        return path_under(below, "/..") ? NULL : below;
    /* A mount from outside the cgroup namespace has a root such as "/../..". That cgroup is an ancestor, but
     * the names of the cgroups in between are hidden. */
    const char *root = mount->root;
    while (root && *root)
        root = path_under(root, "/..");
    return root;
}

static uint64_t lowest_in_mount(const struct mount_entry *mount, const char *cgroup,
                                limit_reader *read_limit) {
    const char *below = path_in_mount(mount, cgroup);
    char folder[PATH_MAX];
    if (!below || snprintf(folder, sizeof folder, "%s%s", mount->mount_point, below) >= PATH_MAX)
        return CGROUP_UNLIMITED;
    uint64_t lowest = CGROUP_UNLIMITED;
    for (;;) {
        uint64_t limit = read_limit(folder);
        lowest = MIN(lowest, limit);
        char *slash = strrchr(folder + strlen(mount->mount_point), '/');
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
    char standard_root[PATH_MAX] = "/";
    char standard_folder[PATH_MAX];
    if (!realpath(hierarchy->standard_mount, standard_folder)) /* "cpu" is often a link to "cpu,cpuacct" */
        *standard_folder = '\0';
    uint64_t lowest = CGROUP_UNLIMITED;
    struct mount_entry mount;
    for (struct mountinfo reader = {0}; mountinfo_next(&reader, &mount);) {
        if (!is_of_hierarchy(&mount, hierarchy))
            continue;
        if (strcmp(mount.mount_point, standard_folder) == 0) {
            /* Of several mounts on one folder, the last that is listed hides the others. */
            snprintf(standard_root, sizeof standard_root, "%s", mount.root);
            continue;
        }
        uint64_t limit = lowest_in_mount(&mount, cgroup, hierarchy->read_limit);
        lowest = MIN(lowest, limit);
    }
    struct mount_entry standard = {.root = standard_root, .mount_point = hierarchy->standard_mount};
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
