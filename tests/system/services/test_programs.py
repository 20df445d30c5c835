"""The supervision of programs: starting, restarting, stopping, reloading, and the commands that show them."""

import json
import signal

import pytest

import wire
from process_group import signal_descendant
from program_case import HANG, ProgramTest, evaluator, is_alive, shell

PID = "os.getpid()"
IGNORE_SIGTERM = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"
WAIT_FOR_GO = "while not os.path.exists('go'): time.sleep(0.005)"


class Restarts(ProgramTest):
    @pytest.mark.asan
    @pytest.mark.tsan
    @pytest.mark.transport
    def test_a_program_starts_on_demand_and_a_kill_fails_only_its_running_call(self):
        self.start_programs({"svc": evaluator(start="on_demand")})
        self.assertIsNone(self.wait_for_program("stopped")["pid"])
        client = self.connect()
        first = client.call("svc", PID)
        running = client.start_call("svc", HANG)
        waiting = [client.start_call("svc", f"[{number}, {PID}, call.call]") for number in range(5)]
        self.wait_for_lines(1)
        client.request("sync")
        self.wait_until(lambda: self.rows("clients", pid=first, received=7), "the calls to be written")
        self.kill_program(first)
        error = client.result(running).error
        self.assertEqual((error["code"], error.get("delivered")), ("closed", None))
        row = self.wait_for_program("running", restarts=1)
        self.assertEqual([client.value(id) for id in waiting],
                         [[number, row["pid"], number + 1] for number in range(5)])
        self.assertEqual(row["cause"], "it was killed by signal 9 (Killed)")

    @pytest.mark.asan
    @pytest.mark.tsan
    def test_calls_that_end_while_the_name_has_no_holder_leave_its_queue(self):
        self.start_programs({"svc": evaluator("svc", WAIT_FOR_GO, start="on_demand")},
                            limits={"mailbox_size": "1MiB", "message_size": "512KiB"})
        client, leaver = self.connect(), self.connect()
        self.assertEqual(client.result(client.start_call("svc", "0", timeout_ms=1)).code, "timeout")
        self.wait_until(lambda: self.rows("programs", queued=0))
        first = client.start_call("svc", "1", timeout_ms=wire.FOREVER)
        large = [client.start_call("svc", " " * 450_000, timeout_ms=wire.FOREVER) for _ in range(3)]
        self.wait_for_program("starting", queued=3)
        client.send(wire.CANCEL, large[0])
        client.send(wire.CANCEL, large[1])
        self.wait_for_program("starting", queued=2)  # The third has found room.
        client.send(wire.CANCEL, large[2])
        for _ in range(300):
            leaver.start_call("svc", "2", timeout_ms=wire.FOREVER)
        self.wait_for_program("starting", queued=301)
        leaver.close()
        self.wait_for_program("starting", queued=1)
        last = client.start_call("svc", "3")
        self.write_file("etc/go", "")
        self.assertEqual((client.value(first), client.value(last)), (1, 3))

    def test_a_crash_in_the_first_call_is_not_a_failed_start(self):
        self.start_programs({"svc": evaluator("svc", WAIT_FOR_GO, start="on_demand")})
        client = self.connect()
        crashing, waiting = client.start_call("svc", "os._exit(3)"), client.start_call("svc", "6 * 7")
        self.wait_for_program("starting", queued=2)
        self.write_file("etc/go", "")
        self.assertEqual((client.result(crashing).code, client.value(waiting)), ("closed", 42))

    def test_a_program_that_serves_between_crashes_is_never_given_up(self):
        self.start_programs({"svc": evaluator()})
        client = self.connect()
        for _ in range(7):
            self.assertEqual(client.call("svc", "1"), 1)
            self.assertEqual(client.result(client.start_call("svc", "os._exit(3)")).code, "closed")
        self.wait_for_program("running", restarts=7)

    def test_the_restart_policy_follows_the_exit_status(self):
        self.start_programs({"clean": shell("exit 0"), "never": shell("exit 3", restart="never"),
                             "again": shell("exit 3"), "always": shell("exit 0", restart="always")})
        self.assertEqual(self.wait_for_program("failed", "never")["cause"], "it exited with status 3")
        for name in "again", "always":
            self.wait_until(lambda: self.rows("programs", name=name)[0]["restarts"] >= 2)
        self.wait_for_program("stopped", "clean", restarts=0, cause=None)
        self.assertIn("the program never has failed: it exited with status 3", self.daemon.log)

    def test_callers_get_the_cause_of_a_failed_start_on_demand(self):
        for name, text in {"crlf": "#!/bin/sh\r\n", "bare": "echo\n"}.items():
            self.write_file(f"etc/{name}", text).chmod(0o755)
        commands = {"crlf": ["./crlf"], "bare": ["./bare"], "missing": ["./missing"], "false": ["false"],
                    "true": ["true"]}
        self.start_programs({name: {"command": words, "start": "on_demand"}
                             for name, words in commands.items()})
        causes = {"crlf": "CRLF", "bare": "must begin with a #! line", "missing": "No such file",
                  "false": "exited with status 1", "true": "exited before it took a message"}
        for name, cause in causes.items():
            with self.refused("failed", f"the program {name} has failed", cause) as error:
                self.observer.call(name, None)
            self.assertNotIn(str(self.folder), error["message"])

    def test_instances_share_a_name_and_restart_alone(self):
        self.start_programs({"svc": evaluator(instances=2)})
        pids = [self.wait_for_program("running", instance=number)["pid"] for number in (1, 2)]
        self.assertEqual({self.observer.call("svc", PID) for _ in range(4)}, set(pids))
        self.kill_program(pids[0])
        self.wait_for_program("running", instance=1, restarts=1)
        self.wait_for_program("running", instance=2, restarts=0, pid=pids[1])

    def test_after_waits_until_a_program_has_registered_its_names(self):
        self.write_lua("print('started')", "etc/late.lua")
        self.start_programs({"svc": evaluator("svc", WAIT_FOR_GO),
                             "last": shell("sleep 1000", after=["late"])},
                            isolates={"late": {"script": "late.lua", "provides": [], "after": ["svc"]}})
        self.wait_until(lambda: self.wait_for_program("starting")["pid"])
        self.assertEqual((self.rows("isolates")[0]["id"], self.rows("programs", name="last")[0]["pid"]),
                         (None, None))
        self.write_file("etc/go", "")
        self.wait_for_program("running", "last")
        self.assertEqual(self.logged("late"), ["started"])

    def test_a_job_starts_the_program_that_provides_its_queue(self):
        self.start_programs({"svc": evaluator(start="on_demand")}, queues={"svc": {}})
        job = self.observer.request("enqueue", name="svc", message="6 * 7", wait=True)
        self.assertEqual(job["result"], 42)


