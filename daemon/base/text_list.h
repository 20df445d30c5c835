/* An array that owns the C strings in it. A zeroed list is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct text_list {
    char **items;
    size_t count;
};

/* Fills the empty list `to`. Returns false if out of memory, and `to` then holds some of the items. */
bool text_list_copy(struct text_list *to, const struct text_list *from);
bool text_list_equals(const struct text_list *a, const struct text_list *b);
void text_list_deinit(struct text_list *list);
