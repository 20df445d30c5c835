/* Calls and timers. take_results lists every result that an actor has, so comparing its text also shows that
 * a request ended exactly once. */
#include "daemon/base/block_cache.h"
#include "daemon/delivery/call.h"
#include "tests/unit/delivery/cases.h"

static struct request *call;

/* Calls `to` from `sender`, and has the owner take the call and finish its message. */
static struct request *deliver_a_call(struct port *to) {
    require(start_call(sender, to_port(to, 1), &call) == ACCEPTED);
    struct message *message = take_message(to->owner);
    struct request *taken = call_detach(message);
    actor_finish_message(to->owner, message);
    return taken;
}

/* Answers */

START_TEST(a_reply_ends_the_call_and_wakes_the_caller) {
    struct request *taken = deliver_a_call(port);
    go_idle(sender, ALL_MAIL);
    call_reply(receiver, taken, numbered(7, COST));
    ck_assert_uint_eq(count_turns(sender), 1);
    expire_within(sender, CALL_TIMEOUT);
    ck_assert_ptr_eq(take_result(sender), call);
    ck_assert_int_eq(call->error, 0);
    ck_assert_int_eq(number_of(request_value(call)), 7);
    ck_assert_uint_eq(sender->mailbox.used, COST);
    request_finish(call);
    ck_assert_ptr_null(take_result(sender));
    ck_assert(!sender->mailbox.used && !sender->slots && !sender->awaited);
}
END_TEST

START_TEST(a_failure_brings_its_text_and_its_data) {
    struct request *taken = deliver_a_call(port);
    struct value data = numbered(7, COST);
    call_fail(receiver, taken, "no such user", 12, &data);
    ck_assert_ptr_eq(take_result(sender), call);
    ck_assert_int_eq(call->error, ISO_E_FAILED);
    ck_assert_str_eq(call->text, "no such user");
    ck_assert_int_eq(number_of(request_value(call)), 7);
}
END_TEST

START_TEST(finishing_a_call_without_an_answer_fails_it) {
    start_call(sender, to_port(port, 1), &call);
    receive_all(receiver);
    ck_assert_str_eq(take_results(sender), "failed+delivered");
    assert_contains(fault.text, "never answered");
}
END_TEST

START_TEST(a_relay_says_whether_a_refused_call_was_delivered) {
    struct fault further_along = {ISO_E_UNREACHABLE, "the node is down"};
    call_refuse(receiver, deliver_a_call(port), &further_along, false);
    call_refuse(receiver, deliver_a_call(port), &further_along, true);
    ck_assert_str_eq(take_results(sender), "unreachable unreachable+delivered");
    ck_assert_str_eq(fault.text, "the node is down");
}
END_TEST

START_TEST(a_reply_that_does_not_fit_ends_the_call_with_an_error) {
    struct request *first = deliver_a_call(port), *second = deliver_a_call(port),
                   *third = deliver_a_call(port);
    call_reply(receiver, first, numbered(1, 3 * MAILBOX_SIZE));
    call_reply(receiver, second, numbered(2, MAILBOX_SIZE + COST));
    call_reply(receiver, third, numbered(3, MAILBOX_SIZE));
    ck_assert_str_eq(take_results(sender), "too_large+delivered ok full+delivered");
    assert_contains(fault.text, "twice the limit mailbox_size");
}
END_TEST

START_TEST(a_call_holds_a_slot_until_its_result_is_finished) {
    broker.limits.requests = 1;
    ck_assert_int_eq(start_call(sender, to_id(port->id + 1, 1), &call), ISO_E_CLOSED);
    call_reply(receiver, deliver_a_call(port), VALUE_NIL);
    ck_assert_int_eq(start_call(sender, to_port(port, 2), &call), ISO_E_LIMIT);
    ck_assert_ptr_null(call);
    ck_assert_str_eq(take_results(sender), "ok");
    ck_assert_int_eq(start_call(sender, to_port(port, 3), &call), ACCEPTED);
    ck_assert_str_eq(receive_all(receiver), "3");
}
END_TEST

