"""The method `inspect`, its command, and the warning for a long event."""

import json
import re

import pytest

from access_case import ALICE, BOB, AccessTest, needs_root, rule
from lua_case import LuaTest
from native_case import ProbeTest
from protocol_case import ECHO, NEVER
from supervision_case import SupervisionTest

pytestmark = pytest.mark.tsan


def lines_in(frames):
    return [int(re.search(r"\.lua:(\d+):", frame)[1]) for frame in frames]


class Inspecting(LuaTest):
    def inspect(self, subject, **params):
        key = "id" if isinstance(subject, int) else "name"
        return self.observer.request("inspect", **{key: subject}, **params)

    def test_an_isolate_shows_its_parent_memory_ports_timers_and_last_error(self):
        boss = self.connect("boss")
        handle = self.spawn(boss, """
            iso.register("svc", iso.port(function(m) error(m, 0) end, {label = "front"}))
            local spare = iso.port()
            iso.timer(60000, function()
            end)
            iso.sleep(90000)
        """, name="worker", memory=1 << 20, errors_are_fatal=False)
        boss.post("svc", "it broke")
        found = self.wait_until(lambda: (found := self.inspect("worker"))["last_error"] and found)
        self.wait_until(lambda: self.inspect("worker")["state"] == "idle")
        path = self.folder / "script.lua"
        keys = ("id", "group", "parent", "parent_name", "memory_limit", "last_error")
        self.assertEqual([found[key] for key in keys],
                         [handle["id"], handle["id"], boss.hello["id"], "boss", 1 << 20, "it broke"])
        self.assertEqual([(port["label"], port["names"], port["opened_at"], port["received"])
                          for port in found["ports"]],
                         [("front", ["svc"], f"{path}:1", 1), (None, [], f"{path}:2", 0)])
        self.assertEqual([(timer["at"], round(timer["due_ms"] / 30000)) for timer in found["timers"]],
                         [(f"{path}:3", 2), (f"{path}:5", 3)])
        self.kill(boss, handle)

    def test_its_sockets_are_shown(self):
        path = str(self.folder / "own.sock")
        self.spawn(self.connect(), """
            local net = require "isoport.net"
            local server = net.listen(...)
            kept = net.connect(...)
            iso.register("ready", iso.port())
        """, message=path, grants={"listen": [path], "connect": [path]})
        self.wait_for_name("ready")
        self.assertIn(f"Sockets\n  listener on {path}\n  connection with {path}\n",
                      self.cli_output("inspect", "ready"))

    def test_a_name_a_port_and_an_id_all_lead_to_the_holder(self):
        client = self.connect("holder")
        port = client.open("svc")
        for subject, extra in ((client.hello["id"], None), ("holder", None), ("svc", "registration"),
                               (port, "port")):
            with self.subTest(subject):
                found = self.inspect(subject)
                self.assertEqual((found["kind"], found["id"]), ("client", client.hello["id"]))
                self.assertEqual({"registration", "port"} & set(found), {extra} - {None})
        for subject in ("nothing", 12345):
            with self.refused("not_found", str(subject)):
                self.inspect(subject)

    def test_a_name_that_several_clients_have_is_ambiguous_but_the_viewer_does_not_count(self):
        viewer = self.connect("twin")
        self.assertEqual(viewer.request("inspect", name="twin")["id"], viewer.hello["id"])
        other = self.connect("twin")
        for asker, meant in ((viewer, other), (other, viewer)):
            self.assertEqual(asker.request("inspect", name="twin")["id"], meant.hello["id"])
        with self.refused("invalid", "several clients", str(viewer.hello["id"]), str(other.hello["id"])):
            self.inspect("twin")

    def test_the_first_queued_messages_are_shown_in_order_even_while_it_is_paused(self):
        client = self.connect()
        handle = self.spawn(client, 'iso.register("a", iso.port(print)); iso.register("b", iso.port(print))')
        client.request("pause", isolate=handle["control_port"], capability=handle["pause_capability"])
        client.post("a", "x" * 1000)
        for number in range(14):
            client.post("ba"[number % 2], {"n": number})
        found = self.inspect(handle["id"])
        self.assertEqual((found["state"], found["queued"]), ("paused", 15))
        self.assertEqual([row["excerpt"] for row in found["queue"]],
                         ['"' + "x" * 199 + "..."] + [f'{{"n":{number}}}' for number in range(9)])

    def test_each_suspended_event_has_its_stack_wherever_it_waits(self):
        client = self.connect()
        client.open("slow")
        self.spawn(client, """
            local never = iso.completer()
            local function ask() iso.call("slow", nil, -1) end
            iso.register("svc", iso.port(function()
              coroutine.wrap(ask)()
            end))
            never.future:await()
        """)
        client.post("svc", None)
        client.receive()
        stacks = self.inspect("svc")["stacks"]
        self.assertCountEqual([(stack["state"], stack["sender"], lines_in(stack["frames"]))
                               for stack in stacks],
                              [("suspended", client.hello["id"], [2, 4]), ("suspended", None, [6])])

    def test_an_endless_loop_shows_its_stack_and_is_warned_of_once(self):
        client = self.connect()
        loops = {"bare": "spin()", "sorting": "table.sort({1, 2}, function() spin() end)",
                 "nested": "coroutine.wrap(function() spin() end)()"}
        handles = [self.spawn(client, f"local function spin()\nwhile true do end\nend\n{loop}",
                              name=name, wait=False)
                   for name, loop in loops.items()]
        for name in loops:
            [stack] = self.wait_until(lambda: self.inspect(name)["stacks"])
            self.assertEqual((stack["state"], lines_in(stack["frames"])[0], lines_in(stack["frames"])[-1]),
                             ("running", 2, 4))
        for name in loops:
            self.daemon.wait_for_output(
                f"({name}) has run for over a second, and is at {self.folder}/script.lua:2")
        for handle in handles:
            self.kill(client, handle)
        self.assertEqual(len(self.daemon.log.splitlines()), 3)

    def test_waits_are_shown_from_both_ends(self):
        self.start_daemon(mailbox_size="4KiB")
        client = self.connect("callee")
        client.open("slow")
        self.spawn(client, 'iso.register("deaf", iso.port())', name="deaf")
        handle = self.spawn(client, """
            for _ = 1, 2 do iso.future(function() iso.call("slow", nil, -1) end) end
            iso.future(function() iso.lookup("slwo", true) end)
            iso.future(function() while iso.send("deaf", ("x"):rep(1000), {timeout = -1}) do end end)
        """, name="waiter")
        self.wait_until(lambda: self.inspect("waiter")["state"] == "waiting")
        found = self.inspect("waiter")
        self.assertCountEqual([(row["name"], row["for"], row["count"]) for row in found["waits_on"]],
                              [("callee", "answer", 2), (None, "name", 1), ("deaf", "room", 1)])
        self.assertEqual((found["stacks"][0]["state"], found["cycle"]), ("waiting for room", []))
        for subject, why in (("slow", "answer"), ("deaf", "room")):
            self.assertEqual([(row["name"], row["for"]) for row in self.inspect(subject)["waited_on_by"]],
                             [("waiter", why)])
        self.assertEqual(self.inspect("slwo")["registration"]["looked_up_by"][0]["name"], "waiter")
        self.kill(client, handle)

    def test_a_cycle_of_waits_is_pointed_out_even_through_a_pool_and_from_outside_it(self):
        client = self.connect("outsider")
        source = """
            local names = ...
            local port = iso.port(function() return iso.call(names[2], nil, -1) end, {serial = true})
            iso.register(names[1], port, names[3])
        """
        handles = [self.spawn(client, source, name=names[0] * 2, message=names)
                   for names in (["a", "b"], ["b", "c", "pool"], ["b", "c", "pool"], ["c", "a"])]
        client.start_call("a", None, timeout_ms=-1)
        cycle = self.wait_until(lambda: self.inspect("outsider")["cycle"])
        self.assertEqual([row["name"] for row in cycle], ["aa", "bb", "cc"])
        self.assertRegex(self.cli_output("inspect", "a"),
                         r"cycle.*\n  isolate \d+ \(aa\) -> .*\(cc\) -> .*\(aa\)\n")
        for handle in handles:
            self.kill(client, handle)

    def test_of_very_many_ports_the_oldest_and_the_newest_are_shown(self):
        self.spawn(self.connect(), "for i = 1, 5000 do iso.port(nil, {label = tostring(i)}) end",
                   name="leaky")
        found = self.inspect("leaky")
        self.assertEqual([int(port["label"]) for port in found["ports"]], [*range(1, 11), *range(4991, 5001)])
        self.assertIn("Ports (20 of 5000)", self.cli_output("inspect", "leaky"))

    def test_the_command_keeps_other_peoples_text_as_text(self):
        client = self.connect("evil\x1b[2J")
        client.request("register", name="svc", port=client.request("open", label="\x1b]0;x\x07\n"))
        self.assertNotRegex(self.cli_output("inspect", "svc"), "[\x1b\x07]")
        self.assertEqual(json.loads(self.cli_output("inspect", "svc", "--json"))["name"], "evil\x1b[2J")

    def test_a_script_calls_the_methods_that_its_grant_allows(self):
        script = self.script("""
            local own = iso.current().control_port.id
            for _, method in ipairs{"inspect", "isolate", "open"} do
              local ok, found = pcall(iso.service, method, method ~= "open" and {name = "main.lua"} or nil)
              print(ok and found.id ~= nil or found.code)
            end
            print(pcall(function() return iso.service("isolates").rows[1].name end) or false)
        """)
        for grant, expected in ((None, ["denied", "denied", "invalid", "false"]),
                                ("inspect", ["true", "denied", "invalid", "true"]),
                                ("admin", ["true", "true", "invalid", "true"])):
            with self.subTest(grant):
                client = self.connect()
                client.request("spawn", path=str(script), console=client.open(),
                               grants={grant: True} if grant else {})
                self.assertEqual([client.receive().message["print"].decode() for _ in expected], expected)
                self.assertEqual(client.receive().message, {"exit": "exited"})


