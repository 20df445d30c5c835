"""Pools and topics."""

import pytest

import wire
from lua_case import LuaTest

pytestmark = [pytest.mark.asan, pytest.mark.tsan, pytest.mark.transport]


class HubTest(LuaTest):
    def join(self, name, kind, client=None, **params):
        client = client or self.connect()
        client.port = client.open()
        client.request("register", name=name, port=client.port, kind=kind, **params)
        return client

    def drain(self, client):
        """What has been delivered to it so far."""
        client.post(client.port, "mark")
        deliveries = []
        while (delivery := client.receive()).message != "mark":
            deliveries.append(delivery)
        return deliveries


class Pools(HubTest):
    def test_idle_members_take_turns_and_each_sees_its_share_in_order(self):
        members, sender = [self.join("jobs", "pool") for _ in range(3)], self.connect()
        for number in range(30):
            sender.post("jobs", number)
        shares = [[delivery.message for delivery in self.drain(member)] for member in members]
        self.assertEqual(sorted(sum(shares, [])), list(range(30)))
        for share in shares:
            self.assertEqual(share, sorted(share))
            self.assertTrue(share)

    def test_a_message_goes_to_the_member_with_the_least_work(self):
        busy, sender = self.join("jobs", "pool"), self.connect()
        held = [sender.start_call("jobs", "held") for _ in range(2)]
        sender.request("sync")
        free = self.join("jobs", "pool")
        for number in range(5):
            call = sender.start_call("jobs", number)
            free.reply(free.receive(), "free")
            self.assertEqual(sender.value(call), "free")
        self.assertEqual(len(self.drain(busy)), len(held))

    def test_calls_past_every_members_concurrency_wait_in_the_pool_in_order(self):
        member, sender = self.join("jobs", "pool", concurrency=2), self.connect()
        calls = [sender.start_call("jobs", number) for number in range(6)]
        sender.request("sync")
        first = self.drain(member)
        self.assertEqual([delivery.message for delivery in first], [0, 1])
        self.assertEqual(self.rows("names", name="jobs"),
                         [{"name": "jobs", "kind": "pool", "ports": [member.port], "queued": 4,
                           "methods": None}])
        late = self.join("jobs", "pool", concurrency=1)
        self.assertEqual([delivery.message for delivery in self.drain(late)], [2])
        member.reply(first[1], "done")
        self.assertEqual(sender.value(calls[1]), "done")
        self.assertEqual([delivery.message for delivery in self.drain(member)], [3])

    def test_a_call_is_work_until_it_is_answered_even_past_its_timeout(self):
        member, sender = self.join("jobs", "pool", concurrency=1), self.connect()
        first = sender.start_call("jobs", 1, timeout_ms=200)
        delivery = member.receive()
        self.assertEqual(sender.result(first).code, "timeout")
        with self.refused("timeout") as error:
            sender.call("jobs", "expires in the queue", timeout_ms=20)
        self.assertIs(error["delivered"], False)
        sender.start_call("jobs", 3)
        sender.request("sync")
        self.assertEqual(self.drain(member), [])
        member.reply(delivery, None)
        self.assertEqual(member.receive().message, 3)

    def test_the_pools_queue_is_bounded_and_its_senders_wait_for_room(self):
        self.start_daemon(mailbox_size="4KiB")
        member, sender = self.join("jobs", "pool", concurrency=1), self.connect()
        calls = [sender.start_call("jobs", [number, "x" * 1000], timeout_ms=-1) for number in range(12)]
        with self.refused("full", '"jobs"', "mailbox_size"):
            sender.post("jobs", "x" * 1000, timeout_ms=0)
        self.assertEqual(self.rows("names", name="jobs")[0]["queued"], 3)
        for _ in calls:
            delivery = member.receive()
            member.reply(delivery, delivery.message[0])
        self.assertEqual([sender.value(call) for call in calls], list(range(12)))

    def test_a_members_death_ends_its_own_calls_and_the_last_ones_ends_the_pool(self):
        first, sender = self.join("jobs", "pool", concurrency=1), self.connect()
        calls = [sender.start_call("jobs", number, timeout_ms=-1) for number in range(3)]
        first.receive()
        second = self.join("jobs", "pool", concurrency=1)
        second.receive()
        watcher = sender.open()
        pool = sender.request("lookup", name="jobs")
        sender.request("watch", port=pool, listener=watcher)
        first.close()
        self.assertEqual(sender.result(calls[0]).code, "closed")
        self.assertEqual(self.rows("names", name="jobs")[0]["queued"], 1)
        second.close()
        self.assertEqual([sender.result(call).error.get("delivered") for call in calls[1:]], [None, False])
        self.assertEqual(sender.receive().message["closed"], wire.port_value(pool))
        self.assertEqual(self.rows("names"), [])

    def test_a_lookups_id_stands_for_the_name_whoever_comes_and_goes(self):
        sender = self.connect()
        waiting = sender.start_request("lookup", name="jobs", wait_ms=-1)
        first = self.join("jobs", "pool")
        pool = sender.value(waiting)
        second = self.join("jobs", "pool")
        first.request("unregister", name="jobs", port=first.port)
        sender.post(pool, "hello")
        delivery = second.receive()
        self.assertEqual((delivery.port, delivery.info), (second.port, {"name": "jobs"}))
        self.assertEqual(sender.request("lookup", name="jobs"), pool)
        self.assertEqual({row["id"]: row["names"] for row in self.rows("ports")},
                         {first.port: [], second.port: ["jobs"]})

    def test_a_name_has_one_kind_and_a_port_joins_once(self):
        member = self.join("jobs", "pool")
        member.open("plain")
        for name, kind in (("jobs", "pool"), ("jobs", "topic"), ("jobs", "single"), ("plain", "pool")):
            with self.subTest(name=name, kind=kind), self.refused("exists", name):
                member.request("register", name=name, port=member.port, kind=kind)
        for params in ({"kind": "queue"}, {"kind": "pool", "concurrency": 0}, {"concurrency": 1}):
            with self.subTest(params), self.refused("invalid"):
                member.request("register", name="other", port=member.port, **params)

    def test_an_owner_leaves_with_all_its_ports_whichever_has_left_before(self):
        client, other = self.connect(), self.connect()
        others_port = other.open()
        other.request("register", name="jobs", port=others_port, kind="pool")
        for first_to_leave in range(3):
            ports = [client.open() for _ in range(3)]
            for port in ports:
                client.request("register", name="jobs", port=port, kind="pool")
            client.request("unregister", name="jobs", port=ports[first_to_leave])
            client.request("unregister", name="jobs")
            for port in (*ports, None):
                with self.refused("not_found"):
                    client.request("unregister", name="jobs", port=port)
        client.post("jobs", None)
        self.assertEqual(other.receive().port, others_port)

    def test_a_member_that_is_stopping_gets_nothing_new(self):
        client = self.connect()
        source = """
            local me = ...
            iso.on_stop(function() iso.sleep(60000) end)
            iso.register("jobs", iso.port(function() return me end), "pool")
        """
        handles = [self.spawn(client, source, message=number) for number in range(2)]
        for number, handle in enumerate(handles):
            self.assertEqual({client.call("jobs", None) for _ in range(6)}, set(range(number, 2)))
            client.request("stop", isolate=handle["control_port"], capability=handle["terminate_capability"])
        with self.refused("closed", "stopping"):
            client.call("jobs", None)
        for handle in handles:
            self.kill(client, handle)

    def test_the_last_member_to_stop_works_off_the_queue_within_its_concurrency(self):
        client = self.connect()
        client.open("gate")
        handle = self.spawn(client, """
            local done, running, most = {}, 0, 0
            iso.on_stop(function() iso.send("gate", {done = done, most = most}) end)
            iso.register("jobs", iso.port(function(job)
              running = running + 1
              most = math.max(most, running)
              iso.call("gate", job, math.huge)
              running, done[#done + 1] = running - 1, job
            end), "pool", {concurrency = 2})
        """)
        for number in range(9):
            client.post("jobs", number)
        last = client.start_call("jobs", 9, timeout_ms=wire.FOREVER)
        client.request("stop", isolate=handle["control_port"], capability=handle["terminate_capability"])
        with self.refused("closed", "stopping"):
            client.post("jobs", 10)
        while (delivery := client.receive()).call:
            client.reply(delivery, None)
        self.assertEqual(delivery.message, {"done": list(range(10)), "most": 2})
        self.assertEqual((client.value(last), self.status()["dead_letters"]), (None, 0))

    def test_pools_that_come_and_go_leave_no_memory_behind(self):
        member = self.join("jobs", "pool")
        before = self.status()["memory"]
        for number in range(300):
            member.request("register", name=f"n{number}", port=member.port,
                           kind=("pool", "topic")[number % 2])
            member.post(f"n{number}", "x")
        for number in range(300):
            member.request("unregister", name=f"n{number}")
        self.wait_for_memory(before)


