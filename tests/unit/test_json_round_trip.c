/* Random values, from fixed seeds. The loops call Check only on failure, since each assertion is a write. */
#include "proto/json.h"
#include "proto/validate.h"
#include "proto/writer.h"
#include "tests/unit/proto_tests.h"
#include "tests/unit/random_value.h"

static void assert_round_trip(const struct buffer *message) {
    scoped_buffer json = {0};
    scoped_buffer back = {0};
    struct fault fault;
    if (json_from_message(&json, message->data, message->size, &fault) < 0 ||
        json_to_message(&back, text_of(&json), json.size, &fault) < 0)
        ck_abort_msg("%s in %.1000s", fault.text, text_of(&json));
    else if (back.size != message->size || memcmp(back.data, message->data, back.size) != 0)
        ck_abort_msg("changed: %.1000s", text_of(&json));
}

START_TEST(any_message_reads_back_byte_for_byte) {
    scoped_buffer message = {0};
    uint64_t state = 0x1505071;
    for (int round = 0; round < 2000; round++, message.size = 0) {
        write_random_value(&message, &state, 3);
        assert_round_trip(&message);
    }
}
END_TEST

START_TEST(any_float_reads_back_bit_for_bit) {
    scoped_buffer message = {0};
    uint64_t state = 0xf10a7;
    write_array(&message, 70000);
    for (int round = 0; round < 35000; round++) {
        write_random_float(&message, &state);
        write_float(&message, (double)(next_random(&state) >> round % 64));
    }
    assert_round_trip(&message);
}
END_TEST

START_TEST(damaged_json_is_refused_or_gives_a_valid_message) {
    static const char replacements[] = "{}[]\",:\\u$0-e. \n\xc3\xff";
    scoped_buffer message = {0};
    scoped_buffer json = {0};
    uint64_t state = 0xda3a6e;
    int accepted = 0, refused = 0;
    for (int round = 0; round < 5000; round++, message.size = json.size = 0) {
        struct fault fault;
        write_random_value(&message, &state, 2);
        json_from_message(&json, message.data, message.size, &fault);
        size_t at = next_random(&state) % json.size;
        json.data[at] = replacements[next_random(&state) % sizeof replacements];
        message.size = 0;
        int result = json_to_message(&message, text_of(&json), round % 4 ? json.size : at, &fault);
        if (result == 0 && validate_message(message.data, message.size, &fault) == 0)
            accepted++;
        else if (result == ISO_E_INVALID && message.size == 0 && strstr(fault.text, ", column "))
            refused++;
        else
            ck_abort_msg("%d, %s for %.1000s", result, fault.text, text_of(&json));
    }
    ck_assert_int_gt(accepted, 100);
    ck_assert_int_gt(refused, 100);
}
END_TEST

TCase *json_round_trip_tests(void) {
    TCase *tests = tcase_create("json_round_trip");
    tcase_add_test(tests, any_message_reads_back_byte_for_byte);
    tcase_add_test(tests, any_float_reads_back_bit_for_bit);
    tcase_add_test(tests, damaged_json_is_refused_or_gives_a_valid_message);
    return tests;
}
