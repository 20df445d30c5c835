/* An actor in a native isolate. Its argument is [journal, name, seed]. With [journal] it is the scribe, which
 * writes down the records of Lua actors, since those cannot write a file in one step. */
#include "tests/chaos/actor.h"

#include <fcntl.h>
#include <isoport-module.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void must(struct actor *actor, int error) {
    if (!error || isom_has_ended(actor->host))
        return;
    fprintf(stderr, "a native actor: %s: %s\n", isom_strerror(error), isom_last_error(actor->host));
    abort();
}

static isom_address address_of(const struct destination *to) {
    return to->port ? isom_to(to->port) : isom_named(to->name);
}

static struct reader value_of(const isom_event *event) {
    return reader_of(event->data, event->size);
}

static int receive(isom_self *self, const isom_event *event, void *actor) {
    enum action action = actor_receive(actor, (struct delivery){.port = event->port,
                                                                .sender = event->sender,
                                                                .missed = event->missed,
                                                                .name = event->name,
                                                                .name_size = event->name_size,
                                                                .is_retained = event->retained,
                                                                .call = event->call,
                                                                .value = value_of(event)});
    if (action == ACTION_EXIT)
        isom_exit(self);
    if (action == ACTION_CRASH)
        return isom_fail(self, "fatally, on purpose");
    return action == ACTION_FAIL ? isom_fail(self, "on purpose") : 0;
}

const char *host_error_name(int code) {
    return isom_strerror(code);
}

uint64_t host_open(struct actor *actor) {
    iso_port port = 0;
    must(actor, isom_open(actor->host, receive, actor, &port));
    return port;
}

void host_close(struct actor *actor, uint64_t port) {
    must(actor, isom_close(actor->host, port));
}

int host_register(struct actor *actor, enum role role, const char *name, uint64_t port,
                  unsigned concurrency) {
    return role == ROLE_OWN    ? isom_register(actor->host, name, port)
           : role == ROLE_POOL ? isom_join_pool(actor->host, name, port, concurrency)
                               : isom_subscribe(actor->host, name, port);
}

int host_unregister(struct actor *actor, const char *name) {
    return isom_unregister(actor->host, name);
}

uint64_t host_lookup(struct actor *actor, const char *name) {
    iso_port port;
    return isom_lookup(actor->host, name, &port) ? 0 : port;
}

void host_watch(struct actor *actor, uint64_t port) {
    must(actor, isom_watch(actor->host, port, actor->home));
}

/* An isolate that is killed in mid-event gets `closed` for every send. That says nothing about the receiver,
 * so it is not recorded as an answer. */
static bool is_own_end(struct actor *actor, int error) {
    return error == ISO_E_CLOSED && isom_has_ended(actor->host);
}

int host_post(struct actor *actor, const struct destination *to, const struct buffer *message, int timeout_ms,
              bool more) {
    static const unsigned flags[] = {[PUBLISHED] = ISOM_PUBLISH, [RETAINED] = ISOM_RETAIN};
    (void)more;
    int error = isom_post_with(actor->host, address_of(to), message->data, message->size,
                               flags[to->publishing], timeout_ms, actor->home);
    if (is_own_end(actor, error))
        return UNSETTLED;
    return !error && timeout_ms && isom_should_yield(actor->host) ? UNSETTLED : error;
}

/* A post that was set aside is settled only after this event. */
int host_flush(struct actor *actor, unsigned count) {
    (void)actor, (void)count;
    return UNSETTLED;
}

struct open_call {
    struct actor *actor;
    uint64_t serial;
};

static int end_call(isom_self *self, const isom_event *event, void *context) {
    struct open_call *call = context;
    actor_end_call(call->actor, call->serial, event->status, event->delivered, value_of(event));
    isom_free(self, call);
    return 0;
}

int host_call(struct actor *actor, const struct destination *to, const struct buffer *message, int timeout_ms,
              uint64_t serial) {
    struct open_call *call = isom_alloc(actor->host, sizeof *call);
    if (!call)
        return ISO_E_LIMIT;
    *call = (struct open_call){actor, serial};
    int error = isom_call(actor->host, address_of(to), message->data, message->size, timeout_ms, end_call,
                          call, NULL);
    if (error)
        isom_free(actor->host, call);
    return is_own_end(actor, error) ? 0 : error;
}

/* A module cannot keep a post. */
void host_release(struct actor *actor, void *handle) {
    (void)actor, (void)handle;
    abort();
}

void host_defer(struct actor *actor, uint64_t call) {
    must(actor, isom_defer(actor->host, call));
}

void host_answer(struct actor *actor, uint64_t call, const struct buffer *reply) {
    if (reply)
        isom_reply(actor->host, call, reply->data, reply->size);
    else
        isom_reply_error(actor->host, call, "on purpose", NULL, 0);
}

static int tick(isom_self *self, const isom_event *event, void *actor) {
    (void)event;
    return isom_timer(self, actor_tick(actor), tick, actor, NULL);
}

static int stop(isom_self *self, const isom_event *event, void *actor) {
    (void)self, (void)event;
    actor_stop(actor);
    return 0;
}

static int hand_on(isom_self *self, const isom_event *event, void *context) {
    (void)event;
    const struct actor *actor = context;
    scoped_buffer snapshot = {0};
    write_array(&snapshot, 2);
    write_uint(&snapshot, actor->id);
    write_uint(&snapshot, actor->patterns);
    return isom_snapshot(self, snapshot.data, snapshot.size);
}

static int write_down(isom_self *self, const isom_event *event, void *context) {
    const struct actor *scribe = context;
    struct reader value = value_of(event);
    struct token line;
    if (reader_expect(&value, &line, TOKEN_STR) &&
        write(scribe->journal, line.bytes, line.size) != (ssize_t)line.size)
        return isom_fail(self, "the journal cannot be written");
    return 0;
}

static void close_journal(void *context) {
    const struct actor *actor = context;
    close(actor->journal);
}

static void read_text(struct reader *reader, char *text, size_t size) {
    struct token token;
    if (reader_expect(reader, &token, TOKEN_STR))
        snprintf(text, size, "%.*s", (int)token.size, (const char *)token.bytes);
}

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    struct actor *actor = isom_alloc(self, sizeof *actor);
    if (!actor)
        return ISO_E_LIMIT;
    struct reader argument = value_of(event);
    struct token list, seed, predecessor = {0};
    char journal[PATH_MAX] = "";
    reader_next(&argument, &list);
    read_text(&argument, journal, sizeof journal);
    actor->host = self;
    actor->id = isom_current(self).id;
    actor->journal = open(journal, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    isom_on_cleanup(self, close_journal, actor);
    if (list.size == 1) {
        int error = isom_open(self, write_down, actor, &actor->home);
        return error ? error : isom_register(self, "scribe", actor->home);
    }

    read_text(&argument, actor->name, sizeof actor->name);
    reader_next(&argument, &seed);
    actor->random = seed.uint;
    if (event->snapshot) {
        struct reader snapshot = reader_of(event->snapshot, event->snapshot_size);
        struct token patterns;
        reader_next(&snapshot, &list);
        reader_next(&snapshot, &predecessor);
        reader_next(&snapshot, &patterns);
        actor->patterns = patterns.uint;
    }
    isom_on_reload(self, hand_on, actor);
    if (seed.uint % 2)
        isom_on_stop(self, stop, actor);
    must(actor, isom_open_with(self, receive, actor, "home", 0, &actor->home));
    actor_start(actor, "native", predecessor.uint);
    return isom_timer(self, 0, tick, actor, NULL);
}

ISOM_MODULE(start);
