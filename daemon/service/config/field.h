/* Takes typed values out of the configuration's files, and words what is wrong with them.
 *
 * The first error stands, and from then on every node seems absent. Reading an absent node leaves the result
 * alone, so a caller sets its defaults, reads freely, and checks once, at the end. */
#pragma once

#include "daemon/service/config/config.h"
#include "daemon/service/config/file.h"

/* The work on one configuration. */
struct config_loader {
    struct config *config; /* owns whatever is read */
    const char *main_path; /* of the first file */
    const char *path;      /* of the present file; the configuration owns it */
    void *claims;          /* a search tree of what may be given only once */
    enum config_occasion occasion;
    struct fault *fault;
    int error;
};

void config_loader_deinit(struct config_loader *loader);

/* Zeroed, and freed with the configuration. NULL after an error. */
void *config_allocate(struct config_loader *loader, size_t size);
char *config_copy(struct config_loader *loader, const char *text);

struct node {
    struct config_loader *loader;
    const struct node *parent;
    const cJSON *value; /* NULL if absent */
    const struct json_span *span;
    size_t index; /* in its parent */
};

static inline bool node_is_given(const struct node *node) {
    return node->value && !node->loader->error;
}

/* The first element, where `type` is cJSON_Array or cJSON_Object and the node must be one. */
struct node node_first(const struct node *node, int type);
void node_advance(struct node *node);

/* Says where the node is, and then the cause. The second points at its key. */
void node_fail(const struct node *node, const char *format, ...) __attribute__((format(printf, 2, 3)));
void node_fail_key(const struct node *node, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds a warning to the configuration, which says where the node is and then the cause. */
void node_warn(const struct node *node, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Fails if the `kind` of thing called `name` was given before, in any file. */
void node_claim(const struct node *node, const char *kind, const char *name);

/* Sorts an object's members into `members`, in the order of `keys`, which ends with NULL. */
void node_read_members(const struct node *node, const char *const *keys, struct node *members);

/* The text lasts as long as its file. NULL if absent. */
const char *node_text(const struct node *node);

/* The index among `choices`, which ends with NULL. */
unsigned node_choice(const struct node *node, const char *const *choices, unsigned fallback);

void node_read_flag(const struct node *node, bool *flag);

/* Text with a unit, or a number in the smallest unit. */
void node_read_quantity(const struct node *node, const struct quantity *quantity, uint64_t *value);

/* Each gives text that the configuration owns, or NULL. A path comes out absolute. */
char *node_copy_text(const struct node *node);
char *node_copy_path(const struct node *node);

/* Appends to `list`. */
void node_read_list(const struct node *node, char *(*copy)(const struct node *), struct text_list *list);