class Stopping(ProgramTest):
    @pytest.mark.asan
    def test_stop_and_start_take_a_programs_name(self):
        self.start_programs({"svc": evaluator()})
        pid = self.observer.call("svc", PID)
        self.cli_output("stop", "svc")
        self.assertFalse(is_alive(pid))
        self.wait_for_program("stopped", cause=None)
        with self.refused("not_found", "the program svc is stopped; `isoport start svc` starts it"):
            self.observer.call("svc", PID)
        self.cli_output("start", "svc")
        self.assertEqual(self.rows("programs")[0]["state"], "running")
        self.assertNotEqual(self.observer.call("svc", PID), pid)
        for command in "reload", "kill":
            self.assertIn("is a program, and not an isolate", self.run_cli(command, "svc").stderr)

    def test_a_program_that_ignores_sigterm_is_killed_after_stop_timeout(self):
        self.start_programs({"svc": evaluator("svc", IGNORE_SIGTERM)}, limits={"stop_timeout": "200ms"})
        pid = self.observer.call("svc", PID)
        self.observer.request("stop", name="svc")
        self.assertFalse(is_alive(pid))
        self.daemon.wait_for_output(f"the program svc (pid {pid}) did not stop in time, and is killed")
        self.observer.request("start", name="svc")
        pid = self.observer.call("svc", PID)
        self.assertEqual(self.daemon.stop(), 0)
        self.assertFalse(is_alive(pid))

    def test_the_child_of_a_shell_may_finish_after_the_shell_has_died(self):
        child = ("trap 'until [ -e go ]; do sleep 0.01; done; echo saved; exit' TERM; "
                 "echo ready; sleep 1000 & wait")
        self.start_programs({"svc": shell(f'sh -c "{child}"; true')}, limits={"stop_timeout": "1m"})
        self.wait_for_lines(1)
        pid = self.wait_for_program("running")["pid"]
        stop = self.observer.start_request("stop", name="svc")
        self.wait_until_gone(pid)
        self.wait_for_program("stopping")
        self.write_file("etc/go", "")
        self.observer.value(stop)
        self.assertEqual(self.wait_for_lines(2), ["ready", "saved"])

    def test_a_suspended_program_gets_its_sigterm(self):
        self.start_programs({"svc": evaluator()}, limits={"stop_timeout": "1h"})
        signal_descendant(self.observer.call("svc", PID), signal.SIGSTOP)
        self.observer.request("stop", name="svc")
        self.wait_for_program("stopped")

    @pytest.mark.tsan
    def test_the_daemon_stops_programs_in_order_and_lets_them_send(self):
        self.write_lua("""
            local iso = require "isoport"
            iso.register("store", iso.port(function(text) print(text) end))
            iso.on_stop(function() print("closing") end)""", "etc/store.lua")

        def sender(name, after):
            return evaluator(name, "signal.signal(signal.SIGTERM, lambda *_: "
                             f"(client.post('store', '{name}'), sys.exit()))",
                             after=after, access={"send": ["store"]})

        self.start_programs({"second": sender("second", ["first"]), "first": sender("first", ["store"])},
                            isolates={"store": {"script": "store.lua"}})
        self.wait_for_program("running", "second")
        self.assertEqual(self.daemon.stop(), 0)
        self.assertEqual(self.logged("store"), ["second", "first", "closing"])

    def test_a_program_does_not_start_on_demand_once_the_daemon_is_stopping(self):
        self.write_lua("""
            local iso = require "isoport"
            iso.register("hook", iso.port(function() end))
            iso.on_stop(function() print(select(2, pcall(iso.call, "svc", 1))) end)""", "etc/hook.lua")
        self.start_programs({"svc": evaluator(start="on_demand")}, isolates={"hook": {"script": "hook.lua"}})
        self.observer.call("hook", None)
        self.assertEqual(self.daemon.stop(), 0)
        self.assertIn("the program svc has stopped, with the daemon", self.logged("hook")[0])


