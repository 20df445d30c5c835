/* What may enter a mailbox, and what becomes of a send that does not fit. A mailbox holds four messages. */
#include "daemon/delivery/notification.h"
#include "tests/unit/delivery/cases.h"

static enum room room_for(struct actor *actor, enum admission_class class, size_t cost) {
    lock_scope(&actor->lock);
    return check_room(actor, class, cost);
}

static bool fits_exactly(struct actor *actor, enum admission_class class, size_t cost) {
    return room_for(actor, class, cost) == ROOM_OK && room_for(actor, class, cost + 1) == ROOM_MAILBOX_FULL;
}

/* The classes of check_room */

START_TEST(each_class_has_its_own_bound) {
    post_range(port, 1, 1);
    ck_assert(fits_exactly(receiver, ADMISSION_NORMAL, MAILBOX_SIZE - COST));
    ck_assert(fits_exactly(receiver, ADMISSION_OUT_OF_TURN, MAILBOX_SIZE - COST));
    ck_assert(fits_exactly(receiver, ADMISSION_UNBLOCKED, MAILBOX_SIZE - COST));
    ck_assert(fits_exactly(receiver, ADMISSION_OVERFLOW, 2 * MAILBOX_SIZE - COST - 1));
    ck_assert_int_eq(room_for(receiver, ADMISSION_RESERVED, 100 * MAILBOX_SIZE), ROOM_OK);
}
END_TEST

START_TEST(only_the_normal_class_stays_behind_a_blocked_send) {
    post_range(port, 1, 3);
    ck_assert_int_eq(post(sender, with_cost(to_port(port, 4), 2 * COST)), BLOCKED);
    ck_assert_int_eq(room_for(receiver, ADMISSION_NORMAL, 1), ROOM_MAILBOX_FULL);
    ck_assert(fits_exactly(receiver, ADMISSION_OUT_OF_TURN, COST));
    ck_assert_int_eq(room_for(receiver, ADMISSION_OVERFLOW, COST), ROOM_OK);
}
END_TEST

static struct capacity half_a_mailbox(struct actor *actor) {
    return (struct capacity){actor->mailbox.used, MAILBOX_SIZE / 2};
}

START_TEST(a_blocked_send_must_fit_the_capacity_unless_the_receiver_is_empty) {
    static const struct actor_ops ops = {TEST_ACTOR_OPS, .capacity = half_a_mailbox};
    struct port *narrow = new_port(new_actor(&ops));
    ck_assert_int_eq(room_for(narrow->owner, ADMISSION_UNBLOCKED, 100 * MAILBOX_SIZE), ROOM_OK);
    post_range(narrow, 1, 1);
    ck_assert(fits_exactly(narrow->owner, ADMISSION_UNBLOCKED, COST));
}
END_TEST

/* Quotas and other limits */

START_TEST(a_reply_past_both_the_mailbox_and_the_quota_is_refused_as_full) {
    broker.limits.user_memory = 2 * (uint64_t)COST;
    ck_assert_int_eq(room_for(new_actor_with_quota(), ADMISSION_OVERFLOW, 2 * (size_t)MAILBOX_SIZE),
                     ROOM_MAILBOX_FULL);
}
END_TEST

START_TEST(prepared_notifications_count_once_against_a_quota) {
    broker.limits.user_memory = 2 * (4 * COST + COST / 2); /* a client gets half */
    struct port *listener = new_port(new_actor_with_quota());
    struct message *prepared[4];
    registry_scope(&broker);
    for (int index = 0; index < 4; index++)
        ck_assert_int_eq(notification_new(listener, numbered(index, COST), &prepared[index], &fault), 0);
    for (int index = 0; index < 4; index++)
        notification_discard(prepared[index]);
}
END_TEST

START_TEST(a_receiver_at_its_quota_refuses_at_once_unless_it_is_exempt) {
    broker.limits.user_memory = 2 * (2 * COST + COST / 2); /* a client gets half */
    struct actor *client = new_actor_with_quota();
    struct port *to = new_port(client);
    post_range(to, 1, 2);
    ck_assert_int_eq(post(sender, to_port(to, 3)), ISO_E_LIMIT);
    assert_contains(fault.text, "has no room within the limit user_memory");
    ck_assert_int_eq(room_for(client, ADMISSION_OUT_OF_TURN, COST), ROOM_OVER_QUOTA);
    ck_assert_int_eq(room_for(client, ADMISSION_OVERFLOW, COST), ROOM_OVER_QUOTA);
    ck_assert_int_eq(room_for(client, ADMISSION_UNBLOCKED, COST), ROOM_OK);
    ck_assert_int_eq(room_for(client, ADMISSION_RESERVED, COST), ROOM_OK);
    client->account->is_exempt = true;
    post_range(to, 4, 4);
    ck_assert_str_eq(receive_all(client), "1 2 4");
}
END_TEST

