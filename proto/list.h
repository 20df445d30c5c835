/* An intrusive, circular, doubly linked list. Unlike sys/queue.h, an item leaves its list without knowing
 * which list that is, so an item can move between lists freely. An unlinked item points to itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct list {
    struct list *next, *previous;
};

#define container_of(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Declares an empty list. */
#define DEFINE_LIST(name) struct list name = {&(name), &(name)}

/* The struct that holds `link` at `offset`, or NULL if `link` is the list's head. */
static inline void *list_item_at(const struct list *head, struct list *link, size_t offset) {
    return link == head ? NULL : (char *)link - offset;
}

/* The first or last item of a list of `type`, which is linked through `field`. NULL if the list is empty. */
#define list_first(head, type, field) ((type *)list_item_at(head, (head)->next, offsetof(type, field)))
#define list_last(head, type, field) ((type *)list_item_at(head, (head)->previous, offsetof(type, field)))

/* These declare `item` as a pointer to each `type` in turn. The body may remove `item`, but no other item. */
// NOLINTBEGIN(bugprone-macro-parentheses): they declare variables
#define list_walk(item, head, type, field, step)                                                     \
    for (type *item = list_item_at(head, (head)->step, offsetof(type, field)), *item##_after = NULL; \
         item && (item##_after = list_item_at(head, item->field.step, offsetof(type, field)), true); \
         item = item##_after)
#define list_for_each(item, head, type, field) list_walk(item, head, type, field, next)
#define list_for_each_reverse(item, head, type, field) list_walk(item, head, type, field, previous)
// NOLINTEND(bugprone-macro-parentheses)

static inline void list_init(struct list *list) {
    list->next = list->previous = list;
}

static inline bool list_is_empty(const struct list *list) {
    return list->next == list;
}

static inline size_t list_length(const struct list *list) {
    size_t length = 0;
    for (const struct list *item = list->next; item != list; item = item->next)
        length++;
    return length;
}

static inline void list_append(struct list *head, struct list *item) {
    item->next = head;
    item->previous = head->previous;
    head->previous->next = item;
    head->previous = item;
}

static inline void list_prepend(struct list *head, struct list *item) {
    list_append(head->next, item);
}

static inline void list_remove(struct list *item) {
    item->previous->next = item->next;
    item->next->previous = item->previous;
    list_init(item);
}

static inline void list_move(struct list *head, struct list *item) {
    list_remove(item);
    list_append(head, item);
}

/* Moves all the items of `from` to the end of `head`, in constant time. */
static inline void list_move_all(struct list *head, struct list *from) {
    if (list_is_empty(from))
        return;
    from->next->previous = head->previous;
    head->previous->next = from->next;
    from->previous->next = head;
    head->previous = from->previous;
    list_init(from);
}

/* Removes and returns the first item, or NULL. */
static inline struct list *list_pop(struct list *head) {
    struct list *item = head->next;
    if (item == head)
        return NULL;
    head->next = item->next;
    item->next->previous = head;
    list_init(item);
    return item;
}

/* A headless list is a pointer to its oldest item, or NULL. It takes half the space of a head. */
static inline void headless_list_append(struct list **oldest, struct list *item) {
    if (*oldest)
        list_append(*oldest, item);
    else
        *oldest = item;
}

static inline void headless_list_remove(struct list **oldest, struct list *item) {
    if (*oldest == item)
        *oldest = list_is_empty(item) ? NULL : item->next;
    list_remove(item);
}
