/* How a topic copies each post to its subscribers. */
#include "proto/writer.h"
#include "tests/unit/dispatch/cases.h"

#include <sched.h>

static struct actor *first, *second;

static void setup(void) {
    dispatch_setup();
    first = new_member("topic", NAME_TOPIC, 0);
    second = new_member("topic", NAME_TOPIC, 0);
}

START_TEST(each_subscriber_gets_the_posts_from_its_joining_to_its_leaving) {
    post_range_to_name("topic", 1, 1);
    struct actor *late = new_member("topic", NAME_TOPIC, 0);
    post_range_to_name("topic", 2, 2);
    leave(first, "topic");
    post_range_to_name("topic", 3, 3);
    begin_stopping(second);
    post_range_to_name("topic", 4, 4);
    ck_assert_str_eq(receive_all(first), "1 2");
    ck_assert_str_eq(receive_all(second), "1 2 3");
    ck_assert_str_eq(receive_all(late), "2 3 4");
}
END_TEST

START_TEST(a_topic_takes_no_calls) {
    struct request *call;
    ck_assert_int_eq(start_call(sender, to_name("topic", 1), &call), ISO_E_INVALID);
    assert_contains(fault.text, "is a topic");
    ck_assert_str_eq(receive_all(first), "");
}
END_TEST

START_TEST(a_full_subscriber_holds_nobody_up_and_learns_how_many_it_missed) {
    for (int number = 1; number <= 7; number++) {
        post_range_to_name("topic", number, number);
        ck_assert_int_eq(receive_one(second), number);
    }
    ck_assert_str_eq(take_events(), "miss:5");
    ck_assert_str_eq(receive_all(first), "1 2 3 4");
    post_range_to_name("topic", 8, 9);
    ck_assert_uint_eq(take_message(first)->missed, 3);
    ck_assert_uint_eq(take_message(first)->missed, 0);
    ck_assert_uint_eq(take_message(second)->missed, 0);
}
END_TEST

START_TEST(the_quota_of_a_subscriber_pays_for_its_copy_and_that_of_the_publisher_does_not) {
    struct actor *publisher = new_actor_with_quota();
    struct actor *client = join(new_actor_with_quota(), "topic", NAME_TOPIC, 0)->owner;
    broker.limits.user_memory = 2 * (client->account->total + COST);
    ck_assert_int_eq(post(publisher, to_name("topic", 1)), ACCEPTED);
    ck_assert_int_eq(post(publisher, to_name("topic", 2)), ACCEPTED);
    ck_assert_uint_eq(publisher->account->total, 0);
    ck_assert_str_eq(take_events(), "miss:2");
    ck_assert_str_eq(receive_all(client), "1");
}
END_TEST

START_TEST(a_post_that_came_from_another_node_is_not_copied_to_nodes) {
    struct actor *node = new_actor(&plain_ops);
    node->identity.uid = node->identity.pid = NO_CREDENTIAL;
    join(node, "topic", NAME_TOPIC, 0);
    struct send send = to_name("topic", 1);
    send.is_local_only = true;
    post(sender, send);
    post_range_to_name("topic", 2, 2);
    ck_assert_str_eq(receive_all(node), "2");
    ck_assert_str_eq(receive_all(first), "1 2");
}
END_TEST

/* Publishes the value, and gives the copy that each subscriber has taken. */
static void publish(struct value value, struct message *copies[static 2]) {
    struct send send = {.to = {.name = "topic", .name_size = 5}, .value = value};
    require(post(sender, send) == ACCEPTED);
    copies[0] = take_message(first);
    copies[1] = take_message(second);
    for (int index = 0; index < 2; index++) {
        struct value copied = message_value(copies[index]);
        ck_assert(copied.size == value.size && memcmp(copied.data, value.data, value.size) == 0);
        ck_assert_mem_eq(message_name(copies[index]), "topic", 5);
        ck_assert_uint_eq(copies[index]->sender.id, sender->identity.id);
    }
}

START_TEST(a_small_payload_is_copied) {
    struct message *copies[2];
    publish(numbered(1, sizeof(struct message) + 256), copies);
    ck_assert(!copies[0]->has_shared_payload && !copies[1]->has_shared_payload);
    ck_assert_ptr_ne(message_value(copies[0]).data, message_value(copies[1]).data);
}
END_TEST

