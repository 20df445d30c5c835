/* Runs each target over its seeds and some mutations of them, and checks that the seeds still reach what they
 * are meant to. The mutations are the same every time. */
#include "daemon/service/methods/methods.h"
#include "proto/frame.h"
#include "tests/fuzz/seeds.h"
#include "tests/unit/random_value.h"
#include "tests/unit/runner.h"

#include "config.h"

#ifdef HAVE_NATS
#include "tests/fuzz/codec_checks.h"
#endif

#include <fcntl.h>
#include <unistd.h>

enum { MOST_MUTATIONS = 4 };

/* A block of the exact size lets the address sanitizer see a read past the end. */
static void run_copy(const struct target *target, const uint8_t *data, size_t size) {
    uint8_t *copy = malloc(size);
    require(copy);
    target->run(memcpy(copy, data, size), size);
    free(copy);
}

/* An input that fails is left in NAME.fuzz-input. */
START_TEST(mutated_seeds_keep_the_properties) {
    const struct target *target = targets[_i];
    struct seeds seeds;
    char path[64];
    snprintf(path, sizeof path, "%s.fuzz-input", target->name);
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    uint64_t random = 0xf0225eed;
    seeds_init(&seeds, target);
    for (size_t round = 0; round < seeds.count + target->rounds; round++) {
        const struct buffer *seed = &seeds.all[round % seeds.count];
        uint8_t input[INPUT_LIMIT];
        size_t size = seed->size;
        memcpy(input, seed->data, size);
        for (uint64_t left = round < seeds.count ? 0 : 1 + next_random(&random) % MOST_MUTATIONS; left;
             left--)
            size = seeds_mutate(&seeds, input, size, sizeof input, &random);
        require(pwrite(file, input, size, 0) == (ssize_t)size && ftruncate(file, (off_t)size) == 0);
        run_copy(target, input, size);
    }
    seeds_deinit(&seeds);
    close(file);
    unlink(path);
}
END_TEST

/* For the caller to free. */
static char *transcript_of(const struct target *target) {
    struct seeds seeds;
    char *text;
    size_t size;
    transcript = open_memstream(&text, &size);
    seeds_init(&seeds, target);
    for (size_t index = 0; index < seeds.count; index++)
        run_copy(target, seeds.all[index].data, seeds.all[index].size);
    seeds_deinit(&seeds);
    fclose(transcript);
    transcript = NULL;
    return text;
}

#ifndef WITHOUT_RIG
START_TEST(every_method_succeeds_in_some_seed) {
    char *text = transcript_of(&frames_target), line[64];
    for (const struct method *const *table = method_tables; *table; table++)
        for (const struct method *method = *table; method->invoke; method++) {
            snprintf(line, sizeof line, "\n%s: ", method->signature.name);
            ck_assert_msg(strstr(text, line), "seeds/frames.txt needs a good %s", method->signature.name);
        }
    ck_assert_msg(strstr(text, "received: [6,0]"), "seeds/frames.txt needs a switch to rings");
    ck_assert_msg(strstr(text, "\"retained\":true"), "seeds/frames.txt needs a snapshot");
    ck_assert_msg(strstr(text, ",{\"missed\":"), "seeds/frames.txt needs a publish that is missed");
    for (int kind = FRAME_PART; kind <= FRAME_DESCRIPTORS; kind++) {
        snprintf(line, sizeof line, "received: [%d,", kind);
        ck_assert_msg(strstr(text, line), "seeds/frames.txt brings no frame of kind %d", kind);
    }
    ck_assert_msg(strstr(text, "full window"), "seeds/frames.txt needs a stream that fills its window");
    free(text);
}
END_TEST
#endif

START_TEST(the_seeds_of_interfaces_have_params_taken_and_refused) {
    char *text = transcript_of(&interface_target);
    ck_assert(strstr(text, "taken: \"all\"") && strstr(text, "refused: \"all\""));
    ck_assert(strstr(text, "taken: \"wide\"") && strstr(text, "refused: \"wide\""));
    free(text);
}
END_TEST

START_TEST(the_first_seed_of_the_configuration_loads) {
    char *text = transcript_of(&config_target);
    ck_assert_msg(strncmp(text, "loaded", strlen("loaded")) == 0, "%.300s", text);
    free(text);
}
END_TEST

#if defined(HAVE_NATS) && !defined(WITHOUT_RIG)
START_TEST(the_seeds_have_the_bridge_send_every_kind_of_record) {
    char *text = transcript_of(&bridge_target), line[64];
    for (int kind = RECORD_POST; kind <= RECORD_LAST_KIND; kind++) {
        if (kind == RECORD_MISSED) /* it takes a backlog of megabytes */
            continue;
        snprintf(line, sizeof line, "record: [%d,", kind);
        ck_assert_msg(strstr(text, line), "seeds/bridge.txt brings no record of kind %d", kind);
    }
    free(text);
}
END_TEST
#endif

#ifdef HAVE_NATS
static uint64_t any_number(uint64_t *random) {
    uint64_t shift = next_random(random) % 64;
    return next_random(random) >> shift;
}

START_TEST(any_hello_packet_or_record_reads_back_the_same) {
    uint64_t random = 0xe17e109e;
    for (unsigned round = 0; round < 1000; round++) {
        scoped_buffer value = {0};
        uint64_t numbers[8];
        char name[NAME_LIMIT];
        /* The first is the largest that can be. */
        for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++)
            numbers[index] = round ? any_number(&random) : UINT64_MAX;
        struct daemon_id from = {.incarnation = numbers[0] | 1};
        memset(from.node, 'n', NODE_LIMIT - round % NODE_LIMIT);
        write_random_value(&value, &random, 1);
        require_hello_survives(&(struct hello){from, numbers[1], round % (STATUS_LEAVING + 1), numbers[2]});
        require_packet_survives(&(struct packet){from, numbers[0] | 2, numbers[1], numbers[2], numbers[3],
                                                 numbers[4], numbers[5], numbers[6], numbers[7],
                                                 reader_of(value.data, value.size)});
        enum record_kind kind = RECORD_POST + round % RECORD_LAST_KIND;
        require_record_survives(&(struct wire_record){
            kind, -(int)(numbers[0] % 13), numbers[1], numbers[2], numbers[3], from.node,
            round % strlen(from.node), kind == RECORD_LOOKUP ? (struct value){0} : value_of_buffer(&value),
            identifier_of(record_takes_identifier(kind) ? from.node : NULL)});
        for (size_t index = 0; index < sizeof name; index++)
            name[index] = (char)(round % 2 ? ".%>a2"[next_random(&random) % 5] : (char)next_random(&random));
        require_name_survives(round / 2 % FORMAT_COUNT, name, NAME_LIMIT - round % NAME_LIMIT);
    }
}
END_TEST
#endif

int main(void) {
    TCase *tests = tcase_create("fuzz");
    tcase_add_loop_test(tests, mutated_seeds_keep_the_properties, 0, (int)target_count);
#ifndef WITHOUT_RIG
    tcase_add_test(tests, every_method_succeeds_in_some_seed);
#endif
    tcase_add_test(tests, the_seeds_of_interfaces_have_params_taken_and_refused);
    tcase_add_test(tests, the_first_seed_of_the_configuration_loads);
#if defined(HAVE_NATS) && !defined(WITHOUT_RIG)
    tcase_add_test(tests, the_seeds_have_the_bridge_send_every_kind_of_record);
#endif
#ifdef HAVE_NATS
    tcase_add_test(tests, any_hello_packet_or_record_reads_back_the_same);
#endif
    return run_suite("fuzz", (TCase *[]){tests, NULL});
}
