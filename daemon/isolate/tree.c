#include "daemon/isolate/tree.h"

#include "daemon/isolate/reload.h"

#include <stdlib.h>

struct provider *family_provider(struct handler *handler) {
    struct family *family = handler->type->is_isolate ? isolate_of(handler)->family : NULL;
    return family ? family->provider : NULL;
}

static size_t family_cost(const struct family *family) {
    return sizeof *family + strlen(family->path) + 1 + message_cost(family->message);
}

static void add(struct family *family, struct isolate *isolate) {
    isolate->family = family;
    list_move(&family->members, &isolate->family_link);
}

int family_found(struct isolate *head, const struct spawn *spawn, struct fault *fault) {
    size_t path_size = strlen(spawn->path) + 1;
    struct family *family = malloc(sizeof *family + path_size);
    struct message *message = message_new(spawn->message, NULL, 0);
    if (!family || !message) {
        free(family);
        message_free(message);
        return fault_no_memory(fault);
    }
    *family = (struct family){.head = head, .message = message};
    memcpy(family->path, spawn->path, path_size);
    list_init(&family->members);
    account_charge(head->handler.account, family_cost(family));
    add(family, head);
    head->is_head = true;
    return 0;
}

void family_enlist(struct isolate *isolate, struct isolate *parent, const struct spawn *spawn) {
    struct family *family = isolate->family;
    if (spawn->keeper) {
        family->keeper = spawn->keeper;
        family->provider = spawn->keeper->provider;
        spawn->keeper->head = isolate;
    } else if (spawn->reload) {
        reload_welcome(spawn->reload, isolate);
    } else if (!isolate->is_head && parent && parent->family) {
        add(parent->family, isolate);
    }
}

void family_note_start(struct isolate *head) {
    struct keeper *keeper = head->family->keeper;
    if (keeper && keeper->head == head)
        keeper->on_start(keeper);
}

void family_note_stop(struct isolate *head) {
    struct family *family = head->family;
    if (family->reload)
        reload_abort(family->reload, ISO_E_CLOSED, "it was told to stop");
    if (family->keeper)
        family->keeper->on_stop(family->keeper);
}

void family_doom(struct family *family) {
    family->provider = NULL;
    list_each (link, &family->members)
        isolate_doom(container_of(link, struct isolate, family_link));
}

/* Those who are stopping too, as all are when the daemon does, get to finish. */
static void end_descendants(struct family *family, enum end_reason reason) {
    list_each (link, &family->members) {
        struct isolate *member = container_of(link, struct isolate, family_link);
        if (reason != END_STOPPED || !relaxed_load(&member->stop_is_ordered))
            isolate_doom(member);
    }
}

void family_note_end(struct isolate *head, enum end_reason reason, const char *error) {
    struct family *family = head->family;
    family->head = NULL;
    if (family->reload)
        reload_note_end(family->reload, head, reason, error);
    struct keeper *keeper = family->keeper;
    if (!keeper)
        return;
    family->keeper = NULL;
    family->provider = NULL;
    end_descendants(family, reason);
    keeper->head = NULL;
    keeper->on_end(keeper, head, reason, error);
}

/* The old head keeps a family of its own, since its runner may still read it. */
void family_succeed(struct isolate *old, struct isolate *successor) {
    struct family *from = old->family, *to = successor->family;
    list_each (link, &from->members) {
        struct isolate *member = container_of(link, struct isolate, family_link);
        if (member != old)
            add(to, member);
    }
    list_each (link, &old->handler.linked_children)
        list_move(&successor->handler.linked_children, link);
    if (!list_is_empty(&old->parent_link))
        list_append(&old->parent_link, &successor->parent_link);
    if ((to->keeper = from->keeper))
        to->keeper->head = successor;
    from->keeper = NULL;
    from->provider = NULL;
}

void family_drop_snapshot(struct isolate *head) {
    struct message *snapshot = head->family->snapshot;
    if (!snapshot)
        return;
    account_refund(head->handler.account, message_cost(snapshot));
    message_free(snapshot);
    head->family->snapshot = NULL;
}

void family_leave(struct isolate *isolate) {
    struct family *family = isolate->family;
    if (isolate->is_head)
        family_drop_snapshot(isolate);
    list_remove(&isolate->family_link);
    isolate->family = NULL;
    if (!family || !list_is_empty(&family->members))
        return;
    account_refund(isolate->handler.account, family_cost(family));
    message_free(family->message);
    free(family);
}
