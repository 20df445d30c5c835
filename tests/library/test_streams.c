/* Emitting and reading streams, and cancelling calls. */
#include "tests/library/library_tests.h"

#include <poll.h>

enum { PART_SIZE = 64 * KIB - 128, PARTS_PER_WINDOW = 16 };

static iso_client *caller, *callee;
static iso_address to;

static void connect_both(void) {
    caller = new_client();
    callee = new_client();
    to = iso_to(new_port(callee, NULL));
}

static void use_transport(int index) {
    setenv("ISOPORT_TRANSPORT", index ? "shm" : "socket", true);
}

static iso_ticket start_stream(iso_address address, const char *json) {
    iso_ticket ticket;
    assert_ok(caller, iso_stream_json(caller, address, NULL, json, ISO_DEFAULT, &ticket));
    return ticket;
}

static iso_message *next_part(iso_ticket ticket) {
    iso_message *part;
    require(iso_stream_next(caller, ticket, &part) == ISO_GOT_PART);
    require(iso_message_kind(part) == ISO_PART && iso_message_ticket(part) == ticket);
    return part;
}

static void take_numbered_part(iso_ticket ticket, uint64_t number) {
    iso_message *part = next_part(ticket);
    require(blob_number(part) == number);
    iso_message_free(part);
}

/* A message that the test frees itself. */
static iso_message *receive_unkept(iso_client *client) {
    iso_message *message;
    assert_ok(client, iso_receive(client, LONG_WAIT_MS, &message));
    return message;
}

static size_t fill_window(const iso_message *call, uint8_t *blob) {
    size_t count = 0;
    int status;
    while (blob_set_number(blob, count), !(status = iso_emit(callee, call, blob, PART_SIZE, ISO_NOWAIT)))
        count++;
    assert_fails(callee, status, ISO_E_FULL, "ISO_ROOM");
    return count;
}

static void cancel_and_wait(iso_ticket ticket) {
    assert_ok(caller, iso_cancel(caller, ticket));
    assert_fails(caller, iso_wait(caller, ticket, NULL), ISO_E_CLOSED, "cancel");
}

enum { MANY_PARTS = 30000, HUGE_PART_PERIOD = 7000 };

/* Every so often a part is larger than the window, which needs the reader to report all that it has taken. */
static void emit_many(void *blob) {
    iso_client *client = new_client();
    new_port(client, "numbers");
    const iso_message *call = next_message(client);
    uint8_t *small = new_blob(20);
    for (uint64_t number = 0; number < MANY_PARTS; number++) {
        uint8_t *part = number % HUGE_PART_PERIOD ? small : blob;
        blob_set_number(part, number);
        assert_ok(client,
                  iso_emit(client, call, part, part == small ? 20 : 2 * MIB, number % 64 ? ISO_MORE : 0));
    }
    assert_ok(client, iso_reply_json(client, call, "\"end\""));
}

static iso_message *receive_by_polling(void) {
    struct pollfd watched = {.fd = iso_poll_descriptor(caller), .events = iso_poll_events(caller)};
    iso_message *message;
    while (iso_receive(caller, 0, &message) == ISO_E_TIMEOUT)
        poll(&watched, 1, iso_poll_timeout(caller));
    return message;
}

START_TEST(a_long_stream_comes_in_order_to_a_blocking_reader_and_to_an_event_loop) {
    use_transport(_i % 2);
    caller = new_client();
    pid_t child = start_child(emit_many, new_blob(2 * MIB));
    assert_ok(caller, iso_lookup(caller, "numbers", LONG_WAIT_MS, &(iso_port){0}));
    iso_ticket ticket = start_stream(iso_named("numbers"), NULL);
    for (uint64_t number = 0; number < MANY_PARTS; number++) {
        iso_message *part = _i / 2 ? receive_by_polling() : next_part(ticket);
        require(iso_message_kind(part) == ISO_PART && blob_number(part) == number);
        iso_message_free(part);
    }
    iso_message *result;
    assert_ok(caller, iso_stream_next(caller, ticket, &result));
    assert_json(keep_message(result), "\"end\"");
    assert_fails(caller, iso_stream_next(caller, ticket, NULL), ISO_E_INVALID, "not in flight");
    assert_child_succeeds(child);
}
END_TEST

