#include "daemon/queue/failure.h"

#include "daemon/disk/disk.h"

/* An error of the disk has one of two codes. Its path may be that of any folder above the state folder. */
const struct fault *failure_shown_to(const struct actor *viewer, const struct fault *failure) {
    static const struct fault no_room = {
        ISO_E_LIMIT, "the daemon has no room to store jobs; an administrator can find the cause in its log"};
    static const struct fault broken = {
        ISO_E_FAILED,
        "the daemon cannot use its stored jobs; an administrator can find the cause in its log"};
    if (!failure || !strchr(failure->text, '/') || actor_may_see_folders(viewer))
        return failure;
    return failure->code == ISO_E_LIMIT ? &no_room : failure->code == ISO_E_FAILED ? &broken : failure;
}

void failure_end_request(struct request *request, const struct fault *failure) {
    request_end_with_fault(request, failure_shown_to(request->owner, failure));
}

int failure_check_disk(const struct actor *viewer, struct fault *fault) {
    struct fault failure;
    int error = disk_check(viewer->broker->disk, &failure);
    if (error)
        *fault = *failure_shown_to(viewer, &failure);
    return error;
}
