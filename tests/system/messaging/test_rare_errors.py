"""Rare cases: unusual refusals, notices that meet a full mailbox, and trace excerpts that are truncated."""

import pytest

import wire
from access_case import ALICE, AccessTest, needs_root, rule
from protocol_case import ECHO, ProtocolTest

pytestmark = [pytest.mark.asan, pytest.mark.transport]


class Requests(ProtocolTest):
    def test_a_control_port_takes_no_messages(self):
        client = self.connect()
        with self.refused("invalid", "controls an isolate"):
            client.post(self.spawn(client, ECHO)["control_port"], None)

    def test_a_console_serves_one_script(self):
        client, console = self.holder()
        self.spawn(client, ECHO, console=console)
        with self.refused("invalid", "console of a running script"):
            self.spawn(client, "", console=console)
        self.assertEqual(self.status()["isolates"], 1)

    def test_a_spawn_whose_listeners_pass_the_limit_leaves_nothing(self):
        self.start_daemon(requests=2)
        client, port = self.holder()
        with self.refused("limit", "requests"):
            self.spawn(client, ECHO, on_exit=port, on_error=port)
        self.assertEqual((self.status()["isolates"], self.drain(client)), (0, []))
        self.spawn(client, ECHO, on_exit=port)

    def test_pause_tokens_are_bounded(self):
        client = self.connect()
        handle = self.spawn(client, ECHO)
        with self.refused("limit", "pause tokens at most"):
            for _ in range(5000):
                self.control(client, "pause", handle)
        self.control(client, "resume", handle)
        self.assertEqual(client.call("echo", 1), 1)

    def test_a_grant_is_given_once(self):
        twice = wire.Raw(b"\x82" + (wire.encode("inspect") + wire.encode(True)) * 2)
        params = b"".join(map(wire.encode, ("path", "/a.lua", "source", "", "grants", twice)))
        client = self.connect()
        client.send(wire.REQUEST, 100, "spawn", wire.Raw(b"\x83" + params))
        with self.refused("invalid", "inspect is given twice"):
            client.value(100)

    def test_only_a_member_leaves_a_pool(self):
        member, port = self.holder()
        member.request("register", name="jobs", port=port, kind="pool")
        with self.refused("not_found", "no port of yours"):
            self.connect().request("unregister", name="jobs")

    def test_a_client_has_one_trace_at_most_and_needs_it_to_wait(self):
        client = self.connect()
        with self.refused("not_found", "has no trace"):
            client.request("trace_wait")
        client.request("trace")
        with self.refused("exists", "has a trace already"):
            client.request("trace")
        client.start_request("trace_wait")
        with self.refused("exists", "outstanding already"):
            client.request("trace_wait")


class Results(AccessTest):
    def test_a_childs_result_that_would_overfill_the_mailbox_is_refused(self):
        self.start_daemon(mailbox_size="16KiB")
        self.assertIn("fill its spawner's mailbox", self.lua_lines("""
            print(select(2, pcall(require("isoport").run, function() return ("x"):rep(40000) end)))""")[0])

    @needs_root
    def test_so_is_a_reply_past_the_callers_share_of_memory(self):
        self.start_with(rule(ALICE, send=["server"]), user_memory="1MiB")
        server, _ = self.holder("server")
        caller = self.connect_as(ALICE)
        call = caller.start_call("server", None, timeout_ms=-1)
        server.reply(server.receive(), bytes(1 << 20))
        with self.refused("limit", "no room within the limit user_memory"):
            caller.value(call)


class Looking(ProtocolTest):
    def test_a_trace_of_an_isolate_has_the_posts_to_its_pool(self):
        tracer, sender = self.connect(), self.connect()
        self.spawn(sender, 'local iso = require "isoport"; iso.register("jobs", iso.port(), "pool")',
                   name="worker")
        tracer.request("trace", filter=["worker"])
        sender.post("jobs", None)
        self.assertIn("posted", [event["event"] for event in tracer.request("trace_read")["events"]])

    def test_a_trace_of_a_pool_has_the_posts_to_a_members_own_id(self):
        tracer, (client, port) = self.connect(), self.holder()
        client.request("register", name="jobs", port=port, kind="pool")
        tracer.request("trace", filter=["jobs"])
        client.post(port, None)
        self.assertIn("posted", [event["event"] for event in tracer.request("trace_read")["events"]])

    def test_a_wait_for_a_trace_counts_as_a_request(self):
        self.start_daemon(requests=1)
        client = self.connect()
        client.request("trace")
        client.start_request("lookup", name="absent", wait_ms=-1)
        with self.refused("limit", "requests"):
            client.request("trace_wait")

    def test_a_pool_counts_its_members(self):
        client = self.connect()
        for _ in range(3):
            client.request("register", name="jobs", port=client.open(), kind="pool")
        self.assertEqual(client.request("inspect", name="jobs")["registration"]["holder_count"], 3)


class Notices(ProtocolTest):
    limits = {"mailbox_size": "16KiB", "message_size": "8KiB"}

    def wait_for_refusal(self, what):
        self.wait_until(lambda: self.status()["refused"], "a refusal to be counted")
        self.assertIn(f"could not take {what}", str(self.observer.request("events")))

    def test_a_bounce_without_room_is_counted(self):
        sender, bounce = self.throttled()
        for _ in range(20):
            receiver, port = self.throttled()
            for _ in range(50):
                sender.start_post(port, None, bounce=bounce)
            sender.request("sync")
            receiver.request("close", port=port)
        self.wait_for_refusal("a bounce")

    def test_so_is_the_report_of_an_error(self):
        client, listener = self.throttled()
        self.spawn(client, """
            local iso = require "isoport"
            for _ = 1, 50 do iso.timer(0, function() error(("x"):rep(1000)) end) end
            """, errors_are_fatal=False, on_error=listener)
        self.wait_for_refusal("the report of an error")


class Spawns(ProtocolTest):
    def test_a_script_that_exits_in_its_entry_was_spawned(self):
        client = self.connect()
        self.wait_for_death(self.spawn(client, 'require("isoport").exit()'))
        self.assertEqual(self.daemon.log, "")

    def test_a_label_from_lua_is_bounded_too(self):
        with self.refused("failed", "label", "255"):
            self.spawn(self.connect(), 'require("isoport").port(nil, {label = ("x"):rep(256)})')


class Excerpts(ProtocolTest):
    def test_an_excerpt_is_a_value_wherever_it_is_cut(self):
        tracer, (sender, port) = self.connect(), self.holder()
        tracer.request("trace")
        sender.post(port, {"k" * 5000: "value"})
        sender.post(port, wire.msgpack.ExtType(7, bytes(5000)))
        key, ext = (wire.decode(event["excerpt"]) for event in tracer.request("trace_read")["events"]
                    if event["event"] == "posted")
        self.assertEqual(list(key.values()), [None])
        self.assertEqual((ext.code, set(ext.data)), (7, {0}))
        self.assertLess(len(ext.data), 5000)
