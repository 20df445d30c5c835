"""Jobs for a queue on another node."""

import os

import msgpack
import pytest

import nats_server
from cluster_case import ClusterTest, frozen
from faulty_disk import FaultyDisk
from impostor import VERSION, Impostor
from wire import port_value

POST, REPLY, FAILURE, ENQUEUE = 1, 8, 9, 14


class RemoteQueueTest(ClusterTest):
    def start_pair(self, **options):
        """Starts the nodes a and b. Only b has the queue "work"."""
        self.a, self.b = self.start_two(**options)
        self.b.observer.request("queue_create", name="work", attempts=1)
        self.sender = self.a.connect()

    def enqueue(self, message, name="work@b", **params):
        return self.sender.request("enqueue", name=name, message=message, **params)

    def start_enqueue(self, message, name="work@b", **params):
        return self.sender.start_request("enqueue", name=name, message=message, **params)

    def restart_b(self):
        """The first hellos of a new daemon count as a duplicate's, so a restarts too."""
        for node in (self.b, self.a):
            node.daemon.kill()
        self.join(self.a.start(), self.b.start())
        self.sender = self.a.connect()

    def work_off(self):
        """Completes every job of the queue, and returns their messages."""
        self.b.observer.request("enqueue", name="work", message="the end")
        worker, messages = self.b.serving("work", kind="pool"), []
        while (job := worker.receive()).message != "the end":
            messages.append(job.message)
            worker.reply(job, None)
        return messages

    def assert_unanswered(self, id):
        """A round trip to b comes back after any answer that b had written."""
        self.sender.request("lookup", name="work@b")
        self.assertNotIn(id, self.sender.results)


class Enqueue(RemoteQueueTest):
    def test_it_returns_after_the_sync_and_the_job_survives_a_kill(self):
        disk = FaultyDisk(self)
        self.start_pair()
        with disk.stalled():
            request = self.start_enqueue("kept", key="k")
            disk.wait_for_sync()
            self.assert_unanswered(request)
        id = self.sender.value(request)
        self.restart_b()
        self.assertEqual(self.enqueue("repeated", key="k"), id)
        job = self.b.serving("work", kind="pool").receive()
        self.assertEqual((job.message, job.info["job"], job.sender[1:]), ("kept", id, [None, None]))

    def test_a_trace_shows_the_job_and_its_id(self):
        self.start_pair()
        trace = self.a.start_cli("trace", "work@b")
        self.wait_until(lambda: self.enqueue("traced", key="k") and "replied" in trace.stdout, "the trace")
        trace.stop()
        self.assertRegex(trace.stdout, r"replied node \d+ \(b\) -> client .* at work@b, .*s: 1\n")

    def test_keys_are_separate_for_each_node_and_a_delay_crosses(self):
        self.start_pair()
        c = self.start_node("c")
        self.join(self.b, c)
        key = "é \0" + "k" * 251
        ids = [client.request("enqueue", name="work@b", message=1, key=key, delay_ms=3600000)
               for client in (self.sender, c.observer, self.b.observer) for _ in range(2)]
        self.assertEqual((ids[::2], len(set(ids))), (ids[1::2], 3))
        jobs = [self.b.observer.request("job", id=id) for id in ids[::2]]
        self.assertEqual([(job.get("node"), job.get("uid"), job["key"], job["due_ms"] > 3000000)
                          for job in jobs],
                         [("a", None, key, True), ("c", None, key, True), (None, os.getuid(), key, True)])

    def test_a_script_s_jobs_keep_their_order_with_its_posts(self):
        self.start_pair()
        boss = self.a.serving("boss")
        self.a.spawn("""
            local iso = require "isoport"
            for n = 1, 19, 2 do
              assert(iso.send("work@b", n))
              assert(math.type(iso.enqueue("work@b", n + 1)) == "integer")
            end
            iso.send("boss", "done")
        """)
        boss.receive()
        self.assertEqual(self.work_off(), list(range(1, 21)))

    def test_the_other_node_s_refusals_come_back(self):
        disk = FaultyDisk(self)
        self.start_pair(export=["work", "plain", "absent", "small"])
        self.b.observer.request("queue_create", name="hidden")
        self.b.observer.request("queue_create", name="small", max_size=100)
        plain = self.b.serving("plain")
        for name, code, words in (("hidden", "not_found", "not exported"), ("absent", "not_found", "absent"),
                                  ("plain", "invalid", "queue"), ("small", "full", "max_size")):
            with self.refused(code, 'on node "b": ', words):
                self.enqueue("x" * 200, f"{name}@b")
        with self.refused("invalid", "port"):
            self.enqueue(port_value(plain.port))
        with self.refused("invalid", "key"):
            self.enqueue(1, key="")
        with self.refused("invalid", 'on node "b": ', "queue"):
            self.sender.call("work@b", 1)
        with disk.failing_syncs(), self.refused("failed", 'on node "b": '):
            self.enqueue(1)
        self.assertEqual(self.a.sees("b")["state"], "up")

    def test_wait_gives_the_ended_job_even_with_the_deepest_or_the_largest_result(self):
        self.start_pair(limits={"message_size": 100000})
        worker, deep = self.b.serving("work", kind="pool"), "core"
        for _ in range(30):
            deep = [deep]
        largest = "x" * (100000 - 5)
        self.assertEqual(len(msgpack.packb(largest)), 100000)
        for message in (deep, largest):
            request = self.start_enqueue(message, wait=True)
            job = worker.receive()
            worker.reply(job, job.message)
            ended = self.sender.value(request)
            self.assertEqual((ended["id"], ended["result"]), (job.info["job"], message))
        request = self.start_enqueue(1, wait=True)
        worker.reply(worker.receive(), None, {"message": "no paper"})
        ended = self.sender.value(request)
        self.assertEqual((ended["state"], ended["error"]), ("failed", "no paper"))

    def test_a_node_that_stops_or_is_down_is_unreachable_until_it_is_back(self):
        self.start_pair()
        waiter = self.start_enqueue("waited for", wait=True)
        self.enqueue("confirmed")
        self.b.daemon.stop()
        self.assertIn(self.sender.result(waiter).code, ("closed", "unreachable"))
        self.a.wait_to_see("b", state="down")
        with self.refused("unreachable", 'node "b" is unreachable: it is down'):
            self.enqueue("refused")
        self.join(self.a, self.b.start())
        self.enqueue("later")
        self.assertEqual(self.work_off(), ["waited for", "confirmed", "later"])

    def test_a_node_that_takes_nothing_fills_the_mailbox_and_loses_no_job(self):
        self.start_pair(limits={"mailbox_size": "1MiB"})
        with frozen(self.b.daemon):
            requests = [self.start_enqueue([n, "x" * 200000]) for n in range(40)]
            with self.refused("full", "enqueue again"):
                self.sender.value(requests.pop())
        codes = [self.sender.result(request).code for request in requests]
        self.assertEqual(set(codes), {None, "full"})
        self.assertEqual([n for n, _ in self.work_off()], [n for n, code in enumerate(codes) if not code])


