#include "daemon/isolate/tree.h"

#include "daemon/isolate/end.h"
#include "daemon/isolate/kill_queue.h"
#include "daemon/isolate/reload.h"
#include "daemon/isolate/restart_stats.h"

#include <stdio.h>
#include <stdlib.h>

struct provider *tree_provider(struct actor *actor) {
    struct tree *tree = actor_is_isolate(actor) ? isolate_of(actor)->tree : NULL;
    return tree ? tree->provider : NULL;
}

static size_t tree_cost(const struct tree *tree) {
    return sizeof *tree + sizeof(struct holder) + strlen(tree->path) + 1 + strlen(tree->root_name) + 1 +
           message_own_cost(tree->message);
}

static void add(struct tree *tree, struct isolate *isolate) {
    isolate->tree = tree;
    list_move(&tree->isolates, &isolate->tree_link);
}

/* The root fails, so that a supervisor and whoever runs it in the foreground learn why. */
static void evict(void *owner, const char *why) {
    struct tree *tree = owner;
    char text[160];
    snprintf(text, sizeof text, "%s: its tree was ended, because %s", error_name(ISO_E_LIMIT), why);
    if (tree->root)
        isolate_fail_locked(tree->root, text);
    tree_queue_kill(tree);
}

static void own_account(struct tree *tree) {
    struct actor *root = &tree->root->actor;
    holder_set_title(root->account, "the tree of ", actor_title(root).text);
    holder_set_owner(root->account, tree, evict);
}

int tree_create(struct isolate *root, const char *path, struct value entry_message, struct fault *fault) {
    size_t path_size = strlen(path) + 1, name_size = strlen(root->actor.name) + 1;
    struct tree *tree = malloc(sizeof *tree + path_size + name_size);
    struct message *message = message_new(entry_message, NULL, 0);
    if (!tree || !message) {
        free(tree);
        message_free(message);
        return fault_no_memory(fault);
    }
    *tree = (struct tree){.root = root, .root_id = root->actor.identity.id, .message = message};
    memcpy(tree->path, path, path_size);
    tree->root_name = memcpy(tree->path + path_size, root->actor.name, name_size);
    list_init(&tree->isolates);
    account_charge(root->actor.account, tree_cost(tree));
    add(tree, root);
    root->is_root = true;
    return 0;
}

void tree_join(struct isolate *isolate, struct isolate *parent, struct supervision *supervision,
               struct reload *reload) {
    struct tree *tree = isolate->tree;
    if (isolate->is_root && !reload)
        own_account(tree);
    if (supervision) {
        tree->supervision = supervision;
        tree->provider = supervision->provider;
        supervision->root = isolate;
        restart_stats_attach(tree, supervision->stats);
    } else if (reload) {
        reload_set_successor(reload, isolate);
        restart_stats_attach(tree, tree->provider ? reload->old->tree->stats : NULL);
    } else if (!isolate->is_root && parent && parent->tree) {
        add(parent->tree, isolate);
        list_append(&parent->children, &isolate->sibling_link);
    }
}

void tree_on_root_start(struct isolate *root) {
    struct supervision *supervision = root->tree->supervision;
    holder_set_new(root->actor.account, false);
    if (supervision && supervision->root == root)
        supervision->on_start(supervision);
}

void tree_on_root_stop(struct isolate *root) {
    struct tree *tree = root->tree;
    if (tree->reload)
        reload_abort(tree->reload, ISO_E_CLOSED, "it was told to stop");
    if (tree->supervision)
        tree->supervision->on_stop(tree->supervision);
}

void tree_queue_kill(struct tree *tree) {
    tree->provider = NULL;
    list_for_each (member, &tree->isolates, struct isolate, tree_link)
        isolate_queue_kill(member);
}

/* Each descendant's children join the end of the list that is being walked, so no depth needs recursion. */
void tree_queue_kill_with_descendants(struct isolate *isolate) {
    isolate_queue_kill(isolate);
    for (struct list *link = isolate->children.next; link != &isolate->children; link = link->next) {
        struct isolate *descendant = container_of(link, struct isolate, sibling_link);
        list_move_all(&isolate->children, &descendant->children);
        isolate_queue_kill(descendant);
    }
}

/* If the root was stopped, unlinked descendants that are stopping too may finish. */
static void end_descendants(struct tree *tree, enum end_reason reason) {
    list_for_each (member, &tree->isolates, struct isolate, tree_link)
        if (reason != END_STOPPED || !relaxed_load(&member->is_stopping))
            isolate_queue_kill(member);
}

void tree_on_root_end(struct isolate *root, enum end_reason reason, const char *error) {
    struct tree *tree = root->tree;
    restart_stats_detach(tree);
    tree->root = NULL;
    if (tree->reload)
        reload_on_end(tree->reload, root, reason, error);
    struct supervision *supervision = tree->supervision;
    if (!supervision)
        return;
    tree->supervision = NULL;
    tree->provider = NULL;
    if (!isolate_end_spares_descendants(root, reason))
        end_descendants(tree, reason);
    supervision->root = NULL;
    supervision->on_end(supervision, root, reason, error);
}

/* The old root keeps a tree of its own, since its runner may still read it. */
void tree_replace_root(struct isolate *old, struct isolate *successor) {
    struct tree *from = old->tree, *to = successor->tree;
    list_for_each (member, &from->isolates, struct isolate, tree_link)
        if (member != old)
            add(to, member);
    list_for_each (child, &old->actor.linked_children, struct isolate, parent_link)
        list_move(&successor->actor.linked_children, &child->parent_link);
    list_move_all(&successor->children, &old->children);
    if (!list_is_empty(&old->parent_link))
        list_append(&old->parent_link, &successor->parent_link);
    if ((to->supervision = from->supervision))
        to->supervision->root = successor;
    own_account(to);
    from->supervision = NULL;
    from->provider = NULL;
}

void tree_drop_snapshot(struct isolate *root) {
    struct message *snapshot = root->tree->snapshot;
    if (!snapshot)
        return;
    account_refund(root->actor.account, message_own_cost(snapshot));
    message_free(snapshot);
    root->tree->snapshot = NULL;
}

void tree_leave(struct isolate *isolate) {
    struct tree *tree = isolate->tree;
    if (isolate->is_root)
        tree_drop_snapshot(isolate);
    /* Its children take its place among its siblings. Without an ancestor they stay linked to each other. */
    list_move_all(&isolate->sibling_link, &isolate->children);
    list_remove(&isolate->sibling_link);
    list_remove(&isolate->tree_link);
    isolate->tree = NULL;
    if (!tree || !list_is_empty(&tree->isolates))
        return;
    holder_clear_owner(isolate->actor.account, tree);
    account_refund(isolate->actor.account, tree_cost(tree));
    message_free(tree->message);
    free(tree);
}
