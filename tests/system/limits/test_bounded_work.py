"""Work that one turn causes for thousands of others: fan-out, mass ends, and closes with a long backlog.

Nothing here is timed. With one worker, the order in which isolates run shows who had to wait for whom."""

import json

import pytest

import harness
import wire
from lua_case import LuaTest, expected_lines

MIB = 1 << 20
LARGEST = 8 * MIB - 5  # with its msgpack header, the default message_size

pytestmark = [pytest.mark.asan, pytest.mark.tsan]


class BoundedWork(LuaTest):
    def start_subscribers(self, client, count, handler):
        """Each subscriber of "news" runs the body `handler` for a `message`. It may post to `parent`."""
        port = client.open()
        self.spawn(client, f"""
            local parent = ...
            for _ = 1, {count} do
              iso.spawn(function()
                iso.register("news", iso.port(function(message) {handler} end), "topic")
                parent:send("ready")
              end)
            end
        """, message=wire.port_value(port))
        self.assertEqual(self.collect(client, count), ["ready"] * count)
        return port

    def check(self, source):
        """As in LuaTest, for a script that may ask for the daemon's status."""
        lines = self.cli_output("run", self.script(source), "--grant", "inspect").replace("\t", " ")
        self.assertEqual(lines.splitlines(), expected_lines(source))

    def collect(self, client, count):
        return [client.receive().message for _ in range(count)]

    def wait_until_posts_add_up(self):
        def counts():
            status = self.status()
            return status["accepted"] == status["finished"] + status["dead_letters"] and status
        return self.wait_until(counts, "every post to be finished or a dead letter")


class FanOut(BoundedWork):
    def test_an_isolate_that_wakes_after_a_thousand_subscribers_does_not_wait_for_them(self):
        self.start_daemon(workers=1)
        client = self.connect()
        port = self.start_subscribers(client, 1000, 'for _ = 1, 30000 do end parent:send("handled")')
        self.spawn(client, 'local parent = ... iso.register("other", iso.port(function() '
                           'parent:send("unrelated") end))', message=wire.port_value(port))
        sender = self.connect()
        # The relay wakes the unrelated isolate in a turn of its own, after the whole fan-out.
        self.spawn(client, 'iso.register("relay", iso.port(function() iso.send("other", 1) end))')
        self.spawn(client, """
            iso.register("publisher", iso.port(function() iso.send("relay", 1) iso.send("news", 1) end))
        """)
        sender.post("publisher", 1)
        self.assertLess(self.collect(client, 1001).index("unrelated"), 500)

    def test_a_connection_gives_way_between_the_posts_of_one_write_and_is_told_of_progress(self):
        self.start_daemon(workers=1)
        member, publisher = self.connect(), self.connect(reports=True)
        for _ in range(1000):
            member.request("register", name="news", port=member.open(), kind="topic")
        member.request("throttle", on=True)
        # The publisher's own port gets a message from its first post, and writes that at the end of a turn.
        publisher.request("register", name="news", port=publisher.open(), kind="topic")
        frames = [wire.frame(wire.POST, 0, "news", None, 1)] * 100
        publisher.write(b"".join(frames) + wire.frame(wire.REQUEST, 1000, "status", {}))
        publisher.result(1000)
        self.assertGreater(len(publisher.deliveries), 0)
        self.assertGreater(publisher.waiting_frames, 0)
        self.assertEqual(self.collect(publisher, 100), [1] * 100)

    def test_a_burst_reaches_every_subscriber_in_order(self):
        client = self.connect()
        self.start_subscribers(client, 200, """
            seen = (seen or 0) + 1
            assert(message == seen and iso.missed() == 0)
            if seen == 500 then parent:send("all") end""")
        self.cli_output("post", "news", "-", input="".join(f"{number}\n" for number in range(1, 501)))
        self.assertEqual(self.collect(client, 200), ["all"] * 200)
        status = self.wait_until_posts_add_up()
        self.assertEqual((status["finished"], status["dead_letters"]), (500 + 200 * (500 + 2), 0))

    def test_a_topic_with_more_members_than_one_turn_serves_keeps_its_order(self):
        self.check("""
            local seen, finished = {}, 0
            local function subscribe(index)
              local port
              port = iso.port(function(message)
                assert(message == (seen[index] or 0) + 1)
                seen[index] = message
                if message < 5 then return end
                port:close()
                finished = finished + 1
                if finished == 10000 then inbox:send(true) end
              end)
              iso.register("news", port, "topic")
            end
            for index = 1, 10000 do subscribe(index) end
            for number = 1, 5 do assert(iso.send("news", number)) end
            local late = iso.port()
            iso.register("news", late, "topic")
            inbox:receive()
            iso.send("news", "later")
            print(late:receive(), iso.missed(), iso.service("status").refused)  --> later 0 0
            late:close()
        """)


