/* The rules for names, the name table, lookups, and each sender's cache of addresses. The rules for who may
 * register a name belong to daemon/dispatch, so these tests assign names directly. */
#include "daemon/delivery/lookup.h"
#include "tests/unit/delivery/cases.h"

/* `holder` may be NULL. */
static void assign(const char *text, struct port *holder) {
    struct name *name;
    registry_scope(&broker);
    require(name_pin(&broker, text, strlen(text), &name, &fault) == 0);
    name_assign(&broker, name, holder);
    if (holder)
        name_end_lookups(name);
    name_unpin(&broker, name);
}

static bool is_in_table(const char *text) {
    registry_scope(&broker);
    return name_find(&broker.names, text, strlen(text));
}

static uint64_t found_id;
static struct request *waiting;

static int look_up(struct actor *actor, const char *text, int64_t wait_ms) {
    return name_lookup(actor, text, strlen(text), wait_ms, &found_id, &waiting, &fault);
}

/* Rules */

START_TEST(a_name_that_breaks_a_rule_is_refused_with_that_rule) {
    static const char *const valid[] = {"a", "a.b/c-d:e", "007a", "-1", "größe"};
    static const char *const invalid[][2] = {{"", "1 to 255 bytes"},
                                             {"a b", "no white space"},
                                             {"a\xc2\xa0", "no white space"},
                                             {"a\x7f", "control characters"},
                                             {"a\xff", "is UTF-8"},
                                             {"a\xc3", "is UTF-8"},
                                             {"a@b", "no @ or *"},
                                             {"a*", "no @ or *"},
                                             {"123", "not all digits"}};
    for (size_t index = 0; index < sizeof valid / sizeof *valid; index++)
        ck_assert_int_eq(name_check(valid[index], strlen(valid[index]), &fault), 0);
    for (size_t index = 0; index < sizeof invalid / sizeof *invalid; index++) {
        ck_assert_int_eq(name_check(invalid[index][0], strlen(invalid[index][0]), &fault), ISO_E_INVALID);
        assert_contains(fault.text, invalid[index][1]);
    }
}
END_TEST

START_TEST(a_name_with_its_node_is_at_most_255_bytes) {
    char text[NAME_LIMIT + 1];
    memset(text, 'a', sizeof text);
    ck_assert_int_eq(name_check(text, NAME_LIMIT, &fault), 0);
    ck_assert_int_eq(name_check(text, NAME_LIMIT + 1, &fault), ISO_E_INVALID);
    text[200] = '@';
    ck_assert_int_eq(name_check_address(text, NAME_LIMIT, &fault), 0);
    ck_assert_int_eq(name_check_address(text, NAME_LIMIT + 1, &fault), ISO_E_INVALID);
    ck_assert_int_eq(name_check_address(text + 200 - 1, 2, &fault), ISO_E_INVALID);
    assert_contains(fault.text, NODE_NAME_RULE);
}
END_TEST

START_TEST(a_name_at_this_node_is_local_and_needs_a_cluster) {
    static struct cluster_hooks cluster = {.node = "here"};
    assign("a", port);
    ck_assert_int_eq(post(sender, to_name("a@here", 1)), ISO_E_INVALID);
    broker.cluster = &cluster;
    ck_assert_int_eq(post(sender, to_name("a@here", 2)), ACCEPTED);
    ck_assert_int_eq(post(sender, to_name("b@here", 3)), ISO_E_NOT_FOUND);
    ck_assert(name_is_remote(&broker, "a@there", 7) && !name_is_remote(&broker, "a@here", 6));
    ck_assert_str_eq(receive_all(receiver), "2");
}
END_TEST

/* The table */

START_TEST(a_message_carries_the_name_that_it_was_sent_to) {
    assign("one", port);
    assign("other", port);
    post_range_to_name("other", 1, 1);
    post_range(port, 2, 2); /* this finds the port in the cache entry of the name */
    struct message *message = take_message(receiver);
    ck_assert_uint_eq(message->name_size, 5);
    ck_assert_mem_eq(message_name(message), "other", 5);
    ck_assert_uint_eq(take_message(receiver)->name_size, 0);
}
END_TEST

START_TEST(an_absent_name_is_an_error_unless_the_post_is_optional) {
    struct send send = to_name("a", 1);
    ck_assert_int_eq(post(sender, send), ISO_E_NOT_FOUND);
    send.optional = true;
    ck_assert_int_eq(post(sender, send), ACCEPTED);

    assign("a", port);
    post_range(port, 1, 4);
    send = to_name("a", 5);
    send.optional = true;
    ck_assert_int_eq(post(sender, send), BLOCKED);
    port_close(port);
    ck_assert_str_eq(take_outcomes(sender), "5:ok");
    ck_assert_uint_eq(broker.refused, 1);
}
END_TEST

