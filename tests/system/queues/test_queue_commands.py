"""The commands queue, queues, enqueue, jobs and job, and post, serve and listen with a queue."""

import json
import os
import signal
import subprocess
import time

import pytest

from cli_case import CommandTest
from faulty_disk import FaultyDisk
from harness import ISOPORT

# Notes its job, waits until the file `go` exists, and prints its message.
GATED = ('read n; echo $n $ISOPORT_JOB_ATTEMPT >> started; '
         'until [ -e go ]; do sleep 0.01; done; echo $n')


class QueueCommandTest(CommandTest):
    def create(self, *options):
        self.assertEqual(self.cli_output("queue", "create", "work", *options), "")

    def enqueue(self, message, *options):
        return int(self.cli_output("enqueue", "work", json.dumps(message), *options))

    def job(self, id, *options):
        [line] = self.cli_output("job", id, *options).splitlines()
        return json.loads(line)

    def outcome(self, id):
        job = self.job(id, "--await")
        return job["state"], job["attempts"], job.get("result")

    def listing(self, *arguments):
        return json.loads(self.cli_output(*arguments, "--json"))

    def serve(self, script, *options):
        server = self.start_cli("serve", "work", "--pool", *options, "--", "sh", "-c", script)
        self.addCleanup(server.stop)
        return server

    def wait_for_job_state(self, id, state):
        self.wait_until(lambda: self.observer.request("job", id=id)["state"] == state, f"{id} to be {state}")

    def started(self, count):
        """The lines that GATED has noted, once there are that many."""
        path = self.folder / "started"
        self.wait_until(lambda: path.exists() and path.read_text().count("\n") >= count)
        return path.read_text().splitlines()


class Usage(CommandTest):
    def test_wrong_usage_exits_2_without_a_daemon(self):
        for arguments, words in [
            (["queue", "work"], "usage: isoport queue create|delete NAME"),
            (["queue", "drop", "work"], "unknown action drop"),
            (["queue", "create", "work", "--attempts", "0"], "1 or more, or forever"),
            (["queue", "create", "work", "--attempts", "many"], "1 or more, or forever"),
            (["queue", "create", "work", "--backoff", "5"], "250ms"),
            (["queue", "create", "work", "--force"], "queue create has no option --force"),
            (["queue", "delete", "work", "--ordered"], "queue delete has no option --ordered"),
            (["enqueue", "work", "{"], "bad JSON"),
            (["enqueue", "work", "1", "--delay", "soon"], "not a duration"),
            (["jobs"], "usage: isoport jobs NAME"),
            (["job", "work"], "not a job's id"),
            (["job", "1", "--await", "--cancel"], "only one of"),
        ]:
            with self.subTest(arguments):
                self.assert_error(self.run_program(ISOPORT, *arguments), 2, "invalid", words)

    def test_a_wait_fails_at_once_without_a_daemon(self):
        for arguments in (["job", "1", "--await"], ["enqueue", "work", "1", "--key", "k", "--await"]):
            result = self.run_program(ISOPORT, *arguments)
            self.assert_error(result, 3, "disconnected", "no daemon")
            self.assertNotIn("may have been added", result.stderr)


