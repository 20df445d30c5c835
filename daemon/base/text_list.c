#include "daemon/base/text_list.h"

#include <stdlib.h>
#include <string.h>

bool text_list_copy(struct text_list *to, const struct text_list *from) {
    if (from->count && !(to->items = calloc(from->count, sizeof *to->items)))
        return false;
    while (to->count < from->count && (to->items[to->count] = strdup(from->items[to->count])))
        to->count++;
    return to->count == from->count;
}

bool text_list_equals(const struct text_list *a, const struct text_list *b) {
    bool is_equal = a->count == b->count;
    for (size_t index = 0; is_equal && index < a->count; index++)
        is_equal = strcmp(a->items[index], b->items[index]) == 0;
    return is_equal;
}

void text_list_deinit(struct text_list *list) {
    for (size_t index = 0; index < list->count; index++)
        free(list->items[index]);
    free(list->items);
}
