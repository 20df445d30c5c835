#include "tests/chaos/actor.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    POOL_CONCURRENCY = 2,
    PROVIDED = 4,
    MOST_OPEN_CALLS = 32,
    LONGEST_BURST = 24,
    LARGEST_PADDING = 12000,
    SITES = 4,
    NAMES_PER_SITE = 8,
    LONGEST_SERIES = 8, /* of publishes */
    FLOOD = 7,          /* this many of the largest messages overflow a mailbox */
    MOST_CHANGES = 8,   /* of subscriptions, in a row */
    LONGEST_DAWDLE_MS = 40
};

/* Many of them overlap. Two also match names such as "slot.1", whose posts they must never get. */
static const char *const patterns[] = {"site.*",   "s*",      "site.0.*", "site.1.*", "site.2.*", "*.1",
                                       "site.*.2", "*t*.3.*", "site.0.0", "site.0.1", "site.1.2", "site.3.7"};
enum { PATTERNS = sizeof patterns / sizeof *patterns, FIRST_PLAIN_NAME = 8 };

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

static void pack(struct actor *actor, struct buffer *out, struct letter letter, bool is_call, bool is_flood) {
    static const char padding[LARGEST_PADDING];
    write_array(out, 4);
    write_uint(out, letter.sender);
    write_uint(out, letter.serial);
    write_bool(out, is_call);
    write_str(out, padding, is_flood ? LARGEST_PADDING : below(actor, 4) ? 0 : below(actor, LARGEST_PADDING));
}

/* All 0 if it is no letter, which the checker then finds that nobody sent. `text` is the letter's padding, or
 * the conductor's command. */
static struct letter unpack(struct reader *reader, struct token *text) {
    struct token token, sender, serial;
    bool is_letter = reader_expect(reader, &token, TOKEN_ARRAY) &&
                     reader_expect(reader, &sender, TOKEN_UINT) &&
                     reader_expect(reader, &serial, TOKEN_UINT) &&
                     reader_expect(reader, &token, TOKEN_BOOL) && reader_expect(reader, text, TOKEN_STR);
    return is_letter ? (struct letter){sender.uint, serial.uint} : (struct letter){0};
}

static void open_port(struct actor *actor, enum role role) {
    const char *names[ROLES] = {actor->name, "pool", "topic", actor->worker_pool};
    const unsigned concurrencies[ROLES] = {0, POOL_CONCURRENCY, 0, actor->worker_concurrency};
    uint64_t port = actor->ports[role] = host_open(actor);
    actor_note(actor, "open %" PRIu64 " %s %u", port, names[role], concurrencies[role]);
    if (!host_register(actor, role, names[role], port, concurrencies[role]))
        actor_note(actor, "named %" PRIu64, port);
}

static void close_port(struct actor *actor, uint64_t port) {
    actor_note(actor, "closing %" PRIu64, port);
    host_close(actor, port);
    actor_note(actor, "closed %" PRIu64, port);
}

static void replace_port(struct actor *actor, enum role role) {
    if (!actor->ports[role])
        return;
    close_port(actor, actor->ports[role]);
    open_port(actor, role);
}

static void open_feed(struct actor *actor) {
    actor->feed = host_open(actor);
    actor_note(actor, "open %" PRIu64 " feed 0", actor->feed);
}

static void subscribe(struct actor *actor, const char *verb, const char *pattern) {
    actor_note(actor, "%s %" PRIu64 " %s", verb, actor->feed, pattern);
    if (!host_register(actor, ROLE_TOPIC, pattern, actor->feed, 0))
        actor_note(actor, "subscribed %" PRIu64 " %s", actor->feed, pattern);
}

static void toggle_pattern(struct actor *actor, unsigned index) {
    actor->patterns ^= 1U << index;
    if (actor->patterns & 1U << index) {
        subscribe(actor, "subscribe", patterns[index]);
        return;
    }
    actor_note(actor, "unsubscribe %" PRIu64 " %s", actor->feed, patterns[index]);
    if (!host_unregister(actor, patterns[index]))
        actor_note(actor, "unsubscribed %" PRIu64 " %s", actor->feed, patterns[index]);
}