@pytest.mark.asan
class OtherDaemons(RemoteQueueTest):
    def setUp(self):
        super().setUp()
        self.a, = self.join(self.start_node("a"))
        self.sender, self.x = self.a.connect(), Impostor(self)
        self.x.send(b"")
        self.a.wait_to_see("x", state="up")

    def test_a_job_without_an_answer_may_have_been_stored(self):
        request = self.start_enqueue("job", "work@x")
        self.x.receive_record()
        self.x.nats.publish("isoport.hello", msgpack.packb([VERSION, "x", 7, 1, 2, 0]))
        with self.refused("unreachable", "it has stopped; it may have stored the job"):
            self.sender.value(request)

    def test_a_malformed_job_is_refused_and_the_session_goes_on(self):
        self.a.observer.request("queue_create", name="work")
        for serial, (delay, text, value) in enumerate((
                (0, "", 1), (0, "work@x", 1), (0, "work ", 1), (0, "work " + "k" * 256, 1),
                (2 ** 64 - 1, "work", 1), (0, "work", port_value(5)),
                (0, "work", msgpack.ExtType(96, bytes(8))))):
            self.x.send_record(ENQUEUE, serial, delay, text, 0, 0, value)
            kind, answered, _, why, *_ = self.x.receive_record()
            self.assertEqual((kind, answered), (FAILURE, serial), why)
        self.x.send_record(ENQUEUE, 9, 0, "work", 0, 0, "sound")
        self.assertEqual(self.x.receive_record()[:2], [REPLY, 9])


