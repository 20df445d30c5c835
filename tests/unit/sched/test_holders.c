/* Who may grow past the limits `memory` and `user_memory`, and who is ended. */
#include "daemon/account/eviction.h"
#include "tests/unit/sched/cases.h"

enum { KIB = 1024, MIB = 1024 * KIB, MOST_HOLDERS = 5000 };
enum { MEMORY = 256 * MIB, PART = MEMORY / 32, SMALL = MIB, LITTLE_BACKLOG = SMALL / 4, MAILBOX = 64 * MIB };
enum { USER_MEMORY = 32 * MIB, USER_PART = USER_MEMORY / 32 };

static struct limits limits;
static struct timer_queue timers;
static struct daemon_account accounts;
static struct account *holders[MOST_HOLDERS];
static size_t holder_count;
static struct eviction eviction;
static struct fault fault;

static void setup(void) {
    limits.memory = MEMORY;
    limits.user_memory = USER_MEMORY;
    limits.mailbox_size = MAILBOX;
    holder_count = 0;
    require(timer_queue_init(&timers));
    daemon_account_init(&accounts, &limits, &timers, NULL);
}

static void teardown(void) {
    while (holder_count) {
        struct account *account = holders[--holder_count];
        account_refund(account, (size_t)account->total);
        holder_clear_owner(account, account);
        account_release(account);
    }
    require(!accounts.account.total);
    daemon_account_deinit(&accounts);
    timer_queue_deinit(&timers);
}

static struct account *add(struct account *account, size_t size) {
    require(account && holder_count < MOST_HOLDERS);
    account_charge(account, size);
    return holders[holder_count++] = account;
}

/* A holder that nothing can end. */
static struct account *new_hub(size_t size) {
    return add(holder_new(&accounts.account), size);
}

static struct account *new_tree(size_t size) {
    struct account *tree = new_hub(size);
    holder_set_owner(tree, tree, NULL);
    return tree;
}

static struct account *new_client(size_t size) {
    struct account *client = add(quota_new(&accounts.account, 1000), size);
    holder_set_owner(client, client, NULL);
    return client;
}

static bool has_exactly(struct account *account, size_t room) {
    return account_has_room_quietly(account, room) && !account_has_room_quietly(account, room + 1);
}

static bool takes_messages_up_to(struct account *account, size_t backlog, size_t size) {
    return account_has_room_for_message(account, backlog, size) &&
           !account_has_room_for_message(account, backlog, size + 1);
}

static void grow(struct account *account, size_t size) {
    require(account_has_room(account, size));
    account_charge(account, size);
}

static void *next_to_end(void) {
    return eviction_choose(&accounts, &eviction) ? eviction.owner : NULL;
}

START_TEST(the_largest_holder_is_refused_at_the_limit_and_is_named) {
    struct account *large = new_tree(MEMORY - 3 * MIB), *other = new_tree(2 * MIB);
    holder_set_title(large, "the tree of ", "a leak");
    ck_assert(has_exactly(large, MIB));
    ck_assert(has_exactly(other, MIB + 6 * PART));
    ck_assert_int_eq(account_check(large, MIB + 1, &fault), ISO_E_LIMIT);
    assert_contains(fault.text, "limit memory (268435456 bytes), and the tree of a leak holds the most");
    ck_assert_ptr_null(next_to_end());
}
END_TEST

START_TEST(the_largest_is_ended_once_others_have_taken_half_of_the_headroom) {
    struct account *medium = new_tree(56 * MIB), *large = new_tree(200 * MIB);
    holder_set_title(large, "", "a leak");
    grow(medium, 4 * PART);
    ck_assert_ptr_null(next_to_end());
    grow(medium, 1);
    ck_assert_ptr_eq(next_to_end(), large);
    ck_assert_str_eq(eviction.line, "ended a leak, which held the most memory, 209715200 bytes of 301989889, "
                                    "because others needed room (limit memory, 268435456 bytes)");
    grow(medium, 1);
    ck_assert_ptr_null(next_to_end());
}
END_TEST

START_TEST(nobody_else_pays_while_an_ended_holder_frees_its_memory) {
    struct account *medium = new_tree(150 * MIB), *gone = new_tree(140 * MIB);
    ck_assert(!account_has_room(medium, 1));
    holder_clear_owner(gone, gone);
    grow(medium, 1);
    ck_assert_ptr_null(next_to_end());
}
END_TEST

