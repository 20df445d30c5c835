/* What a client tells the daemon about its deliveries: finished, failed or returned. The daemon's counts are
 * read through another client, since a request of the receiver's own would carry its reports along. */
#include "tests/library/library_tests.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>

/* So many that the library batches their reports, and so few that it reads them all at once. */
enum { BURST = 200 };

static iso_client *sender;

static void post_numbers(const char *name, int first, int last, iso_port bounce) {
    for (int number = first; number <= last; number++)
        assert_ok(sender, iso_post_with(sender, iso_named(name), (uint8_t[]){0xcc, number}, 2, ISO_MORE,
                                        ISO_DEFAULT, bounce));
    assert_ok(sender, iso_flush(sender, ISO_DEFAULT));
    wait_until(count_queued(sender) == 0);
}

static iso_client *new_receiver(const char *name) {
    sender = new_client();
    iso_client *client = new_client();
    new_port(client, name);
    return client;
}

static iso_port join(iso_client *client, unsigned concurrency) {
    iso_port port = new_port(client, NULL);
    assert_ok(client, iso_join_pool(client, "work", port, concurrency));
    return port;
}

/* Unlike next_message, this leaves the freeing to the test. */
static iso_message *take(iso_client *client, int number) {
    iso_message *message;
    size_t size;
    assert_ok(client, iso_receive(client, LONG_WAIT_MS, &message));
    const uint8_t *data = iso_message_data(message, &size);
    require(data[size - 1] == number);
    return message;
}

static void finish_numbers(iso_client *client, int first, int last) {
    for (int number = first; number <= last; number++)
        iso_message_free(take(client, number));
}

static void assert_counts(uint64_t finished, uint64_t dead_letters) {
    wait_until(status_number(sender, "finished") + status_number(sender, "dead_letters") >=
               finished + dead_letters);
    ck_assert_uint_eq(status_number(sender, "finished"), finished);
    ck_assert_uint_eq(status_number(sender, "dead_letters"), dead_letters);
}

static void assert_bounce(const char *rest) {
    const char *json = json_of(next_message(sender));
    ck_assert_str_eq(strstr(json, "\"reason\""), rest);
}

START_TEST(a_post_is_finished_when_it_is_freed_in_any_order) {
    iso_client *client = new_receiver("sink");
    post_numbers("sink", 1, 3, 0);
    iso_message *first = take(client, 1), *second = take(client, 2), *third = take(client, 3);
    assert_nothing_came(client);
    assert_counts(0, 0);
    iso_message_free(third);
    assert_counts(1, 0);
    iso_message_free(first);
    assert_counts(2, 0);
    iso_message_free(second);
    assert_counts(3, 0);
}
END_TEST

START_TEST(a_post_that_is_finished_early_stays_readable_and_makes_room_in_its_pool) {
    sender = new_client();
    iso_client *member = new_client();
    join(member, 1);
    post_numbers("work", 1, 2, 0);
    iso_message *kept = next_message(member);
    assert_nothing_came(member);
    iso_message_finish(kept);
    assert_next(member, "2");
    iso_message_finish(kept);
    iso_message_fail(kept, "too late");
    assert_nothing_came(member);
    assert_json(kept, "1");
    assert_counts(1, 0);
}
END_TEST

START_TEST(finishing_a_call_leaves_it_to_be_answered) {
    iso_client *client = new_receiver("sink");
    iso_ticket ticket = start_call(sender, iso_named("sink"), "1", ISO_DEFAULT);
    iso_message *call = next_message(client);
    iso_message_finish(call);
    assert_ok(client, iso_reply(client, call, NIL));
    assert_ok(sender, iso_wait(sender, ticket, NULL));
}
END_TEST

START_TEST(a_failed_post_is_a_dead_letter_and_a_failed_call_has_the_text) {
    iso_client *client = new_receiver("sink");
    post_numbers("sink", 1, 3, new_port(sender, NULL));
    finish_numbers(client, 1, 1);
    iso_message *post = take(client, 2);
    iso_message_fail(post, "out of \xff stock");
    iso_message_free(post);
    finish_numbers(client, 3, 3);
    assert_counts(2, 1);
    assert_bounce("\"reason\":\"failed\",\"message\":2}");

    iso_ticket ticket = start_call(sender, iso_named("sink"), "1", ISO_DEFAULT);
    iso_message_fail(next_message(client), "out of \xff stock");
    assert_fails(sender, iso_wait(sender, ticket, NULL), ISO_E_FAILED, "out of ? stock");
}
END_TEST