class Topics(HubTest):
    def test_every_member_gets_every_post_in_order_with_its_sender(self):
        members, sender = [self.join("news", "topic") for _ in range(3)], self.connect()
        for number in range(20):
            sender.post("news", number)
        for member in members:
            deliveries = self.drain(member)
            self.assertEqual([delivery.message for delivery in deliveries], list(range(20)))
            self.assertEqual({delivery.sender[0] for delivery in deliveries}, {sender.hello["id"]})

    def test_a_topic_takes_no_calls_and_is_absent_without_members(self):
        member = self.join("news", "topic")
        with self.refused("invalid", "topic"):
            member.call("news", 1)
        member.request("unregister", name="news")
        with self.refused("not_found"):
            member.post("news", 1)
        member.post("news", 1, optional=True)

    def test_with_one_member_frozen_the_others_get_everything_and_it_learns_what_it_missed(self):
        """Field case 20."""
        self.start_daemon(mailbox_size="64KiB")
        frozen = self.join("news", "topic", self.connect("frozen"))
        frozen.request("throttle", on=True)
        reader, sender = self.join("news", "topic"), self.connect()
        for number in range(300):
            sender.post("news", [number, "x" * 1000], timeout_ms=0)
            delivery = reader.receive()
            self.assertEqual((delivery.message[0], delivery.info), (number, {"name": "news"}))
        self.assertRegex(self.daemon.log, r'frozen, pid \d+\) of uid \d+ has \d+ bytes queued.*"news"')
        self.assertEqual(self.daemon.log.count("misses"), 1)
        frozen.request("throttle", on=False)
        got = [delivery.message[0] for delivery in self.drain(frozen)]
        self.assertEqual(got, list(range(len(got))))
        for expected in ({"name": "news", "missed": 300 - len(got)}, {"name": "news"}):
            sender.post("news", "later")
            self.assertEqual(frozen.receive().info, expected)

    def overflow(self, name):
        """Posts more than a mailbox of 64 KiB holds."""
        sender = self.connect()
        for number in range(100):
            sender.post(name, [number, "x" * 1000])
        return sender

    def test_a_member_that_asks_is_told_of_its_misses_when_no_post_follows(self):
        self.start_daemon(mailbox_size="64KiB")
        asking, plain = self.join("news", "topic", report_misses=True), self.join("news", "topic")
        for member in asking, plain:
            member.request("throttle", on=True)
        sender = self.overflow("news")
        for member in asking, plain:
            member.request("throttle", on=False)
        got = len(self.drain(plain))
        self.assertEqual([asking.receive().message[0] for _ in range(got)], list(range(got)))
        report = asking.receive()
        self.assertEqual((report.port, report.sender[0], report.info, report.message),
                         (asking.port, 0, {"name": "news", "missed": 100 - got}, None))
        self.assertEqual(sender.request("status")["refused"], 2 * (100 - got))
        sender.post("news", "later")
        self.assertEqual(asking.receive().info, {"name": "news"})
        self.assertEqual(plain.receive().info, {"name": "news", "missed": 100 - got})

    def test_misses_are_reported_when_closing_another_port_makes_the_room(self):
        self.start_daemon(mailbox_size="64KiB")
        member = self.join("news", "topic", report_misses=True)
        other = member.open("other")
        member.request("throttle", on=True)
        sender = self.connect()
        sender.post("other", "x" * 60000)
        sender.post("news", "x" * 10000)
        member.request("close", port=other)
        member.request("throttle", on=False)
        self.assertEqual(member.receive().info, {"name": "news", "missed": 1})

    def test_only_a_member_of_a_topic_can_ask_for_miss_reports(self):
        with self.refused("invalid", "only a topic's member"):
            self.join("jobs", "pool", report_misses=True)


