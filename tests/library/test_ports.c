/* Ports, names and watches. */
#include "tests/library/library_tests.h"

#include <inttypes.h>

START_TEST(a_name_leads_to_its_port_until_it_is_unregistered) {
    iso_client *owner = new_client(), *other = new_client();
    iso_port port = new_port(owner, "sensor"), found;
    assert_ok(other, iso_lookup(other, "sensor", 0, &found));
    ck_assert_uint_eq(found, port);
    assert_fails(other, iso_register(other, "sensor", new_port(other, NULL)), ISO_E_EXISTS, "sensor");

    assert_ok(owner, iso_unregister(owner, "sensor"));
    assert_fails(other, iso_lookup(other, "sensor", 0, &found), ISO_E_NOT_FOUND, "sensor");
    ck_assert_uint_eq(found, 0);
    assert_fails(other, iso_lookup(other, "sensor", ISO_DEFAULT, &found), ISO_E_NOT_FOUND, "sensor");
    assert_fails(owner, iso_unregister(owner, "sensor"), ISO_E_NOT_FOUND, "sensor");
}
END_TEST

static void register_late(void *unused) {
    (void)unused;
    iso_client *client = new_client();
    new_port(client, "late");
    next_message(client);
}

START_TEST(a_lookup_waits_for_the_name_or_times_out) {
    iso_client *client = new_client();
    iso_port port;
    assert_fails(client, iso_lookup(client, "late", SHORT_WAIT_MS, &port), ISO_E_TIMEOUT, "late");
    pid_t child = start_child(register_late, NULL);
    assert_ok(client, iso_lookup(client, "late", ISO_FOREVER, &port));
    assert_ok(client, iso_post(client, iso_to(port), NIL, ISO_CONFIRM));
    assert_child_succeeds(child);
}
END_TEST

START_TEST(a_bad_name_or_port_is_refused_and_the_client_goes_on) {
    iso_client *client = new_client(), *other = new_client();
    iso_port port = new_port(client, NULL);
    assert_fails(client, iso_register(client, "two words", port), ISO_E_INVALID, "name");
    assert_fails(client, iso_register(client, "\xff", port), ISO_E_INVALID, "");
    assert_fails(client, iso_register(client, NULL, port), ISO_E_INVALID, "name");
    assert_fails(client, iso_register(client, "fine", 0), ISO_E_INVALID, "port");
    assert_fails(client, iso_lookup(client, "fine", -3, &(iso_port){0}), ISO_E_INVALID, "not a timeout");
    assert_fails(other, iso_register(other, "fine", port), ISO_E_DENIED, "");
    assert_fails(other, iso_close(other, port), ISO_E_DENIED, "");
    assert_ok(client, iso_register(client, "fine", port));
}
END_TEST

START_TEST(a_label_shows_in_the_listing) {
    iso_client *client = new_client();
    char *rows;
    assert_ok(client, iso_open_labelled(client, "readings", &(iso_port){0}));
    assert_ok(client, iso_request_json(client, "ports", NULL, ISO_DEFAULT, &rows));
    keep(rows);
    assert_contains(rows, "\"label\":\"readings\"");
}
END_TEST

START_TEST(closing_a_port_drops_its_unreceived_messages_and_no_others) {
    iso_client *client = new_client(), *caller = new_client();
    iso_port closing = new_port(client, NULL), staying = new_port(client, NULL);
    assert_ok(caller, iso_post_json(caller, iso_to(closing), "1", 0));
    assert_ok(caller, iso_post_json(caller, iso_to(staying), "2", 0));
    iso_ticket ticket = start_call(caller, iso_to(closing), "3", ISO_FOREVER);
    assert_ok(caller, iso_flush(caller, ISO_DEFAULT));
    wait_until(count_queued(caller) == 0);

    assert_ok(client, iso_close(client, closing));
    assert_fails(caller, iso_wait(caller, ticket, NULL), ISO_E_CLOSED, "");
    assert_ok(caller, iso_post_json(caller, iso_to(staying), "4", 0));
    assert_next(client, "2");
    assert_next(client, "4");
}
END_TEST

START_TEST(a_watcher_hears_once_why_a_port_closed) {
    iso_client *watcher = new_client(), *owner = new_client();
    iso_port listener = new_port(watcher, NULL), watched = new_port(owner, NULL),
             unwatched = new_port(owner, NULL);
    assert_ok(watcher, iso_watch(watcher, watched, listener));
    assert_ok(watcher, iso_watch(watcher, unwatched, listener));
    assert_ok(watcher, iso_unwatch(watcher, unwatched, listener));
    drop_client(owner);

    iso_message *notice = next_message(watcher);
    assert_json(notice, text_of("{\"closed\":{\"$port\":%" PRIu64 "},\"reason\":\"disconnected\"}", watched));
    ck_assert_uint_eq(iso_message_port(notice), listener);
    ck_assert_uint_eq(iso_message_sender(notice).id, 0);
    assert_nothing_came(watcher);
}
END_TEST

START_TEST(a_port_in_a_message_lets_its_receiver_send_to_it) {
    iso_client *first = new_client(), *second = new_client();
    uint8_t packed[ISO_PACKED_SIZE];
    iso_pack_port(new_port(first, NULL), packed);
    assert_ok(first, iso_post(first, iso_to(new_port(second, NULL)), packed, sizeof packed, 0));

    size_t size;
    const void *data = iso_message_data(next_message(second), &size);
    iso_port back;
    assert_ok(NULL, iso_unpack_port(data, size, &back));
    assert_ok(second, iso_post_json(second, iso_to(back), "\"back\"", 0));
    assert_next(first, "\"back\"");
}
END_TEST

TCase *port_tests(void) {
    TCase *tests = tcase_create("ports");
    tcase_add_test(tests, a_name_leads_to_its_port_until_it_is_unregistered);
    tcase_add_test(tests, a_lookup_waits_for_the_name_or_times_out);
    tcase_add_test(tests, a_bad_name_or_port_is_refused_and_the_client_goes_on);
    tcase_add_test(tests, a_label_shows_in_the_listing);
    tcase_add_test(tests, closing_a_port_drops_its_unreceived_messages_and_no_others);
    tcase_add_test(tests, a_watcher_hears_once_why_a_port_closed);
    tcase_add_test(tests, a_port_in_a_message_lets_its_receiver_send_to_it);
    return tests;
}
