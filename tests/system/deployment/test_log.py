"""The daemon's log, when a line is too long or nobody reads."""

import fcntl
import os

import harness
from protocol_case import ProtocolTest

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

    def test_a_stalled_log_holds_nobody_up_and_says_what_it_lost(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, writer)
        size = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        os.write(writer, bytes(size))
        self.launch_daemon(harness.ISOPORTD, "--socket", self.socket_path, stderr=writer)
        client = self.connect()
        self.spawn(client, PRINTER, name="p")
        for _ in range(3):
            client.call("printer", "lost")
        os.read(reader, size)
        client.call("printer", "kept")
        self.assertEqual(os.read(reader, size), b"isoportd: p: kept [after 3 lost to a stalled log]\n")
