/* --wrap does not reach into shared libraries, so these are handed the program's own malloc. */
#include <cJSON.h>
#include <event2/event.h>
#include <stdlib.h>

__attribute__((constructor)) static void hook_libraries(void) {
    event_set_mem_functions(malloc, realloc, free);
    cJSON_InitHooks(&(cJSON_Hooks){malloc, free});
}
