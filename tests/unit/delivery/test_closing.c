/* What others hear when a port or an actor closes: watches, dead letters and bounces. */
#include "daemon/actor/deferred.h"
#include "daemon/delivery/watch.h"
#include "tests/unit/delivery/cases.h"

#include <inttypes.h>

static struct port *listener; /* the sender's */
static uint64_t id;           /* of `port` */

static void setup(void) {
    fixture_setup();
    listener = new_port(sender);
    id = port->id;
}

/* The text of a map whose first field is `key`, with `port` as its value. */
static const char *about_port(const char *key, const char *other_fields) {
    static struct transcript json;
    json.text[0] = '\0';
    transcript_add(&json, "{\"%s\":{\"$port\":%" PRIu64 "},%s}", key, id, other_fields);
    return json.text;
}

static void watch(struct port *by, uint64_t subject) {
    require(watch_add(by, subject, &fault) == 0);
}

static void post_with_bounce(void) {
    struct send send = to_id(id, 0);
    send.value = value_of("\xa2hi", 3);
    send.bounce = listener->id;
    require(post(sender, send) == ACCEPTED);
}

/* Watches */

START_TEST(watching_twice_gives_one_notification_at_the_close) {
    watch(listener, id);
    watch(listener, id);
    ck_assert_str_eq(receive_all(sender), "");
    port_close(port);
    ck_assert_str_eq(receive_all(sender), about_port("closed", "\"reason\":\"closed\""));
    ck_assert_uint_eq(sender->slots, 0);
}
END_TEST

START_TEST(every_watcher_hears_why_an_actor_ended) {
    struct port *other = new_port(new_actor_with_quota());
    watch(listener, id);
    watch(other, id);
    close_actor(receiver);
    ck_assert_str_eq(receive_all(sender), about_port("closed", "\"reason\":\"killed\""));
    ck_assert_str_eq(receive_all(other->owner), about_port("closed", "\"reason\":\"killed\""));
}
END_TEST

START_TEST(watching_a_closed_port_notifies_at_once) {
    port_close(port);
    watch(listener, id);
    ck_assert_str_eq(receive_all(sender), about_port("closed", "\"reason\":\"closed\""));
}
END_TEST

START_TEST(a_watch_ends_silently_when_it_is_removed_or_its_listener_closes) {
    struct port *closing = new_port(sender);
    watch(listener, id);
    watch(closing, id);
    watch(closing, closing->id);
    watch_remove(listener, id);
    port_close(closing);
    ck_assert(!sender->slots && !broker.watches.count);
    port_close(port);
    ck_assert_str_eq(receive_all(sender), "");
}
END_TEST

START_TEST(a_watch_holds_a_slot_until_its_notification_is_finished) {
    broker.limits.requests = 1;
    watch(listener, id);
    port_close(port);
    ck_assert_int_eq(watch_add(listener, id, &fault), ISO_E_LIMIT);
    receive_all(sender);
    ck_assert_int_eq(watch_add(listener, id, &fault), 0);
}
END_TEST

START_TEST(a_notification_enters_the_fullest_mailbox_after_the_last_message_of_its_subject) {
    watch(listener, id);
    struct send last = with_cost(to_port(listener, 1), 2 * MAILBOX_SIZE - 1);
    ck_assert_int_eq(post(receiver, with_if_full(last, IF_FULL_OVERFLOW)), ACCEPTED);
    close_actor(receiver);
    ck_assert_int_eq(receive_one(sender), 1);
    ck_assert_str_eq(receive_all(sender), about_port("closed", "\"reason\":\"killed\""));
}
END_TEST

START_TEST(an_exit_listener_gets_its_latest_response_and_an_error_listener_each_report) {
    registry_lock(&broker);
    require(watch_set(WATCH_EXIT, port, listener, numbered(1, COST), &fault) == 0);
    require(watch_set(WATCH_EXIT, port, listener, numbered(2, COST), &fault) == 0);
    require(watch_set(WATCH_ERROR, port, listener, VALUE_NIL, &fault) == 0);
    watch_report_error(port, numbered(3, COST), false);
    watch_report_error(port, numbered(4, COST), true);
    watch_report_error(port, numbered(5, COST), false);
    registry_unlock(&broker);
    close_actor(receiver);
    ck_assert_str_eq(receive_all(sender), "3 4 2");
}
END_TEST

/* Dead letters */

START_TEST(only_the_unread_messages_of_a_closed_port_become_dead_letters) {
    struct port *other = new_port(receiver);
    post_range(port, 1, 2);
    post_range(other, 3, 3);
    post_range(port, 4, 4);
    struct message *taken = take_message(receiver);
    port_set_mode(port, PORT_ON_HOLD);
    ck_assert_str_eq(receive_all(receiver), "3");
    port_close(port);
    actor_finish_message(receiver, taken);
    ck_assert_str_eq(take_events(), "dead_letter:2 dead_letter:4");
    ck_assert_uint_eq(broker.dead_letters, 2);
}
END_TEST

START_TEST(an_abandoned_message_is_a_dead_letter) {
    post_range(port, 1, 1);
    actor_abandon_message(receiver, take_message(receiver), (struct loss){ISO_E_FAILED, "it failed", true});
    ck_assert_str_eq(take_events(), "dead_letter:1");
}
END_TEST