class SharedPayload(BoundedWork):
    limits = {"memory": "128MiB"}

    def publish_from_lua(self, client):
        self.spawn(client, f'assert(iso.send("news", iso.bytes(("x"):rep({LARGEST}))))')

    def publish_from_client(self, client):
        client.post("news", b"x" * LARGEST)

    def check_that_kept_bytes_are_shared(self, publish):
        client = self.connect()
        self.start_subscribers(client, 100, "kept = message parent:send(#message)")
        before = self.status()["memory"]
        publish(client)
        self.assertEqual(self.collect(client, 100), [LARGEST] * 100)
        self.wait_for_memory(before + 12 * MIB)
        self.assertGreater(self.status()["memory"], LARGEST)
        self.assertEqual(sum(row["memory"] > LARGEST for row in self.rows("isolates")), 100)
        self.assertEqual((self.daemon.stop(), self.daemon.log), (0, ""))

    def test_a_bin_from_a_process_counts_once_for_the_daemon_and_in_full_for_each_isolate(self):
        self.check_that_kept_bytes_are_shared(self.publish_from_client)

    def test_bytes_from_a_script_count_once_for_the_daemon_and_in_full_for_each_isolate(self):
        self.check_that_kept_bytes_are_shared(self.publish_from_lua)

    def test_subscribers_decode_a_text_in_turn_and_none_dies(self):
        self.start_daemon(workers=2, memory="256MiB")
        client = self.connect()
        self.start_subscribers(client, 100, "parent:send(#message)")
        client.post("news", "x" * LARGEST)
        self.assertEqual(self.collect(client, 100), [LARGEST] * 100)
        status = self.wait_until_posts_add_up()
        self.assertEqual((status["isolates"], status["dead_letters"], status["refused"]), (100, 0, 0))

    def test_processes_that_do_not_read_hold_one_copy_between_them(self):
        publisher = self.connect()
        for publish in self.publish_from_client, self.publish_from_lua:
            members = [self.connect() for _ in range(40)]
            for member in members:
                member.request("register", name="news", port=member.open(), kind="topic")
            before, resident = self.status(), self.daemon.resident_bytes()
            publish(publisher)
            self.wait_until(lambda: self.status()["accepted"] == before["accepted"] + 41, "the copies")
            for member in members:
                member.wait_for_input()
            self.wait_for_memory(before["memory"] + 9 * MIB)
            self.assertEqual(sum(row["queued_bytes"] > LARGEST for row in self.rows("clients")), 40)
            if not harness.SANITIZED:
                self.assertLess(self.daemon.resident_bytes(), resident + 100 * MIB)
            self.assertEqual(members[0].receive().message, b"x" * LARGEST)
            for member in members:
                member.close()
            self.wait_until(lambda: not self.rows("names"), "the members to go")
            self.wait_for_memory(before["memory"])


