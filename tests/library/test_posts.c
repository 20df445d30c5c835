/* Posting, flushing and receiving, while there is room. */
#include "tests/library/library_tests.h"

#include <inttypes.h>

#define assert_counts(client, text) ck_assert_str_eq(counts_of(client), text)

static const char *counts_of(const iso_client *client) {
    const iso_post_counts *counts = iso_posts(client);
    return text_of("%" PRIu64 " sent, %" PRIu64 " accepted, %" PRIu64 " refused", counts->sent,
                   counts->accepted, counts->refused);
}

START_TEST(a_post_comes_with_its_port_its_sender_and_the_name_addressed) {
    iso_client *sender = new_client(), *receiver = new_client();
    iso_port port = new_port(receiver, "events");
    assert_ok(sender, iso_post_json(sender, iso_named("events"), "{\"a\": [1, 2.5]}", 0));
    assert_ok(sender, iso_post(sender, iso_to(port), NIL, 0));

    iso_message *post = next_message(receiver);
    assert_json(post, "{\"a\":[1,2.5]}");
    ck_assert(iso_message_kind(post) == ISO_POST && !iso_message_is_call(post));
    ck_assert_uint_eq(iso_message_port(post), port);
    ck_assert_str_eq(iso_message_name(post), "events");
    iso_sender from = iso_message_sender(post);
    ck_assert(from.id == iso_connection(sender)->id && from.uid == geteuid() && from.pid == getpid());
    ck_assert(!iso_message_ticket(post) && !iso_message_status(post) && !iso_message_error(post));
    ck_assert_ptr_null(iso_message_name(next_message(receiver)));
}
END_TEST

START_TEST(a_receive_times_out_no_sooner_than_asked) {
    iso_client *client = new_client();
    iso_message *message = (iso_message *)client;
    assert_fails(client, iso_receive(client, 0, &message), ISO_E_TIMEOUT, "no message");
    ck_assert_ptr_null(message);
    int64_t start = now_ms();
    assert_fails(client, iso_receive(client, SHORT_WAIT_MS, &message), ISO_E_TIMEOUT, "no message");
    ck_assert_int_ge(now_ms() - start, SHORT_WAIT_MS);
    assert_fails(client, iso_receive(client, -3, &message), ISO_E_INVALID, "not a timeout");
}
END_TEST

START_TEST(a_held_post_goes_with_the_next_send_flush_wait_or_disconnect) {
    iso_client *sender = new_client(), *receiver = new_client();
    iso_address to = iso_to(new_port(receiver, NULL));
    assert_ok(sender, iso_post_json(sender, to, "1", ISO_MORE));
    assert_nothing_came(receiver);
    assert_ok(sender, iso_post_json(sender, to, "2", 0));
    assert_next(receiver, "1");
    assert_next(receiver, "2");

    assert_ok(sender, iso_post_json(sender, to, "3", ISO_MORE));
    assert_ok(sender, iso_flush(sender, ISO_FOREVER));
    assert_next(receiver, "3");

    assert_ok(sender, iso_post_json(sender, to, "4", ISO_MORE));
    assert_fails(sender, iso_receive(sender, 0, &(iso_message *){NULL}), ISO_E_TIMEOUT, "");
    assert_next(receiver, "4");

    assert_ok(sender, iso_post_json(sender, to, "5", ISO_MORE));
    drop_client(sender);
    assert_next(receiver, "5");
}
END_TEST

START_TEST(a_confirmed_post_returns_its_own_refusal) {
    iso_client *client = new_client();
    assert_fails(client, iso_post(client, iso_named("nobody"), NIL, ISO_CONFIRM), ISO_E_NOT_FOUND, "nobody");
    assert_fails(client, iso_post(client, iso_to(12345), NIL, ISO_CONFIRM), ISO_E_CLOSED, "12345");
    assert_ok(client, iso_post(client, iso_named("nobody"), NIL, ISO_CONFIRM | ISO_OPTIONAL));
    assert_counts(client, "3 sent, 1 accepted, 2 refused");
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
    assert_counts(client, "3 sent, 1 accepted, 2 refused");
}
END_TEST

