#include "daemon/sockets/resolver.h"

#include "daemon/base/lock.h"
#include "proto/list.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_THREADS = 16 };

struct question {
    struct list link;
    int descriptor;
    char port[8], host[256];
};

/* The process's, not a broker's: a lookup cannot be cancelled, so its thread may outlive the broker. */
static struct {
    struct lock lock;
    struct list questions;
    unsigned thread_count;
} resolver = {.lock = LOCK_INITIALIZER(LOCK_LEAF), .questions = {&resolver.questions, &resolver.questions}};

static void discard(struct question *question) {
    close(question->descriptor);
    free(question);
}

static bool is_withdrawn(const struct question *question) {
    return poll(&(struct pollfd){.fd = question->descriptor}, 1, 0) > 0;
}

static void answer(const struct question *question) {
    struct resolution found = {0};
    struct addrinfo *first = NULL, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    found.status = getaddrinfo(question->host, question->port, &hints, &first);
    found.system_error = errno;
    for (const struct addrinfo *each = first; each && found.count < MOST_ADDRESSES; each = each->ai_next)
        memcpy(&found.addresses[found.count++], each->ai_addr, each->ai_addrlen);
    if (first)
        freeaddrinfo(first);
    send(question->descriptor, &found, sizeof found, MSG_NOSIGNAL);
}

static struct question *take_or_retire(void) {
    lock_scope(&resolver.lock);
    struct list *link = list_pop(&resolver.questions);
    resolver.thread_count -= !link;
    return link ? container_of(link, struct question, link) : NULL;
}

static void *work(void *unused) {
    for (struct question *question; (question = take_or_retire()); discard(question))
        if (!is_withdrawn(question))
            answer(question);
    return unused;
}

static bool start_thread(void) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(&thread, NULL, work, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started)
        pthread_detach(thread);
    return has_started;
}

/* While name servers hang, each question that was given up would hold a descriptor. */
static void drop_withdrawn(void) {
    list_each (link, &resolver.questions) {
        struct question *question = container_of(link, struct question, link);
        if (!is_withdrawn(question))
            return;
        list_remove(link);
        discard(question);
    }
}

static bool queue(struct question *question) {
    lock_scope(&resolver.lock);
    drop_withdrawn();
    if (resolver.thread_count < MOST_THREADS)
        resolver.thread_count += start_thread();
    if (resolver.thread_count)
        list_append(&resolver.questions, &question->link);
    return resolver.thread_count > 0;
}

int resolver_ask(const char *host, int port) {
    int ends[2];
    struct question *question = malloc(sizeof *question);
    if (!question || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends)) {
        free(question);
        return -1;
    }
    question->descriptor = ends[1];
    snprintf(question->host, sizeof question->host, "%s", host);
    snprintf(question->port, sizeof question->port, "%d", port);
    if (queue(question))
        return ends[0];
    discard(question);
    close(ends[0]);
    errno = ENOMEM;
    return -1;
}
