/* The guest's first process. It mounts the disk, starts the daemon, and relays the host's connections to the
 * daemon's socket through one virtio port. relay.py is the other end, and describes the packets. If anything
 * fails, this exits, which stops the guest. */
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_PATH "/isoport.sock"

enum { OPEN, DATA, CLOSE, READY };
enum { MOST_CONNECTIONS = 64, LARGEST_DATA = 16384, RETRY_US = 5000 };

struct header {
    uint32_t kind, channel, size;
};

static struct {
    struct header header;
    char data[LARGEST_DATA];
} packet;

/* Slot 0 is the virtio port. A free slot has the descriptor -1. */
static struct pollfd slots[MOST_CONNECTIONS];
static uint32_t channels[MOST_CONNECTIONS];

static void must(bool succeeded, const char *what) {
    if (succeeded)
        return;
    perror(what);
    _exit(1);
}

/* Their names put them in the order of their dependencies. */
static void load_modules(void) {
    glob_t found;
    must(glob("/modules/*", 0, NULL, &found) == 0, "/modules");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int file = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        must(syscall(SYS_finit_module, file, "", 0) == 0, found.gl_pathv[i]);
        close(file);
    }
    globfree(&found);
}

static int open_port(void) {
    for (;; usleep(RETRY_US)) {
        glob_t found;
        if (glob("/dev/vport*", 0, NULL, &found) != 0)
            continue;
        int port = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);
        globfree(&found);
        if (port >= 0)
            return port;
    }
}

static void on_daemon_exit(int number) {
    (void)number;
    static const char text[] = "init: the daemon has ended\n";
    _exit(write(STDERR_FILENO, text, sizeof text - 1) < 0 ? 2 : 1);
}

/* The daemon inherits the variables of the kernel's command line. Its state folder does not exist at first.
 */
static void start_daemon(void) {
    signal(SIGCHLD, on_daemon_exit);
    pid_t pid = fork();
    must(pid >= 0, "fork");
    if (pid > 0)
        return;
    execl("/isoportd", "isoportd", "--config", "/load/isoport.json", "--socket", SOCKET_PATH, "--state",
          "/disk/state/isoport", NULL);
    must(false, "/isoportd");
}

static int connect_to_daemon(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = SOCKET_PATH};
    int connection = socket(AF_UNIX, SOCK_STREAM, 0);
    must(connection >= 0, "socket");
    while (connect(connection, (struct sockaddr *)&address, sizeof address) != 0)
        usleep(RETRY_US);
    return connection;
}

static bool write_all(int descriptor, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(descriptor, (const char *)bytes + done, size - done);
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

static void read_from_host(void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(slots[0].fd, (char *)bytes + done, size - done);
        must(count > 0, "reading from the host");
        done += (size_t)count;
    }
}

static void send_to_host(struct header header) {
    packet.header = header;
    must(write_all(slots[0].fd, &packet, sizeof header + header.size), "writing to the host");
}

/* Channel 0 finds a free slot. Returns 0 if there is no such slot. */
static size_t find_slot(uint32_t channel) {
    size_t slot = MOST_CONNECTIONS - 1;
    while (slot > 0 && channels[slot] != channel)
        slot--;
    return slot;
}

static void close_slot(size_t slot) {
    close(slots[slot].fd);
    slots[slot] = (struct pollfd){.fd = -1};
    channels[slot] = 0;
}

static void relay_from_host(void) {
    struct header header;
    read_from_host(&header, sizeof header);
    must(header.size <= LARGEST_DATA, "a packet is too large");
    read_from_host(packet.data, header.size);
    size_t slot = find_slot(header.kind == OPEN ? 0 : header.channel);
    if (header.kind == OPEN) {
        must(slot > 0, "too many connections");
        slots[slot] = (struct pollfd){.fd = connect_to_daemon(), .events = POLLIN};
        channels[slot] = header.channel;
    } else if (slot > 0 && header.kind == DATA) {
        write_all(slots[slot].fd, packet.data, header.size); /* after a failure, the next read ends it */
    } else if (slot > 0) {
        close_slot(slot);
    }
}

static void relay_from_daemon(size_t slot) {
    ssize_t count = read(slots[slot].fd, packet.data, LARGEST_DATA);
    if (count > 0) {
        send_to_host((struct header){DATA, channels[slot], (uint32_t)count});
    } else {
        send_to_host((struct header){CLOSE, channels[slot], 0});
        close_slot(slot);
    }
}

int main(void) {
    must(mount("dev", "/dev", "devtmpfs", 0, NULL) == 0, "/dev");
    must(mount("proc", "/proc", "proc", 0, NULL) == 0, "/proc");
    load_modules();
    must(mount("/dev/vda", "/disk", "ext4", 0, NULL) == 0, "/disk");
    for (size_t slot = 0; slot < MOST_CONNECTIONS; slot++)
        slots[slot].fd = -1;
    slots[0] = (struct pollfd){.fd = open_port(), .events = POLLIN};
    start_daemon();
    signal(SIGPIPE, SIG_IGN);
    close(connect_to_daemon());
    send_to_host((struct header){READY, 0, 0});
    for (;;) {
        must(poll(slots, MOST_CONNECTIONS, -1) >= 0, "poll");
        for (size_t slot = 1; slot < MOST_CONNECTIONS; slot++)
            if (slots[slot].revents)
                relay_from_daemon(slot);
        if (slots[0].revents)
            relay_from_host();
    }
}
