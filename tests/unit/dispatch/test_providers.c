/* A provided name, which keeps messages while it has no holder. */
#include "daemon/delivery/lookup.h"
#include "tests/unit/dispatch/cases.h"

static struct provider provider;
static struct hub *hub;

static struct name_privileges may_provide(struct actor *actor) {
    (void)actor;
    return (struct name_privileges){.provider = &provider};
}

static const struct actor_ops instance_ops = {TEST_ACTOR_OPS, .name_privileges = may_provide};

static struct port *start_instance(enum name_kind kind) {
    return join(new_actor(&instance_ops), "service", kind, 0);
}

static void set_policy(struct absence_policy policy) {
    registry_scope(&broker);
    hub_set_absence_policy(hub, &policy);
}

static void setup(void) {
    dispatch_setup();
    provider =
        (struct provider){.noun = "isolate", .name = "configured", .supervisor = new_actor(&plain_ops)};
    registry_scope(&broker);
    require(name_reserve(&broker, "service", &provider, NAME_SINGLE, &hub, &fault) == 0);
}

static void end_reservation(void) {
    registry_scope(&broker);
    if (hub)
        hub_set_provider(hub, NULL, hub->kind);
    hub = NULL;
}

static void teardown(void) {
    end_reservation();
    dispatch_teardown();
}

START_TEST(messages_and_blocked_sends_wait_for_the_first_holder) {
    post_range_to_name("service", 1, 4);
    ck_assert_int_eq(post(sender, to_name("service", 5)), BLOCKED);
    ck_assert_str_eq(receive_all(start_instance(NAME_SINGLE)->owner), "1 2 3 4 5");
    ck_assert_str_eq(take_outcomes(sender), "5:ok");
}
END_TEST

START_TEST(only_the_provider_may_register_and_several_instances_only_as_a_pool) {
    ck_assert_int_eq(register_as(port, "service", NAME_SINGLE, 0), ISO_E_EXISTS);
    assert_contains(fault.text, "is reserved for the configured isolate configured");
    start_instance(NAME_SINGLE);
    struct port *second = new_port(new_actor(&instance_ops));
    ck_assert_int_eq(register_as(second, "service", NAME_TOPIC, 0), ISO_E_INVALID);
    ck_assert_int_eq(register_as(second, "service", NAME_SINGLE, 0), ISO_E_EXISTS);
    ck_assert_int_eq(register_as(second, "service", NAME_POOL, 0), 0);
}
END_TEST

START_TEST(the_name_takes_back_in_order_what_its_dead_holder_had_not_started) {
    struct port *dying = start_instance(NAME_SINGLE);
    struct request *call;
    post_range_to_name("service", 1, 2);
    post_range(dying, 3, 3);
    ck_assert_int_eq(start_call(sender, to_name("service", 4), &call), ACCEPTED);
    post_range_to_name("service", 5, 6);
    take_message(dying->owner);
    end_actor(dying->owner);
    ck_assert_str_eq(take_events(), "dead_letter:3 dead_letter:1");
    ck_assert(!request_has_ended(call));
    ck_assert_str_eq(receive_all(start_instance(NAME_SINGLE)->owner), "2 4 5 6");
    ck_assert_str_eq(take_results(sender), "failed+delivered");
}
END_TEST

START_TEST(what_is_taken_back_goes_to_another_instance_at_once) {
    struct actor *dying = start_instance(NAME_POOL)->owner, *other = start_instance(NAME_POOL)->owner;
    post_range_to_name("service", 1, 4);
    end_actor(dying);
    ck_assert_str_eq(receive_all(other), "2 4 1 3");
}
END_TEST

START_TEST(the_name_takes_back_from_a_holder_that_only_closes_its_port) {
    struct port *holder = start_instance(NAME_SINGLE);
    post_range_to_name("service", 1, 1);
    port_close(holder);
    ck_assert_str_eq(take_events(), "");
    ck_assert_str_eq(receive_all(start_instance(NAME_SINGLE)->owner), "1");
}
END_TEST