START_TEST(a_sender_pays_for_its_messages_until_they_are_finished_even_after_it_ends) {
    broker.limits.user_memory = 2 * (2 * COST + COST / 2);
    struct actor *client = new_actor_with_quota();
    struct account *quota = client->account;
    ck_assert_int_eq(post(client, to_port(port, 1)), ACCEPTED);
    ck_assert_int_eq(post(client, to_port(port, 2)), ACCEPTED);
    ck_assert_int_eq(post(client, to_port(port, 3)), ISO_E_LIMIT);
    end_actor(client);
    ck_assert_uint_ge(quota->total, 2 * COST);
    ck_assert_str_eq(receive_all(receiver), "1 2");
    ck_assert_uint_eq(quota->total, 0);
}
END_TEST

START_TEST(mail_counts_against_the_memory_of_the_daemon_even_while_it_is_blocked) {
    uint64_t before = broker.account.total;
    post_range(port, 1, 4);
    ck_assert_int_eq(post(sender, to_port(port, 5)), BLOCKED);
    ck_assert_uint_eq(broker.account.total - before, 5 * COST);
    broker.limits.memory = broker.account.total;
    ck_assert_int_eq(post(sender, to_port(port, 6)), ISO_E_LIMIT);
    ck_assert_str_eq(receive_all(receiver), "1 2 3 4 5");
    ck_assert_uint_eq(broker.account.total, before);
}
END_TEST

START_TEST(a_message_that_could_never_fit_is_too_large) {
    ck_assert_int_eq(post(sender, with_cost(to_port(port, 1), 3 * MAILBOX_SIZE)), ISO_E_TOO_LARGE);
    assert_contains(fault.text, "past the limit message_size");
    ck_assert_int_eq(post(sender, with_cost(to_port(port, 2), MAILBOX_SIZE + 1)), ISO_E_TOO_LARGE);
    assert_contains(fault.text, "more than the limit mailbox_size");
    ck_assert_int_eq(post(sender, with_cost(to_port(port, 3), MAILBOX_SIZE)), ACCEPTED);
}
END_TEST

/* A full mailbox */

START_TEST(a_send_that_cannot_wait_is_refused_and_counted) {
    post_range(port, 1, 4);
    ck_assert_int_eq(post(sender, with_if_full(to_port(port, 5), IF_FULL_FAIL)), ISO_E_FULL);
    ck_assert_int_eq(post(sender, with_timeout(to_port(port, 6), 0)), ISO_E_FULL);
    assert_contains(fault.text, "is full (limit mailbox_size, 16384 bytes)");
    ck_assert_str_eq(take_events(), "refusal:full refusal:full");
    ck_assert_uint_eq(broker.refusals[-ISO_E_FULL], 2);
    ck_assert_str_eq(receive_all(receiver), "1 2 3 4");
}
END_TEST

START_TEST(a_message_takes_room_until_it_is_finished) {
    post_range(port, 1, 4);
    ck_assert_int_eq(post(sender, to_port(port, 5)), BLOCKED);
    struct message *first = take_message(receiver);
    ck_assert_ptr_nonnull(take_message(receiver));
    ck_assert_str_eq(take_outcomes(sender), "");
    actor_finish_message(receiver, first);
    ck_assert_ptr_nonnull(take_message(receiver));
    ck_assert_str_eq(take_outcomes(sender), "5:ok");
}
END_TEST

START_TEST(blocked_sends_enter_oldest_first_and_a_small_one_does_not_overtake) {
    struct actor *other = new_actor(&plain_ops);
    post_range(port, 1, 4);
    ck_assert_int_eq(post(sender, with_cost(to_port(port, 5), 2 * COST)), BLOCKED);
    ck_assert_int_eq(post(other, to_port(port, 6)), BLOCKED);
    receive_one(receiver);
    ck_assert_int_eq(post(sender, to_port(port, 7)), BLOCKED);
    ck_assert_str_eq(take_outcomes(other), "");
    receive_one(receiver);
    ck_assert_str_eq(take_outcomes(sender), "5:ok");
    ck_assert_str_eq(receive_all(receiver), "3 4 5 6 7");
    ck_assert_str_eq(take_outcomes(other), "6:ok");
    ck_assert_str_eq(take_outcomes(sender), "7:ok");
    ck_assert_uint_eq(sender->blocked_sends, 0);
}
END_TEST

