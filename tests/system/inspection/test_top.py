"""isoport top: its snapshots, and its screen in a real terminal."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
import unittest
from pathlib import Path

from access_case import ALICE, BOB, AccessTest, needs_root, rule
from cli_case import CommandTest
from harness import ISOPORT
from process_group import signal_descendant
from protocol_case import ProtocolTest
from terminal import Terminal, needs_tmux

needs_ncurses = unittest.skipUnless(b"libncursesw.so" in Path(ISOPORT).read_bytes(), "built without ncurses")

IDLE = 'require("isoport").port(print)'
LARGE = 'kept = ("x"):rep(3 << 20) ' + IDLE
CHATTY = """
    local iso = require "isoport"
    local port = iso.port(function() end)
    while true do port:send(1) iso.sleep(10) end
"""
NASTY = "a\x1b]2;x\x07\n\x9b温度"
NASTY_ESCAPED = "a\\x1b]2;x\\x07\\n\\u009b温度"


class TopTest(ProtocolTest, CommandTest):
    def start(self, **sources):
        return {name: self.spawn(self.observer, source, name=name) for name, source in sources.items()}


class Snapshots(TopTest):
    def snapshots(self, *options, count=1):
        output = self.cli_output("top", "--json", "--interval", "50ms", "--count", count, *options)
        return [json.loads(line) for line in output.splitlines()]

    def names(self, *options):
        return [row["name"] for row in self.snapshots(*options)[0]["rows"]]

    def test_without_a_terminal_it_prints_plain_snapshots(self):
        self.start(large=LARGE)
        self.connect(NASTY)
        snapshots = self.cli_output("top", "--count", 2, "--interval", "10ms").split("\n\n")
        self.assertEqual(len(snapshots), 2)
        holdings, activity, headings, *rows = snapshots[1].splitlines()
        self.assertRegex(holdings, r"up 0:00:\d\d  1 isolate  3 clients  1 port  [\d.]+ MiB$")
        self.assertRegex(activity, r"^0 messages/s .* 0 queued  0 refused  0 dead letters")
        self.assertEqual(headings.split(), "id name state messages/s in/s out/s cpu% queued memory".split())
        self.assertRegex(snapshots[1], r"\d  large +idle +0 +0 +0 +0 +0 +[36]\.\d MiB\n")
        self.assertIn(f"{NASTY_ESCAPED} (pid {os.getpid()})", snapshots[1])
        self.assertEqual(len(rows), 4)

    def test_a_rate_is_what_happened_between_two_samples(self):
        sink, port = self.holder("sink")
        for _ in range(300):
            sink.post(port, "before")
        began = time.monotonic()
        top = self.start_cli("top", "--json", "--interval", "100ms", "--filter", "sink")

        def rows():
            return [json.loads(line)["rows"][0] for line in top.lines]

        self.assertEqual(self.wait_until(rows, "a snapshot")[0]["messages"], 0)
        top.send_signal(signal.SIGSTOP)
        for _ in range(50):
            self.observer.post(port, None)
        self.wait_until(lambda: self.rows("clients", name="sink", received=350), "them to arrive")
        top.send_signal(signal.SIGCONT)
        [row] = self.wait_until(lambda: [row for row in rows() if row["in"]], "a rate")
        self.assertGreater(row["in"], 50 / (time.monotonic() - began))
        self.assertEqual(row, {"id": sink.hello["id"], "name": "sink", "kind": "client", "state": "client",
                               "pid": os.getpid(), "messages": row["in"], "in": row["in"], "out": 0,
                               "cpu": None, "memory": None, "queued": 0})

    def test_the_busy_ones_come_first_among_pages_of_idle_ones(self):
        self.start(parent="""
            local iso = require "isoport"
            for _ = 1, 600 do iso.spawn(function() require("isoport").port(print) end) end
        """, chatty=CHATTY)
        self.spawn(self.observer, "while true do end", name="spinner", wait=False)
        top = self.start_cli("top", "--json", "--interval", "50ms", "--limit", 2)

        def found():
            return [snapshot for snapshot in map(json.loads, top.lines)
                    if [(row["name"], row["messages"] > 0) for row in snapshot["rows"]]
                    == [("chatty", True), ("spinner", False)] and snapshot["rows"][1]["cpu"] > 0]

        snapshot = self.wait_until(found, "the two busy isolates")[0]
        self.assertGreaterEqual(snapshot["more"], 600)
        self.assertGreaterEqual(snapshot["status"]["isolates"], 602)

    def test_it_filters_and_sorts_by_its_own_keys(self):
        self.start(job2=IDLE, job10=LARGE, other=IDLE)
        self.assertEqual(self.names("--filter", "ob", "--sort", "name"), ["job2", "job10", "observer"])
        self.assertEqual(self.names("--filter", "kind=isolate", "--filter", "memory<1MiB", "--sort", "-name"),
                         ["other", "job2"])
        self.assertEqual(self.names("--sort", "-memory", "--limit", 1), ["job10"])
        self.assertIn("and 4 more", self.cli_output("top", "--count", 1, "--interval", "10ms", "--limit", 1))

    def test_a_bad_option_is_wrong_usage(self):
        for arguments, word in [(["--sort", "cpu_ms"], "messages, in, out, cpu"),
                                (["--filter", "cpu>x"], "number"), (["--filter", "x" * 300], "filter"),
                                (["--interval", "0"], "10ms"), (["--limit", "0"], "1 or more")]:
            with self.subTest(arguments):
                self.assert_error(self.run_program(ISOPORT, "top", *arguments), 2, "invalid", word)

    def test_it_ends_when_its_reader_or_the_daemon_does(self):
        unread = self.start_cli("top", "--interval", "1h", stdout=subprocess.PIPE)
        unread.popen.stdout.close()
        self.assertEqual((unread.wait(), unread.stderr), (1, ""))
        top = self.start_cli("top", "--interval", "10ms")
        top.wait_for_output("messages/s")
        self.daemon.kill()
        top.wait()
        self.assert_error(top, 3, "disconnected")


@needs_root
class Rights(AccessTest, CommandTest):
    def test_it_needs_the_right_inspect(self):
        self.start_with(rule(ALICE, inspect=True), rule(BOB, send=["*"]))
        self.assertEqual(self.run_cli_as(ALICE, "top", "--count", 1, "--interval", "10ms").returncode, 0)
        self.assert_error(self.run_cli_as(BOB, "top", "--count", 1), 1, "denied", "inspect")


@needs_ncurses
@needs_tmux
class Screen(TopTest):
    def setUp(self):
        super().setUp()
        self.handles = self.start(small=IDLE, large=LARGE, chatty=CHATTY)
        self.terminal = Terminal(self)
        self.modes = self.terminal.modes()

    def start_top(self, *options, interval="100ms"):
        self.terminal.enter(shlex.join([ISOPORT, "top", "--interval", interval, *options]))
        self.terminal.wait_for("3 isolates")
        self.assertNotEqual(self.terminal.modes(), self.modes)
        return self.rows("clients", name="isoport")[0]["pid"]

    def wait_for_rows(self, *names, only=False):
        def matches(screen):
            shown = re.findall(r"^ +\d+  (\S+)", screen, re.M)
            return (shown if only else shown[:len(names)]) == list(names)

        self.terminal.wait_until(matches, f"the rows {names}")

    def assert_left(self, status):
        """The shell is back, with the terminal as it was, and with what was on it."""
        self.terminal.wait_for(r"(?s)top --interval.*ready>")
        self.assertEqual(self.terminal.modes(), self.modes)
        self.terminal.enter('echo "status $?."')
        self.assertEqual(int(self.terminal.wait_for(r"status (\d+)\.")[1]), status, self.terminal.screen())

    def test_it_sorts_filters_inspects_resizes_and_quits(self):
        terminal = self.terminal
        self.start_top()
        self.wait_for_rows("chatty")
        terminal.press("m")
        self.wait_for_rows("large")
        terminal.wait_for("▾memory")
        terminal.press("n", "r")
        self.wait_for_rows("small", "observer", "large", "isoport", "chatty")
        terminal.press("Left")
        self.wait_for_rows("observer", "small", "large", "chatty", "isoport")

        terminal.type("/l")
        self.wait_for_rows("small", "large", only=True)
        terminal.type(", mem>1MiB\n")
        terminal.wait_for('no key "mem"')
        terminal.press(*["BSpace"] * len(">1MiB"))
        terminal.type("ory<1MiB\n")
        self.wait_for_rows("small", only=True)
        terminal.wait_for("1 of 5 pass the filter: l, memory<1MiB")
        terminal.press("Escape")
        self.wait_for_rows("observer", "small", "large")

        terminal.press("Down", "Down", "Enter")
        terminal.wait_for(rf"^isolate {self.handles['large']['id']} \(large\)\n  state +idle")
        terminal.press("q", "?")
        terminal.wait_for("Inspect what is selected")
        terminal.press("q")

        terminal.resize(60, 10)
        terminal.wait_for(r"(?s)▴id  name +messages/s +cpu% +queued +memory\n.*^q quit.*\n\Z")
        terminal.resize(120, 30)
        terminal.wait_for(r"^(?=.{120}$).*in/s +out/s.*memory$")
        terminal.press("q")
        self.assert_left(0)

    def test_the_selection_stays_with_its_isolate_and_one_that_is_gone_is_only_a_warning(self):
        self.start_top("--sort", "name", "--filter", "kind=isolate")
        self.terminal.press("Down", "Enter")
        self.terminal.wait_for(r"^isolate \d+ \(large\)")
        self.terminal.press("q")
        self.start(a=IDLE)
        self.wait_for_rows("a", "chatty", "large")
        self.terminal.press("Enter")
        self.terminal.wait_for(r"^isolate \d+ \(large\)")
        self.control(self.observer, "kill", self.handles["large"], priority="immediate")
        self.wait_for_death(self.handles["large"])
        self.terminal.press("r")
        self.terminal.wait_until(lambda screen: "q back" not in screen, "a warning")
        self.terminal.press("q")
        self.wait_for_rows("a", "chatty", "small", only=True)

    def test_the_text_of_others_stays_text_and_wide_characters_keep_the_columns(self):
        title = self.terminal.show("#{pane_title}")
        self.spawn(self.observer, IDLE, name=NASTY)
        self.spawn(self.observer, IDLE, name="温" * 80)
        self.control(self.observer, "kill", self.handles["small"], priority="immediate")
        self.control(self.observer, "kill", self.handles["large"], priority="immediate")
        self.start_top("--sort", "name")
        self.terminal.wait_for(re.escape(NASTY_ESCAPED))
        line = self.terminal.wait_for(r"^.*温… *idle.*$")[0]
        self.assertEqual(len(line) + line.count("温"), 100)
        self.terminal.press("Enter")
        self.terminal.wait_for(r"^isolate \d+ \(" + re.escape(NASTY_ESCAPED))
        self.assertEqual(self.terminal.show("#{pane_title}"), title)

    def test_it_survives_a_tiny_window(self):
        self.start_top()
        for size in [(1, 1), (2, 3), (12, 2)]:
            self.terminal.resize(*size)
            self.terminal.press("End", "PPage", "Right", "Enter", "End", "q", "?", "NPage", "q", "/")
            self.terminal.type("温>\n")
            self.terminal.press("C-u", "Enter")
        self.terminal.wait_for(r"\A  name")
        self.terminal.resize(100, 24)
        self.terminal.wait_for(r"(?s)3 isolates.*chatty.*q quit")
        self.terminal.press("q")
        self.terminal.wait_for("ready>")
        self.assertEqual(self.terminal.modes(), self.modes)

    def test_ctrl_c_restores_the_terminal(self):
        self.start_top()
        self.terminal.press("C-c")
        self.assert_left(0)

    def test_sigterm_restores_the_terminal(self):
        signal_descendant(self.start_top(), signal.SIGTERM)
        self.assert_left(128 + signal.SIGTERM)

    def test_the_death_of_the_daemon_restores_the_terminal_and_is_told(self):
        self.start_top(interval="1h")
        self.daemon.kill()
        self.terminal.wait_for("^isoport: disconnected: ")
        self.assert_left(3)

    def test_ctrl_z_gives_the_terminal_back_until_fg(self):
        self.start_top()
        self.terminal.press("C-z")
        self.assert_left(128 + signal.SIGTSTP)
        self.terminal.enter("fg")
        self.terminal.wait_for("3 isolates")
        self.terminal.press("m")
        self.wait_for_rows("large")

    def test_keys_work_while_the_daemon_is_frozen(self):
        self.start_top()
        self.daemon.send_signal(signal.SIGSTOP)
        self.addCleanup(self.daemon.send_signal, signal.SIGCONT)
        self.terminal.press("m")
        self.wait_for_rows("large")
        self.terminal.press("q")
        self.assert_left(0)

    def test_it_goes_when_its_terminal_does(self):
        self.start_top()
        self.terminal.tmux("kill-session")
        self.wait_until(lambda: not self.rows("clients", name="isoport"), "it to leave")

    def test_a_terminal_that_cannot_move_its_cursor_gets_snapshots(self):
        self.terminal.enter(f"TERM=dumb {shlex.quote(ISOPORT)} top --interval 50ms")
        self.terminal.wait_for(r"(?s)3 isolates.*3 isolates")
        self.assertEqual(self.terminal.modes(), self.modes)
