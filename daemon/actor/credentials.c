#include "daemon/actor/credentials.h"

#include <stdlib.h>

struct credentials *credentials_new(uid_t uid, gid_t gid, size_t group_count) {
    struct credentials *credentials = malloc(sizeof *credentials + group_count * sizeof(gid_t));
    if (credentials)
        *credentials =
            (struct credentials){.references = 1, .uid = uid, .gid = gid, .group_count = group_count};
    return credentials;
}

struct credentials *credentials_retain(struct credentials *credentials) {
    if (credentials)
        relaxed_add(&credentials->references, 1);
    return credentials;
}

void credentials_release(struct credentials *credentials) {
    if (credentials && reference_drop(&credentials->references))
        free(credentials);
}
