/* Memory accounting: the daemon's account, the quotas of users and clients, and the counters. */
#include "daemon/account/counters.h"
#include "daemon/account/holder.h"
#include "tests/unit/sched/cases.h"

#include <pthread.h>

enum { MEMORY = 800000, USER_MEMORY = 200000, CLIENT_MEMORY = USER_MEMORY / 2, PAGE = 4096 };
enum { MEMORY_32ND = MEMORY / 32, SMALL_HOLDER = MEMORY / 16, SMALL_CLIENT = USER_MEMORY / 32 };

static struct limits limits;
static struct timer_queue timers;
static struct daemon_account accounts;
static struct account *const all = &accounts.account;
static struct account *client, *sibling, *stranger; /* the first two have the same user */
static struct fault fault;

static struct account *new_quota(uint32_t uid) {
    struct account *quota = quota_new(all, uid);
    require(quota);
    return quota;
}

static void setup(void) {
    limits.memory = MEMORY;
    limits.user_memory = USER_MEMORY;
    require(timer_queue_init(&timers));
    daemon_account_init(&accounts, &limits, &timers, NULL);
    client = new_quota(1000);
    sibling = new_quota(1000);
    stranger = new_quota(1001);
}

static void teardown(void) {
    require(!all->total && !client->total && !client->parent->total && !stranger->parent->total);
    account_release(client);
    account_release(sibling);
    account_release(stranger);
    require(!accounts.users.count);
    daemon_account_deinit(&accounts);
    timer_queue_deinit(&timers);
}

static bool has_exactly(struct account *account, size_t room) {
    return account_has_room_quietly(account, room) && !account_has_room_quietly(account, room + 1) &&
           account_has_room(account, room) && !account_has_room(account, room + 1);
}

START_TEST(the_daemon_itself_has_room_up_to_most_of_the_headroom) {
    account_charge(all, 1000);
    ck_assert(has_exactly(all, MEMORY + 6 * MEMORY_32ND - 1000));
    ck_assert_int_eq(account_check(all, MEMORY + 6 * MEMORY_32ND, &fault), ISO_E_LIMIT);
    assert_contains(fault.text, "the daemon is at its limit memory (800000 bytes)");
    account_refund(all, 1000);
    ck_assert_int_eq(account_check(all, MEMORY, &fault), 0);
}
END_TEST

START_TEST(a_charge_to_a_client_counts_for_its_user_and_the_daemon) {
    account_charge(client, 300);
    account_charge(sibling, 20);
    account_charge(stranger, 1);
    ck_assert_uint_eq(client->total, 300);
    ck_assert_uint_eq(client->parent->total, 320);
    ck_assert_uint_eq(all->total, 321);
    account_refund(client, 300);
    account_refund(sibling, 20);
    account_refund(stranger, 1);
}
END_TEST

START_TEST(a_charge_to_a_quota_alone_leaves_the_daemon_out) {
    quota_charge(client, 300);
    quota_charge(all, 20);
    ck_assert_uint_eq(client->parent->total, 300);
    ck_assert_uint_eq(all->total, 0);
    quota_refund(client, 300);
}
END_TEST

START_TEST(a_client_gets_half_of_the_quota_of_its_user) {
    ck_assert(has_exactly(client, CLIENT_MEMORY));
    ck_assert_int_eq(account_check(client, CLIENT_MEMORY + 1, &fault), ISO_E_LIMIT);
    assert_contains(fault.text,
                    "a client of uid 1000 is at its half of the limit user_memory (200000 bytes)");
}
END_TEST

START_TEST(the_clients_of_a_user_share_one_quota_and_other_users_are_unaffected) {
    account_charge(client, CLIENT_MEMORY);
    account_charge(sibling, CLIENT_MEMORY - 10);
    struct account *third = new_quota(1000);
    ck_assert(has_exactly(sibling, 10) && has_exactly(third, SMALL_CLIENT));
    ck_assert_int_eq(account_check(third, SMALL_CLIENT + 1, &fault), ISO_E_LIMIT);
    assert_contains(fault.text, "uid 1000 is at the limit user_memory");
    ck_assert(has_exactly(stranger, CLIENT_MEMORY));
    account_release(third);
    account_refund(client, CLIENT_MEMORY);
    account_refund(sibling, CLIENT_MEMORY - 10);
}
END_TEST

START_TEST(no_user_gets_more_than_half_of_memory_even_after_a_reload) {
    limits.user_memory = MEMORY;
    ck_assert(has_exactly(client, MEMORY / 4));
    ck_assert_int_eq(account_check(client, MEMORY, &fault), ISO_E_LIMIT);
    assert_contains(fault.text, "400000 bytes, since no user gets more than half of memory");
}
END_TEST

START_TEST(the_last_eighth_of_memory_is_only_for_the_small_clients_of_users) {
    account_charge(all, MEMORY - MEMORY / 8 - 10);
    quota_charge(client, SMALL_HOLDER);
    ck_assert(has_exactly(client, 10));
    ck_assert(has_exactly(stranger, SMALL_HOLDER));
    quota_refund(client, SMALL_HOLDER);
    account_refund(all, MEMORY - MEMORY / 8 - 10);
}
END_TEST