START_TEST(a_call_that_is_refused_at_once_has_no_result) {
    post_range(port, 1, 4);
    ck_assert_int_eq(start_call(sender, with_if_full(to_port(port, 5), IF_FULL_FAIL), &call), ISO_E_FULL);
    expire_within(sender, CALL_TIMEOUT);
    ck_assert_str_eq(take_results(sender), "");
    ck_assert(!call && !sender->slots && !sender->awaited);
}
END_TEST

/* Timeouts */

START_TEST(a_call_that_was_taken_times_out_as_delivered_and_a_late_reply_is_dropped) {
    struct request *taken = deliver_a_call(port);
    expire_within(sender, CALL_TIMEOUT - HOUR);
    ck_assert_str_eq(take_results(sender), "");
    expire_within(sender, CALL_TIMEOUT);
    ck_assert_str_eq(take_results(sender), "timeout+delivered");
    assert_contains(fault.text, "did not answer within 36000000 ms (limit call_timeout)");
    call_reply(receiver, taken, numbered(7, COST));
    ck_assert_str_eq(take_results(sender), "");
}
END_TEST

/* The callee checks the real clock, by which a timeout of 0 has always passed. */
START_TEST(a_call_that_times_out_in_the_queue_is_never_delivered) {
    start_call(sender, with_timeout(to_port(port, 1), 0), &call);
    post_range(port, 2, 2);
    expire_within(sender, 0);
    ck_assert_str_eq(receive_all(receiver), "2");
    ck_assert_str_eq(take_results(sender), "timeout");
    assert_contains(fault.text, "did not get to the call");
    ck_assert_uint_eq(receiver->mailbox.used, 0);
}
END_TEST

START_TEST(a_blocked_call_that_finds_no_room_ends_as_full) {
    post_range(port, 1, 4);
    ck_assert_int_eq(start_call(sender, to_port(port, 5), &call), BLOCKED);
    expire_within(receiver, SEND_TIMEOUT);
    expire_within(sender, CALL_TIMEOUT);
    ck_assert_str_eq(take_outcomes(sender), "5:full");
    ck_assert_str_eq(take_results(sender), "full");
    assert_contains(fault.text, "it has finished no message within send_timeout");
}
END_TEST

/* The timers of the caller and of the callee are due together, and either may expire first. */
static void expire_both(bool caller_is_first) {
    expire_within(caller_is_first ? sender : receiver, HOUR);
    expire_within(caller_is_first ? receiver : sender, HOUR);
}

START_TEST(a_blocked_call_waits_no_longer_than_call_timeout) {
    broker.limits.call_timeout = HOUR;
    post_range(port, 1, 4);
    start_call(sender, to_port(port, 5), &call);
    expire_both(_i);
    ck_assert_str_eq(take_outcomes(sender), "5:full");
    ck_assert_str_eq(take_results(sender), "full");
    assert_contains(fault.text, "within call_timeout");
    ck_assert(!receiver->mailbox.fail_fast);
}
END_TEST

START_TEST(a_blocked_call_with_its_own_timeout_ends_as_a_timeout) {
    post_range(port, 1, 4);
    start_call(sender, with_timeout(to_port(port, 5), HOUR), &call);
    expire_both(_i);
    ck_assert_str_eq(take_outcomes(sender), "5:timeout");
    ck_assert_str_eq(take_results(sender), "timeout");
}
END_TEST

START_TEST(a_call_that_was_blocked_and_then_accepted_ends_as_a_timeout) {
    post_range(port, 1, 4);
    start_call(sender, to_port(port, 5), &call);
    receive_one(receiver);
    ck_assert_str_eq(take_outcomes(sender), "5:ok");
    expire_within(sender, CALL_TIMEOUT);
    ck_assert_str_eq(take_results(sender), "timeout");
}
END_TEST

