#include "daemon/host/descriptor_reserve.h"

#include "daemon/base/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

static struct {
    struct lock lock;
    int original; /* the spares are copies of this descriptor; -1 while the reserve is closed */
    int spares[DESCRIPTOR_RESERVE_SIZE];
    size_t count;
} reserve = {.lock = LOCK_INITIALIZER(LOCK_LEAF), .original = -1};

static size_t missing(void) {
    assert(lock_is_held(&reserve.lock));
    return reserve.original < 0 ? 0 : DESCRIPTOR_RESERVE_SIZE - reserve.count;
}

static void refill(void) {
    for (int spare; missing() && (spare = fcntl(reserve.original, F_DUPFD_CLOEXEC, 0)) >= 0;)
        reserve.spares[reserve.count++] = spare;
}

void descriptor_reserve_open(void) {
    lock_scope(&reserve.lock);
    reserve.original = eventfd(0, EFD_CLOEXEC);
    refill();
}

void descriptor_reserve_close(void) {
    lock_scope(&reserve.lock);
    while (reserve.count)
        close(reserve.spares[--reserve.count]);
    if (reserve.original >= 0)
        close(reserve.original);
    reserve.original = -1;
}

size_t descriptor_reserve_refill(void) {
    lock_scope(&reserve.lock);
    refill();
    return missing();
}

int descriptor_reserve_use(int (*make)(int argument), int argument) {
    lock_acquire(&reserve.lock);
    if (reserve.count)
        close(reserve.spares[--reserve.count]);
    int descriptor = make(argument), cause = errno;
    if (descriptor < 0)
        refill();
    lock_release(&reserve.lock);
    errno = cause;
    return descriptor;
}

void descriptor_reserve_give(int descriptor) {
    lock_acquire(&reserve.lock);
    bool is_kept = missing() && dup3(reserve.original, descriptor, O_CLOEXEC) >= 0;
    if (is_kept)
        reserve.spares[reserve.count++] = descriptor;
    lock_release(&reserve.lock);
    if (!is_kept)
        close(descriptor);
}

struct lock *descriptor_reserve_lock(void) {
    return &reserve.lock;
}
