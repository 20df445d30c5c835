/* usage: fuzzer --target=NAME [--corpus=FOLDER] [LIBFUZZER-ARGUMENT...]
 * libFuzzer passes over arguments that start with two dashes. With --corpus, the seeds are written to FOLDER
 * and the dictionary to FOLDER.dict. Without it this is a replay, and has a transcript. Without a known
 * target, it lists them all. */
#include "tests/fuzz/seeds.h"

#include <limits.h>
#include <stdlib.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static struct seeds seeds;

static const char *option(char **arguments, const char *prefix) {
    while (*arguments && strncmp(*arguments, prefix, strlen(prefix)) != 0)
        arguments++;
    return *arguments ? *arguments + strlen(prefix) : NULL;
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count;
    const char *name = option(*arguments, "--target="), *corpus = option(*arguments, "--corpus=");
    for (size_t index = 0; name && index < target_count; index++)
        if (strcmp(targets[index]->name, name) == 0)
            seeds_init(&seeds, targets[index]);
    if (!seeds.target) {
        for (size_t index = 0; index < target_count; index++)
            puts(targets[index]->name);
        exit(name ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    if (corpus) {
        char dictionary[PATH_MAX];
        snprintf(dictionary, sizeof dictionary, "%s.dict", corpus);
        seeds_export(&seeds, corpus, dictionary);
    } else {
        transcript = stderr;
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    seeds.target->run(data, size);
    return 0;
}

/* Exported, since libFuzzer's own declaration of it is weak. */
__attribute__((visibility("default"))) size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room,
                                                                      unsigned seed) {
    uint64_t random = (seed | UINT64_C(1) << 32) * UINT64_C(0x9e3779b97f4a7c15);
    return seed % 2 ? LLVMFuzzerMutate(data, size, room) : seeds_mutate(&seeds, data, size, room, &random);
}
