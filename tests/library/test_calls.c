/* Calling and replying. */
#include "tests/library/library_tests.h"

#include <pthread.h>
#include <sys/resource.h>

static iso_client *caller, *callee;
static iso_address to;

static void connect_both(void) {
    caller = new_client();
    callee = new_client();
    to = iso_to(new_port(callee, NULL));
}

static const iso_message *reply_to(iso_ticket ticket) {
    iso_message *reply;
    assert_ok(caller, iso_wait(caller, ticket, &reply));
    return keep_message(reply);
}

/* A call that the test frees itself. */
static iso_message *take_call(void) {
    iso_message *call;
    assert_ok(callee, iso_receive(callee, LONG_WAIT_MS, &call));
    return call;
}

START_TEST(a_call_gives_its_reply_and_keeps_what_else_arrives) {
    start_echo();
    iso_client *client = new_client();
    assert_ok(client, iso_post_json(client, iso_to(new_port(client, NULL)), "\"meanwhile\"", ISO_MORE));
    iso_message *reply;
    assert_ok(client, iso_call(client, iso_named("echo"), BYTES("\x91\x05"), ISO_DEFAULT, &reply));
    assert_json(keep_message(reply), "[5]");
    char *json;
    assert_ok(client, iso_call_json(client, iso_named("echo"), "{\"a\": 1.0}", ISO_FOREVER, &json));
    ck_assert_str_eq(keep(json), "{\"a\":1.0}");
    assert_ok(client, iso_call(client, iso_named("echo"), NIL, LONG_WAIT_MS, NULL));
    assert_next(client, "\"meanwhile\"");
}
END_TEST