START_TEST(holders_of_about_one_size_are_all_the_largest) {
    struct account *first = new_tree(128 * MIB + 4 * KIB), *second = new_tree(128 * MIB - 4 * KIB);
    ck_assert(!account_has_room(first, 1) && !account_has_room(second, 1));
}
END_TEST

START_TEST(the_end_of_the_headroom_is_for_small_holders) {
    struct account *medium = new_tree(2 * MIB), *small = new_tree(0);
    struct account *large = new_tree(MEMORY + 6 * PART - 2 * MIB);
    ck_assert(has_exactly(medium, 0) && has_exactly(small, SMALL));
    account_charge(large, 2 * PART - 10);
    ck_assert(has_exactly(small, 10));
}
END_TEST

START_TEST(a_new_holder_gets_too_little_to_have_another_ended) {
    new_tree(MEMORY);
    struct account *newcomer = new_tree(0);
    holder_set_new(newcomer, true);
    ck_assert(has_exactly(newcomer, 2 * PART));
    ck_assert(!account_has_room(newcomer, 5 * PART) && !accounts.is_short);
}
END_TEST

START_TEST(a_small_holder_goes_on_although_it_is_the_largest) {
    for (size_t count = 0; count < MEMORY / (64 * KIB); count++)
        new_tree(64 * KIB);
    struct account *service = new_tree(512 * KIB);
    ck_assert(has_exactly(service, SMALL - 512 * KIB));
    ck_assert_uint_eq(list_length(&accounts.ranked), 1);
}
END_TEST

START_TEST(a_holder_that_has_shrunk_leaves_the_ranking_and_can_return) {
    struct account *former = new_tree(200 * MIB), *present = new_tree(100 * MIB);
    account_refund(former, 200 * MIB);
    account_charge(present, 156 * MIB);
    ck_assert(!account_has_room(present, 1));
    ck_assert_uint_eq(list_length(&accounts.ranked), 1);
    account_refund(present, 156 * MIB);
    account_charge(former, 156 * MIB);
    ck_assert(account_has_room(present, 1) && !account_has_room(former, 1));
}
END_TEST

START_TEST(a_backlog_gets_little_of_the_headroom_and_the_largest_only_small_messages) {
    struct account *large = new_tree(MEMORY), *service = new_tree(0);
    ck_assert(takes_messages_up_to(large, 0, LITTLE_BACKLOG));
    ck_assert(takes_messages_up_to(service, MIB, 2 * PART));
    account_charge(large, 3 * PART);
    ck_assert(!account_has_room_for_message(large, 0, 1));
    ck_assert(takes_messages_up_to(service, LITTLE_BACKLOG - 10, 10));
}
END_TEST

START_TEST(a_full_mailbox_does_not_make_its_owner_the_offender) {
    struct account *flooded = new_tree(100 * KIB), *leak = new_tree(40 * MIB);
    account_update_queued(flooded, 0, MAILBOX);
    for (int count = 0; count < 6; count++)
        new_hub(32 * MIB);
    ck_assert(!account_has_room_for_message(flooded, MAILBOX, 1));
    grow(flooded, KIB);
    ck_assert_ptr_eq(next_to_end(), leak);
}
END_TEST

START_TEST(a_blob_in_many_mailboxes_of_one_tree_does_not_make_that_the_largest) {
    struct account *subscribers = new_tree(2 * MIB), *leak = new_tree(MEMORY - 10 * MIB);
    account_charge_blob(&accounts.account, 8 * MIB);
    for (int count = 0; count < 100; count++)
        account_charge_queued_blobs(subscribers, 8 * MIB);
    ck_assert(!account_has_room(leak, 1));
    grow(subscribers, 4 * PART + 1);
    ck_assert_ptr_eq(next_to_end(), leak);
    account_refund_queued_blobs(subscribers, 800 * MIB);
    account_refund_blob(&accounts.account, 8 * MIB);
}
END_TEST

START_TEST(no_lesser_holder_is_ended_in_place_of_a_hub) {
    struct account *service = new_tree(2 * MIB);
    new_hub(MEMORY + 4 * PART);
    grow(service, KIB);
    ck_assert_ptr_null(next_to_end());
}
END_TEST

