/* A client with ISO_RECONNECT, whose daemon dies and comes back. */
#include "tests/library/library_tests.h"

#include <dirent.h>
#include <poll.h>

static void restart_daemon(void) {
    kill_daemon();
    start_daemon(NULL);
}

static const iso_gap *next_gap(iso_client *client) {
    const iso_message *message = next_message(client);
    ck_assert_int_eq(iso_message_kind(message), ISO_RECONNECTED);
    return iso_message_gap(message);
}

static void assert_nothing_comes_in_the_gap(iso_client *client) {
    assert_fails(client, iso_receive(client, SHORT_WAIT_MS, &(iso_message *){NULL}), ISO_E_TIMEOUT,
                 "no message");
    assert_fails(client, iso_connection_status(client), ISO_E_DISCONNECTED, "is lost");
}

static iso_port holder_of(iso_client *client, const char *name) {
    iso_port port;
    return iso_lookup(client, name, 0, &port) ? 0 : port;
}

static const char *listing(const char *method) {
    iso_client *client = new_client();
    char *json;
    assert_ok(client, iso_request_json(client, method, NULL, ISO_DEFAULT, &json));
    return keep(json);
}

START_TEST(a_gap_is_reported_once_the_names_are_held_again_with_each_ports_new_id) {
    iso_client *client = new_reconnecting_client();
    iso_port front = new_port(client, "front"), plain;
    assert_ok(client, iso_register(client, "side", front));
    assert_ok(client, iso_open_labelled(client, "the label", &plain));
    kill_daemon();
    assert_nothing_comes_in_the_gap(client);
    start_daemon("message_size=100KiB", NULL);

    const iso_gap *gap = next_gap(client);
    iso_client *other = new_client();
    ck_assert(gap->port_count == 2 && !gap->lost_name_count && !gap->unconfirmed_posts);
    ck_assert_uint_ge(gap->duration_ms, SHORT_WAIT_MS / 2);
    assert_contains(gap->reason, "is lost");
    ck_assert_uint_ne(iso_gap_port(gap, front), front);
    ck_assert_uint_eq(holder_of(other, "front"), iso_gap_port(gap, front));
    ck_assert_uint_eq(holder_of(other, "side"), iso_gap_port(gap, front));
    ck_assert_uint_eq(iso_gap_port(gap, 7), 7);
    assert_contains(listing("ports"), "the label");
    ck_assert_uint_eq(iso_connection(client)->message_size, 100 * KIB);
    assert_ok(client, iso_connection_status(client));

    assert_ok(other, iso_post_json(other, iso_to(iso_gap_port(gap, plain)), "1", ISO_CONFIRM));
    assert_next(client, "1");
    assert_fails(other, iso_post_json(other, iso_to(plain), "2", ISO_CONFIRM), ISO_E_CLOSED, "");
}
END_TEST

START_TEST(a_name_that_was_taken_meanwhile_is_reported_lost_and_not_asked_for_again) {
    iso_client *client = new_reconnecting_client();
    iso_port port = new_port(client, "contested");
    assert_ok(client, iso_register(client, "kept", port));
    restart_daemon();
    new_port(new_client(), "contested");

    const iso_gap *gap = next_gap(client);
    ck_assert_uint_eq(gap->lost_name_count, 1);
    ck_assert_str_eq(gap->lost_names->name, "contested");
    ck_assert(gap->lost_names->code == ISO_E_EXISTS && gap->lost_names->port == iso_gap_port(gap, port));
    assert_contains(gap->lost_names->error, "contested");

    restart_daemon();
    ck_assert_uint_eq(next_gap(client)->lost_name_count, 0);
    ck_assert(holder_of(client, "kept") && !holder_of(client, "contested"));
}
END_TEST

