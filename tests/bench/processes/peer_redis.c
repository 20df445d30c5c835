/* Redis pub/sub through hiredis, over a Unix socket, pipelined and with replies to PUBLISH turned off. */
#include "tests/bench/processes/peer.h"

#include <hiredis/hiredis.h>
#include <string.h>

enum { PIPELINE = 500 };

static redisContext *subscriber, *publisher;
static redisReply *received;
static const char *theirs;
static int held, most_held;

static void open_link(const struct link *link) {
    subscriber = redisConnectUnix(link->address);
    publisher = redisConnectUnix(link->address);
    REQUIRE(subscriber && !subscriber->err && publisher && !publisher->err);
    received = redisCommand(subscriber, "SUBSCRIBE %s", link->mine);
    REQUIRE(received && received->type == REDIS_REPLY_ARRAY);
    REQUIRE(redisAppendCommand(publisher, "CLIENT REPLY OFF") == REDIS_OK);
    theirs = link->theirs;
    most_held = link->batched ? PIPELINE : 1;
}

static void flush(void) {
    for (int done = held == 0; !done;)
        REQUIRE(redisBufferWrite(publisher, &done) == REDIS_OK);
    held = 0;
}

static void send_message(struct bytes message) {
    const char *words[] = {"PUBLISH", theirs, message.data};
    size_t sizes[] = {strlen(words[0]), strlen(theirs), message.size};
    REQUIRE(redisAppendCommandArgv(publisher, 3, words, sizes) == REDIS_OK);
    if (++held == most_held)
        flush();
}

static struct bytes receive_message(void) {
    freeReplyObject(received);
    REQUIRE(redisGetReply(subscriber, (void **)&received) == REDIS_OK);
    REQUIRE(received->type == REDIS_REPLY_ARRAY && received->elements == 3);
    return (struct bytes){received->element[2]->str, received->element[2]->len};
}

const struct peer peer = {
    .open = open_link, .send = send_message, .flush = flush, .receive = receive_message};