class StuckWorkers(ProbeTest):
    workers = 1
    limits = {"call_timeout": NEVER}

    def test_a_modules_long_event_is_warned_of_once(self):
        self.start_probe()
        gate, release = self.open_gate()
        call = self.boss.start_call("probe", ["block", gate])
        self.daemon.wait_for_output("(probe) has run for over a second")
        self.assertRegex(self.cli_output("inspect", "probe"), r"state +running\n")
        release()
        self.boss.value(call)
        self.assertEqual(len(self.daemon.log.splitlines()), 1)

    def test_with_no_worker_to_be_had_it_is_described_from_outside_and_says_so(self):
        self.spawn(self.boss, ECHO)
        self.assertNotIn("Stacks", self.cli_output("inspect", "echo"))
        gate, release = self.open_gate()
        blockers = 128 + self.workers
        for number in range(blockers):
            self.start_probe(f"probe{number}")
        calls = [self.boss.start_call(f"probe{number}", ["all", ["will_block"], ["block", gate]])
                 for number in range(blockers)]
        self.wait_until(lambda: self.status()["workers"] == blockers, "every worker to block")
        text = self.wait_until(lambda: "Stacks" in (text := self.cli_output("inspect", "echo")) and text)
        self.assertRegex(text, r"Stacks\n  unknown: .*\n\nPorts\n  \d+, named echo")
        for _ in calls:
            release()
        for call in calls:
            self.boss.value(call)