class Queues(QueueCommandTest):
    def settings(self):
        [row] = self.listing("queues")
        return [row[key] for key in "attempts backoff_ms timeout_ms ordered max_size keep_ms".split()]

    def test_each_option_sets_its_key(self):
        options = ("--attempts", 3, "--backoff", "250ms", "--timeout", "2m", "--ordered",
                   "--max-size", "5GiB", "--keep", "2000h")
        self.create(*options)
        self.create(*options)
        self.assertEqual(self.settings(), [3, 250, 120000, True, 5 << 30, 2000 * 3600000])
        self.assert_error(self.run_cli("queue", "create", "work"), 1, "exists", "work")

    def test_forever_is_a_number_of_attempts_and_the_default_timeout(self):
        self.create("--attempts", "forever", "--timeout", "forever")
        self.create("--attempts", "forever", "--timeout", "off")
        self.create("--attempts", "forever")
        self.assert_error(self.run_cli("queue", "create", "work"), 1, "exists")
        self.assert_error(self.run_cli("queue", "create", "other", "--max-size", "0"), 2, "invalid")

    def test_a_queue_with_jobs_is_deleted_only_by_force(self):
        self.create()
        self.enqueue(1)
        self.assert_error(self.run_cli("queue", "delete", "work"), 1, "invalid", "force")
        self.assertEqual(self.cli_output("queue", "delete", "work", "--force"), "")
        self.assertEqual(self.listing("queues"), [])
        for arguments in (["queue", "delete", "work"], ["enqueue", "work", "1"], ["jobs", "work"]):
            self.assert_error(self.run_cli(*arguments), 1, "not_found", "work", "isoport queues")

    def test_the_listings_are_tables_that_take_the_usual_options(self):
        self.create()
        ids = [self.enqueue(1), self.enqueue(2, "--key", "\x1b[2J"), self.enqueue(3, "--delay", "1h")]
        heading, row = map(str.split, self.cli_output("queues").splitlines())
        self.assertEqual(heading, "name waiting running failed workers bytes oldest_ms".split())
        self.assertEqual(row[:5], ["work", "3", "0", "0", "0"])
        heading, *rows = map(str.split, self.cli_output("jobs", "work").splitlines())
        self.assertEqual(heading, "id state attempts age_ms due_ms bytes key".split())
        self.assertEqual([(int(row[0]), row[-1]) for row in rows], list(zip(ids, ["-", "\\x1b[2J", "-"])))
        for options, wanted in [(("--sort", "-id", "--limit", 2), ids[:0:-1]),
                                (("--filter", "due_ms>30m"), ids[2:])]:
            self.assertEqual([row["id"] for row in self.listing("jobs", "work", *options)], wanted)

    def test_status_names_the_folder_that_holds_the_queues(self):
        self.create()
        self.assertIn("isoport.db", os.listdir(json.loads(self.cli_output("status"))["state"]))


class Jobs(QueueCommandTest):
    def test_json_changes_nothing(self):
        self.create()
        self.assertEqual(self.job(self.enqueue(1), "--json")["state"], "waiting")

    def test_a_repeat_with_a_key_is_the_first_job(self):
        self.create()
        id = self.enqueue("first", "--key", "k")
        self.assertEqual(self.enqueue("second", "--key", "k"), id)
        self.assertLessEqual({"id": id, "state": "waiting", "attempts": 0, "key": "k"}.items(),
                             self.job(id).items())
        self.serve("cat")
        for _ in range(2):
            self.assertEqual(self.cli_output("enqueue", "work", "3", "--key", "k", "--await"), '"first"\n')

    def test_await_prints_the_result_though_the_queue_keeps_none(self):
        self.create("--keep", "0")
        self.serve("cat")
        self.assertEqual(self.cli_output("enqueue", "work", "-", "--await", input="[1, 2]"), "[1,2]\n")

    def test_a_failed_job_is_an_error_of_enqueue_but_not_of_job(self):
        self.create("--attempts", 2, "--backoff", "1ms")
        server = self.serve("[ -e go ] || { echo broken >&2; exit 3; }; echo 7")
        result = self.run_cli("enqueue", "work", "1", "--await")
        [row] = self.listing("jobs", "work")
        id, error = row["id"], "sh exited with status 3: broken"
        self.assertEqual((result.returncode, result.stdout, result.stderr),
                         (1, "", f"isoport: failed: job {id} failed after 2 attempts: {error}\n"))
        self.assertEqual(server.stderr.splitlines(),
                         [f"isoport: failed: job {id}, attempt {attempt}: {error}" for attempt in (1, 2)])
        self.assertEqual((self.outcome(id), self.job(id)["error"]), (("failed", 2, None), error))

        self.write_file("go", "")
        self.assertEqual(self.cli_output("job", id, "--retry"), "")
        self.assertEqual(self.job(id, "--await")["result"], 7)
        self.assertEqual(self.cli_output("job", id, "--delete"), "")
        self.assert_error(self.run_cli("job", id), 1, "not_found", str(id))

    def start_awaiting(self, *options):
        waiter = self.start_cli("enqueue", "work", "5", "--await", *options)
        return waiter, self.wait_until(lambda: self.listing("jobs", "work"))[0]["id"]

    def test_cancelling_ends_a_wait(self):
        self.create()
        waiter, id = self.start_awaiting("--delay", "1h")
        self.assertGreater(self.job(id)["due_ms"], 30 * 60000)
        self.assertEqual(self.cli_output("job", id, "--cancel"), "")
        waiter.wait()
        self.assert_error(waiter, 1, "failed", f"job {id} was cancelled")
        self.assertEqual(self.outcome(id), ("cancelled", 0, None))

    def test_a_waiter_that_leaves_does_not_cancel_its_job(self):
        self.create()
        waiter, id = self.start_awaiting()
        self.assertEqual(waiter.stop(), -signal.SIGTERM)
        self.serve("cat")
        self.assertEqual(self.outcome(id), ("done", 1, 5))

    def test_a_wait_that_is_safe_to_repeat_goes_on_across_a_crash(self):
        self.check_waits_across(self.daemon.kill, 3, "disconnected", "may have been added", "--key")

    def test_a_wait_that_is_safe_to_repeat_goes_on_across_a_stop(self):
        self.check_waits_across(self.daemon.stop, 1, "closed", "job 2 is stored")

    def check_waits_across(self, end_daemon, *error_without_key):
        self.create()
        keyed, id = self.start_awaiting("--key", "k")
        unkeyed = self.start_cli("enqueue", "work", "6", "--await")
        watcher = self.start_cli("job", id, "--await")
        self.wait_until(lambda: len(self.listing("jobs", "work")) == 2)
        self.wait_until(lambda: self.rows("clients", pid=watcher.pid) and watcher.sleeps_for(0.02))
        end_daemon()
        unkeyed.wait()
        self.assert_error(unkeyed, *error_without_key)
        self.start_daemon()
        self.assertEqual(len(self.listing("jobs", "work")), 2)
        self.serve("cat")
        self.assertEqual((keyed.wait(), keyed.stdout), (0, "5\n"))
        self.assertEqual((watcher.wait(), json.loads(watcher.stdout)["result"]), (0, 5))
        self.assertRegex(watcher.stderr, r"\Aisoport: disconnected: [^\n]+; connecting again\n\Z")