START_TEST(overflow_passes_blocked_sends_and_stops_short_of_twice_the_limit) {
    post_range(port, 1, 4);
    ck_assert_int_eq(post(sender, to_port(port, 5)), BLOCKED);
    for (int number = 6; number <= 8; number++)
        ck_assert_int_eq(post(sender, with_if_full(to_port(port, number), IF_FULL_OVERFLOW)), ACCEPTED);
    ck_assert_int_eq(post(sender, with_if_full(to_port(port, 9), IF_FULL_OVERFLOW)), ISO_E_FULL);
    ck_assert_str_eq(receive_all(receiver), "1 2 3 4 6 7 8 5");
}
END_TEST

static int post_from_daemon(uint64_t id, int number, enum admission_class class) {
    return send_from_daemon(&broker, broker.identity, id, numbered(number, COST), class);
}

START_TEST(the_daemon_never_blocks) {
    post_range(port, 1, 4);
    ck_assert_int_eq(post_from_daemon(port->id, 5, ADMISSION_NORMAL), ISO_E_FULL);
    ck_assert_int_eq(post_from_daemon(port->id, 6, ADMISSION_OVERFLOW), 0);
    ck_assert_int_eq(post_from_daemon(port->id + 1, 7, ADMISSION_OVERFLOW), ISO_E_CLOSED);
    ck_assert_str_eq(receive_all(receiver), "1 2 3 4 6");
}
END_TEST

/* Timeouts */

START_TEST(each_blocked_send_times_out_at_its_own_deadline) {
    post_range(port, 1, 4);
    post(sender, with_timeout(to_port(port, 5), TIMEOUT_FOREVER));
    post(sender, with_timeout(to_port(port, 6), 3 * HOUR));
    post(sender, with_timeout(to_port(port, 7), 2 * HOUR));
    expire_within(receiver, HOUR);
    ck_assert_str_eq(take_outcomes(sender), "");
    expire_within(receiver, 2 * HOUR);
    ck_assert_str_eq(take_outcomes(sender), "7:full");
    assert_contains(fault.text, "no room came in time");
    expire_within(receiver, 100 * HOUR);
    ck_assert_str_eq(take_outcomes(sender), "6:full");
    ck_assert_int_eq(post(sender, to_port(port, 8)), BLOCKED); /* only send_timeout makes it fail fast */
    ck_assert_str_eq(receive_all(receiver), "1 2 3 4 5 8");
}
END_TEST

START_TEST(a_timeout_lets_in_the_smaller_send_behind_it_and_wakes_the_receiver) {
    post_range(port, 1, 3);
    for (int count = 0; count < 3; count++)
        take_message(receiver);
    post(sender, with_timeout(with_cost(to_port(port, 4), 2 * COST), HOUR));
    post(sender, to_port(port, 5));
    go_idle(receiver, ALL_MAIL);
    expire_within(receiver, HOUR);
    ck_assert_str_eq(take_outcomes(sender), "4:full 5:ok");
    ck_assert_uint_eq(count_turns(receiver), 1);
}
END_TEST

static void fill_and_reach_send_timeout(void) {
    post_range(port, 1, 4);
    ck_assert_int_eq(post(sender, to_port(port, 5)), BLOCKED);
    expire_within(receiver, SEND_TIMEOUT);
    ck_assert_str_eq(take_outcomes(sender), "5:full");
    assert_contains(fault.text, "it has finished no message within send_timeout");
}

START_TEST(after_send_timeout_sends_fail_fast_until_the_receiver_finishes_a_message) {
    fill_and_reach_send_timeout();
    struct message *taken = take_message(receiver);
    ck_assert_int_eq(post(sender, to_port(port, 6)), ISO_E_FULL);
    assert_contains(fault.text, "it has finished no message within send_timeout");
    actor_finish_message(receiver, taken);
    take_message(receiver);
    post_range(port, 7, 7);
    ck_assert_int_eq(post(sender, to_port(port, 8)), BLOCKED);
}
END_TEST

/* Moves the time of the receiver's last progress into the past. */
static void let_pass(int64_t milliseconds) {
    lock_scope(&receiver->lock);
    receiver->mailbox.progress_deadline -= (uint64_t)milliseconds * MILLISECOND;
    actor_arm_timer(receiver, receiver->mailbox.progress_deadline);
}

