"""Messages between daemons, while all is well."""

import json
import os
import sys
import textwrap

import pytest

import python_case
from access_case import ALICE, Guest, needs_root, rule
from build_tree import BUILD
from cluster_case import ECHO, ClusterTest, frozen
from wire import FINISHED, FOREVER, number_of, port_value

pytestmark = pytest.mark.tsan


def is_drained(node):
    return not any(row["queued"] for row in node.observer.rows("ports"))


class Messages(ClusterTest):
    def test_post_call_lookup_and_watch_reach_a_name_on_another_node(self):
        a, b, _ = self.start_three()
        server, client = b.serving("pump"), a.connect()
        client.post("pump@b", "start")
        delivery = server.receive()
        self.assertEqual((delivery.message, delivery.info), ("start", {"name": "pump"}))
        self.assertEqual(delivery.sender, [b.sees("a")["id"], None, None])

        call = client.start_call("pump@b", 20)
        server.reply(server.receive(), 21)
        self.assertEqual(client.value(call), 21)
        call = client.start_call("pump@b", 0)
        server.reply(server.receive(), None, {"message": "dry", "data": [1]})
        with self.refused("failed", "dry") as error:
            client.value(call)
        self.assertEqual(error["data"], [1])

        self.assertEqual(client.request("lookup", name="pump@b"), server.port)
        self.watch(client, server.port)
        call = client.start_call(server.port, "never answered")
        server.receive()
        server.close()
        self.assert_told_closed(client, server.port, "disconnected")
        self.assertEqual(client.result(call).code, "closed")
        with self.refused("not_found", "pump"):
            client.post("pump@b", "gone")

    def test_what_is_absent_is_refused_with_its_cause(self):
        a, b = self.start_two()
        client = a.connect()
        for send in (client.post, client.call, lambda name, _: client.request("lookup", name=name)):
            with self.refused("not_found", 'on node "b"', '"nobody"'):
                send("nobody@b", 1)
            for name in ("x@", "@b", "x@b@c", "x@b.c", "x@" + "n" * 64):
                with self.refused("invalid"):
                    send(name, 1)
        client.post("nobody@b", 1, optional=True)
        with self.refused("not_found") as error:
            client.call("nobody@b", 1)
        self.assertIs(error["delivered"], False)
        with self.refused("invalid"):
            client.request("register", name="mine@b", port=client.open())

        lookup = client.start_request("lookup", name="late@b", wait_ms=FOREVER)
        with self.refused("timeout"):
            client.request("lookup", name="late@b", wait_ms=20)
        server = b.serving("late")
        self.assertEqual(client.value(lookup), server.port)
        with self.refused("timeout"):
            client.call("late@b", 1, timeout_ms=20)

    def test_long_text_in_an_error_crosses_wherever_it_is_cut(self):
        a, b = self.start_two()
        server, client = b.serving("pump"), a.connect()
        for shift in range(4):
            call = client.start_call("pump@b", 0)
            server.reply(server.receive(), None, {"message": "x" * shift + "\U0001F4A7" * 2000})
            with self.refused("failed", "\U0001F4A7" * 700):
                client.value(call)
            with self.refused("not_found"):
                client.call("x" * shift + "\U0001F4A7" * 62 + "@b", 0)

    def test_a_nodes_own_name_leads_home(self):
        a = self.start_node("a", export=[])
        a.spawn(ECHO)
        self.assertEqual(a.observer.call("echo@a", 5), 5)

    def test_a_port_in_a_message_works_on_every_node_that_it_passes(self):
        a, b, c = self.start_three(export=["relay", "end"])
        b.spawn("""
            local iso = require "isoport"
            iso.register("relay", iso.port(function(message) iso.send("end@c", message) end))
        """)
        owner, end = a.connect(), c.serving("end")
        port = owner.open()
        owner.post("relay@b", {"reply_to": [port_value(port)]})
        self.assertEqual(end.receive().message, {"reply_to": [port_value(port)]})
        call = end.start_call(port, "a port, please")
        second = owner.open()
        owner.reply(owner.receive(), port_value(second))
        end.post(end.value(call), "thanks")
        self.assertEqual(owner.receive()[::4], (second, "thanks"))
        self.watch(end, port)
        owner.request("close", port=port)
        self.assert_told_closed(end, port, "closed")

    def test_remote_ports_are_bounded_and_freed(self):
        a, b = self.join(self.start_node("a"), self.start_node("b", limits={"ports": 20}))
        server, owner, bounces = b.serving("keeper"), a.connect(), a.connect()
        ports = [port_value(owner.open()) for _ in range(21)]
        owner.post("keeper@b", ports[:20])
        server.receive()
        self.assertEqual(b.sees("a")["ports"], 20)
        with self.refused("limit", "ports"):
            bounces.call("keeper@b", ports[20])
        owner.close()
        b.wait_to_see("a", ports=0)
        with self.refused("closed"):
            server.post(ports[0], 1)

    def test_a_pool_is_reached_by_its_node(self):
        a, b = self.start_two()
        workers = [b.serving("jobs", kind="pool", concurrency=1) for _ in range(2)]
        client = a.connect()
        calls = [client.start_call("jobs@b", number) for number in range(2)]
        for worker, job in [(worker, worker.receive()) for worker in workers]:
            worker.reply(job, job.message * 10)
        self.assertEqual([client.value(call) for call in calls], [0, 10])

    def test_a_topic_spans_the_nodes_that_export_it(self):
        a, b, c = self.join(self.start_node("a"), self.start_node("b"), self.start_node("c", export=[]))
        on_a, on_b, on_c = (node.serving("news", kind="topic") for node in (a, b, c))
        a.wait_for_topic("news", 2)
        b.wait_for_topic("news", 2)
        for number, (node, to) in enumerate([(a, "news"), (b, "news"), (c, "news@a")]):
            node.observer.post(to, number)
            self.assertEqual(self.take(on_a, 1) + self.take(on_b, 1), [number] * 2)
        c.observer.post("news", "at home")
        self.assertEqual(self.take(on_c, 1), ["at home"])

        self.assertEqual(c.reload(export=["news"]), {"changed": ["cluster.export"]})
        c.wait_for_topic("news", 3)
        c.observer.post("news", "to all")
        self.assertEqual([each.receive().message for each in (on_a, on_b, on_c)], ["to all"] * 3)
        for each in (on_a, on_b, on_c):
            each.close()
        for node in (a, b, c):
            node.wait_for_topic("news", 0)

    def test_a_subscriber_learns_what_it_missed_while_its_node_was_slow(self):
        a, b = self.start_two(limits={"mailbox_size": "64KiB"})
        subscriber = b.serving("news", kind="topic")
        a.wait_for_topic("news", 1)
        with frozen(b.daemon):
            for number in range(160):
                a.observer.post("news", [number, bytes(30_000)])
        self.wait_until(lambda: is_drained(a))
        a.wait_to_see("b", unconfirmed_bytes=0)
        self.wait_until(lambda: subscriber.request("sync") or is_drained(b))
        a.observer.post("news", [160, b""])
        deliveries = [subscriber.receive()]
        while deliveries[-1].message[0] != 160:
            deliveries.append(subscriber.receive())
        self.assertRegex(a.daemon.log, r"node \d+ \(b\) has .* misses messages")
        self.assertEqual(sum(1 + each.info.get("missed", 0) for each in deliveries), 161)

    def test_messages_up_to_the_limit_cross_a_small_payload(self):
        self.start_nats("max_payload: 16KB")
        a, b, _ = self.join(self.start_node("a"), self.start_node("b"),
                            small := self.start_node("c", limits={"message_size": "64KiB"}))
        small.spawn(ECHO)
        server, largest = b.serving("store"), os.urandom((8 << 20) - 5)
        call = a.observer.start_call("store@b", largest, timeout_ms=FOREVER)
        delivery = server.receive()
        self.assertTrue(delivery.message == largest)
        server.reply(delivery, largest)
        self.assertTrue(a.observer.value(call) == largest)
        with self.refused("too_large", 'message_size of node "c"'):
            a.observer.call("echo@c", bytes(200_000), timeout_ms=FOREVER)
        self.assertEqual(a.observer.call("echo@c", 1), 1)

    def test_each_senders_order_holds(self):
        a, b, c = self.start_three()
        server, senders = c.serving("sink"), [a.connect(), a.connect(), b.connect()]
        for number in range(500):
            for index, sender in enumerate(senders):
                (sender.start_post if number % 7 else sender.start_call)("sink@c", [index, number])
        messages = self.take(server, 1500)
        for index in range(3):
            self.assertEqual([number for sender, number in messages if sender == index], list(range(500)))

    def test_order_holds_across_a_receivers_ports_and_a_reply_passes_no_post(self):
        a, b = self.start_two(limits={"mailbox_size": "1MiB"})  # three times the window is posted
        b.spawn("""
            local iso = require "isoport"
            iso.register("query", iso.port(function(ports)
              for number = 1, 75 do ports[1]:send{number, ("x"):rep(10000)} end
              ports[2]:send{"total"}
              return "done"
            end))
        """)
        script = self.write_lua("""
            local iso = require "isoport"
            local count = 0
            local rows = iso.port(function() count = count + 1 end, {keep_alive = false})
            local total = iso.port(function() print("total", count) end, {keep_alive = false})
            print(iso.call("query@b", {rows, total}, 30000), count)
        """)
        self.assertEqual(a.output("run", script), ["total\t75", "done\t75"])

    def test_a_sender_that_may_not_wait_has_a_whole_mailbox_of_room(self):
        a, b = self.start_two(limits={"mailbox_size": "1MiB"})
        server = b.serving("sink")
        with frozen(b.daemon):
            for number in range(75):
                a.observer.post("sink@b", [number, bytes(10_000)], timeout_ms=0)
        self.assertEqual([number for number, _ in self.take(server, 75)], list(range(75)))

    def test_a_remote_receiver_that_has_refused_a_sender_refuses_until_it_has_room(self):
        a, b = self.start_two(limits={"mailbox_size": "64KiB", "send_timeout": "50ms"})
        server, sender = b.serving("sink"), a.connect()
        sender.post("sink@b", "first", timeout_ms=FOREVER)
        with frozen(b.daemon):
            with self.refused("full", "finished no message within send_timeout"):
                for _ in range(30):
                    sender.post("sink@b", bytes(4000))
            with self.refused("full", "finished no message within send_timeout"):
                sender.post("sink@b", 1)
        a.wait_to_see("b", unconfirmed_bytes=0)
        sender.post("sink@b", "again")
        self.wait_until(lambda: server.receive().message == "again")

    def test_a_remote_receivers_progress_counts_even_if_it_makes_no_room_for_the_next_message(self):
        a, b = self.start_two(limits={"mailbox_size": "64KiB", "send_timeout": "300ms"})
        slow, sender = b.connect(reports=True), a.connect()
        port = slow.open("slow")
        for number in range(1000):
            b.observer.post(port, number)
            slow.receive()
        slow.request("throttle", on=True)
        with self.refused("full", "finished no message within send_timeout"):
            for _ in range(10):
                sender.post("slow@b", bytes(40_000))
        numbers = iter(range(1, 1001))

        def finish_one_and_see_a_post_wait():
            slow.send(FINISHED, next(numbers), 1)
            post = sender.start_post("slow@b", bytes(40_000))
            sender.request("status")
            return post not in sender.results

        self.wait_until(finish_one_and_see_a_post_wait, "the progress to reach the sender's node")

    def test_a_slow_receiver_holds_back_its_senders_and_nobody_else(self):
        a, b = self.start_two(limits={"mailbox_size": "64KiB"})
        b.spawn(ECHO)
        slow, sender = b.serving("slow"), a.connect()
        slow.request("throttle", on=True)
        accepted = 0
        while not (result := sender.result(sender.start_post("slow@b", [accepted, bytes(4000)],
                                                             timeout_ms=300 if accepted else FOREVER))).error:
            accepted += 1
            self.assertLess(accepted, 50, "more than two mailboxes and the window between them")
        self.assertEqual(result.code, "full")
        self.assertEqual(a.observer.call("echo@b", 1), 1)
        waiting = sender.start_post("slow@b", [accepted, b""], timeout_ms=FOREVER)
        slow.request("throttle", on=False)
        self.assertEqual([number for number, _ in self.take(slow, accepted + 1)], list(range(accepted + 1)))
        sender.value(waiting)
        a.wait_to_see("b", lost=0, unconfirmed_bytes=0)

    def test_a_post_bounces_if_its_remote_receiver_closes_first(self):
        a, b = self.start_two()
        server, sender = b.serving("brief"), a.connect()
        server.request("throttle", on=True)
        sender.post("brief@b", "unread", bounce=sender.open())
        b.wait_to_see("a", received=1)
        server.request("close", port=server.port)
        self.assertEqual(sender.receive().message,
                         {"to": port_value(server.port), "reason": "closed", "delivered": False,
                          "message": "unread"})


