/* The method `backup`, which gives a copy of the database piece by piece. The client writes the file, so that
 * the file is the client's own, and can be in a folder that the daemon's sandbox hides. */
#include "daemon/delivery/request.h"
#include "daemon/disk/disk.h"
#include "daemon/disk/snapshot.h"
#include "daemon/saving/saver.h"
#include "daemon/service/methods/methods.h"

#include <stdlib.h>
#include <sys/param.h>

enum { SMALLEST_PIECE = 256, LARGEST_PIECE = 1 << 20 };

struct piece_task {
    struct disk_task task;
    struct save save;        /* of the retained values, before the first piece */
    struct request *request; /* retained */
    uint64_t offset;
    size_t size;
    uint8_t bytes[];
};

static bool is_connected(struct broker *broker, uint64_t client) {
    registry_scope(broker);
    return table_find(&broker->clients, hash_id(client));
}

static int begin(struct actor *caller, struct database *database, struct fault *fault) {
    uint64_t reader = snapshot_reader(database);
    if (reader && reader != caller->identity.id && is_connected(caller->broker, reader))
        return fault_set(fault, ISO_E_EXISTS, "another backup is in progress; try again when it has ended");
    return snapshot_take(database, caller->identity.id, fault);
}

static int send_piece(struct piece_task *piece, struct database *database, struct fault *fault) {
    struct actor *caller = piece->request->owner;
    int error = piece->offset ? 0 : begin(caller, database, fault);
    if (error)
        return error;
    uint64_t total = snapshot_size(database), offset = MIN(piece->offset, total);
    size_t size = (size_t)MIN(piece->size, total - offset);
    if ((error = snapshot_read(database, caller->identity.id, offset, piece->bytes, size, fault)))
        return error;
    scoped_buffer out = {0};
    write_map(&out, 2);
    write_text(&out, "next");
    if (offset + size < total)
        write_uint(&out, offset + size);
    else
        write_nil(&out);
    write_text(&out, "bytes");
    write_bin(&out, piece->bytes, size);
    if (out.failed)
        return fault_no_memory(fault);
    request_end_with_copy(piece->request, value_of_buffer(&out));
    return 0;
}

static void finish_piece(struct disk_task *task, struct database *database, const struct fault *failure) {
    struct piece_task *piece = container_of(task, struct piece_task, task);
    struct fault fault;
    if (!failure && send_piece(piece, database, &fault))
        failure = &fault;
    if (failure)
        request_end_with_fault(piece->request, failure);
    request_release(piece->request);
    free(piece);
}

/* This goes on even if the save has failed, since a copy of the jobs is then needed most. */
static void submit_after_save(struct save *save) {
    struct piece_task *piece = container_of(save, struct piece_task, save);
    disk_submit(piece->request->owner->broker->disk, &piece->task);
}

static int backup(struct invocation *invocation) {
    struct broker *broker = invocation->caller->broker;
    uint64_t message_size = broker->limits.message_size, mailbox_size = broker->limits.mailbox_size;
    size_t size = (size_t)MAX(SMALLEST_PIECE, MIN(LARGEST_PIECE, MIN(message_size, mailbox_size) / 2));
    int error = disk_start(broker->disk, invocation->fault);
    if (error)
        return error;
    struct piece_task *piece = malloc(sizeof *piece + size);
    if (!piece)
        return fault_no_memory(invocation->fault);
    if ((error = request_begin_work(invocation->caller, NEVER, &invocation->pending, invocation->fault))) {
        free(piece);
        return error;
    }
    *piece = (struct piece_task){.task.finish = finish_piece,
                                 .save.on_end = submit_after_save,
                                 .request = request_retain(invocation->pending),
                                 .offset = invocation->params.cursor.uint,
                                 .size = size};
    if (piece->offset || !saver_save(invocation->service->saver, &piece->save))
        disk_submit(broker->disk, &piece->task);
    return 0;
}

const struct method backup_methods[] = {
    {{"backup", 0, PARAM(cursor)}, backup, NEED_ADMIN},
    {.invoke = NULL},
};
