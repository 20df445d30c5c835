"""The daemon's log, when a line is too long, nobody reads or the disk stalls."""

import fcntl
import os
import re
import select

import pytest

import harness
from build_tree import output_of
from native_case import MODULES
from protocol_case import ProtocolTest

pytestmark = pytest.mark.tsan

PRINTER = 'local iso = require "isoport"; iso.register("printer", iso.port(function(m) print(m) end))'


class Log(ProtocolTest):
    def test_a_long_line_is_cut_between_characters(self):
        client = self.connect()
        self.spawn(client, PRINTER, name="p")
        for text in ("é" * 2000, "\x01" * 2900):
            client.call("printer", text)
        accents, controls = self.daemon.log.splitlines()
        self.assertRegex(accents, r"^isoportd: p: é{1400,1500} \[cut\]$")
        self.assertRegex(controls, r"^isoportd: p: (\\x01){700,750}.{0,3} \[cut\]$")


class Stalled(ProtocolTest):
    def lose_a_post(self, client, name):
        """The daemon logs this dead letter while it holds the registry."""
        holder = self.connect(name, reports=True)
        client.post(holder.open(), None)
        holder.receive()
        self.disconnect(holder)
        return (f"isoportd: 1 dead letter, unfinished by client {holder.hello['id']} ({name}, "
                f"pid {os.getpid()}): its receiver disconnected")


class StalledPipe(Stalled):
    def setUp(self):
        super().setUp()
        self.reader, writer = os.pipe()
        self.addCleanup(os.close, self.reader)
        self.addCleanup(os.close, writer)
        self.size = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        os.write(writer, bytes(self.size))
        self.launch_daemon(harness.ISOPORTD, "--socket", self.socket_path, stderr=writer)
        self.client = self.connect()
        self.spawn(self.client, PRINTER, name="p")

    def read_until(self, end):
        data = b""
        while not data.endswith(end):
            self.assertTrue(select.select([self.reader], [], [], harness.DEADLINE)[0], data[-200:])
            data += os.read(self.reader, 65536)
        return data[self.size:].decode().splitlines()

    def test_it_holds_nobody_up_and_gets_its_lines_when_it_moves_again(self):
        self.client.call("printer", "first")
        lost = self.lose_a_post(self.client, "worker")
        self.client.call("printer", "last")
        self.assertEqual(self.read_until(b"last\n"), ["isoportd: p: first", lost, "isoportd: p: last"])

    def test_prints_that_do_not_fit_are_counted_and_leave_room_for_warnings(self):
        texts = [f"{number:02000}" for number in range(400)]
        for text in texts:
            self.client.call("printer", text)
        lost = self.lose_a_post(self.client, "worker")
        *prints, warning, count = self.read_until(b"could not be written\n")
        kept = 256 * 1024 // len(f"isoportd: p: {texts[0]}\n")
        self.assertEqual((prints, warning), ([f"isoportd: p: {text}" for text in texts[:kept]], lost))
        self.assertEqual(re.findall(r"^isoportd: (\d+) lines were lost, because the log was stalled", count),
                         [str(400 - kept)])

    def test_it_does_not_keep_the_daemon_from_exiting(self):
        self.client.call("printer", "never written")
        self.assertEqual(self.daemon.stop(), 0)


class StalledDisk(Stalled):
    def test_it_holds_nobody_up_and_gets_its_lines_when_it_moves_again(self):
        library = self.folder / "slow_disk.so"
        output_of(*os.environ.get("CC", "cc").split(), "-shared", "-fPIC", "-o", library,
                  MODULES / "slow_disk.c")
        gate, reached = self.write_file("gate", ""), self.folder / "reached"
        self.launch_daemon(harness.ISOPORTD, "--socket", self.socket_path, env={
            "LD_PRELOAD": library, "SLOW_LOG": gate, "SLOW_DISK_REACHED": reached,
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"})
        client = self.connect()
        first = self.lose_a_post(client, "first")
        self.wait_until(reached.exists, "the write to stall")
        second = self.lose_a_post(client, "second")
        self.assertEqual((self.status()["dead_letters"], self.daemon.log), (2, ""))
        gate.unlink()
        self.wait_until(lambda: self.daemon.log.splitlines() == [first, second], "both lines")
