"""One service, written in Lua, in Python, as a C program and as a module, passes one set of tests.

The four are in conf/examples/lights. The tests use the command line and the Python client.
"""

import json
import os
import signal
import sys

import isoport
import wire
from access_case import AccessTest, User, needs_root, rule
from example_case import ExampleTest
from python_case import PACKAGE, PythonTest

INTERFACE = {
    "description": "The lights of the house",
    "methods": {
        "count": {"description": "Counts from 1", "params": {"to": "integer"}, "streams": True},
        "get": {"description": "Gives one room's level", "params": {"room": "string"}, "returns": "integer",
                "errors": ["NoSuchRoom"]},
        "keep_on": {"description": "Posts true to a lamp, and false once the call is cancelled",
                    "params": {"lamp": "port"}, "streams": True},
        "preview": {"description": "Gives a scene back as the service understands it",
                    "params": {"icon": "bytes?", "levels": "map?", "name": "string", "note": "any?",
                               "on": "boolean?", "owner": "port?", "rooms": "array?", "sound": "descriptor?",
                               "warmth": "number?"},
                    "returns": "map"},
        "set": {"description": "Dims one room", "params": {"level": "integer?", "room": "string"},
                "returns": "integer", "errors": ["NoSuchRoom", "BadLevel"]},
        "statistics": {"description": "Says how many streams are open, and how many parts they have all sent",
                       "returns": "map"},
        "whoami": {"description": "Gives the caller's uid, gid and groups", "returns": "map"},
    },
}
GUEST = User(61001, 61002, (61003, 61004))
ENDLESS = 10**15


