/* Core NATS through libnats. A round trip is two publishes, which is cheaper than its request call. */
#include "tests/bench/processes/peer.h"

#include <nats/nats.h>

enum { PATIENCE_MS = 60000 };

static natsConnection *connection;
static natsSubscription *subscription;
static natsMsg *received;
static const char *theirs;

static void check(natsStatus status) {
    if (status != NATS_OK)
        errx(1, "NATS: %s", natsStatus_GetText(status));
}

static void open_link(const struct link *link) {
    natsOptions *options;
    check(natsOptions_Create(&options));
    check(natsOptions_SetURL(options, link->address));
    /* Otherwise a flusher thread holds each message back for a millisecond. */
    check(natsOptions_SetSendAsap(options, link->server || !link->batched));
    check(natsConnection_Connect(&connection, options));
    natsOptions_Destroy(options);
    check(natsConnection_SubscribeSync(&subscription, connection, link->mine));
    check(natsSubscription_SetPendingLimits(subscription, -1, -1));
    check(natsConnection_Flush(connection));
    theirs = link->theirs;
}

static void send_message(struct bytes message) {
    check(natsConnection_Publish(connection, theirs, message.data, (int)message.size));
}

static struct bytes receive_message(void) {
    natsMsg_Destroy(received);
    check(natsSubscription_NextMsg(&received, subscription, PATIENCE_MS));
    return (struct bytes){natsMsg_GetData(received), natsMsg_GetDataLength(received)};
}

const struct peer peer = {.open = open_link, .send = send_message, .receive = receive_message};