START_TEST(a_port_that_the_daemon_refuses_has_no_new_id_and_loses_its_names_and_watches) {
    iso_client *client = new_reconnecting_client();
    iso_port first = new_port(client, "first"), second = new_port(client, "second");
    assert_ok(client, iso_watch(client, first, second));
    kill_daemon();
    start_daemon("ports=1", NULL);
    const iso_gap *gap = next_gap(client);
    ck_assert(iso_gap_port(gap, first) && !iso_gap_port(gap, second));
    ck_assert(gap->lost_name_count == 1 && gap->lost_watches == 1);
    ck_assert_str_eq(gap->lost_names->name, "second");
}
END_TEST

START_TEST(what_was_given_up_before_or_in_a_gap_is_not_restored) {
    iso_client *client = new_reconnecting_client();
    iso_port kept = new_port(client, "kept"), late = new_port(client, "closed-in-the-gap");
    assert_ok(client, iso_close(client, new_port(client, "closed")));
    assert_ok(client, iso_register(client, "dropped", kept));
    assert_ok(client, iso_register(client, "dropped-in-the-gap", kept));
    assert_ok(client, iso_unregister(client, "dropped"));
    assert_ok(client, iso_watch(client, late, kept));
    kill_daemon();
    assert_ok(client, iso_unwatch(client, late, kept));
    assert_ok(client, iso_close(client, late));
    assert_ok(client, iso_unregister(client, "dropped-in-the-gap"));
    start_daemon(NULL);

    ck_assert_uint_eq(next_gap(client)->port_count, 1);
    const char *names = listing("names");
    ck_assert_msg(strstr(names, "kept") && !strstr(names, "closed") && !strstr(names, "dropped"), "%s",
                  names);
    assert_nothing_came(client);
}
END_TEST

START_TEST(a_pool_is_left_by_one_port_or_by_all_under_the_ids_of_the_last_gap) {
    enum { PORTS = 20 };
    iso_client *client = new_reconnecting_client();
    iso_port ports[PORTS];
    for (int index = 0; index < PORTS; index++) {
        ports[index] = new_port(client, NULL);
        assert_ok(client, iso_join_pool(client, "kept", ports[index], 0));
        assert_ok(client, iso_join_pool(client, "dropped", ports[index], 0));
    }
    restart_daemon();
    const iso_gap *gap = next_gap(client);
    assert_ok(client, iso_unregister(client, "dropped"));
    for (int index = 1; index < PORTS; index++) {
        iso_port port = iso_gap_port(gap, ports[index]);
        assert_ok(client, index % 2 ? iso_leave(client, "kept", port) : iso_close(client, port));
    }
    iso_port last = iso_gap_port(gap, ports[0]);
    restart_daemon();
    gap = next_gap(client);
    ck_assert(gap->port_count == 1 + PORTS / 2 && !gap->lost_name_count);
    ck_assert(holder_of(client, "kept") && !holder_of(client, "dropped"));
    assert_ok(client, iso_leave(client, "kept", iso_gap_port(gap, last)));
    ck_assert(!holder_of(client, "kept"));
}
END_TEST

START_TEST(open_calls_and_requests_fail_at_once_and_only_once) {
    iso_client *client = new_reconnecting_client();
    iso_address silent = iso_to(new_port(new_client(), NULL));
    iso_ticket awaited = start_call(client, silent, "1", ISO_FOREVER), lookup;
    iso_ticket received = start_call(client, silent, "2", ISO_FOREVER);
    assert_ok(client, iso_request_start(client, "lookup", BYTES("\202\244name\241x\247wait_ms\377"),
                                        ISO_FOREVER, &lookup));
    kill_daemon();
    assert_fails(client, iso_wait(client, awaited, NULL), ISO_E_DISCONNECTED, "lost");
    ck_assert(iso_last_error_delivered(client));
    const iso_message *result = next_message(client);
    ck_assert(iso_message_ticket(result) == received && iso_message_status(result) == ISO_E_DISCONNECTED);
    assert_fails(client, iso_wait(client, lookup, NULL), ISO_E_DISCONNECTED, "lost");
    assert_fails(client, iso_call_start(client, silent, NIL, 0, ISO_FOREVER, &lookup), ISO_E_DISCONNECTED,
                 "lost");
    ck_assert(!iso_last_error_delivered(client));
    start_daemon(NULL);
    next_gap(client);
    assert_nothing_came(client);
}
END_TEST

