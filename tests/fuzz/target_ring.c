/* The daemon's end of the rings, with a peer that writes anywhere in the shared memory. An input is a run of
 * three bytes: what happens, and two numbers. A model, written from docs/protocol.md, predicts each result
 * and every byte of the memory, since no sanitizer sees a stray access within a mapping. */
#include "proto/ring.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { SIZE = 64, TO_DAEMON = RING_HEADER_SIZE, TO_CLIENT = TO_DAEMON + SIZE, WORD_SPACING = 128 / 4 };
enum {
    IN_WRITTEN,
    IN_WRITER_SLEEPS,
    IN_READ,
    IN_READER_SLEEPS,
    OUT_WRITTEN,
    OUT_WRITER_SLEEPS,
    OUT_READ,
    OUT_READER_SLEEPS,
    WORD_COUNT
};
enum { READ, WRITE, PEER_WRITES, PEER_READS, SET_WORD, SET_BYTE, ASK_FOR_BELLS, CANCEL_BELLS, ACTION_COUNT };

union memory {
    uint8_t bytes[TO_CLIENT + SIZE];
    uint32_t words[WORD_COUNT][WORD_SPACING];
};

struct trial {
    struct ring_pair rings;
    union memory *shared, model;
    uint32_t read, written;
};

static uint32_t *word(struct trial *trial, unsigned index) {
    return trial->model.words[index];
}

static void scribble(struct trial *trial, unsigned index, uint32_t value) {
    *trial->shared->words[index] = *word(trial, index) = value;
}

static void expect_bell(struct trial *trial, unsigned flag, bool is_due, bool rang) {
    require(rang == (is_due && *word(trial, flag)));
    if (rang)
        *word(trial, flag) = 0;
}

static void read_some(struct trial *trial, size_t wanted) {
    uint8_t bytes[UINT8_MAX];
    bool rang;
    uint32_t held = *word(trial, IN_WRITTEN) - trial->read;
    require(ring_has_input(&trial->rings.in) == (held != 0));
    ssize_t got = ring_read(&trial->rings.in, bytes + sizeof bytes - wanted, wanted, &rang);
    require(got == (held > SIZE ? -1 : (ssize_t)MIN(held, wanted)));
    for (ssize_t index = 0; index < got; index++)
        require(bytes[sizeof bytes - wanted + index] == trial->model.bytes[TO_DAEMON + trial->read++ % SIZE]);
    if (got > 0)
        *word(trial, IN_READ) = trial->read;
    expect_bell(trial, IN_WRITER_SLEEPS, got > 0 && held - got <= SIZE / 2, rang);
}

static void write_some(struct trial *trial, size_t first, size_t second) {
    uint8_t bytes[2 * UINT8_MAX];
    for (size_t index = 0; index < first + second; index++)
        bytes[index] = (uint8_t)(trial->written + index * 7 + first);
    bool rang;
    uint32_t held = trial->written - *word(trial, OUT_READ);
    require(ring_has_room(&trial->rings.out) == (held != SIZE));
    ssize_t put =
        ring_write(&trial->rings.out, (struct iovec[]){{bytes, first}, {bytes + first, second}}, 2, &rang);
    require(put == (held > SIZE ? -1 : (ssize_t)MIN(SIZE - held, first + second)));
    for (ssize_t index = 0; index < put; index++)
        trial->model.bytes[TO_CLIENT + trial->written++ % SIZE] = bytes[index];
    if (put > 0)
        *word(trial, OUT_WRITTEN) = trial->written;
    expect_bell(trial, OUT_READER_SLEEPS, put > 0, rang);
}

static void set_bells(struct trial *trial, bool are_wanted) {
    (are_wanted ? ring_request_wakeup : ring_cancel_wakeup)(&trial->rings.in);
    (are_wanted ? ring_request_wakeup : ring_cancel_wakeup)(&trial->rings.out);
    *word(trial, IN_READER_SLEEPS) = *word(trial, OUT_WRITER_SLEEPS) = are_wanted;
}

static void act(struct trial *trial, unsigned action, uint8_t first, uint8_t second) {
    size_t place = TO_DAEMON + first % (2 * SIZE);
    if (action == READ)
        read_some(trial, first);
    else if (action == WRITE)
        write_some(trial, first, second);
    else if (action == PEER_WRITES)
        scribble(trial, IN_WRITTEN, trial->read + (uint32_t)(int8_t)first);
    else if (action == PEER_READS)
        scribble(trial, OUT_READ, trial->written - (uint32_t)(int8_t)first);
    else if (action == SET_WORD)
        scribble(trial, first % WORD_COUNT,
                 *word(trial, first % WORD_COUNT) ^ (uint32_t)second << first / WORD_COUNT);
    else if (action == SET_BYTE)
        trial->shared->bytes[place] = trial->model.bytes[place] = second;
    else
        set_bells(trial, action == ASK_FOR_BELLS);
}

static void run(const uint8_t *data, size_t size) {
    static struct trial trial;
    if (!trial.shared) {
        int memory = memfd_create("rings", MFD_CLOEXEC);
        require(ftruncate(memory, sizeof trial.model) == 0 &&
                ring_pair_map(&trial.rings, memory, SIZE, true));
        close(memory);
        trial.shared = trial.rings.memory;
    }
    memset(&trial.model, 0, sizeof trial.model);
    for (size_t index = 0; index < SIZE; index++)
        trial.model.bytes[TO_DAEMON + index] = (uint8_t)index;
    /* The counts soon pass 2^32. */
    trial.read = trial.written = trial.rings.in.position = trial.rings.out.position = UINT32_MAX - 100;
    for (unsigned index = IN_WRITTEN; index < WORD_COUNT; index += 2)
        *word(&trial, index) = trial.read;
    *trial.shared = trial.model;
    for (size_t at = 0; at + 3 <= size; at += 3) {
        act(&trial, data[at] % ACTION_COUNT, data[at + 1], data[at + 2]);
        require(memcmp(trial.shared->bytes, trial.model.bytes, sizeof trial.model) == 0);
    }
}

const struct target ring_target = {"ring", run, .rounds = 1000};