class Reloading(ProgramTest):
    @pytest.mark.asan
    def test_a_reload_adds_restarts_and_removes_programs(self):
        self.start_programs({"kept": evaluator("kept"), "svc": evaluator(), "gone": evaluator("gone")})
        client = self.connect()
        kept, old, gone = (client.call(name, PID) for name in ("kept", "svc", "gone"))
        running, waiting = client.start_call("svc", HANG), client.start_call("svc", "version")
        self.wait_for_lines(1)
        report = self.reload({"programs": {"kept": evaluator("kept", after=["new"]), "new": evaluator("new"),
                                           "svc": evaluator("svc", "version = 2")}})
        self.assertEqual(report, {"added": ["new"], "removed": ["gone"], "restarted": ["svc"],
                                  "changed": ["programs.kept.after"]})
        self.assertEqual((client.result(running).code, client.value(waiting)), ("closed", 2))
        self.assertEqual((client.call("kept", PID), client.call("new", "1")), (kept, 1))
        self.assertEqual((is_alive(old), is_alive(gone)), (False, False))
        self.assertEqual(client.result(client.start_call("gone", "1")).code, "not_found")
        self.assertEqual(self.reload(), {})

    def test_a_program_and_an_isolate_can_replace_each_other(self):
        self.write_lua("""
            local iso = require "isoport"
            iso.register("svc", iso.port(function() return 1 end))""", "etc/svc.lua")
        self.start_programs({"svc": evaluator()})
        id = self.wait_for_name("svc")
        self.assertEqual(self.reload({"isolates": {"svc": {"script": "svc.lua"}}}), {"restarted": ["svc"]})
        self.assertEqual(self.observer.call(id, "2"), 1)
        self.assertEqual(self.reload({"programs": {"svc": evaluator()}}), {"restarted": ["svc"]})
        self.assertEqual(self.observer.call(id, "2"), 2)

    def test_a_reload_with_a_missing_command_changes_nothing(self):
        self.start_programs({"svc": evaluator()})
        pid = self.observer.call("svc", PID)
        with self.refused("not_found", "programs.svc.command: cannot run", "etc/typo"):
            self.reload({"programs": {"svc": {"command": ["./typo"]}}})
        self.assertEqual(self.observer.call("svc", PID), pid)


