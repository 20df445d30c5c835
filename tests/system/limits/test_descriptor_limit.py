"""At its limit on open files the daemon says so, and an administrator can still list and kill."""

import json
import os
import resource
import socket

import pytest

import isoport
from access_case import ALICE, AccessTest, User, needs_root, rule
from native_case import build_module

pytestmark = [pytest.mark.asan, pytest.mark.tsan]

LIMIT = 96
AT_THE_LIMIT = f"the daemon is at its limit on open files ({LIMIT})"
ROOT = User(0, 0)  # Each connection of a User comes from a process of its own.

TAKES_ALL_DESCRIPTORS = """
    #include <isoport-module.h>
    #include <unistd.h>

    static int taken[4096], count;

    static void give_back(void *context) {
        (void)context;
        while (count)
            close(taken[--count]);
    }

    static int start(isom_self *self, const isom_event *event, void *context) {
        (void)event;
        while (count < 4096 && (taken[count] = dup(2)) >= 0)
            count++;
        isom_on_cleanup(self, give_back, context);
        iso_port port;
        return isom_open(self, start, context, &port);
    }

    ISOM_MODULE(start);
"""


class DescriptorTest(AccessTest):
    def setUp(self):
        super().setUp()
        self.leave_descriptors_to_the_daemon()
        self.start_with(rule(ALICE, send=["*"]))
        self.status()
        resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE, (LIMIT, LIMIT))

    def free_descriptors(self):
        return LIMIT - len(os.listdir(f"/proc/{self.daemon.pid}/fd"))

    def connect(self, *arguments, **options):
        return super().connect(*arguments, **options, transport="socket")

    def take_all(self):
        """Opens ordinary connections until only the reserve is left."""
        return [self.connect() for _ in range(self.free_descriptors())]

    def assert_can_list_and_kill(self, name):
        self.assertIn(name, [row["name"] for row in json.loads(self.cli_output("isolates", "--json"))])
        self.assertIn("observer", self.cli_output("clients"))
        self.cli_output("status")
        self.cli_output("kill", name)
        self.assertEqual(self.rows("isolates", name=name), [])


class Administrators(DescriptorTest):
    def test_a_leaky_program_is_told_of_the_limit_and_leaves_room_to_list_and_kill(self):
        self.spawn(self.observer, 'require("isoport").port()', name="victim")
        self.take_all()
        on_reserve = self.connect()
        for client in [self.connect(hello=False) for _ in range(150)]:
            self.assert_fatal(client, "limit", AT_THE_LIMIT, "this process has one", "raise the limit")
        self.assert_can_list_and_kill("victim")
        self.assertIsNone(on_reserve.request("sync"))
        self.assertIn(AT_THE_LIMIT, self.daemon.log)

    def test_the_python_client_and_the_command_show_the_limit(self):
        self.take_all()
        self.connect()
        with self.assertRaises(isoport.Limit) as caught:
            isoport.connect(self.socket_path)
        self.assertIn(AT_THE_LIMIT, str(caught.exception))
        result = self.run_cli("listen", "inbox")
        self.assertEqual(result.returncode, 3, result)
        self.assertIn(f"{AT_THE_LIMIT}, and a connection on one of its reserved descriptors cannot register",
                      result.stderr)

    def test_a_reserved_connection_becomes_an_ordinary_one_when_a_descriptor_is_free(self):
        crowd = self.take_all()
        refused = self.connect()
        refused.start_request("register", name="early", port=refused.open())
        self.assert_fatal(refused, "limit", "cannot register a name")
        promoted = self.connect()
        crowd[0].socket.shutdown(socket.SHUT_WR)
        self.assertRaises(EOFError, crowd[0].read_frame)
        promoted.open("late")
        self.assertIsNone(self.connect().request("sync"))

    def test_a_script_that_keeps_asking_for_sockets_never_gets_the_reserve(self):
        crowd = self.take_all()
        self.spawn(self.observer, """
            local iso, net, kept = require "isoport", require "isoport.net", {}
            iso.sleep(0)
            while true do
              local ok, socket = pcall(net.udp, "127.0.0.1:0")
              if ok then kept[#kept + 1] = socket end
            end
        """, name="greedy", grants={"listen": ["127.0.0.1:*"]})
        for client in crowd[:10]:
            self.disconnect(client)
        self.wait_until(lambda: self.observer.request("inspect", name="greedy")["socket_count"] == 10)
        self.connect()
        for _ in range(300):
            client = self.connect(hello=False)
            self.assert_fatal(client, "limit", AT_THE_LIMIT)
            client.close()
        self.assertEqual(self.observer.request("inspect", name="greedy")["socket_count"], 10)
        self.assert_can_list_and_kill("greedy")

    def test_a_module_that_has_taken_every_descriptor_can_be_killed(self):
        module = build_module(self.folder / "hog.so", self.write_file("hog.c", TAKES_ALL_DESCRIPTORS))
        self.observer.request("spawn", path=str(module), name="hog")
        self.assertEqual(self.free_descriptors(), 0)
        self.assert_can_list_and_kill("hog")
        self.wait_until(lambda: self.free_descriptors() > 20)
        self.connect().open("again")


@needs_root
class ManyProcesses(DescriptorTest):
    def test_the_oldest_reserved_connection_gives_way(self):
        self.spawn(self.observer, 'require("isoport").port()', name="victim")
        self.take_all()
        idlers = [self.connect_as(ROOT, transport="socket") for _ in range(20)]
        for client in idlers[:-4]:
            self.assert_fatal(client, "limit", AT_THE_LIMIT, "to a newer one")
        self.assertEqual([client.request("sync") for client in idlers[-4:]], [None] * 4)
        self.assert_can_list_and_kill("victim")

    def test_a_user_who_is_no_administrator_is_told_of_the_limit(self):
        crowd = self.take_all()
        result = self.run_cli_as(ALICE, "post", "nobody", "1", "--socket", self.socket_path)
        self.assertEqual(result.returncode, 1, result)
        self.assertTrue(result.stderr.startswith(f"isoport: limit: {AT_THE_LIMIT}"), result)
        self.assertIn("for administrators", result.stderr)
        crowd[0].socket.shutdown(socket.SHUT_WR)
        self.assertRaises(EOFError, crowd[0].read_frame)
        self.assertIsNone(self.connect_as(ALICE, transport="socket").request("sync"))