START_TEST(one_thread_answers_others_while_a_reader_is_slow) {
    use_transport(_i);
    connect_both();
    uint8_t *blob = new_blob(PART_SIZE);
    iso_ticket slow = start_stream(to, NULL);
    iso_message *call = next_message(callee);
    iso_message_set_context(call, blob);
    ck_assert_uint_eq(fill_window(call, blob), PARTS_PER_WINDOW);

    iso_ticket other = start_call(caller, to, "1", ISO_DEFAULT);
    assert_ok(callee, iso_reply(callee, next_message(callee), NIL));
    assert_ok(caller, iso_wait(caller, other, NULL));
    assert_nothing_came(callee); /* parts that the caller has only buffered give no room */

    for (uint64_t number = 0; number < PARTS_PER_WINDOW / 4; number++)
        take_numbered_part(slow, number);
    const iso_message *notice = next_message(callee);
    ck_assert(iso_message_kind(notice) == ISO_ROOM && iso_message_call(notice) == call);
    ck_assert_ptr_eq(iso_message_context(call), blob);
    ck_assert_uint_eq(fill_window(call, blob), PARTS_PER_WINDOW / 4);

    cancel_and_wait(slow);
    notice = next_message(callee);
    ck_assert(iso_message_kind(notice) == ISO_CANCELLED && iso_message_call(notice) == call);
    assert_fails(callee, iso_emit(callee, call, NIL, 0), ISO_E_CLOSED, "cancelled");
    assert_nothing_came(caller);
}
END_TEST

START_TEST(streams_keep_their_parts_apart_and_go_on_while_both_clients_are_throttled) {
    start_daemon("mailbox_size=64KiB", "message_size=64KiB", NULL);
    connect_both();
    uint8_t *blob = new_blob(PART_SIZE);
    iso_ticket tickets[] = {start_stream(to, NULL), start_stream(to, NULL)};
    const iso_message *calls[] = {next_message(callee), next_message(callee)};
    iso_client *sender = new_client();
    for (size_t index = 0; index < 2; index++) {
        assert_ok(sender, iso_post(sender, to, blob, PART_SIZE, ISO_CONFIRM));
        ck_assert(!iso_is_cancelled(callee, calls[index]));
    }
    for (uint64_t number = 0; number < 3 * PARTS_PER_WINDOW; number++) {
        blob_set_number(blob, number);
        if (number < PARTS_PER_WINDOW)
            assert_ok(callee, iso_emit(callee, calls[0], blob, PART_SIZE, 0));
        assert_ok(callee, iso_emit(callee, calls[1], blob, PART_SIZE, 0));
        take_numbered_part(tickets[1], number);
    }
    cancel_and_wait(tickets[1]);
    wait_until(iso_is_cancelled(callee, calls[1]));
    assert_ok(callee, iso_fail(callee, calls[0], "Broken", "it broke", NULL, 0));
    for (uint64_t number = 0; number < PARTS_PER_WINDOW; number++)
        take_numbered_part(tickets[0], number);
    assert_fails(caller, iso_stream_next(caller, tickets[0], NULL), ISO_E_FAILED, "it broke");
}
END_TEST

START_TEST(a_handler_that_only_asks_or_only_emits_notices_a_cancellation) {
    use_transport(_i);
    connect_both();
    iso_ticket ticket = start_call(caller, to, "1", ISO_DEFAULT);
    const iso_message *call = next_message(callee);
    ck_assert(!iso_is_cancelled(callee, call) && !iso_message_takes_parts(call));
    assert_fails(callee, iso_emit(callee, call, NIL, 0), ISO_E_INVALID, "takes no parts");
    cancel_and_wait(ticket);
    assert_ok(caller, iso_cancel(caller, ticket));
    wait_until(iso_is_cancelled(callee, call));

    start_stream(to, NULL);
    call = next_message(callee);
    drop_client(caller);
    wait_until(iso_emit(callee, call, NIL, ISO_NOWAIT) == ISO_E_CLOSED);
}
END_TEST

