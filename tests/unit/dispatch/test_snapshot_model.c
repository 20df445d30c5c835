/* Random publishes, subscriptions and reads, against a model of what each subscriber is owed. A snapshot is
 * several portions long, so most publishes fall into the middle of one. */
#include "daemon/topic/publish.h"
#include "proto/glob_match.h"
#include "tests/unit/dispatch/cases.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum { NAMES = 200, READERS = 3, MOST_PATTERNS = 3, MOST_UNREAD = 30, STEPS = 4000, MESSAGE_COST = 160 };

static const char *const patterns[] = {"*", "n.1*", "*7", "n.*1*", "n.042", "n.0*"};

struct reader_model {
    struct port *port;
    const char *patterns[MOST_PATTERNS];
    unsigned pattern_count;
    int owed_value[NAMES], owed_since[NAMES]; /* the first is 0 if no retained value is owed */
    int unread[MOST_UNREAD];                  /* the posts that are owed, oldest first */
    unsigned unread_count, owed_count;
};

static struct reader_model readers[READERS];
static char names[NAMES][8];
static int current[NAMES], last_number;
static unsigned values_read;

static bool is_subscribed(const struct reader_model *reader, const char *name) {
    for (unsigned index = 0; index < reader->pattern_count; index++)
        if (glob_match(reader->patterns[index], name, strlen(name), GLOB_STAR_MATCHES_ALL))
            return true;
    return false;
}

static void check_post(struct reader_model *reader, int number) {
    require(reader->unread_count && reader->unread[0] == number);
    memmove(reader->unread, reader->unread + 1, --reader->unread_count * sizeof *reader->unread);
    for (unsigned name = 0; name < NAMES; name++)
        require(!reader->owed_value[name] || reader->owed_since[name] >= number);
}

/* The next portion comes from a worker, so this may have to wait for it. */
static void read_one(struct reader_model *reader) {
    struct actor *actor = reader->port->owner;
    struct message *message;
    while (!(message = take_message(actor)))
        sched_yield();
    int number = number_of(message_value(message));
    require(!message->missed);
    if (message->is_retained) {
        char name[sizeof *names] = "";
        memcpy(name, message_name(message), message->name_size);
        int *owed = &reader->owed_value[strtol(name + strlen("n."), NULL, 10)];
        require(*owed == number);
        *owed = 0;
        reader->owed_count--;
        values_read++;
    } else {
        check_post(reader, number);
    }
    actor_finish_message(actor, message);
}

static void publish(unsigned name, bool retains) {
    int number = ++last_number;
    for (struct reader_model *reader = readers; reader < readers + READERS; reader++) {
        while (reader->unread_count == MOST_UNREAD)
            read_one(reader);
        if (is_subscribed(reader, names[name]))
            reader->unread[reader->unread_count++] = number;
    }
    struct send send = with_cost(to_name(names[name], number), MESSAGE_COST);
    struct blocked_send *blocked;
    require(!post_or_publish(sender, &send, retains ? POST_RETAIN : POST_PUBLISH, &blocked, &fault) &&
            !blocked);
    if (retains)
        current[name] = number;
}

static void subscribe(struct reader_model *reader, const char *pattern) {
    if (register_as(reader->port, pattern, NAME_TOPIC, 0) == ISO_E_EXISTS)
        return;
    for (unsigned name = 0; name < NAMES; name++) {
        if (!current[name] || is_subscribed(reader, names[name]) ||
            !glob_match(pattern, names[name], strlen(names[name]), GLOB_STAR_MATCHES_ALL))
            continue;
        reader->owed_value[name] = current[name];
        reader->owed_since[name] = last_number;
        reader->owed_count++;
    }
    reader->patterns[reader->pattern_count++] = pattern;
}

static void replace(struct reader_model *reader) {
    if (reader->port)
        end_actor(reader->port->owner);
    *reader = (struct reader_model){.port = new_port(new_actor(&plain_ops))};
}

static void take_step(void) {
    struct reader_model *reader = &readers[random_below(READERS)];
    unsigned choice = random_below(100);
    if (choice < 40)
        publish(random_below(NAMES), choice < 30);
    else if (choice < 43 && reader->pattern_count < MOST_PATTERNS)
        subscribe(reader, patterns[random_below(sizeof patterns / sizeof *patterns)]);
    else if (choice == 43)
        replace(reader);
    else if (reader->unread_count || reader->owed_count)
        read_one(reader);
}

START_TEST(a_subscriber_gets_each_value_as_it_was_and_then_every_post_once_and_in_order) {
    use_seed(_i);
    for (struct reader_model *reader = readers; reader < readers + READERS; reader++)
        replace(reader);
    for (unsigned name = 0; name < NAMES; name++) {
        snprintf(names[name], sizeof names[name], "n.%03u", name);
        publish(name, name % 4);
    }
    for (int step = 0; step < STEPS; step++)
        take_step();
    for (struct reader_model *reader = readers; reader < readers + READERS; reader++) {
        while (reader->unread_count || reader->owed_count)
            read_one(reader);
        ck_assert_ptr_null(take_message(reader->port->owner));
    }
    ck_assert_uint_gt(values_read, NAMES);
}
END_TEST

TCase *snapshot_model_tests(void) {
    TCase *tests = tcase_create("snapshot_model");
    tcase_add_checked_fixture(tests, dispatch_setup, dispatch_teardown);
    tcase_add_seeded_test(tests,
                          a_subscriber_gets_each_value_as_it_was_and_then_every_post_once_and_in_order);
    return tests;
}
