"""The listings `queues` and `jobs`, and queues in `names`."""

import json
import os
import time
from pathlib import Path

import pytest

from faulty_disk import FaultyDisk
from harness import ISOPORTD
from queue_case import QueueCase, list_jobs
from state_case import StateTest

HOUR = 3_600_000


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


class Queues(QueueCase):
    def test_a_row_has_the_counts_and_the_settings(self):
        self.create("idle", attempts="forever", backoff_ms=7, timeout_ms=8, ordered=True, max_size=900,
                    keep_ms=10)
        self.create(attempts=1)
        worker = self.worker()
        for message in "abcde":
            self.enqueue(message)
        worker.reply(worker.receive(), None)
        self.fail_attempt(worker, worker.receive())
        self.wait_for_counts(2, 1, 1)
        idle, work = sorted(self.client.rows("queues"), key=lambda row: row["name"])
        self.assertEqual(idle,
                         {"name": "idle", "waiting": 0, "running": 0, "failed": 0, "workers": 0, "bytes": 0,
                          "oldest_ms": None, "kept_bytes": 0, "enqueued": 0, "completed": 0,
                          "attempts": "forever", "backoff_ms": 7, "timeout_ms": 8, "ordered": True,
                          "max_size": 900, "keep_ms": 10, "capture": []})
        self.assertEqual(columns([work], "workers", "bytes", "enqueued", "completed", "attempts"),
                         [(1, 4 * 34, 5, 1, 1)])
        self.assertLessEqual(work["oldest_ms"], self.job(3)["age_ms"])
        page = self.client.request("queues", filter=["waiting>0", "ordered=false"], response=["name"])
        self.assertEqual(page, {"rows": [["work"]], "next": None})

    def test_names_counts_the_jobs_on_the_disk_and_not_only_those_in_memory(self):
        self.create()
        worker = self.worker()
        for post in [self.client.start_post("work", None) for _ in range(2500)]:
            self.client.value(post)
        self.enqueue("later", delay_ms=HOUR)
        worker.receive()
        self.assertEqual(self.rows("names"),
                         [{"name": "work", "kind": "queue", "ports": [worker.port], "queued": 2500,
                           "methods": None}])

    def test_looking_creates_no_state(self):
        self.launch_daemon(ISOPORTD, "--config", self.write_file("isoport.json", '{"queues": {"work": {}}}'))
        self.assertEqual(self.counts(), (0, 0, 0))
        self.assertEqual(list_jobs(self.client), [])
        self.cli_output("metrics"), self.cli_output("inspect", "work")
        self.assertFalse(Path(self.status()["state"]).exists())


