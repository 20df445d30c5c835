/* Random posts, takes, timeouts and closes at one small mailbox, compared after each step with a model of
 * admission and blocked sends. */
#include "tests/unit/delivery/cases.h"

enum { STEPS = 3000, SENDERS = 3, PORTS = 2, MOST_HOURS = 7 };

enum stage { GONE, WAITING, QUEUED, TAKEN };

/* The model of a message. Its number is its index. */
static struct record {
    enum stage stage;
    unsigned sender, port, hours, accepted_as; /* `accepted_as` orders the queue */
    size_t cost;
    bool has_own_timeout, overflows;
    struct message *message; /* while it is TAKEN */
} records[STEPS];

static struct {
    int count, oldest; /* all records before `oldest` are GONE */
    size_t used, to_refund;
    bool fails_fast;
    unsigned accepted, finished, dead_letters;
    struct transcript outcomes[SENDERS];
} model;

static struct actor *senders[SENDERS];
static struct port *ports[PORTS];
static int last_taken[SENDERS];

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a variable
#define for_each_record(item, wanted)                                                        \
    for (struct record *item = records + model.oldest; item < records + model.count; item++) \
        if (item->stage == (wanted))
// NOLINTEND(bugprone-macro-parentheses)

static int number_of_record(const struct record *record) {
    return (int)(record - records);
}

static bool has_waiting_sends(void) {
    for_each_record (record, WAITING)
        return true;
    return false;
}

static void model_accept(struct record *record) {
    record->stage = QUEUED;
    record->accepted_as = model.accepted++;
    model.used += record->cost;
}

static void model_end_wait(struct record *record, int error) {
    transcript_add(&model.outcomes[record->sender], "%d:%s", number_of_record(record), error_name(error));
    record->stage = GONE;
    if (error)
        return;
    model_accept(record);
    model.fails_fast = false;
}

static void model_retry(void) {
    model.fails_fast &= model.used > MAILBOX_SIZE / 2;
    for_each_record (record, WAITING) {
        if (model.used + record->cost > MAILBOX_SIZE)
            return;
        model_end_wait(record, 0);
    }
}

static int model_admit(const struct record *record, enum if_full if_full) {
    if (if_full == IF_FULL_OVERFLOW)
        return model.used + record->cost < 2 * MAILBOX_SIZE ? ACCEPTED : ISO_E_FULL;
    if (model.fails_fast && !record->has_own_timeout)
        return ISO_E_FULL;
    if (model.used + record->cost <= MAILBOX_SIZE && !has_waiting_sends())
        return ACCEPTED;
    return if_full == IF_FULL_WAIT ? BLOCKED : ISO_E_FULL;
}

/* Each step acts on the broker and on the model. */

static void step_post(void) {
    struct record *record = &records[model.count];
    *record = (struct record){0};
    record->sender = random_below(SENDERS);
    record->port = random_below(PORTS);
    record->cost = (1 + random_below(8)) * COST / 4;
    record->has_own_timeout = random_below(2);
    record->hours = record->has_own_timeout ? 1 + random_below(MOST_HOURS) : SEND_TIMEOUT / HOUR;
    enum if_full if_full = random_below(4) ? IF_FULL_WAIT : random_below(2) ? IF_FULL_FAIL : IF_FULL_OVERFLOW;
    record->overflows = if_full == IF_FULL_OVERFLOW;

    struct send send = with_cost(to_port(ports[record->port], model.count), record->cost);
    send.if_full = if_full;
    send.timeout_ms = record->has_own_timeout ? (int64_t)record->hours * HOUR : TIMEOUT_DEFAULT;
    int expected = model_admit(record, if_full);
    require(post(senders[record->sender], send) == expected);
    model.count++;
    if (expected == ACCEPTED)
        model_accept(record);
    else if (expected == BLOCKED)
        record->stage = WAITING;
}

