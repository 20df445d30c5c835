"""A message to a closed port's id never reaches the next port to hold the same name."""

import pytest

from cluster_case import ClusterTest, frozen
from native_case import WithProbe, packed
from supervision_case import SupervisionTest
from wire import Refused, port_value

pytestmark = pytest.mark.asan

RELAY = """
    local iso = require "isoport"
    iso.register("relay", iso.port(function(order)
      local verb, to, message = table.unpack(order)
      if verb == "post" then
        local ok, code = iso.send(to, message)
        return ok and "accepted" or code
      end
      local ok, problem = pcall(iso.call, to, message)
      return ok and "accepted" or problem.code
    end))
"""


def outcome(send, *arguments, **options):
    try:
        send(*arguments, **options)
    except Refused as refusal:
        return refusal.error["code"]
    return "accepted"


def address(to):
    return to if isinstance(to, str) else port_value(to)


def client_sender(client):
    """A sender is a function that posts or calls, and gives "accepted" or the error's code."""
    return lambda verb, to, message: outcome(getattr(client, verb), to, message)


def lua_sender(client):
    client.request("spawn", path="/relay.lua", source=RELAY)
    return lambda verb, to, message: client.call("relay", [verb, address(to), message])


class Senders(WithProbe):
    def native_sender(self, client):
        client.open("boss")
        client.request("spawn", path=str(self.module), message=["serve", "probe"])

        def send(verb, to, message):
            try:
                client.call("probe", [verb, to, packed(message), *([5000] if verb == "call" else [])])
            except Refused as refusal:
                return refusal.error["message"].split(":")[0]
            return "accepted"

        return send

    def each_sender(self, connect):
        return {"client": client_sender(connect()), "lua": lua_sender(connect()),
                "native": self.native_sender(connect())}


class Successors(Senders, SupervisionTest):
    def hold(self, name, kind):
        holder = self.connect()
        holder.port = holder.open()
        holder.request("register", name=name, port=holder.port, **({"kind": kind} if kind else {}))
        return holder

    def check_refused(self, send, verb, name, dead, successor):
        self.assertEqual(send(verb, dead, "for the dead"), "closed")
        self.assertEqual(send("post", name, "for the name"), "accepted")
        self.assertEqual(successor.receive().message, "for the name")

    def test_the_id_of_a_pool_a_topic_or_a_plain_port_does_not_lead_to_the_next_holder(self):
        kinds = "pool", "topic", None
        cases = [(old, new, verb) for old in kinds for new in kinds for verb in ("post", "call")]
        for label, send in self.each_sender(self.connect).items():
            for index, (old, new, verb) in enumerate(cases):
                with self.subTest(sender=label, old=old, new=new, verb=verb):
                    name = f"{label}{index}"
                    holder = self.hold(name, old)
                    dead = self.observer.request("lookup", name=name)
                    self.assertEqual(send("post", name, "first"), "accepted")
                    holder.request("close", port=holder.port)
                    self.check_refused(send, verb, name, dead, self.hold(name, new))

    def test_the_id_of_a_name_that_is_no_longer_provided_does_not_lead_to_the_next_holder(self):
        self.start_with({})
        self.write_service()
        for label, send in self.each_sender(self.connect).items():
            for verb in "post", "call":
                with self.subTest(sender=label, verb=verb):
                    self.configure({"svc": {"script": "svc.lua"}})
                    self.observer.request("reload")
                    dead = self.wait_for_name("svc")
                    self.assertEqual(send("post", "svc", "first"), "accepted")
                    self.configure({})
                    self.observer.request("reload")
                    self.wait_until(lambda: not self.rows("names", name="svc"), "the name to go")
                    successor = self.hold("svc", None)
                    self.check_refused(send, verb, "svc", dead, successor)
                    successor.request("close", port=successor.port)


class OtherNodes(Senders, ClusterTest):
    def test_a_post_from_another_node_to_a_dead_pools_id_bounces(self):
        a, b = self.start_two()
        sender, holder = a.connect(), b.serving("jobs", kind="pool")
        dead, bounce = sender.request("lookup", name="jobs@b"), sender.open()
        sender.post("jobs@b", "first")
        self.assertEqual(holder.receive().message, "first")
        # The post leaves a before the news of the closing comes, and reaches b after the new holder.
        with frozen(self.nats.process):
            sender.post(dead, "for the dead", bounce=bounce)
            holder.request("close", port=holder.port)
            successor = b.serving("jobs")
        sender.post("jobs@b", "for the name")
        self.assertEqual(successor.receive().message, "for the name")
        self.assertEqual(sender.receive().message, {"to": port_value(dead), "reason": "closed",
                                                    "delivered": False, "message": "for the dead"})

    def test_a_port_that_was_forgotten_and_has_returned_works_for_its_earlier_senders(self):
        a, b = self.start_two(timeout="1500ms", forget="1ms")
        receiver = b.serving("pump")
        port = a.observer.request("lookup", name="pump@b")
        senders = self.each_sender(a.connect)
        for label, send in senders.items():
            self.assertEqual(send("post", port, label), "accepted")
            self.assertEqual(receiver.receive().message, label)
        with frozen(b.daemon):
            self.wait_until(lambda: not a.sees("b"), "the node to be forgotten")
        self.join(a, b)
        self.assertEqual(a.observer.request("lookup", name="pump@b"), port)
        for label, send in senders.items():
            with self.subTest(label):
                self.assertEqual(send("post", port, label), "accepted")
                self.assertEqual(receiver.receive().message, label)
        self.assertNotIn("had given up", a.daemon.log)  # b kept the session that it had offered
