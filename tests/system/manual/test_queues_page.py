"""The job queue in conf/examples/reports, run by the commands of docs/queues.md."""

import shlex
import sys

from build_tree import SOURCE
from manual_case import PageTest


class QueuesPage(PageTest):
    def type(self, command):
        """A reader is slower than this test, which could look at a job before it has reached its worker."""
        if command == "isoport job 3":
            self.wait_until(lambda: '"running"' in PageTest.type(self, command)[0], "the job to start")
        return super().type(command)

    def test_every_command_prints_what_the_page_says(self):
        (self.folder / "conf").symlink_to(SOURCE / "conf")
        python = shlex.join(["env", f"PYTHONPATH={SOURCE}/client/python", sys.executable, "-B"])
        self.write_file("bin/python3", f'#!/bin/sh\nexec {python} "$@"\n').chmod(0o755)
        (self.folder / "log").symlink_to("reports/log")  # The page works in that folder.
        self.addCleanup(self.type, "kill -CONT $worker")  # A failure may leave it frozen.
        self.follow((SOURCE / "docs/queues.md").read_text())
