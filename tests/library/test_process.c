/* The library as a guest in a process: signals, fork, exec and descriptors. */
#include "tests/library/library_tests.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>

static size_t count_descriptors(bool only_kept_by_exec) {
    size_t count = 0;
    for (int descriptor = 0; descriptor < 256; descriptor++) {
        int flags = fcntl(descriptor, F_GETFD);
        count += flags >= 0 && !(only_kept_by_exec && (flags & FD_CLOEXEC));
    }
    return count;
}

START_TEST(sending_to_a_dead_daemon_is_an_error_and_no_signal) {
    signal(SIGPIPE, SIG_DFL);
    iso_client *posting = new_client(), *calling = new_client(), *replying = new_client(),
               *dropping = new_client(), *leaving = new_client();
    iso_ticket ticket = start_call(calling, iso_to(new_port(replying, NULL)), "1", ISO_FOREVER);
    start_call(calling, iso_to(new_port(dropping, NULL)), "2", ISO_FOREVER);
    iso_message *to_answer = next_message(replying), *to_drop;
    assert_ok(dropping, iso_receive(dropping, LONG_WAIT_MS, &to_drop));
    assert_ok(leaving, iso_post(leaving, iso_to(1), NIL, ISO_MORE));
    kill_daemon();

    assert_fails(posting, iso_post(posting, iso_to(1), new_blob(MIB), MIB, 0), ISO_E_DISCONNECTED, "is lost");
    assert_fails(posting, iso_post(posting, iso_to(1), NIL, ISO_MORE), ISO_E_DISCONNECTED, "is lost");
    assert_fails(posting, iso_flush(posting, ISO_FOREVER), ISO_E_DISCONNECTED, "is lost");
    assert_fails(calling, iso_call(calling, iso_to(1), NIL, ISO_FOREVER, NULL), ISO_E_DISCONNECTED,
                 "is lost");
    assert_fails(calling, iso_wait(calling, ticket, NULL), ISO_E_DISCONNECTED, "is lost");
    ck_assert(iso_last_error_delivered(calling));
    assert_fails(replying, iso_reply(replying, to_answer, NIL), ISO_E_DISCONNECTED, "is lost");
    iso_message_free(to_drop);
    drop_client(leaving);
    ck_assert(signal(SIGPIPE, SIG_DFL) == SIG_DFL);
}
END_TEST

static volatile sig_atomic_t signals;

static void count_signal(int number) {
    (void)number;
    signals++;
}

static void post_after_a_while(void *port) {
    iso_client *client = new_client();
    assert_fails(client, iso_receive(client, 10 * SHORT_WAIT_MS, &(iso_message *){NULL}), ISO_E_TIMEOUT, "");
    assert_ok(client, iso_post_json(client, iso_to(*(iso_port *)port), "1", ISO_CONFIRM));
}

START_TEST(a_signal_does_not_end_a_wait) {
    iso_client *client = new_client();
    iso_port port = new_port(client, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    int64_t start = now_ms();
    assert_fails(client, iso_receive(client, SHORT_WAIT_MS, &(iso_message *){NULL}), ISO_E_TIMEOUT,
                 "no message");
    require(now_ms() - start >= SHORT_WAIT_MS);
    pid_t child = start_child(post_after_a_while, &port);
    iso_message *message = next_message(client);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    assert_json(message, "1");
    ck_assert_int_gt(signals, 0);
    assert_child_succeeds(child);
}
END_TEST

struct heritage {
    iso_client *client;
    iso_message *call;
    iso_ticket ticket;
    size_t descriptors_without;
};

static void try_and_free(void *argument) {
    struct heritage *heritage = argument;
    iso_client *client = heritage->client;
    iso_address to = iso_named("parent");
    iso_message *message;
    int statuses[] = {
        iso_post(client, to, NIL, ISO_MORE),
        iso_call(client, to, NIL, ISO_DEFAULT, NULL),
        iso_call_start(client, to, NIL, 0, ISO_DEFAULT, &(iso_ticket){0}),
        iso_wait(client, heritage->ticket, NULL),
        iso_flush(client, ISO_DEFAULT),
        iso_receive(client, 0, &message),
        iso_reply(client, heritage->call, NIL),
        iso_open(client, &(iso_port){0}),
        iso_spawn(client, "script.lua", NULL, NULL),
        iso_poll_descriptor(client),
    };
    for (size_t index = 0; index < COUNT(statuses); index++)
        assert_fails(client, statuses[index], ISO_E_DISCONNECTED, "after a fork");
    require(iso_poll_timeout(client) == 0);
    iso_message_free(heritage->call);
    iso_disconnect(client);
    require(count_descriptors(false) == heritage->descriptors_without);

    client = new_client();
    assert_ok(client, iso_post_json(client, to, "\"from the child\"", ISO_CONFIRM));
}

/* What a sandbox may do with MADV_WIPEONFORK: pass it on, refuse it, or report success and ignore it. */
enum { PASSED_ON = -1, IGNORED = 0 };
static const int wipe_answers[] = {PASSED_ON, EINVAL, EPERM, IGNORED};

/* Has a seccomp filter give this errno from now on. An emulator may have no seccomp, and then this is false.
 */
static bool answer_wipe_on_fork_with(int answer) {
    enum { LOW_HALF = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0 };
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2]) + LOW_HALF),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MADV_WIPEONFORK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (unsigned)answer),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (answer == PASSED_ON)
        return true;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) ||
        prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules})) {
        perror("skipped: cannot install a seccomp filter");
        return false;
    }
    /* The kernel itself would refuse this address with ENOMEM. */
    require((madvise(NULL, 1, MADV_WIPEONFORK) ? errno : 0) == answer);
    return true;
}