START_TEST(send_timeout_counts_from_the_last_message_that_the_receiver_finished) {
    post_range(port, 1, 4);
    ck_assert_int_eq(post(sender, with_cost(to_port(port, 5), MAILBOX_SIZE)), BLOCKED);
    for (int number = 1; number <= 3; number++) {
        let_pass(SEND_TIMEOUT - HOUR);
        ck_assert_int_eq(receive_one(receiver), number);
        expire_within(receiver, SEND_TIMEOUT - HOUR);
        ck_assert_str_eq(take_outcomes(sender), "");
    }
    let_pass(SEND_TIMEOUT - HOUR);
    expire_within(receiver, HOUR);
    ck_assert_str_eq(take_outcomes(sender), "5:full");
}
END_TEST

START_TEST(progress_does_not_extend_a_timeout_that_the_sender_named) {
    post_range(port, 1, 4);
    struct send large = with_cost(to_port(port, 5), MAILBOX_SIZE);
    ck_assert_int_eq(post(sender, with_timeout(large, HOUR)), BLOCKED);
    receive_one(receiver);
    expire_within(receiver, HOUR);
    ck_assert_str_eq(take_outcomes(sender), "5:full");
    assert_contains(fault.text, "no room came in time");
}
END_TEST

START_TEST(a_send_with_its_own_timeout_or_overflow_does_not_fail_fast) {
    fill_and_reach_send_timeout();
    ck_assert_int_eq(post(sender, with_timeout(to_port(port, 6), HOUR)), BLOCKED);
    ck_assert_int_eq(post(sender, with_if_full(to_port(port, 7), IF_FULL_OVERFLOW)), ACCEPTED);
}
END_TEST

/* Deadlocks */

static struct port *new_full_stalling_port(void) {
    struct port *full = new_port(new_actor(&halting_ops));
    post_range(full, 1, 4);
    return full;
}

START_TEST(only_an_actor_that_does_not_stall_may_wait_for_itself) {
    struct port *own = new_full_stalling_port();
    ck_assert_int_eq(post(own->owner, to_port(own, 5)), ISO_E_FULL);
    assert_contains(fault.text, "cannot wait for itself");
    post_range(port, 1, 4);
    ck_assert_int_eq(post(receiver, to_port(port, 5)), BLOCKED);
}
END_TEST

START_TEST(the_send_that_would_close_a_cycle_is_refused_until_the_chain_breaks) {
    struct port *a = new_full_stalling_port(), *b = new_full_stalling_port(), *c = new_full_stalling_port();
    ck_assert_int_eq(post(a->owner, to_port(b, 5)), BLOCKED);
    ck_assert_int_eq(post(b->owner, with_timeout(to_port(c, 5), HOUR)), BLOCKED);
    ck_assert_int_eq(post(c->owner, to_port(a, 5)), ISO_E_FULL);
    assert_contains(fault.text, "would close a cycle of waits");
    expire_within(c->owner, HOUR);
    ck_assert_int_eq(post(sender, to_port(c, 6)),
                     BLOCKED); /* so that the search for a cycle is not skipped */
    ck_assert_int_eq(post(c->owner, to_port(a, 5)), BLOCKED);
}
END_TEST

/* Either side stops */

START_TEST(a_refusing_actor_takes_nothing_new_and_keeps_what_it_has) {
    post_range(port, 1, 1);
    lock_acquire(&receiver->lock);
    actor_set_state(receiver, ACTOR_REFUSING);
    lock_release(&receiver->lock);
    ck_assert_int_eq(post(sender, with_if_full(to_port(port, 2), IF_FULL_OVERFLOW)), ISO_E_CLOSED);
    assert_contains(fault.text, "is stopping");
    ck_assert_str_eq(receive_all(receiver), "1");
}
END_TEST

START_TEST(closing_a_port_refuses_its_blocked_sends_and_makes_room_for_others) {
    struct port *other = new_port(receiver);
    post_range(port, 1, 4);
    post(sender, to_port(other, 5));
    post(sender, to_port(port, 6));
    post(sender, to_port(other, 7));
    port_close(port);
    ck_assert_str_eq(take_outcomes(sender), "6:closed 5:ok 7:ok");
    ck_assert_str_eq(receive_all(receiver), "5 7");
}
END_TEST

START_TEST(closing_an_actor_refuses_its_blocked_sends_in_order) {
    struct port *other = new_port(receiver);
    post_range(port, 1, 4);
    post(sender, to_port(port, 5));
    post(sender, to_port(other, 6));
    post(sender, to_port(port, 7));
    close_actor(receiver);
    ck_assert_str_eq(take_outcomes(sender), "5:closed 6:closed 7:closed");
}
END_TEST

