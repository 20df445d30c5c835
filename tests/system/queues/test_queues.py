"""Queues as names: what senders can put into them, and how they are created and deleted."""

import itertools
import os

import pytest

import wire
from faulty_disk import FaultyDisk
from queue_case import QueueCase

pytestmark = [pytest.mark.asan, pytest.mark.tsan]


class Senders(QueueCase):
    def test_a_confirmed_post_and_a_flush_survive_a_kill(self):
        self.create()
        self.client.post("work", "confirmed")
        for number in range(3000):
            self.client.send(wire.POST, 0, "work", None, number)
        self.client.request("sync")
        self.assertEqual(self.client.results, {})
        self.restart()
        self.assertEqual(self.work_off(self.worker(concurrency=100), 3001), ["confirmed", *range(3000)])

    def test_nothing_is_confirmed_or_run_before_the_sync(self):
        disk = FaultyDisk(self)
        self.create()
        worker = self.worker(concurrency=9)
        sender = self.connect()
        with disk.stalled():
            ids = [sender.start_post("work", 1), sender.start_post("work", 2, timeout_ms=0),
                   sender.start_request("enqueue", name="work", message=3), sender.start_request("sync")]
            disk.wait_for_sync()
            sender.request("status")
            worker.request("sync")
            self.assertEqual((sender.results, list(worker.deliveries)), ({}, []))
        self.assertEqual([sender.value(id) for id in ids], [None, None, 3, None])
        self.assertEqual(self.work_off(worker, 3), [1, 2, 3])

    def test_a_post_waits_for_its_commit_past_any_timeout(self):
        disk = FaultyDisk(self)
        self.start_daemon(send_timeout="20ms")
        self.create()
        sender = self.connect(reports=True)
        with disk.stalled():
            ids = [sender.start_post("work", 1, timeout_ms=1), sender.start_post("work", 2)]
            while sender.waiting_frames < 5:
                sender.read_frame()
        self.assertEqual([sender.value(id) for id in ids], [None, None])

    def test_a_stalled_disk_delays_only_those_who_use_it(self):
        disk = FaultyDisk(self)
        self.create()
        self.spawn_lua('local iso = require "isoport"; iso.register("echo", iso.port(math.abs))')
        with disk.stalled():
            self.client.start_post("work", 1)
            disk.wait_for_sync()
            self.assertEqual(self.client.call("echo", -7), 7)

    def test_posts_count_as_finished_once_they_are_stored(self):
        self.create()
        self.client.post("work", 1)
        self.lua_lines('assert(require "isoport".send("work", 2))')
        self.assertEqual(self.work_off(self.worker(), 2), [1, 2])
        status = self.status()
        self.assertEqual((status["accepted"] - status["finished"], status["dead_letters"]), (0, 0))

    def test_an_isolate_that_outruns_the_disk_is_held_back_and_loses_nothing(self):
        self.start_daemon(mailbox_size="4KiB")
        self.create()
        self.lua_lines('local iso = require "isoport"; for n = 1, 500 do assert(iso.send("work", n)) end')
        self.assertEqual(self.work_off(self.worker(concurrency=5), 500), list(range(1, 501)))

    def test_a_post_outlives_its_sender(self):
        disk = FaultyDisk(self)
        self.create()
        with disk.stalled():
            sender = self.connect("leaver")
            sender.start_post("work", "left behind")
            disk.wait_for_sync()
            sender.close()
            self.wait_until(lambda: not self.rows("clients", name="leaver"))
        self.assertEqual(self.work_off(self.worker(), 1), ["left behind"])

    def test_the_id_of_the_name_leads_to_the_queue(self):
        self.create()
        self.client.post(self.wait_for_name("work"), "by id")
        self.assertEqual(self.worker().receive().info,
                         {"name": "work", "job": 1, "attempt": 1, "posted": True})

    def test_what_cannot_be_stored_is_invalid(self):
        self.create()
        with self.refused("invalid", '"work" is a queue, which takes no calls'):
            self.client.call("work", 1)
        for value, noun in (wire.port_value(7), "a port"), (wire.capability_value(7), "a capability"):
            with self.refused("invalid", f"holds {noun} cannot be stored"):
                self.client.post("work", {"reply_to": [value]})
            with self.refused("invalid", f"holds {noun} cannot be stored"):
                self.enqueue([value])
        self.assertEqual(self.enqueue("first"), 1)

    def test_enqueue_needs_a_queue_and_a_sound_key(self):
        self.create()
        self.client.open("plain")
        with self.refused("invalid", '"plain" is not a queue'):
            self.enqueue(1, "plain")
        with self.refused("not_found", 'there is no queue "absent"'):
            self.enqueue(1, "absent")
        for key in "", "k" * 256:
            with self.refused("invalid", "1 to 255 bytes"):
                self.enqueue(1, key=key)
        with self.refused("invalid", "100 years"):
            self.enqueue(1, delay_ms=2**63)

    def test_max_size_counts_each_message_and_32_bytes(self):
        self.create(max_size=3 * (1 + 32))
        first = self.enqueue(0, key="first")
        self.client.post("work", 1)
        self.enqueue(2)
        for send in (lambda: self.client.post("work", 3), lambda: self.enqueue(3),
                     lambda: self.enqueue(3, key="new")):
            with self.refused("full", 'the queue "work" is full (its max_size is 99 bytes)'):
                send()
        self.assertEqual(self.lua_lines('print(require "isoport".send("work", 3))'), ["false\tfull"])
        self.assertEqual(self.enqueue(0, key="first"), first)
        self.work_off(self.worker(), 1)
        self.job(first, wait=True)
        self.client.post("work", 3)

    def test_a_job_that_could_never_fit_is_not_told_to_wait(self):
        self.create(max_size=99)
        for send in (lambda: self.client.post("work", bytes(100)), lambda: self.enqueue(bytes(100)),
                     lambda: self.enqueue(bytes(100), key="new")):
            with self.refused("full", "the job counts as 134 bytes", "its max_size is 99 bytes"):
                send()

    def test_posts_in_flight_count_against_max_size(self):
        self.create(max_size=10 * (1 + 32))
        ids = [self.client.start_post("work", 0) for _ in range(30)]
        self.assertEqual([self.client.result(id).code for id in ids], [None] * 10 + ["full"] * 20)

    def test_a_client_that_stops_at_a_refusal_shares_syncs(self):
        disk = FaultyDisk(self)
        self.create()
        before = len(disk.synced)
        sender = self.connect(stop_at_refusal=True)
        sender.write(b"".join(wire.frame(wire.POST, 0, "work", None, number) for number in range(1000)))
        sender.request("sync")
        self.assertLess(len(disk.synced) - before, 500)
        self.assertEqual(self.work_off(self.worker(concurrency=100), 1000), list(range(1000)))

    def test_a_failed_commit_leaves_no_gap_for_a_client_that_stops_at_a_refusal(self):
        disk = FaultyDisk(self)
        self.create()
        self.create("other")
        sender = self.connect(stop_at_refusal=True)
        posts = [("work", "x" * 50000), ("work", 2), ("other", 3), ("work", 4)]
        with disk.failing_syncs():
            sender.write(b"".join(wire.frame(wire.POST, id, to, None, message)
                                  for id, (to, message) in enumerate(posts, 101)))
            codes = [sender.result(101).code]
        codes += [sender.result(id).code for id in (102, 103, 104)]
        self.assertIn(codes, (["failed", code, "closed", "closed"] for code in ("failed", "closed")))
        self.assertEqual((self.counts(), self.counts("other")), ((0, 0, 0), (0, 0, 0)))

    def test_large_messages_come_through_whole(self):
        self.create()
        messages = [os.urandom(size) for size in (3 << 20, 10, 5 << 20)]
        for message in messages:
            self.client.post("work", message)
        self.lua_lines('local iso = require "isoport"; assert(iso.send("work", iso.bytes(("x"):rep(99999))))')
        self.assertTrue(self.work_off(self.worker(), 4) == [*messages, b"x" * 99999])