START_TEST(timers_end_in_the_order_of_their_times_and_take_no_slot) {
    struct request *late, *early, *cancelled;
    uint64_t now = clock_now();
    request_timer(sender, deadline_after(now, 3 * HOUR), &late, &fault);
    request_timer(sender, deadline_after(now, 2 * HOUR), &early, &fault);
    request_timer(sender, deadline_after(now, HOUR), &cancelled, &fault);
    ck_assert(sender->slots == 0 && sender->awaited == 3);
    request_finish(cancelled);
    expire_within(sender, HOUR);
    ck_assert_ptr_null(take_result(sender));
    expire_within(sender, 3 * HOUR);
    ck_assert_ptr_eq(take_result(sender), early);
    ck_assert_ptr_eq(take_result(sender), late);
    ck_assert(!early->error && !late->error);
}
END_TEST

/* Either side goes */

START_TEST(the_end_of_the_callee_ends_taken_queued_and_blocked_calls) {
    struct request *taken = deliver_a_call(port);
    start_call(sender, with_cost(to_port(port, 2), MAILBOX_SIZE - COST), &call);
    ck_assert_int_eq(start_call(sender, to_port(port, 3), &call), BLOCKED);
    close_actor(receiver);
    call_reply(receiver, taken, VALUE_NIL); /* its runner has not noticed yet */
    end_actor(receiver);
    ck_assert_str_eq(take_outcomes(sender), "3:closed");
    ck_assert_str_eq(take_results(sender), "closed+delivered closed closed");
    assert_contains(fault.text, "went away before it got to the call");
}
END_TEST

START_TEST(a_callee_may_be_destroyed_in_the_middle_of_a_call) {
    start_call(sender, to_port(port, 1), &call);
    take_message(receiver);
    end_actor(receiver);
    ck_assert_str_eq(take_results(sender), "closed+delivered");
    assert_contains(fault.text, "went away before it answered");
}
END_TEST

static const struct actor_ops outliving_ops = {TEST_ACTOR_OPS, .calls_outlive_ports = true};

START_TEST(closing_a_port_ends_its_taken_calls_unless_calls_outlive_ports) {
    struct actor *outliving = new_actor(&outliving_ops);
    struct port *other = new_port(outliving);
    struct request *ended = deliver_a_call(port), *lasting = deliver_a_call(other);
    port_close(port);
    port_close(other);
    call_reply(receiver, ended, VALUE_NIL);
    call_reply(outliving, lasting, VALUE_NIL);
    ck_assert_str_eq(take_results(sender), "closed+delivered ok");
}
END_TEST

START_TEST(a_cancelled_call_is_not_delivered_and_has_no_result) {
    start_call(sender, to_port(port, 1), &call);
    request_finish(call);
    ck_assert_str_eq(receive_all(receiver), "");
    ck_assert_str_eq(take_results(sender), "");
}
END_TEST

START_TEST(after_the_caller_has_gone_a_call_can_be_answered_but_not_started) {
    call_reply(receiver, deliver_a_call(port), numbered(7, COST)); /* a result that is never taken */
    struct request *taken = deliver_a_call(port);
    start_call(sender, to_port(port, 2), &call);
    end_actor(sender);
    call_reply(receiver, taken, numbered(7, COST));
    ck_assert_str_eq(receive_all(receiver), "");
}
END_TEST

START_TEST(a_callee_that_asks_is_woken_when_its_last_caller_stops_waiting) {
    struct actor *callee = new_actor(&outliving_ops);
    deliver_a_call(new_port(callee));
    ck_assert(call_has_waiting_caller(callee));
    go_idle(callee, ALL_MAIL);
    if (_i)
        expire_within(sender, CALL_TIMEOUT);
    else
        request_finish(call);
    ck_assert_uint_eq(count_turns(callee), 1);
    ck_assert(!call_has_waiting_caller(callee));
}
END_TEST

