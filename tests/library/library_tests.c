#include "tests/library/library_tests.h"

#include "tests/unit/runner.h"

#include <ftw.h>

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

int main(void) {
    /* A test that fails does not live to clean up, so all their folders are inside one. */
    char root[] = "/tmp/isoport-XXXXXX";
    if (!getenv("ISOPORTD") || !mkdtemp(root)) {
        fputs("these tests need $ISOPORTD, the daemon's absolute path, and a folder in /tmp\n", stderr);
        return EXIT_FAILURE;
    }
    rig_root = root;

    TCase *cases[] = {
        ring_tests(),    value_tests(),      connecting_tests(), frame_tests(),       port_tests(),
        post_tests(),    call_tests(),       request_tests(),    polling_tests(),     process_tests(),
        isolate_tests(), flow_tests(),       group_tests(),      topic_tests(),       reconnecting_tests(),
        report_tests(),  queue_tests(),      flow_scale_tests(), queue_scale_tests(), topic_scale_tests(),
        fan_out_tests(), descriptor_tests(), service_tests(),    stream_tests(),      NULL};
    for (size_t index = 0; cases[index]; index++)
        tcase_add_checked_fixture(cases[index], rig_set_up, rig_tear_down);
    int status = run_suite("library", cases);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    rig_root = NULL;
    return status;
}