class SlowDisk(QueueCommandTest):
    limits = {"send_timeout": "100ms", "call_timeout": "100ms"}

    def test_senders_wait_for_a_sync_that_outlasts_every_timeout(self):
        disk = FaultyDisk(self)
        self.create()
        cancelled = self.enqueue(0)
        stream = self.write_file("stream", f'"{"x" * 100000}"\n' * 40)  # more than a window
        with disk.stalled(), stream.open() as input:
            commands = [self.start_cli("post", "work", "1"),
                        self.start_cli("post", "work", "2", "--timeout", "0"),
                        self.start_cli("post", "work", "3", "--timeout", "50ms"),
                        self.start_cli("post", "work", "-", stdin=input),
                        self.start_cli("post", "work", "-"),
                        self.start_cli("enqueue", "work", "5"),
                        self.start_cli("job", cancelled, "--cancel")]
            commands[4].write("4\n")
            commands[4].close_input()
            disk.wait_for_sync()
            time.sleep(3)  # libisoport takes a daemon that is silent for 2.6 s to be frozen
            self.assertEqual([command for command in commands if command.returncode is not None], [])
        self.assertEqual([(command.wait(), command.stderr) for command in commands], [(0, "")] * 7)
        self.daemon.kill()
        self.start_daemon()
        self.assertEqual(self.listing("queues")[0]["waiting"], 45)


