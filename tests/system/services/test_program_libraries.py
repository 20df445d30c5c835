"""A killed program loses only its running call, whichever library it uses."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from harness import BUILD, ISOPORT, SOURCE
from process_group import signal_descendant
from program_case import ProgramTest


class Kill(ProgramTest):
    def start_on_demand(self, *command):
        """Returns the program's pid, once it has echoed a call."""
        self.start_programs({"svc": {"command": command, "start": "on_demand"}})
        self.wait_for_program("stopped")
        self.assertEqual(self.observer.call("svc", 7), 7)
        return self.wait_for_program("running")["pid"]

    def kill_under_calls(self, pid, earlier_calls):
        waiting = [self.observer.start_call("svc", number) for number in (1, 2, 3)]
        self.wait_until(lambda: self.rows("clients", pid=pid, received=earlier_calls + 3),
                        "the calls to reach the program")
        self.kill_program(pid)
        self.assertEqual([self.observer.value(id) for id in waiting], [1, 2, 3])
        self.wait_for_program("running", restarts=1)

    def assert_only_the_running_call_fails(self, *command):
        """The program echoes each number but 0, for which it makes the file `hanging` and never answers."""
        pid = self.start_on_demand(*command)
        running = self.observer.start_call("svc", 0)
        self.wait_until((self.folder / "etc/hanging").exists, "the call to start")
        self.kill_under_calls(pid, 2)
        error = self.observer.result(running).error
        self.assertEqual((error["code"], error.get("delivered")), ("closed", None))

    @pytest.mark.transport
    def test_isoport_serve(self):
        script = 'read -r number; [ "$number" != 0 ] || { touch hanging; exec sleep 1000; }; echo "$number"'
        self.assert_only_the_running_call_fails(ISOPORT, "serve", "svc", "--", "sh", "-c", script)

    @pytest.mark.asan
    @pytest.mark.transport
    def test_a_c_program(self):
        self.assert_only_the_running_call_fails(str(BUILD / "tests/library/echo_program"))

    def test_no_call_fails_if_none_had_started(self):
        pid = self.start_on_demand(ISOPORT, "serve", "svc", "--", "cat")
        signal_descendant(pid, signal.SIGSTOP)
        self.wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "the program to stop")
        self.kill_under_calls(pid, 1)


class Manual(ProgramTest):
    def test_the_first_example_prints_what_the_page_says(self):
        page = (SOURCE / "docs/programs.md").read_text()
        config = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
        self.start_configured(config, env={"PATH": f"{os.path.dirname(ISOPORT)}:{os.environ['PATH']}"})
        self.assertEqual(self.cli_output("call", "shout", '"hello"'), '"HELLO"\n')
        pid = self.wait_for_program("running", "shout")["pid"]
        shown = re.search(r"\$ isoport programs\n(.*?)```", page, re.DOTALL)[1]
        self.assertEqual(self.cli_output("programs").split(), shown.replace("4711", str(pid)).split())