class Jobs(QueueCase):
    def test_every_state_is_listed_in_the_order_of_the_ids(self):
        self.create(attempts=1), self.create("other")
        worker = self.worker()
        self.enqueue("delayed", delay_ms=HOUR, key="a\0b")
        self.enqueue("done"), self.enqueue("elsewhere", "other"), self.enqueue("fails", key="k")
        self.enqueue("runs"), self.client.request("job_cancel", id=self.enqueue("cancelled"))
        self.client.post("work", "waits")
        worker.reply(worker.receive(), "a long result")
        self.fail_attempt(worker, worker.receive())
        worker.receive()
        self.wait_for_counts(2, 1, 1)
        rows = list_jobs(self.client)
        self.assertEqual(columns(rows, "id", "state", "attempts", "bytes", "key", "error"),
                         [(1, "waiting", 0, 8, "a?b", None), (2, "done", 1, 14, None, None),
                          (4, "failed", 1, 6, "k", "no luck"), (5, "running", 1, 5, None, None),
                          (6, "cancelled", 0, 0, None, None), (7, "waiting", 0, 6, None, None)])
        self.assertEqual(set(columns(rows, "uid", "node")), {(os.getuid(), None)})
        self.assertEqual([row["due_ms"] and HOUR // 2 < row["due_ms"] <= HOUR + 1 for row in rows],
                         [True] + [None] * 5)
        self.assertEqual(list(rows[0]),
                         "id state attempts age_ms due_ms bytes uid node key error name progress".split())
        listed = json.loads(self.cli_output("jobs", "work", "--json", "--filter", "state=waiting", "--sort",
                                            "-id"))
        self.assertEqual([row["id"] for row in listed], [7, 1])

    def test_the_command_stops_reading_at_its_limit(self):
        self.create()
        for request in [self.client.start_request("enqueue", name="work", message=bytes(1000),
                                                  delay_ms=number % 2 * HOUR) for number in range(4000)]:
            self.client.value(request)
        self.restart(kill=False)

        def bytes_read():
            return int(Path(f"/proc/{self.daemon.pid}/io").read_text().split()[1])

        def ids(*options):
            return [row["id"] for row in json.loads(self.cli_output("jobs", "work", "--json", *options))]

        self.client.request("status")
        before = bytes_read()
        self.assertEqual(ids("--filter", "id>254", "--limit", "4"), [255, 256, 257, 258])
        self.assertLess(bytes_read() - before, 2_000_000)
        self.assertEqual(ids("--sort=-id", "--limit", "2"), [4000, 3999])
        self.assertGreater(bytes_read() - before, 2_000_000)

    def test_a_page_is_bounded_whatever_matches_and_sorts_by_its_texts(self):
        self.create()
        for request in [self.client.start_request("enqueue", name="work", message=None,
                                                  key=f"k{700 - number}",
                                                  delay_ms=number % 2 * HOUR) for number in range(700)]:
            self.client.value(request)
        self.assertEqual([row["id"] for row in list_jobs(self.client)], list(range(1, 701)))
        self.assertEqual(self.client.request("jobs", name="work", filter="key=k1"), {"rows": [], "next": 256})
        self.assertEqual(self.client.request("jobs", name="work", sort="key", limit=2, response="key",
                                             cursor=256),
                         {"rows": [["k189"], ["k190"]], "next": 512})
        for cursor in 700, 2**49, 2**64 - 1:
            self.assertEqual(self.client.request("jobs", name="work", cursor=cursor),
                             {"rows": [], "next": None})

    def test_a_page_fits_in_a_small_mailbox(self):
        self.start_daemon(mailbox_size=2048)
        self.create()
        ids = [self.enqueue(None, key=f"{number:0250}") for number in range(30)]
        self.assertEqual([row["id"] for row in list_jobs(self.client)], ids)

    def test_what_cannot_be_listed_is_refused(self):
        self.create()
        self.client.open("plain")
        for name in "absent", "plain":
            with self.refused("not_found", f'there is no queue "{name}"'):
                list_jobs(self.client, name)
        with self.refused("invalid"):
            list_jobs(self.client, "a b")
        with self.refused("invalid", 'there is no key "message"'):
            list_jobs(self.client, filter="message=1")

    def test_only_the_listing_of_jobs_waits_for_the_disk(self):
        disk = FaultyDisk(self)
        self.create(), self.create("doomed")
        with disk.stalled():
            self.client.start_request("enqueue", name="work", message=1)
            disk.wait_for_sync()
            page = self.client.start_request("jobs", name="work", response="id")
            self.client.start_request("queue_delete", name="doomed")
            too_late = self.client.start_request("jobs", name="doomed")
            self.assertEqual(self.counts(), (0, 0, 0))
            self.client.request("inspect", name="work"), self.client.request("metrics")
            self.assertNotIn(page, self.client.results)
        self.assertEqual(self.client.value(page)["rows"], [[1]])
        self.assertEqual(self.client.result(too_late).code, "not_found")

    def test_an_isolate_needs_the_grant_inspect(self):
        self.create()
        self.enqueue(1)
        source = 'print(require("isoport").service("jobs", {name = "work"}).rows[1].state)'
        self.assertIn("needs the grant inspect", self.run_lua(source).stderr)
        self.assertEqual(self.lua_lines(source, "--grant", "inspect"), ["waiting"])


class StoredBacklog(StateTest):
    def test_a_damaged_state_is_never_shown_as_an_empty_queue(self):
        self.start_with_jobs("kept")
        self.stop()
        self.database.write_bytes(b"x" * 8192)
        self.start()
        for method, params in ("queues", {}), ("jobs", {"name": "work"}), ("jobs", {"name": "unknown"}):
            with self.refused("failed", str(self.database)):
                self.client.request(method, **params)
        self.assertEqual(columns(self.rows("names"), "kind", "queued"), [("queue", None)])
        self.assertIn(str(self.database), self.cli_output("inspect", "work"))
        self.assertNotIn("waiting", self.cli_output("inspect", "work"))
        metrics = self.client.request("metrics")
        self.assertIn("\nisoport_disk_usable 0\n", metrics)
        self.assertNotIn("isoport_queue_", metrics)
        self.assertIn("queues unavailable", self.cli_output("top", "--count", 1, "--interval", "10ms"))

    @pytest.mark.scale
    def test_a_page_of_a_million_jobs_costs_what_a_page_of_a_few_does(self):
        self.start_with_jobs(bytes(100))
        self.stop()
        self.sql("WITH RECURSIVE ids(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ids WHERE n < 999999) "
                 "INSERT INTO ready_jobs SELECT slot + n, created, sender, is_kept, attempts, error, "
                 "checksum, message, name FROM ids, (SELECT * FROM ready_jobs LIMIT 1)")
        self.start()

        def bytes_read():
            return int(Path(f"/proc/{self.daemon.pid}/io").read_text().split()[1])

        before = bytes_read()
        self.assertEqual(self.client.request("jobs", name="work", cursor=500_000)["next"], 500_256)
        self.assertLess(bytes_read() - before, 256 * 1024)
        began, cpu = time.monotonic(), self.daemon.cpu_seconds()
        [last] = json.loads(self.cli_output("jobs", "work", "--json", "--sort", "-id", "--limit", 1))
        elapsed, cpu = time.monotonic() - began, self.daemon.cpu_seconds() - cpu
        print(f"{elapsed:.2f} s, with {cpu:.2f} s of the daemon's CPU")
        self.assertEqual(last["id"], 1_000_000)