static long count_sleeps(void) {
    struct rusage usage;
    require(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_nvcsw;
}

START_TEST(a_caller_is_woken_only_by_its_reply) {
    enum { CALLS = 500, OTHER_SLEEPS = 50 }; /* such as for page faults */
    start_echo();
    iso_client *client = new_client();
    long before = count_sleeps();
    for (size_t index = 0; index < CALLS; index++)
        assert_ok(client, iso_call(client, iso_named("echo"), NIL, ISO_DEFAULT, NULL));
    ck_assert_int_le(count_sleeps() - before, CALLS + OTHER_SLEEPS);
}
END_TEST

START_TEST(a_call_and_its_reply_may_each_be_message_size) {
    start_echo();
    iso_client *client = new_client();
    size_t size = iso_connection(client)->message_size, reply_size;
    uint8_t *blob = new_blob(size);
    iso_message *reply;
    assert_ok(client, iso_call(client, iso_named("echo"), blob, size, ISO_DEFAULT, &reply));
    const void *data = iso_message_data(keep_message(reply), &reply_size);
    ck_assert(reply_size == size && memcmp(data, blob, size) == 0);
}
END_TEST

START_TEST(a_callees_error_comes_with_its_text_and_data) {
    start_echo();
    iso_client *client = new_client();
    char *json = rig_folder;
    assert_fails(client, iso_call_json(client, iso_named("echo"), "\"fail\"", ISO_DEFAULT, &json),
                 ISO_E_FAILED, "as asked");
    ck_assert(!json && iso_last_error_delivered(client));
    size_t size;
    const uint8_t *data = iso_last_error_data(client, &size);
    ck_assert(size == 1 && data[0] == 7);

    assert_fails(client, iso_call(client, iso_named("echo"), NULL, 0, ISO_DEFAULT, NULL), ISO_E_INVALID,
                 "empty");
    ck_assert(!iso_last_error_data(client, &size) && size == 0 && !iso_last_error_delivered(client));
}
END_TEST

START_TEST(an_errors_text_may_be_missing_or_not_utf8) {
    connect_both();
    iso_ticket ticket = start_call(caller, to, "1", ISO_DEFAULT);
    assert_ok(callee, iso_reply_error(callee, next_message(callee), "no caf\xe9 here", NULL, 0));
    assert_fails(caller, iso_wait(caller, ticket, NULL), ISO_E_FAILED, "no caf? here");
    ck_assert_ptr_null(iso_last_error_data(caller, NULL));
    ticket = start_call(caller, to, "2", ISO_DEFAULT);
    assert_ok(callee, iso_reply_error(callee, next_message(callee), NULL, NULL, 0));
    assert_fails(caller, iso_wait(caller, ticket, NULL), ISO_E_FAILED, "the callee failed");
}
END_TEST

START_TEST(only_a_call_that_reached_nobody_is_safe_to_retry) {
    connect_both();
    assert_fails(caller, iso_call(caller, iso_named("nobody"), NIL, ISO_DEFAULT, NULL), ISO_E_NOT_FOUND,
                 "nobody");
    ck_assert(!iso_last_error_delivered(caller));

    iso_ticket ticket = start_call(caller, to, "1", ISO_FOREVER);
    next_message(callee);
    drop_client(callee);
    assert_fails(caller, iso_wait(caller, ticket, NULL), ISO_E_CLOSED, "");
    ck_assert(iso_last_error_delivered(caller));
}
END_TEST

static void answer_both_once_the_second_comes(void *unused) {
    (void)unused;
    iso_client *client = new_client();
    new_port(client, "slow");
    for (iso_message *late = NULL, *call;;) {
        call = next_message(client);
        if (strcmp(json_of(call), "\"B\"") == 0) {
            require(late);
            assert_ok(client, iso_reply_json(client, late, "\"for A\""));
            assert_ok(client, iso_reply_json(client, call, "\"for B\""));
            assert_ok(client, iso_flush(client, ISO_DEFAULT));
            return;
        }
        late = call;
    }
}

START_TEST(a_late_reply_does_not_answer_the_next_call) {
    iso_client *client = new_client();
    pid_t child = start_child(answer_both_once_the_second_comes, NULL);
    iso_port port;
    assert_ok(client, iso_lookup(client, "slow", LONG_WAIT_MS, &port));
    do /* on a busy machine, A may expire before it is delivered */
        assert_fails(client, iso_call_json(client, iso_to(port), "\"A\"", 5 * SHORT_WAIT_MS, NULL),
                     ISO_E_TIMEOUT, "");
    while (!iso_last_error_delivered(client));
    char *reply;
    assert_ok(client, iso_call_json(client, iso_to(port), "\"B\"", ISO_DEFAULT, &reply));
    ck_assert_str_eq(keep(reply), "\"for B\"");
    assert_child_succeeds(child);
    assert_nothing_came(client);
}
END_TEST

START_TEST(a_call_held_open_across_100000_others_gets_its_reply) {
    enum { OTHERS = 100000, AT_ONCE = 500, SIZE = 16 };
    start_echo();
    connect_both();
    iso_ticket held = start_call(caller, to, "\"held\"", ISO_FOREVER), tickets[AT_ONCE];
    uint8_t *blob = new_blob(SIZE);
    for (uint64_t first = 0; first < OTHERS; first += AT_ONCE) {
        for (size_t index = 0; index < AT_ONCE; index++) {
            blob_set_number(blob, first + index);
            assert_ok(caller, iso_call_start(caller, iso_named("echo"), blob, SIZE, ISO_MORE, ISO_DEFAULT,
                                             &tickets[index]));
        }
        for (size_t index = 0; index < AT_ONCE; index++) {
            iso_message *reply;
            assert_ok(caller, iso_wait(caller, tickets[index], &reply));
            require(blob_number(reply) == first + index);
            iso_message_free(reply);
        }
    }
    assert_ok(callee, iso_reply_json(callee, next_message(callee), "\"at last\""));
    assert_json(reply_to(held), "\"at last\"");
}
END_TEST

START_TEST(calls_in_flight_end_in_any_order_and_each_once) {
    connect_both();
    iso_ticket tickets[3];
    iso_message *calls[3];
    for (size_t index = 0; index < 3; index++) {
        tickets[index] = start_call(caller, to, "null", ISO_DEFAULT);
        calls[index] = next_message(callee);
        ck_assert(iso_message_is_call(calls[index]) && iso_message_kind(calls[index]) == ISO_CALL);
    }
    assert_ok(callee, iso_reply_json(callee, calls[2], "2"));
    assert_ok(callee, iso_reply_json(callee, calls[1], "1"));
    assert_ok(callee, iso_reply_json(callee, calls[0], "0"));

    assert_json(reply_to(tickets[0]), "0");
    assert_json(reply_to(tickets[1]), "1");
    iso_message *result = next_message(caller);
    ck_assert(iso_message_kind(result) == ISO_RESULT && iso_message_ticket(result) == tickets[2]);
    ck_assert(!iso_message_status(result) && !iso_message_error(result) && !iso_message_port(result));
    assert_json(result, "2");
    for (size_t index = 0; index < 3; index++)
        assert_fails(caller, iso_wait(caller, tickets[index], NULL), ISO_E_INVALID, "not in flight");
    assert_fails(caller, iso_wait(caller, 0, NULL), ISO_E_INVALID, "not in flight");
    assert_nothing_came(caller);
}
END_TEST

START_TEST(a_failed_call_in_flight_is_received_with_its_error) {
    start_echo();
    iso_client *client = new_client();
    start_call(client, iso_named("nobody"), "1", ISO_DEFAULT);
    iso_message *result = next_message(client);
    ck_assert_int_eq(iso_message_status(result), ISO_E_NOT_FOUND);
    assert_contains(iso_message_error(result), "nobody");
    ck_assert(!iso_message_delivered(result) && !iso_message_data(result, NULL) && !iso_message_name(result));

    start_call(client, iso_named("echo"), "\"fail\"", ISO_DEFAULT);
    result = next_message(client);
    ck_assert(iso_message_status(result) == ISO_E_FAILED && iso_message_delivered(result));
    assert_json(result, "7");

    iso_ticket ticket;
    assert_fails(client, iso_call_start(client, iso_named("echo"), NIL, ISO_CONFIRM, ISO_DEFAULT, &ticket),
                 ISO_E_INVALID, "flags");
}
END_TEST

START_TEST(a_call_takes_one_good_reply_from_its_own_client) {
    start_daemon("message_size=4KiB", NULL);
    connect_both();
    iso_ticket ticket = start_call(caller, to, "1", ISO_DEFAULT);
    iso_message *call = next_message(callee);
    assert_fails(callee, iso_reply(callee, call, BYTES("\x92\x01")), ISO_E_INVALID, "");
    assert_fails(callee, iso_reply_json(callee, call, "[1"), ISO_E_INVALID, "line 1");
    assert_fails(callee, iso_reply_error(callee, call, "no", BYTES("\xc1")), ISO_E_INVALID, "");
    assert_fails(callee, iso_reply(callee, call, new_blob(4097), 4097), ISO_E_TOO_LARGE, "message_size");
    assert_fails(callee, iso_reply_error(callee, call, text_of("%05000d", 0), NULL, 0), ISO_E_TOO_LARGE, "");
    assert_fails(caller, iso_reply(caller, call, NIL), ISO_E_INVALID, "another client");
    assert_ok(callee, iso_reply(callee, call, BYTES("\x02")));
    assert_fails(callee, iso_reply(callee, call, NIL), ISO_E_INVALID, "answered already");
    assert_json(reply_to(ticket), "2");

    assert_ok(caller, iso_post(caller, to, NIL, 0));
    assert_fails(callee, iso_reply(callee, next_message(callee), NIL), ISO_E_INVALID, "not a call");
}
END_TEST

START_TEST(freeing_an_unanswered_call_fails_it_at_once) {
    connect_both();
    iso_ticket ticket = start_call(caller, to, "1", ISO_FOREVER);
    iso_message_free(take_call());
    assert_fails(caller, iso_wait(caller, ticket, NULL), ISO_E_FAILED, "without answering");
}
END_TEST

enum { DROPPED_CALLS = 2000 }; /* more failures than a socket has room for */
static iso_message *held_calls[DROPPED_CALLS];

static void free_held_calls(void) {
    for (size_t index = 0; index < DROPPED_CALLS; index++)
        iso_message_free(held_calls[index]);
}

static void hold_calls(void) {
    for (size_t index = 0; index < DROPPED_CALLS; index++)
        assert_ok(caller, iso_call_start(caller, to, NIL, 0, ISO_FOREVER, &(iso_ticket){0}));
    for (size_t index = 0; index < DROPPED_CALLS; index++)
        held_calls[index] = take_call();
}

static void receive_failures(void) {
    for (size_t index = 0; index < DROPPED_CALLS; index++) {
        iso_message *result;
        assert_ok(caller, iso_receive(caller, LONG_WAIT_MS, &result));
        require(iso_message_status(result) == ISO_E_FAILED);
        iso_message_free(result);
    }
}

static _Atomic pid_t sleeper;

static bool is_asleep(pid_t thread) {
    char path[64], line[128] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "re");
    require(file && fgets(line, sizeof line, file) && fclose(file) == 0);
    return strstr(line, ") S ");
}

