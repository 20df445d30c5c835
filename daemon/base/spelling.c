#include "daemon/base/spelling.h"

#include <ctype.h>
#include <sys/param.h>

enum { COMPARED_SIZE = 48 };

size_t edit_distance(const char *given, size_t given_size, const char *known, size_t known_size) {
    size_t size = MIN(known_size, COMPARED_SIZE), row[COMPARED_SIZE + 1];
    for (size_t column = 0; column <= size; column++)
        row[column] = column;
    for (size_t at = 0; at < MIN(given_size, COMPARED_SIZE); at++) {
        size_t diagonal = row[0]++;
        for (size_t column = 1; column <= size; column++) {
            size_t changed =
                diagonal + (tolower((unsigned char)given[at]) != tolower((unsigned char)known[column - 1]));
            diagonal = row[column];
            row[column] = MIN(changed, MIN(diagonal, row[column - 1]) + 1);
        }
    }
    return row[size];
}
