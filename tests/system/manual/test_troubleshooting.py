"""Plants each fault of docs/troubleshooting.md, and types the page's commands."""

import os
import re
import subprocess

import harness
from build_tree import SOURCE
from manual_case import transcript
from manual_commands import check_commands

# These only look, so they may be repeated until the fault has built up.
LOOKING = ("isoport top", "isoport inspect", "isoport isolates", "isoport events")


def pattern_of(shown):
    """`...` stands for any text. Numbers and the widths of columns vary, but for a script's line numbers."""
    words = (re.sub(r"(?<!lua:)\b\d+(\\\.\d+)?\b", r"[\\d.]+", re.escape(word)) for word in shown.split())
    return re.compile(r"\s*" + r"\s+".join(words).replace(re.escape("..."), ".*") + r"\s*", re.DOTALL)


class PlantedFaults(harness.SystemTest):
    def type(self, command):
        path = f"{os.path.dirname(harness.ISOPORT)}:{os.environ['PATH']}"
        return self.run_program("bash", "-c", check_commands(command, self.folder),
                                env={"HOME": self.folder, "PATH": path}, stderr=subprocess.STDOUT).stdout

    def follow(self, title):
        page = (SOURCE / "docs/troubleshooting.md").read_text()
        [section] = (section for section in page.split("\n## ") if section.startswith(title))
        source, name = re.search(r"```lua\n(-- (\S+)\n.*?)```", section, re.DOTALL).groups()
        self.write_file(name, source)
        self.need_daemon()
        steps = transcript(section)
        self.assertEqual(len(steps), section.count("\n$ "))
        for command, shown in steps:
            if command.startswith(LOOKING):
                self.wait_until(lambda: pattern_of(shown).fullmatch(self.type(command)),
                                f"{command} to show {shown}")
            else:
                printed = self.type(command)
                self.assertTrue(pattern_of(shown).fullmatch(printed), f"{command} printed {printed}")

    def test_a_slow_consumer(self):
        self.follow("A slow consumer")

    def test_a_call_cycle(self):
        self.follow("A call cycle")

    def test_a_leaking_isolate(self):
        self.follow("A leaking isolate")

    def test_a_misspelt_name(self):
        self.follow("A misspelt name")

    def test_a_handler_with_a_bug(self):
        self.follow("A handler with a bug")