void actor_start(struct actor *actor, const char *runtime, uint64_t predecessor) {
    actor_note(actor, "start %s %" PRIu64, runtime, predecessor);
    actor_note(actor, "open %" PRIu64 " home 0", actor->home);
    open_feed(actor); /* before the names, since a reload hands over once it has been asked for those */
    for (unsigned index = 0; index < PATTERNS; index++)
        if (actor->patterns & 1U << index)
            subscribe(actor, "inherit", patterns[index]);
    if (!predecessor)
        toggle_pattern(actor, below(actor, PATTERNS));
    for (enum role role = 0; role < ROLE_WORKER; role++)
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
    static const char *const shared_names[] = {"pool", "workers.bounded", "workers.unbounded", "topic"};
    struct destination to = {0};
    unsigned kind = below(actor, is_call ? 11 : 12), slot = below(actor, SLOTS);
    if (kind < 3 && actor->slot_ports[slot])
        to.port = actor->slot_ports[slot];
    else if (kind < 5)
        snprintf(to.name, sizeof to.name, "slot.%u", slot);
    else if (kind < 8)
        snprintf(to.name, sizeof to.name, "provided.%u", slot % PROVIDED);
    else
        snprintf(to.name, sizeof to.name, "%s", shared_names[kind - 8]);
    return to;
}

static void begin(struct actor *actor, struct buffer *message, bool is_call, const struct destination *to,
                  int timeout_ms) {
    pack(actor, message, (struct letter){actor->id, ++actor->serial}, is_call, to->is_flood);
    const char *verb = is_call ? "call" : "post";
    if (to->publishing)
        actor_note(actor, "publish %" PRIu64 " %s %d", actor->serial, to->name, to->publishing == RETAINED);
    else if (to->port)
        actor_note(actor, "%s %" PRIu64 " %" PRIu64 " %d", verb, actor->serial, to->port, timeout_ms);
    else
        actor_note(actor, "%s %" PRIu64 " %s %d", verb, actor->serial, to->name, timeout_ms);
}

static void note_outcome(struct actor *actor, uint64_t serial, int outcome) {
    if (outcome)
        actor_note(actor, "refused %" PRIu64 " %s", serial, host_error_name(outcome));
    else
        actor_note(actor, "accepted %" PRIu64, serial);
}

static struct destination choose_publish(struct actor *actor) {
    struct destination to = {.publishing = below(actor, 3) ? RETAINED : PUBLISHED};
    unsigned site = below(actor, SITES);
    snprintf(to.name, sizeof to.name, "site.%u.%u", site, below(actor, NAMES_PER_SITE));
    return to;
}

/* Without a destination, each message is published to a name of its own. */
static void send_burst(struct actor *actor, const struct destination *destination, int timeout_ms,
                       unsigned count) {
    uint64_t unsettled[LONGEST_BURST];
    unsigned unsettled_count = 0;
    for (unsigned i = 0; i < count; i++) {
        struct destination to = destination ? *destination : choose_publish(actor);
        scoped_buffer message = {0};
        begin(actor, &message, false, &to, timeout_ms);
        int outcome = host_post(actor, &to, &message, timeout_ms, count > 1);
        if (outcome == UNSETTLED)
            unsettled[unsettled_count++] = actor->serial;
        else
            note_outcome(actor, actor->serial, outcome);
    }
    int outcome = unsettled_count ? host_flush(actor, unsettled_count) : UNSETTLED;
    for (unsigned i = 0; outcome != UNSETTLED && i < unsettled_count; i++)
        note_outcome(actor, unsettled[i], outcome);
}

static void post(struct actor *actor, unsigned count) {
    static const int timeouts[] = {0, 20, WAIT_DEFAULT};
    struct destination to = choose_destination(actor, false);
    send_burst(actor, &to, timeouts[below(actor, 3)], count);
}

static void publish(struct actor *actor) {
    send_burst(actor, NULL, 0, 1 + below(actor, LONGEST_SERIES));
}

/* Overflows the subscribers of a name that several patterns match. */
static void flood(struct actor *actor) {
    struct destination to = {.publishing = below(actor, 2) ? RETAINED : PUBLISHED, .is_flood = true};
    snprintf(to.name, sizeof to.name, "%s",
             patterns[FIRST_PLAIN_NAME + below(actor, PATTERNS - FIRST_PLAIN_NAME)]);
    send_burst(actor, &to, 0, FLOOD);
}

