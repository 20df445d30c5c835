/* The rings, from both ends in one process, and the spin budget. */
#include "proto/ring.h"
#include "proto/spin_budget.h"
#include "tests/unit/proto_tests.h"
#include "tests/unit/random_value.h"

#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 64, MICROSECOND = 1000, MILLISECOND = 1000000 };

static struct ring_pair daemon_end, client_end;
static bool rang;

static void map_both_ends(void) {
    int memory = memfd_create("rings", 0);
    ck_assert_int_eq(ftruncate(memory, (off_t)ring_pair_size(SIZE)), 0);
    ck_assert(ring_pair_map(&daemon_end, memory, SIZE, true) &&
              ring_pair_map(&client_end, memory, SIZE, false));
    close(memory);
}

static ssize_t put(const void *bytes, size_t size) {
    return ring_write(&client_end.out, &(struct iovec){(void *)bytes, size}, 1, &rang);
}

static ssize_t get(void *bytes, size_t size) {
    return ring_read(&daemon_end.in, bytes, size, &rang);
}

START_TEST(bytes_keep_their_order_round_the_ring_and_past_the_end_of_the_count) {
    uint32_t start = UINT32_MAX - 1000;
    client_end.out.position = daemon_end.in.position = start;
    client_end.out.own->position = daemon_end.in.own->position = start;
    uint8_t next_in = 0, next_out = 0, bytes[2 * SIZE];
    for (size_t round = 0; round < 200; round++) {
        for (size_t index = 0; index < sizeof bytes; index++)
            bytes[index] = (uint8_t)(next_in + index);
        next_in += put(bytes, round * 7 % sizeof bytes);
        for (ssize_t index = 0, got = get(bytes, round * 5 % SIZE); index < got; index++)
            ck_assert_uint_eq(bytes[index], next_out++);
    }
    ck_assert_uint_lt(daemon_end.in.position, start);
}
END_TEST

START_TEST(random_writes_and_reads_bring_back_what_was_echoed) {
    enum { STAGES = 4 };
    uint64_t state = 0x4119;
    uint8_t sent[1 << 16], back[sizeof sent], held[sizeof sent];
    for (size_t index = 0; index < sizeof sent; index++)
        sent[index] = (uint8_t)next_random(&state);
    struct ring *const stages[] = {&client_end.out, &daemon_end.in, &daemon_end.out, &client_end.in};
    uint8_t *const bytes[] = {sent, held, held, back};
    size_t moved[STAGES] = {0};
    while (moved[3] < sizeof back) {
        size_t stage = next_random(&state) % STAGES, size = next_random(&state) % (2 * (size_t)SIZE);
        size_t left = (stage == 2 ? moved[1] : sizeof sent) - moved[stage];
        size = size < left ? size : left;
        uint8_t *at = bytes[stage] + moved[stage];
        struct iovec parts[] = {{at, size / 3}, {at + size / 3, size - size / 3}};
        ssize_t got = stage % 2 ? ring_read(stages[stage], at, size, &rang)
                                : ring_write(stages[stage], parts, 2, &rang);
        if (got < 0)
            ck_abort_msg("stage %zu failed after %zu bytes", stage, moved[stage]);
        moved[stage] += (size_t)got;
    }
    ck_assert(memcmp(sent, back, sizeof sent) == 0);
}
END_TEST

START_TEST(a_sleeping_reader_is_woken_once) {
    put(BYTES("a"));
    ck_assert(!rang);
    ring_request_wakeup(&daemon_end.in);
    put(BYTES("b"));
    ck_assert(rang);
    put(BYTES("c"));
    ck_assert(!rang);
}
END_TEST

START_TEST(a_sleeping_writer_is_woken_when_half_is_free) {
    uint8_t bytes[SIZE + 1] = {0};
    ck_assert_int_eq(put(bytes, sizeof bytes), SIZE);
    ck_assert(!ring_has_room(&client_end.out));
    ring_request_wakeup(&client_end.out);
    get(bytes, SIZE / 2 - 1);
    ck_assert(!rang && ring_has_room(&client_end.out));
    get(bytes, 1);
    ck_assert(rang);
}
END_TEST

START_TEST(an_impossible_position_moves_nothing) {
    uint8_t bytes[2 * SIZE] = {0};
    client_end.out.own->position = SIZE + 1;
    ck_assert_int_eq(get(bytes, sizeof bytes), -1);
    daemon_end.in.own->position = 1;
    ck_assert_int_eq(put(bytes, 1), -1);
}
END_TEST

/* The share of one second that is spent polling, in percent, if each wait lasts so long. */
static uint64_t percent_polled(struct spin_budget *spin_budget, uint64_t *now, uint64_t wait,
                               bool yields_a_slice) {
    uint64_t polled = 0, length = wait < SPIN_MAX_NS || yields_a_slice ? wait : SPIN_MAX_NS;
    for (uint64_t end = *now + 1000UL * MILLISECOND; *now < end; *now += wait) {
        if (!spin_budget_allows(spin_budget, *now))
            continue;
        spin_budget_record(spin_budget, *now, *now + length, length == wait);
        polled += length;
    }
    return polled / (10UL * MILLISECOND);
}

START_TEST(polling_stops_when_it_does_not_pay_and_comes_back_when_it_does) {
    struct spin_budget spin_budget = {0};
    uint64_t now = 0;
    ck_assert_uint_eq(percent_polled(&spin_budget, &now, 5UL * MICROSECOND, false), 100);
    ck_assert_uint_le(percent_polled(&spin_budget, &now, 100UL * MICROSECOND, false), 3);
    ck_assert_uint_le(percent_polled(&spin_budget, &now, 200UL * MICROSECOND, false), 1);
    ck_assert_uint_le(percent_polled(&spin_budget, &now, 3UL * MILLISECOND, true), 1);
    ck_assert_uint_ge(percent_polled(&spin_budget, &now, 5UL * MICROSECOND, false), 60);
    ck_assert_uint_eq(percent_polled(&spin_budget, &now, 5UL * MICROSECOND, false), 100);
}
END_TEST

TCase *ring_tests(void) {
    TCase *tests = tcase_create("ring");
    tcase_add_checked_fixture(tests, map_both_ends, NULL);
    tcase_add_test(tests, bytes_keep_their_order_round_the_ring_and_past_the_end_of_the_count);
    tcase_add_test(tests, random_writes_and_reads_bring_back_what_was_echoed);
    tcase_add_test(tests, a_sleeping_reader_is_woken_once);
    tcase_add_test(tests, a_sleeping_writer_is_woken_when_half_is_free);
    tcase_add_test(tests, an_impossible_position_moves_nothing);
    tcase_add_test(tests, polling_stops_when_it_does_not_pay_and_comes_back_when_it_does);
    return tests;
}