START_TEST(nothing_is_held_back_once_the_program_has_all_that_was_read) {
    iso_client *client = new_receiver("sink");
    post_numbers("sink", 1, BURST, 0);
    finish_numbers(client, 1, BURST - 1);
    iso_message *last = take(client, BURST);
    assert_counts(BURST - 1, 0);
    iso_message_free(last);
    assert_counts(BURST, 0);
}
END_TEST

START_TEST(nothing_is_held_back_when_an_event_loop_asks_for_its_timeout) {
    iso_client *client = new_receiver("sink");
    post_numbers("sink", 1, BURST, 0);
    finish_numbers(client, 1, BURST / 2);
    ck_assert_int_eq(iso_poll_timeout(client), 0);
    assert_counts(BURST / 2, 0);
}
END_TEST

START_TEST(a_slow_handler_reports_each_post_though_more_are_waiting) {
    iso_client *client = new_receiver("sink");
    post_numbers("sink", 1, BURST, 0);
    finish_numbers(client, 1, BURST / 2);
    for (int number = BURST / 2 + 1; number <= BURST / 2 + 2; number++) {
        usleep(40 * 1000);
        finish_numbers(client, number, number);
        assert_counts((uint64_t)number, 0);
    }
}
END_TEST

enum { JOINED, JOINED_BY_REQUEST, RESTORED };

START_TEST(nothing_is_held_back_from_a_pool_with_a_concurrency) {
    sender = new_client();
    iso_client *member = _i == RESTORED ? new_reconnecting_client() : new_client();
    if (_i == JOINED_BY_REQUEST) {
        const char *params =
            text_of("{\"name\":\"work\",\"kind\":\"pool\",\"concurrency\":%d,\"port\":%" PRIu64 "}", BURST,
                    new_port(member, NULL));
        assert_ok(member, iso_request_json(member, "register", params, ISO_DEFAULT, NULL));
    } else {
        join(member, BURST);
    }
    if (_i == RESTORED) {
        kill_daemon();
        sender = new_client();
        ck_assert(iso_message_gap(next_message(member)));
    }
    post_numbers("work", 1, BURST, 0);
    finish_numbers(member, 1, BURST / 2);
    assert_counts(BURST / 2, 0);
}
END_TEST

/* Frees the posts while their client waits for the name "done", and then ends that wait. */
/* Returns a client that has received half of a burst into `posts`. The other half is still to be received. */
static iso_client *receive_half_of_burst(iso_message *posts[static BURST / 2]) {
    iso_client *client = new_receiver("sink");
    post_numbers("sink", 1, BURST, 0);
    for (int index = 0; index < BURST / 2; index++)
        posts[index] = take(client, index + 1);
    return client;
}

static void *free_posts(void *posts) {
    for (int index = 0; index < BURST / 2; index++)
        iso_message_free(((iso_message **)posts)[index]);
    return NULL;
}

static void *free_and_wake(void *posts) {
    free_posts(posts);
    wait_until(status_number(sender, "finished") == BURST / 2);
    new_port(sender, "done");
    return NULL;
}

START_TEST(another_thread_reports_while_the_client_sleeps_on_unreceived_messages) {
    iso_message *posts[BURST / 2];
    iso_client *client = receive_half_of_burst(posts);
    pthread_t thread;
    require(pthread_create(&thread, NULL, free_and_wake, posts) == 0);
    assert_ok(client, iso_lookup(client, "done", LONG_WAIT_MS, &(iso_port){0}));
    require(pthread_join(thread, NULL) == 0);
}
END_TEST

START_TEST(another_thread_reports_while_the_client_sleeps_outside_the_library) {
    iso_message *posts[BURST / 2];
    receive_half_of_burst(posts);
    pthread_t thread;
    require(pthread_create(&thread, NULL, free_posts, posts) == 0);
    require(pthread_join(thread, NULL) == 0);
    assert_counts(BURST / 2, 0);
}
END_TEST