@pytest.mark.transport
class Serve(QueueCommandTest):
    def test_the_command_is_told_its_job_and_attempt_and_only_for_a_job(self):
        self.create("--backoff", "1ms")
        self.environment.update(ISOPORT_JOB_ID="9", ISOPORT_JOB_ATTEMPT="9")
        script = 'echo "[${ISOPORT_JOB_ID-null}, ${ISOPORT_JOB_ATTEMPT-null}, $ISOPORT_SENDER_UID]"'
        self.serve(f"{script}; [ $ISOPORT_JOB_ATTEMPT = 3 ]")
        id = self.enqueue(None)
        self.assertEqual(self.outcome(id), ("done", 3, [id, 3, os.geteuid()]))
        self.addCleanup(self.start_cli("serve", "plain", "--", "sh", "-c", script).stop)
        self.wait_for_name("plain")
        self.assertEqual(self.cli_output("call", "plain", "1"), f"[null,null,{os.geteuid()}]\n")

    def test_posted_jobs_run_in_order(self):
        self.create()
        self.cli_output("post", "work", "-", input="1 2 3")
        self.write_file("go", "")
        self.serve(GATED)
        self.assertEqual(self.outcome(self.enqueue(4)), ("done", 1, 4))
        self.assertEqual(self.started(4), ["1 1", "2 1", "3 1", "4 1"])

    def test_a_stop_costs_an_attempt_only_for_a_command_that_dies_of_it(self):
        self.create("--backoff", "1ms")
        server = self.serve(GATED, "--jobs", 2)
        running = self.enqueue(1)
        self.started(1)
        server.send_signal(signal.SIGSTOP)
        unstarted = self.enqueue(2)
        self.wait_for_job_state(unstarted, "running")
        server.send_signal(signal.SIGTERM)
        self.assertEqual(server.stop(signal.SIGCONT), 0)
        self.assertEqual(self.started(1), ["1 1"])
        self.write_file("go", "")
        self.serve(GATED)
        self.assertEqual([self.outcome(running), self.outcome(unstarted)], [("done", 2, 1), ("done", 1, 2)])

    def test_a_job_from_a_lost_connection_is_not_started(self):
        self.create()
        server = self.serve("echo $ISOPORT_JOB_ID >> started; until [ -e go ]; do sleep 0.01; done")
        first = self.enqueue(1)
        self.started(1)
        # The first command outlives its connection, so the next job waits in serve, and fills its backlog.
        server.send_signal(signal.SIGSTOP)
        self.restart_daemon_without(first)
        second = self.observer.request("enqueue", name="work", message="x" * (2 << 20))
        server.send_signal(signal.SIGCONT)
        self.wait_for_job_state(second, "running")
        self.wait_until(lambda: not self.rows("clients", pid=server.pid)[0]["queued"])
        self.wait_until(lambda: server.sleeps_for(0.05))

        server.send_signal(signal.SIGSTOP)
        self.restart_daemon_without(second)
        self.write_file("go", "")
        server.send_signal(signal.SIGCONT)
        third = self.enqueue(3)
        self.assertEqual(self.outcome(third), ("done", 1, None))
        self.assertEqual(self.started(2), [str(first), str(third)])

    def restart_daemon_without(self, id):
        self.daemon.kill()
        self.start_daemon()
        self.observer.request("job_cancel", id=id)


@pytest.mark.transport
class Listen(QueueCommandTest):
    def test_printed_jobs_are_completed_and_the_rest_go_back_at_no_cost(self):
        self.create()
        ids = [self.enqueue(number) for number in range(4)]
        self.assertEqual(self.cli_output("listen", "work", "--pool", "--count", 2), "0\n1\n")
        self.assertEqual(self.cli_output("listen", "work", "--pool", "--count", 2, "--reply", 9), "2\n3\n")
        self.assertEqual([self.outcome(id) for id in ids], [("done", 1, None)] * 2 + [("done", 1, 9)] * 2)

    def test_a_job_that_cannot_be_printed_is_not_completed(self):
        self.create()
        id = self.enqueue(1)
        with open("/dev/full", "w") as full:
            result = self.run_cli("listen", "work", "--pool", stdout=full)
        self.assert_error(result, 1, "failed", "cannot write")
        self.wait_for_job_state(id, "waiting")
        self.assertEqual(self.job(id)["attempts"], 0)

    def test_a_job_whose_line_is_cut_short_fails_its_attempt(self):
        self.create("--attempts", 1)
        id = self.observer.request("enqueue", name="work", message="x" * 2000000)
        listener = self.start_cli("listen", "work", "--pool", stdout=subprocess.PIPE)
        with listener.popen.stdout as output:
            self.assertEqual(output.read(2), b'"x')
            self.assertEqual(self.job(id)["state"], "running")
        self.assertEqual(listener.wait(), 1)
        self.assertIn("only a part", self.job(id, "--await")["error"])
