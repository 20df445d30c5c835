"""The Python client's operations, in both of its forms."""

import inspect
import math
import os
import pickle
import signal

import isoport
from harness import DEADLINE
from python_case import AsyncioTest, PythonTest

BLOCK = b"x" * 100_000


class Rules:
    def test_values_come_back_as_they_were_sent(self):
        client = self.client()
        self.serving(self.client(), "echo", lambda value: value)
        port = client.open_port()
        for value in (None, True, [], {}, 2 ** 64 - 1, -2 ** 63, -0.0, math.nan, "é\0", b"\xff", BLOCK * 30,
                      {1: 2, None: 3, b"k": 4, 1.5: 5, (1, (2,)): 6, port: isoport.Capability(2 ** 64 - 1)},
                      [isoport.Map([(1, "a"), (True, "b")]), isoport.Map([({"k": 1}, 2)])],
                      isoport.Ext(5, b"abc"), isoport.Ext(-7, b""), isoport.Ext(1, b"short"),
                      isoport.Packed(b"\x91\xc7\x03\xffabc")):
            self.assertEqual(repr(client.call("echo", value)), repr(value))

    def test_what_cannot_be_sent_is_refused_and_the_connection_stays(self):
        self.start_daemon(message_size="64KiB")
        client, loop = self.client(), []
        loop.append(loop)
        port = client.open_port()
        for value, word in (({1}, "set"), (2 ** 64, "64 bits"), ("\ud800", "surrogate"), (loop, "recursion"),
                            (isoport.Ext(100, b""), "reserved"), (isoport.Ext(300, b""), "300")):
            with self.raises(isoport.Invalid, word, delivered=False):
                client.post(port, value)
        for send in (lambda: client.post(port, BLOCK), lambda: client.post("n" * 100_000),
                     lambda: client.request("spawn", source=BLOCK)):
            with self.raises(isoport.TooLarge, "message_size"):
                send()
        with self.raises(ValueError, "-1"):
            client.call(port, timeout=-1)
        client.post(port, "fine")
        self.assertEqual(client.receive(DEADLINE).value, "fine")

    def test_a_message_tells_its_port_name_and_sender(self):
        server, client = self.client(), self.client()
        port = server.register("desk")
        answer = self.in_thread(client.call, "desk", 1)
        message = server.receive(DEADLINE)
        self.assertEqual((message.port, message.name, message.is_call, message.sender),
                         (port, "desk", True, (client.info.id, os.getuid(), os.getpid())))
        message.fail("no", [1])
        with self.raises(isoport.Failed, code="failed", message="no", data=[1], delivered=True):
            answer.result(DEADLINE)
        copy = pickle.loads(pickle.dumps(answer.exception()))
        self.assertEqual((copy.message, copy.data), ("no", [1]))

    def test_a_handlers_exception_fails_its_call_and_serving_goes_on(self):
        def handler(what):
            if what == "own":
                raise isoport.Failed("too much", {"most": 1})
            return {"set": {1}, "who": isoport.current_message().sender.id}[what]

        server, client = self.client(), self.client()
        serving = self.serving(server, "bank", handler)
        with self.raises(isoport.Failed, message="too much", data={"most": 1}):
            client.call("bank", "own")
        for what, words in (("other", "KeyError: 'other'"), ("set", "type set")):
            with self.assertLogs("isoport"), self.raises(isoport.Failed, words):
                client.call("bank", what)
        self.assertEqual(client.call("bank", "who"), client.info.id)
        server.close()
        self.assertIsNone(serving.result(DEADLINE))
        with self.raises(isoport.NotFound, "bank", delivered=False, to="bank"):
            client.call("bank")

    def test_a_call_that_is_dropped_fails_and_one_that_is_kept_does_not(self):
        server, client = self.client(), self.client()
        server.register("careless")
        first = self.in_thread(client.call, "careless", 1, timeout=math.inf)
        kept = server.receive(DEADLINE)
        second = self.in_thread(client.call, "careless", 2, timeout=math.inf)
        dropped = server.receive(DEADLINE)
        waiting = self.in_thread(server.receive)
        del dropped
        with self.raises(isoport.Failed, "dropped the call"):
            second.result(DEADLINE)
        kept.reply("kept")
        self.assertEqual((first.result(DEADLINE), waiting.done()), ("kept", False))

    def test_a_late_reply_answers_no_other_call(self):
        server, client = self.client(), self.client()
        server.register("slow")
        receiving = self.in_thread(server.receive, DEADLINE)
        while not receiving.done():  # A call that times out before it is received never starts.
            with self.raises(TimeoutError, code="timeout"):
                client.call("slow", "first", timeout=0.2)
        answer = self.in_thread(client.call, "slow", "second")
        server.request("status")
        for message in (receiving.result(), server.receive(DEADLINE)):
            message.reply(message.value)
        self.assertEqual(answer.result(DEADLINE), "second")

    def test_a_frozen_daemon_cannot_hold_a_call(self):
        client = self.client()
        self.daemon.send_signal(signal.SIGSTOP)
        try:
            with self.raises(isoport.Timeout, "daemon", delivered=True):
                client.call("nobody", BLOCK * 20, timeout=0.05)
        finally:
            self.daemon.send_signal(signal.SIGCONT)
        self.assertEqual(client.request("status")["pid"], self.daemon.pid)

    def test_flush_and_close_report_refused_streamed_posts_once(self):
        client = self.client()
        client.post("absent", optional=True)
        with self.raises(isoport.NotFound, delivered=False):
            client.post("absent")
        for name in ("first", "second"):
            client.post(name, confirm=False)
        with self.raises(isoport.NotFound, "first", failed_posts=2):
            client.flush()
        client.flush()
        client.post("third", confirm=False)
        with self.raises(isoport.NotFound, "third"):
            client.close()
        with self.raises(isoport.Disconnected, "closed"):
            client.post("absent")

    def test_streamed_posts_arrive_in_order_past_the_window_and_the_mailbox(self):
        self.start_daemon(mailbox_size="512KiB", send_timeout="30s")
        sender, receiver = self.client(), self.client()
        receiver.register("sink")

        def send():
            for number in range(100):
                sender.post("sink", [number, BLOCK], confirm=False)
            sender.close()

        sent = self.in_thread(send)
        self.assertEqual([receiver.receive(DEADLINE).value[0] for _ in range(100)], list(range(100)))
        sent.result(DEADLINE)

    def test_two_clients_that_flood_each_other_get_full_and_lose_nothing_silently(self):
        self.start_daemon(mailbox_size="512KiB", send_timeout="200ms")
        clients = [self.client(), self.client()]
        ports = [client.open_port() for client in clients]

        def flood(client, port):
            failed = 0
            for _ in range(200):
                try:
                    client.post(port, BLOCK, confirm=False)
                except isoport.Full:
                    failed += 1
            with self.assertRaises(isoport.Full) as caught:
                client.flush(DEADLINE)
            return 200 - failed - caught.exception.failed_posts

        floods = [self.in_thread(flood, client, port) for client, port in zip(clients, reversed(ports))]
        counts = [future.result(DEADLINE) for future in floods]
        for client, port, accepted in zip(clients, ports, reversed(counts)):
            self.assertLess(accepted, 40, "the client's buffer is bounded")
            for _ in range(accepted):
                self.assertEqual(client.receive(DEADLINE).value, BLOCK)
            client.post(port, "last")
            self.assertEqual(client.receive(DEADLINE).value, "last")

    def test_a_subscriber_learns_what_it_missed(self):
        self.start_daemon(mailbox_size="256KiB")
        client = self.client()
        client.subscribe("news")
        for _ in range(40):
            client.post("news", BLOCK)
        received = 0
        while True:
            try:
                message = client.receive(0.05)
            except isoport.Timeout:
                if not self.rows("clients", id=client.info.id)[0]["queued"]:
                    client.post("news", "last")
                continue
            received += message.missed
            if message.value == "last":
                break
            received += 1
        self.assertEqual(received, 40)
        self.assertGreater(message.missed, 0)

    def test_a_post_bounces_if_its_receiver_closes_first(self):
        sender, receiver = self.client(), self.client()
        port = receiver.open_port()
        receiver.request("throttle", on=True)
        sender.post(port, "parcel", bounce=sender.open_port())
        receiver.close_port(port)
        self.assertEqual(sender.receive(DEADLINE).value,
                         {"to": port, "reason": "closed", "delivered": False, "message": "parcel"})

    def test_a_lookup_waits_for_a_name_until_it_is_unregistered(self):
        owner, client = self.client(), self.client()
        with self.raises(isoport.Timeout):
            client.lookup("late", wait=0.01)
        found = self.in_thread(client.lookup, "late", wait=math.inf)
        self.assertEqual(owner.register("late"), found.result(DEADLINE))
        with self.raises(isoport.Exists):
            client.serve("late", print)
        owner.unregister("late")
        with self.raises(isoport.NotFound):
            client.lookup("late")
        self.assertEqual(self.rows("ports", owner=client.info.id), [])

    def test_a_pool_member_gets_no_more_calls_than_its_concurrency(self):
        worker, client = self.client(), self.client()
        worker.join_pool("jobs", concurrency=1)
        answers = [self.in_thread(client.call, "jobs", number) for number in range(2)]
        first = worker.receive(DEADLINE)
        self.wait_until(lambda: self.rows("names", name="jobs", queued=1))
        with self.raises(isoport.Timeout):
            worker.receive(0)
        first.reply(first.value)
        second = worker.receive(DEADLINE)
        second.reply(second.value)
        self.assertEqual([answer.result(DEADLINE) for answer in answers], [0, 1])

    def test_only_the_daemon_can_say_that_a_watched_port_closed(self):
        owner, client = self.client(), self.client()
        port, other = owner.register("watched"), owner.open_port()
        client.unwatch(client.watch(other))
        self.assertEqual(client.watch("watched"), port)
        owner.post(client.register("watcher"), {"closed": port})
        owner.close_port(other)
        owner.close()
        self.assertEqual([client.receive(DEADLINE).closed for _ in range(2)], [None, port])

    def test_a_listing_has_every_page(self):
        client = self.client()
        ports = {client.open_port().id}
        while client.request("ports")["next"] is None:
            ports |= {self.observer.request("open") for _ in range(300)}
        self.assertEqual(sorted(row["id"] for row in client.listing("ports")), sorted(ports))

    def test_a_handle_from_spawn_controls_its_isolate(self):
        client = self.client()
        handle = client.request("spawn", path=str(self.write_lua('require("isoport").port(print)')))
        client.watch(handle["control_port"])
        client.request("kill", isolate=handle["control_port"], capability=handle["terminate_capability"])
        self.assertEqual(client.receive(DEADLINE).value["reason"], "killed")

    def test_many_threads_each_get_their_own_replies(self):
        client = self.client()
        self.serving(client, "echo", lambda value: value)

        def calls(thread):
            return all(client.call("echo", [thread, n], timeout=DEADLINE) == [thread, n] for n in range(50))

        self.assertTrue(all(done.result(DEADLINE) for done in [self.in_thread(calls, n) for n in range(6)]))

    def test_a_lost_daemon_ends_calls_at_once_and_what_arrived_is_still_received(self):
        client, server = self.client(), self.client()
        port = client.open_port()
        server.post(port, "before")
        self.wait_until(lambda: self.rows("ports", id=port.id, queued=0))
        answer = self.in_thread(client.call, server.open_port(), timeout=math.inf)
        unanswered = server.receive(DEADLINE)  # kept, since a call that is dropped fails
        self.assertTrue(unanswered.is_call)
        self.daemon.kill()
        with self.raises(isoport.Disconnected, self.socket_path, delivered=True):
            answer.result(DEADLINE)
        self.assertEqual(client.receive().value, "before")
        for operation in (client.receive, lambda: client.post(port, confirm=False)):
            with self.raises(ConnectionError, code="disconnected"):
                operation()


class Blocking(Rules, PythonTest):
    def test_both_forms_have_the_same_methods_and_parameters(self):
        def methods(kind):
            return {name: inspect.signature(member) for name, member in vars(kind).items()
                    if inspect.isfunction(member) and not name.startswith("_")}

        self.assertEqual(repr(methods(isoport.Client)),
                         repr(methods(isoport.AsyncClient)).replace("'Async", "'"))


class Asyncio(Rules, AsyncioTest):
    pass
