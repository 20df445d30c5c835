"""Daemons and NATS servers that die, freeze and come back, most of them in mid-traffic."""

import contextlib
import os
import signal
import socket
import threading

import pytest

from cluster_case import ECHO, ClusterTest, frozen
from nats_server import Server, start_cluster
from tcp_relay import Relay
from wire import DEADLINE, FOREVER, port_value

pytestmark = pytest.mark.asan


class Traffic:
    """Numbered posts to `sink` on another node, each of which must arrive in order, bounce or be refused."""

    def __init__(self, source, target):
        self.sender, self.receiver, self.to = source.connect(), target.serving("sink"), f"sink@{target.name}"
        self.bounce, self.count, self.accepted = self.sender.open(), 0, []
        self.nodes = source, target

    def send(self, count):
        numbers = range(self.count, self.count + count)
        posts = [self.sender.start_post(self.to, number, bounce=self.bounce, timeout_ms=FOREVER)
                 for number in numbers]
        self.count += count
        self.accepted += [each for each, post in zip(numbers, posts) if not self.sender.result(post).error]

    def arrivals(self, count):
        try:
            return [self.receiver.receive().message for _ in range(count)]
        except TimeoutError:
            views = [f"{node.observer.rows('nodes')}\n{node.daemon.log}" for node in self.nodes]
            raise AssertionError("\n".join([f"{len(self.accepted)} were accepted", *views])) from None


class Outages(ClusterTest):
    timeout = None

    def check_outage(self, outage):
        """Whatever parts a from b, the same is promised. Gives the nodes, and a client's port on b."""
        a, b, c = self.start_three()
        a.spawn(ECHO)
        traffic, server, client = Traffic(a, b), b.serving("slow"), a.connect()
        self.watch(client, client.request("lookup", name="slow@b"))
        call = client.start_call("slow@b", 1, timeout_ms=FOREVER)
        server.receive()
        traffic.send(200)
        self.assertEqual(traffic.arrivals(100), list(range(100)))
        a.wait_to_see("b", unconfirmed_bytes=0)

        with outage(b):
            traffic.send(100)
            self.assertEqual(a.observer.call("echo", "at home"), "at home")
            with self.refused("unreachable", '"b"') as error:
                client.value(call)
            self.assertNotIn("delivered", error)
            self.assert_told_closed(client, server.port, "unreachable")
            lost = traffic.accepted[200:]
            self.assertLessEqual({"state": "down", "lost": len(lost)}.items(), a.sees("b").items())
            self.assertEqual(a.observer.request("status")["dead_letters"], len(lost))
            bounces = [(note["reason"], note["message"]) for note in self.take(traffic.sender, len(lost))]
            self.assertEqual(bounces, [("unreachable", number) for number in lost])
            for to in ("slow@b", server.port):
                with self.refused("unreachable") as error:
                    client.call(to, 1)
                self.assertIs(error["delivered"], False)
            self.watch(client, server.port)
            self.assert_told_closed(client, server.port, "unreachable")
        self.assertIn('node "b" is unreachable', a.daemon.log)
        self.join(a, b, c)
        self.assertEqual(b.observer.call("echo@a", 2), 2)
        self.assertEqual(c.observer.call("echo@a", 3), 3)
        return client, server

    def assert_port_works_again(self, client, server):
        client.post(server.port, "again")
        self.assertEqual(server.receive().message, "again")

    def test_a_daemon_is_killed(self):
        @contextlib.contextmanager
        def killed(node):
            node.daemon.kill()
            yield
            node.start()

        client, server = self.check_outage(killed)
        with self.refused("closed"):
            client.call(server.port, 1)

    def test_a_daemon_is_frozen(self):
        self.assert_port_works_again(*self.check_outage(lambda node: frozen(node.daemon)))

    def test_nats_is_killed(self):
        @contextlib.contextmanager
        def killed(_):
            self.nats.process.kill()
            yield
            self.nats.start()

        self.assert_port_works_again(*self.check_outage(killed))

    def test_nats_is_frozen(self):
        self.assert_port_works_again(*self.check_outage(lambda _: frozen(self.nats.process)))

    def test_a_node_that_nobody_has_heard_of_is_unreachable(self):
        a = self.start_node("a", timeout="600ms")
        for _ in range(2):
            with self.refused("unreachable", '"typo"'):
                a.observer.post("echo@typo", 1, timeout_ms=FOREVER)
        self.wait_until(lambda: not a.sees("typo"), "the node to be forgotten")

    def test_the_ports_of_a_node_that_stays_away_are_forgotten(self):
        a, b = self.start_two(forget="1ms")
        port = b.serving("pump").port
        a.observer.request("lookup", name="pump@b")
        b.daemon.stop()
        self.wait_until(lambda: not a.sees("b"), "the node to be forgotten")
        with self.refused("closed"):
            a.observer.post(port, 1)

    def test_a_remote_name_is_forgotten_when_it_is_not_used(self):
        a, b = self.start_two()
        b.spawn(ECHO)
        self.assertEqual(a.observer.call("echo@b", 1), 1)
        self.wait_until(lambda: not a.observer.rows("names"), "the name to go")
        self.assertEqual(a.observer.call("echo@b", 2), 2)

    def test_a_second_daemon_of_one_name_stands_aside_until_the_first_goes(self):
        a, first = self.start_two()
        first.spawn(ECHO)
        second = self.start_node("b", label="twin")
        server = second.serving("echo")
        second.wait_to_see("b", state="duplicate")
        for node in (a, first, second):
            node.daemon.wait_for_output("duplicate node name")
            self.assertIn("duplicate", node.sees("b")["note"])
        self.assertEqual(a.observer.call("echo@b", 1), 1)
        with self.refused("unreachable", "another daemon has this node's name"):
            second.observer.call("echo@a", 1)
        first.daemon.stop()
        self.join(a, second)
        self.wait_until(lambda: not a.observer.result(a.observer.start_post("echo@b", "now yours")).error)
        self.assertEqual(server.receive().message, "now yours")


