/* The order in which an actor takes its mail, and what makes an idle actor run. */
#include "tests/unit/delivery/cases.h"

static void setup(void) {
    fixture_setup();
    broker.limits.mailbox_size = 1000 * COST;
}

static enum mail_kind kind_of_next_mail(struct actor *actor) {
    struct mail *mail;
    require(actor_take_mail(actor, ALL_MAIL, false, &mail) == TAKE_MAIL);
    enum mail_kind kind = mail->kind;
    if (kind == MAIL_BLOCKED_SEND)
        blocked_send_free(container_of(mail, struct blocked_send, mail));
    return kind;
}

static void queue_a_result(struct actor *actor) {
    struct request *timer;
    require(request_timer(actor, 0, &timer, &fault) == 0);
}

/* Blocks a send of the actor, and returns the port whose close will end that send. */
static struct port *block_a_send_of(struct actor *actor) {
    struct port *full = new_port(new_actor(&plain_ops));
    post_range(full, 1, 1);
    uint64_t limit = atomic_exchange(&broker.limits.mailbox_size, COST);
    require(post(actor, to_port(full, 2)) == BLOCKED);
    broker.limits.mailbox_size = limit;
    return full;
}

START_TEST(a_message_has_its_sender_and_its_destination) {
    post_range(port, 1, 1);
    struct message *message = take_message(receiver);
    ck_assert_ptr_eq(message->port, port);
    ck_assert(message->to == port->id && message->sender.id == sender->identity.id);
    ck_assert(!message->name_size && !message->call);
    ck_assert(sender->sent == 1 && receiver->received == 1 && port->received == 1);
}
END_TEST

START_TEST(a_trace_sees_each_step_of_a_message_and_only_while_it_runs) {
    post_range(port, 1, 1);
    receive_all(receiver);
    broker.has_tracers = true;
    post_range(port, 2, 2);
    receive_all(receiver);
    ck_assert_str_eq(take_events(), "send:2 accept:2 take:2 finish:2");
}
END_TEST

START_TEST(messages_for_all_ports_come_in_the_order_of_arrival) {
    struct port *other = new_port(receiver);
    post_range(port, 1, 2);
    post_range(other, 3, 3);
    post_range(port, 4, 4);
    ck_assert_uint_eq(port_backlog(port), 3);
    ck_assert_str_eq(receive_all(receiver), "1 2 3 4");
}
END_TEST

START_TEST(control_mail_comes_first_and_results_come_in_turn) {
    post_range(port, 1, 1);
    queue_a_result(receiver);
    post_range(port, 2, 2);
    port_close(block_a_send_of(receiver));
    ck_assert_int_eq(kind_of_next_mail(receiver), MAIL_BLOCKED_SEND);
    ck_assert_int_eq(kind_of_next_mail(receiver), MAIL_MESSAGE);
    ck_assert_int_eq(kind_of_next_mail(receiver), MAIL_RESULT);
    ck_assert_int_eq(kind_of_next_mail(receiver), MAIL_MESSAGE);
    ck_assert(!actor_has_mail(receiver));
}
END_TEST

START_TEST(a_port_on_hold_is_skipped_and_its_messages_come_first_afterwards) {
    struct port *other = new_port(receiver);
    port_set_mode(port, PORT_ON_HOLD);
    post_range(port, 1, 2);
    post_range(other, 3, 3);
    ck_assert_str_eq(receive_all(receiver), "3");
    post_range(other, 4, 4);
    post_range(port, 5, 5);
    port_set_mode(port, PORT_TO_HANDLER);
    ck_assert_str_eq(receive_all(receiver), "1 2 4 5");
}
END_TEST

START_TEST(a_saturated_actor_takes_only_results_and_what_it_waits_to_receive) {
    struct port *awaited = new_port(receiver), *other = new_port(receiver);
    port_set_mode(awaited, PORT_TO_RECEIVE);
    receiver->is_saturated = true;
    post_range(port, 1, 1);
    post_range(other, 2, 2);
    post_range(awaited, 3, 3);
    post_range(port, 4, 4);
    ck_assert_str_eq(receive_all(receiver), "3");
    queue_a_result(receiver);
    ck_assert_str_eq(take_results(receiver), "ok");
    ck_assert(actor_has_messages(receiver));
    post_range(awaited, 5, 5);
    receiver->is_saturated = false;
    ck_assert_str_eq(receive_all(receiver), "1 2 4 5");
}
END_TEST

START_TEST(a_deferred_message_is_taken_once_code_waits_to_receive_it) {
    receiver->is_saturated = true;
    post_range(port, 1, 2);
    ck_assert_str_eq(receive_all(receiver), "");
    port_set_mode(port, PORT_TO_RECEIVE);
    ck_assert_str_eq(receive_all(receiver), "1 2");
}
END_TEST