START_TEST(a_flush_returns_the_first_refusal_once_and_counts_all) {
    iso_client *client = new_client();
    new_port(client, "here");
    const char *names[] = {"here", "first", "here", "second", "here"};
    for (size_t index = 0; index < COUNT(names); index++)
        assert_ok(client, iso_post(client, iso_named(names[index]), NIL, ISO_MORE));
    assert_fails(client, iso_flush(client, ISO_DEFAULT), ISO_E_NOT_FOUND, "first");
    assert_counts(client, "5 sent, 3 accepted, 2 refused");
    ck_assert_uint_eq(iso_posts(client)->first_refused, 2);
    assert_ok(client, iso_flush(client, ISO_DEFAULT));

    assert_ok(client, iso_post(client, iso_named("third"), NIL, 0));
    assert_fails(client, iso_flush(client, ISO_DEFAULT), ISO_E_NOT_FOUND, "third");
    ck_assert_uint_eq(iso_posts(client)->first_refused, 6);
}
END_TEST

START_TEST(a_flush_that_never_waits_tells_when_the_posts_are_settled) {
    iso_client *client = new_client();
    iso_address self = iso_to(new_port(client, NULL));
    freeze_daemon();
    assert_ok(client, iso_flush(client, 0));
    assert_ok(client, iso_post(client, iso_named("nobody"), NIL, ISO_MORE));
    assert_ok(client, iso_post(client, self, NIL, ISO_MORE | ISO_NOWAIT));
    assert_fails(client, iso_flush(client, 0), ISO_E_TIMEOUT, "flush again");
    thaw_daemon();
    int status;
    wait_until((status = iso_flush(client, 0)) != ISO_E_TIMEOUT);
    assert_fails(client, status, ISO_E_NOT_FOUND, "nobody");
    assert_ok(client, iso_flush(client, 0));
    assert_counts(client, "2 sent, 1 accepted, 1 refused");
}
END_TEST

START_TEST(a_bad_post_is_refused_and_the_client_goes_on) {
    iso_client *client = new_client();
    iso_address self = iso_to(new_port(client, NULL));
    assert_fails(client, iso_post(client, self, NULL, 0, 0), ISO_E_INVALID, "empty");
    assert_fails(client, iso_post(client, self, NIL, 64), ISO_E_INVALID, "flags");
    assert_fails(client, iso_post_with(client, self, NIL, 0, -3, 0), ISO_E_INVALID, "not a timeout");
    assert_fails(client, iso_post(client, iso_named(text_of("n%09000d", 0)), NIL, 0), ISO_E_INVALID,
                 "too long");
    assert_fails(client, iso_post_json(client, self, "{\"a\": }", 0), ISO_E_INVALID, "column 7");
    assert_counts(client, "0 sent, 0 accepted, 0 refused");

    assert_fails(client, iso_post(client, self, BYTES("\x92\x01"), ISO_CONFIRM), ISO_E_INVALID, "");
    assert_ok(client, iso_post(client, self, BYTES("\x01\x02"), 0));
    assert_ok(client, iso_post_json(client, self, "true", 0));
    assert_fails(client, iso_flush(client, ISO_DEFAULT), ISO_E_INVALID, "");
    assert_next(client, "true");
}
END_TEST

/* Around the sizes at which the library changes how it writes and reads. */
static const size_t sizes[] = {32 * KIB - 40, 32 * KIB - 1, 32 * KIB, 64 * KIB, 64 * KIB + 1, 8 * MIB};

START_TEST(a_large_post_keeps_its_bytes_and_its_place_and_is_only_borrowed) {
    iso_client *sender = new_client(), *receiver = new_client();
    iso_address to = iso_to(new_port(receiver, NULL));
    uint8_t *blob = new_blob(sizes[_i]);
    assert_ok(sender, iso_post_json(sender, to, "1", ISO_MORE));
    assert_ok(sender, iso_post(sender, to, blob, sizes[_i], ISO_MORE));
    memset(blob, 0, sizes[_i]);
    assert_ok(sender, iso_post_json(sender, to, "3", 0));

    assert_next(receiver, "1");
    size_t size;
    const void *data = iso_message_data(next_message(receiver), &size);
    ck_assert(size == sizes[_i] && memcmp(data, new_blob(size), size) == 0);
    assert_next(receiver, "3");
}
END_TEST

