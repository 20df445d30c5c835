"""Publishing, and subscriptions by pattern."""

import pytest

import wire
from topic_case import TopicTest


class Publishing(TopicTest):
    def test_a_publish_reaches_the_name_and_every_matching_pattern_and_needs_neither(self):
        sender = self.connect()
        sender.post("site.hall.temperature", 0, publish=True)
        matching = [self.subscriber(each) for each in ("site.hall.temperature", "site.*", "*.temp*", "*")]
        others = [self.subscriber(each) for each in ("site.hall", "site.*.humidity", "site/#")]
        sender.post("site.hall.temperature", 1, publish=True)
        for client in matching:
            delivery = client.receive()
            self.assertEqual((delivery.info, delivery.message, delivery.sender[0]),
                             ({"name": "site.hall.temperature"}, 1, sender.hello["id"]))
        for client in matching + others:
            self.assert_nothing_more(client)
        status = self.status()
        self.assertEqual(status["accepted"], status["finished"])

    def test_a_post_to_a_topic_and_an_optional_post_to_an_absent_name_are_published(self):
        sender, everything = self.connect(), self.subscriber("*")
        self.subscriber("news")
        sender.post("news", 1)
        sender.post(sender.request("lookup", name="news"), 2)
        sender.post("news", 3, optional=True)
        sender.post("absent", 4, optional=True)
        self.assertEqual(self.take(everything, 4), [("news", 1), ("news", 2), ("news", 3), ("absent", 4)])

    def test_no_pattern_gets_a_post_to_a_service_whether_it_is_up_or_down(self):
        sender, everything = self.connect(), self.subscriber("pump*")
        with self.refused("not_found", '"pump"', "`publish`"):
            sender.post("pump", 1)
        with self.refused("not_found") as error:
            sender.post("valve", 1)
        self.assertNotIn("publish", error["message"])
        with self.refused("not_found"):
            sender.call("pump", 1)
        service, _ = self.holder("pump")
        sender.post("pump", 2)
        sender.post("pump", 3, optional=True)
        self.assertEqual(self.drain(service), [2, 3])
        self.assert_nothing_more(everything)

    def test_a_publish_to_anything_but_a_topic_or_an_absent_name_is_invalid(self):
        sender, (service, port), everything = self.connect(), self.holder("single"), self.subscriber("*")
        service.request("register", name="pool", port=port, kind="pool")
        sender.request("queue_create", name="queue")
        for to, words in [("single", "not a topic"), ("pool", "not a topic"), ("queue", "is a queue"),
                          (port, "goes to a name"), ("a.*", "no @ or *"), ("a b", "white space"),
                          ("", "1 to 255"), ("a" * 256, "1 to 255"), ("a@node", "cluster")]:
            for option in ("publish", "retain"):
                with self.subTest(to=to, option=option), self.refused("invalid", words):
                    sender.post(to, 1, optional=True, **{option: True})
        with self.refused("invalid", "publish"):
            sender.call("absent", 1, publish=True)
        self.assert_nothing_more(service)
        self.assert_nothing_more(everything)

    def test_a_message_that_no_mailbox_could_hold_is_refused(self):
        self.start_daemon(mailbox_size="64KiB")
        with self.refused("too_large", "mailbox_size"):
            self.connect().post("large", bytes(65536), retain=True)
        self.assertEqual(self.retained(self.observer, "*"), {})

    def test_a_notification_to_the_id_of_a_topic_is_published_under_its_name(self):
        exact, pattern = self.subscriber("deaths"), self.subscriber("d*")
        self.lua_lines("""
            local iso = require "isoport"
            local done = iso.port()
            local child = iso.spawn(function() end, nil, {paused = true})
            child:add_exit_listener(iso.lookup("deaths"), "gone")
            child:add_exit_listener(done)
            child:resume(child.pause_capability)
            done:receive()
            done:close()
        """)
        for client in (exact, pattern):
            self.assertEqual(self.take(client, 1), [("deaths", "gone")])


class Patterns(TopicTest):
    def test_a_port_gets_one_copy_and_each_of_two_ports_its_own(self):
        sender, client = self.connect(), self.connect()
        ports = {self.subscribe(client, "a.b", "a.*", "*.b", "a**"), self.subscribe(client, "a.*")}
        sender.post("a.b", 1)
        self.assertEqual({client.receive().port for _ in ports}, ports)
        self.assert_nothing_more(client)

    def test_a_pattern_holds_no_name_and_is_no_address(self):
        client = self.subscriber("site.*")
        self.holder("site.pump")
        for send in (client.post, client.call, lambda to, _: client.request("lookup", name=to)):
            with self.refused("invalid", "no @ or *"):
                send("site.*", 1)
        for kind in ("single", "pool"):
            with self.refused("invalid", "no @ or *"):
                client.request("register", name="site.*", port=client.open(), kind=kind)
        with self.refused("invalid", "spans nodes"):
            self.subscribe(client, "site.*@kitchen")
        self.assertEqual({row["name"]: row["kind"] for row in self.rows("names")},
                         {"site.*": "pattern", "site.pump": "single"})

    def test_a_subscription_ends_with_unregister_or_its_port(self):
        sender, client = self.connect(), self.connect()
        port = self.subscribe(client, "a.*", "b.*")
        with self.refused("exists", 'that port has subscribed to "a.*" already'):
            client.request("register", name="a.*", port=port, kind="topic")
        client.request("unregister", name="a.*")
        for name in ("a.1", "b.1"):
            sender.post(name, 1, publish=True)
        self.assertEqual(self.take(client, 1), [("b.1", 1)])
        client.request("close", port=port)
        self.assertEqual(self.rows("names"), [])

    def test_a_full_subscriber_is_told_what_its_pattern_has_missed(self):
        self.start_daemon(mailbox_size="16KiB")
        sender, client = self.connect(), self.subscriber("a.*", report_misses=True)
        client.request("throttle", on=True)
        for number in range(40):
            sender.post(f"a.{number}", bytes(1000), publish=True)
        client.request("throttle", on=False)
        names = []
        while "missed" not in (delivery := client.receive()).info:
            names.append(delivery.info["name"])
        self.assertEqual(names, [f"a.{number}" for number in range(len(names))])
        self.assertEqual((delivery.info, delivery.sender[0]), ({"name": "a.*", "missed": 40 - len(names)}, 0))
        self.assertIn('misses messages of the pattern "a.*"', self.daemon.log)

    @pytest.mark.tsan
    def test_order_holds_across_a_topic_with_thousands_of_subscribers_and_a_small_one(self):
        crowd, sender = self.connect(), self.connect()
        crowd.request("throttle", on=True)
        opened = [crowd.start_request("open") for _ in range(4200)]
        for id in [crowd.start_request("register", name="wide", port=crowd.value(id), kind="topic")
                   for id in opened]:
            crowd.value(id)
        client = self.subscriber("wide", "w*", "narrow")
        posts = [("wide" if number % 3 == 0 else "narrow", number) for number in range(12)]
        sender.write(b"".join(wire.frame(wire.POST, 0, name, None, number) for name, number in posts))
        self.assertEqual(self.take(client, len(posts)), posts)
        self.assert_nothing_more(client)
