#include "daemon/topic/skip_list.h"

#include "daemon/base/random.h"

#include <string.h>
#include <sys/param.h>

void skip_list_init(struct skip_list *list) {
    *list = (struct skip_list){.random_state = random_bits()};
}

/* A quarter of the nodes of each level are in the next one too. The high bits of this generator are good. */
uint8_t skip_list_choose_height(struct skip_list *list) {
    list->random_state = list->random_state * UINT64_C(6364136223846793005) + 1;
    return (uint8_t)MIN(1 + __builtin_clzll(list->random_state | 1) / 2, SKIP_LIST_LEVELS);
}

int skip_node_compare(const struct skip_node *node, const char *name, size_t size) {
    int order = memcmp(node->name, name, MIN(node->name_size, size));
    return order ? order : (int)node->name_size - (int)size;
}

/* Finds, at each level, the link to the first node whose name does not come before this one. */
static void find_links(struct skip_list *list, const char *name, size_t size,
                       struct skip_node **found[static SKIP_LIST_LEVELS]) {
    struct skip_node **links = list->first;
    for (unsigned level = SKIP_LIST_LEVELS; level--;) {
        while (links[level] && skip_node_compare(links[level], name, size) < 0)
            links = skip_node_links(links[level]);
        found[level] = &links[level];
    }
}

void skip_list_add(struct skip_list *list, struct skip_node *node) {
    struct skip_node **found[SKIP_LIST_LEVELS];
    find_links(list, node->name, node->name_size, found);
    for (unsigned level = 0; level < node->height; level++) {
        skip_node_links(node)[level] = *found[level];
        *found[level] = node;
    }
}

void skip_list_remove(struct skip_list *list, struct skip_node *node) {
    struct skip_node **found[SKIP_LIST_LEVELS];
    find_links(list, node->name, node->name_size, found);
    for (unsigned level = 0; level < node->height; level++)
        *found[level] = skip_node_links(node)[level];
}

struct skip_node *skip_list_seek(struct skip_list *list, const char *name, size_t size) {
    struct skip_node **found[SKIP_LIST_LEVELS];
    find_links(list, name, size, found);
    return *found[0];
}