START_TEST(an_exempt_client_has_only_the_limit_of_the_daemon_and_is_still_counted) {
    client->is_exempt = true;
    ck_assert(has_exactly(client, MEMORY));
    account_charge(client, USER_MEMORY);
    ck_assert(has_exactly(sibling, SMALL_CLIENT));
    client->is_exempt = false;
    ck_assert(!account_has_room_quietly(client, 1));
    account_refund(client, USER_MEMORY);
}
END_TEST

START_TEST(what_a_client_leaves_behind_counts_when_its_user_returns) {
    struct account *first = new_quota(7), *payer = account_retain(first);
    quota_charge(payer, USER_MEMORY - 10);
    account_release(first);
    struct account *second = new_quota(7);
    ck_assert(has_exactly(second, SMALL_CLIENT));
    quota_refund(payer, USER_MEMORY - 10);
    account_release(payer);
    ck_assert(has_exactly(second, CLIENT_MEMORY));
    account_release(second);
}
END_TEST

START_TEST(an_overdraft_is_measured_from_the_limit_of_the_user) {
    account_charge(sibling, USER_MEMORY);
    ck_assert(quota_can_overdraw(client, 500, 500));
    ck_assert(!quota_can_overdraw(client, 501, 500));
    account_refund(sibling, USER_MEMORY);
}
END_TEST

START_TEST(staying_half_empty_is_checked_at_every_level) {
    ck_assert(account_stays_half_empty(client, CLIENT_MEMORY / 2));
    ck_assert(!account_stays_half_empty(client, CLIENT_MEMORY / 2 + 1));
    account_charge(sibling, USER_MEMORY / 2);
    ck_assert(!account_stays_half_empty(client, 1) && account_stays_half_empty(stranger, 1));
    account_refund(sibling, USER_MEMORY / 2);
    account_charge(all, MEMORY / 2);
    ck_assert(!account_stays_half_empty(stranger, 1));
    account_refund(all, MEMORY / 2);
}
END_TEST

START_TEST(a_changing_sum_is_charged_in_whole_pages_and_never_drifts) {
    use_seed(_i);
    size_t sum = 0;
    for (int step = 0; step < 1000; step++) {
        size_t next = random_below(5 * PAGE);
        account_update(client, sum, next);
        sum = next;
        require(client->total == sum / PAGE * PAGE && all->total == client->total);
    }
    account_update(client, sum, 0);
}
END_TEST

enum { THREADS = 4, ROUNDS = 2000 };

static void *connect_and_disconnect(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        struct account *quota = new_quota(7);
        account_charge(quota, 100);
        counter_add(COUNTER_BYTES, 100);
        account_refund(quota, 100);
        account_release(quota);
    }
    return unused;
}

START_TEST(threads_that_come_and_go_lose_no_charge_and_no_count) {
    uint64_t before[COUNTER_COUNT], after[COUNTER_COUNT];
    counters_sum(before);
    for (int generation = 0; generation < 2; generation++) {
        pthread_t threads[THREADS];
        for (int index = 0; index < THREADS; index++)
            require(pthread_create(&threads[index], NULL, connect_and_disconnect, NULL) == 0);
        for (int index = 0; index < THREADS; index++)
            pthread_join(threads[index], NULL);
    }
    counters_sum(after);
    ck_assert_uint_eq(after[COUNTER_BYTES] - before[COUNTER_BYTES], UINT64_C(2) * THREADS * ROUNDS * 100);
    ck_assert_uint_eq(accounts.users.count, 2);
}
END_TEST

#ifndef NDEBUG
static void free_the_account_with_quotas_in_it(void) {
    daemon_account_deinit(&accounts);
}

START_TEST(freeing_an_account_that_has_quotas_aborts) {
    assert_aborts(free_the_account_with_quotas_in_it, "account_deinit");
}
END_TEST
#endif

TCase *account_tests(void) {
    TCase *tests = tcase_create("accounts");
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, the_daemon_itself_has_room_up_to_most_of_the_headroom);
    tcase_add_test(tests, a_charge_to_a_client_counts_for_its_user_and_the_daemon);
    tcase_add_test(tests, a_charge_to_a_quota_alone_leaves_the_daemon_out);
    tcase_add_test(tests, a_client_gets_half_of_the_quota_of_its_user);
    tcase_add_test(tests, the_clients_of_a_user_share_one_quota_and_other_users_are_unaffected);
    tcase_add_test(tests, no_user_gets_more_than_half_of_memory_even_after_a_reload);
    tcase_add_test(tests, the_last_eighth_of_memory_is_only_for_the_small_clients_of_users);
    tcase_add_test(tests, an_exempt_client_has_only_the_limit_of_the_daemon_and_is_still_counted);
    tcase_add_test(tests, what_a_client_leaves_behind_counts_when_its_user_returns);
    tcase_add_test(tests, an_overdraft_is_measured_from_the_limit_of_the_user);
    tcase_add_test(tests, staying_half_empty_is_checked_at_every_level);
    tcase_add_seeded_test(tests, a_changing_sum_is_charged_in_whole_pages_and_never_drifts);
    tcase_add_test(tests, threads_that_come_and_go_lose_no_charge_and_no_count);
#ifndef NDEBUG
    tcase_add_test(tests, freeing_an_account_that_has_quotas_aborts);
#endif
    return tests;
}
