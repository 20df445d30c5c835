/* Runs dbus-broker on a private socket, and prints "ready". The broker needs a controller to give it a socket
 * and a policy: see dbus-broker(1). Its own controller, dbus-broker-launch, needs systemd. */
#include "tests/bench/processes/harness.h"
#include "tests/bench/processes/peer.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-bus.h>
#include <unistd.h>

/* The policy's type is that of dbus-broker 33, which does not promise to keep it. It has rules for users, for
 * groups and for SELinux, whether AppArmor is used, and the kind of bus. A set of rules says who may connect,
 * own a name, send and receive. */
#define RULES "(bta(btbs)a(btssssuutt)a(btssssuutt))"
#define POLICY "(a(u" RULES ")a(buu" RULES ")a(ss)bs)"
#define ALLOW true, UINT64_C(1) /* with its priority */
#define ANY_NAME true, ""       /* as a prefix */
#define ANY_MESSAGE "", "", "", "", 0, 0, UINT64_C(0), UINT64_MAX

static int listen_at(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    REQUIRE(snprintf(address.sun_path, sizeof address.sun_path, "%s", path) < (int)sizeof address.sun_path);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(listener >= 0);
    REQUIRE(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 16) == 0);
    return listener;
}

/* Returns the controller's end of the socket that controls the broker. The broker ends with this process. */
static int start_broker(void) {
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    if (fork_server() == 0) {
        char number[16];
        snprintf(number, sizeof number, "%d", ends[1]);
        close(ends[0]);
        server_is_ready();
        execlp("dbus-broker", "dbus-broker", "--controller", number, "--machine-id",
               "11111111111111111111111111111111", NULL);
        err(1, "cannot run dbus-broker");
    }
    close(ends[1]);
    return ends[0];
}

int main(int argc, char **argv) {
    if (argc != 2)
        errx(2, "usage: dbus-controller SOCKET");
    int control = start_broker();
    sd_bus *bus;
    REQUIRE(sd_bus_new(&bus) >= 0);
    REQUIRE(sd_bus_set_fd(bus, control, control) >= 0);
    REQUIRE(sd_bus_start(bus) >= 0);

    sd_bus_error error = SD_BUS_ERROR_NULL;
    if (sd_bus_call_method(bus, NULL, "/org/bus1/DBus/Broker", "org.bus1.DBus.Broker", "AddListener", &error,
                           NULL, "ohv", "/org/bus1/DBus/Listener/0", listen_at(argv[1]), POLICY,
                           /* this user */ 1, getuid(), ALLOW, 1, ALLOW, ANY_NAME, 1, ALLOW, ANY_MESSAGE, 1,
                           ALLOW, ANY_MESSAGE, /* groups */ 0, /* SELinux */ 0, /* AppArmor */ false,
                           "session") < 0)
        errx(1, "dbus-broker refused its socket or its policy: %s", error.message);
    REQUIRE(puts("ready") >= 0 && fflush(stdout) == 0);
    for (;;)
        pause();
}
