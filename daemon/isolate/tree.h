/* A family is an isolate that a client or the supervisor started from a file, its *head*, together with all
 * its descendants. It remembers how to start the head again. Everything here needs the registry. */
#pragma once

#include "daemon/isolate/isolate.h"

/* The supervisor's side of a configured isolate. Its descendants end with it. */
struct keeper {
    struct provider *provider;
    struct isolate *head;                    /* NULL from the call of on_end */
    void (*on_start)(struct keeper *keeper); /* the entry has returned, or first suspended */
    void (*on_stop)(struct keeper *keeper);  /* it has been told to stop */
    /* `error` is NULL unless it failed. */
    void (*on_end)(struct keeper *keeper, struct isolate *head, enum end_reason reason, const char *error);
};

struct family {
    struct isolate *head; /* NULL once it has ended */
    struct list members;  /* until each is retired; the family is freed with the last */
    struct keeper *keeper;
    struct provider *provider; /* as the keeper's; a successor has it before it has the keeper */
    struct reload *reload;     /* that replaces the head, or brings it */

    /* These never change. The head's runner may read them without the registry. */
    struct message *message;
    struct message *snapshot; /* from the head's predecessor, or NULL; dropped once the entry has it */
    char path[];
};

/* NULL unless the handler is of a configured isolate's family. */
struct provider *family_provider(struct handler *handler);

/* For the rest of core. */
int family_found(struct isolate *head, const struct spawn *spawn, struct fault *fault);
void family_enlist(struct isolate *isolate, struct isolate *parent, const struct spawn *spawn);
void family_note_start(struct isolate *head);
void family_note_stop(struct isolate *head);
void family_note_end(struct isolate *head, enum end_reason reason, const char *error);
void family_doom(struct family *family);

/* The successor becomes the head of all, and the old head only a member. */
void family_succeed(struct isolate *old, struct isolate *successor);

void family_drop_snapshot(struct isolate *head); /* its runner, without the registry */
void family_leave(struct isolate *isolate);
