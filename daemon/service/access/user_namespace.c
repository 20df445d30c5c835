#include "daemon/service/access/user_namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* From <linux/nsfs.h>, which a system with musl may lack. */
#define NS_GET_USERNS _IO(0xb7, 0x1)

/* This came with Linux 6.5, so some C libraries lack it. These two architectures give it another number. */
#if !defined SO_PEERPIDFD && !defined __hppa__ && !defined __sparc__
#define SO_PEERPIDFD 77
#endif

enum { DEFAULT_OVERFLOW_ID = 65534 };

/* Falls back on the kernel's default, since systemd's ProcSubset=pid hides the file. */
static uint32_t read_overflow_id(const char *path) {
    char line[32];
    FILE *file = fopen(path, "re");
    bool is_read = file && fgets(line, sizeof line, file);
    if (file)
        fclose(file);
    return is_read ? (uint32_t)strtoumax(line, NULL, 10) : DEFAULT_OVERFLOW_ID;
}

/* Each line of a map is a range: its first id, its first id in the parent namespace, and its length. */
static struct id_map read_id_map(const char *path, const char *overflow_path) {
    struct id_map map = {.overflow = read_overflow_id(overflow_path)};
    FILE *file = fopen(path, "re");
    if (!file) {
        /* A kernel without user namespaces has no such file. Without /proc, nothing is known. */
        map.maps_all = errno == ENOENT && access("/proc/self/status", F_OK) == 0;
        return map;
    }
    uint64_t total = 0;
    for (char line[64]; fgets(line, sizeof line, file);) {
        char *at = line;
        uint64_t first = strtoumax(at, &at, 10);
        strtoumax(at, &at, 10);
        uint64_t length = strtoumax(at, &at, 10);
        map.maps_overflow |= map.overflow >= first && map.overflow - first < length;
        total += length;
    }
    fclose(file);
    map.maps_all = total == UINT32_MAX; /* UINT32_MAX itself is not a valid id */
    return map;
}

/* The kernel refuses to give the owner of a namespace if that is outside the caller's user namespace. */
static bool owns_pid_namespace(void) {
    int pids = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    if (pids < 0)
        return false;
    int owner = ioctl(pids, NS_GET_USERNS);
    close(pids);
    if (owner >= 0)
        close(owner);
    return owner >= 0;
}

void user_namespace_read(struct user_namespace *namespace) {
    *namespace = (struct user_namespace){
        .users = read_id_map("/proc/self/uid_map", "/proc/sys/kernel/overflowuid"),
        .groups = read_id_map("/proc/self/gid_map", "/proc/sys/kernel/overflowgid"),
    };
    if (!namespace->users.maps_all || !namespace->groups.maps_all)
    namespace->owns_pid_namespace = owns_pid_namespace();
}

/* Anyone may read a process's uid_map, unlike its ns/user. The map of a process in another namespace reads
 * differently from the daemon's, because the kernel translates it into the reader's ids. */
static bool has_our_uid_map(pid_t pid) {
    char path[48];
    snprintf(path, sizeof path, "/proc/%jd/uid_map", (intmax_t)pid);
    FILE *ours = fopen("/proc/self/uid_map", "re"), *theirs = fopen(path, "re");
    bool is_same = ours && theirs;
    for (int byte = 0; is_same && byte != EOF;)
        is_same = (byte = getc(ours)) == getc(theirs) && !ferror(ours) && !ferror(theirs);
    if (ours)
        fclose(ours);
    if (theirs)
        fclose(theirs);
    return is_same;
}

/* Also returns false if the kernel cannot tell. */
static bool peer_is_alive(int socket) {
    bool is_alive = false;
#ifdef SO_PEERPIDFD
    struct pollfd process = {.events = POLLIN};
    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &process.fd, &(socklen_t){sizeof process.fd}) == 0) {
        is_alive = poll(&process, 1, 0) == 0;
        close(process.fd);
    }
#endif
    (void)socket;
    return is_alive;
}

/* A process outside the namespace could connect and exit, hoping that a process inside reuses its pid. So
 * where outside processes have pids, the peer must still be alive after its map has been read. */
static bool peer_is_in_namespace(const struct user_namespace *namespace, int socket) {
    struct ucred peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 && peer.pid &&
           has_our_uid_map(peer.pid) && (namespace->owns_pid_namespace || peer_is_alive(socket));
}

static bool may_be_unmapped(const struct id_map *map, uint32_t id) {
    return id == map->overflow && !map->maps_all;
}

static bool is_mapped(const struct user_namespace *namespace, const struct id_map *map, uint32_t id,
                      int socket) {
    return !may_be_unmapped(map, id) || (map->maps_overflow && peer_is_in_namespace(namespace, socket));
}

/* Even a process inside the namespace keeps the supplementary groups that it had outside. */
static void remove_unmapped_groups(const struct user_namespace *namespace, struct credentials *credentials) {
    size_t kept = 0;
    for (size_t index = 0; index < credentials->group_count; index++)
        if (!may_be_unmapped(&namespace->groups, credentials->groups[index]))
            credentials->groups[kept++] = credentials->groups[index];
    credentials->group_count = kept;
}

struct credentials *user_namespace_own_credentials(const struct user_namespace *namespace) {
    int count = getgroups(0, NULL);
    struct credentials *own = credentials_new(geteuid(), getegid(), count > 0 ? (size_t)count : 0);
    if (!own)
        return NULL;
    if (count > 0 && getgroups(count, own->groups) != count)
        own->group_count = 0;
    own->gid_is_unmapped = may_be_unmapped(&namespace->groups, own->gid) && !namespace->groups.maps_overflow;
    remove_unmapped_groups(namespace, own);
    return own;
}

int user_namespace_check(const struct user_namespace *namespace, int socket, struct credentials *credentials,
                         struct fault *fault) {
    if (!is_mapped(namespace, &namespace->users, credentials->uid, socket))
        return fault_set(fault, ISO_E_DENIED,
                         "uid %" PRIu32 " may not connect: it stands for every user that the daemon's user "
                         "namespace does not map; connect as a user that it maps to another uid",
                         credentials->uid);
    credentials->gid_is_unmapped = !is_mapped(namespace, &namespace->groups, credentials->gid, socket);
    remove_unmapped_groups(namespace, credentials);
    return 0;
}
