/* ZeroMQ: a pair of sockets over ipc://, with no broker between them. */
#include "tests/bench/processes/peer.h"

#include <zmq.h>

static void *pair;
static zmq_msg_t received;

static void open_link(const struct link *link) {
    pair = zmq_socket(zmq_ctx_new(), ZMQ_PAIR);
    REQUIRE(pair);
    REQUIRE((link->server ? zmq_bind : zmq_connect)(pair, link->address) == 0);
    zmq_msg_init(&received);
}

static void send_message(struct bytes message) {
    REQUIRE(zmq_send(pair, message.data, message.size, 0) >= 0);
}

static struct bytes receive_message(void) {
    REQUIRE(zmq_msg_recv(&received, pair, 0) >= 0);
    return (struct bytes){zmq_msg_data(&received), zmq_msg_size(&received)};
}

const struct peer peer = {.open = open_link, .send = send_message, .receive = receive_message};
