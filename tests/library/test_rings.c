/* Heavy traffic, where both sides spin on the rings and send no wake-ups. These tests let the library choose
 * the transport, whatever the suite's setting. */
#include "tests/library/library_tests.h"

#include <poll.h>
#include <sys/resource.h>

static const char echo_that_may_spin[] = "local iso = require 'isoport'\n"
                                         "iso.register('lua', iso.port(function(message)\n"
                                         "  while message == 'spin' do end\n"
                                         "  return message\n"
                                         "end))";

static void let_the_library_choose(void) {
    unsetenv("ISOPORT_TRANSPORT");
}

static void call_with_number(iso_client *client, const char *name, unsigned number) {
    const uint8_t message[] = {0xcd, (uint8_t)(number >> 8), (uint8_t)number};
    iso_message *reply;
    require(iso_call(client, iso_named(name), message, sizeof message, ISO_DEFAULT, &reply) == 0);
    size_t size;
    const void *data = iso_message_data(reply, &size);
    require(size == sizeof message && memcmp(data, message, size) == 0);
    iso_message_free(reply);
}

static void warm_up(iso_client *client, const char *name) {
    do
        for (unsigned number = 1000; number < 1400; number++)
            call_with_number(client, name, number);
    while (!uses_rings(client));
}

static void spawn_echo(iso_client *client) {
    iso_spawn_options options = ISO_SPAWN_OPTIONS_INIT;
    options.source = echo_that_may_spin;
    options.source_size = sizeof echo_that_may_spin - 1;
    assert_ok(client, iso_spawn(client, "/echo.lua", &options, NULL));
}

START_TEST(no_wake_up_is_lost_at_any_pause_between_calls) {
    start_echo();
    iso_client *client = new_client();
    spawn_echo(client);
    warm_up(client, "echo");
    for (unsigned number = 1000; number < 4000; number++) {
        if (number % 8 == 0)
            usleep(number % 300); /* around the moment at which polling gives up */
        call_with_number(client, number & 64 ? "echo" : "lua", number);
    }
}
END_TEST

START_TEST(a_ring_is_served_while_its_poller_is_away_in_an_endless_loop) {
    start_echo();
    iso_client *client = new_client();
    spawn_echo(client);
    warm_up(client, "lua");
    assert_ok(client, iso_post_json(client, iso_named("lua"), "\"spin\"", 0));
    for (unsigned number = 1000; number < 1200; number++)
        call_with_number(client, "echo", number);
    iso_isolate spinner;
    assert_ok(client, iso_isolate_by_name(client, "echo.lua", &spinner));
    assert_ok(client, iso_kill(client, &spinner, ISO_IMMEDIATE));
}
END_TEST

START_TEST(the_descriptor_still_wakes_a_loop_that_asks_for_no_timeout) {
    start_echo();
    iso_client *client = new_client();
    struct pollfd watched = {.fd = iso_poll_descriptor(client), .events = iso_poll_events(client)};
    warm_up(client, "echo");
    for (unsigned round = 0; round < 500; round++) {
        iso_ticket ticket;
        iso_message *result;
        require(iso_call_start(client, iso_named("echo"), NIL, 0, ISO_DEFAULT, &ticket) == 0);
        do
            require(poll(&watched, 1, LONG_WAIT_MS) == 1);
        while (iso_receive(client, 0, &result) == ISO_E_TIMEOUT);
        require(result && iso_message_ticket(result) == ticket);
        iso_message_free(result);
    }
    ck_assert_int_eq(iso_poll_descriptor(client), watched.fd);
}
END_TEST

START_TEST(a_post_fails_when_the_daemon_has_died_in_the_middle_of_polling) {
    iso_client *client = new_client();
    spawn_echo(client);
    warm_up(client, "lua");
    kill_daemon();
    assert_fails(client, iso_post(client, iso_named("lua"), NIL, 0), ISO_E_DISCONNECTED, "lost");
}
END_TEST

START_TEST(a_program_with_no_descriptor_to_spare_stays_on_the_socket) {
    iso_client *client = new_client();
    spawn_echo(client);
    uint64_t at_first = status_number(client, "memory");
    struct rlimit usual;
    require(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){2, usual.rlim_max}) == 0); /* poll needs as many */
    while (status_number(client, "memory") < at_first + MIB) /* until the daemon has made the rings */
        for (unsigned number = 1000; number < 1400; number++)
            call_with_number(client, "lua", number);
    require(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    call_with_number(client, "lua", 1000);
    ck_assert(!uses_rings(client));
}
END_TEST

TCase *ring_tests(void) {
    TCase *tests = tcase_create("rings");
    tcase_add_checked_fixture(tests, let_the_library_choose, NULL);
    tcase_add_test(tests, no_wake_up_is_lost_at_any_pause_between_calls);
    tcase_add_test(tests, a_ring_is_served_while_its_poller_is_away_in_an_endless_loop);
    tcase_add_test(tests, the_descriptor_still_wakes_a_loop_that_asks_for_no_timeout);
    tcase_add_test(tests, a_post_fails_when_the_daemon_has_died_in_the_middle_of_polling);
    tcase_add_test(tests, a_program_with_no_descriptor_to_spare_stays_on_the_socket);
    return tests;
}
