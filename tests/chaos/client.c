/* usage: client JOURNAL NAME SEED POOL CONCURRENCY
 * An actor in a process of its own, on the transport that $ISOPORT_TRANSPORT names. */
#include "tests/chaos/actor.h"

#include <fcntl.h>
#include <isoport.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_TICKETS = 64 };

static iso_client *client;
static uint64_t refused_before; /* the library's count, before the posts that are unsettled */
static struct {
    iso_ticket ticket;
    uint64_t serial;
} calls[MOST_TICKETS];

/* Ends the process if the daemon is gone. */
static int checked(struct actor *actor, int result) {
    if (result != ISO_E_DISCONNECTED)
        return result;
    actor_note(actor, "disconnected");
    _exit(0);
}

static void must(struct actor *actor, int result) {
    if (checked(actor, result) == 0)
        return;
    fprintf(stderr, "%s: %s\n", iso_strerror(result), iso_last_error(client));
    _exit(1);
}

static iso_address address_of(const struct destination *to) {
    return to->port ? iso_to(to->port) : iso_named(to->name);
}

const char *host_error_name(int code) {
    return iso_strerror(code);
}

uint64_t host_open(struct actor *actor) {
    iso_port port;
    must(actor, iso_open(client, &port));
    return port;
}

void host_close(struct actor *actor, uint64_t port) {
    must(actor, iso_close(client, port));
}

int host_register(struct actor *actor, enum role role, const char *name, uint64_t port,
                  unsigned concurrency) {
    return checked(actor, role == ROLE_OWN     ? iso_register(client, name, port)
                          : role == ROLE_TOPIC ? iso_subscribe(client, name, port)
                                               : iso_join_pool(client, name, port, concurrency));
}

int host_unregister(struct actor *actor, const char *name) {
    return checked(actor, iso_unregister(client, name));
}

uint64_t host_lookup(struct actor *actor, const char *name) {
    iso_port port;
    return checked(actor, iso_lookup(client, name, 0, &port)) ? 0 : port;
}

void host_watch(struct actor *actor, uint64_t port) {
    must(actor, iso_watch(client, port, actor->home));
}

int host_post(struct actor *actor, const struct destination *to, const struct buffer *message, int timeout_ms,
              bool more) {
    static const unsigned publishing_flags[] = {[PUBLISHED] = ISO_PUBLISH, [RETAINED] = ISO_RETAIN};
    unsigned flags = publishing_flags[to->publishing] | (more ? ISO_MORE : ISO_CONFIRM);
    int error = checked(actor, iso_post_with(client, address_of(to), message->data, message->size, flags,
                                             timeout_ms, actor->home));
    if (!more)
        refused_before = iso_posts(client)->refused;
    return error == ISO_E_TIMEOUT || (more && !error) ? UNSETTLED : error;
}

int host_flush(struct actor *actor, unsigned count) {
    int error = checked(actor, iso_flush(client, ISO_FOREVER));
    uint64_t refused = iso_posts(client)->refused - refused_before;
    refused_before += refused;
    return refused == (error ? count : 0) ? error : UNSETTLED;
}

static unsigned find_call(iso_ticket ticket) {
    for (unsigned i = 0; i < MOST_TICKETS; i++)
        if (calls[i].ticket == ticket)
            return i;
    fprintf(stderr, "a call ended that was not open\n");
    _exit(1);
}

int host_call(struct actor *actor, const struct destination *to, const struct buffer *message, int timeout_ms,
              uint64_t serial) {
    iso_ticket ticket;
    int error = checked(
        actor, iso_call_start(client, address_of(to), message->data, message->size, 0, timeout_ms, &ticket));
    if (!error) {
        unsigned place = find_call(0);
        calls[place].ticket = ticket;
        calls[place].serial = serial;
    }
    return error;
}

/* Each post is freed only with the next, so iso_message_finish alone must do. */
void host_release(struct actor *actor, void *handle) {
    (void)actor;
    static iso_message *previous;
    iso_message_free(previous);
    previous = handle;
    iso_message_finish(previous);
}

void host_defer(struct actor *actor, uint64_t call) {
    (void)actor, (void)call;
}

void host_answer(struct actor *actor, uint64_t call, const struct buffer *reply) {
    iso_message *message = (iso_message *)(uintptr_t)call; /* NOLINT(performance-no-int-to-ptr) */
    checked(actor, reply ? iso_reply(client, message, reply->data, reply->size)
                         : iso_reply_error(client, message, "on purpose", NULL, 0));
    iso_message_free(message);
}

static enum action handle(struct actor *actor, iso_message *message) {
    size_t size = 0;
    const void *data = iso_message_data(message, &size);
    struct reader value = data ? reader_of(data, size) : (struct reader){0};
    uint64_t call = iso_message_is_call(message) ? (uintptr_t)message : 0;
    enum action action = ACTION_FINISH;
    if (iso_message_kind(message) == ISO_RESULT) {
        unsigned place = find_call(iso_message_ticket(message));
        calls[place].ticket = 0;
        actor_end_call(actor, calls[place].serial, iso_message_status(message),
                       iso_message_delivered(message), value);
    } else {
        const char *name = iso_message_name(message);
        action = actor_receive(actor, (struct delivery){.port = iso_message_port(message),
                                                        .sender = iso_message_sender(message).id,
                                                        .missed = iso_message_missed(message),
                                                        .name = name,
                                                        .name_size = name ? strlen(name) : 0,
                                                        .is_retained = iso_message_is_retained(message),
                                                        .call = call,
                                                        .handle = message,
                                                        .value = value});
    }
    if (action == ACTION_FAIL)
        iso_message_fail(message, "on purpose");
    if (!call && action != ACTION_KEEP)
        iso_message_free(message);
    return action;
}

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static enum action serve(struct actor *actor) {
    for (int64_t next_tick = 0;;) {
        int64_t left = next_tick - now_ms();
        if (left < 0) {
            left = actor_tick(actor);
            next_tick = now_ms() + left;
        }
        iso_message *message;
        int error = iso_receive(client, (int)left + 1, &message);
        if (error == ISO_E_TIMEOUT)
            continue;
        must(actor, error);
        enum action action = handle(actor, message);
        if (action == ACTION_EXIT || action == ACTION_CRASH)
            return action;
    }
}

int main(int count, char **arguments) {
    static struct actor actor = {.is_client = true};
    if (count != 6)
        return 2;
    actor.journal = open(arguments[1], O_WRONLY | O_CREAT | O_APPEND, 0600);
    snprintf(actor.name, sizeof actor.name, "%s", arguments[2]);
    actor.random = strtoull(arguments[3], NULL, 10);
    actor.worker_pool = arguments[4];
    actor.worker_concurrency = (unsigned)strtoul(arguments[5], NULL, 10);
    must(&actor, iso_connect(&client, NULL));
    actor.id = iso_connection(client)->id;
    must(&actor, iso_open_labelled(client, "home", &actor.home));
    actor_start(&actor, getenv("ISOPORT_TRANSPORT"), 0);
    if (serve(&actor) == ACTION_CRASH)
        _exit(0);
    iso_disconnect(client);
    actor_note(&actor, "left");
    return 0;
}
