/* Any service method. */
#include "tests/library/library_tests.h"

#include <inttypes.h>

START_TEST(a_request_takes_and_gives_msgpack_or_json) {
    iso_client *client = new_client();
    char *port = text_of("%" PRIu64, new_port(client, "n")), *json;
    iso_message *result;
    assert_ok(client, iso_request(client, "lookup", BYTES("\201\244name\241n"), ISO_FOREVER, &result));
    assert_json(keep_message(result), port);
    assert_ok(client, iso_request_json(client, "lookup", "{\"name\": \"n\"}", LONG_WAIT_MS, &json));
    ck_assert_str_eq(keep(json), port);
}
END_TEST

START_TEST(a_request_in_flight_lets_the_client_go_on) {
    iso_client *client = new_client();
    iso_ticket ticket;
    assert_ok(client, iso_request_start(client, "lookup", BYTES("\202\244name\241n\247wait_ms\377"),
                                        ISO_FOREVER, &ticket));
    iso_port port = new_port(client, "n");
    iso_message *result = next_message(client);
    ck_assert_uint_eq(iso_message_ticket(result), ticket);
    assert_json(result, text_of("%" PRIu64, port));
}
END_TEST

START_TEST(the_result_of_a_request_that_timed_out_is_dropped) {
    iso_client *client = new_client();
    const char params[] = "\202\244name\241n\247wait_ms\377";
    iso_ticket ticket;
    assert_ok(client, iso_request_start(client, "lookup", BYTES(params), SHORT_WAIT_MS, &ticket));
    assert_fails(client, iso_request(client, "lookup", BYTES(params), SHORT_WAIT_MS, NULL), ISO_E_TIMEOUT,
                 "in time");
    assert_fails(client, iso_wait(client, ticket, NULL), ISO_E_TIMEOUT, "in time");
    new_port(client, "n");
    assert_nothing_came(client);
}
END_TEST

START_TEST(a_bad_request_is_refused_and_the_client_goes_on) {
    start_daemon("message_size=4KiB", NULL);
    iso_client *client = new_client();
    assert_fails(client, iso_request(client, "dance", NULL, 0, ISO_DEFAULT, NULL), ISO_E_INVALID, "dance");
    assert_fails(client, iso_request(client, NULL, NULL, 0, ISO_DEFAULT, NULL), ISO_E_INVALID, "missing");
    assert_fails(client, iso_request(client, "open", BYTES("\x81"), ISO_DEFAULT, NULL), ISO_E_INVALID, "");
    assert_fails(client, iso_request(client, "open", new_blob(MIB), MIB, ISO_DEFAULT, NULL), ISO_E_TOO_LARGE,
                 "");
    assert_fails(client, iso_request_json(client, "open", "{", ISO_DEFAULT, NULL), ISO_E_INVALID, "line 1");
    assert_fails(client, iso_request_json(client, "open", "{\"color\": 1}", ISO_DEFAULT, NULL), ISO_E_INVALID,
                 "color");
    assert_fails(client, iso_request(client, "hello", NULL, 0, ISO_DEFAULT, NULL), ISO_E_INVALID, "itself");
    assert_fails(client, iso_request_start(client, "throttle", NULL, 0, ISO_DEFAULT, &(iso_ticket){0}),
                 ISO_E_INVALID, "itself");
    ck_assert_uint_eq(status_number(client, "ports"), 0);
}
END_TEST

TCase *request_tests(void) {
    TCase *tests = tcase_create("requests");
    tcase_add_test(tests, a_request_takes_and_gives_msgpack_or_json);
    tcase_add_test(tests, a_request_in_flight_lets_the_client_go_on);
    tcase_add_test(tests, the_result_of_a_request_that_timed_out_is_dropped);
    tcase_add_test(tests, a_bad_request_is_refused_and_the_client_goes_on);
    return tests;
}
