/* A client in the program's own event loop. */
#include "tests/library/library_tests.h"

#include <poll.h>
#include <sys/epoll.h>

static bool is_ready(iso_client *client, int timeout_ms) {
    struct pollfd watched = {.fd = iso_poll_descriptor(client), .events = iso_poll_events(client)};
    require(watched.fd >= 0);
    return poll(&watched, 1, timeout_ms) == 1;
}

/* The manual's loop, up to its first message or error. */
static int receive_by_polling(iso_client *client, iso_message **out) {
    int status;
    do {
        is_ready(client, iso_poll_timeout(client));
        status = iso_receive(client, 0, out);
    } while (status == ISO_E_TIMEOUT);
    return status;
}

static const iso_message *next_by_polling(iso_client *client) {
    iso_message *message;
    assert_ok(client, receive_by_polling(client, &message));
    return keep_message(message);
}

START_TEST(the_descriptor_is_ready_only_while_there_is_something_to_read) {
    iso_client *client = new_client(), *sender = new_client();
    iso_port port = new_port(client, NULL);
    int descriptor = iso_poll_descriptor(client);
    ck_assert_int_eq(iso_poll_timeout(client), -1);
    ck_assert(!is_ready(client, 0));

    assert_ok(sender, iso_post_json(sender, iso_to(port), "1", 0));
    ck_assert(is_ready(client, LONG_WAIT_MS));
    assert_json(next_by_polling(client), "1");
    ck_assert_int_eq(iso_poll_timeout(client), -1);
    ck_assert(!is_ready(client, 0));
    ck_assert_int_eq(iso_poll_descriptor(client), descriptor);
}
END_TEST

START_TEST(a_loop_does_not_sleep_on_a_message_that_another_function_read) {
    start_echo();
    iso_client *client = new_client();
    start_call(client, iso_named("echo"), "1", ISO_DEFAULT);
    assert_ok(client, iso_call(client, iso_named("echo"), NIL, ISO_DEFAULT, NULL));
    ck_assert_int_eq(iso_poll_timeout(client), 0);
    assert_json(next_by_polling(client), "1");
}
END_TEST

START_TEST(a_loop_sends_what_was_held_before_it_sleeps) {
    iso_client *client = new_client(), *receiver = new_client();
    assert_ok(client, iso_post_json(client, iso_to(new_port(receiver, NULL)), "1", ISO_MORE));
    ck_assert_int_eq(iso_poll_timeout(client), -1);
    assert_next(receiver, "1");
}
END_TEST

START_TEST(a_loop_wakes_to_send_what_the_transport_had_no_room_for) {
    iso_client *client = new_client(), *receiver = new_client();
    iso_address to = iso_to(new_port(receiver, NULL));
    enum { POSTS = 2000, NEARLY_A_RING = 500 * KIB };
    iso_address elsewhere = iso_to(new_port(new_client(), NULL));
    bool has_rings = uses_rings(client);
    freeze_daemon();
    if (has_rings) /* a socket is full after a few hundred writes, however small */
        assert_ok(client, iso_post(client, elsewhere, new_blob(NEARLY_A_RING), NEARLY_A_RING, 0));
    for (size_t index = 0; index < POSTS; index++) {
        assert_ok(client, iso_post(client, to, NIL, ISO_MORE));
        require(iso_poll_timeout(client) == -1);
    }
    ck_assert(!is_ready(client, 0));
    thaw_daemon();
    ck_assert(is_ready(client, LONG_WAIT_MS));
    assert_fails(client, iso_receive(client, 0, &(iso_message *){NULL}), ISO_E_TIMEOUT, "no message");
    for (size_t index = 0; index < POSTS; index++) {
        iso_message *message;
        assert_ok(receiver, iso_receive(receiver, LONG_WAIT_MS, &message));
        iso_message_free(message);
    }
    assert_ok(client, iso_flush(client, LONG_WAIT_MS)); /* so that no answer to a sync is still to come */
    ck_assert_int_eq(iso_poll_timeout(client), -1);
    ck_assert(!is_ready(client, 0));
}
END_TEST

START_TEST(a_loop_wakes_for_the_timeout_of_a_call_that_a_frozen_daemon_holds) {
    iso_client *client = new_client();
    freeze_daemon();
    iso_ticket ticket = start_call(client, iso_named("anybody"), "1", SHORT_WAIT_MS);
    const iso_message *result = next_by_polling(client);
    thaw_daemon();
    ck_assert(iso_message_ticket(result) == ticket && iso_message_status(result) == ISO_E_TIMEOUT);
    ck_assert_int_eq(iso_poll_timeout(client), -1);
}
END_TEST

START_TEST(a_loop_wakes_when_the_daemon_dies) {
    iso_client *client = new_client();
    ck_assert(!is_ready(client, 0));
    kill_daemon();
    assert_fails(client, receive_by_polling(client, &(iso_message *){NULL}), ISO_E_DISCONNECTED, "is lost");
    ck_assert_int_eq(iso_poll_timeout(client), 0);
}
END_TEST

enum { CALLS = 2000, CALL_SIZE = 1000, AT_ONCE = 100 };

static void call_the_loop(void *unused) {
    (void)unused;
    iso_client *client = new_client();
    uint8_t *blob = new_blob(CALL_SIZE);
    for (uint64_t started = 0, ended = 0; ended < CALLS; ended++) {
        for (; started < CALLS && started < ended + AT_ONCE; started++) {
            blob_set_number(blob, started);
            assert_ok(client, iso_call_start(client, iso_named("loop"), blob, CALL_SIZE, ISO_MORE,
                                             ISO_DEFAULT, &(iso_ticket){0}));
        }
        iso_message *reply;
        assert_ok(client, receive_by_polling(client, &reply));
        require(!iso_message_status(reply) && blob_number(reply) == ended);
        iso_message_free(reply);
    }
}

START_TEST(an_edge_triggered_loop_misses_nothing) {
    iso_client *client = new_client();
    new_port(client, "loop");
    int loop = epoll_create1(0);
    struct epoll_event event = {.events = iso_poll_events(client) | EPOLLET};
    require(epoll_ctl(loop, EPOLL_CTL_ADD, iso_poll_descriptor(client), &event) == 0);
    pid_t child = start_child(call_the_loop, NULL);
    for (size_t answered = 0; answered < CALLS;) {
        epoll_wait(loop, &event, 1, iso_poll_timeout(client));
        for (iso_message *call; iso_receive(client, 0, &call) == 0; answered++) {
            assert_ok(client, iso_reply(client, call, iso_message_data(call, NULL), CALL_SIZE));
            iso_message_free(call);
        }
    }
    assert_child_succeeds(child);
}
END_TEST

TCase *polling_tests(void) {
    TCase *tests = tcase_create("polling");
    tcase_add_test(tests, the_descriptor_is_ready_only_while_there_is_something_to_read);
    tcase_add_test(tests, a_loop_does_not_sleep_on_a_message_that_another_function_read);
    tcase_add_test(tests, a_loop_sends_what_was_held_before_it_sleeps);
    tcase_add_test(tests, a_loop_wakes_to_send_what_the_transport_had_no_room_for);
    tcase_add_test(tests, a_loop_wakes_for_the_timeout_of_a_call_that_a_frozen_daemon_holds);
    tcase_add_test(tests, a_loop_wakes_when_the_daemon_dies);
    tcase_add_test(tests, an_edge_triggered_loop_misses_nothing);
    return tests;
}
