/* A bare Unix socket, with no broker and no framing. Only for round trips of small messages, where one
 * read returns exactly one message. */
#include "tests/bench/processes/peer.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int listener, connection = -1;

static void open_link(const struct link *link) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = snprintf(address.sun_path, sizeof address.sun_path, "%s", link->address);
    REQUIRE(length < sizeof address.sun_path);
    int descriptor = socket(AF_UNIX, SOCK_STREAM, 0);
    REQUIRE(descriptor >= 0);
    if (link->server) {
        listener = descriptor;
        REQUIRE(bind(listener, (struct sockaddr *)&address, sizeof address) == 0);
        REQUIRE(listen(listener, 1) == 0);
    } else {
        connection = descriptor;
        REQUIRE(connect(connection, (struct sockaddr *)&address, sizeof address) == 0);
    }
}

static void send_message(struct bytes message) {
    REQUIRE(write(connection, message.data, message.size) == (ssize_t)message.size);
}

static struct bytes receive_message(void) {
    static char buffer[4096];
    if (connection < 0)
        connection = accept(listener, NULL, NULL);
    REQUIRE(connection >= 0);
    ssize_t size = read(connection, buffer, sizeof buffer);
    REQUIRE(size > 0);
    return (struct bytes){buffer, size};
}

const struct peer peer = {.open = open_link, .send = send_message, .receive = receive_message};
