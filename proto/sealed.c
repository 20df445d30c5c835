#include "proto/sealed.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { NEEDED_SEALS = F_SEAL_WRITE | F_SEAL_SHRINK };

static int create(void) {
    return memfd_create("isoport-sealed", MFD_CLOEXEC | MFD_ALLOW_SEALING);
}

/* If the memfd is not filled, errno says why. */
static int seal_or_close(int memfd, bool is_filled, size_t size, struct fault *fault) {
    if (is_filled && fcntl(memfd, F_ADD_SEALS, NEEDED_SEALS | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return memfd;
    fault_format(fault, ISO_E_LIMIT, "cannot make a sealed memfd of %zu bytes: %m", size);
    if (memfd >= 0)
        close(memfd);
    return ISO_E_LIMIT;
}

static bool fill_in_place(int memfd, size_t size, void (*fill)(void *, size_t, void *), void *context) {
    if (ftruncate(memfd, (off_t)size))
        return false;
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (bytes == MAP_FAILED)
        return false;
    madvise(bytes, size, MADV_DONTFORK); /* a writable mapping in a child would prevent the seal */
    fill(bytes, size, context);
    munmap(bytes, size);
    return true;
}

int sealed_make_with(size_t size, void (*fill)(void *bytes, size_t size, void *context), void *context,
                     struct fault *fault) {
    if (!fill)
        return fault_set(fault, ISO_E_INVALID, "the function that fills a sealed memfd is NULL");
    int memfd = create();
    return seal_or_close(memfd, memfd >= 0 && (!size || fill_in_place(memfd, size, fill, context)), size,
                         fault);
}

/* It leaves the file's offset at 0, for a receiver that reads. */
static bool write_all(int memfd, const char *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(memfd, bytes + done, size - done, (off_t)done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

int sealed_make(const void *bytes, size_t size, struct fault *fault) {
    if (!bytes && size)
        return fault_set(fault, ISO_E_INVALID, "the bytes for a sealed memfd are NULL");
    int memfd = create();
    return seal_or_close(memfd, memfd >= 0 && write_all(memfd, bytes, size), size, fault);
}

int sealed_map(int descriptor, const void **bytes, size_t *size, struct fault *fault) {
    *bytes = NULL;
    *size = 0;
    struct statfs system;
    struct stat file;
    int seals = fcntl(descriptor, F_GET_SEALS);
    /* A memfd of huge pages raises SIGBUS when there is no page left for a hole. */
    if (seals < 0 || fstatfs(descriptor, &system) || system.f_type != TMPFS_MAGIC || fstat(descriptor, &file))
        return fault_set(fault, ISO_E_INVALID, "descriptor %d is not a memfd of ordinary pages", descriptor);
    if ((seals & NEEDED_SEALS) != NEEDED_SEALS)
        return fault_set(fault, ISO_E_INVALID,
                         "descriptor %d is not sealed against writing and shrinking, so its sender could "
                         "still change it",
                         descriptor);
    if ((uintmax_t)file.st_size > PTRDIFF_MAX)
        return fault_set(fault, ISO_E_LIMIT, "descriptor %d is too large to map", descriptor);
    /* Before Linux 6.7, a shared mapping of a memfd with F_SEAL_WRITE fails even for reading. */
    const void *mapped =
        file.st_size ? mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (mapped == MAP_FAILED)
        return fault_set(fault, ISO_E_LIMIT, "cannot map descriptor %d: %m", descriptor);
    *bytes = mapped;
    *size = (size_t)file.st_size;
    return 0;
}

void sealed_unmap(const void *bytes, size_t size) {
    if (size)
        munmap((void *)bytes, size);
}
