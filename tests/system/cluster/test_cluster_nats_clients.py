"""Plain NATS clients, and bytes that no daemon would send."""

import json
import random

import msgpack

from cluster_case import ECHO, ClusterTest
from impostor import Impostor
from nats_server import Client


class Plain(ClusterTest):
    def test_it_calls_and_posts_in_json_and_msgpack(self):
        a = self.start_node("a")
        a.spawn(ECHO)
        self.join(a)
        plain, server = Client(self.nats), a.serving("é>..x")
        self.assertEqual(plain.request_json("isoport.name.a.json.echo", {"n": [1, 2.5]}), {"n": [1, 2.5]})
        self.assertEqual(plain.request("isoport.name.a.msgpack.echo", b"\x92\x01\xc3").data, b"\x92\x01\xc3")
        self.assertEqual(plain.request("isoport.name.a.json.echo", b"").data, b"null")
        plain.publish("isoport.name.a.json.%C3%A9%3E.%2Ex", b'"one way"')
        delivery = server.receive()
        self.assertEqual((delivery.call, delivery.sender[1:], delivery.message), (0, [None, None], "one way"))

    def test_an_error_has_a_header_and_a_body(self):
        self.start_nats("max_payload: 4KB")
        a = self.start_node("a", export=["echo", "fail", "large"])
        a.serving("hidden")
        a.spawn(ECHO + """
            iso.register("fail", iso.port(function() error({message = "dry"}) end))
            iso.register("large", iso.port(function() return ("x"):rep(5000) end))
        """)
        self.join(a)
        plain = Client(self.nats)
        for tail, body, code in [("json.hidden", b"1", "not_found"), ("json.echo@b", b"1", "invalid"),
                                 ("json.echo", b"{", "invalid"), ("yaml.echo", b"1", "invalid"),
                                 ("json." + "x" * 300, b"1", "invalid"), ("json.%FF%00", b"1", "invalid"),
                                 ("json.fail", b"1", "failed"), ("json.large", b"1", "too_large")]:
            with self.subTest(tail):
                answer = plain.request(f"isoport.name.a.{tail}", body)
                self.assertIn(f"Isoport-Error: {code}\r\n", answer.headers)
                self.assertEqual(json.loads(answer.data)["error"]["code"], code)
        reserved_ext = b"\xd7\x60" + bytes(8)
        answer = plain.request("isoport.name.a.msgpack.echo", reserved_ext)
        self.assertEqual(msgpack.unpackb(answer.data)["error"]["code"], "invalid")

    def test_it_hears_each_message_of_a_topic_once_and_can_post_to_it(self):
        a, b, c = self.start_three(export=["news.*"])
        plain = Client(self.nats)
        plain.subscribe("isoport.topic.json.>")
        plain.subscribe("isoport.topic.msgpack.news.door")
        subscribers = [node.serving("news.door", kind="topic") for node in (a, b)]
        a.serving("private", kind="topic")
        for node in (a, b, c):
            node.wait_for_topic("news.door", 2)
        a.observer.post("private", "not for others")
        for number in range(4):
            if number < 3:
                (a, b, c)[number].observer.post("news.door", [number])
            else:
                plain.publish("isoport.name.a.json.news.door", b"[3]")
            self.assertEqual([plain.receive()[::2] for _ in range(2)],
                             [("isoport.topic.json.news.door", b"[%d]" % number),
                              ("isoport.topic.msgpack.news.door", msgpack.packb([number]))])
            self.assertEqual([each.receive().message for each in subscribers], [[number]] * 2)

    def test_a_configured_topic_needs_no_subscriber_among_the_daemons(self):
        a, = self.join(self.start_node("a", topics=["news"]))
        plain = Client(self.nats)
        plain.subscribe("isoport.topic.json.news")
        a.observer.post("news", 1)
        self.assertEqual(plain.receive().data, b"1")
        self.assertEqual(a.reload(topics=[]), {"changed": ["cluster.topics"]})
        with self.refused("not_found"):
            a.observer.post("news", 2)


class BadInput(ClusterTest):
    def test_a_node_reaches_no_port_that_was_not_sent_even_if_it_knows_the_id(self):
        a = self.start_node("a", export=["open"])
        hidden, server = a.serving("hidden"), a.serving("open")
        self.join(a)
        impostor = Impostor(self)
        impostor.send_record(1, 1, hidden.port, "", 0, 0, "by id")
        impostor.send_record(1, 2, 0, "hidden", 0, 0, "by name")
        impostor.send_record(1, 3, 0, "open", 0, 0, msgpack.ExtType(96, bytes(8)))
        impostor.send_record(1, 4, 0, "open", hidden.port, 0, "to bounce")
        self.assertEqual(server.receive().message, "to bounce")
        self.assertEqual(a.observer.request("status")["refused"], 3)
        a.observer.post("hidden", "the first")
        self.assertEqual(hidden.receive().message, "the first")

    def test_rubbish_on_the_daemons_subjects_costs_only_its_senders_session(self):
        a, b = self.start_two()
        a.spawn(ECHO)
        b.daemon.stop()
        impostor, chance = Impostor(self), random.Random(1)
        for subject in ("isoport.hello", impostor.subject):
            for size in range(40):
                impostor.nats.publish(subject, chance.randbytes(size))
        impostor.send_record(99, "nonsense")
        a.daemon.wait_for_output("ignored 0 bytes on the NATS subject")
        self.wait_until(lambda: a.sees("x").get("received_bytes"))
        self.assertEqual(a.sees("x")["state"], "down")
        self.join(a, b.start())
        self.assertEqual(b.observer.call("echo@a", 1), 1)