START_TEST(a_paused_port_gets_nothing_in_any_mode) {
    struct port *other = new_port(receiver);
    port_set_mode(port, PORT_TO_RECEIVE);
    port->is_paused = receiver->has_paused_ports = true;
    post_range(port, 1, 2);
    post_range(other, 3, 3);
    ck_assert_str_eq(receive_all(receiver), "3");
    post_range(port, 4, 4);
    port->is_paused = receiver->has_paused_ports = false;
    ck_assert_str_eq(receive_all(receiver), "1 2 4");
}
END_TEST

START_TEST(an_idle_actor_is_scheduled_once_however_much_arrives) {
    post_range(port, 1, 1);
    ck_assert_uint_eq(count_turns(receiver), 0); /* it is still running */
    receive_all(receiver);
    go_idle(receiver, ALL_MAIL);
    post_range(port, 2, 4);
    actor_wake(receiver);
    ck_assert_uint_eq(count_turns(receiver), 1);
}
END_TEST

START_TEST(an_actor_that_waits_for_control_mail_is_not_woken_by_messages) {
    struct port *full = block_a_send_of(receiver);
    go_idle(receiver, SEND_OUTCOMES_ONLY);
    post_range(port, 1, 1);
    ck_assert_uint_eq(count_turns(receiver), 0);
    port_close(full);
    ck_assert_uint_eq(count_turns(receiver), 1);
    ck_assert_str_eq(take_outcomes(receiver), "2:closed");
}
END_TEST

START_TEST(a_wake_up_during_a_turn_keeps_the_actor_from_going_idle) {
    struct mail *mail;
    actor_wake(receiver);
    ck_assert_int_eq(actor_take_mail(receiver, ALL_MAIL, true, &mail), TAKE_WOKEN);
    ck_assert_int_eq(actor_take_mail(receiver, ALL_MAIL, true, &mail), TAKE_EMPTY);
}
END_TEST

/* The model is a range of numbers for each port: those that were sent and not yet taken. */
START_TEST(whatever_the_modes_each_port_keeps_its_order_and_no_message_is_stranded) {
    enum { PORTS = 3 };
    use_seed(_i);
    struct port *ports[PORTS] = {port, new_port(receiver), new_port(receiver)};
    int sent[PORTS] = {0}, taken[PORTS] = {0};
    for (int index = 0; index < PORTS; index++)
        ports[index]->context = (uint64_t)index;
    for (int step = 0; step < 3000; step++) {
        unsigned chosen = random_below(PORTS), action = random_below(10);
        if (action < 3) {
            require(post(sender, to_port(ports[chosen], sent[chosen]++)) == ACCEPTED);
        } else if (action < 5) {
            port_set_mode(ports[chosen], random_below(PORT_ON_HOLD + 1));
        } else if (action < 6) {
            receiver->is_saturated = !receiver->is_saturated;
        } else {
            bool is_ready[PORTS], is_any_ready = false;
            for (int index = 0; index < PORTS; index++) {
                enum port_mode mode = ports[index]->mode;
                is_ready[index] =
                    taken[index] < sent[index] &&
                    (mode == PORT_TO_RECEIVE || (mode == PORT_TO_HANDLER && !receiver->is_saturated));
                is_any_ready |= is_ready[index];
            }
            struct message *message = take_message(receiver);
            require((message != NULL) == is_any_ready);
            if (!message)
                continue;
            size_t index = (size_t)message->port->context;
            require(is_ready[index] && number_of(message_value(message)) == taken[index]);
            taken[index]++;
            actor_finish_message(receiver, message);
        }
    }
}
END_TEST

TCase *mailbox_tests(void) {
    TCase *tests = tcase_create("mailbox");
    tcase_add_checked_fixture(tests, setup, fixture_teardown);
    tcase_add_test(tests, a_message_has_its_sender_and_its_destination);
    tcase_add_test(tests, a_trace_sees_each_step_of_a_message_and_only_while_it_runs);
    tcase_add_test(tests, messages_for_all_ports_come_in_the_order_of_arrival);
    tcase_add_test(tests, control_mail_comes_first_and_results_come_in_turn);
    tcase_add_test(tests, a_port_on_hold_is_skipped_and_its_messages_come_first_afterwards);
    tcase_add_test(tests, a_saturated_actor_takes_only_results_and_what_it_waits_to_receive);
    tcase_add_test(tests, a_deferred_message_is_taken_once_code_waits_to_receive_it);
    tcase_add_test(tests, a_paused_port_gets_nothing_in_any_mode);
    tcase_add_test(tests, an_idle_actor_is_scheduled_once_however_much_arrives);
    tcase_add_test(tests, an_actor_that_waits_for_control_mail_is_not_woken_by_messages);
    tcase_add_test(tests, a_wake_up_during_a_turn_keeps_the_actor_from_going_idle);
    tcase_add_seeded_test(tests, whatever_the_modes_each_port_keeps_its_order_and_no_message_is_stranded);
    return tests;
}
