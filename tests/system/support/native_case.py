"""Support for tests of native isolates. Modules are built with the daemon's $CC, $CFLAGS and $LDFLAGS.

Most tests use the probe, a module that runs the commands sent to it and reports the events that it gets to
the name "boss". tests/modules/probe.h describes it.
"""

import os
import shlex

import wire
from build_tree import COMPILER, SOURCE, class_folder, output_of
from protocol_case import ProtocolTest

MODULES = SOURCE / "tests/modules"
HANDLE_PARTS = ("control_port", "pause_capability", "terminate_capability")


def build_module(target, *words):
    output_of(*COMPILER, "-O0", "-shared", "-fPIC", f"-I{SOURCE}/proto", f"-I{SOURCE}/daemon/native",
              "-o", target, *words)
    return target


def build_probe(folder):
    msgpack_flags = output_of("sh", "-c", "pkg-config --cflags msgpack-c || pkg-config --cflags msgpack")
    return build_module(folder / "probe.so", "-D_GNU_SOURCE", f"-I{SOURCE}", *shlex.split(msgpack_flags),
                        *MODULES.glob("probe*.c"), SOURCE / "proto/buffer.c", SOURCE / "proto/reader.c")


def packed(value):
    """Encodes a value as msgpack, which is how the probe takes a message that it is to send."""
    return wire.encode(value)


def as_list(handle):
    """Converts an isolate's handle to the list of integers that the probe uses for handles."""
    return [handle["id"], *(wire.number_of(handle[part]) for part in HANDLE_PARTS)]


def as_map(handle):
    return dict(zip(("id", *HANDLE_PARTS), handle))


class WithProbe:
    """A mixin that builds the probe as `module`, and reads its reports from the client `self.boss`."""

    @classmethod
    def setUpClass(cls):
        cls.module = build_probe(class_folder(cls))

    def next_message(self):
        return self.boss.receive().message

    def expect(self, kind, **wanted):
        """Asserts that the probe's next report has this kind and these fields, and returns the report."""
        actual, event = self.next_message()
        event["data"] = wire.decode(event["data"])
        self.assertEqual((actual, {key: event[key] for key in wanted}), (kind, wanted))
        return event


class ProbeTest(WithProbe, ProtocolTest):
    """Connects each test as the client "boss", which sends commands to the probe."""

    def setUp(self):
        super().setUp()
        self.boss, self.port = self.holder("boss")

    def start_probe(self, name="probe", **params):
        return self.boss.request("spawn", path=str(self.module), message=["serve", name], name=name, **params)

    def do(self, *command, to="probe"):
        return self.boss.call(to, command)

    def expect_nothing(self):
        """Asserts that the probe has no event to report. A timer of 0 ms fires after all queued events, so
        its report must be the next."""
        self.expect("timer", ticket=self.do("timer", 0))

    def watch_end(self, handle):
        self.boss.request("watch", port=handle["control_port"], listener=self.port)

    def expect_end(self, reason):
        self.assertEqual(self.next_message()["reason"], reason)

    def open_gate(self):
        """Returns the path of a FIFO for the probe's `block` command, and a function that unblocks it."""
        path = self.folder / "gate"
        os.mkfifo(path)
        fifo = open(path, "r+b", buffering=0)
        self.addCleanup(fifo.close)
        return str(path), lambda: fifo.write(b"x")