START_TEST(a_lowered_limit_ranks_idle_holders_and_spares_small_ones) {
    struct account *service = new_tree(KIB), *largest = new_tree(201 * KIB);
    for (int count = 0; count < 40; count++)
        new_tree(200 * KIB);
    limits.memory = 4 * MIB;
    grow(service, KIB);
    ck_assert_ptr_eq(next_to_end(), largest);
    size_t ended = 1;
    while (next_to_end())
        ended++;
    ck_assert_uint_eq(ended, 18); /* 23 are left, with 4,600 KiB of the 4,608 that need no end */
}
END_TEST

START_TEST(the_small_clients_of_a_user_go_on_and_its_largest_is_ended_for_them) {
    struct account *second = new_client(USER_MEMORY / 2 - KIB), *largest = new_client(USER_MEMORY / 2);
    new_client(KIB);
    for (int count = 0; count < 4; count++) {
        struct account *leak = new_client(0);
        ck_assert(has_exactly(leak, USER_PART));
        grow(leak, USER_PART);
    }
    ck_assert(!account_has_room(second, 1));
    ck_assert_ptr_null(next_to_end());
    struct account *service = new_client(0);
    holder_set_new(service, true);
    ck_assert(!account_has_room(service, 1));
    holder_set_new(service, false);
    grow(service, 1);
    ck_assert_ptr_eq(next_to_end(), largest);
    assert_contains(eviction.line, "of uid 1000, which held the most memory, 16777216 bytes of 37748737");
    assert_contains(eviction.line, "(limit user_memory, 33554432 bytes)");
    ck_assert_ptr_null(next_to_end());
}
END_TEST

START_TEST(nobody_is_ended_for_what_an_administrator_of_the_same_user_holds) {
    new_client(2 * USER_MEMORY)->is_exempt = true;
    new_client(2 * USER_PART);
    ck_assert(!account_has_room(new_client(0), 1));
    ck_assert_ptr_null(next_to_end());
}
END_TEST

/* The holders that are chosen free their memory only now and then, as their turns come. */
START_TEST(a_small_holder_is_never_refused_or_ended_among_many_that_leak) {
    use_seed(_i);
    struct account *service = new_tree(100 * KIB);
    size_t leak_count = 2 + random_below(200);
    for (size_t count = 0; count < leak_count; count++)
        new_tree(0);
    for (int step = 0; step < 3000; step++) {
        struct account *leak = holders[1 + random_below(leak_count)];
        size_t size = random_below(MIB);
        if (account_has_room_quietly(leak, size))
            grow(leak, size);
        require(account_has_room(service, 100 * KIB) && accounts.account.total <= MEMORY + 8 * PART);
        for (struct account *ended; step % 50 == 0 && (ended = next_to_end());) {
            require(ended != service);
            account_refund(ended, (size_t)ended->total);
            holder_of(ended)->ending_until = 0; /* it starts again */
        }
    }
}
END_TEST

TCase *holder_tests(void) {
    TCase *tests = tcase_create("holders");
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, the_largest_holder_is_refused_at_the_limit_and_is_named);
    tcase_add_test(tests, the_largest_is_ended_once_others_have_taken_half_of_the_headroom);
    tcase_add_test(tests, nobody_else_pays_while_an_ended_holder_frees_its_memory);
    tcase_add_test(tests, holders_of_about_one_size_are_all_the_largest);
    tcase_add_test(tests, the_end_of_the_headroom_is_for_small_holders);
    tcase_add_test(tests, a_new_holder_gets_too_little_to_have_another_ended);
    tcase_add_test(tests, a_small_holder_goes_on_although_it_is_the_largest);
    tcase_add_test(tests, a_holder_that_has_shrunk_leaves_the_ranking_and_can_return);
    tcase_add_test(tests, a_backlog_gets_little_of_the_headroom_and_the_largest_only_small_messages);
    tcase_add_test(tests, a_full_mailbox_does_not_make_its_owner_the_offender);
    tcase_add_test(tests, a_blob_in_many_mailboxes_of_one_tree_does_not_make_that_the_largest);
    tcase_add_test(tests, no_lesser_holder_is_ended_in_place_of_a_hub);
    tcase_add_test(tests, a_lowered_limit_ranks_idle_holders_and_spares_small_ones);
    tcase_add_test(tests, the_small_clients_of_a_user_go_on_and_its_largest_is_ended_for_them);
    tcase_add_test(tests, nobody_is_ended_for_what_an_administrator_of_the_same_user_holds);
    tcase_add_seeded_test(tests, a_small_holder_is_never_refused_or_ended_among_many_that_leak);
    return tests;
}