class InLua(HubTest):
    def test_a_script_joins_and_leaves_pools_and_topics(self):
        self.check("""
            local a, b = iso.port(), iso.port()
            print(iso.register("news", a, "topic"), iso.register("news", b, "topic"))  --> true true
            print(iso.try_register("news", a, "topic"), iso.try_register("news", b, "pool"))  --> false false
            iso.send("news", "one")
            print(a:receive(), b:receive(), iso.missed())  --> one one 0
            print(iso.unregister("news", a), iso.unregister("news", a))  --> true false
            iso.lookup("news"):send("two")
            print(b:receive(), (pcall(a.receive, a, 0)))  --> two false
            print(iso.unregister("news"), iso.lookup("news"))  --> true nil
            print(select(2, pcall(iso.register, "x", a, "topic", {concurrency = 1})).code)  --> invalid
            a:close(); b:close()
        """)

    def test_concurrency_bounds_the_calls_that_a_script_has_under_way(self):
        self.check("""
            local running, most = 0, 0
            local port = iso.port(function()
              running = running + 1; most = math.max(most, running); iso.sleep(2); running = running - 1
            end)
            iso.register("jobs", port, "pool", {concurrency = 3})
            local calls = {}
            for i = 1, 20 do calls[i] = iso.future(function() return iso.call("jobs", i) end) end
            iso.all(calls):await()
            print(most)  --> 3
            port:close()
        """)

    def test_a_script_is_told_how_many_it_missed(self):
        self.start_daemon(mailbox_size="4KiB")
        self.check("""
            iso.register("news", inbox, "topic")
            for i = 1, 10 do assert(iso.send("news", ("x"):rep(1000))) end
            for i = 1, 3 do inbox:receive() end
            iso.send("news", "next")
            print(inbox:receive(), iso.missed())  --> next 7
        """)

    def test_an_isolate_cannot_wait_for_itself_through_a_pool(self):
        self.start_daemon(mailbox_size="4KiB", send_timeout="60s")
        self.check("""
            iso.register("jobs", inbox, "pool")
            local ok, why
            repeat ok, why = iso.send("jobs", ("x"):rep(1000)) until not ok
            print(why)  --> full
        """)

    def test_a_listener_may_be_a_pool(self):
        self.check("""
            iso.register("mourners", inbox, "pool")
            iso.spawn(function() error("oh", 0) end, nil,
                      {on_error = iso.lookup("mourners"), on_exit = iso.lookup("mourners")})
            print(inbox:receive()[1])  --> oh
            print((inbox:receive()))  --> nil
        """)
