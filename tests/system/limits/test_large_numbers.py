"""Sizes, counts and times that do not fit in 32 bits. These tests matter most against a 32-bit build."""

import json
import os

import harness
from fs_case import FilesTest
from lua_case import LuaTest
from net_case import NetTest
from word_size import LARGEST_SIZE

GIB = 1 << 30


class Limits(LuaTest):
    def test_a_limit_of_4_gib_holds_as_much_as_the_daemon_can_address(self):
        keys = ("memory", "user_memory", "isolate_memory", "mailbox_size")
        self.start_daemon(**dict.fromkeys(keys, "4GiB"))
        limits = self.status()["limits"]
        self.assertEqual([limits[key] for key in keys], [min(4 * GIB, LARGEST_SIZE)] * len(keys))
        self.check("""
            inbox:send(("x"):rep(1 << 20))
            print(#inbox:receive()) --> 1048576
        """)

    def test_an_isolate_may_be_given_4_gib(self):
        isolate = self.spawn_lua('local iso = require "isoport"; iso.register("big", iso.port(print))',
                                 "--memory", "4GiB")
        report = json.loads(self.cli_output("inspect", isolate, "--json"))
        self.assertEqual(report["memory_limit"], min(4 * GIB, LARGEST_SIZE))


class Rows(harness.SystemTest):
    def test_a_limit_of_just_over_4_billion_rows_shows_them_all(self):
        for name in ("first", "second", "third"):
            self.spawn_lua('require("isoport").port(print)', "--name", name)
        for command in (["isolates"], ["top", "--count", 1, "--interval", "100ms"]):
            output = self.cli_output(*command, "--limit", (1 << 32) + 1)
            for name in ("first", "second", "third"):
                self.assertIn(name, output)


class Files(FilesTest):
    def test_a_file_past_4_gib_is_measured_and_appended_to_but_not_read(self):
        path = self.data / "sparse"
        path.touch()
        os.truncate(path, 4 * GIB + 5)
        self.check("""
            print(fs.stat("data/sparse").size) --> 4294967301
            print(code(fs.read, "data/sparse")) --> too_large
            fs.append("data/sparse", "more")
            print(fs.stat("data/sparse").size) --> 4294967305
        """)

    def test_a_file_from_after_2038_has_its_time_and_can_be_read(self):
        path = self.data / "later"
        path.write_text("content")
        # A 32-bit Python may be unable to set such a time.
        self.assertEqual(self.run_program("touch", "--date=@2500000000", path).returncode, 0)
        self.check("""
            print(fs.stat("data/later").modified == 2500000000000) --> true
            print(fs.read("data/later")) --> content
        """)


class Sockets(NetTest):
    def test_a_read_of_just_over_4_gib_is_too_large(self):
        self.check("""
            local client, peer = pair()
            client:write("x")
            print(code(peer.read, peer, (1 << 32) + 1)) --> too_large
        """)