START_TEST(an_unread_notification_is_no_dead_letter) {
    watch(listener, id);
    port_close(port);
    port_close(listener);
    ck_assert_str_eq(take_events(), "");
    ck_assert(!broker.dead_letters && !sender->slots);
}
END_TEST

START_TEST(a_bounce_returns_the_value_before_the_watchers_are_told) {
    watch(listener, id);
    post_with_bounce();
    close_actor(receiver);
    struct transcript expected = {0};
    transcript_add(&expected, "%s",
                   about_port("to", "\"reason\":\"closed\",\"delivered\":false,\"message\":\"hi\""));
    transcript_add(&expected, "%s", about_port("closed", "\"reason\":\"killed\""));
    ck_assert_str_eq(receive_all(sender), expected.text);
}
END_TEST

START_TEST(a_bounce_to_a_full_mailbox_leaves_out_the_value) {
    post_with_bounce();
    ck_assert_int_eq(post(receiver, with_cost(to_port(listener, 1), MAILBOX_SIZE)), ACCEPTED);
    port_close(port);
    ck_assert_int_eq(receive_one(sender), 1);
    ck_assert_str_eq(receive_all(sender), about_port("to", "\"reason\":\"closed\",\"delivered\":false"));
}
END_TEST

START_TEST(a_bounce_that_cannot_even_overflow_is_counted_as_refused) {
    post_with_bounce();
    struct send filler = with_cost(to_port(listener, 1), 2 * MAILBOX_SIZE - 1);
    ck_assert_int_eq(post(receiver, with_if_full(filler, IF_FULL_OVERFLOW)), ACCEPTED);
    port_close(port);
    ck_assert_uint_eq(broker.refusals[-ISO_E_FULL], 1);
    ck_assert_str_eq(receive_all(sender), "1");
}
END_TEST

/* Closes with more to do than one hold of the registry may */

enum { MANY = 3 * REGISTRY_BUDGET };

static void ignore_dead_letter(struct actor *actor, const struct message *message, const char *cause) {
    (void)actor, (void)message, (void)cause;
}

static void allow_many(void) {
    broker.limits.mailbox_size = 32 << 20;
    broker.limits.ports = broker.limits.requests = MANY;
    observer.on_dead_letter = ignore_dead_letter;
}

START_TEST(the_end_of_a_long_backlog_is_deferred_and_the_watches_wait_behind_it) {
    allow_many();
    for (int number = 0; number < MANY; number++)
        require(post(sender, with_cost(to_port(port, 1), 256)) == ACCEPTED);
    watch(listener, id);
    registry_lock(&broker);
    actor_close(receiver, "killed", ISO_E_CLOSED, "its receiver was killed");
    ck_assert_uint_eq(broker.dead_letters, 2 * (uint64_t)REGISTRY_BUDGET);
    ck_assert_uint_eq(sender->mailbox.queued, 0);
    broker_finish_deferred_work(&broker);
    registry_unlock(&broker);
    ck_assert_uint_eq(broker.dead_letters, MANY);
    ck_assert_str_eq(receive_all(sender), about_port("closed", "\"reason\":\"killed\""));
}
END_TEST

START_TEST(many_watches_fire_in_batches_and_outlast_their_subject) {
    allow_many();
    for (int count = 1; count < MANY; count++)
        watch(new_port(sender), id);
    registry_lock(&broker);
    actor_close(receiver, "killed", ISO_E_CLOSED, "its receiver was killed");
    ck_assert_uint_eq(sender->mailbox.queued, REGISTRY_BUDGET);
    registry_unlock(&broker);
    end_actor(receiver);
    registry_lock(&broker);
    broker_finish_deferred_work(&broker);
    registry_unlock(&broker);
    ck_assert_uint_eq(sender->mailbox.queued, MANY - 1);
}
END_TEST

TCase *closing_tests(void) {
    TCase *tests = tcase_create("closing");
    tcase_add_checked_fixture(tests, setup, fixture_teardown);
    tcase_add_test(tests, watching_twice_gives_one_notification_at_the_close);
    tcase_add_test(tests, every_watcher_hears_why_an_actor_ended);
    tcase_add_test(tests, watching_a_closed_port_notifies_at_once);
    tcase_add_test(tests, a_watch_ends_silently_when_it_is_removed_or_its_listener_closes);
    tcase_add_test(tests, a_watch_holds_a_slot_until_its_notification_is_finished);
    tcase_add_test(tests, a_notification_enters_the_fullest_mailbox_after_the_last_message_of_its_subject);
    tcase_add_test(tests, an_exit_listener_gets_its_latest_response_and_an_error_listener_each_report);
    tcase_add_test(tests, only_the_unread_messages_of_a_closed_port_become_dead_letters);
    tcase_add_test(tests, an_abandoned_message_is_a_dead_letter);
    tcase_add_test(tests, an_unread_notification_is_no_dead_letter);
    tcase_add_test(tests, a_bounce_returns_the_value_before_the_watchers_are_told);
    tcase_add_test(tests, a_bounce_to_a_full_mailbox_leaves_out_the_value);
    tcase_add_test(tests, a_bounce_that_cannot_even_overflow_is_counted_as_refused);
    tcase_add_test(tests, the_end_of_a_long_backlog_is_deferred_and_the_watches_wait_behind_it);
    tcase_add_test(tests, many_watches_fire_in_batches_and_outlast_their_subject);
    return tests;
}
