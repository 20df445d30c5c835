"""Runs a shell in a real terminal. Each test has its own tmux server, on a socket in the test's folder."""

import re
import shutil
import subprocess
import unittest
from typing import Any, Callable

import harness

needs_tmux = unittest.skipUnless(shutil.which("tmux"), "tmux is not installed")


class Terminal:
    def __init__(self, test: harness.SystemTest, width: int = 100, height: int = 24) -> None:
        self._command = ["tmux", "-u", "-f", "/dev/null", "-S", str(test.folder / "tmux.sock")]
        foreign = ("TMUX", "LINES", "COLUMNS")
        environment = {**{key: value for key, value in test.environment.items() if key not in foreign},
                       "PS1": "ready> ", "HISTFILE": "", "LC_ALL": "C.UTF-8", "TERM": "screen"}
        self._options = {"cwd": test.folder, "timeout": harness.DEADLINE, "env": environment,
                         "process_group": test.process_group.id}
        self.tmux("set", "-g", "default-terminal", "screen", ";", "set", "-s", "exit-empty", "off", ";",
                  "new-session", "-d", "-x", width, "-y", height,
                  "bash", "--norc", "--noprofile", "--noediting")
        test.addCleanup(self.tmux, "kill-server")
        self.wait_for("ready>")

    def tmux(self, *arguments: Any) -> str:
        return subprocess.run([*self._command, *map(str, arguments)], check=True, stdout=subprocess.PIPE,
                              stdin=subprocess.DEVNULL, **self._options).stdout.decode()

    def press(self, *keys: str) -> None:
        """Presses keys, which are named as in tmux, such as Enter or C-z."""
        self.tmux("send-keys", *keys)

    def type(self, text: str) -> None:
        self.tmux("send-keys", "-l", "--", text)

    def enter(self, line: str) -> None:
        self.type(line + "\n")

    def resize(self, width: int, height: int) -> None:
        self.tmux("resize-window", "-x", width, "-y", height)

    def show(self, variables: str) -> str:
        """Expands tmux's formats, such as #{alternate_on}."""
        return self.tmux("display", "-p", variables).strip()

    def screen(self) -> str:
        return self.tmux("capture-pane", "-p")

    def modes(self) -> tuple[str, str]:
        """Returns the state that a full-screen program must restore: the screen, cursor and keypad modes,
        and the termios settings."""
        line = subprocess.run(["stty", "-g", "-F", self.show("#{pane_tty}")], check=True, capture_output=True)
        return self.show("#{alternate_on} #{cursor_flag} #{keypad_cursor_flag}"), line.stdout.decode()

    def wait_until(self, condition: Callable[[str], Any], what: str) -> Any:
        try:
            return harness.wait_until(lambda: condition(self.screen()), what)
        except AssertionError as error:
            raise AssertionError(f"{error}, and the screen is:\n{self.screen()}") from None

    def wait_for(self, pattern: str) -> re.Match:
        return self.wait_until(lambda screen: re.search(pattern, screen, re.M), repr(pattern))