START_TEST(a_call_that_discovers_the_loss_has_no_result_later) {
    iso_client *client = new_reconnecting_client();
    restart_daemon();
    iso_ticket ticket;
    if (iso_call_start(client, iso_named("anybody"), NIL, 0, ISO_FOREVER, &ticket) == 0)
        assert_fails(client, iso_wait(client, ticket, NULL), ISO_E_DISCONNECTED, "lost");
    next_gap(client);
    assert_nothing_came(client);
}
END_TEST

START_TEST(a_call_from_before_the_gap_cannot_answer_one_from_after_it) {
    iso_client *client = new_reconnecting_client();
    new_port(client, "service");
    iso_client *caller = new_client();
    start_call(caller, iso_named("service"), "\"old\"", ISO_DEFAULT);
    iso_message *old;
    assert_ok(client, iso_receive(client, LONG_WAIT_MS, &old));
    kill_daemon();
    assert_nothing_comes_in_the_gap(client);
    assert_fails(client, iso_reply_json(client, old, "1"), ISO_E_DISCONNECTED, "lost");
    start_daemon(NULL);
    next_gap(client);

    caller = new_client();
    iso_ticket ticket = start_call(caller, iso_named("service"), "\"new\"", ISO_DEFAULT);
    const iso_message *new = next_message(client);
    assert_fails(client, iso_reply_json(client, old, "1"), ISO_E_DISCONNECTED, "failed already");
    iso_message_free(old);
    assert_ok(client, iso_reply_json(client, new, "2"));
    iso_message *reply;
    assert_ok(caller, iso_wait(caller, ticket, &reply));
    assert_json(keep_message(reply), "2");
}
END_TEST

START_TEST(posts_that_were_not_confirmed_are_counted_reported_and_not_sent_again) {
    iso_client *client = new_reconnecting_client();
    new_port(client, "self");
    assert_ok(client, iso_post_json(client, iso_named("self"), "1", ISO_CONFIRM));
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
    assert_next(client, "1");
    assert_ok(client, iso_post_json(client, iso_named("self"), "2", ISO_MORE));
    assert_ok(client, iso_post_json(client, iso_named("self"), "3", ISO_MORE));
    kill_daemon();
    assert_nothing_comes_in_the_gap(client);
    assert_fails(client, iso_post_json(client, iso_named("self"), "4", ISO_MORE), ISO_E_DISCONNECTED, "lost");
    start_daemon(NULL);

    ck_assert_uint_eq(next_gap(client)->unconfirmed_posts, 2);
    assert_fails(client, iso_flush(client, ISO_DEFAULT), ISO_E_DISCONNECTED, "may not have arrived");
    assert_ok(client, iso_post_json(client, iso_named("self"), "5", 0));
    assert_ok(client, iso_post_json(client, iso_named("nobody"), "6", 0));
    assert_fails(client, iso_flush(client, ISO_DEFAULT), ISO_E_NOT_FOUND, "nobody");
    assert_next(client, "5");
    const iso_post_counts *posts = iso_posts(client);
    ck_assert(posts->sent == 5 && posts->accepted == 2 && posts->refused == 1 && posts->unconfirmed == 2);
    ck_assert_uint_eq(posts->first_refused, 5);
}
END_TEST

START_TEST(a_program_that_only_sends_reconnects_and_its_old_ids_serve_until_it_hears_of_the_gap) {
    iso_client *client = new_reconnecting_client();
    iso_port port = new_port(client, "mine");
    for (int round = 0; round < 2; round++) {
        restart_daemon();
        wait_until(holder_of(client, "mine"));
    }
    assert_ok(client, iso_close(client, port));
    ck_assert_uint_eq(status_number(client, "ports"), 0);
    next_gap(client);
    next_gap(client);
}
END_TEST

