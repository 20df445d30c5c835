#include "daemon/lua/codec/collisions.h"

#include <math.h>
#include <stdlib.h>

/* Computes Lua 5.4's hash of a numeric key. A float's is 31 bits of its fraction, plus its exponent. */
static bool hash_number(const struct token *key, uint64_t *hash) {
    if (key->type == TOKEN_FLOAT && isfinite(key->real)) {
        int exponent;
        double fraction = frexp(key->real, &exponent);
        uint32_t sum = (uint32_t)(int64_t)ldexp(fraction, 31) + (uint32_t)exponent;
        *hash = sum > INT32_MAX ? ~sum : sum;
        return true;
    }
    if (key->type != TOKEN_NEGATIVE && (key->type != TOKEN_UINT || key->uint > INT64_MAX))
        return false;
    *hash = key->uint;
    return true;
}

uint64_t collisions_count(struct reader reader, uint32_t pairs) {
    uint64_t chains = 1, collisions = 0;
    while (chains + 1 < pairs)
        chains = 2 * chains + 1;
    uint32_t *lengths = NULL;
    for (uint32_t pair = 0; pair < pairs; pair++) {
        struct reader at_key = reader;
        struct token key;
        uint64_t hash;
        if (reader_next(&at_key, &key) && hash_number(&key, &hash)) {
            if (!lengths && !(lengths = calloc(chains, sizeof *lengths)))
                return 0; /* the table is larger, so allocating that will fail too */
            collisions += lengths[hash % chains]++;
        }
        reader_skip(&reader);
        reader_skip(&reader);
    }
    free(lengths);
    return collisions;
}