START_TEST(a_post_that_a_frozen_daemon_read_in_part_times_out_and_later_arrives_whole) {
    enum { SIZE = 4 * MIB };
    iso_client *client = new_client();
    iso_address self = iso_to(new_port(client, NULL));
    uint8_t *blob = new_blob(SIZE);
    freeze_daemon();
    assert_fails(client, iso_post(client, self, blob, SIZE, ISO_NOWAIT), ISO_E_TIMEOUT, "did not read");
    memset(blob, 0, SIZE);
    thaw_daemon();
    assert_ok(client, iso_post_json(client, self, "2", 0));
    ck_assert(memcmp(iso_message_data(next_message(client), NULL), new_blob(SIZE), SIZE) == 0);
    assert_next(client, "2");
}
END_TEST

START_TEST(a_post_past_message_size_is_refused_before_it_is_sent) {
    start_daemon("message_size=4KiB", NULL);
    iso_client *client = new_client();
    iso_address self = iso_to(new_port(client, NULL));
    assert_fails(client, iso_post(client, self, new_blob(4097), 4097, 0), ISO_E_TOO_LARGE,
                 "message_size is 4096");
    assert_ok(client, iso_post(client, self, new_blob(4096), 4096, ISO_CONFIRM));
}
END_TEST

START_TEST(a_message_outlives_its_client) {
    iso_client *client = new_client();
    new_port(client, "self");
    assert_ok(client, iso_post_json(client, iso_named("self"), "[1]", 0));
    iso_message *message = next_message(client);
    drop_client(client);
    assert_json(message, "[1]");
    ck_assert_str_eq(iso_message_name(message), "self");
}
END_TEST

START_TEST(each_post_of_a_stream_has_its_own_port_name_sender_and_value) {
    iso_client *client = new_client(), *senders[] = {new_client(), new_client()};
    const char *names[] = {"a", "b", NULL, text_of("n%0199d", 0), text_of("n%0254d", 0)};
    iso_port ports[] = {new_port(client, "a"), 0, new_port(client, NULL), new_port(client, names[3]),
                        new_port(client, names[4])};
    assert_ok(client, iso_register(client, "b", ports[1] = ports[0]));
    for (size_t number = 0; number < COUNT(names) * 6; number++) {
        size_t to = number / 3 % COUNT(names);
        iso_client *sender = senders[number % 3 == 2];
        const char *json = text_of("%zu", number * number);
        assert_ok(sender, iso_post_json(sender, (iso_address){ports[to], names[to]}, json, 0));
        const iso_message *message = next_message(client);
        assert_json(message, json);
        ck_assert_uint_eq(iso_message_port(message), ports[to]);
        ck_assert_uint_eq(iso_message_sender(message).id, iso_connection(sender)->id);
        ck_assert_pstr_eq(iso_message_name(message), names[to]);
    }
}
END_TEST

TCase *post_tests(void) {
    TCase *tests = tcase_create("posts");
    tcase_add_test(tests, each_post_of_a_stream_has_its_own_port_name_sender_and_value);
    tcase_add_test(tests, a_post_comes_with_its_port_its_sender_and_the_name_addressed);
    tcase_add_test(tests, a_receive_times_out_no_sooner_than_asked);
    tcase_add_test(tests, a_held_post_goes_with_the_next_send_flush_wait_or_disconnect);
    tcase_add_test(tests, a_confirmed_post_returns_its_own_refusal);
    tcase_add_test(tests, a_flush_returns_the_first_refusal_once_and_counts_all);
    tcase_add_test(tests, a_flush_that_never_waits_tells_when_the_posts_are_settled);
    tcase_add_test(tests, a_bad_post_is_refused_and_the_client_goes_on);
    tcase_add_loop_test(tests, a_large_post_keeps_its_bytes_and_its_place_and_is_only_borrowed, 0,
                        COUNT(sizes));
    tcase_add_test(tests, a_post_that_a_frozen_daemon_read_in_part_times_out_and_later_arrives_whole);
    tcase_add_test(tests, a_post_past_message_size_is_refused_before_it_is_sent);
    tcase_add_test(tests, a_message_outlives_its_client);
    return tests;
}
