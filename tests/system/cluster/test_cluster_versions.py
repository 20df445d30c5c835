"""Nodes that speak another version of the protocol between daemons. The test sends their hellos."""

import contextlib
import threading

import msgpack

from cluster_case import ECHO, ClusterTest
from impostor import VERSION
from nats_server import Client
from wire import FOREVER


class OtherVersions(ClusterTest):
    @contextlib.contextmanager
    def repeating(self, hello):
        nats, has_ended = Client(self.nats), threading.Event()

        def repeat():
            while not has_ended.wait(0.05):
                nats.publish("isoport.hello", msgpack.packb(hello))

        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()

    def note(self, version, machine):
        return (f"speaks version {version} of the cluster protocol, and this daemon version {VERSION}, "
                f"so they cannot work together; upgrade isoport on {machine} machine")

    def test_each_is_named_once_and_is_unreachable_until_it_is_upgraded(self):
        a, = self.join(self.start_node("a"))
        old, new = self.note(2, "that"), self.note(4, "this")
        early_call = a.observer.start_call("echo@old", 1)
        lookup = a.observer.start_request("lookup", name="echo@old", wait_ms=FOREVER)
        a.wait_to_see("old", state="joining")
        nats = Client(self.nats)
        for hello in [[2, "old", 7, 1, 0, 0], [4, "new", {"any": "shape"}]] * 5 + [[4, "a"]]:
            nats.publish("isoport.hello", msgpack.packb(hello))
        a.wait_to_see("a", state="up", note=f"another daemon with this name {new}")
        with self.refused("unreachable", old):
            a.observer.value(early_call)
        for node, note in ("old", old), ("new", new):
            a.wait_to_see(node, state="down", note=f"it {note}")
            for send in (a.observer.post, a.observer.call,
                         lambda to, job: a.observer.request("enqueue", name=to, message=job),
                         lambda to, _: a.observer.request("lookup", name=to)):
                with self.refused("unreachable", f'node "{node}" is unreachable: it {note}'):
                    send(f"echo@{node}", 1)
        a.daemon.wait_for_output(f'another daemon named "a" {new}')
        self.assertEqual([a.daemon.log.count(line) for line in (f'node "old" {old}', f'node "new" {new}')],
                         [1, 1])
        self.assertNotIn("ignored", a.daemon.log)
        self.assertIn(old, "\n".join(a.output("nodes")))

        self.start_node("old").spawn(ECHO)
        self.assertEqual(a.observer.call(a.observer.value(lookup), 2), 2)
        self.assertFalse(a.sees("old").get("note"))

    def test_the_ports_of_a_downgraded_node_give_the_reason_until_it_has_gone(self):
        a, b = self.start_two(timeout="1500ms")
        b.spawn(ECHO)
        port = a.observer.request("lookup", name="echo@b")
        b.daemon.kill()
        with self.repeating([1, "b", 7, 1, 0, 0]), self.repeating([1, "c", 7, 1, 0, 0]):
            for node in "bc":
                a.wait_to_see(node, note=f"it {self.note(1, 'that')}")
            with self.refused("unreachable", "speaks version 1"):
                a.observer.post(port, 1)
        self.wait_until(lambda: not a.sees("b").get("note") and not a.sees("c"), "both to have gone")
        with self.refused("unreachable", "it is down"):
            a.observer.post(port, 1)
