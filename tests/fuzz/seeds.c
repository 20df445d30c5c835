#include "tests/fuzz/seeds.h"

#include "proto/json.h"
#include "tests/unit/random_value.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>

#ifndef SEED_FOLDER
#define SEED_FOLDER "tests/fuzz/seeds"
#endif

enum { LONGEST_WORD = 48 };

static void append_as_msgpack(struct buffer *seed, const char *line, size_t size) {
    struct json_stream stream;
    struct fault fault;
    int result;
    json_stream_init(&stream, NULL, NULL, INPUT_LIMIT);
    stream.at = line;
    stream.end = line + size;
    while ((result = json_stream_next(&stream, seed, &fault)) > 0) {
    }
    if (result)
        fprintf(stderr, "%s: %s", fault.text, line);
    require(result == 0);
    json_stream_deinit(&stream);
}

/* A line that starts with # is a comment. */
void seeds_init(struct seeds *seeds, const struct target *target) {
    *seeds = (struct seeds){.target = target};
    char path[PATH_MAX], line[INPUT_LIMIT];
    snprintf(path, sizeof path, SEED_FOLDER "/%s.txt", target->name);
    FILE *file = fopen(path, "re");
    require(file);
    while (fgets(line, sizeof line, file)) {
        struct buffer *seed = &seeds->all[seeds->count];
        if (*line == '\n')
            seeds->count += seed->size > 0;
        else if (*line != '#' && target->takes_text)
            buffer_append_text(seed, line);
        else if (*line != '#')
            append_as_msgpack(seed, line, strlen(line));
        require(seeds->count < MOST_SEEDS && seed->size <= INPUT_LIMIT);
    }
    require(seeds->all[seeds->count++].size);
    fclose(file);
}

void seeds_deinit(struct seeds *seeds) {
    for (size_t index = 0; index < seeds->count; index++)
        buffer_deinit(&seeds->all[index]);
}

/* The next msgpack token; in a text, the next quoted string, bare word or other character. */
static bool next_word(const struct seeds *seeds, struct reader *rest, struct reader *word) {
    *word = *rest;
    if (!reader_left(rest))
        return false;
    if (!seeds->target->takes_text) {
        reader_next(rest, &(struct token){0});
    } else if (*rest->at++ == '"') {
        const uint8_t *quote = memchr(rest->at, '"', reader_left(rest));
        rest->at = quote ? quote + 1 : rest->end;
    } else {
        while (isalnum(*word->at) && reader_left(rest) && isalnum(*rest->at))
            rest->at++;
    }
    word->end = rest->at;
    return true;
}

static void export_words(const struct seeds *seeds, struct reader rest, struct buffer *seen, FILE *out) {
    for (struct reader word; next_word(seeds, &rest, &word);) {
        size_t size = reader_left(&word);
        if (size < 2 || size > LONGEST_WORD || (seen->size && memmem(seen->data, seen->size, word.at, size)))
            continue;
        buffer_append(seen, word.at, size);
        fputc('"', out);
        while (reader_left(&word))
            fprintf(out, "\\x%02x", *word.at++);
        fputs("\"\n", out);
    }
}

void seeds_export(const struct seeds *seeds, const char *folder, const char *dictionary) {
    scoped_buffer seen = {0};
    FILE *words = fopen(dictionary, "we");
    require(words);
    fputs("\"\\xff\\xff\\xff\\xff\"\n", words); /* libFuzzer refuses an empty dictionary */
    for (size_t index = 0; index < seeds->count; index++) {
        const struct buffer *seed = &seeds->all[index];
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/seed-%zu", folder, index);
        FILE *file = fopen(path, "we");
        require(file && fwrite(seed->data, seed->size, 1, file) == 1 && fclose(file) == 0);
        export_words(seeds, reader_of(seed->data, seed->size), &seen, words);
    }
    require(fclose(words) == 0);
}

/* Any word; in msgpack, with all that it contains. */
static struct reader any_value(const struct seeds *seeds, struct reader all, uint64_t *random) {
    struct reader chosen = {all.at, all.at}, rest = all, word;
    for (uint64_t count = 1; next_word(seeds, &rest, &word); count++)
        if (next_random(random) % count == 0)
            chosen = word;
    if (!seeds->target->takes_text)
        next_step(&(struct reader){chosen.at, all.end}, &chosen);
    return chosen;
}

/* Any of the outermost values, or any line of a text. */
static struct reader any_step(const struct seeds *seeds, struct reader rest, uint64_t *random) {
    struct reader chosen = rest, step;
    for (uint64_t count = 1; reader_left(&rest); count++) {
        if (seeds->target->takes_text) {
            const uint8_t *end = memchr(rest.at, '\n', reader_left(&rest));
            step = (struct reader){rest.at, end ? end + 1 : rest.end};
            rest.at = step.end;
        } else {
            next_step(&rest, &step);
        }
        if (next_random(random) % count == 0)
            chosen = step;
    }
    return chosen;
}

size_t seeds_mutate(const struct seeds *seeds, uint8_t *data, size_t size, size_t room, uint64_t *random) {
    const struct buffer *donor = &seeds->all[next_random(random) % seeds->count];
    struct reader own = reader_of(data, size), old;
    struct reader source = next_random(random) % 3 ? reader_of(donor->data, donor->size) : own,
                  fresh = source;
    scoped_buffer result = {0};
    uint64_t kind = next_random(random) % 8, place = next_random(random) % (size + 1);
    uint8_t byte = (uint8_t)next_random(random);
    if (kind < 3) {
        old = any_value(seeds, own, random);
        fresh = any_value(seeds, source, random);
    } else if (kind < 6) {
        old = any_step(seeds, own, random);
        old.at = old.end;
        fresh = any_step(seeds, source, random);
    } else if (kind == 6) {
        old = any_step(seeds, own, random);
        fresh.end = fresh.at;
    } else {
        old = reader_of(data + place, place < size);
        fresh = reader_of(&byte, 1);
    }
    buffer_append(&result, data, (size_t)(old.at - data));
    buffer_append(&result, fresh.at, reader_left(&fresh));
    buffer_append(&result, old.end, (size_t)(own.end - old.end));
    if (!result.size || result.size > room)
        return size;
    memcpy(data, result.data, result.size);
    return result.size;
}