START_TEST(a_pinned_name_stays_in_the_table_without_a_holder) {
    struct name *name, *again;
    struct port *holder;
    registry_scope(&broker);
    ck_assert_int_eq(name_pin(&broker, "a", 1, &name, &fault), 0);
    name_assign(&broker, name, port);
    name_assign(&broker, name, NULL);
    ck_assert_ptr_null(name_acquire(&broker.names, "a", 1, &holder));
    ck_assert_int_eq(name_pin(&broker, "a", 1, &again, &fault), 0);
    ck_assert_ptr_eq(again, name);
    name_unpin(&broker, name);
    ck_assert_ptr_null(name_find(&broker.names, "a", 1));
}
END_TEST

START_TEST(the_holder_of_a_name_is_counted_and_pays_for_it) {
    struct actor *client = new_actor_with_quota();
    struct port *first = new_port(client);
    uint64_t before = client->account->total;
    assign("a", first);
    ck_assert(client->name_count == 1 && client->account->total > before);
    assign("a", port);
    ck_assert(client->name_count == 0 && client->account->total == before);
    ck_assert(receiver->name_count == 1 && broker.names.held == 1);
}
END_TEST

START_TEST(a_port_that_closes_loses_all_its_names) {
    assign("a", port);
    assign("b", port);
    assign("c", new_port(receiver));
    port_close(port);
    ck_assert(!is_in_table("a") && !is_in_table("b") && is_in_table("c"));
    close_actor(receiver);
    ck_assert(!is_in_table("c"));
}
END_TEST

/* Lookups */

START_TEST(a_lookup_answers_at_once_if_the_name_is_held_or_it_may_not_wait) {
    assign("a", port);
    ck_assert_int_eq(look_up(sender, "a", HOUR), 0);
    ck_assert(found_id == port->id && !waiting);
    ck_assert_int_eq(look_up(sender, "b", 0), ISO_E_NOT_FOUND);
    ck_assert_int_eq(look_up(sender, "b c", HOUR), ISO_E_INVALID);
    ck_assert(!found_id && !waiting && !sender->slots);
}
END_TEST

START_TEST(every_waiting_lookup_ends_when_the_name_gets_a_holder) {
    struct actor *client = new_actor_with_quota();
    ck_assert_int_eq(look_up(client, "a", TIMEOUT_FOREVER), 0);
    ck_assert_int_eq(look_up(sender, "a", HOUR), 0);
    ck_assert_int_eq(post(sender, to_name("a", 1)), ISO_E_NOT_FOUND);
    assign("b", port);
    ck_assert_ptr_null(take_result(sender));
    assign("a", port);
    expire_within(sender, HOUR);
    ck_assert_ptr_eq(take_result(sender), waiting);
    ck_assert(!waiting->error && waiting->port == port->id);
    ck_assert_ptr_null(take_result(sender));
    ck_assert_str_eq(take_results(client), "ok");
}
END_TEST

START_TEST(a_name_is_kept_until_its_last_lookup_times_out_or_is_cancelled) {
    struct actor *ending = new_actor(&plain_ops);
    look_up(sender, "a", HOUR);
    look_up(ending, "a", TIMEOUT_FOREVER);
    look_up(receiver, "a", TIMEOUT_FOREVER);
    expire_within(sender, HOUR);
    ck_assert_str_eq(take_results(sender), "timeout");
    ck_assert_str_eq(fault.text, "no port took the name \"a\" within 3600000 ms");
    end_actor(ending);
    ck_assert(is_in_table("a"));
    request_finish(waiting);
    ck_assert(!is_in_table("a"));
}
END_TEST

/* The cache of addresses */

START_TEST(a_cached_name_follows_its_holder) {
    struct port *next = new_port(new_actor(&plain_ops));
    assign("a", port);
    post_range_to_name("a", 1, 1);
    assign("a", next);
    post_range_to_name("a", 2, 2);
    assign("a", NULL);
    ck_assert_int_eq(post(sender, to_name("a", 3)), ISO_E_NOT_FOUND);
    assign("a", port);
    post_range_to_name("a", 4, 4);
    ck_assert_str_eq(receive_all(receiver), "1 4");
    ck_assert_str_eq(receive_all(next->owner), "2");
}
END_TEST

START_TEST(a_cached_id_leads_to_the_port_that_has_it_now) {
    uint64_t id = port->id;
    post_range(port, 1, 1);
    end_actor(receiver);
    struct actor *successor = new_actor(&plain_ops);
    registry_lock(&broker);
    require(port_open_internal(successor, id, false, &port, &fault) == 0);
    registry_unlock(&broker);
    ck_assert_int_eq(post(sender, to_id(id, 2)), ACCEPTED);
    ck_assert_str_eq(receive_all(successor), "2");
}
END_TEST

