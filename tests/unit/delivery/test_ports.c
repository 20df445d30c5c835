/* Opening ports, and the map from ids to ports. */
#include "tests/unit/delivery/cases.h"

#include <stdlib.h>

static struct port *find(uint64_t id) {
    registry_scope(&broker);
    return port_map_find(&broker.ports, id);
}

static struct port *new_control_port(struct actor *owner) {
    struct port *control;
    registry_scope(&broker);
    require(port_open_internal(owner, 0, true, &control, &fault) == 0);
    return control;
}

START_TEST(a_port_is_in_the_map_from_its_opening_to_its_close) {
    uint64_t id = port->id;
    ck_assert_ptr_eq(find(id), port);
    ck_assert_ptr_null(find(id + 1));
    port_close(port);
    ck_assert_ptr_null(find(id));
    ck_assert_ptr_null(port_map_acquire(&broker.ports, id));
    ck_assert_int_eq(post(sender, to_id(id, 1)), ISO_E_CLOSED);
    assert_contains(fault.text, "is closed, or never existed");
}
END_TEST

START_TEST(an_acquired_port_keeps_itself_and_its_owner_in_memory) {
    struct port *acquired = port_map_acquire(&broker.ports, port->id);
    end_actor(receiver);
    ck_assert(acquired->closed);
    ck_assert_int_eq(actor_state(acquired->owner), ACTOR_DESTROYED);
    port_release(acquired);
}
END_TEST

START_TEST(a_control_port_is_not_counted_and_takes_no_messages) {
    struct port *control = new_control_port(receiver);
    ck_assert_ptr_eq(find(control->id), control);
    ck_assert(broker.ports.count == 1 && receiver->port_count == 1);
    ck_assert_int_eq(post(sender, to_port(control, 1)), ISO_E_INVALID);
}
END_TEST

START_TEST(an_actor_finds_only_its_own_ports) {
    struct port *found;
    ck_assert_int_eq(port_find_own(receiver, port->id, &found, &fault), 0);
    ck_assert_ptr_eq(found, port);
    ck_assert_int_eq(port_find_own(sender, port->id, &found, &fault), ISO_E_DENIED);
    ck_assert_int_eq(port_find_own(receiver, new_control_port(receiver)->id, &found, &fault), ISO_E_DENIED);
    ck_assert_int_eq(port_find_own(receiver, port->id + 1, &found, &fault), ISO_E_CLOSED);
}
END_TEST

START_TEST(an_actor_opens_ports_up_to_the_limit_and_none_once_it_is_closed) {
    struct port *opened;
    broker.limits.ports = 1;
    ck_assert_int_eq(port_open(receiver, NULL, false, &opened, &fault), ISO_E_LIMIT);
    port_close(port);
    ck_assert_int_eq(port_open(receiver, "label", true, &opened, &fault), 0);
    ck_assert_str_eq(opened->label, "label");
    ck_assert_uint_eq(receiver->keep_alive_ports, 1);
    close_actor(sender);
    ck_assert_int_eq(port_open(sender, NULL, false, &opened, &fault), ISO_E_CLOSED);
}
END_TEST

/* A map apart from the broker's, so that the seed decides its key and the ids in it. */

enum { IDS = 2000 };

static struct port_map map;
static struct {
    struct port *port; /* NULL unless it is in the map */
    bool has_changed;  /* since the walk began */
    unsigned visits;
} model[IDS];
static size_t model_count;

static void set_presence(unsigned id, bool is_present) {
    struct port *present = model[id].port;
    require(port_map_find(&map, id) == present);
    if (is_present == (present != NULL))
        return;
    model[id].has_changed = true;
    if (present) {
        port_map_remove(&map, present);
        free(present);
        model[id].port = NULL;
        model_count--;
    } else {
        struct port *added = model[id].port = calloc(1, sizeof *added);
        require(added);
        added->id = id;
        added->owner = receiver;
        port_map_add(&map, added);
        model_count++;
    }
    require(map.count == model_count && port_map_find(&map, id) == model[id].port);
}

/* The changes between steps move the map towards `percent_full`, so that its shards grow or shrink. */
static void walk_while_changing(unsigned percent_full) {
    for (unsigned id = 0; id < IDS; id++) {
        model[id].has_changed = false;
        model[id].visits = 0;
    }
    uint64_t cursor = 0;
    for (struct port *found; (found = port_map_next(&map, &cursor));) {
        require(found == model[found->id].port);
        require(++model[found->id].visits == 1);
        for (unsigned changes = random_below(16); changes--;) {
            unsigned id = random_below(IDS);
            set_presence(id, id % 16 == 0 || random_below(100) < percent_full);
        }
    }
    require(!port_map_next(&map, &cursor));
    for (unsigned id = 0; id < IDS; id++)
        require(model[id].has_changed || model[id].visits == (model[id].port != NULL));
}

START_TEST(a_cursor_meets_each_lasting_port_once_while_others_come_and_go) {
    use_seed(_i);
    registry_scope(&broker);
    port_map_init(&map);
    map.key[0] = map.key[1] = (uint64_t)_i;
    for (unsigned id = 0; id < IDS; id += 16)
        set_presence(id, true);
    walk_while_changing(95);
    walk_while_changing(0);
    walk_while_changing(0);
    walk_while_changing(50);
    for (unsigned id = 0; id < IDS; id++)
        set_presence(id, false);
    require(!port_map_next(&map, &(uint64_t){0}));
}
END_TEST

#ifndef NDEBUG
static void free_the_broker_with_a_port_open(void) {
    broker_deinit(&broker, NEVER);
}

START_TEST(freeing_a_broker_that_has_a_port_aborts) {
    assert_aborts(free_the_broker_with_a_port_open, "broker_deinit");
}
END_TEST
#endif

TCase *port_tests(void) {
    TCase *tests = tcase_create("ports");
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_test(tests, a_port_is_in_the_map_from_its_opening_to_its_close);
    tcase_add_test(tests, an_acquired_port_keeps_itself_and_its_owner_in_memory);
    tcase_add_test(tests, a_control_port_is_not_counted_and_takes_no_messages);
    tcase_add_test(tests, an_actor_finds_only_its_own_ports);
    tcase_add_test(tests, an_actor_opens_ports_up_to_the_limit_and_none_once_it_is_closed);
    tcase_add_seeded_test(tests, a_cursor_meets_each_lasting_port_once_while_others_come_and_go);
#ifndef NDEBUG
    tcase_add_test(tests, freeing_a_broker_that_has_a_port_aborts);
#endif
    return tests;
}