/* The callee's library has the first call in its inbox, and has not read the second. */
START_TEST(a_call_that_is_cancelled_before_it_is_received_is_dropped_and_frees_its_place) {
    use_transport(_i);
    connect_both();
    assert_ok(callee, iso_join_pool(callee, "pool", to.port, 2));
    iso_address pool = iso_named("pool");
    iso_ticket buffered = start_call(caller, pool, "1", ISO_DEFAULT);
    assert_ok(callee, iso_unreceive(callee, receive_unkept(callee)));
    iso_ticket unread = start_call(caller, pool, "2", ISO_DEFAULT);
    wait_until(count_written(caller) == 2);
    cancel_and_wait(unread);
    cancel_and_wait(buffered);
    start_call(caller, pool, "3", ISO_DEFAULT);
    start_call(caller, pool, "4", ISO_DEFAULT);
    /* The daemon writes to one client in order, so the Cancel frames are ahead of this post. */
    assert_ok(caller, iso_post_json(caller, to, "0", ISO_CONFIRM));
    wait_until(count_written(caller) == 3);
    usleep(SHORT_WAIT_MS * 1000); /* the library looks for them once in each tick of the coarse clock */
    assert_next(callee, "0");
    assert_next(callee, "3");
    assert_next(callee, "4");
}
END_TEST

START_TEST(a_notice_comes_only_for_a_call_that_the_program_still_has) {
    enum { CALLS = 200 };
    connect_both();
    iso_ticket tickets[CALLS];
    iso_message *calls[CALLS], *notice;
    for (size_t index = 0; index < CALLS; index++) {
        tickets[index] = start_call(caller, to, "1", ISO_DEFAULT);
        calls[index] = receive_unkept(callee);
        assert_ok(callee, iso_watch_call(callee, calls[index]));
    }
    assert_ok(caller, iso_post_json(caller, to, "\"waits\"", ISO_CONFIRM));
    assert_fails(callee, iso_receive_notice(callee, &notice), ISO_E_TIMEOUT, "no notice");
    for (size_t index = 0; index < CALLS; index++)
        cancel_and_wait(tickets[index]);
    wait_until(iso_is_cancelled(callee, calls[CALLS - 1]));
    for (size_t index = 0; index < CALLS; index++)
        if (index != 7 && index != 150)
            iso_message_free(calls[index]);
    assert_ok(callee, iso_receive_notice(callee, &notice));
    ck_assert_ptr_eq(iso_message_call(keep_message(notice)), keep_message(calls[150]));
    assert_next(callee, "\"waits\"");
    ck_assert_ptr_eq(iso_message_call(next_message(callee)), keep_message(calls[7]));
    assert_nothing_came(callee);
}
END_TEST

START_TEST(a_lost_connection_ends_a_stream_after_its_parts_and_cancels_its_call) {
    caller = _i ? new_reconnecting_client() : new_client();
    callee = _i ? new_reconnecting_client() : new_client();
    iso_ticket ticket = start_stream(iso_to(new_port(callee, NULL)), NULL);
    const iso_message *call = next_message(callee);
    assert_ok(callee, iso_watch_call(callee, call));
    assert_ok(callee, iso_emit_json(callee, call, "1", 0));
    wait_until((iso_request(caller, "sync", NULL, 0, ISO_DEFAULT, NULL), iso_poll_timeout(caller) == 0));
    kill_daemon();
    ck_assert_ptr_eq(iso_message_call(next_message(callee)), call);
    ck_assert(iso_is_cancelled(callee, call));
    assert_fails(callee, iso_emit(callee, call, NIL, 0), ISO_E_DISCONNECTED, "lost");
    assert_fails(caller, iso_request(caller, "sync", NULL, 0, ISO_DEFAULT, NULL), ISO_E_DISCONNECTED, "lost");
    assert_json(keep_message(next_part(ticket)), "1");
    assert_fails(caller, iso_stream_next(caller, ticket, NULL), ISO_E_DISCONNECTED, "lost");
}
END_TEST