static void *sleep_in_receive(void *message) {
    sleeper = gettid();
    iso_receive(callee, ISO_FOREVER, message);
    return NULL;
}

START_TEST(another_thread_may_free_calls_while_the_client_sleeps) {
    connect_both();
    hold_calls();
    pthread_t sleeping;
    iso_message *last;
    require(pthread_create(&sleeping, NULL, sleep_in_receive, &last) == 0);
    wait_until(sleeper && is_asleep(sleeper));
    freeze_daemon();
    free_held_calls();
    thaw_daemon();
    receive_failures();
    assert_ok(caller, iso_post_json(caller, to, "\"last\"", 0));
    pthread_join(sleeping, NULL);
    assert_json(keep_message(last), "\"last\"");
}
END_TEST

static void *free_in_thread(void *unused) {
    free_held_calls();
    return unused;
}

START_TEST(another_thread_may_free_calls_while_the_client_writes) {
    enum { POSTS = 8 };
    connect_both();
    iso_client *receiver = new_client();
    iso_address sink = iso_to(new_port(receiver, NULL));
    uint8_t *blob = new_blob(MIB);
    hold_calls();
    pthread_t freeing;
    require(pthread_create(&freeing, NULL, free_in_thread, NULL) == 0);
    for (size_t index = 0; index < POSTS; index++)
        assert_ok(callee, iso_post(callee, sink, blob, MIB, 0));
    pthread_join(freeing, NULL);
    assert_ok(callee, iso_flush(callee, ISO_DEFAULT));
    receive_failures();
    for (size_t index = 0; index < POSTS; index++)
        require(memcmp(iso_message_data(next_message(receiver), NULL), blob, MIB) == 0);
}
END_TEST