/* A port that has several patterns is likely to give one up. */
static unsigned choose_pattern(struct actor *actor) {
    unsigned index = below(actor, PATTERNS);
    for (int left = __builtin_popcountll(actor->patterns); left && !(actor->patterns & 1U << index); left--)
        index = below(actor, PATTERNS);
    return index;
}

/* The actor takes no message meanwhile. So its own publishes, and its next changes, meet a snapshot that is
 * under way. */
static void change_subscriptions(struct actor *actor) {
    if (below(actor, 4) == 0) {
        close_port(actor, actor->feed);
        actor->patterns = 0;
        open_feed(actor);
    }
    for (unsigned left = 1 + below(actor, MOST_CHANGES); left; left--) {
        toggle_pattern(actor, choose_pattern(actor));
        unsigned choice = below(actor, 8);
        if (choice == 0)
            flood(actor);
        else if (choice < 3)
            publish(actor);
    }
    if (actor->is_client && below(actor, 2))
        usleep(1000 * below(actor, LONGEST_DAWDLE_MS));
}

static void call(struct actor *actor) {
    const int timeouts[] = {2, 50, WAIT_DEFAULT, actor->is_client ? WAIT_FOREVER : 500};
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
    struct letter echo = status ? (struct letter){0} : unpack(&reply, &(struct token){0});
    actor->open_calls--;
    actor_note(actor, "ended %" PRIu64 " %s %d %" PRIu64 " %" PRIu64, serial,
               status ? host_error_name(status) : "reply", !status || delivered, echo.sender, echo.serial);
}

static void echo(struct actor *actor, uint64_t call, struct letter letter) {
    scoped_buffer reply = {0};
    pack(actor, &reply, letter, false, false);
    host_answer(actor, call, &reply);
}

/* The oldest goes first, since the checker relies on a client to finish each port's posts in order. */
static void release_kept(struct actor *actor) {
    for (unsigned i = 0; i < actor->kept_count; i++) {
        const struct kept_post *kept = &actor->kept[i];
        actor_note(actor, "released %" PRIu64 " %" PRIu64 " %" PRIu64, kept->port, kept->letter.sender,
                   kept->letter.serial);
        host_release(actor, kept->handle);
    }
    actor->kept_count = 0;
}

int actor_tick(struct actor *actor) {
    release_kept(actor);
    while (actor->held_count) {
        const struct held_call *held = &actor->held[--actor->held_count];
        echo(actor, held->call, held->letter);
    }
    if (actor->is_quiet) {
        if (!actor->awaits_markers)
            subscribe(actor, "subscribe", "marker");
        actor->awaits_markers = true;
        return 10;
    }
    if (actor->is_client && !actor->ports[ROLE_WORKER] && below(actor, 12) == 0)
        open_port(actor, ROLE_WORKER);
    unsigned choice = below(actor, 100);
    if (choice < 2)
        replace_port(actor, below(actor, ROLES));
    else if (choice < 10)
        actor->is_quiet = host_lookup(actor, "stopping") != 0;
    else if (choice < 20)
        learn_slot(actor, below(actor, SLOTS));
    else if (choice < 30)
        post(actor, 1 + below(actor, LONGEST_BURST));
    else if (choice < 56)
        post(actor, 1);
    else if (choice < 58)
        publish(actor);
    else if (choice < 62)
        change_subscriptions(actor);
    else
        for (unsigned left = 1 + below(actor, 3); left && actor->open_calls < MOST_OPEN_CALLS; left--)
            call(actor);
    return (int)below(actor, 20);
}

void actor_stop(struct actor *actor) {
    post(actor, 1 + below(actor, LONGEST_BURST));
}

static void answer(struct actor *actor, uint64_t call, struct letter letter) {
    if (letter.serial % 8 == 0) {
        host_answer(actor, call, NULL);
    } else if (letter.serial % 8 < 3 && actor->held_count < MOST_HELD) {
        host_defer(actor, call);
        actor->held[actor->held_count++] = (struct held_call){call, letter};
    } else {
        echo(actor, call, letter);
    }
}

