/* A Redis stream with a consumer group. With `appendfsync always`, the server syncs before it answers. */
#include "tests/bench/jobs/job_queue.h"

#include <hiredis/hiredis.h>
#include <string.h>

static redisContext *server;
static int window;
static long unanswered;

static redisReply *next_reply(void) {
    void *reply;
    if (redisGetReply(server, &reply) != REDIS_OK)
        errx(1, "Redis: %s", server->errstr);
    return reply;
}

static void confirm(void) {
    for (; unanswered; unanswered--) {
        redisReply *reply = next_reply();
        if (reply->type == REDIS_REPLY_ERROR && strncmp(reply->str, "BUSYGROUP", strlen("BUSYGROUP")) != 0)
            errx(1, "Redis: %s", reply->str);
        freeReplyObject(reply);
    }
}

static void expect_reply(int status) {
    REQUIRE(status == REDIS_OK);
    unanswered++;
}

static void open_queue(const char *address, int in_flight) {
    server = redisConnectUnix(address);
    REQUIRE(server && !server->err);
    window = in_flight;
    expect_reply(redisAppendCommand(server, "XGROUP CREATE " QUEUE_NAME " workers 0 MKSTREAM"));
    confirm();
}

static void put(struct bytes job) {
    expect_reply(redisAppendCommand(server, "XADD " QUEUE_NAME " * job %b", job.data, job.size));
}

/* The acknowledgements of one batch go with the request for the next, so both share a sync. */
static void work(long count, void (*handle)(struct bytes job)) {
    while (count) {
        REQUIRE(redisAppendCommand(server,
                                   "XREADGROUP GROUP workers worker COUNT %d STREAMS " QUEUE_NAME " >",
                                   count < window ? (int)count : window) == REDIS_OK);
        confirm();
        redisReply *reply = next_reply();
        REQUIRE(reply->type == REDIS_REPLY_ARRAY);
        const redisReply *entries = reply->element[0]->element[1];
        for (size_t index = 0; index < entries->elements; index++, count--) {
            const redisReply *id = entries->element[index]->element[0];
            const redisReply *job = entries->element[index]->element[1]->element[1];
            handle((struct bytes){job->str, job->len});
            expect_reply(redisAppendCommand(server, "XACK " QUEUE_NAME " workers %s", id->str));
        }
        freeReplyObject(reply);
    }
    confirm();
}

const struct job_queue job_queue = {open_queue, put, confirm, work};