START_TEST(the_cache_keeps_the_most_recent_ports_and_drops_closed_ones) {
    struct port *ports[ADDRESS_CACHE_SIZE];
    broker.limits.mailbox_size = 100 * COST;
    for (int index = 0; index < ADDRESS_CACHE_SIZE; index++)
        post_range(ports[index] = new_port(receiver), 1, 1);
    post_range(ports[0], 1, 1);
    post_range(port, 1, 1);
    /* The owner has one reference to a port, and the cache has the other. */
    for (int index = 0; index < ADDRESS_CACHE_SIZE; index++)
        ck_assert_uint_eq(ports[index]->references, index == 1 ? 1 : 2);
    port_close(port_retain(port));
    post_range(ports[0], 1, 1);
    ck_assert_uint_eq(port->references, 1);
    port_release(port);
}
END_TEST

static struct port *next_holder;

/* The trace point on_send comes after the address is resolved and before the receiver is asked. */
static void move_the_name_and_close_its_port(struct actor *from, struct message *message) {
    (void)from;
    assign("a", next_holder);
    port_close(message->port);
}

START_TEST(a_send_follows_a_name_that_moves_under_it_but_a_send_to_an_id_does_not) {
    struct port *last = new_port(receiver);
    next_holder = new_port(receiver);
    assign("a", port);
    observer.on_send = move_the_name_and_close_its_port;
    broker.has_tracers = true;
    ck_assert_int_eq(post(sender, to_name("a", 1)), ACCEPTED);
    ck_assert_uint_eq(take_message(receiver)->to, next_holder->id);

    struct send by_id = to_port(next_holder, 2);
    next_holder = last;
    ck_assert_int_eq(post(sender, by_id), ISO_E_CLOSED);
    next_holder = NULL;
    ck_assert_int_eq(post(sender, to_name("a", 3)), ISO_E_CLOSED);
}
END_TEST

/* There are more names than the cache has entries, and some are prefixes of others. */
START_TEST(every_send_reaches_the_present_holder_while_names_move_and_ports_close) {
    enum { NAMES = 6, PORTS = 5 };
    static const char *const names[NAMES] = {"a", "ab", "abc", "b", "ba", "c"};
    use_seed(_i);
    struct port *ports[PORTS], *holders[NAMES] = {0};
    for (int index = 0; index < PORTS; index++)
        ports[index] = new_port(receiver);
    for (int step = 0; step < 2000; step++) {
        unsigned action = random_below(20), name = random_below(NAMES), chosen = random_below(PORTS);
        if (action < 4) {
            assign(names[name], holders[name] = action ? ports[chosen] : NULL);
        } else if (action < 5) {
            uint64_t id = ports[chosen]->id;
            for (int index = 0; index < NAMES; index++)
                holders[index] = holders[index] == ports[chosen] ? NULL : holders[index];
            port_close(ports[chosen]);
            require(post(sender, to_id(id, step)) == ISO_E_CLOSED);
            ports[chosen] = new_port(receiver);
        } else {
            bool is_by_name = action < 15;
            struct port *expected = is_by_name ? holders[name] : ports[chosen];
            int outcome = post(sender, is_by_name ? to_name(names[name], step) : to_port(expected, step));
            require(outcome == (expected ? ACCEPTED : ISO_E_NOT_FOUND));
            require(!expected || (port_backlog(expected) == 1 && receive_one(receiver) == step));
        }
    }
}
END_TEST

TCase *name_tests(void) {
    TCase *tests = tcase_create("names");
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_test(tests, a_name_that_breaks_a_rule_is_refused_with_that_rule);
    tcase_add_test(tests, a_name_with_its_node_is_at_most_255_bytes);
    tcase_add_test(tests, a_name_at_this_node_is_local_and_needs_a_cluster);
    tcase_add_test(tests, a_message_carries_the_name_that_it_was_sent_to);
    tcase_add_test(tests, an_absent_name_is_an_error_unless_the_post_is_optional);
    tcase_add_test(tests, a_pinned_name_stays_in_the_table_without_a_holder);
    tcase_add_test(tests, the_holder_of_a_name_is_counted_and_pays_for_it);
    tcase_add_test(tests, a_port_that_closes_loses_all_its_names);
    tcase_add_test(tests, a_lookup_answers_at_once_if_the_name_is_held_or_it_may_not_wait);
    tcase_add_test(tests, every_waiting_lookup_ends_when_the_name_gets_a_holder);
    tcase_add_test(tests, a_name_is_kept_until_its_last_lookup_times_out_or_is_cancelled);
    tcase_add_test(tests, a_cached_name_follows_its_holder);
    tcase_add_test(tests, a_cached_id_leads_to_the_port_that_has_it_now);
    tcase_add_test(tests, the_cache_keeps_the_most_recent_ports_and_drops_closed_ones);
    tcase_add_test(tests, a_send_follows_a_name_that_moves_under_it_but_a_send_to_an_id_does_not);
    tcase_add_seeded_test(tests, every_send_reaches_the_present_holder_while_names_move_and_ports_close);
    return tests;
}
