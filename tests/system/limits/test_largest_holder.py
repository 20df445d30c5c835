"""At the limits `memory` and `user_memory` the largest holder pays, and small services go on."""

import itertools
import json
import re

import pytest

from access_case import ALICE, AccessTest, needs_root, rule
from harness import ISOPORTD
from native_case import WithProbe
from protocol_case import KIB, NEVER
from wire import FOREVER, Refused

pytestmark = [pytest.mark.asan, pytest.mark.tsan]

MIB = 1024 * KIB
MEMORY = 8 * MIB
LABEL = "x" * 200

# Its heap grows with each call, to about 100 KiB, and its answers show that it has kept its state.
SERVICE = """
    local iso, kept, count = require "isoport", {}, 0
    iso.register(..., iso.port(function()
      count = count + 1
      kept[count % 100] = ("x"):rep(1000) .. count
      return count
    end))
"""

# A call makes its tree take about that many KiB. It keeps running if it is refused.
GROWER = """
    local iso = require "isoport"
    iso.register(..., iso.port(function(kib)
      for count = 1, kib // 64 do
        local ok, failure = pcall(iso.spawn, function() iso.port() end, ("x"):rep(64 * 1024), {paused = true})
        if not ok then return tostring(failure) end
        if count % 8 == 0 then collectgarbage() end
      end
    end))
"""

# What a child does to take a few hundred KiB. The root starts such children until it is refused.
LEAKS = {
    "children": 'for _ = 1, 20 do pcall(iso.spawn, function() iso.port() end) end',
    "heap": 'kept = {} for n = 1, 2000 do kept[n] = {n} end',
    "ports": 'kept = {} for n = 1, 500 do kept[n] = iso.port() end',
    "timers": 'for _ = 1, 500 do iso.timer(1e6, print) end',
    "watches": 'local own = iso.port() for _ = 1, 300 do iso.watch(iso.port(), own) end',
    "buffers": 'kept = iso.bytes(("x"):rep(100000))',
    "mail": 'local own = iso.port() for _ = 1, 20 do own:send(("x"):rep(10000)) end',
}