TCase *call_tests(void) {
    TCase *tests = tcase_create("calls");
    tcase_add_test(tests, a_call_gives_its_reply_and_keeps_what_else_arrives);
    tcase_add_test(tests, a_caller_is_woken_only_by_its_reply);
    tcase_add_test(tests, a_call_and_its_reply_may_each_be_message_size);
    tcase_add_test(tests, a_callees_error_comes_with_its_text_and_data);
    tcase_add_test(tests, an_errors_text_may_be_missing_or_not_utf8);
    tcase_add_test(tests, only_a_call_that_reached_nobody_is_safe_to_retry);
    tcase_add_test(tests, a_late_reply_does_not_answer_the_next_call);
    tcase_add_test(tests, a_call_held_open_across_100000_others_gets_its_reply);
    tcase_add_test(tests, calls_in_flight_end_in_any_order_and_each_once);
    tcase_add_test(tests, a_failed_call_in_flight_is_received_with_its_error);
    tcase_add_test(tests, a_call_takes_one_good_reply_from_its_own_client);
    tcase_add_test(tests, freeing_an_unanswered_call_fails_it_at_once);
    tcase_add_test(tests, another_thread_may_free_calls_while_the_client_sleeps);
    tcase_add_test(tests, another_thread_may_free_calls_while_the_client_writes);
    return tests;
}