/* A race */

enum { RACES = 300 };

static pthread_barrier_t barrier;
static bool callee_saw_it;

static void *answer_in_each_race(void *unused) {
    for (int race = 0; race < RACES; race++) {
        pthread_barrier_wait(&barrier);
        struct message *message = take_message(receiver);
        callee_saw_it = message != NULL;
        if (message) {
            call_reply(receiver, call_detach(message), VALUE_NIL);
            actor_finish_message(receiver, message);
        }
        pthread_barrier_wait(&barrier);
    }
    block_cache_flush_thread();
    return unused;
}

START_TEST(when_a_reply_races_a_timeout_the_call_ends_once_and_delivered_is_true_to_the_facts) {
    pthread_t callee;
    pthread_barrier_init(&barrier, NULL, 2);
    require(pthread_create(&callee, NULL, answer_in_each_race, NULL) == 0);
    for (int race = 0; race < RACES; race++) {
        require(start_call(sender, with_timeout(to_port(port, race), 0), &call) == ACCEPTED);
        pthread_barrier_wait(&barrier);
        /* This sweeps the timeout across the time that the other thread takes to wake. */
        for (uint64_t until = clock_now() + (uint64_t)race * 200; clock_now() < until;) {
        }
        expire_within(sender, 0);
        pthread_barrier_wait(&barrier);
        const char *result = take_results(sender);
        if (!callee_saw_it || strcmp(result, "ok") != 0)
            require_text(result, callee_saw_it ? "timeout+delivered" : "timeout");
    }
    pthread_join(callee, NULL);
    pthread_barrier_destroy(&barrier);
}
END_TEST

TCase *call_tests(void) {
    TCase *tests = tcase_create("calls");
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_test(tests, a_reply_ends_the_call_and_wakes_the_caller);
    tcase_add_test(tests, a_failure_brings_its_text_and_its_data);
    tcase_add_test(tests, finishing_a_call_without_an_answer_fails_it);
    tcase_add_test(tests, a_relay_says_whether_a_refused_call_was_delivered);
    tcase_add_test(tests, a_reply_that_does_not_fit_ends_the_call_with_an_error);
    tcase_add_test(tests, a_call_holds_a_slot_until_its_result_is_finished);
    tcase_add_test(tests, a_call_that_is_refused_at_once_has_no_result);
    tcase_add_test(tests, a_call_that_was_taken_times_out_as_delivered_and_a_late_reply_is_dropped);
    tcase_add_test(tests, a_call_that_times_out_in_the_queue_is_never_delivered);
    tcase_add_test(tests, a_blocked_call_that_finds_no_room_ends_as_full);
    tcase_add_loop_test(tests, a_blocked_call_waits_no_longer_than_call_timeout, 0, 2);
    tcase_add_loop_test(tests, a_blocked_call_with_its_own_timeout_ends_as_a_timeout, 0, 2);
    tcase_add_test(tests, a_call_that_was_blocked_and_then_accepted_ends_as_a_timeout);
    tcase_add_test(tests, timers_end_in_the_order_of_their_times_and_take_no_slot);
    tcase_add_test(tests, the_end_of_the_callee_ends_taken_queued_and_blocked_calls);
    tcase_add_test(tests, a_callee_may_be_destroyed_in_the_middle_of_a_call);
    tcase_add_test(tests, closing_a_port_ends_its_taken_calls_unless_calls_outlive_ports);
    tcase_add_test(tests, a_cancelled_call_is_not_delivered_and_has_no_result);
    tcase_add_test(tests, after_the_caller_has_gone_a_call_can_be_answered_but_not_started);
    tcase_add_loop_test(tests, a_callee_that_asks_is_woken_when_its_last_caller_stops_waiting, 0, 2);
    tcase_add_test(tests, when_a_reply_races_a_timeout_the_call_ends_once_and_delivered_is_true_to_the_facts);
    return tests;
}
