/* How a pool chooses a member, and what happens when members are full, leave or stop. */
#include "daemon/delivery/call.h"
#include "tests/unit/dispatch/cases.h"

static struct actor *new_worker(uint32_t concurrency) {
    return new_member("pool", NAME_POOL, concurrency);
}

static size_t pool_backlog(void) {
    return port_backlog(find_hub("pool")->port);
}

static void call_pool(int number, int64_t timeout_ms) {
    struct request *call;
    require(start_call(sender, with_timeout(to_name("pool", number), timeout_ms), &call) == ACCEPTED);
}

/* Choosing a member */

START_TEST(a_forwarded_message_keeps_its_sender_and_has_the_name_of_the_pool) {
    register_as(port, "pool", NAME_POOL, 0);
    broker.has_tracers = true;
    post_range(find_hub("pool")->port, 1, 1);
    ck_assert_str_eq(take_events(), "send:1 accept:1 forward:1");
    struct message *message = take_message(receiver);
    ck_assert(message->to == port->id && message->sender.id == sender->identity.id);
    ck_assert(message->name_size == 4 && memcmp(message_name(message), "pool", 4) == 0);
}
END_TEST

START_TEST(idle_members_take_turns) {
    struct actor *workers[] = {new_worker(0), new_worker(0), new_worker(0)};
    for (int number = 0; number < 7; number++) {
        post_range_to_name("pool", number, number);
        ck_assert_int_eq(receive_one(workers[number % 3]), number);
    }
}
END_TEST

START_TEST(the_member_with_the_fewest_unfinished_messages_gets_the_next) {
    struct actor *slow = new_worker(0), *fast = new_worker(0);
    post_range_to_name("pool", 1, 6);
    for (int count = 0; count < 3; count++)
        take_message(slow);
    ck_assert_str_eq(receive_all(fast), "2 4 6");
    post_range_to_name("pool", 7, 10);
    ck_assert_str_eq(receive_all(fast), "7 8 9");
    ck_assert_str_eq(receive_all(slow), "10");
}
END_TEST

START_TEST(a_call_counts_against_concurrency_until_it_is_answered) {
    struct actor *worker = new_worker(1);
    call_pool(1, HOUR);
    call_pool(2, HOUR);
    struct message *message = take_message(worker);
    struct request *first = call_detach(message);
    actor_finish_message(worker, message);
    ck_assert_ptr_null(take_message(worker));
    call_reply(worker, first, VALUE_NIL);
    ck_assert_str_eq(receive_all(worker), "2");
}
END_TEST

START_TEST(concurrency_limits_posts_and_calls_alike_so_a_late_member_gets_its_share) {
    struct actor *worker = new_worker(2);
    call_pool(1, HOUR);
    post_range_to_name("pool", 2, 3);
    call_pool(4, HOUR);
    post_range_to_name("pool", 5, 5);
    ck_assert_uint_eq(pool_backlog(), 3);
    ck_assert_str_eq(receive_all(new_worker(1)), "3 4 5");
    ck_assert_str_eq(receive_all(worker), "1 2");
}
END_TEST

START_TEST(a_call_that_times_out_in_the_pool_reaches_no_member) {
    struct actor *worker = new_worker(1);
    call_pool(1, HOUR);
    call_pool(2, 0);
    call_pool(3, HOUR);
    expire_within(sender, 0);
    broker.has_tracers = true;
    ck_assert_str_eq(receive_all(worker), "1 3");
    ck_assert_str_eq(take_events(), "take:1 forward:3 finish:1 take:3 finish:3");
    ck_assert_str_eq(take_results(sender), "timeout failed+delivered failed+delivered");
}
END_TEST

START_TEST(a_window_limits_the_bytes_in_flight_but_always_allows_one_message) {
    struct actor *worker = new_worker(0);
    find_hub("pool")->window = COST / 2;
    post_range_to_name("pool", 1, 2);
    ck_assert_uint_eq(pool_backlog(), 1);
    find_hub("pool")->window = 2 * COST;
    post_range_to_name("pool", 3, 4);
    ck_assert_uint_eq(pool_backlog(), 2);
    ck_assert_str_eq(receive_all(worker), "1 2 3 4");
}
END_TEST

/* Full members */