@pytest.mark.asan
@pytest.mark.tsan
class Posts(RemoteQueueTest):
    def test_posts_are_stored_in_order(self):
        self.start_pair()
        for n in range(50):
            self.sender.start_post("work@b", n)
        self.sender.request("sync")
        status = self.a.observer.request("status")
        self.assertEqual([status[key] for key in ("accepted", "finished", "dead_letters")], [50, 50, 0])
        self.restart_b()
        self.assertEqual(self.work_off(), list(range(50)))

    def test_a_post_and_a_flush_are_confirmed_after_the_other_node_s_sync(self):
        disk = FaultyDisk(self)
        self.start_pair()
        # The first post waits to learn what the name is. The last goes by the port's id.
        for n, to in enumerate(("work@b", "work@b", self.sender.request("lookup", name="work@b"))):
            with disk.stalled():
                post, flush = self.sender.start_post(to, n), self.sender.start_request("sync")
                disk.wait_for_sync()
                self.assert_unanswered(post)
                self.assert_unanswered(flush)
            self.sender.value(post)
            self.sender.value(flush)
        self.assertEqual(self.work_off(), [0, 1, 2])

    def test_a_post_that_is_not_stored_is_refused_or_bounces_to_an_isolate(self):
        disk = FaultyDisk(self)
        self.start_pair()
        boss = self.a.serving("boss")
        with self.refused("invalid", 'on node "b": ', "a port"):
            self.sender.post("work@b", port_value(boss.port))
        with disk.failing_syncs():
            with self.refused("failed", 'on node "b": '):
                self.sender.post("work@b", 1)
            self.a.spawn("""
                local iso = require "isoport"
                local bounce = iso.port()
                iso.send("boss", {iso.send("work@b", 2, {bounce = bounce}), bounce:receive().reason})
            """)
            self.assertEqual(boss.receive().message, [True, "failed"])
        self.assertEqual(self.a.observer.request("status")["dead_letters"], 1)

    def test_a_name_that_is_no_longer_a_queue_confirms_at_once(self):
        self.start_pair()
        self.sender.post("work@b", 1)
        self.watch(self.sender, self.sender.request("lookup", name="work@b"))
        with frozen(self.a.daemon):  # It asks for the name again at once, and must find the new holder.
            self.b.observer.request("queue_delete", name="work", force=True)
            server = self.b.serving("work")
        self.sender.receive()
        self.sender.post("work@b", 2)
        with frozen(self.b.daemon):
            self.sender.post("work@b", 3)
        self.assertEqual(self.take(server, 2), [2, 3])

    def test_posts_that_wait_when_the_node_goes_are_refused_and_the_sent_ones_may_be_stored(self):
        a, = self.join(self.start_node("a", limits={"mailbox_size": "1MiB"}))
        sender, x = a.connect(), Impostor(self)
        x.send(b"")
        posts = [sender.start_post("work@x", "x" * 200000) for _ in range(3)]
        sender.request("status")
        x.send_record(REPLY, x.receive_record()[1], 900, "", 1, 0)
        self.assertEqual(x.receive_record()[0], POST)
        x.nats.publish("isoport.hello", msgpack.packb([VERSION, "x", 7, 1, 2, 0]))
        errors = [sender.result(post).error for post in posts]
        self.assertEqual([error["code"] for error in errors], ["unreachable"] * 3)
        self.assertIn("it has stopped; it may have stored the post", errors[0]["message"])
        self.assertEqual(a.observer.request("status")["accepted"], 0)

    def test_many_senders_past_the_window_lose_nothing_and_keep_their_order(self):
        self.start_pair(limits={"mailbox_size": "256KiB"})
        boss, senders = self.a.serving("boss"), [self.a.connect() for _ in range(2)]
        self.a.spawn("""
            local iso = require "isoport"
            for n = 0, 99 do assert(iso.send("work@b", {2, n, ("x"):rep(4000)})) end
            iso.enqueue("work@b", {2, 100, ""})
            iso.send("boss", "done")
        """)
        posts = [(sender, sender.start_post("work@b", [number, n, "x" * 4000]))
                 for n in range(101) for number, sender in enumerate(senders)]
        for sender, post in posts:
            sender.value(post)
        boss.receive()
        self.a.wait_to_see("b", unconfirmed_bytes=0, lost=0)
        jobs = self.work_off()
        for number in range(3):
            self.assertEqual([n for sender, n, _ in jobs if sender == number], list(range(101)))

    def test_a_plain_nats_client_can_post_but_not_call(self):
        self.start_pair()
        plain = nats_server.Client(self.nats)
        plain.publish("isoport.name.b.json.work", b'"posted"')
        self.assertEqual(plain.request_json("isoport.name.b.json.work", 1)["error"]["code"], "invalid")
        self.assertEqual(self.work_off(), ["posted"])
