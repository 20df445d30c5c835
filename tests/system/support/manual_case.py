"""Support for tests that run the commands of a page of the manual in a shell, and check their output."""

import os
import re
import shlex
import shutil
import subprocess

import harness
from harness import ISOPORT, ISOPORTD
from manual_commands import check_commands

COMMAND = re.compile(r"^\$ (.*<<'END'\n(?:.*\n)*?END|.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def transcript(page):
    """Returns (command, expected output) for each command in the page's `console` blocks."""
    blocks = re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    return [step for block in blocks for step in COMMAND.findall(block)]


def pattern_of(shown, has_ids):
    """Turns the output that a page shows into a regular expression. With `has_ids`, any number matches a
    number, and any white space matches white space. Without it, `...` matches any text."""
    if not has_ids:
        return re.escape(shown).replace(re.escape("..."), ".+")
    return r"\s*" + r"\s+".join(re.sub(r"^\d+$", r"\\d+", re.escape(word)) for word in shown.split()) + r"\s*"


class PageTest(harness.SystemTest):
    def setUp(self):
        super().setUp()
        self.folder.chmod(0o755)  # so that another user can reach the programs
        (self.folder / "bin").mkdir()
        shutil.copy(ISOPORT, self.folder / "bin")
        daemon = shlex.join([ISOPORTD, *self.daemon_options()])
        self.write_file("bin/isoportd", f'#!/bin/sh\nexec {daemon} "$@"\n').chmod(0o755)
        self.shell = self.start_program("bash", stderr=subprocess.STDOUT, env={
            "HOME": self.folder, "PATH": f"{self.folder}/bin:{os.environ['PATH']}:/usr/sbin"})
        self.addCleanup(self.type, "kill $(jobs -p); wait")

    def type(self, command):
        """Runs a command in the shell, and returns its output and its exit status."""
        check_commands(command, self.folder)
        start = len(self.shell.stdout)
        self.shell.write(f"{command}\necho \"[status $?]\"\n")
        ended = self.wait_until(lambda: re.search(r"(?s)(.*)\[status (\d+)\]\n", self.shell.stdout[start:]),
                                command)
        return ended[1], int(ended[2])

    def follow(self, page, skips=lambda command: False, have_ids=()):
        steps = transcript(page)
        self.assertEqual(len(steps), page.count("\n$ "))
        for command, shown in steps:
            if skips(command):
                continue
            if command.endswith("&"):
                self.type(f"{command[:-1]} 2>>log &")
                self.wait_until(lambda: self.type("isoport status")[1] == 0, "the daemon to listen")
                continue
            printed, status = self.type(command)
            self.assertRegex(printed, rf"\A{pattern_of(shown, command in have_ids)}\Z", command)
            self.assertEqual(status != 0, shown.startswith("isoport: "), command)
        self.assertFalse(os.path.exists(self.socket_path))
        self.assertNotRegex((self.folder / "log").read_text(), harness.SANITIZER_REPORT)