START_TEST(messages_wait_in_the_pool_for_a_full_member_and_then_senders_block) {
    struct actor *worker = new_worker(0);
    post_range_to_name("pool", 1, 8);
    ck_assert_uint_eq(pool_backlog(), 4);
    ck_assert_int_eq(post(sender, with_timeout(to_name("pool", 9), HOUR)), BLOCKED);
    ck_assert_int_eq(post(sender, to_name("pool", 10)), BLOCKED);
    ck_assert(list_is_empty(&worker->mailbox.wait_queue));
    expire_within(&find_hub("pool")->actor, HOUR);
    ck_assert_str_eq(take_outcomes(sender), "9:full");
    assert_contains(fault.text, "the mailbox of the name \"pool\" is full");
    ck_assert_str_eq(receive_all(worker), "1 2 3 4 5 6 7 8 10");
    ck_assert_str_eq(take_outcomes(sender), "10:ok");
}
END_TEST

START_TEST(a_pool_that_fails_fast_recovers_as_its_members_work) {
    struct actor *worker = new_worker(0);
    post_range_to_name("pool", 1, 8);
    post(sender, to_name("pool", 9));
    expire_within(&find_hub("pool")->actor, SEND_TIMEOUT);
    ck_assert_int_eq(post(sender, to_name("pool", 10)), ISO_E_FULL);
    receive_all(worker);
    ck_assert_int_eq(post(sender, to_name("pool", 11)), ACCEPTED);
}
END_TEST

START_TEST(a_member_that_is_full_of_other_mail_still_gets_one_message) {
    register_as(port, "pool", NAME_POOL, 0);
    post_range(port, 1, 4);
    post_range_to_name("pool", 5, 6);
    ck_assert_uint_eq(pool_backlog(), 1);
}
END_TEST

START_TEST(a_stalled_pool_resumes_when_its_member_finishes_other_mail) {
    register_as(port, "pool", NAME_POOL, 0);
    post_range_to_name("pool", 1, 1);
    take_message(receiver); /* this stays in flight, so the pool hears of no finished work */
    post_range(port, 2, 4);
    post_range_to_name("pool", 5, 5);
    ck_assert_uint_eq(pool_backlog(), 1);
    ck_assert_str_eq(receive_all(receiver), "2 3 4 5");
}
END_TEST

START_TEST(an_idle_member_may_pass_the_quota_of_its_user_only_by_message_size) {
    struct actor *client = join(new_actor_with_quota(), "pool", NAME_POOL, 0)->owner;
    size_t debt = broker.limits.user_memory + (_i ? broker.limits.message_size : 0);
    quota_charge(client->account, debt);
    post_range_to_name("pool", 1, 2);
    ck_assert_uint_eq(pool_backlog(), _i ? 2 : 1);
    quota_refund(client->account, debt);
}
END_TEST

START_TEST(a_member_may_wait_for_its_own_pool_only_if_there_is_another_member) {
    struct actor *worker = join(new_actor(&halting_ops), "pool", NAME_POOL, 0)->owner;
    post_range_to_name("pool", 1, 8);
    ck_assert_int_eq(post(worker, to_name("pool", 9)), ISO_E_FULL);
    assert_contains(fault.text, "would close a cycle of waits");
    new_worker(0);
    post_range_to_name("pool", 9, 12);
    ck_assert_int_eq(post(worker, to_name("pool", 13)), BLOCKED);
}
END_TEST

/* Leaving and stopping */

START_TEST(a_member_that_leaves_keeps_its_work_and_gets_no_more) {
    struct actor *leaving = new_worker(0), *staying = new_worker(0);
    post_range_to_name("pool", 1, 2);
    leave(leaving, "pool");
    post_range_to_name("pool", 3, 4);
    ck_assert_str_eq(receive_all(leaving), "1");
    ck_assert_str_eq(receive_all(staying), "2 3 4");
}
END_TEST

START_TEST(work_can_be_finished_after_the_pool_is_destroyed_and_is_paid_for_until_then) {
    struct actor *client = new_actor_with_quota();
    struct port *member = new_port(client);
    uint64_t before = client->account->total;
    register_as(member, "pool", NAME_POOL, 0);
    call_pool(1, HOUR);
    struct message *message = take_message(client);
    struct request *call = call_detach(message);
    actor_finish_message(client, message);
    struct actor *pool = actor_retain(&find_hub("pool")->actor);
    leave(client, "pool");
    while (actor_state(pool) != ACTOR_DESTROYED)
        sched_yield();
    actor_release(pool);
    address_cache_clear(sender);
    ck_assert_ptr_null(take_message(client));
    ck_assert_uint_gt(client->account->total, before);
    call_reply(client, call, VALUE_NIL);
    ck_assert_uint_eq(client->account->total, before);
    ck_assert_str_eq(take_results(sender), "ok");
}
END_TEST