START_TEST(a_large_payload_is_shared_until_the_last_copy_goes_and_counts_for_each) {
    struct message *copies[2];
    publish(numbered(1, sizeof(struct message) + 257), copies);
    ck_assert_ptr_eq(message_value(copies[0]).data, message_value(copies[1]).data);
    ck_assert_uint_eq(message_shared_payload(copies[0])->references, 2);
    ck_assert(first->mailbox.used > sizeof(struct message) + 257 &&
              second->mailbox.used == first->mailbox.used);
    actor_finish_message(first, copies[0]);
    ck_assert_uint_eq(message_shared_payload(copies[1])->references, 1);
    ck_assert_int_eq(number_of(message_value(copies[1])), 1);
}
END_TEST

START_TEST(a_blob_inside_a_shared_payload_is_held_until_the_last_copy_goes) {
    struct blob *blob = blob_new(&broker.account, 100);
    scoped_buffer encoded = {0};
    write_array(&encoded, 2);
    write_bin(&encoded, (uint8_t[300]){0}, 300);
    size_t referenced_size = write_blob(&encoded, blob);
    struct message *copies[2];
    publish((struct value){encoded.data, (uint32_t)encoded.size, (uint32_t)referenced_size}, copies);
    ck_assert(copies[0]->has_shared_payload);
    ck_assert_uint_eq(blob->references, 2);
    actor_finish_message(first, copies[0]);
    ck_assert_uint_eq(blob->references, 2);
    actor_finish_message(second, copies[1]);
    ck_assert_uint_eq(blob->references, 1);
    blob_release(blob);
}
END_TEST

START_TEST(a_shared_payload_counts_once_for_the_daemon_and_in_full_for_a_quota) {
    struct actor *client = join(new_actor_with_quota(), "topic", NAME_TOPIC, 0)->owner;
    uint64_t daemon_before = broker.account.total, quota_before = client->account->total;
    post(sender, with_cost(to_name("topic", 1), 3 * (size_t)COST));
    size_t size = take_message(first)->size;
    ck_assert_uint_eq(broker.account.total - daemon_before, size);
    ck_assert_uint_eq(client->account->total - quota_before, size);
    ck_assert_uint_eq(second->mailbox.used, first->mailbox.used);
    ck_assert_uint_gt(second->mailbox.used, size);
}
END_TEST

/* A worker makes most of the copies, while the members leave. */
START_TEST(each_member_that_leaves_a_very_wide_topic_gets_a_post_or_counts_as_a_refusal) {
    broker.limits.ports = broker.limits.mailbox_size = 64 << 20;
    for (int count = 0; count < 20000; count++)
        join(first, "topic", NAME_TOPIC, 0);
    for (int number = 0; number < 3; number++)
        require(post(sender, with_cost(to_name("topic", number), 256)) == ACCEPTED);
    leave(first, "topic");
    while (relaxed_load(&broker.has_topic_backlog))
        sched_yield();
    ck_assert_str_eq(receive_all(second), "0 1 2");
    ck_assert_uint_eq(first->mailbox.queued + broker.refused, 3 * (uint64_t)20001);
}
END_TEST

TCase *topic_tests(void) {
    TCase *tests = tcase_create("topics");
    tcase_add_checked_fixture(tests, setup, dispatch_teardown);
    tcase_add_test(tests, each_subscriber_gets_the_posts_from_its_joining_to_its_leaving);
    tcase_add_test(tests, a_topic_takes_no_calls);
    tcase_add_test(tests, a_full_subscriber_holds_nobody_up_and_learns_how_many_it_missed);
    tcase_add_test(tests, the_quota_of_a_subscriber_pays_for_its_copy_and_that_of_the_publisher_does_not);
    tcase_add_test(tests, a_post_that_came_from_another_node_is_not_copied_to_nodes);
    tcase_add_test(tests, a_small_payload_is_copied);
    tcase_add_test(tests, a_large_payload_is_shared_until_the_last_copy_goes_and_counts_for_each);
    tcase_add_test(tests, a_blob_inside_a_shared_payload_is_held_until_the_last_copy_goes);
    tcase_add_test(tests, a_shared_payload_counts_once_for_the_daemon_and_in_full_for_a_quota);
    tcase_add_test(tests, each_member_that_leaves_a_very_wide_topic_gets_a_post_or_counts_as_a_refusal);
    return tests;
}
