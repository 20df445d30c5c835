"""What other users can do with queues and see of them, and what that costs them."""

import contextlib
import json

import pytest

import wire
from access_case import ALICE, BOB, STRANGER, AccessTest, User, needs_root, rule
from faulty_disk import FaultyDisk
from protocol_case import KIB
from queue_case import QueueCase, list_jobs
from wire import FOREVER

pytestmark = [pytest.mark.asan, pytest.mark.transport]

MONITOR = User(61004)
SENDERS = rule(ALICE, send=["work"]), rule(BOB, send=["work"])


class QueueAccessTest(QueueCase, AccessTest):
    def start(self, *rules, **limits):
        """Creates the queue "work", and returns a client for the user of each rule."""
        self.start_with(*rules, **limits)
        self.create(attempts=1)
        return [self.connect_as(User(each["user"])) for each in rules]

    def join(self, client):
        client.request("register", name="work", port=client.open(), kind="pool")

    def assert_denied(self, client, *requests):
        codes = [(method, client.result(client.start_request(method, **params)).code)
                 for method, params in requests]
        self.assertEqual(codes, [(method, "denied") for method, _ in requests])


def enqueue(client, message=None, **params):
    return client.request("enqueue", name="work", message=message, **params)


@needs_root
class Rights(QueueAccessTest):
    def test_send_covers_enqueueing_and_ones_own_jobs_and_nothing_more(self):
        [alice] = self.start(SENDERS[0])
        done, cancelled = enqueue(alice), enqueue(alice, delay_ms=3_600_000)
        wait, worker = alice.start_request("job", id=done, wait_ms=FOREVER), self.worker()
        job = worker.receive()
        self.assertEqual(job.sender[1], ALICE.uid)
        worker.reply(job, "hers")
        self.assertEqual(alice.value(wait)["result"], "hers")
        alice.request("job_cancel", id=cancelled)
        self.assertEqual([row["state"] for row in list_jobs(alice)], ["done", "cancelled"])
        self.assert_denied(alice, ("job_retry", {"id": done}), ("job_delete", {"id": done}), ("queues", {}),
                           ("queue_create", {"name": "work"}), ("queue_delete", {"name": "work"}),
                           ("backup", {}), ("inspect", {"name": "work"}), ("unregister", {"name": "work"}),
                           ("register", {"name": "work", "port": alice.open(), "kind": "pool"}))

    def test_own_covers_working_and_nothing_more(self):
        [bob] = self.start(rule(BOB, own=["work"], subscribe=["work"]))
        for kind in "single", "topic":
            with self.refused("exists", "is a queue"):
                bob.request("register", name="work", port=bob.open(), kind=kind)
        other = self.worker()
        self.enqueue("another's"), other.receive()
        bob.result(bob.start_request("unregister", name="work"))
        bob.result(bob.start_request("unregister", name="work", port=other.port))
        self.assertEqual(self.rows("names", name="work")[0]["ports"], [other.port])
        self.join(bob)
        id = self.enqueue("for bob")
        self.assertEqual(self.work_off(bob, 1), ["for bob"])
        self.assert_denied(bob, ("enqueue", {"name": "work"}), ("jobs", {"name": "work"}),
                           ("lookup", {"name": "work"}))
        for method in "job", "job_cancel":
            with self.refused("not_found"):
                bob.request(method, id=id)

    def test_the_jobs_and_keys_of_another_sender_are_out_of_reach(self):
        alice, bob = self.start(*SENDERS)
        hers, his = enqueue(alice, key="same"), enqueue(bob, key="same")
        self.assertEqual((hers, his, enqueue(self.connect_as(ALICE), key="same")), (1, 2, 1))
        self.assert_denied(bob, ("job", {"id": hers}), ("job", {"id": hers, "wait_ms": FOREVER}),
                           ("job_cancel", {"id": hers}))
        self.assertEqual([row["id"] for row in list_jobs(bob)], [his])
        self.assertEqual(list_jobs(bob, filter=f"uid={ALICE.uid}"), [])
        self.assertEqual(self.counts(), (2, 0, 0))

    def test_a_denial_does_not_tell_whether_the_queue_or_its_job_exists(self):
        [alice] = self.start(SENDERS[0])

        def errors():
            ids = [alice.start_request("enqueue", name="secret"), alice.start_request("jobs", name="secret"),
                   alice.start_post("secret", None), alice.start_request("job", id=1),
                   alice.start_request("job_cancel", id=1)]
            return [alice.result(id).error for id in ids]

        absent = errors()
        self.create("secret")
        self.assertEqual(self.enqueue(None, "secret"), 1)
        self.assertEqual(errors(), absent)
        self.assertEqual([error["code"] for error in absent], ["denied"] * 3 + ["not_found"] * 2)

    def test_a_port_id_lets_its_holder_post_as_itself_and_see_nothing(self):
        alice, stranger = self.start(SENDERS[0], rule(STRANGER))
        port = alice.request("lookup", name="work")
        stranger.post(port, "by id")
        self.assertEqual(self.job(1, "uid"), (STRANGER.uid,))
        with self.refused("invalid", "takes no calls"):
            stranger.call(port, None)
        with self.refused("not_found"):
            stranger.request("job", id=1)
        self.assert_denied(stranger, ("jobs", {"name": "work"}))

    def test_inspect_shows_every_job_but_no_message_result_key_or_port(self):
        monitor, alice = self.start(rule(MONITOR, inspect=True), SENDERS[0])
        worker, intake = self.worker(concurrency=3), self.client.request("lookup", name="work")
        done, failed = (enqueue(alice, "secret message", key=f"secret key {number}") for number in (1, 2))
        worker.reply(worker.receive(), "secret result")
        self.fail_attempt(worker, worker.receive(), f"/secret/w.py:3: no answer from {worker.port}")
        worker.request("throttle", on=True)
        enqueue(alice, "secret message")
        self.wait_for_counts(0, 1, 1)
        rows = list_jobs(monitor)
        self.assertEqual([(row["state"], row["uid"], row["key"], row["error"]) for row in rows],
                         [("done", ALICE.uid, None, None),
                          ("failed", ALICE.uid, None, "w.py:3: no answer from #"),
                          ("running", ALICE.uid, None, None)])
        for probe in "key=secret*", "error=*secret*", f"error=*{worker.port}":
            self.assertEqual(list_jobs(monitor, filter=probe), [])
        seen = repr([*map(monitor.request, ("events", "metrics", "queues", "names", "ports")),
                     monitor.request("inspect", name="work"),
                     monitor.request("inspect", id=worker.hello["id"])])
        self.assertIn("for good", seen)
        for secret in "secret", str(worker.port), str(intake):
            self.assertNotIn(secret, seen)
        for id in done, failed:
            with self.refused("not_found"):
                monitor.request("job", id=id)
        self.assertEqual([row["key"] for row in list_jobs(alice)], ["secret key 1", "secret key 2", None])

    def test_the_error_of_a_lua_worker_names_no_folder(self):
        alice, monitor = self.start(SENDERS[0], rule(MONITOR, inspect=True))
        self.cli_output("spawn", self.write_lua(f"""
            local iso = require "isoport"
            local function work() error("cannot read {self.folder}/private/data") end
            iso.register("work", iso.port(work), "pool")
        """, "private/w.lua"))
        errors = [enqueue(alice, wait=True)["error"], list_jobs(alice)[0]["error"],
                  list_jobs(monitor)[0]["error"]]
        self.assertEqual(errors, ["w.lua:2: cannot read ./data"] * 3)
        self.assertNotIn("private", repr(monitor.request("events")))

    def test_only_an_administrator_learns_the_state_folder_from_an_error_of_the_disk(self):
        disk = FaultyDisk(self)
        [alice] = self.start(SENDERS[0])
        id, folder = enqueue(alice), self.status()["state"]

        def errors(client):
            starts = (lambda: client.start_request("enqueue", name="work"),
                      lambda: client.start_post("work", 1), lambda: client.start_request("job_cancel", id=id))
            return [client.result(start()).error for start in starts]

        for fault, code in (disk.full, "limit"), (disk.failing_syncs, "failed"):
            with fault():
                for client, sees_folder in (alice, False), (self.client, True):
                    found = [(error["code"], folder in error["message"]) for error in errors(client)]
                    self.assertEqual(found, [(code, sees_folder)] * 3)

    def test_a_rule_can_make_an_administrator_of_queues(self):
        admin, alice = self.start(rule(BOB, admin=True), SENDERS[0])
        id = enqueue(alice, key="hers")
        self.assertEqual((admin.request("job", id=id)["key"], list_jobs(admin)[0]["key"]), ("hers", "hers"))
        admin.request("job_delete", id=id), admin.request("queue_delete", name="work")

    def test_the_command_line_gets_its_users_rights(self):
        self.start(*SENDERS)
        self.assertEqual(self.run_cli_as(ALICE, "enqueue", "work", "1").stdout, "1\n")
        self.assertEqual([len(json.loads(self.run_cli_as(user, "jobs", "work", "--json").stdout))
                          for user in (ALICE, BOB)], [1, 0])
        self.assertIn("isoport: denied: ", self.run_cli_as(BOB, "job", "1", "--cancel").stderr)