class Existence(QueueCase):
    def test_nothing_is_created_before_the_first_use(self):
        with self.refused("not_found"):
            self.job(1)
        self.restart(kill=False)
        self.assertFalse((self.folder / "state-home").exists())

    def test_a_queue_exists_across_restarts_with_its_settings(self):
        settings = {"attempts": "forever", "backoff_ms": 7, "timeout_ms": 8, "ordered": True, "max_size": 999,
                    "keep_ms": 9}
        self.create(**settings)
        self.restart()
        self.create(**settings)
        for key, value in {"attempts": 5, "backoff_ms": 1, "timeout_ms": 0, "ordered": False, "max_size": 1,
                           "keep_ms": 1}.items():
            with self.refused("exists", "other settings", f"its `{key.removesuffix('_ms')}` differs"):
                self.create(**{**settings, key: value})

    def test_bad_settings_are_refused(self):
        for key, value in [("attempts", 0), ("attempts", "often"), ("attempts", 10**7), ("max_size", 0),
                           ("timeout_ms", -1), ("keep_ms", 2**63), ("backoff_ms", 2**63)]:
            with self.subTest(key=key, value=value), self.refused("invalid", key.removesuffix("_ms")):
                self.create(**{key: value})
        with self.refused("invalid", "cannot be a name"):
            self.create("a b")

    def test_a_name_is_of_one_kind(self):
        self.create()
        port = self.client.open("taken")
        with self.refused("exists", '"taken" cannot become a queue while client'):
            self.create("taken")
        for kind in "single", "topic":
            with self.refused("exists", "is a queue, which a worker joins as a pool"):
                self.client.request("register", name="work", port=port, kind=kind)

    def test_a_lookup_that_waits_finds_a_new_queue(self):
        lookup = self.client.start_request("lookup", name="work", wait_ms=wire.FOREVER)
        self.create()
        self.client.post(self.client.value(lookup), 1)

    def test_deleting_needs_force_while_there_are_jobs(self):
        self.create()
        self.create("other")
        ids = [self.enqueue(1, key="k"), self.enqueue(2, delay_ms=10**6), self.enqueue(3, "other")]
        worker = self.worker()
        running = worker.receive()
        waiter = self.client.start_request("job", id=ids[1], wait_ms=wire.FOREVER)
        with self.refused("invalid", "still has 2 jobs; --force"):
            self.client.request("queue_delete", name="work")
        self.client.request("queue_delete", name="work", force=True)
        self.assertEqual(self.client.result(waiter).error["message"], 'the queue "work" has been deleted')
        worker.reply(running, "too late")
        for _ in range(2):
            with self.refused("not_found"):
                self.client.post("work", 1)
            with self.refused("not_found"):
                self.job(ids[0])
            self.restart()
        self.assertEqual(self.job(ids[2], "state"), ("waiting",))

    def test_the_workers_of_a_deleted_queue_get_no_post_and_work_for_its_successor(self):
        self.create()
        worker = self.worker(concurrency=2)
        self.client.request("queue_delete", name="work")
        latecomer = self.worker()
        with self.refused("not_found", 'the queue "work" has been deleted'):
            self.client.post("work", 0)
        with self.refused("not_found"):
            self.enqueue(0)
        self.create(attempts=1)
        for number in range(4):
            self.enqueue(number)
        self.wait_for_counts(1, 3, 0)
        self.client.request("queue_delete", name="work", force=True)
        for member in worker, latecomer:
            member.request("unregister", name="work")
        self.assertEqual(self.rows("names"), [])

    def test_an_id_is_never_used_again(self):
        ids = []
        for _ in range(3):
            self.create()
            ids.append(self.enqueue(1, key="same"))
            self.client.request("queue_delete", name="work", force=True)
            self.restart()
        self.assertEqual(ids, [1, 2, 3])

    def test_creating_and_deleting_under_traffic_answers_everything(self):
        self.create()
        worker, sender = self.worker(concurrency=3), self.connect()
        for _ in range(15):
            self.create()
            ids = [sender.start_post("work", 1),
                   sender.start_request("enqueue", name="work", message=2, wait=True)]
            worker.reply(worker.receive(), None)
            ids += [self.client.start_request("queue_delete", name="work", force=True)]
            more = [sender.start_post("work", 3) for _ in range(20)]
            self.client.value(ids.pop())
            codes = {sender.result(id).code for id in itertools.chain(ids, more)}
            self.assertLessEqual(codes, {None, "not_found", "closed"})
            worker.request("sync")
            while worker.deliveries:
                worker.reply(worker.receive(), None)

    def test_an_idle_daemon_with_queues_does_not_wake_up(self):
        self.create(timeout_ms=10**6)
        worker = self.worker()
        id = self.enqueue(1)
        self.enqueue(2, delay_ms=10**6)
        self.work_off(worker, 1)
        self.job(id, wait=True)
        self.wait_until(lambda: self.daemon.sleeps_for(1.2), "the daemon to sleep")
