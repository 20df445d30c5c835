#include "daemon/base/random.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

/* Up to 256 bytes, getrandom is never cut short. */
enum { BATCH = 256 / sizeof(uint64_t) };

uint64_t random_bits(void) {
    static _Thread_local uint64_t batch[BATCH];
    static _Thread_local unsigned left;
    while (!left) {
        if (getrandom(batch, sizeof batch, 0) == sizeof batch)
            left = BATCH;
        else if (errno != EINTR)
            abort(); /* the kernel lacks getrandom, and guessable ids would be worse than a crash */
    }
    return batch[--left];
}

uint64_t random_id(void) {
    uint64_t id = 0;
    while (!id)
        id = random_bits() >> 11;
    return id;
}