START_TEST(what_had_arrived_comes_before_the_news_of_the_gap) {
    iso_client *client = new_reconnecting_client();
    iso_port port = new_port(client, "self");
    assert_ok(client, iso_post_json(client, iso_to(port), "1", ISO_CONFIRM));
    while (iso_poll_timeout(client) != 0) /* until the library has read it */
        assert_ok(client, iso_flush(client, ISO_DEFAULT));
    restart_daemon();
    wait_until(iso_post_json(client, iso_named("self"), "2", ISO_CONFIRM) == 0);
    ck_assert_uint_eq(iso_message_port(next_message(client)), port);
    const iso_gap *gap = next_gap(client);
    ck_assert_uint_eq(iso_message_port(next_message(client)), iso_gap_port(gap, port));
}
END_TEST

static void post_once_the_name_is_back(void *unused) {
    (void)unused;
    iso_client *client = new_client();
    wait_until(iso_post_json(client, iso_named("name0"), "1", ISO_CONFIRM) == 0);
}

START_TEST(thousands_of_names_are_all_held_before_any_message_to_the_first_is_given) {
    enum { NAMES = 2000 };
    iso_client *client = new_reconnecting_client();
    for (int index = 0; index < NAMES; index++) {
        char name[16];
        snprintf(name, sizeof name, "name%d", index);
        new_port(client, name);
    }
    restart_daemon();
    pid_t child = start_child(post_once_the_name_is_back, NULL);
    const iso_gap *gap = next_gap(client);
    ck_assert(gap->port_count == NAMES && !gap->lost_name_count);
    ck_assert(holder_of(new_client(), "name1999"));
    assert_next(client, "1");
    assert_child_succeeds(child);
}
END_TEST

START_TEST(a_watch_that_had_not_ended_reports_its_port_closed_after_the_gap) {
    iso_client *client = new_reconnecting_client(), *owner = new_client();
    iso_port listener = new_port(client, NULL), ended = new_port(owner, NULL), open = new_port(owner, NULL);
    assert_ok(client, iso_watch(client, ended, listener));
    assert_ok(client, iso_watch(client, open, listener));
    assert_ok(owner, iso_close(owner, ended));
    next_message(client);
    for (int round = 0; round < 2; round++) {
        restart_daemon();
        next_gap(client);
        if (round == 0)
            assert_next(client, text_of("{\"closed\":{\"$port\":%llu},\"reason\":\"closed\"}",
                                        (unsigned long long)open));
        assert_nothing_came(client);
    }
}
END_TEST

static size_t count_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

START_TEST(a_loop_keeps_its_descriptor_and_sleeps_between_attempts) {
    iso_client *client = new_reconnecting_client();
    new_port(client, "loop");
    struct pollfd watched = {.fd = iso_poll_descriptor(client), .events = iso_poll_events(client)};
    size_t descriptors = count_descriptors();
    kill_daemon();
    iso_message *message;
    unsigned before = rig_connects, turns = 0;
    int64_t began = now_ms();
    for (; rig_connects < before + 5; turns++) {
        poll(&watched, 1, iso_poll_timeout(client));
        assert_fails(client, iso_receive(client, 0, &message), ISO_E_TIMEOUT, "no message");
    }
    ck_assert_uint_le(turns, 12);
    ck_assert_int_ge(now_ms() - began, (10 + 20 + 40 + 80) / 2 - 5);

    start_daemon(NULL);
    do
        poll(&watched, 1, iso_poll_timeout(client));
    while (iso_receive(client, 0, &message) == ISO_E_TIMEOUT);
    ck_assert(iso_message_gap(keep_message(message)));
    assert_nothing_came(client);
    ck_assert_int_eq(iso_poll_timeout(client), -1);
    ck_assert_int_eq(iso_poll_descriptor(client), watched.fd);
    ck_assert_uint_eq(count_descriptors(), descriptors);
    iso_client *sender = new_client();
    assert_ok(sender, iso_post_json(sender, iso_named("loop"), "1", 0));
    ck_assert_int_eq(poll(&watched, 1, LONG_WAIT_MS), 1);
    assert_next(client, "1");
}
END_TEST

