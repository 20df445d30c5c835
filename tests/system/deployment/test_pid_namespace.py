"""The programs as PID 1 of a container, and clients from outside the daemon's PID namespace."""

import fcntl
import json
import os
import signal
import unittest

from container_case import ContainerTest, children_of, signal_mask
from harness import ISOPORT, ISOPORTD, UNDER_TSAN

STOPS = (signal.SIGTERM, signal.SIGINT)


class Commands(ContainerTest):
    limits = {"call_timeout": "60s"}

    def start_connected(self, *arguments, **options):
        self.observer.request("sync")
        process = self.start_as_pid_1(ISOPORT, *arguments, **options)
        self.wait_until(lambda: self.rows("clients", pid=process.inner_pid), f"{arguments} to connect")
        return process

    def test_each_command_that_waits_stops_on_sigterm_and_sigint(self):
        self.connect().open("silent")
        script = self.write_lua('require("isoport").sleep(60000)')
        for arguments in (["listen", "x", "--pool"], ["run", script], ["call", "silent", "1"],
                          ["post", "silent", "-"], ["watch", "silent"], ["top", "--count", "1000"],
                          ["lookup", "absent", "--wait", "forever"]):
            for number in STOPS:
                with self.subTest(command=arguments[0], signal=number):
                    process = self.start_connected(*arguments)
                    self.signal_pid_1(process, number)
                    self.assertEqual(process.popen.wait(10), 128 + number)

    def test_commands_that_finish_their_work_first_exit_0(self):
        for arguments in (["trace"], ["serve", "x", "--", "cat"]):
            for number in STOPS:
                with self.subTest(command=arguments[0], signal=number):
                    process = self.start_connected(*arguments)
                    if arguments == ["trace"]:
                        process.wait_for_output("tracing")
                    self.signal_pid_1(process, number)
                    self.assertEqual(process.wait(), 0)

    def test_a_signal_that_the_runtime_ignored_or_blocked_still_stops_it(self):
        self.observer.request("sync")
        for option, number in (("--ignore-signal=INT", signal.SIGINT),
                               ("--block-signal=TERM", signal.SIGTERM)):
            process = self.start_as_pid_1("env", option, ISOPORT, "listen", "x", "--pool")
            self.wait_until(lambda: self.rows("clients", pid=process.inner_pid))
            self.signal_pid_1(process, number)
            self.assertEqual(process.wait(), 128 + number)

    def test_a_second_sigint_ends_a_trace_whose_daemon_is_frozen(self):
        process = self.start_connected("trace")
        process.wait_for_output("tracing")
        self.daemon.send_signal(signal.SIGSTOP)
        self.addCleanup(self.daemon.send_signal, signal.SIGCONT)
        self.signal_pid_1(process, signal.SIGINT)
        self.wait_until(lambda: signal.SIGINT not in signal_mask(process.inner_pid, "ShdPnd"))
        self.signal_pid_1(process, signal.SIGINT)
        self.assertEqual(process.wait(), 128 + signal.SIGINT)

    @unittest.skipIf(UNDER_TSAN, "TSan holds a signal back until a blocked write has returned")
    def test_a_command_whose_output_is_blocked_still_stops_and_ends_its_jobs(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, writer)
        os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
        job = 'read -r kind; [ "$kind" = 1 ] && echo $$ >job.pid && exec sleep 600; touch failed; exit 1'
        server = self.start_cli("serve", "x", "--jobs", "2", "--", "sh", "-c", job, stderr=writer)
        tracers = [(self.start_connected(*arguments, stdout=writer), number) for number in STOPS
                   for arguments in (["trace"], ["graph", "--for", "1h"])]
        for tracer, _ in tracers:
            tracer.wait_for_output("isoport: ")
        self.wait_for_name("x")
        self.observer.post("x", 1)
        job_pid = int(self.wait_until(lambda: self.run_program("cat", "job.pid").stdout))
        self.observer.post("x", 2)
        self.wait_until(lambda: (self.folder / "failed").exists() and len(children_of(server.pid)) == 1)
        server.send_signal(signal.SIGTERM)
        for tracer, number in tracers:
            self.signal_pid_1(tracer, number)
        for process, number in [(server, signal.SIGTERM), *tracers]:
            self.assertEqual(process.wait(), 128 + number)
        self.assertTrue(os.WIFSIGNALED(os.waitpid(job_pid, 0)[1]))  # This process has adopted the job.

    def test_serve_reaps_what_its_commands_leave_behind(self):
        process = self.start_connected("serve", "x", "--jobs", "3", "--",
                                       "sh", "-c", "sleep 60 >/dev/null 2>&1 & cat")
        self.wait_for_name("x")
        self.assertEqual([self.observer.call("x", number) for number in range(10)], list(range(10)))
        self.wait_until(lambda: not children_of(process.inner_pid), "the orphans to be reaped")


class Daemon(ContainerTest):
    def start_daemon_as_pid_1(self, *arguments, **options):
        return self.start_as_pid_1(ISOPORTD, *self.daemon_options(), *arguments, **options)

    def start_serving(self):
        daemon = self.start_daemon_as_pid_1()
        self.wait_until(lambda: self.run_program(ISOPORT, "status").returncode == 0, "the daemon to listen")
        return daemon

    def test_it_stops_on_sigterm_and_sigint(self):
        for number in STOPS:
            daemon = self.start_serving()
            self.signal_pid_1(daemon, number)
            self.assertEqual(daemon.wait(), 0)
            self.assertFalse(os.path.exists(self.socket_path))

    def test_it_stops_while_it_is_still_starting(self):
        self.write_file("isoport.json", '{"access": [{"user": "root"}]}')
        for number in STOPS:
            wrapper = self.with_slow_name_service()
            daemon = self.start_daemon_as_pid_1("--config", "isoport.json", wrapper=wrapper)
            with self.wait_for_name_service():
                self.signal_pid_1(daemon, number)
                self.assertEqual(daemon.wait(), 128 + number)

    def test_clients_from_outside_have_pid_0_and_are_still_told_apart(self):
        self.start_serving()
        printer = self.start_program(ISOPORT, "serve", "environment", "--",
                                     "sh", "-c", 'echo "pid:${ISOPORT_SENDER_PID-unknown}"')
        listener = self.start_program(ISOPORT, "listen", "inbox")
        for name in ("environment", "inbox"):
            self.assertEqual(self.run_program(ISOPORT, "lookup", name, "--wait", "10s").returncode, 0)
        rows = json.loads(self.run_program(ISOPORT, "clients", "--json").stdout)
        self.assertEqual({row["pid"] for row in rows}, {0})
        self.assertGreaterEqual(len({row["id"] for row in rows}), 3)

        tracer = self.start_program(ISOPORT, "trace", "inbox", "--json")
        tracer.wait_for_output("tracing")
        for number in (1, 2):
            self.run_program(ISOPORT, "post", "inbox", number)

        def senders():
            return [event["sender"] for event in map(json.loads, tracer.lines) if event["event"] == "posted"]

        self.wait_until(lambda: len(senders()) == 2, "both posts in the trace")
        self.assertEqual([sender["kind"] for sender in senders()], ["client", "client"])
        self.assertNotEqual(senders()[0]["id"], senders()[1]["id"])
        listener.kill()
        self.assertEqual(self.run_program(ISOPORT, "call", "environment", "1").stdout, '"pid:unknown"\n')
        self.assertEqual(printer.stop(), 0)
