#include "daemon/sockets/resolver.h"

#include "daemon/base/lock.h"
#include "daemon/base/thread.h"
#include "proto/list.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_THREADS = 16 };

struct dns_query {
    struct list link;
    int descriptor;
    char port[8], host[256];
};

/* This is global, since getaddrinfo cannot be interrupted, and so a thread may outlive the broker. */
static struct {
    struct lock lock;
    struct list queries;
    unsigned thread_count;
} resolver = {.lock = LOCK_INITIALIZER(LOCK_LEAF), .queries = {&resolver.queries, &resolver.queries}};

static void discard(struct dns_query *query) {
    close(query->descriptor);
    free(query);
}

static bool is_cancelled(const struct dns_query *query) {
    return poll(&(struct pollfd){.fd = query->descriptor}, 1, 0) > 0;
}

static void resolve(const struct dns_query *query) {
    struct dns_result found = {0};
    struct addrinfo *first = NULL, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    found.status = getaddrinfo(query->host, query->port, &hints, &first);
    found.system_error = errno;
    for (const struct addrinfo *each = first; each && found.count < MAX_ADDRESSES; each = each->ai_next)
        memcpy(&found.addresses[found.count++], each->ai_addr, each->ai_addrlen);
    if (first)
        freeaddrinfo(first);
    send(query->descriptor, &found, sizeof found, MSG_NOSIGNAL);
}

/* Returns the next query, or NULL, after which the calling thread must exit. */
static struct dns_query *take_next(void) {
    lock_scope(&resolver.lock);
    struct list *link = list_pop(&resolver.queries);
    resolver.thread_count -= !link;
    return link ? container_of(link, struct dns_query, link) : NULL;
}

static void *run_thread(void *unused) {
    for (struct dns_query *query; (query = take_next()); discard(query))
        if (!is_cancelled(query))
            resolve(query);
    return unused;
}

/* Frees cancelled queries at the head of the queue, which would keep descriptors while name servers hang. */
static void drop_cancelled(void) {
    list_for_each (query, &resolver.queries, struct dns_query, link) {
        if (!is_cancelled(query))
            return;
        list_remove(&query->link);
        discard(query);
    }
}

static bool enqueue(struct dns_query *query) {
    lock_scope(&resolver.lock);
    drop_cancelled();
    if (resolver.thread_count < MAX_THREADS)
        resolver.thread_count += thread_start_detached(run_thread);
    if (resolver.thread_count)
        list_append(&resolver.queries, &query->link);
    return resolver.thread_count > 0;
}

int resolver_start(const char *host, int port) {
    int ends[2];
    struct dns_query *query = malloc(sizeof *query);
    if (!query || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends)) {
        free(query);
        return -1;
    }
    query->descriptor = ends[1];
    snprintf(query->host, sizeof query->host, "%s", host);
    snprintf(query->port, sizeof query->port, "%d", port);
    if (enqueue(query))
        return ends[0];
    discard(query);
    close(ends[0]);
    errno = ENOMEM;
    return -1;
}