START_TEST(a_stream_that_has_begun_outlives_the_default_timeout) {
    enum { PAST_ALL_TIMEOUTS_MS = 3200 }; /* the daemon's, the library's grace, and its probe */
    start_daemon("call_timeout=500ms", NULL);
    connect_both();
    iso_ticket ticket;
    iso_message *message;
    assert_ok(caller, iso_call_start(caller, to, NIL, ISO_STREAM, ISO_DEFAULT, &ticket));
    const iso_message *call = next_message(callee);
    assert_ok(callee, iso_begin_stream(callee, call));
    assert_fails(caller, iso_receive(caller, PAST_ALL_TIMEOUTS_MS, &message), ISO_E_TIMEOUT, "no message");
    assert_ok(callee, iso_emit_json(callee, call, "1", 0));
    assert_ok(callee, iso_reply_json(callee, call, "2"));
    assert_ok(caller, iso_wait(caller, ticket, &message));
    assert_json(keep_message(message), "2");
}
END_TEST

START_TEST(a_jobs_part_is_its_progress_and_its_worker_hears_of_a_cancel) {
    connect_both();
    assert_ok(caller, iso_request_json(caller, "queue_create", "{\"name\": \"work\"}", ISO_DEFAULT, NULL));
    assert_ok(callee, iso_join_pool(callee, "work", to.port, 1));
    iso_job job;
    assert_ok(caller, iso_enqueue(caller, "work", NIL, NULL, &job));
    const iso_message *call = next_message(callee);
    uint8_t *blob = new_blob(KIB);
    for (size_t index = 0; index < 2 * KIB; index++)
        assert_ok(callee, iso_emit(callee, call, blob, KIB, ISO_NOWAIT | ISO_MORE));
    assert_ok(callee, iso_emit_json(callee, call, "\"half\"", 0));
    char *json;
    const char *params = text_of("{\"id\": %d}", (int)job);
    do
        assert_ok(callee, iso_request_json(callee, "job", params, ISO_DEFAULT, &json));
    while (!strstr(keep(json), "\"progress\":\"half\""));
    assert_ok(caller, iso_cancel_job(caller, job));
    wait_until(iso_is_cancelled(callee, call));
}
END_TEST

TCase *stream_tests(void) {
    TCase *tests = tcase_create("streams");
    tcase_add_loop_test(tests, a_long_stream_comes_in_order_to_a_blocking_reader_and_to_an_event_loop, 0, 4);
    tcase_add_loop_test(tests, one_thread_answers_others_while_a_reader_is_slow, 0, 2);
    tcase_add_test(tests, streams_keep_their_parts_apart_and_go_on_while_both_clients_are_throttled);
    tcase_add_loop_test(tests, a_handler_that_only_asks_or_only_emits_notices_a_cancellation, 0, 2);
    tcase_add_loop_test(tests, a_call_that_is_cancelled_before_it_is_received_is_dropped_and_frees_its_place,
                        0, 2);
    tcase_add_test(tests, a_notice_comes_only_for_a_call_that_the_program_still_has);
    tcase_add_loop_test(tests, a_lost_connection_ends_a_stream_after_its_parts_and_cancels_its_call, 0, 2);
    tcase_add_test(tests, a_stream_that_has_begun_outlives_the_default_timeout);
    tcase_add_test(tests, a_jobs_part_is_its_progress_and_its_worker_hears_of_a_cancel);
    return tests;
}