class Rules:
    def setUp(self):
        super().setUp()
        self.start_with(rule(GUEST, call={"lights": ["whoami"]}))
        self.program = self.start_service()
        self.wait_for_name("lights")
        self.python = self.client(descriptors=True)
        self.lights = self.python.proxy("lights")

    def tearDown(self):
        self.assertEqual(self.daemon.log, "")
        if self.program:
            self.assertEqual((self.program.returncode, self.program.stderr), (None, ""))

    def call(self, method, params):
        return self.run_cli("call", "lights", method, json.dumps(params))

    def wait_for_streams(self, count):
        self.wait_until(lambda: self.lights.statistics()["streams"] == count, f"{count} open streams")

    def test_describe(self):
        self.assertEqual(self.python.describe("lights"), INTERFACE)
        self.assertEqual(self.cli_output("describe", "lights", "--json"),
                         json.dumps(INTERFACE, separators=(",", ":")) + "\n")
        text = self.cli_output("describe", "lights")
        for words in "The lights of the house", "Dims one room", "BadLevel", *INTERFACE["methods"]:
            self.assertIn(words, text)

    def test_calls_and_posts_with_optional_and_null_params(self):
        self.assertEqual(self.call("set", {"room": "hall", "level": 40}).stdout, "40\n")
        self.assertEqual(self.call("set", {"room": "kitchen"}).stdout, "100\n")
        self.assertEqual([self.lights.get(room=room) for room in ("hall", "kitchen")], [40, 100])
        self.assertEqual([self.lights.set(room="hall", level=level) for level in (0, None)], [0, 100])
        self.cli_output("post", "lights", "set", '{"room": "hall", "level": 7}')
        self.assertEqual(self.lights.get(room="hall"), 7)
        for nothing in None, [], {}:
            self.assertEqual(self.python.call_method("lights", "statistics", nothing),
                             {"streams": 0, "parts": 0})

    def test_each_type_of_param_arrives_as_it_was_sent(self):
        scene = {"name": "é\0", "on": False, "warmth": 2.5, "icon": b"\xff\0", "rooms": ["hall", 1],
                 "levels": {"hall": -2**63}, "owner": self.python.open_port(), "note": {"a": [1.0]}}
        for given, seen in [
            (scene, scene),
            ({"name": "", "warmth": 3, "icon": b"text", "note": b""},) * 2,
            ({**dict.fromkeys(scene), "name": "nulls"}, {"name": "nulls"}),
            ({"name": "", "rooms": {}, "levels": [], "note": []},
             {"name": "", "rooms": [], "levels": {}, "note": []}),
            ({"name": "", "rooms": [], "levels": {}, "note": {}},) * 2,
        ]:
            with self.subTest(given):
                got = self.lights.preview(**given)
                # By repr, so that 3 is not 3.0, and False is not 0.
                self.assertEqual(repr(sorted(got.items())), repr(sorted(seen.items())))

    def test_an_empty_container_of_any_width_becomes_the_declared_kind(self):
        for array, table in (b"\xdc\0\0", b"\xde\0\0"), (b"\xdd\0\0\0\0", b"\xdf\0\0\0\0"):
            scene = wire.Raw(b"\x83\xa4name\xa0\xa5rooms" + table + b"\xa6levels" + array)
            self.assertEqual(self.observer.call("lights", scene, method="preview"),
                             {"name": "", "rooms": [], "levels": {}})

    def test_a_descriptor_comes_back_as_the_same_file(self):
        with open(self.write_file("chime", "ding"), "rb") as file, isoport.Descriptor(file) as sound:
            with self.lights.preview(name="", sound=sound)["sound"] as returned:
                self.assertTrue(os.path.sameopenfile(file.fileno(), returned.fileno()))

    def test_a_mistake_never_reaches_the_handler(self):
        for method, params, words in [("ste", {}, '"set"'), ("set", {"rom": "hall"}, '"room"'),
                                      ("set", {"room": None}, '"room"'), ("set", ["hall"], "map"),
                                      ("set", {"room": "hall", "level": 1.0}, '"level"'),
                                      ("preview", {"name": "", "icon": "text"}, '"icon"')]:
            with self.subTest(params), self.raises(isoport.Invalid, words, delivered=False):
                self.python.call_method("lights", method, params)
        self.assertRegex(self.call("set", {"room": 5}).stderr, r'^isoport: invalid: .*"room"')
        self.assertEqual(self.lights.get(room="hall"), 0)

    def test_a_failure_has_its_name(self):
        with self.raises(isoport.Failed, name="NoSuchRoom", message="there is no room attic", data=None):
            self.lights.get(room="attic")
        for level in -1, 101, 2**63 - 1:
            with self.subTest(level), self.raises(isoport.Failed, name="BadLevel"):
                self.lights.set(room="hall", level=level)
        result = self.run_cli("call", "--json", "lights", "set", '{"room": "attic"}')
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        error = json.loads(result.stderr)
        self.assertEqual([error[key] for key in ("code", "name", "message")],
                         ["failed", "NoSuchRoom", "there is no room attic"])

    def test_a_stream_gives_its_parts_in_order(self):
        self.assertEqual([self.call("count", {"to": to}).stdout for to in (2, 0)], ["1\n2\n", ""])
        stream = self.lights.count(to=10_000)  # more than one window
        self.assertEqual(list(stream), list(range(1, 10_001)))
        self.assertIsNone(stream.result)
        self.assertEqual(self.lights.statistics(), {"streams": 0, "parts": 10_002})

    def test_a_slow_reader_holds_back_only_its_own_stream(self):
        fitting, cost = 0, 0
        while (cost := cost + wire.part_cost(fitting + 1)) <= wire.STREAM_WINDOW:
            fitting += 1
        slow = self.client().stream("lights", "count", {"to": ENDLESS})
        self.wait_until(lambda: self.lights.statistics()["parts"] >= fitting, "the window to fill")
        self.assertEqual(list(self.lights.count(to=3)), [1, 2, 3])
        self.assertEqual(self.lights.statistics(), {"streams": 1, "parts": fitting + 3})
        self.assertEqual([next(slow) for _ in range(fitting + 10)], list(range(1, fitting + 11)))
        slow.cancel()
        self.wait_for_streams(0)

    def test_a_fast_reader_holds_back_nobody_and_its_death_cancels_the_stream(self):
        with open(os.devnull, "w") as nowhere:
            reader = self.start_cli("call", "lights", "count", json.dumps({"to": ENDLESS}), stdout=nowhere)
        self.wait_for_streams(1)
        self.assertEqual(self.lights.set(room="hall"), 100)
        reader.kill()
        self.wait_for_streams(0)

    def test_a_handler_learns_that_its_caller_has_cancelled_or_gone(self):
        lamp = self.python.open_port()

        def switched():
            return self.python.receive(timeout=wire.DEADLINE).value

        stream = self.client().stream("lights", "keep_on", {"lamp": lamp})
        self.assertIs(switched(), True)
        self.assertEqual(self.lights.get(room="hall"), 0)
        with self.raises(isoport.Timeout):
            self.python.receive(timeout=0)
        stream.cancel()
        self.assertIs(switched(), False)

        command = self.start_cli("call", "lights", "keep_on", json.dumps({"lamp": {"$port": lamp.id}}))
        self.assertIs(switched(), True)
        command.stop(signal.SIGINT)
        self.assertIs(switched(), False)

    def test_a_handler_knows_its_caller(self):
        self.assertEqual(self.lights.whoami(),
                         {"uid": os.geteuid(), "gid": os.getegid(), "groups": sorted(os.getgroups())})

    @needs_root
    def test_a_handler_knows_another_users_groups(self):
        result = self.run_cli_as(GUEST, "call", "lights", "whoami", "{}")
        self.assertEqual(json.loads(result.stdout), {"uid": 61001, "gid": 61002, "groups": [61003, 61004]})


class LightsTest(ExampleTest, PythonTest, AccessTest):
    def spawn(self, name):
        self.cli_output("spawn", self.examples / "lights" / name)


class InLua(Rules, LightsTest):
    def start_service(self):
        self.spawn("lights.lua")


class InPython(Rules, LightsTest):
    def start_service(self):
        return self.start_program(sys.executable, "-B", "-W", "default", self.examples / "lights/lights.py",
                                  env={"PYTHONPATH": PACKAGE})


class InACProgram(Rules, LightsTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.build_example("lights/lights_program.c")

    def start_service(self):
        return self.start_program(self.examples / "lights/lights")


class InAModule(Rules, LightsTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.build_example("lights/lights_module.c")

    def start_service(self):
        self.spawn("lights.so")