@needs_root
class Reloading(QueueAccessTest):
    def start_waits(self, client):
        id = enqueue(client, key="k")
        waits = (client.start_request("job", id=id, wait_ms=FOREVER),
                 client.start_request("enqueue", name="work", key="k", wait=True))
        enqueue(client, key="k")
        return waits

    def test_losing_send_ends_the_waits_and_leaves_the_jobs(self):
        alice, bob = self.start(*SENDERS)
        hers, his = self.start_waits(alice), self.start_waits(bob)
        self.reload_with(rule(ALICE, send=["other"]), SENDERS[1])
        self.assertEqual([alice.result(wait).error["message"] for wait in hers],
                         [f"uid {ALICE.uid} has lost the right to wait for job 1",
                          f'uid {ALICE.uid} has lost the right send for "work"; its job is not cancelled'])
        self.work_off(self.worker(), 2)
        self.assertEqual([bob.value(wait)["state"] for wait in his], ["done", "done"])
        self.assertEqual(self.job(1, "state"), ("done",))
        with self.refused("not_found"):
            alice.request("job", id=1)

    def test_losing_admin_ends_only_the_waits_for_the_jobs_of_others(self):
        [bob] = self.start(rule(BOB, admin=True))
        anothers = bob.start_request("job", id=self.enqueue(None), wait_ms=FOREVER)
        own = self.start_waits(bob)
        self.reload_with(SENDERS[1])
        self.assertEqual(bob.result(anothers).code, "denied")
        self.work_off(self.worker(), 2)
        self.assertEqual([bob.value(wait)["state"] for wait in own], ["done", "done"])

    def test_a_wait_that_the_disk_thread_has_not_seen_yet_ends_too(self):
        disk = FaultyDisk(self)
        [alice] = self.start(SENDERS[0])
        id = enqueue(alice)
        with disk.stalled():
            waits = [alice.start_request("enqueue", name="work", wait=True)]
            disk.wait_for_sync()
            waits.append(alice.start_request("job", id=id, wait_ms=FOREVER))
            alice.open()
            self.reload_with()
        self.assertEqual([alice.result(wait).code for wait in waits], ["denied", "denied"])

    def test_a_worker_that_loses_own_ends_its_job_and_gets_no_other(self):
        [bob] = self.start(rule(BOB, own=["work"]))
        self.join(bob)
        first, _ = self.enqueue(1), self.enqueue(2)
        job = bob.receive()
        self.reload_with(rule(BOB))
        bob.reply(job, "finished")
        self.assertEqual(self.job(first, "result", wait=True), ("finished",))
        self.assert_gets_nothing(bob)
        self.assertEqual(self.work_off(self.worker(), 1), [2])


