/* A tree is an isolate that a client or the supervisor started from a file, its *root*, together with all its
 * descendants. It remembers how to start the root again. Everything here needs the registry. */
#pragma once

#include "daemon/dispatch/provider.h"
#include "daemon/isolate/isolate.h"

/* How the supervisor follows a configured isolate. The descendants of such a root end with it. */
struct supervision {
    struct provider *provider;
    struct restart_stats *stats; /* may be NULL */
    struct isolate *root;        /* NULL before the spawn, and again from just before on_end */
    void (*on_start)(struct supervision *supervision); /* the entry has returned, or first suspended */
    void (*on_stop)(struct supervision *supervision);  /* the root has been told to stop */
    /* `error` is NULL unless the root failed. */
    void (*on_end)(struct supervision *supervision, struct isolate *root, enum end_reason reason,
                   const char *error);
};

struct tree {
    struct isolate *root; /* NULL once it has ended */
    uint64_t root_id;     /* this and `root_name` outlast the root, so that the tree can still be named */
    const char *root_name;
    struct list isolates; /* an isolate leaves when it is destroyed, and the tree is freed with the last */
    struct supervision *supervision;
    struct provider *provider;   /* the supervision's; a successor in a live reload gets it in advance */
    struct reload *reload;       /* the live reload in which the root is the old isolate or the successor */
    struct restart_stats *stats; /* where the root is counted, or NULL */
    struct list stats_link;

    /* The root's runner may read these without the registry. */
    struct message *message; /* for the root's entry */
    /* From the isolate that the root replaces, or NULL; freed once the entry has it. */
    struct message *snapshot;
    char path[]; /* followed by the text of `root_name` */
};

/* NULL unless the actor is in the tree of a configured isolate. */
struct provider *tree_provider(struct actor *actor);

/* During a spawn. tree_create is for a root, and can fail. tree_join is for every isolate, once nothing can
 * fail. */
int tree_create(struct isolate *root, const char *path, struct value entry_message, struct fault *fault);
void tree_join(struct isolate *isolate, struct isolate *parent, struct supervision *supervision,
               struct reload *reload);
void tree_leave(struct isolate *isolate);

/* These tell the supervision and any reload that the root has started, been told to stop, or ended. */
void tree_on_root_start(struct isolate *root);
void tree_on_root_stop(struct isolate *root);
void tree_on_root_end(struct isolate *root, enum end_reason reason, const char *error);

/* These put isolates on the kill queue: all of a tree, even if its root has ended; or an isolate and all that
 * descend from it, even through isolates that have ended. */
void tree_queue_kill(struct tree *tree);
void tree_queue_kill_with_descendants(struct isolate *isolate);

/* The successor takes over the old root's descendants, links and supervision. */
void tree_replace_root(struct isolate *old, struct isolate *successor);

/* For the root's runner. This one does not need the registry. */
void tree_drop_snapshot(struct isolate *root);