class Configured(SupervisionTest):
    def test_one_that_has_failed_shows_its_cause(self):
        self.write_lua('error("no database")', "svc.lua")
        self.start_service(restart="never")
        self.wait_for_state("failed")
        text = self.cli_output("inspect", "svc")
        self.assertRegex(text, r"state +failed\n")
        self.assertRegex(text, r"last error .*svc.lua:1: no database\n")


@needs_root
class Guarded(AccessTest):
    def test_a_viewer_who_is_no_administrator_sees_no_port_id_and_no_message(self):
        self.start_with(rule(ALICE, inspect=True))
        owner = self.connect()
        port = owner.open("svc")
        owner.request("throttle", on=True)
        owner.post("svc", "secret")
        found = self.connect_as(ALICE).request("inspect", name="svc")
        self.assertEqual(found["queued"], 1)
        self.assertNotRegex(repr(found), f"secret|{port}")
        self.assertRegex(repr(owner.request("inspect", name="svc")), f"{port}.*secret")

    def test_an_error_that_quotes_a_port_id_gives_it_only_to_an_administrator(self):
        port = 7124128372366927
        failure = f'error("no answer from port {port} in 10 ms", 0)'
        self.write_file("svc.lua", failure)
        self.start_with()
        self.write_file("isoport.json", json.dumps({
            "access": [rule(ALICE, inspect=True, send=["svc"])],
            "isolates": {"svc": {"script": "svc.lua", "restart": "never"}}}))
        self.observer.request("reload")
        self.spawn(self.observer, f'require("isoport").port(); {failure}', name="survivor",
                   errors_are_fatal=False, wait=False)
        # Not by `inspect`, which is `closed` if svc dies while it is asked.
        self.wait_for_state("failed")
        self.wait_until(lambda: self.observer.request("inspect", name="survivor")["last_error"])
        alice = self.connect_as(ALICE)
        for viewer, shown in ((self.observer, port), (alice, "#")):
            [row] = viewer.request("isolates", filter="name=svc")["rows"]
            errors = [viewer.request("inspect", name=name)["last_error"] for name in ("svc", "survivor")]
            self.assertEqual([row["cause"], *errors], [f"no answer from port {shown} in 10 ms"] * 3)
            self.assertEqual(len(viewer.request("isolates", filter="cause=*712*")["rows"]), shown == port)
        with self.refused("not_found", "no answer from port # in 10 ms"):
            alice.call("svc", None)

    def test_each_command_needs_its_right(self):
        self.start_with(rule(ALICE, inspect=True), rule(BOB, send=["*"], own=["*"], subscribe=["*"]))
        for command in ("inspect isoport", "top --count 1 --interval 10ms", "events", "metrics",
                        "trace --for 1ms", "graph --for 1ms"):
            right = "admin" if command.startswith(("trace", "graph")) else "inspect"
            for user in (ALICE, BOB):
                with self.subTest(command, user=user):
                    result = self.run_cli_as(user, *command.split())
                    if user is ALICE and right == "inspect":
                        self.assertEqual((result.returncode, result.stderr), (0, ""))
                    else:
                        self.assertEqual((result.returncode, result.stdout), (1, ""))
                        self.assertRegex(result.stderr, f"^isoport: denied: .* lacks the right {right} ")