START_TEST(a_child_cannot_use_an_inherited_client_and_freeing_it_leaves_the_parents_working) {
    start_daemon(NULL);
    if (!answer_wipe_on_fork_with(wipe_answers[_i]))
        return;
    size_t descriptors = count_descriptors(false);
    iso_client *client = new_client();
    iso_address self = iso_to(new_port(client, "parent"));
    require(iso_poll_descriptor(client) >= 0);
    iso_ticket ticket = start_call(client, self, "1", ISO_FOREVER);
    iso_message *call = next_message(client);
    assert_ok(client, iso_post_json(client, self, "\"held\"", ISO_MORE));
    assert_child_succeeds(start_child(try_and_free, &(struct heritage){client, call, ticket, descriptors}));

    assert_ok(client, iso_reply_json(client, call, "2"));
    iso_message *reply;
    assert_ok(client, iso_wait(client, ticket, &reply));
    assert_json(keep_message(reply), "2");
    assert_next(client, "\"from the child\"");
    assert_next(client, "\"held\"");
    assert_nothing_came(client);
}
END_TEST

static int is_usable(void *client) {
    return iso_connection_status(client) != ISO_E_DISCONNECTED;
}

START_TEST(where_wiping_is_refused_a_child_that_skips_the_fork_handlers_is_noticed_too) {
    enum { STACK_SIZE = MIB };
    start_daemon(NULL);
    if (!answer_wipe_on_fork_with(EINVAL))
        return;
    iso_client *client = new_client();
    char *stack = keep(malloc(STACK_SIZE));
    assert_child_succeeds(clone(is_usable, stack + STACK_SIZE, SIGCHLD, client));
    require(is_usable(client));
}
END_TEST

static void wait_for_the_end(void *pipe_ends) {
    close(((int *)pipe_ends)[1]);
    require(read(((int *)pipe_ends)[0], &(char){0}, 1) == 0);
}

START_TEST(a_disconnect_takes_effect_though_a_child_still_has_the_socket) {
    iso_client *client = new_client(), *watcher = new_client();
    assert_ok(watcher, iso_watch(watcher, new_port(client, NULL), new_port(watcher, NULL)));
    int pipe_ends[2];
    require(pipe(pipe_ends) == 0);
    pid_t child = start_child(wait_for_the_end, pipe_ends);
    drop_client(client);
    const char *notice = json_of(next_message(watcher));
    assert_contains(notice, "disconnected");
    close(pipe_ends[1]);
    assert_child_succeeds(child);
}
END_TEST

START_TEST(no_descriptor_survives_exec_or_a_disconnect) {
    start_daemon(NULL);
    size_t all = count_descriptors(false), kept_by_exec = count_descriptors(true);
    iso_client *client = new_client();
    require(iso_poll_descriptor(client) >= 0);
    start_call(client, iso_to(new_port(client, NULL)), "1", ISO_FOREVER);
    next_message(client);
    ck_assert_uint_gt(count_descriptors(false), all);
    ck_assert_uint_eq(count_descriptors(true), kept_by_exec);
    drop_client(client);
    ck_assert_uint_eq(count_descriptors(false), all);
}
END_TEST

TCase *process_tests(void) {
    TCase *tests = tcase_create("process");
    tcase_add_test(tests, sending_to_a_dead_daemon_is_an_error_and_no_signal);
    tcase_add_test(tests, a_signal_does_not_end_a_wait);
    tcase_add_loop_test(tests,
                        a_child_cannot_use_an_inherited_client_and_freeing_it_leaves_the_parents_working, 0,
                        COUNT(wipe_answers));
    tcase_add_test(tests, where_wiping_is_refused_a_child_that_skips_the_fork_handlers_is_noticed_too);
    tcase_add_test(tests, a_disconnect_takes_effect_though_a_child_still_has_the_socket);
    tcase_add_test(tests, no_descriptor_survives_exec_or_a_disconnect);
    return tests;
}
