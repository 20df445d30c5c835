/* --wrap does not reach into shared libraries, so these are handed the program's own malloc. */
#include <cJSON.h>
#include <event2/event.h>
#include <malloc.h>
#include <sqlite3.h>
#include <stdlib.h>

static void *allocate(int size) {
    return malloc((size_t)size);
}

static void *reallocate(void *block, int size) {
    return realloc(block, (size_t)size);
}

static int size_of(void *block) {
    return (int)malloc_usable_size(block);
}

static int round_up(int size) {
    return (size + 7) & ~7;
}

static void hook_sqlite(void) {
    sqlite3_mem_methods methods;
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &methods);
    methods.xMalloc = allocate;
    methods.xRealloc = reallocate;
    methods.xFree = free;
    methods.xSize = size_of;
    methods.xRoundup = round_up;
    if (sqlite3_config(SQLITE_CONFIG_MALLOC, &methods) != SQLITE_OK)
        abort();
}

__attribute__((constructor)) static void hook_libraries(void) {
    event_set_mem_functions(malloc, realloc, free);
    cJSON_InitHooks(&(cJSON_Hooks){malloc, free});
    hook_sqlite();
}