START_TEST(the_pool_closes_with_its_last_member_and_drops_what_waits) {
    struct actor *worker = new_worker(0);
    post_range_to_name("pool", 1, 8);
    ck_assert_int_eq(post(sender, to_name("pool", 9)), BLOCKED);
    leave(worker, "pool");
    ck_assert_str_eq(take_events(), "dead_letter:5 dead_letter:6 dead_letter:7 dead_letter:8 refusal:closed");
    ck_assert_str_eq(take_outcomes(sender), "9:closed");
    ck_assert_int_eq(post(sender, to_name("pool", 10)), ISO_E_NOT_FOUND);
    ck_assert_str_eq(receive_all(worker), "1 2 3 4");
}
END_TEST

START_TEST(what_a_dead_member_had_not_started_goes_to_another_member) {
    struct actor *dying = new_worker(0), *other = new_worker(0);
    post_range_to_name("pool", 1, 4);
    take_message(dying);
    end_actor(dying);
    ck_assert_str_eq(take_events(), "dead_letter:1");
    ck_assert_str_eq(receive_all(other), "2 4 3");
}
END_TEST

START_TEST(what_is_returned_goes_to_the_head_of_the_pool_in_order) {
    struct port *closing = join(new_actor(&plain_ops), "pool", NAME_POOL, 2);
    post_range_to_name("pool", 1, 5);
    struct actor *other = new_worker(1);
    port_close(closing);
    ck_assert_str_eq(receive_all(other), "3 1 2 4 5");
}
END_TEST

START_TEST(what_the_last_member_had_not_started_becomes_dead_letters) {
    struct actor *worker = new_worker(2);
    post_range_to_name("pool", 1, 3);
    end_actor(worker);
    ck_assert_str_eq(take_events(), "dead_letter:3 dead_letter:1 dead_letter:2");
}
END_TEST

START_TEST(the_last_member_to_stop_gets_all_that_the_pool_has_accepted) {
    struct actor *first = new_worker(0), *last = new_worker(0);
    begin_stopping(first);
    post_range_to_name("pool", 1, 7);
    begin_stopping(last);
    ck_assert_int_eq(post(sender, to_name("pool", 8)), ISO_E_CLOSED);
    assert_contains(fault.text, "are stopping");
    ck_assert_str_eq(receive_all(first), "");
    ck_assert_str_eq(receive_all(last), "1 2 3 4 5 6 7");
    new_worker(0);
    ck_assert_int_eq(post(sender, to_name("pool", 9)), ACCEPTED);
}
END_TEST

TCase *pool_tests(void) {
    TCase *tests = tcase_create("pools");
    tcase_add_checked_fixture(tests, dispatch_setup, dispatch_teardown);
    tcase_add_test(tests, a_forwarded_message_keeps_its_sender_and_has_the_name_of_the_pool);
    tcase_add_test(tests, idle_members_take_turns);
    tcase_add_test(tests, the_member_with_the_fewest_unfinished_messages_gets_the_next);
    tcase_add_test(tests, a_call_counts_against_concurrency_until_it_is_answered);
    tcase_add_test(tests, concurrency_limits_posts_and_calls_alike_so_a_late_member_gets_its_share);
    tcase_add_test(tests, a_call_that_times_out_in_the_pool_reaches_no_member);
    tcase_add_test(tests, a_window_limits_the_bytes_in_flight_but_always_allows_one_message);
    tcase_add_test(tests, messages_wait_in_the_pool_for_a_full_member_and_then_senders_block);
    tcase_add_test(tests, a_pool_that_fails_fast_recovers_as_its_members_work);
    tcase_add_test(tests, a_member_that_is_full_of_other_mail_still_gets_one_message);
    tcase_add_test(tests, a_stalled_pool_resumes_when_its_member_finishes_other_mail);
    tcase_add_loop_test(tests, an_idle_member_may_pass_the_quota_of_its_user_only_by_message_size, 0, 2);
    tcase_add_test(tests, a_member_may_wait_for_its_own_pool_only_if_there_is_another_member);
    tcase_add_test(tests, a_member_that_leaves_keeps_its_work_and_gets_no_more);
    tcase_add_test(tests, work_can_be_finished_after_the_pool_is_destroyed_and_is_paid_for_until_then);
    tcase_add_test(tests, the_pool_closes_with_its_last_member_and_drops_what_waits);
    tcase_add_test(tests, what_a_dead_member_had_not_started_goes_to_another_member);
    tcase_add_test(tests, what_is_returned_goes_to_the_head_of_the_pool_in_order);
    tcase_add_test(tests, what_the_last_member_had_not_started_becomes_dead_letters);
    tcase_add_test(tests, the_last_member_to_stop_gets_all_that_the_pool_has_accepted);
    return tests;
}