class Reach(ClusterTest):
    def test_only_exported_names_and_ports_that_were_sent_can_be_reached(self):
        a, b = self.start_two(export=["open.*"])
        hidden, server, client = b.serving("hidden"), b.serving("open.door"), a.connect()
        for send in (client.post, client.call, lambda name, _: client.request("lookup", name=name)):
            with self.refused("not_found", "not exported"):
                send("hidden@b", 1)
        with self.refused("closed"):
            client.post(hidden.port, 1)

        handle = b.spawn(ECHO)
        call = client.start_call("open.door@b", "the handle, please")
        server.reply(server.receive(), handle)
        handle = client.value(call)
        client.request("kill", isolate=handle["control_port"], capability=handle["terminate_capability"],
                       priority="immediate")
        with self.refused("closed"):
            client.post(number_of(handle["control_port"]), 1)

        self.assertEqual(b.reload(export=["echo"]), {"changed": ["cluster.export"]})
        self.assertEqual(client.call("echo@b", "alive"), "alive")
        with self.refused("not_found", "not exported"):
            client.call("open.door@b", 1)
        self.assertEqual(b.reload(node="renamed"), {"needs_restart": ["cluster"]})

    @needs_root
    def test_an_access_rule_must_name_the_node(self):
        self.folder.chmod(0o755)
        a, b, c = self.start_three(access=[rule(ALICE, send=["*", "echo@b"])])
        b.spawn(ECHO)
        c.spawn(ECHO)
        alice = Guest(ALICE, a.path)
        self.addCleanup(alice.close)
        self.assertEqual(alice.call("echo@b", 1), 1)
        for send in (alice.post, alice.call, lambda name, _: alice.request("lookup", name=name)):
            with self.refused("denied", '"echo@c"'):
                send("echo@c", 1)
        with self.refused("denied", "inspect"):
            alice.request("nodes")