class MassEnd(BoundedWork):
    COUNT = 3000

    def start_family(self, client, child="iso.port(function() end)"):
        """A parent with COUNT linked children, whose ends are posted to the client."""
        port = client.open()
        handle = self.spawn(client, f"""
            local client = ...
            for index = 1, {self.COUNT} do
              iso.spawn(function() {child} client:send("ready") end, nil, {{linked = true, on_exit = client}})
            end
            iso.port(function() end)
        """, message=wire.port_value(port))
        self.assertEqual(self.collect(client, self.COUNT), ["ready"] * self.COUNT)
        return handle

    def test_others_get_the_registry_while_linked_children_end(self):
        self.start_daemon(workers=1)
        self.check(f"""
            local parent = iso.spawn(function(main)
              for _ = 1, {self.COUNT} do
                iso.spawn(function() main:send(iso.port(function() end)) end, nil, {{linked = true}})
              end
              iso.port(function() end)
            end, inbox)
            for _ = 1, {self.COUNT} do inbox:receive() end
            parent:kill("immediate")
            print(iso.service("status").isolates > 1)  --> true
            while iso.service("status").isolates > 1 do iso.sleep(1) end
        """)

    def test_a_child_that_is_still_to_end_handles_nothing(self):
        self.start_daemon(workers=1)
        self.check(f"""
            local parent = iso.spawn(function(main)
              for _ = 1, {self.COUNT} do
                iso.spawn(function() main:send(iso.port(function() return "alive" end)) end, nil,
                          {{linked = true}})
              end
              iso.port(function() end)
            end, inbox)
            local last
            for _ = 1, {self.COUNT} do last = inbox:receive() end
            parent:kill("immediate")
            print(select(2, pcall(iso.call, last, 1)).code)  --> closed
        """)

    def test_a_kill_is_answered_once_all_have_ended_and_every_listener_hears(self):
        client = self.connect()
        self.kill(client, self.start_family(client))
        self.assertEqual(client.request("status")["isolates"], 0)
        self.assertEqual(self.collect(client, self.COUNT), [None] * self.COUNT)

    def test_the_name_of_the_last_child_is_free_at_once(self):
        self.start_daemon(workers=1)
        self.check(f"""
            local parent = iso.spawn(function(main)
              for index = 1, {self.COUNT} do
                iso.spawn(function()
                  local port = iso.port(function() end)
                  if index == {self.COUNT} then iso.register("last", port) end
                  main:send(true)
                end, nil, {{linked = true}})
              end
              iso.port(function() end)
            end, inbox)
            for _ = 1, {self.COUNT} do inbox:receive() end
            parent:kill("immediate")
            print(iso.register("last", inbox))  --> true
        """)

    def test_a_chain_of_linked_children_ends_without_an_error(self):
        client = self.connect()
        port = client.open()
        handle = self.spawn(client, f"""
            local client = ...
            local function link(depth)
              iso.port(function() end)
              if depth == 0 then return client:send("ready") end
              iso.spawn(link, depth - 1, {{linked = true}})
            end
            link({self.COUNT})
        """, message=wire.port_value(port))
        self.assertEqual(client.receive().message, "ready")
        self.kill(client, handle)
        self.assertEqual((client.request("status")["isolates"], self.daemon.log), (0, ""))

    def test_a_service_may_fail_with_more_dead_letters_than_one_hold_of_the_registry_takes(self):
        self.write_lua("""
            local unread = require("isoport").port()
            for number = 1, 5000 do unread:send(number) end
            error("on purpose")
        """, "svc.lua")
        config = {"isolates": {"svc": {"script": "svc.lua", "restart": "never"}}}
        self.launch_daemon(harness.ISOPORTD, "--workers", 1, "--config",
                           self.write_file("isoport.json", json.dumps(config)))
        self.wait_until(lambda: self.status()["dead_letters"] == 5000, "the dead letters")
        self.assertEqual(self.daemon.stop(), 0)

    def test_the_daemon_stops_cleanly_while_children_are_still_to_end(self):
        client = self.connect()
        handle = self.start_family(client)
        client.start_request("kill", isolate=handle["control_port"], priority="immediate",
                             capability=handle["terminate_capability"])
        self.assertEqual(self.daemon.stop(), 0)


class LongClose(BoundedWork):
    workers = 1

    def test_a_long_backlog_becomes_dead_letters_in_order_and_before_the_watches_fire(self):
        self.check("""
            local unread = iso.port()
            for number = 1, 20000 do assert(unread:send(number, {bounce = inbox})) end
            iso.watch(unread, inbox)
            unread:close()
            for number = 1, 20000 do assert(inbox:receive().message == number) end
            print(inbox:receive().reason, iso.service("status").dead_letters)  --> closed 20000
        """)
        self.wait_until_posts_add_up()
        self.assertEqual(self.daemon.log.count("20000 dead letters"), 1, self.daemon.log)

    def test_a_backlog_from_thousands_of_pools_returns_to_each_in_order(self):
        self.check("""
            local leaving, seen = iso.port(), {}
            for pool = 1, 5000 do iso.register("pool" .. pool, leaving, "pool") end
            for round = 1, 2 do
              for pool = 1, 5000 do iso.send("pool" .. pool, {pool, round}) end
            end
            for pool = 1, 5000 do iso.register("pool" .. pool, inbox, "pool") end
            leaving:close()
            for _ = 1, 10000 do
              local pool, round = table.unpack(inbox:receive())
              assert(round == (seen[pool] or 0) + 1)
              seen[pool] = round
            end
            print(iso.service("status").dead_letters)  --> 0
        """)

    def test_many_blocked_posts_are_all_refused_when_their_port_closes(self):
        self.start_daemon(mailbox_size="4KiB")
        receiver, sender = self.connect(), self.connect()
        port = receiver.open("slow")
        receiver.request("throttle", on=True)
        sender.post("slow", "x" * 3950)
        ids = range(100, 10100)
        sender.write(b"".join(wire.frame(wire.POST, id, port, {"timeout_ms": -1}, 1) for id in ids))
        sender.request("status")
        receiver.request("close", port=port)
        self.assertEqual({sender.result(id).code for id in ids}, {"closed"})
