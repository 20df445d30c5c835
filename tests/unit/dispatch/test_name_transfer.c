/* Moving the names of `receiver` to a successor, as a live reload does. */
#include "daemon/dispatch/name_transfer.h"
#include "tests/unit/dispatch/cases.h"

static struct name_transfer transfer;
static struct actor *successor;

static struct name_privileges may_claim(struct actor *actor) {
    (void)actor;
    return (struct name_privileges){.transfer = &transfer};
}

static void setup(void) {
    static const struct actor_ops successor_ops = {TEST_ACTOR_OPS, .name_privileges = may_claim};
    dispatch_setup();
    transfer = (struct name_transfer){.from = receiver};
    successor = new_actor(&successor_ops);
}

static void drop_claims(void) {
    registry_scope(&broker);
    name_transfer_deinit(&transfer);
}

static void teardown(void) {
    drop_claims();
    dispatch_teardown();
}

static void complete(void) {
    registry_scope(&broker);
    name_transfer_complete(&transfer, successor);
    actor_close(receiver, "reloaded", ISO_E_CLOSED, "it was replaced");
}

static const char *missing_name(void) {
    registry_scope(&broker);
    const struct name *name = name_transfer_find_missing(&transfer);
    return name ? name->text : "";
}

START_TEST(a_claim_changes_nothing_if_the_transfer_is_abandoned) {
    register_as(port, "a", _i, 0);
    join(successor, "a", _i, 0);
    post_range_to_name("a", 1, 1);
    drop_claims();
    post_range_to_name("a", 2, 2);
    ck_assert_str_eq(receive_all(successor), "");
    ck_assert_str_eq(receive_all(receiver), "1 2");
}
END_TEST

START_TEST(a_name_of_any_kind_moves_with_its_unread_messages_ahead_of_new_ones) {
    register_as(port, "a", _i, 0);
    struct port *claimant = join(successor, "a", _i, 0);
    post_range_to_name("a", 1, 3);
    take_message(receiver);
    complete();
    post_range_to_name("a", 4, 4);
    ck_assert_uint_eq(port_backlog(claimant), 3);
    ck_assert_str_eq(receive_all(successor), "2 3 4");
    ck_assert_str_eq(take_events(), "");
}
END_TEST

START_TEST(messages_for_ids_and_unclaimed_names_become_dead_letters) {
    register_as(port, "a", NAME_SINGLE, 0);
    register_as(port, "b", NAME_SINGLE, 0);
    join(successor, "a", NAME_SINGLE, 0);
    post_range(port, 1, 1);
    post_range_to_name("a", 2, 2);
    post_range_to_name("b", 3, 3);
    complete();
    ck_assert_str_eq(take_events(), "dead_letter:1 dead_letter:3");
    ck_assert_str_eq(receive_all(successor), "2");
}
END_TEST

START_TEST(skipped_messages_and_blocked_sends_move_in_order) {
    struct port *other = join(receiver, "b", NAME_SINGLE, 0);
    register_as(port, "a", NAME_SINGLE, 0);
    join(successor, "a", NAME_SINGLE, 0);
    join(successor, "b", NAME_SINGLE, 0);
    port_set_mode(port, PORT_ON_HOLD);
    receiver->is_saturated = true;
    post_range_to_name("b", 1, 1);
    post_range_to_name("a", 2, 3);
    ck_assert_str_eq(receive_all(receiver), "");
    post_range_to_name("a", 4, 4);
    ck_assert_int_eq(post(sender, to_port(other, 5)), BLOCKED);
    ck_assert_int_eq(post(sender, to_name("b", 6)), BLOCKED);
    complete();
    ck_assert_str_eq(take_outcomes(sender), "6:ok 5:closed");
    ck_assert_str_eq(receive_all(successor), "1 2 3 4 6");
}
END_TEST

START_TEST(a_moved_call_still_counts_against_the_concurrency_of_the_member) {
    struct request *call;
    register_as(port, "a", NAME_POOL, 1);
    struct port *claimant = join(successor, "a", NAME_POOL, 1);
    start_call(sender, to_name("a", 1), &call);
    start_call(sender, to_name("a", 2), &call);
    complete();
    ck_assert_uint_eq(port_backlog(claimant), 1);
    ck_assert_str_eq(receive_all(successor), "1 2");
}
END_TEST

START_TEST(every_name_but_a_topic_is_missing_until_an_open_port_claims_it) {
    register_as(port, "single", NAME_SINGLE, 0);
    register_as(port, "pool", NAME_POOL, 0);
    register_as(port, "topic", NAME_TOPIC, 0);
    struct port *claimant = join(successor, "single", NAME_SINGLE, 0);
    ck_assert_str_eq(missing_name(), "pool");
    join(successor, "pool", NAME_POOL, 0);
    ck_assert_str_eq(missing_name(), "");
    port_close(claimant);
    ck_assert_str_eq(missing_name(), "single");
    join(successor, "single", NAME_SINGLE, 0);
    ck_assert_int_eq(leave(successor, "pool"), 0);
    ck_assert_str_eq(missing_name(), "pool");
}
END_TEST

START_TEST(a_single_name_can_be_claimed_once_and_only_from_the_old_actor) {
    register_as(port, "a", NAME_SINGLE, 0);
    new_member("b", NAME_SINGLE, 0);
    join(successor, "a", NAME_SINGLE, 0);
    struct port *second = new_port(successor);
    ck_assert_int_eq(register_as(second, "a", NAME_SINGLE, 0), ISO_E_EXISTS);
    ck_assert_int_eq(register_as(second, "b", NAME_SINGLE, 0), ISO_E_EXISTS);
}
END_TEST

TCase *name_transfer_tests(void) {
    TCase *tests = tcase_create("name_transfer");
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_loop_test(tests, a_claim_changes_nothing_if_the_transfer_is_abandoned, 0,
                        REGISTERED_KIND_COUNT);
    tcase_add_loop_test(tests, a_name_of_any_kind_moves_with_its_unread_messages_ahead_of_new_ones, 0,
                        REGISTERED_KIND_COUNT);
    tcase_add_test(tests, messages_for_ids_and_unclaimed_names_become_dead_letters);
    tcase_add_test(tests, skipped_messages_and_blocked_sends_move_in_order);
    tcase_add_test(tests, a_moved_call_still_counts_against_the_concurrency_of_the_member);
    tcase_add_test(tests, every_name_but_a_topic_is_missing_until_an_open_port_claims_it);
    tcase_add_test(tests, a_single_name_can_be_claimed_once_and_only_from_the_old_actor);
    return tests;
}