static enum action choose_action(const struct actor *actor, uint64_t port, struct letter letter,
                                 const struct token *text) {
    if (port == actor->home)
        return token_equals(text, "exit")    ? ACTION_EXIT
               : token_equals(text, "crash") ? ACTION_CRASH
                                             : ACTION_FINISH;
    if (port == actor->ports[ROLE_WORKER])
        return ACTION_KEEP;
    return letter.serial % 32 == 0 ? ACTION_FAIL : ACTION_FINISH;
}

static enum action receive_letter(struct actor *actor, struct delivery delivery) {
    struct token text = {0};
    struct letter letter = unpack(&delivery.value, &text);
    enum action action = delivery.call || delivery.is_retained
                             ? ACTION_FINISH
                             : choose_action(actor, delivery.port, letter, &text);
    if (action == ACTION_KEEP && actor->kept_count == MOST_KEPT)
        release_kept(actor);
    bool fails = action == ACTION_FAIL || (action == ACTION_CRASH && !actor->is_client);
    const char *plan = fails ? "fail" : action == ACTION_KEEP ? "keep" : "finish";
    bool has_true_sender = (delivery.sender == letter.sender) != delivery.is_retained;
    actor_note(actor, "got %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %s %.*s %d", delivery.port,
               has_true_sender ? letter.sender : 0, letter.serial, delivery.missed, plan,
               delivery.name ? (int)delivery.name_size : -1, delivery.name ? delivery.name : "none",
               delivery.is_retained);
    if (token_equals(&text, "marker"))
        actor->marker = letter.serial;
    if (delivery.call)
        answer(actor, delivery.call, letter);
    else if (action == ACTION_KEEP)
        actor->kept[actor->kept_count++] = (struct kept_post){delivery.handle, delivery.port, letter};
    else if (token_equals(&text, "close"))
        replace_port(actor, ROLE_WORKER);
    return action;
}

static void mourn(struct actor *actor, uint64_t port) {
    uint64_t holder = 0;
    for (unsigned slot = 0; slot < SLOTS; slot++)
        if (actor->slot_ports[slot] == port)
            holder = look_up_slot(actor, slot);
    actor_note(actor, "notice %" PRIu64 " %" PRIu64, port, holder);
}

/* Reads the notice of a closed port, or a bounce. */
static void read_notice(struct actor *actor, struct reader *fields, uint32_t count) {
    struct letter bounced = {0};
    struct token key, port = {0}, reason = {0}, delivered = {.boolean = true};
    while (count-- && reader_next(fields, &key)) {
        if (token_equals(&key, "closed") && reader_expect(fields, &port, TOKEN_PORT)) {
            mourn(actor, port.uint);
            return;
        }
        if (token_equals(&key, "message"))
            bounced = unpack(fields, &(struct token){0});
        else if (token_equals(&key, "to"))
            reader_expect(fields, &port, TOKEN_PORT);
        else if (token_equals(&key, "reason"))
            reader_expect(fields, &reason, TOKEN_STR);
        else if (token_equals(&key, "delivered"))
            reader_expect(fields, &delivered, TOKEN_BOOL);
        else
            reader_skip(fields);
    }
    actor_note(actor, "bounced %" PRIu64 " %" PRIu64 " %.*s %d", bounced.serial, port.uint, (int)reason.size,
               (const char *)reason.bytes, delivered.boolean);
}

/* The conductor ends a round with these calls. */
static void obey(struct actor *actor, uint64_t call, const struct token *word) {
    actor->is_quiet |= token_equals(word, "quiet");
    if (token_equals(word, "finish"))
        actor_note(actor, "done");
    scoped_buffer reply = {0};
    write_uint(&reply, token_equals(word, "marker") ? actor->marker : actor->open_calls);
    host_answer(actor, call, &reply);
}

enum action actor_receive(struct actor *actor, struct delivery delivery) {
    struct reader rest = delivery.value;
    struct token first;
    reader_next(&rest, &first);
    if (delivery.port != actor->home || first.type == TOKEN_ARRAY)
        return receive_letter(actor, delivery);
    if (first.type == TOKEN_MAP)
        read_notice(actor, &rest, first.size);
    else
        obey(actor, delivery.call, &first);
    return ACTION_FINISH;
}
