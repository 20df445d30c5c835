/* A JetStream work queue in files, with a pull consumer. The server confirms before it syncs. */
#include "tests/bench/jobs/job_queue.h"

#include <nats/nats.h>

enum { PATIENCE_MS = 60000 };

static natsConnection *connection;
static jsCtx *context;
static int window;

static void check(natsStatus status) {
    if (status != NATS_OK)
        errx(1, "NATS: %s", nats_GetLastError(NULL));
}

static void on_refusal(jsCtx *unused, jsPubAckErr *refusal, void *closure) {
    (void)unused, (void)closure;
    errx(1, "JetStream refused a job: %s", refusal->ErrText);
}

static void open_queue(const char *address, int in_flight) {
    natsOptions *options;
    check(natsOptions_Create(&options));
    check(natsOptions_SetURL(options, address));
    check(natsOptions_SetSendAsap(options, in_flight == 1));
    check(natsConnection_Connect(&connection, options));
    natsOptions_Destroy(options);
    jsOptions settings;
    check(jsOptions_Init(&settings));
    settings.PublishAsync.ErrHandler = on_refusal;
    check(natsConnection_JetStream(&context, connection, &settings));
    jsStreamConfig stream;
    check(jsStreamConfig_Init(&stream));
    stream.Name = QUEUE_NAME;
    stream.Retention = js_WorkQueuePolicy;
    stream.Storage = js_FileStorage;
    check(js_AddStream(NULL, context, &stream, NULL, NULL));
    window = in_flight;
}

static void put(struct bytes job) {
    check(window == 1 ? js_Publish(NULL, context, QUEUE_NAME, job.data, (int)job.size, NULL, NULL)
                      : js_PublishAsync(context, QUEUE_NAME, job.data, (int)job.size, NULL));
}

/* Without the flush, the library would hold the last jobs back for a millisecond. */
static void confirm(void) {
    if (window == 1)
        return;
    check(natsConnection_Flush(connection));
    check(js_PublishAsyncComplete(context, NULL));
}

static void work(long count, void (*handle)(struct bytes job)) {
    natsSubscription *consumer;
    check(js_PullSubscribe(&consumer, context, QUEUE_NAME, "worker", NULL, NULL, NULL));
    while (count) {
        natsMsgList batch;
        check(natsSubscription_Fetch(&batch, consumer, count < window ? (int)count : window, PATIENCE_MS,
                                     NULL));
        for (int index = 0; index < batch.Count; index++) {
            natsMsg *job = batch.Msgs[index];
            handle((struct bytes){natsMsg_GetData(job), (size_t)natsMsg_GetDataLength(job)});
            check(--count ? natsMsg_Ack(job, NULL) : natsMsg_AckSync(job, NULL, NULL));
        }
        natsMsgList_Destroy(&batch);
    }
}

const struct job_queue job_queue = {open_queue, put, confirm, work};