class Checking(ProgramTest):
    def test_the_check_counts_programs_and_runs_none(self):
        self.write_config({"programs": {"a": {"command": ["touch", "ran", ""]}, "b": {"external_user": 61001},
                                        "c": {"external_user": "no-such-user"}}})
        result = self.check()
        self.assertIn("0 isolates, 0 access rules, 3 programs\n", result.stdout)
        self.assertIn('programs.c.external_user: there is no user "no-such-user", so this entry',
                      result.stderr)
        self.assertFalse((self.folder / "etc/ran").exists())

    def test_each_mistake_has_its_error(self):
        self.write_file("etc/plain", "")
        true = {"command": ["true"]}
        for entry, *words in [
            ({}, 'programs.p: a program takes either "command" or "external_user", and this has neither'),
            ({**true, "external_user": 1}, "this has both"),
            ({"command": "sleep 1"}, "programs.p.command: expected a list of a file and its arguments"),
            ({"command": []}, "programs.p.command: this list cannot be empty"),
            ({"command": [""]}, "programs.p.command[0]: this text cannot be empty"),
            ({"command": ["sleep", 1]}, "programs.p.command[1]: expected text"),
            ({"command": ["echo", "\0"]}, "cannot hold \\u0000"),
            ({"command": ["sleep 1"]}, "not in the daemon's PATH", "separate texts"),
            ({"command": ["plain"]}, "not in the daemon's PATH", "begin with ./"),
            ({"command": ["./plain"]}, "etc/plain", "chmod +x"),
            ({"command": ["/"]}, "not a regular file"),
            ({"comand": ["true"]}, 'did you mean "command"'),
            ({**true, "access": {"user": "root"}}, "programs.p.access.user: unknown key"),
            ({**true, "access": {"send": ["a b"]}}, "programs.p.access.send[0]", "not a name or a pattern"),
            ({**true, "after": ["q"]}, "programs.p.after", '"q"'),
            ({**true, "after": ["p"]}, "programs.p.after", "cycle"),
            ({"external_user": 1, "instances": 2}, "programs.p.instances", "does not start"),
        ]:
            with self.subTest(entry):
                self.assert_refused({"programs": {"p": entry}}, *words)
        self.assert_refused({"isolates": {"p": {"script": "p.lua"}}, "programs": {"p": true}},
                            'programs.p: the entry "p" is repeated')
        self.assert_refused({"programs": {"p": true, "q": {**true, "provides": ["p"]}}},
                            'the provided name "p" is repeated')


class Showing(ProgramTest):
    def test_programs_and_inspect_show_each_instance(self):
        self.start_programs({"idle": {"command": ["/bin/sleep", "1000"], "provides": [], "instances": 2},
                             "svc": evaluator(), "far": {"external_user": 61001}})
        pids = [self.wait_for_program("running", "idle", instance=number)["pid"] for number in (1, 2)]
        pid, client = self.observer.call("svc", f"[{PID}, client.hello['id']]")
        self.assertEqual([line.split() for line in self.cli_output("programs").splitlines()], [
            ["name", "instance", "state", "pid", "restarts", "queued", "provides"],
            ["far", "1", "absent", "-", "0", "0", "far"],
            ["idle", "1", "running", str(pids[0]), "0", "0", "-"],
            ["idle", "2", "running", str(pids[1]), "0", "0", "-"],
            ["svc", "1", "running", str(pid), "0", "0", "svc"]])
        self.assertEqual(json.loads(self.cli_output("programs", "--json", "--filter", "external=true")), [
            {"name": "far", "instance": 1, "state": "absent", "pid": None, "restarts": 0, "queued": 0,
             "provides": ["far"], "path": None, "external": True, "uid": 61001, "cause": None}])
        self.assertEqual(self.rows("isolates"), [])
        text = self.cli_output("inspect", "idle")
        for line in "program idle\n", "command     /bin/sleep 1000\n", f"2: running, pid {pids[1]}\n":
            self.assertIn(line, text)
        self.assertIn(f"1: running, pid {pid}, client {client}\n", self.cli_output("inspect", "svc"))
        self.assertEqual(self.observer.request("inspect", id=client)["program"], "svc")
