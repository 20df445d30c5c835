#include "client/lib/transport/open_calls.h"

#include <stdlib.h>

enum { INITIAL_BUCKETS = 16, RECORDS_PER_BUCKET = 2 };

static bool has_ended(const struct open_call *call) {
    return atomic_load_explicit(&call->has_ended, memory_order_acquire);
}

/* Posts take numbers too, so those of calls may have any stride. The multiplication spreads them. */
static struct open_call **bucket_of(const struct open_calls *calls, uint64_t number) {
    return &calls->buckets[(number * UINT64_C(0x9e3779b97f4a7c15) >> 32) & (calls->bucket_count - 1)];
}

static void link_record(struct open_calls *calls, struct open_call *call) {
    struct open_call **bucket = bucket_of(calls, call->number);
    call->next = *bucket;
    *bucket = call;
    calls->record_count++;
}

/* Frees the records of ended calls, and moves the others to a table that has room for as many again. */
static bool rebuild(struct open_calls *calls) {
    size_t open_count = 0;
    for (size_t index = 0; index < calls->bucket_count; index++)
        for (const struct open_call *call = calls->buckets[index]; call; call = call->next)
            open_count += !has_ended(call);
    struct open_calls rebuilt = {.bucket_count = calls->bucket_count ? calls->bucket_count : INITIAL_BUCKETS};
    if (open_count > rebuilt.bucket_count / 2)
        rebuilt.bucket_count *= 2;
    if (!(rebuilt.buckets = calloc(rebuilt.bucket_count, sizeof(struct open_call *))))
        return false;
    for (size_t index = 0; index < calls->bucket_count; index++) {
        for (struct open_call *call = calls->buckets[index], *next; call; call = next) {
            next = call->next;
            if (has_ended(call))
                free(call);
            else
                link_record(&rebuilt, call);
        }
    }
    free(calls->buckets);
    *calls = rebuilt;
    return true;
}

static struct open_call *new_record(struct open_calls *calls, uint64_t number) {
    if (calls->record_count >= RECORDS_PER_BUCKET * calls->bucket_count && !rebuild(calls))
        return NULL;
    struct open_call *call = malloc(sizeof *call);
    if (call) {
        call->number = number;
        link_record(calls, call);
    }
    return call;
}

struct open_call *open_calls_add(struct open_calls *calls, uint64_t number, iso_message *message) {
    struct open_call *call = calls->bucket_count ? *bucket_of(calls, number) : NULL;
    while (call && !has_ended(call))
        call = call->next;
    if (!call && !(call = new_record(calls, number)))
        return NULL;
    *call = (struct open_call){.next = call->next, .number = number, .message = message};
    return call;
}

struct open_call *open_calls_find(const struct open_calls *calls, uint64_t number) {
    struct open_call *call = calls->bucket_count ? *bucket_of(calls, number) : NULL;
    while (call && call->number != number)
        call = call->next;
    return call && !has_ended(call) ? call : NULL;
}

void open_calls_visit(const struct open_calls *calls, void (*visit)(iso_client *, struct open_call *),
                      iso_client *client) {
    for (size_t index = 0; index < calls->bucket_count; index++)
        for (struct open_call *call = calls->buckets[index]; call; call = call->next)
            if (!has_ended(call))
                visit(client, call);
}

void open_calls_deinit(struct open_calls *calls) {
    for (size_t index = 0; index < calls->bucket_count; index++) {
        for (struct open_call *call = calls->buckets[index], *next; call; call = next) {
            next = call->next;
            free(call);
        }
    }
    free(calls->buckets);
}
