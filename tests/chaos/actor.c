#include "tests/chaos/actor.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { PROVIDED = 4, MOST_OPEN_CALLS = 32, LONGEST_BURST = 24, LARGEST_PADDING = 12000 };

/* One write for each record, so that a SIGKILL takes back nothing. */
void actor_note(const struct actor *actor, const char *format, ...) {
    char text[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    char line[192];
    int size = snprintf(line, sizeof line, "%" PRId64 " %" PRIu64 " %s\n",
                        (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000, actor->id, text);
    if (write(actor->journal, line, (size_t)size) != size)
        abort();
}

static unsigned below(struct actor *actor, unsigned bound) {
    actor->random = actor->random * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(actor->random >> 33) % bound;
}

static void pack(struct actor *actor, struct buffer *out, struct letter letter, bool is_call) {
    static const char padding[LARGEST_PADDING];
    write_array(out, 4);
    write_uint(out, letter.sender);
    write_uint(out, letter.serial);
    write_bool(out, is_call);
    write_str(out, padding, below(actor, 4) ? 0 : below(actor, LARGEST_PADDING));
}

/* All 0 if it is no letter, which the checker then finds that nobody sent. */
static struct letter unpack(struct reader *reader) {
    struct token token, sender, serial;
    bool is_letter = reader_expect(reader, &token, TOKEN_ARRAY) &&
                     reader_expect(reader, &sender, TOKEN_UINT) &&
                     reader_expect(reader, &serial, TOKEN_UINT) &&
                     reader_expect(reader, &token, TOKEN_BOOL) && reader_expect(reader, &token, TOKEN_STR);
    return is_letter ? (struct letter){sender.uint, serial.uint} : (struct letter){0};
}

static void open_port(struct actor *actor, enum role role) {
    const char *name = role == ROLE_OWN ? actor->name : role == ROLE_POOL ? "pool" : "topic";
    uint64_t port = actor->ports[role] = host_open(actor);
    actor_note(actor, "open %" PRIu64 " %s", port, name);
    if (!host_register(actor, role, name, port))
        actor_note(actor, "named %" PRIu64, port);
}

static void replace_port(struct actor *actor, enum role role) {
    actor_note(actor, "closing %" PRIu64, actor->ports[role]);
    host_close(actor, actor->ports[role]);
    actor_note(actor, "closed %" PRIu64, actor->ports[role]);
    open_port(actor, role);
}

void actor_start(struct actor *actor, const char *runtime, uint64_t predecessor) {
    actor_note(actor, "start %s %" PRIu64, runtime, predecessor);
    for (enum role role = 0; role < ROLES; role++)
        open_port(actor, role);
}

static uint64_t look_up_slot(struct actor *actor, unsigned slot) {
    char name[24];
    snprintf(name, sizeof name, "slot.%u", slot);
    return host_lookup(actor, name);
}

static void learn_slot(struct actor *actor, unsigned slot) {
    uint64_t port = look_up_slot(actor, slot);
    if (!port || port == actor->slot_ports[slot])
        return;
    actor->slot_ports[slot] = port;
    actor_note(actor, "watch %" PRIu64, port);
    host_watch(actor, port);
}

static struct destination choose_destination(struct actor *actor, bool is_call) {
    struct destination to = {0};
    unsigned kind = below(actor, is_call ? 9 : 10), slot = below(actor, SLOTS);
    if (kind < 3 && actor->slot_ports[slot])
        to.port = actor->slot_ports[slot];
    else if (kind < 5)
        snprintf(to.name, sizeof to.name, "slot.%u", slot);
    else if (kind < 8)
        snprintf(to.name, sizeof to.name, "provided.%u", slot % PROVIDED);
    else
        snprintf(to.name, sizeof to.name, "%s", kind == 8 ? "pool" : "topic");
    return to;
}

static void begin(struct actor *actor, struct buffer *message, bool is_call, const struct destination *to,
                  int timeout_ms) {
    pack(actor, message, (struct letter){actor->id, ++actor->serial}, is_call);
    const char *verb = is_call ? "call" : "post";
    if (to->port)
        actor_note(actor, "%s %" PRIu64 " %" PRIu64 " %d", verb, actor->serial, to->port, timeout_ms);
    else
        actor_note(actor, "%s %" PRIu64 " %s %d", verb, actor->serial, to->name, timeout_ms);
}

static void post(struct actor *actor, unsigned count) {
    static const int timeouts[] = {0, 20, WAIT_DEFAULT};
    struct destination to = choose_destination(actor, false);
    int timeout_ms = timeouts[below(actor, 3)];
    uint64_t unsettled[LONGEST_BURST];
    unsigned unsettled_count = 0;
    for (unsigned i = 0; i < count; i++) {
        scoped_buffer message = {0};
        begin(actor, &message, false, &to, timeout_ms);
        int outcome = host_post(actor, &to, &message, timeout_ms, count > 1);
        if (outcome == UNSETTLED)
            unsettled[unsettled_count++] = actor->serial;
        else if (outcome)
            actor_note(actor, "refused %" PRIu64 " %s", actor->serial, host_error_name(outcome));
        else
            actor_note(actor, "accepted %" PRIu64, actor->serial);
    }
    if (unsettled_count && host_flush(actor))
        for (unsigned i = 0; i < unsettled_count; i++)
            actor_note(actor, "accepted %" PRIu64, unsettled[i]);
}

static void call(struct actor *actor) {
    const int timeouts[] = {2, 50, WAIT_DEFAULT, actor->may_wait_forever ? WAIT_FOREVER : 500};
    struct destination to = choose_destination(actor, true);
    int timeout_ms = timeouts[below(actor, 4)];
    scoped_buffer message = {0};
    begin(actor, &message, true, &to, timeout_ms);
    actor->open_calls++;
    int error = host_call(actor, &to, &message, timeout_ms, actor->serial);
    if (error)
        actor_end_call(actor, actor->serial, error, false, (struct reader){0});
}

void actor_end_call(struct actor *actor, uint64_t serial, int status, bool delivered, struct reader reply) {
    struct letter echo = status ? (struct letter){0} : unpack(&reply);
    actor->open_calls--;
    actor_note(actor, "ended %" PRIu64 " %s %d %" PRIu64 " %" PRIu64, serial,
               status ? host_error_name(status) : "reply", !status || delivered, echo.sender, echo.serial);
}

static void echo(struct actor *actor, uint64_t call, struct letter letter) {
    scoped_buffer reply = {0};
    pack(actor, &reply, letter, false);
    host_answer(actor, call, &reply);
}

int actor_tick(struct actor *actor) {
    while (actor->held_count) {
        const struct held_call *held = &actor->held[--actor->held_count];
        echo(actor, held->call, held->letter);
    }
    if (actor->is_quiet)
        return 10;
    unsigned choice = below(actor, 100);
    if (choice < 2)
        replace_port(actor, below(actor, ROLES));
    else if (choice < 20)
        learn_slot(actor, below(actor, SLOTS));
    else if (choice < 30)
        post(actor, 1 + below(actor, LONGEST_BURST));
    else if (choice < 60)
        post(actor, 1);
    else
        for (unsigned left = 1 + below(actor, 3); left && actor->open_calls < MOST_OPEN_CALLS; left--)
            call(actor);
    return (int)below(actor, 20);
}

void actor_receive(struct actor *actor, uint64_t port, uint64_t call, uint64_t sender, uint64_t missed,
                   struct reader message) {
    struct letter letter = unpack(&message);
    actor_note(actor, "got %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64, port,
               sender == letter.sender ? sender : 0, letter.serial, missed);
    if (!call)
        return;
    if (letter.serial % 8 == 0) {
        host_answer(actor, call, NULL);
    } else if (letter.serial % 8 < 3 && actor->held_count < MOST_HELD) {
        host_defer(actor, call);
        actor->held[actor->held_count++] = (struct held_call){call, letter};
    } else {
        echo(actor, call, letter);
    }
}

static void mourn(struct actor *actor, uint64_t port) {
    uint64_t holder = 0;
    for (unsigned slot = 0; slot < SLOTS; slot++)
        if (actor->slot_ports[slot] == port)
            holder = look_up_slot(actor, slot);
    actor_note(actor, "notice %" PRIu64 " %" PRIu64, port, holder);
}

static void read_notice(struct actor *actor, struct reader *fields, uint32_t count) {
    struct letter bounced = {0};
    struct token key, port;
    while (count-- && reader_next(fields, &key)) {
        if (token_equals(&key, "closed") && reader_expect(fields, &port, TOKEN_PORT)) {
            mourn(actor, port.uint);
            return;
        }
        if (token_equals(&key, "message"))
            bounced = unpack(fields);
        else
            reader_skip(fields);
    }
    actor_note(actor, "bounced %" PRIu64, bounced.serial);
}

enum command actor_receive_at_home(struct actor *actor, uint64_t call, struct reader message) {
    struct token first;
    reader_next(&message, &first);
    if (first.type == TOKEN_MAP)
        read_notice(actor, &message, first.size);
    actor->is_quiet |= token_equals(&first, "quiet");
    if (token_equals(&first, "finish"))
        actor_note(actor, "done");
    enum command command = token_equals(&first, "exit")    ? COMMAND_EXIT
                           : token_equals(&first, "crash") ? COMMAND_CRASH
                                                           : COMMAND_NONE;
    if (call) {
        scoped_buffer reply = {0};
        write_uint(&reply, actor->open_calls);
        host_answer(actor, call, &reply);
    }
    return command;
}