class HolderTest(AccessTest):
    limits = {"send_timeout": NEVER, "call_timeout": NEVER}
    memory_limit = None

    def start(self, isolates=(), **limits):
        """Starts the daemon with one small service that is supervised and one that is not."""
        self.folder.chmod(0o755)
        self.write_lua(SERVICE, "service.lua")
        config = self.write_file("isoport.json", json.dumps({
            "isolates": {"supervised": {"script": "service.lua", "message": "supervised"}, **dict(isolates)},
            "access": [rule(ALICE, send=["*"], own=["*"])],
            "limits": {**self.limits, "memory": MEMORY, **limits}}))
        self.launch_daemon(ISOPORTD, "--socket", self.socket_path, "--config", config)
        self.spawn(self.observer, SERVICE, message="plain", name="plain")
        self.calls = 0

    def connect(self, name=None, hello=True, **params):
        """Rings would be a large part of so little memory."""
        return super().connect(name, hello, transport="socket", **params)

    def grower(self, name):
        return self.spawn(self.observer, GROWER, message=name, name=name)

    def assert_services_go_on(self):
        """The caller is a new connection, which can also open a port and list."""
        caller = self.connect()
        caller.open()
        for _ in range(120):
            self.calls += 1
            self.assertEqual([caller.call(name, None) for name in ("plain", "supervised")], [self.calls] * 2)
        self.assertLessEqual({"plain", "supervised"}, {row["name"] for row in caller.rows("isolates")})
        self.assertLessEqual(self.status()["memory"], self.status()["limits"]["memory"] * 5 // 4)
        self.disconnect(caller)

    def assert_is_refused_and_others_go_on(self, holder):
        self.wait_for_log(holder, "holds the most memory", f"is refused more (limit memory, {MEMORY} bytes)")
        self.assert_services_go_on()
        self.assertEqual(self.ended(), [])

    def ended(self):
        return re.findall(r"ended (.*), which held the most memory", self.daemon.log)

    def grow_until_one_is_ended(self, name):
        count = len(self.ended())
        while self.status()["memory"] <= MEMORY * 9 // 8 + 64 * KIB and len(self.ended()) == count:
            self.assertIsNone(self.observer.call(name, 64))
        self.wait_until(lambda: len(self.ended()) > count, "a holder to be ended")

    def repeat_until_refused(self, client, start, limit="limit memory"):
        for first in range(0, 200_000, 100):
            for number in range(first, first + 100):
                start(number)
            client.request("throttle", on=False)  # not sync, which would wait for blocked posts
            errors = [result.error for some in client.results.values() for result in some if result.error]
            client.results.clear()
            if errors:
                self.assertEqual({error["code"] for error in errors}, {"limit"})
                self.assertIn(limit, errors[0]["message"])
                return errors[0]["message"]
        self.fail("there is no bound")


class Trees(HolderTest):
    def check_leak(self, code):
        self.start()
        leak = self.spawn(self.observer, f"""
            local iso = require "isoport"
            local function leak() iso.port() {code} end
            local exits = iso.port()
            iso.timer(0, function()
              while pcall(iso.spawn, leak, nil, {{on_exit = exits}}) do iso.sleep(1) end
            end)
        """, name="leak")
        self.assert_is_refused_and_others_go_on(f"the tree of isolate {leak['id']} (leak)")

    def test_a_refused_spawn_names_the_tree_which_lives_on_and_can_be_killed(self):
        self.start()
        leak = self.grower("leak")
        self.assertIn(f"memory ({MEMORY} bytes), and the tree of isolate {leak['id']} (leak) holds the most",
                      self.observer.call("leak", 2 * MEMORY // KIB))
        self.assert_is_refused_and_others_go_on("(leak)")
        self.assertEqual(self.lua_lines('print("a script still runs")'), ["a script still runs"])
        self.assertEqual(self.run_cli("kill", "leak").returncode, 0)

    def test_a_small_service_restarts_and_reloads_at_the_limit(self):
        self.start()
        self.grower("leak")
        self.assertIn("holds the most", self.observer.call("leak", 2 * MEMORY // KIB))
        for command in ("kill", "reload"):
            self.assertEqual(self.observer.call("supervised", None), 1)
            self.cli_output(command, "supervised")
        self.assert_services_go_on()

    def test_the_largest_tree_is_ended_when_others_need_its_memory(self):
        self.start()
        leak, _ = self.grower("leak"), self.grower("medium")
        listener, port = self.holder()
        listener.request("add_error_listener", isolate=leak["control_port"], listener=port)
        self.assertIn("holds the most", self.observer.call("leak", 2 * MEMORY // KIB))
        self.grow_until_one_is_ended("medium")
        self.assertEqual(self.ended(), [f"the tree of isolate {leak['id']} (leak)"])
        held, total = map(int, re.search(rf"(\d+) bytes of (\d+), because others needed room "
                                         rf"\(limit memory, {MEMORY} bytes\)", self.daemon.log).groups())
        self.assertTrue(MEMORY * 7 // 8 < held <= MEMORY < total * 8 / 9, (held, total))
        self.assertEqual(listener.receive().message[0],
                         "limit: its tree was ended, because it held the most of the daemon's memory, "
                         "past the limit memory")
        self.wait_until(lambda: self.status()["memory"] < MEMORY // 4, "the whole tree to end")
        self.assertIsNone(self.observer.call("medium", 2048))
        self.assert_services_go_on()

    def test_a_tree_is_ended_after_its_root_has_gone(self):
        self.start()
        leak, _ = self.grower("leak"), self.grower("medium")
        self.observer.call("leak", 2 * MEMORY // KIB)
        self.control(self.observer, "kill", leak)
        self.grow_until_one_is_ended("medium")
        self.assertEqual(self.ended(), [f"the tree of isolate {leak['id']} (leak)"])
        self.wait_until(lambda: self.status()["memory"] < MEMORY // 4, "the whole tree to end")

    def test_a_reloaded_tree_keeps_what_it_holds(self):
        self.start()
        self.spawn_lua(GROWER, '"leak"', "--name", "leak")
        self.grower("medium")
        self.assertIsNone(self.observer.call("leak", 6 * KIB))
        self.cli_output("reload", "leak")
        successor = self.wait_for_state("idle", "leak")
        self.assertIn("holds the most", self.observer.call("leak", 4 * KIB))
        self.grow_until_one_is_ended("medium")
        self.assertEqual(self.ended(), [f"the tree of isolate {successor['id']} (leak)"])
        self.wait_until(lambda: self.status()["memory"] < MEMORY // 4, "the whole tree to end")

    def test_a_supervised_offender_pays_again_after_each_restart(self):
        self.write_lua(GROWER, "grower.lua")
        self.start({"leak": {"script": "grower.lua", "message": "leak"}})
        for life in range(1, 4):
            self.assertIn("holds the most", self.observer.call("leak", 2 * MEMORY // KIB))
            self.grower(f"medium{life}")
            self.grow_until_one_is_ended(f"medium{life}")
            self.wait_until(lambda: self.status()["memory"] < MEMORY * 3 // 4, "the whole tree to end")
            self.assert_services_go_on()
        self.assertEqual([title.endswith("(leak)") for title in self.ended()], [True] * 3)
        self.wait_until(lambda: self.rows("isolates", name="leak", configured=True, restarts=3), "a restart")

    def test_many_medium_trees_that_leak_at_once(self):
        self.start(memory="32MiB")
        for number in range(24):
            self.spawn(self.observer, """
                local iso, kept = require "isoport", {}
                iso.register(..., iso.port(function()
                  while true do kept[#kept + 1] = ("x"):rep(100000) iso.sleep(1) end
                end))
            """, message=f"leak{number}", name="leak")
        calls = [self.observer.start_call(f"leak{number}", None) for number in range(24)]
        self.assert_services_go_on()
        self.assertEqual({self.observer.result(call).code for call in calls}, {"closed"})
        self.assert_services_go_on()

    def test_scripts_that_are_started_without_end_run_out_before_any_service_pays(self):
        self.start()
        with self.assertRaisesRegex(Refused, "limit memory"):
            for _ in range(5000):
                self.spawn(self.observer, 'require("isoport").port()')
        self.assert_services_go_on()
        self.assertEqual(self.ended(), [])


for kind, source in LEAKS.items():
    setattr(Trees, f"test_a_tree_that_leaks_{kind}", lambda self, source=source: self.check_leak(source))


class Modules(WithProbe, HolderTest):
    def test_a_module_that_holds_the_most_is_refused_and_then_ended(self):
        self.start()
        self.boss, self.port = self.holder("boss")
        probe = self.boss.request("spawn", path=str(self.module), message=["serve", "probe"], name="probe")
        self.boss.call("probe", ["resize", (MEMORY - self.status()["memory"]) * 7 // 8])
        with self.refused("failed", "limit memory", "(probe) holds the most"):
            self.boss.call("probe", ["resize", 8 * MIB])
        self.assert_is_refused_and_others_go_on("(probe)")
        self.grower("medium")
        self.grow_until_one_is_ended("medium")
        self.assertEqual(self.ended(), [f"the tree of isolate {probe['id']} (probe)"])


class Clients(HolderTest):
    def setUp(self):
        super().setUp()
        self.start(mailbox_size="64KiB")
        self.leak = self.connect("leak", reports=True)
        self.title = f"client {self.leak.hello['id']} (leak, pid"

    def leak_ports(self):
        return self.repeat_until_refused(self.leak, lambda _: self.leak.start_request("open", label=LABEL))

    def test_a_client_that_leaks_ports(self):
        self.assertIn(self.title, self.leak_ports())
        self.assert_is_refused_and_others_go_on(self.title)

    def test_a_client_that_leaks_lookups(self):
        self.repeat_until_refused(
            self.leak, lambda n: self.leak.start_request("lookup", name=f"{n:x>200}", wait_ms=FOREVER))
        self.assert_is_refused_and_others_go_on(self.title)

    def test_a_client_that_leaks_calls(self):
        callees = [self.holder() for _ in range(8)]

        def call(number):
            callee, port = callees[number // 100 % 8]
            self.leak.start_call(port, None)
            if number % 100 == 99:  # the callee reads the calls, and answers none
                self.leak.request("throttle", on=False)
                callee.request("sync")

        self.assertIn(self.title, self.repeat_until_refused(self.leak, call))
        self.assert_is_refused_and_others_go_on(self.title)

    def test_a_client_that_leaks_blocked_sends(self):
        _, port = self.throttled()
        self.fill(self.observer, port)
        for _ in range(30):
            self.leak.start_post(port, bytes(60 * KIB))
        self.settle(self.leak)
        for number in range(8):  # each holds less than the client's blocked posts
            self.grower(f"medium{number}")
        for number in itertools.cycle(range(8)):
            if self.status()["memory"] > MEMORY + 64 * KIB:
                break
            self.assertIsNone(self.observer.call(f"medium{number}", 64))
        with self.refused("limit", self.title, "holds the most"):
            self.leak.post(port, bytes(KIB))
        self.assert_is_refused_and_others_go_on(self.title)

    def test_a_client_that_finishes_none_of_its_deliveries(self):
        port, sender = self.leak.open(), self.connect()

        def post(number):
            sender.start_post(port, bytes(100))
            if number % 100 == 99:
                sender.request("sync")
                self.leak.request("sync")

        self.assertIn(self.title, self.repeat_until_refused(sender, post))
        self.assert_is_refused_and_others_go_on(self.title)

    def test_the_largest_client_is_disconnected_when_others_need_its_memory(self):
        self.grower("medium")
        self.leak_ports()
        self.grow_until_one_is_ended("medium")
        self.assert_fatal(self.leak, "limit", "held the most of the daemon's memory, past the limit memory")
        self.assertEqual([title.startswith(self.title) for title in self.ended()], [True])
        self.assert_services_go_on()


class Backlogs(HolderTest):
    def check_backlog(self, name):
        sender = self.connect()
        self.assertIn(f'the queue of the name "{name}" holds the most',
                      self.repeat_until_refused(sender, lambda _: sender.start_post(name, bytes(4 * KIB))))
        self.assert_is_refused_and_others_go_on(f'the queue of the name "{name}"')

    def test_the_backlog_of_a_pool(self):
        self.start()
        member, port = self.throttled()
        member.request("register", name="jobs", port=port, kind="pool", concurrency=1)
        self.check_backlog("jobs")

    def test_the_backlog_of_a_provided_name(self):
        self.write_lua('require("isoport").port()', "late.lua")
        self.start({"late": {"script": "late.lua"}})
        self.check_backlog("late")

    def test_a_service_does_not_die_of_what_others_have_put_in_its_mailbox(self):
        self.start()
        flooded = self.spawn(self.observer, SERVICE, message="flooded")
        self.control(self.observer, "pause", flooded)
        sender = self.connect()
        self.repeat_until_refused(sender, lambda _: sender.start_post("flooded", bytes(4 * KIB)))
        queued = self.rows("isolates", id=flooded["id"])[0]["queued"]
        self.assert_services_go_on()
        self.control(self.observer, "resume", flooded)
        self.wait_until(lambda: self.rows("isolates", id=flooded["id"], queued=0), "the mailbox to drain")
        self.assertEqual(sender.call("flooded", None), queued + 1)


@needs_root
class Users(HolderTest):
    def connect_as(self, user, name=None):
        return super().connect_as(user, name, transport="socket")

    def assert_serves(self, service):
        for number in range(20):
            port = service.open()
            call = self.observer.start_call(port, number)
            self.settle(self.observer)
            delivery = service.receive()
            service.reply(delivery, delivery.message)
            self.assertEqual(self.observer.value(call), number)
            self.assertIsInstance(service.call("plain", None), int)

    def test_a_small_process_of_a_user_goes_on_beside_a_tree_that_leaks(self):
        self.start()
        service = self.connect_as(ALICE)
        self.grower("leak")
        self.assertIn("holds the most", self.observer.call("leak", 2 * MEMORY // KIB))
        self.assert_serves(service)
        self.assert_serves(self.connect_as(ALICE))

    def test_a_small_process_outlives_the_leaks_of_its_own_user(self):
        self.start(user_memory=4 * MIB)
        service, leaks = self.connect_as(ALICE), [self.connect_as(ALICE, f"leak{n}") for n in range(9)]

        def leak_ports(leak):
            self.repeat_until_refused(leak, lambda _: leak.start_request("open", label=LABEL), "user_memory")

        for leak in leaks[:3]:
            leak_ports(leak)
        self.assert_serves(service)
        self.assertEqual(self.ended(), [])
        for leak in leaks[3:]:
            leak_ports(leak)
            self.assert_serves(service)
        self.wait_for_log("ended client", "(leak0, pid", f"of uid {ALICE.uid}, which held the most memory",
                          f"(limit user_memory, {4 * MIB} bytes)")
        self.assert_fatal(leaks[0], "limit", "it held the most of its user's memory")