START_TEST(a_blocked_send_outlives_its_sender_unless_the_sender_cancels_on_close) {
    struct actor *cancelling = new_actor(&halting_ops);
    cancelling->cancels_sends_on_close = true;
    post_range(port, 1, 4);
    ck_assert_int_eq(post(cancelling, to_port(port, 5)), BLOCKED);
    ck_assert_int_eq(post(sender, to_port(port, 6)), BLOCKED);
    end_actor(cancelling);
    end_actor(sender);
    ck_assert_str_eq(receive_all(receiver), "1 2 3 4 6");
}
END_TEST

START_TEST(a_closed_actor_cannot_send) {
    close_actor(sender);
    ck_assert_int_eq(post(sender, to_port(port, 1)), ISO_E_CLOSED);
    ck_assert_str_eq(receive_all(receiver), "");
}
END_TEST

#ifndef NDEBUG
static void check_room_without_the_lock(void) {
    check_room(receiver, ADMISSION_NORMAL, 1);
}

static void close_without_the_registry(void) {
    actor_close(receiver, "killed", ISO_E_CLOSED, "");
}

START_TEST(a_missing_lock_aborts) {
    assert_aborts(check_room_without_the_lock, "fits_mailbox");
    assert_aborts(close_without_the_registry, "actor_close");
}
END_TEST

static void post_under_the_lock_of_the_sender(void) {
    lock_acquire(&sender->lock);
    post(sender, to_port(port, 1));
}

START_TEST(sending_under_the_lock_of_an_actor_aborts) {
    assert_aborts(post_under_the_lock_of_the_sender, "wrong lock order");
}
END_TEST
#endif

TCase *admission_tests(void) {
    TCase *tests = tcase_create("admission");
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_test(tests, each_class_has_its_own_bound);
    tcase_add_test(tests, only_the_normal_class_stays_behind_a_blocked_send);
    tcase_add_test(tests, a_blocked_send_must_fit_the_capacity_unless_the_receiver_is_empty);
    tcase_add_test(tests, a_reply_past_both_the_mailbox_and_the_quota_is_refused_as_full);
    tcase_add_test(tests, prepared_notifications_count_once_against_a_quota);
    tcase_add_test(tests, a_receiver_at_its_quota_refuses_at_once_unless_it_is_exempt);
    tcase_add_test(tests, a_sender_pays_for_its_messages_until_they_are_finished_even_after_it_ends);
    tcase_add_test(tests, mail_counts_against_the_memory_of_the_daemon_even_while_it_is_blocked);
    tcase_add_test(tests, a_message_that_could_never_fit_is_too_large);
    tcase_add_test(tests, a_send_that_cannot_wait_is_refused_and_counted);
    tcase_add_test(tests, a_message_takes_room_until_it_is_finished);
    tcase_add_test(tests, blocked_sends_enter_oldest_first_and_a_small_one_does_not_overtake);
    tcase_add_test(tests, overflow_passes_blocked_sends_and_stops_short_of_twice_the_limit);
    tcase_add_test(tests, the_daemon_never_blocks);
    tcase_add_test(tests, each_blocked_send_times_out_at_its_own_deadline);
    tcase_add_test(tests, a_timeout_lets_in_the_smaller_send_behind_it_and_wakes_the_receiver);
    tcase_add_test(tests, after_send_timeout_sends_fail_fast_until_the_receiver_finishes_a_message);
    tcase_add_test(tests, send_timeout_counts_from_the_last_message_that_the_receiver_finished);
    tcase_add_test(tests, progress_does_not_extend_a_timeout_that_the_sender_named);
    tcase_add_test(tests, a_send_with_its_own_timeout_or_overflow_does_not_fail_fast);
    tcase_add_test(tests, only_an_actor_that_does_not_stall_may_wait_for_itself);
    tcase_add_test(tests, the_send_that_would_close_a_cycle_is_refused_until_the_chain_breaks);
    tcase_add_test(tests, a_refusing_actor_takes_nothing_new_and_keeps_what_it_has);
    tcase_add_test(tests, closing_a_port_refuses_its_blocked_sends_and_makes_room_for_others);
    tcase_add_test(tests, closing_an_actor_refuses_its_blocked_sends_in_order);
    tcase_add_test(tests, a_blocked_send_outlives_its_sender_unless_the_sender_cancels_on_close);
    tcase_add_test(tests, a_closed_actor_cannot_send);
#ifndef NDEBUG
    tcase_add_test(tests, a_missing_lock_aborts);
    tcase_add_test(tests, sending_under_the_lock_of_an_actor_aborts);
#endif
    return tests;
}