static void step_take(void) {
    if (model.to_refund) {
        model.used -= model.to_refund;
        model.to_refund = 0;
        model.fails_fast = false;
        model_retry();
    }
    struct record *next = NULL;
    for_each_record (record, QUEUED)
        next = next && next->accepted_as < record->accepted_as ? next : record;
    struct message *message = take_message(receiver);
    require((message != NULL) == (next != NULL));
    if (!next)
        return;
    int number = number_of(message_value(message));
    require(number == number_of_record(next));
    next->stage = TAKEN;
    next->message = message;
    if (!next->overflows) { /* only overflow may pass its sender's blocked sends */
        require(number > last_taken[next->sender]);
        last_taken[next->sender] = number;
    }
}

static void step_finish(void) {
    for_each_record (record, TAKEN) {
        if (!random_below(3))
            continue;
        actor_finish_message(receiver, record->message);
        record->stage = GONE;
        model.to_refund += record->cost;
        model.finished++;
    }
}

static void step_expire(void) {
    unsigned last_hour = 1 + random_below(MOST_HOURS);
    bool has_expired = false;
    for_each_record (record, WAITING) {
        if (record->has_own_timeout || record->hours > last_hour)
            continue;
        model_end_wait(record, ISO_E_FULL);
        model.fails_fast = has_expired = true;
    }
    for (unsigned hour = 1; hour <= last_hour; hour++) {
        for_each_record (record, WAITING) {
            if (record->hours != hour)
                continue;
            model_end_wait(record, ISO_E_FULL);
            has_expired = true;
        }
    }
    if (has_expired)
        model_retry();
    expire_within(receiver, (int64_t)last_hour * HOUR);
}

static void step_replace_port(unsigned index) {
    for_each_record (record, QUEUED) {
        if (record->port != index)
            continue;
        record->stage = GONE;
        model.used -= record->cost;
        model.dead_letters++;
    }
    for_each_record (record, WAITING)
        if (record->port == index)
            model_end_wait(record, ISO_E_CLOSED);
    model_retry();
    port_close(ports[index]);
    ports[index] = new_port(receiver);
}

static void compare(void) {
    require(receiver->mailbox.used == model.used);
    require(receiver->mailbox.fail_fast == model.fails_fast);
    require(broker.dead_letters == model.dead_letters);
    for (unsigned index = 0; index < SENDERS; index++) {
        require_text(take_outcomes(senders[index]), model.outcomes[index].text);
        model.outcomes[index].text[0] = '\0';
    }
    while (model.oldest < model.count && records[model.oldest].stage == GONE)
        model.oldest++;
}

static uint64_t count_model_accepted(void) {
    uint64_t sums[COUNTER_COUNT];
    counters_sum(sums);
    return sums[COUNTER_MESSAGES];
}

START_TEST(a_mailbox_with_blocked_sends_follows_the_model) {
    use_seed(_i);
    memset(&model, 0, sizeof model);
    for (unsigned index = 0; index < SENDERS; index++) {
        senders[index] = new_actor(&plain_ops);
        last_taken[index] = -1;
    }
    for (unsigned index = 0; index < PORTS; index++)
        ports[index] = new_port(receiver);
    uint64_t accepted_before = count_model_accepted();

    for (int step = 0; step < STEPS; step++) {
        unsigned action = random_below(100);
        if (action < 40)
            step_post();
        else if (action < 72)
            step_take();
        else if (action < 93)
            step_finish();
        else if (action < 98)
            step_expire();
        else
            step_replace_port(random_below(PORTS));
        compare();
    }
    while (model.oldest < model.count) {
        step_take();
        step_finish();
        compare();
    }
    require(count_model_accepted() - accepted_before == model.finished + broker.dead_letters);
    require(model.finished && broker.dead_letters && broker.refusals[-ISO_E_FULL]);
}
END_TEST

TCase *mailbox_model_tests(void) {
    TCase *tests = tcase_create("mailbox_model");
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_seeded_test(tests, a_mailbox_with_blocked_sends_follows_the_model);
    return tests;
}
