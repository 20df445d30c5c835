/* Core NATS through libnats, which has no retained values. */
#include "tests/bench/topics/topic_client.h"

#include <nats/nats.h>
#include <semaphore.h>

static natsConnection *connection;
static publication_handler *handle;
static sem_t has_last;

static void check(natsStatus status) {
    if (status != NATS_OK)
        errx(1, "NATS: %s", natsStatus_GetText(status));
}

static void open_client(const char *address, publication_handler *handler, long subscription_count) {
    natsOptions *options;
    check(natsOptions_Create(&options));
    check(natsOptions_SetURL(options, address));
    /* A thread for each subscription is faster, but several subscriptions need one thread to keep order. */
    check(natsOptions_UseGlobalMessageDelivery(options, subscription_count > 1));
    check(natsConnection_Connect(&connection, options));
    natsOptions_Destroy(options);
    REQUIRE(sem_init(&has_last, 0, 0) == 0);
    handle = handler;
}

static void on_message(natsConnection *from, natsSubscription *subscription, natsMsg *message,
                       void *context) {
    (void)from, (void)subscription, (void)context;
    struct bytes payload = {natsMsg_GetData(message), natsMsg_GetDataLength(message)};
    if (!handle(&(struct publication){natsMsg_GetSubject(message), payload, false}))
        sem_post(&has_last);
    natsMsg_Destroy(message);
}

static void subscribe(const char *pattern) {
    natsSubscription *subscription;
    check(natsConnection_Subscribe(&subscription, connection, pattern, on_message, NULL));
    check(natsSubscription_SetPendingLimits(subscription, -1, -1));
}

/* The library's own thread sends its buffer within a millisecond. */
static void publish(struct publication publication, bool has_more) {
    (void)has_more;
    REQUIRE(!publication.is_retained);
    check(natsConnection_Publish(connection, publication.name, publication.payload.data,
                                 (int)publication.payload.size));
}

static void sync_client(void) {
    check(natsConnection_FlushTimeout(connection, 60000));
}

static void receive(void) {
    REQUIRE(sem_wait(&has_last) == 0);
}

const struct topic_client topic_client = {
    .separator = '.',
    .whole_site = "site.>",
    .shapes = {{"site.", ".>"}, {"*.*.sensor", ""}, {"site.*.x", ""}, {"*.*.part", ""}},
    .open = open_client,
    .subscribe = subscribe,
    .publish = publish,
    .sync = sync_client,
    .receive = receive};