START_TEST(only_the_first_waiting_message_wakes_the_supervisor) {
    go_idle(provider.supervisor, ALL_MAIL);
    set_policy((struct absence_policy){.activates = true});
    ck_assert(!provider.is_wanted);
    post_range_to_name("service", 1, 1);
    ck_assert(atomic_exchange(&provider.is_wanted, false));
    ck_assert_uint_eq(count_turns(provider.supervisor), 1);
    post_range_to_name("service", 2, 2);
    ck_assert(!provider.is_wanted);
}
END_TEST

START_TEST(a_refusing_name_is_absent_for_senders_and_lookups_until_it_accepts_again) {
    uint64_t id;
    struct request *lookup;
    set_policy((struct absence_policy){.refusal = "the isolate is stopped"});
    ck_assert_int_eq(post(sender, to_name("service", 1)), ISO_E_NOT_FOUND);
    ck_assert_str_eq(fault.text, "the isolate is stopped");
    ck_assert_int_eq(name_lookup(sender, "service", 7, 0, &id, &lookup, &fault), ISO_E_NOT_FOUND);
    ck_assert_int_eq(name_lookup(sender, "service", 7, HOUR, &id, &lookup, &fault), 0);
    ck_assert_str_eq(take_results(sender), "");
    set_policy((struct absence_policy){0});
    ck_assert_str_eq(take_results(sender), "ok");
    ck_assert_int_eq(post(sender, to_name("service", 2)), ACCEPTED);
}
END_TEST

START_TEST(a_policy_with_an_error_drops_all_that_waits) {
    struct request *call;
    post_range_to_name("service", 1, 3);
    start_call(sender, to_name("service", 4), &call);
    ck_assert_int_eq(post(sender, to_name("service", 5)), BLOCKED);
    set_policy((struct absence_policy){.error = ISO_E_FAILED, .cause = "the script does not load"});
    ck_assert_str_eq(take_outcomes(sender), "5:closed");
    ck_assert_str_eq(take_results(sender), "failed");
    ck_assert_str_eq(fault.text, "the script does not load");
    ck_assert_uint_eq(broker.dead_letters, 3);
    ck_assert_str_eq(receive_all(start_instance(NAME_SINGLE)->owner), "");
}
END_TEST

START_TEST(after_the_reservation_ends_the_name_lasts_as_long_as_its_holder) {
    struct actor *holder = start_instance(NAME_SINGLE)->owner;
    end_reservation();
    post_range_to_name("service", 1, 1);
    end_actor(holder);
    ck_assert_str_eq(take_events(), "dead_letter:1");
    ck_assert_ptr_null(find_hub("service"));
}
END_TEST

static bool never_gives_way(struct actor *holder) {
    (void)holder;
    return false;
}

START_TEST(reserving_a_name_takes_it_from_its_holder) {
    struct hub *taken;
    register_as(port, "other", _i ? NAME_TOPIC : NAME_SINGLE, 0);
    registry_scope(&broker);
    ck_assert_int_eq(name_check_reservable(&broker, "other", never_gives_way, &fault), ISO_E_EXISTS);
    ck_assert_int_eq(name_reserve(&broker, "other", &provider, NAME_SINGLE, &taken, &fault), 0);
    ck_assert(!receiver->name_count && list_is_empty(&taken->members));
    hub_set_provider(taken, NULL, NAME_SINGLE);
}
END_TEST

TCase *provider_tests(void) {
    TCase *tests = tcase_create("providers");
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, messages_and_blocked_sends_wait_for_the_first_holder);
    tcase_add_test(tests, only_the_provider_may_register_and_several_instances_only_as_a_pool);
    tcase_add_test(tests, the_name_takes_back_in_order_what_its_dead_holder_had_not_started);
    tcase_add_test(tests, what_is_taken_back_goes_to_another_instance_at_once);
    tcase_add_test(tests, the_name_takes_back_from_a_holder_that_only_closes_its_port);
    tcase_add_test(tests, only_the_first_waiting_message_wakes_the_supervisor);
    tcase_add_test(tests, a_refusing_name_is_absent_for_senders_and_lookups_until_it_accepts_again);
    tcase_add_test(tests, a_policy_with_an_error_drops_all_that_waits);
    tcase_add_test(tests, after_the_reservation_ends_the_name_lasts_as_long_as_its_holder);
    tcase_add_loop_test(tests, reserving_a_name_takes_it_from_its_holder, 0, 2);
    return tests;
}
