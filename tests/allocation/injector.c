/* Makes allocations fail when a test says so. It is linked into a second copy of a program with --wrap, so
 * the product holds no trace of it and a sanitizer's allocator stays underneath. */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The file $ALLOCATION_PLAN, which injection.py shares. */
static struct plan {
    _Atomic uint64_t count;      /* allocations so far, which numbers them from 0 */
    _Atomic uint64_t first, end; /* these fail: first <= number < end */
    _Atomic uint64_t site;       /* who asked for the first of them, as an offset into the program */
} * plan;

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
extern const char __executable_start[];

static bool allocation_fails(const void *caller) {
    if (!plan)
        return false;
    uint64_t number = plan->count++, end = plan->end, first = plan->first;
    if (number < first || number >= end)
        return false;
    if (number == first)
        plan->site = (uintptr_t)caller - (uintptr_t)__executable_start;
    errno = ENOMEM;
    return true;
}

/* local.mk has the same list. */
#define WRAP(name, failure, parameters, ...)                                                           \
    __typeof__(name) __real_##name, __wrap_##name;                                                     \
    __typeof__(failure) __wrap_##name parameters {                                                     \
        return allocation_fails(__builtin_return_address(0)) ? (failure) : __real_##name(__VA_ARGS__); \
    }

typedef int comparison(const void *, const void *);
typedef int entry_filter(const struct dirent *);
typedef int entry_order(const struct dirent **, const struct dirent **);
typedef int entry64_filter(const struct dirent64 *);
typedef int entry64_order(const struct dirent64 **, const struct dirent64 **);

WRAP(malloc, NULL, (size_t size), size)
WRAP(calloc, NULL, (size_t count, size_t size), count, size)
WRAP(realloc, NULL, (void *block, size_t size), block, size)
WRAP(reallocarray, NULL, (void *block, size_t count, size_t size), block, count, size)
WRAP(aligned_alloc, NULL, (size_t alignment, size_t size), alignment, size)
WRAP(strdup, (char *)NULL, (const char *text), text)
WRAP(strndup, (char *)NULL, (const char *text, size_t size), text, size)
WRAP(vasprintf, -1, (char **out, const char *format, va_list arguments), out, format, arguments)
WRAP(tsearch, NULL, (const void *key, void **root, comparison *compare), key, root, compare)
WRAP(fdopendir, (DIR *)NULL, (int descriptor), descriptor)
WRAP(newlocale, (locale_t)0, (int mask, const char *name, locale_t base), mask, name, base)
WRAP(scandir, -1, (const char *path, struct dirent ***out, entry_filter *filter, entry_order *order), path,
     out, filter, order)
WRAP(mmap, MAP_FAILED, (void *at, size_t size, int access, int flags, int descriptor, off_t offset), at, size,
     access, flags, descriptor, offset)
/* Where large files must be asked for, the headers send calls of the last two here. */
WRAP(scandir64, -1, (const char *path, struct dirent64 ***out, entry64_filter *filter, entry64_order *order),
     path, out, filter, order)
WRAP(mmap64, MAP_FAILED, (void *at, size_t size, int access, int flags, int descriptor, off64_t offset), at,
     size, access, flags, descriptor, offset)
WRAP(pthread_create, EAGAIN,
     (pthread_t * out, const pthread_attr_t *attributes, void *(*run)(void *), void *context), out,
     attributes, run, context)
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

__attribute__((constructor)) static void share_plan(void) {
    const char *path = getenv("ALLOCATION_PLAN");
    int descriptor = path ? open(path, O_RDWR) : -1;
    void *memory = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED)
        err(EXIT_FAILURE, "cannot map the file $ALLOCATION_PLAN");
    close(descriptor);
    plan = memory;
}