START_TEST(reports_that_the_transport_had_no_room_for_wake_the_event_loop) {
    enum { SIZE = 2 * MIB };
    iso_client *client = new_receiver("sink");
    post_numbers("sink", 1, 1, 0);
    iso_message *post = take(client, 1);
    freeze_daemon();
    assert_fails(client, iso_request(client, "status", new_blob(SIZE), SIZE, SHORT_WAIT_MS, NULL),
                 ISO_E_TIMEOUT, "did not answer");
    iso_message_free(post);
    thaw_daemon();
    struct pollfd watched = {.fd = iso_poll_descriptor(client), .events = iso_poll_events(client)};
    while (!status_number(sender, "finished"))
        if (!iso_poll_timeout(client) || poll(&watched, 1, 1))
            assert_fails(client, iso_receive(client, 0, &(iso_message *){NULL}), ISO_E_TIMEOUT, "no message");
    assert_counts(1, 0);
}
END_TEST

enum { BY_CLOSING, BY_DISCONNECTING };

START_TEST(a_member_that_goes_returns_exactly_what_it_has_not_received) {
    sender = new_client();
    iso_client *first = new_client(), *second = new_client();
    iso_port port = join(first, 0);
    post_numbers("work", 1, BURST, 0);
    iso_ticket ticket = start_call(sender, iso_named("work"), "0", ISO_DEFAULT);
    assert_ok(sender, iso_flush(sender, ISO_DEFAULT));
    join(second, 0);
    finish_numbers(first, 1, 49);
    iso_message *started = take(first, 50);
    if (_i == BY_CLOSING) {
        assert_ok(first, iso_close(first, port));
        assert_nothing_came(first);
    } else {
        drop_client(first);
    }
    iso_message_free(started);

    finish_numbers(second, 51, BURST);
    assert_ok(second, iso_reply(second, next_message(second), NIL));
    assert_ok(sender, iso_wait(sender, ticket, NULL));
    assert_nothing_came(second);
    assert_counts(BURST - (_i == BY_DISCONNECTING), _i == BY_DISCONNECTING);
}
END_TEST

START_TEST(a_close_that_times_out_still_drops_what_it_returned) {
    start_daemon("call_timeout=1ms", NULL);
    sender = new_client();
    iso_client *first = new_client(), *second = new_client();
    iso_port port = join(first, 0);
    post_numbers("work", 1, 1, 0);
    join(second, 0);
    freeze_daemon();
    assert_fails(first, iso_close(first, port), ISO_E_TIMEOUT, "did not answer");
    thaw_daemon();
    finish_numbers(second, 1, 1);
    assert_nothing_came(first);
}
END_TEST

START_TEST(leaving_a_pool_returns_nothing) {
    sender = new_client();
    iso_client *first = new_client(), *second = new_client();
    iso_port port = join(first, 0);
    post_numbers("work", 1, 3, 0);
    join(second, 0);
    assert_ok(first, iso_leave(first, "work", port));
    finish_numbers(first, 1, 3);
    assert_nothing_came(second);
    assert_counts(3, 0);
}
END_TEST

START_TEST(a_bounce_says_whether_the_program_had_the_post) {
    iso_client *client = new_receiver("sink");
    post_numbers("sink", 1, 3, new_port(sender, NULL));
    finish_numbers(client, 1, 1);
    iso_message *started = take(client, 2);
    drop_client(client);
    iso_message_finish(started);
    iso_message_free(started);
    assert_bounce("\"reason\":\"closed\",\"message\":2}");
    assert_bounce("\"reason\":\"closed\",\"delivered\":false,\"message\":3}");
    assert_counts(1, 2);
}
END_TEST

static void finish_one_and_exit(void *unused) {
    (void)unused;
    iso_client *client = new_client();
    join(client, 0);
    new_port(client, "ready");
    assert_ok(client, iso_lookup(client, "go", LONG_WAIT_MS, &(iso_port){0}));
    finish_numbers(client, 1, 1);
}