START_TEST(a_daemon_that_dies_or_freezes_during_an_attempt_holds_nothing_up) {
    iso_client *client = new_reconnecting_client();
    new_port(client, "kept");
    iso_port port = new_port(client, "closed");
    restart_daemon();
    freeze_daemon();
    assert_nothing_comes_in_the_gap(client);
    assert_fails(client, iso_post(client, iso_named("kept"), NIL, 0), ISO_E_DISCONNECTED, "lost");
    assert_ok(client, iso_close(client, port));
    assert_nothing_comes_in_the_gap(client);
    restart_daemon();
    ck_assert_uint_eq(next_gap(client)->port_count, 1);
    ck_assert(holder_of(client, "kept"));
}
END_TEST

START_TEST(a_refusal_at_the_door_is_shown_and_the_client_keeps_trying) {
    iso_client *client = new_reconnecting_client(), *first;
    kill_daemon();
    start_daemon("clients=1", NULL);
    wait_until(iso_connect(&first, NULL) == 0);
    while (iso_connection_status(client) != ISO_E_LIMIT)
        assert_fails(client, iso_receive(client, 1, &(iso_message *){NULL}), ISO_E_TIMEOUT, "no message");
    assert_contains(iso_last_error(client), "clients");
    iso_disconnect(first);
    next_gap(client);
}
END_TEST

START_TEST(a_client_on_rings_gets_new_ones) {
    setenv("ISOPORT_TRANSPORT", "shm", true);
    iso_client *client = new_reconnecting_client();
    ck_assert(uses_rings(client));
    restart_daemon();
    next_gap(client);
    wait_until(uses_rings(client));
}
END_TEST

TCase *reconnecting_tests(void) {
    TCase *tests = tcase_create("reconnecting");
    tcase_add_test(tests, a_gap_is_reported_once_the_names_are_held_again_with_each_ports_new_id);
    tcase_add_test(tests, a_name_that_was_taken_meanwhile_is_reported_lost_and_not_asked_for_again);
    tcase_add_test(tests, a_port_that_the_daemon_refuses_has_no_new_id_and_loses_its_names_and_watches);
    tcase_add_test(tests, what_was_given_up_before_or_in_a_gap_is_not_restored);
    tcase_add_test(tests, a_pool_is_left_by_one_port_or_by_all_under_the_ids_of_the_last_gap);
    tcase_add_test(tests, open_calls_and_requests_fail_at_once_and_only_once);
    tcase_add_test(tests, a_call_that_discovers_the_loss_has_no_result_later);
    tcase_add_test(tests, a_call_from_before_the_gap_cannot_answer_one_from_after_it);
    tcase_add_test(tests, posts_that_were_not_confirmed_are_counted_reported_and_not_sent_again);
    tcase_add_test(tests,
                   a_program_that_only_sends_reconnects_and_its_old_ids_serve_until_it_hears_of_the_gap);
    tcase_add_test(tests, what_had_arrived_comes_before_the_news_of_the_gap);
    tcase_add_test(tests, thousands_of_names_are_all_held_before_any_message_to_the_first_is_given);
    tcase_add_test(tests, a_watch_that_had_not_ended_reports_its_port_closed_after_the_gap);
    tcase_add_test(tests, a_loop_keeps_its_descriptor_and_sleeps_between_attempts);
    tcase_add_test(tests, a_daemon_that_dies_or_freezes_during_an_attempt_holds_nothing_up);
    tcase_add_test(tests, a_refusal_at_the_door_is_shown_and_the_client_keeps_trying);
    tcase_add_test(tests, a_client_on_rings_gets_new_ones);
    return tests;
}