class Languages(ClusterTest):
    def setUp(self):
        super().setUp()
        self.a, self.b, self.c = self.start_three()
        self.b.spawn(ECHO)
        self.c.spawn("""
            local iso = require "isoport"
            local port
            port = iso.port(function() port:close() end)
            iso.register("once", port)
        """)

    def test_lua(self):
        self.b.spawn("""
            local iso = require "isoport"
            iso.register("who", iso.port(function()
              local _, uid, pid = iso.sender()
              return {uid == nil, pid == nil}
            end))
        """)
        script = self.write_lua("""
            local iso = require "isoport"
            print(iso.call("echo@b", "hi"), table.unpack(iso.call("who@b")))
            print(iso.lookup("nobody@b"), iso.send("nobody@b", 1))
            local news = iso.port()
            iso.watch(iso.lookup("once@c"), news)
            iso.send("once@c", 1)
            print(news:receive().reason)
            news:close()
        """)
        self.assertEqual(self.a.output("run", script), ["hi\ttrue\ttrue", "nil\tfalse\tnot_found", "closed"])

    def test_python(self):
        program = self.run_program(sys.executable, "-B", "-c", textwrap.dedent("""
            import isoport
            with isoport.connect() as client:
                print(client.call("echo@b", "hi"))
                client.watch(client.lookup("once@c"))
                client.post("once@c", 1)
                print(client.receive().value["reason"])
        """), env={"PYTHONPATH": python_case.PACKAGE, "ISOPORT_SOCKET": self.a.path})
        self.assertEqual(program.lines, ["hi", "closed"], program)

    def test_c(self):
        program = BUILD / "tests/library/remote_client"
        result = self.run_program(program, env={"ISOPORT_SOCKET": self.a.path})
        self.assertEqual((result.returncode, result.lines), (0, ["ok"]), result)

    def test_the_command_line(self):
        self.assertEqual(self.a.output("call", "echo@b", '{"n": 1}'), ['{"n":1}'])
        self.b.start_cli("serve", "uid", "--", "sh", "-c", 'echo "\\"${ISOPORT_SENDER_UID-unset}\\""')
        self.a.output("lookup", "uid@b", "--wait", "forever")
        self.assertEqual(self.a.output("call", "uid@b", "1"), ['"unset"'])
        self.assertEqual(self.a.output("lookup", "once@c"), self.c.output("lookup", "once"))
        watcher = self.a.start_cli("watch", "once@c")
        self.wait_until(lambda: any("isoport" in str(row) for row in self.a.observer.rows("ports")))
        self.a.output("post", "once@c", "1")
        self.assertEqual(watcher.wait(), 0, watcher)
        self.assertIn("closed", watcher.stdout)

        self.wait_until(lambda: self.a.sees("b")["rtt_us"])
        rows = {row["name"]: row for row in json.loads("".join(self.a.output("nodes", "--json")))}
        self.assertEqual([(name, row["state"], row["self"], row["sent"]) for name, row in rows.items()],
                         [("a", "up", True, 0), ("b", "up", False, 2), ("c", "up", False, 1)])
        self.assertEqual(rows["a"]["server"], self.nats.address)
        table = [line.split() for line in self.a.output("nodes")]
        self.assertEqual([row[:2] for row in table], [["name", "state"], *([name, "up"] for name in "abc")])

    def test_every_listing_and_inspect_cope_with_what_stands_for_other_nodes(self):
        client = self.a.connect()
        tracer = self.b.start_cli("trace")
        self.wait_until(lambda: client.call("echo@b", 1) and "node" in tracer.stdout, "a trace")
        self.assertNotIn("4294967295", tracer.stdout)
        remote = client.request("lookup", name="echo@b")
        self.assertIn(("echo@b", "remote"), [(row["name"], row["kind"]) for row in client.rows("names")])
        for subject in (remote, "echo@b", *(row["id"] for row in client.rows("ports"))):
            self.assertNotIn("4294967295", "".join(self.a.output("inspect", subject)))
        for command in ("ports", "names", "status", "metrics"):
            self.assertTrue(self.a.output(command))
