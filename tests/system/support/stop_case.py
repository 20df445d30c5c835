"""The base class for tests of the daemon's stop."""

import contextlib
import json
import os
import re
import signal
from typing import Any, Iterable, Iterator, NamedTuple

import wire
from harness import ISOPORTD, SANITIZED
from protocol_case import NEVER, ProtocolTest

REFUSAL = "the daemon is stopping, and takes no new work"
# For tests that wait for a deadline of the stop. The steps after it have a tenth of this time, or more.
SHORT_STOP = "10s" if SANITIZED else "5s"
LAST_LINE = re.compile(
    r"isoportd: stopped with (\d+) posts? unfinished, (\d+) calls? unanswered and (\d+) sends? refused; "
    r"since the start: accepted (\d+), finished (\d+), dead letters (\d+)\n\Z")


class Totals(NamedTuple):
    """The numbers in the log's last line. The first three are of the stop alone."""
    unfinished: int
    unanswered: int
    refused: int
    accepted: int
    finished: int
    dead_letters: int


class StopTest(ProtocolTest):
    """No deadline ends a step unless a test sets `stop_timeout`. So a step that waits for no reason fails."""

    limits = {"send_timeout": NEVER, "call_timeout": NEVER, "stop_timeout": NEVER}

    def write_config(self, entries: dict, **limits: Any) -> Any:
        """An entry's `script` is its source, and an entry that is a string has no other key."""
        isolates = {}
        for name, entry in entries.items():
            entry = {"script": entry} if isinstance(entry, str) else entry
            isolates[name] = {**entry, "script": self.write_lua(entry["script"], f"{name}.lua").name}
        config = {"isolates": isolates, "limits": {**self.limits, **limits}}
        return self.write_file("isoport.json", json.dumps(config))

    def configure(self, entries: dict, **limits: Any) -> None:
        self.launch_daemon(ISOPORTD, "--config", self.write_config(entries, **limits))

    def begin_stop(self) -> None:
        self.daemon.send_signal(signal.SIGTERM)
        self.wait_until(lambda: not os.path.exists(self.socket_path), "the socket to go")

    def wait_for_refusals(self, *clients: wire.Client) -> None:
        """Returns when the daemon takes no new work from the clients, of which the first must be handling no
        message. This asks with a request, which the log does not count."""
        def refuses() -> bool:
            error = clients[0].result(clients[0].start_request("reload_isolate", name="nobody")).error
            return error is not None and REFUSAL in error["message"]

        self.wait_until(refuses, "the daemon to refuse new work")
        for client in clients:
            self.settle(client)

    @contextlib.contextmanager
    def signalled_while_frozen(self) -> Iterator[None]:
        """What the block sends is waiting in the kernel when the daemon learns that it is to stop."""
        self.daemon.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.daemon.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.daemon.send_signal(signal.SIGTERM)
            self.daemon.send_signal(signal.SIGCONT)

    def post_all(self, to: Any, messages: Iterable) -> None:
        sender = self.connect()
        for message in messages:
            sender.send(wire.POST, 0, to, None, message)
        sender.request("sync")

    def read_to_the_end(self, client: wire.Client) -> list:
        with contextlib.suppress(EOFError):
            while True:
                client.read_frame()
        return [delivery.message for delivery in client.deliveries]

    def assert_stops_without_a_word(self) -> None:
        self.assertEqual((self.daemon.wait(), self.daemon.log), (0, ""))

    def totals(self) -> Totals:
        """Waits for the daemon's exit, and checks that the numbers in its log add up."""
        self.assertEqual(self.daemon.wait(), 0)
        line = LAST_LINE.search(self.daemon.log)
        assert line, self.daemon.log
        totals = Totals(*map(int, line.groups()))
        logged = re.findall(r"^isoportd: (\d+) dead letters?[, ]", self.daemon.log, re.MULTILINE)
        self.assertEqual(totals.accepted, totals.finished + totals.dead_letters)
        self.assertEqual(sum(map(int, logged)), totals.dead_letters)
        return totals

    def log_lines(self) -> list[str]:
        """The log without its last line, and without actors' ids and pids."""
        text = re.sub(r"\d+ \(", "(", re.sub(r", pid \d+", "", self.daemon.log))
        return [line.removeprefix("isoportd: ") for line in text.splitlines()[:-1]]
