/* Who may register a name, and who may give it up. */
#include "daemon/delivery/lookup.h"
#include "tests/unit/dispatch/cases.h"

START_TEST(a_single_name_has_one_holder_and_no_hub) {
    struct port *rival = new_port(sender);
    ck_assert_int_eq(register_as(port, "a", NAME_SINGLE, 0), 0);
    ck_assert_ptr_null(find_hub("a"));
    ck_assert_int_eq(register_as(port, "a", NAME_SINGLE, 0), ISO_E_EXISTS);
    ck_assert_int_eq(register_as(rival, "a", NAME_POOL, 0), ISO_E_EXISTS);
    assert_contains(fault.text, "the name \"a\" is held by actor");
    ck_assert_int_eq(leave(receiver, "a"), 0);
    ck_assert_int_eq(register_as(rival, "a", NAME_SINGLE, 0), 0);
}
END_TEST

START_TEST(a_shared_name_keeps_its_kind_while_it_has_members) {
    struct port *rival = new_port(sender);
    ck_assert_int_eq(register_as(port, "a", NAME_POOL, 0), 0);
    ck_assert_int_eq(register_as(port, "a", NAME_POOL, 0), ISO_E_EXISTS);
    ck_assert_int_eq(register_as(rival, "a", NAME_SINGLE, 0), ISO_E_EXISTS);
    ck_assert_int_eq(register_as(rival, "a", NAME_TOPIC, 0), ISO_E_EXISTS);
    assert_contains(fault.text, "the name \"a\" is a pool that actor");
    port_close(port);
    ck_assert_int_eq(register_as(rival, "a", NAME_TOPIC, 0), 0);
}
END_TEST

START_TEST(only_the_holder_or_an_administrator_may_take_a_name_away) {
    register_as(port, "a", _i, 0);
    ck_assert_int_eq(name_unregister(sender, "a", 1, port->id, false, &fault), ISO_E_DENIED);
    ck_assert_int_eq(name_unregister(sender, "a", 1, new_port(sender)->id, true, &fault), ISO_E_NOT_FOUND);
    ck_assert_int_eq(name_unregister(sender, "a", 1, port->id, true, &fault), 0);
    ck_assert_int_eq(leave(receiver, "a"), ISO_E_NOT_FOUND);
}
END_TEST

START_TEST(an_actor_leaves_a_pool_with_one_port_or_with_all) {
    struct actor *other = new_member("a", NAME_POOL, 0);
    struct port *oldest = join(receiver, "a", NAME_POOL, 0);
    join(receiver, "a", NAME_POOL, 0);
    join(receiver, "a", NAME_POOL, 0);
    ck_assert_int_eq(name_unregister(receiver, "a", 1, oldest->id, false, &fault), 0);
    ck_assert_uint_eq(receiver->name_count, 2);
    ck_assert_int_eq(leave(receiver, "a"), 0);
    ck_assert_uint_eq(receiver->name_count, 0);
    post_range_to_name("a", 1, 2);
    ck_assert_str_eq(receive_all(other), "1 2");
}
END_TEST

START_TEST(names_of_every_kind_count_against_the_limit_ports) {
    broker.limits.ports = 2;
    ck_assert_int_eq(register_as(port, "a", NAME_SINGLE, 0), 0);
    ck_assert_int_eq(register_as(port, "b", NAME_POOL, 0), 0);
    ck_assert_int_eq(register_as(port, "c", NAME_TOPIC, 0), ISO_E_LIMIT);
}
END_TEST

START_TEST(a_registration_past_the_quota_leaves_no_hub_behind) {
    struct port *poor = new_port(new_actor_with_quota());
    broker.limits.user_memory = 2 * (poor->owner->account->total + sizeof(struct name) + 1);
    ck_assert_int_eq(register_as(poor, "a", NAME_POOL, 0), ISO_E_LIMIT);
    ck_assert_uint_eq(broker.names.table.count, 0);
}
END_TEST

START_TEST(a_registration_of_any_kind_ends_lookups_with_an_id_that_reaches_it) {
    uint64_t id;
    struct request *lookup;
    require(name_lookup(sender, "a", 1, HOUR, &id, &lookup, &fault) == 0);
    register_as(port, "a", _i, 0);
    ck_assert_ptr_eq(take_result(sender), lookup);
    ck_assert_int_eq(lookup->port == port->id, _i == NAME_SINGLE);
    ck_assert_int_eq(post(sender, to_id(lookup->port, 1)), ACCEPTED);
    ck_assert_str_eq(receive_all(receiver), "1");
}
END_TEST

TCase *registration_tests(void) {
    TCase *tests = tcase_create("registration");
    tcase_add_checked_fixture(tests, dispatch_setup, dispatch_teardown);
    tcase_add_test(tests, a_single_name_has_one_holder_and_no_hub);
    tcase_add_test(tests, a_shared_name_keeps_its_kind_while_it_has_members);
    tcase_add_loop_test(tests, only_the_holder_or_an_administrator_may_take_a_name_away, 0,
                        REGISTERED_KIND_COUNT);
    tcase_add_test(tests, an_actor_leaves_a_pool_with_one_port_or_with_all);
    tcase_add_test(tests, names_of_every_kind_count_against_the_limit_ports);
    tcase_add_test(tests, a_registration_past_the_quota_leaves_no_hub_behind);
    tcase_add_loop_test(tests, a_registration_of_any_kind_ends_lookups_with_an_id_that_reaches_it, 0,
                        REGISTERED_KIND_COUNT);
    return tests;
}