START_TEST(a_program_that_exits_without_disconnecting_returns_nothing) {
    sender = new_client();
    pid_t child = start_child(finish_one_and_exit, NULL);
    assert_ok(sender, iso_lookup(sender, "ready", LONG_WAIT_MS, &(iso_port){0}));
    post_numbers("work", 1, 3, 0);
    iso_client *second = new_client();
    join(second, 0);
    new_port(sender, "go");
    assert_child_succeeds(child);
    assert_counts(1, 2);
    assert_nothing_came(second);
}
END_TEST

START_TEST(messages_that_are_put_back_come_again_and_are_returned) {
    sender = new_client();
    iso_client *first = new_client(), *second = new_client();
    join(first, 0);
    post_numbers("work", 1, 4, 0);
    join(second, 0);
    iso_message *one = next_message(first), *two = take(first, 2), *three = take(first, 3);
    assert_fails(first, iso_unreceive(first, two), ISO_E_INVALID, "newest to the oldest");
    assert_fails(second, iso_unreceive(second, three), ISO_E_INVALID, "this client");
    assert_ok(first, iso_unreceive(first, three));
    assert_ok(first, iso_unreceive(first, two));
    assert_ok(first, iso_unreceive(first, take(first, 2)));
    iso_message_finish(one);
    assert_fails(first, iso_unreceive(first, one), ISO_E_INVALID, "unfinished");
    drop_client(first);
    finish_numbers(second, 2, 4);
    assert_counts(4, 0);
}
END_TEST

START_TEST(a_post_from_before_a_gap_finishes_nothing_on_the_new_connection) {
    sender = new_client();
    iso_client *client = new_reconnecting_client();
    new_port(client, "sink");
    post_numbers("sink", 1, 1, 0);
    iso_message *old = take(client, 1);
    kill_daemon();
    sender = new_client();
    ck_assert(iso_message_gap(next_message(client)));
    assert_fails(client, iso_unreceive(client, old), ISO_E_DISCONNECTED, "has been lost");
    post_numbers("sink", 2, 2, 0);
    iso_message *fresh = take(client, 2);
    iso_message_free(old);
    assert_nothing_came(client);
    assert_counts(0, 0);
    iso_message_free(fresh);
    assert_counts(1, 0);
}
END_TEST

TCase *report_tests(void) {
    TCase *tests = tcase_create("reports");
    tcase_add_test(tests, a_post_is_finished_when_it_is_freed_in_any_order);
    tcase_add_test(tests, a_post_that_is_finished_early_stays_readable_and_makes_room_in_its_pool);
    tcase_add_test(tests, finishing_a_call_leaves_it_to_be_answered);
    tcase_add_test(tests, a_failed_post_is_a_dead_letter_and_a_failed_call_has_the_text);
    tcase_add_test(tests, nothing_is_held_back_once_the_program_has_all_that_was_read);
    tcase_add_test(tests, nothing_is_held_back_when_an_event_loop_asks_for_its_timeout);
    tcase_add_test(tests, a_slow_handler_reports_each_post_though_more_are_waiting);
    tcase_add_loop_test(tests, nothing_is_held_back_from_a_pool_with_a_concurrency, 0, 3);
    tcase_add_test(tests, another_thread_reports_while_the_client_sleeps_on_unreceived_messages);
    tcase_add_test(tests, another_thread_reports_while_the_client_sleeps_outside_the_library);
    tcase_add_test(tests, reports_that_the_transport_had_no_room_for_wake_the_event_loop);
    tcase_add_loop_test(tests, a_member_that_goes_returns_exactly_what_it_has_not_received, 0, 2);
    tcase_add_test(tests, a_close_that_times_out_still_drops_what_it_returned);
    tcase_add_test(tests, leaving_a_pool_returns_nothing);
    tcase_add_test(tests, a_bounce_says_whether_the_program_had_the_post);
    tcase_add_test(tests, a_program_that_exits_without_disconnecting_returns_nothing);
    tcase_add_test(tests, messages_that_are_put_back_come_again_and_are_returned);
    tcase_add_test(tests, a_post_from_before_a_gap_finishes_nothing_on_the_new_connection);
    return tests;
}
