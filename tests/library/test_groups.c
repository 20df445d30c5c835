/* Pools and topics. */
#include "tests/library/library_tests.h"

static iso_port new_member(iso_client *client, const char *pool, unsigned concurrency) {
    iso_port port = new_port(client, NULL);
    assert_ok(client, iso_join_pool(client, pool, port, concurrency));
    return port;
}

static iso_port new_subscriber(iso_client *client, const char *topic) {
    iso_port port = new_port(client, NULL);
    assert_ok(client, iso_subscribe(client, topic, port));
    return port;
}

static void assert_takes_two_calls_at_a_time(iso_client *member) {
    iso_client *caller = new_client();
    for (int number = 1; number <= 3; number++)
        start_call(caller, iso_named("work"), text_of("%d", number), ISO_DEFAULT);
    assert_ok(caller, iso_flush(caller, ISO_DEFAULT));
    const iso_message *first = next_message(member);
    ck_assert_str_eq(iso_message_name(first), "work");
    assert_next(member, "2");
    assert_nothing_came(member);
    assert_ok(member, iso_reply(member, first, NIL));
    assert_next(member, "3");
}

START_TEST(a_member_is_given_no_more_open_calls_than_its_concurrency) {
    iso_client *member = new_client();
    new_member(member, "work", 2);
    assert_takes_two_calls_at_a_time(member);
}
END_TEST

START_TEST(a_post_reaches_every_subscriber_but_one_that_has_left) {
    iso_client *client = new_client();
    iso_port stays = new_subscriber(client, "news"), leaves = new_subscriber(client, "news");
    assert_ok(client, iso_post_json(client, iso_named("news"), "1", ISO_CONFIRM));
    iso_port first = iso_message_port(next_message(client)), second = iso_message_port(next_message(client));
    ck_assert((first == stays && second == leaves) || (first == leaves && second == stays));
    assert_ok(client, iso_leave(client, "news", leaves));
    assert_ok(client, iso_post_json(client, iso_named("news"), "2", ISO_CONFIRM));
    ck_assert_uint_eq(iso_message_port(next_message(client)), stays);
    assert_nothing_came(client);
}
END_TEST

START_TEST(a_name_has_one_kind_and_a_port_joins_it_once) {
    iso_client *client = new_client();
    iso_port port = new_member(client, "work", 0);
    assert_fails(client, iso_join_pool(client, "work", port, 0), ISO_E_EXISTS, "work");
    assert_fails(client, iso_subscribe(client, "work", new_port(client, NULL)), ISO_E_EXISTS, "work");
    assert_fails(client, iso_register(client, "work", new_port(client, NULL)), ISO_E_EXISTS, "work");
}
END_TEST

START_TEST(a_slow_subscriber_learns_exactly_how_many_it_missed) {
    enum { POSTS = 300, SIZE = 10 * KIB };
    start_daemon("mailbox_size=64KiB", "message_size=16KiB", NULL);
    iso_client *slow = new_client(), *sender = new_client();
    new_subscriber(slow, "news");
    uint8_t *blob = new_blob(SIZE);
    uint64_t sent = 0, missed = 0;
    for (uint64_t expected = 0; !missed; expected++) {
        /* After the flood, one more for each that is received. */
        do {
            blob_set_number(blob, sent++);
            assert_ok(sender, iso_post(sender, iso_named("news"), blob, SIZE, ISO_CONFIRM));
        } while (sent < POSTS);
        iso_message *message;
        assert_ok(slow, iso_receive(slow, LONG_WAIT_MS, &message));
        missed = iso_message_missed(message);
        require(blob_number(message) == expected + missed);
        iso_message_free(message);
    }
}
END_TEST

START_TEST(a_subscriber_that_asks_learns_of_misses_that_no_post_follows) {
    enum { POSTS = 300, SIZE = 10 * KIB };
    start_daemon("mailbox_size=64KiB", "message_size=16KiB", NULL);
    iso_client *slow = new_client(), *sender = new_client();
    iso_port port = new_port(slow, NULL);
    assert_fails(slow, iso_subscribe_with(slow, "news", port, 2), ISO_E_INVALID, "ISO_REPORT_MISSES");
    assert_ok(slow, iso_subscribe_with(slow, "news", port, ISO_REPORT_MISSES));
    uint8_t *blob = new_blob(SIZE);
    for (int index = 0; index < POSTS; index++)
        assert_ok(sender, iso_post(sender, iso_named("news"), blob, SIZE, ISO_CONFIRM));
    iso_message *message = NULL;
    uint64_t count = 0;
    while (count < POSTS) { /* earlier reports come whenever the transport takes some of the backlog */
        message = next_message(slow);
        count += iso_message_missed(message) + (iso_message_sender(message).id != 0);
    }
    ck_assert_uint_eq(count, POSTS);
    ck_assert_uint_eq(iso_message_sender(message).id, 0);
    assert_json(message, "null");
}
END_TEST

START_TEST(memberships_and_their_concurrency_are_restored_after_a_gap) {
    iso_client *client = new_reconnecting_client();
    new_member(client, "work", 2);
    new_subscriber(client, "news");
    assert_ok(client, iso_leave(client, "news", new_subscriber(client, "news")));
    kill_daemon();
    start_daemon(NULL);
    iso_client *other = new_client();
    new_subscriber(other, "news");
    ck_assert_uint_eq(iso_message_gap(next_message(client))->lost_name_count, 0);
    assert_ok(other, iso_post_json(other, iso_named("news"), "0", ISO_CONFIRM));
    assert_next(client, "0");
    assert_takes_two_calls_at_a_time(client);
}
END_TEST

TCase *group_tests(void) {
    TCase *tests = tcase_create("groups");
    tcase_add_test(tests, a_member_is_given_no_more_open_calls_than_its_concurrency);
    tcase_add_test(tests, a_post_reaches_every_subscriber_but_one_that_has_left);
    tcase_add_test(tests, a_name_has_one_kind_and_a_port_joins_it_once);
    tcase_add_test(tests, a_slow_subscriber_learns_exactly_how_many_it_missed);
    tcase_add_test(tests, a_subscriber_that_asks_learns_of_misses_that_no_post_follows);
    tcase_add_test(tests, memberships_and_their_concurrency_are_restored_after_a_gap);
    return tests;
}