@needs_root
class Limits(QueueAccessTest):
    def codes(self, client, start, count):
        """Sends `count` frames, and returns the errors of those that are refused at once."""
        ids = [start() for _ in range(count)]
        client.request("throttle", on=False)
        return [client.results.pop(id)[0].error for id in ids if id in client.results]

    def test_enqueues_waits_and_listings_count_against_requests(self):
        disk = FaultyDisk(self)
        [alice] = self.start(SENDERS[0], requests=3)
        id = enqueue(alice)
        with disk.stalled():
            held = [alice.start_request("enqueue", name="work")]
            disk.wait_for_sync()
            held += [alice.start_request("job", id=id, wait_ms=FOREVER),
                     alice.start_request("jobs", name="work")]
            for method, params in (("enqueue", {"name": "work"}), ("job_cancel", {"id": id}),
                                   ("jobs", {"name": "work"})):
                with self.refused("limit", "the limit requests"):
                    alice.request(method, **params)
        alice.value(held[0]), alice.value(held[2]), alice.request("job_cancel", id=id)
        self.assertEqual(alice.value(held[1])["state"], "cancelled")

    def check_bounded_across_connections(self, start, count):
        """`start` sends one frame. What a client leaves behind while the disk is stalled must still count."""
        disk = FaultyDisk(self)
        alice, bob = self.start(*SENDERS, user_memory="512KiB")
        self.disconnect(alice)
        enqueue(bob)
        before, refusals = self.status()["memory"], []
        with disk.stalled():
            self.client.start_request("enqueue", name="work")
            disk.wait_for_sync()
            while len(refusals) < 10:
                alice = self.connect_as(ALICE, hello=False)
                with contextlib.suppress(BrokenPipeError):  # a refusal can be read all the same
                    alice.send(wire.REQUEST, 0, "hello", {"version": 1})
                _, error, alice.hello = alice.result(0)
                if error:
                    self.assertIn("user_memory", error["message"])
                    break
                errors = self.codes(alice, lambda: start(alice), count)
                refusals.append(sum("user_memory" in error["message"] for error in errors))
                self.disconnect(alice)
            self.assertTrue(0 < refusals[0] < count, refusals)
            self.assertTrue(len(refusals) < 10 or refusals[-1] == count, refusals)
            self.assertLess(self.status()["memory"] - before, 768 * KIB)
            waiting = bob.start_request("enqueue", name="work", message=bytes(50 * KIB))
        bob.value(waiting)
        self.wait_until(lambda: self.status()["memory"] < before + 64 * KIB, "the memory to come back")
        enqueue(self.connect_as(ALICE), bytes(100 * KIB))

    def test_a_waiter_that_has_gone_counts_for_nothing(self):
        [alice] = self.start(SENDERS[0], user_memory="256KiB")
        id = enqueue(alice, key="k")

        def room_for_connections():
            clients = []
            while True:
                client = self.connect_as(ALICE, hello=False)
                with contextlib.suppress(BrokenPipeError):  # a refusal can be read all the same
                    client.send(wire.REQUEST, 0, "hello", {"version": 1})
                _, error, client.hello = client.result(0)
                if error:
                    break
                clients.append(client)
            for client in clients:
                self.disconnect(client)
            return len(clients)

        before = room_for_connections()
        for _ in range(30):
            waiter = self.connect_as(ALICE)
            waiter.start_request("job", id=id, wait_ms=FOREVER)
            waiter.start_request("enqueue", name="work", key="k", wait=True)
            enqueue(waiter, key="k")
            self.disconnect(waiter)
        self.wait_until(lambda: room_for_connections() >= before, "the room to come back")

    def test_enqueues_count_against_user_memory_after_their_client_has_gone(self):
        self.check_bounded_across_connections(
            lambda client: client.start_request("enqueue", name="work", message=bytes(20 * KIB)), 20)

    def test_posts_count_against_user_memory_after_their_client_has_gone(self):
        self.check_bounded_across_connections(lambda client: client.start_post("work", bytes(20 * KIB)), 20)

    def test_requests_about_a_job_count_against_user_memory_after_their_client_has_gone(self):
        self.check_bounded_across_connections(lambda client: client.start_request("job", id=1), 400)

    def test_listings_count_against_user_memory_after_their_client_has_gone(self):
        self.check_bounded_across_connections(lambda client: client.start_request("jobs", name="work"), 30)
