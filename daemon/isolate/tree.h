/* A tree is an isolate that a client or the supervisor started from a file, its *root*, together with all
 * its descendants. It remembers how to start the root again. Everything here needs the registry. */
#pragma once

#include "daemon/dispatch/provider.h"
#include "daemon/isolate/isolate.h"

/* The supervisor's side of a configured isolate. Its descendants end with it. */
struct supervision {
    struct provider *provider;
    struct restart_stats *stats;                       /* may be NULL */
    struct isolate *root;                              /* NULL from the call of on_end */
    void (*on_start)(struct supervision *supervision); /* the entry has returned, or first suspended */
    void (*on_stop)(struct supervision *supervision);  /* it has been told to stop */
    /* `error` is NULL unless it failed. */
    void (*on_end)(struct supervision *supervision, struct isolate *root, enum end_reason reason,
                   const char *error);
};

struct tree {
    struct isolate *root; /* NULL once it has ended */
    struct list members;  /* until each is retired; the tree is freed with the last */
    struct supervision *supervision;
    struct provider *provider; /* as the supervision's; a successor has it before it has the supervision */
    struct reload *reload;     /* that replaces the root, or brings it */

    struct restart_stats *stats; /* where the root is counted, or NULL */
    struct list stats_link;

    /* These never change. The root's runner may read them without the registry. */
    struct message *message;
    struct message *snapshot; /* from the root's predecessor, or NULL; dropped once the entry has it */
    char path[];
};

/* NULL unless the actor is of a configured isolate's tree. */
struct provider *tree_provider(struct actor *actor);

/* For the rest of core. */
int tree_found(struct isolate *root, const struct spawn *spawn, struct fault *fault);
void tree_enlist(struct isolate *isolate, struct isolate *parent, const struct spawn *spawn);
void tree_note_start(struct isolate *root);
void tree_note_stop(struct isolate *root);
void tree_note_end(struct isolate *root, enum end_reason reason, const char *error);
void tree_queue_kill(struct tree *tree);

/* The successor becomes the root of all, and the old root only a member. */
void tree_succeed(struct isolate *old, struct isolate *successor);

void tree_drop_snapshot(struct isolate *root); /* its runner, without the registry */
void tree_leave(struct isolate *isolate);