class Dropper:
    """Stands between a daemon and the server, and loses every fifth packet that is for the daemon."""

    def __init__(self, test):
        self.listener = socket.create_server(("127.0.0.1", 0))
        test.addCleanup(self.listener.close)
        self.url = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"
        self.is_on = False
        threading.Thread(target=self.serve, args=(test.nats.port,), daemon=True).start()

    def serve(self, port):
        with self.listener.accept()[0] as daemon, socket.create_connection(("127.0.0.1", port)) as server:
            threading.Thread(target=self.copy, args=(daemon, server), daemon=True).start()
            with server.makefile("rb") as lines, contextlib.suppress(OSError):
                for count, line in enumerate(lines):
                    body = lines.read(int(line.split()[-1]) + 2) if line.startswith(b"MSG") else b""
                    if not (self.is_on and line.startswith(b"MSG isoport.node.") and count % 5 == 0):
                        daemon.sendall(line + body)

    @staticmethod
    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)


class Recovery(ClusterTest):
    def test_a_daemon_starts_before_nats_and_joins_when_that_comes(self):
        self.nats = Server(self, "nats")
        a, b = self.start_node("a"), self.start_node("b")
        b.spawn(ECHO)
        self.assertEqual(b.observer.call("echo", 1), 1)
        a.wait_to_see("a", state="down")
        self.assertIn(f"cannot connect to NATS at {self.nats.address}", a.sees("a")["note"])
        with self.refused("unreachable", '"echo@b" did not answer'):
            a.observer.post("echo@b", 1, timeout_ms=10)
        lookup = a.observer.start_request("lookup", name="echo@b", wait_ms=FOREVER)
        self.nats.start()
        self.assertEqual(a.observer.call(a.observer.value(lookup), 2), 2)
        self.assertEqual(a.daemon.log.count("cannot connect"), 1)

    def test_a_short_outage_of_nats_loses_nothing(self):
        a, b = self.start_two()
        traffic, subscriber = Traffic(a, b), b.serving("news", kind="topic")
        a.wait_for_topic("news", 1)
        traffic.send(300)
        with frozen(self.nats.process):
            traffic.send(300)
            self.nats.process.kill()
        traffic.send(300)
        a.observer.post("news", "meanwhile")
        self.nats.start()
        self.assertEqual(traffic.arrivals(900), list(range(900)))
        self.assertEqual(subscriber.receive().message, "meanwhile")
        a.wait_to_see("b", lost=0, unconfirmed_bytes=0)

    def test_packets_that_nats_loses_are_counted_and_sent_again(self):
        self.start_nats("max_payload: 1KB")
        dropper = Dropper(self)
        a, b = self.join(self.start_node("a", timeout="6s"), self.start_node("b", servers=[dropper.url]))
        traffic = Traffic(a, b)
        traffic.send(1)
        dropper.is_on = True
        traffic.send(500)
        self.wait_until(lambda: b.sees("a")["gaps"] > 1 or traffic.send(100), "gaps")
        dropper.is_on = False
        traffic.send(1)
        self.assertEqual(traffic.arrivals(traffic.count), list(range(traffic.count)))
        a.wait_to_see("b", lost=0, unconfirmed_bytes=0)

    def test_an_exit_listener_on_another_node_outlasts_an_outage(self):
        a, b = self.start_two(timeout="3s")
        listener = b.serving("mourner")
        port = a.observer.request("lookup", name="mourner@b")
        a.spawn("""
            local iso = require "isoport"
            iso.register("parent", iso.port(function(listener)
              child = iso.spawn(function() require("isoport").port(print) end)
              child:add_exit_listener(listener, "gone")
            end))
            iso.register("killer", iso.port(function() child:kill() end))
        """)
        a.observer.call("parent", port_value(port))
        with frozen(b.daemon):
            a.wait_to_see("b", state="down")
        self.join(a, b)
        a.observer.call("killer", None)
        self.assertEqual(listener.receive().message, "gone")

    def test_a_daemon_that_stops_sends_what_it_accepted_and_says_so_at_once(self):
        a, b = self.start_two()
        traffic, server, client = Traffic(a, b), a.serving("pump"), b.connect()
        self.watch(client, client.request("lookup", name="pump@a"))
        traffic.send(500)
        self.assertEqual(a.daemon.stop(), 0)
        self.assertEqual(traffic.arrivals(500), list(range(500)))
        self.assertEqual(server.port.to_bytes(8, "big"), client.receive().message["closed"].data)
        b.wait_to_see("a", state="down")

    def test_a_daemon_that_stops_answers_its_calls_and_takes_no_new_ones(self):
        a, b = self.start_two()
        server, client = a.serving("pump"), b.connect()
        call = client.start_call("pump@a", 1, timeout_ms=FOREVER)
        delivery = server.receive()
        a.daemon.send_signal(signal.SIGTERM)
        self.wait_until(lambda: a.observer.result(a.observer.start_request("spawn")).code == "closed")
        with self.refused("closed", "the daemon is stopping"):
            client.call("pump@a", 2)
        client.post("pump@a", 3)
        b.daemon.wait_for_output("the daemon is stopping")
        server.reply(delivery, "answer")
        self.assertEqual((client.value(call), a.daemon.wait()), ("answer", 0))
        self.assertEqual(b.observer.request("status")["dead_letters"], 1)
        self.assertIn("stopped with 0 posts unfinished, 0 calls unanswered and 2 sends refused", a.daemon.log)

    def test_a_daemon_stops_in_good_order_while_nats_is_frozen(self):
        a, b = self.start_two()
        traffic = Traffic(a, b)
        traffic.send(1)
        a.wait_to_see("b", sent=1, unconfirmed_bytes=0)
        with frozen(self.nats.process):
            traffic.send(5)
            self.assertEqual(a.daemon.stop(), 0)
        self.assertIn("5 messages that other nodes have not confirmed", a.daemon.log)

    def test_a_lost_server_is_tried_last_however_many_tries_it_first_took(self):
        server, other = start_cluster(self, 2)
        with socket.create_server(("127.0.0.1", 0)) as door:
            door.settimeout(DEADLINE)
            a = self.start_node("a", servers=[f"nats://127.0.0.1:{door.getsockname()[1]}"], timeout="10m")
            for _ in range(2):
                door.accept()[0].close()
            with door.accept()[0] as near, socket.create_connection(("127.0.0.1", server.port)) as far:
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=Dropper.copy, args=ends, daemon=True).start()
                a.wait_to_see("a", state="up")
                near.shutdown(socket.SHUT_RDWR)
            # The door now lets a connection in and says nothing, as a frozen server does.
            self.wait_until(lambda: a.sees("a")["server"] in (server.address, other.address), "a move")

    def test_a_discovered_server_that_was_in_use_is_tried_again(self):
        first, *others = start_cluster(self, 3)
        a = self.start_node("a", servers=[first.url])
        a.wait_to_see("a", state="up")
        first.process.kill()
        self.wait_until(lambda: a.sees("a")["server"] in [other.address for other in others], "a move")
        a.wait_to_see("a", state="up")
        used, spare = sorted(others, key=lambda other: other.address != a.sees("a")["server"])
        with frozen(used.process):  # so that it never tells of the other's end
            spare.process.kill()
            used.process.kill()
        a.wait_to_see("a", state="down")
        used.start()
        a.wait_to_see("a", state="up", server=used.address)

    def test_reconnecting_leaves_no_descriptor_behind(self):
        relay = Relay(self, self.start_nats().port)
        [a] = self.join(self.start_node("a", servers=[relay.url]))
        before = len(os.listdir(f"/proc/{a.daemon.pid}/fd"))
        for count in range(1, 4):
            relay.cut()
            self.wait_until(lambda: len(relay.connections) > count, "a new connection")
            a.wait_to_see("a", state="up")
        self.assertEqual(len(os.listdir(f"/proc/{a.daemon.pid}/fd")), before)

    def test_a_daemon_leaves_a_frozen_server_for_another(self):
        servers = start_cluster(self, 2)
        a = self.start_node("a", servers=[servers[0].url], timeout="3s")
        a.wait_to_see("a", state="up", server=servers[0].address)
        with frozen(servers[0].process):
            a.wait_to_see("a", state="up", server=servers[1].address)
        self.assertIn(f"lost NATS at {servers[0].address}: it does not answer", a.daemon.log)

    def test_a_cluster_of_three_servers_loses_one(self):
        servers = start_cluster(self, 3)
        # Each is told of one server, and learns of the others from that.
        a, b, c = self.join(*(self.start_node(name, servers=[server.url], timeout="24s")
                              for name, server in zip("abc", servers)))
        out, back = Traffic(a, b), Traffic(c, a)
        for step in range(3):
            if step == 1:
                servers[0].process.kill()
            out.send(300)
            back.send(300)
        self.assertEqual((out.arrivals(900), back.arrivals(900)), (list(range(900)),) * 2)
        self.assertIn(a.sees("a")["server"], [server.address for server in servers[1:]])
        self.assertNotIn("unreachable", a.daemon.log + b.daemon.log + c.daemon.log)


class AbsentNames(ClusterTest):
    def test_calls_that_wait_behind_a_routes_window_are_told_not_found_too(self):
        a, b = self.start_two()
        client = a.connect()
        with frozen(b.daemon):
            calls = [client.start_call("absent@b", bytes(1_500_000), timeout_ms=FOREVER) for _ in range(3)]
            client.request("status")
        self.assertEqual([client.result(call).code for call in calls], ["not_found"] * 3)
