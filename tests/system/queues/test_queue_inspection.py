"""Queues in inspect, trace, events, graph, top and metrics."""

import json
import re
import shlex
import shutil
import unittest
from pathlib import Path

import pytest

from faulty_disk import FaultyDisk
from harness import ISOPORT, ISOPORTD
from queue_case import QueueCase
from terminal import Terminal, needs_tmux
from trace_case import HOSTILE, TraceTest, only

pytestmark = [pytest.mark.asan, pytest.mark.tsan]


class InspectionTest(QueueCase, TraceTest):
    def steps(self, events, *keys):
        return [(event["event"], *(event.get(key) for key in keys)) for event in events
                if "job" in event and event["event"] != "handled"]


class Inspect(InspectionTest):
    def test_a_queue_shows_its_settings_counts_workers_and_running_jobs(self):
        self.create(attempts=3, timeout_ms=60_000)
        worker = self.worker(concurrency=2)
        id = worker.hello["id"]
        for message in range(4):
            self.enqueue(message)
        worker.receive(), worker.receive()
        text = self.cli_output("inspect", "work")
        self.assertRegex(text, rf"""\Athe name work: queue, 2 waiting at the name

Workers
  client {id}, 2 unfinished, concurrency 2

queue work
  waiting     2
  running     2
  failed      0
  enqueued    4
  completed   0
  oldest      \d+ ms
  size        132 B of 1.0 GiB
  attempts    3
  backoff     1000 ms
  timeout     60000 ms
  keep        86400000 ms
  ordered     no

Running
  job 1, attempt 1, at worker {id} for \d+ ms
  job 2, attempt 1, at worker {id} for \d+ ms
\Z""")
        by_port = self.client.request("inspect", id=self.client.request("lookup", name="work"))
        self.assertEqual((by_port["kind"], by_port["name"], by_port["waiting"]), ("queue", "work", 2))

    def test_a_worker_is_waited_on_only_for_the_jobs_that_it_has(self):
        self.create()
        worker = self.worker()
        worker.request("throttle", on=True)
        for message in range(5):
            self.enqueue(message)
        self.wait_for_counts(4, 1, 0)
        description = self.client.request("inspect", id=worker.hello["id"])
        self.assertEqual(description["waited_on_by"],
                         [{"id": None, "kind": "queue", "name": "work", "for": "answer", "to": "work",
                           "count": 1}])
        self.assertIn("\nQueue\n  job 1 of work, 1 B: 0\n", self.cli_output("inspect", worker.hello["id"]))

    def test_a_provided_queue_is_described_and_measured_while_its_isolate_is_not_running(self):
        self.write_lua('require("isoport").port(print)', "w.lua")
        self.launch_daemon(ISOPORTD, "--config", self.write_file("isoport.json", json.dumps({
            "queues": {"work": {}},
            "isolates": {"w": {"script": "w.lua", "provides": ["work"], "start": "on_demand"}}})))
        self.enqueue(1, delay_ms=3_600_000)
        description = self.client.request("inspect", name="work")
        self.assertEqual((description["kind"], description["waiting"],
                          description["registration"]["provider"]),
                         ("queue", 1, "w"))
        self.assertIn('isoport_isolate_queued_messages{isolate="w"} 1\n', self.client.request("metrics"))


class Trace(InspectionTest):
    def test_a_job_is_followed_from_its_sender_through_its_attempts(self):
        self.create(backoff_ms=0), self.create("other")
        worker = self.worker()
        as_json = self.start_following("trace", "--json", "work")
        as_text = self.start_following("trace", "work")
        self.enqueue("unseen", "other")
        id = self.enqueue("payload", key="k")
        self.enqueue("a repeat", key="k")
        self.fail_attempt(worker, worker.receive())
        worker.reply(worker.receive(), "result")
        as_json.wait_for_output('"completed"')
        events = self.traced(as_json)
        self.assertEqual(self.steps(events, "job", "attempt", "message", "reason", "cause"),
                         [("stored", id, None, "payload", None, None),
                          ("dispatched", id, 1, "payload", None, None),
                          ("replied", id, 1, None, None, "no luck"),
                          ("failed", id, 1, None, "will be retried", "no luck"),
                          ("dispatched", id, 2, "payload", None, None),
                          ("replied", id, 2, "result", None, None),
                          ("completed", id, 2, None, None, None)])
        self.assertEqual([(event["job"], event["attempt"], event["sender"]["kind"], event["sender"]["name"])
                          for event in only(events, "handled")],
                         [(id, 1, "queue", "work"), (id, 2, "queue", "work")])
        self.assertEqual(only(events, "stored")[0]["sender"]["id"], self.client.hello["id"])
        for began, replied in zip(only(events, "dispatched"), only(events, "replied")):
            self.assertEqual(began["serial"], replied["serial"])
            self.assertLess(0, replied["duration_ns"])
            self.assertLess(replied["duration_ns"], replied["time_ns"] - events[0]["time_ns"])
        text = self.interrupt(as_text).stdout
        self.assertRegex(text, rf'stored  client \d+ \(pid \d+\) -> queue work, job {id}: "payload"\n')
        self.assertRegex(text, r'dispatched queue work -> client \d+ \(pid \d+\), '
                               rf'job {id}, attempt 1: "payload"\n')
        self.assertIn(f"failed  queue work, job {id}, attempt 1: will be retried: no luck\n", text)
        self.assertIn(f"completed queue work, job {id}, attempt 2\n", text)

    def test_every_way_in_gives_one_event_and_a_refused_job_none(self):
        disk = FaultyDisk(self)
        self.create()
        trace = self.start_following("trace", "--json", "work")
        self.client.post("work", "posted")
        self.lua_lines('require("isoport").send("work", "sent")')
        self.wait_for_counts(2, 0, 0)
        self.client.request("job_cancel", id=1), self.client.request("job_delete", id=2)
        with disk.failing_syncs(), self.refused("failed"):
            self.enqueue("lost")
        events = [event for event in self.traced(trace) if event["event"] != "refused"]
        self.assertEqual([(event["event"], event["job"], event.get("sender", {}).get("kind"),
                           event.get("reason"))
                          for event in events],
                         [("stored", 1, "client", None), ("stored", 2, "isolate", None),
                          ("cancelled", 1, None, None), ("cancelled", 2, None, "deleted")])

    def test_a_job_from_before_the_trace_has_its_true_duration(self):
        self.create()
        worker, id = self.worker(), self.enqueue(1)
        job = worker.receive()
        trace = self.start_following("trace", "--json", worker.hello["id"])
        worker.reply(job, None)
        self.job(id, wait=True)
        [replied] = only(self.traced(trace), "replied")
        self.assertLess(replied["duration_ns"] / 1e6, self.status()["uptime_ms"] + 1000)

    def test_a_timeout_and_a_failure_for_good_are_in_the_trace_the_events_and_the_log(self):
        self.create(attempts=1, timeout_ms=100)
        worker = self.worker()
        trace = self.start_following("trace", "--json", "work")
        id, cause = self.enqueue(1), "it ran past the queue's timeout (100 ms)"
        job = worker.receive()
        self.daemon.wait_for_output(f'job {id} of the queue "work" has failed')
        worker.reply(job, None), worker.request("sync")
        events = self.traced(trace)
        ends = [("timed_out", id, 1, None, cause), ("failed", id, 1, "for good", cause)]
        self.assertEqual(self.steps(events, "job", "attempt", "reason", "cause")[-3:],
                         ends + [("replied", id, 1, "too late", None)])
        self.assertGreaterEqual(only(events, "timed_out")[0]["duration_ns"], 100_000_000)
        self.assertEqual(self.steps(self.client.request("events"), "job", "attempt", "reason", "cause"), ends)

    def test_a_workers_error_stays_text(self):
        self.create(attempts=1)
        worker, id = self.worker(), self.enqueue(1, key=HOSTILE)
        self.fail_attempt(worker, worker.receive(), HOSTILE)
        self.job(id, wait=True)
        self.daemon.wait_for_output("has failed")
        for text in self.cli_output("events"), self.cli_output("jobs", "work"), self.daemon.log:
            self.assertIn("N&lt;", text)
            self.assert_inert(text)

    def test_a_reply_that_commits_with_a_store_is_not_late(self):
        self.create()
        self.spawn_lua("""
            local iso, store = require "isoport", require "isoport.store"
            iso.register("work", iso.port(function(n) store.set("n", n) return n end), "pool")
        """, "--grant", "store=s")
        trace = self.start_following("trace", "--json", "work")
        self.enqueue(7, wait=True)
        self.wait_until(lambda: '"replied"' in trace.stdout, "the reply")
        self.assertEqual(self.steps(only(self.traced(trace), "replied"), "message", "reason"),
                         [("replied", 7, None)])

    def test_a_graph_leads_through_the_queue_and_a_timeline_has_an_arrow_to_each_attempt(self):
        self.create()
        worker = self.worker()
        graph = self.start_following("graph")
        trace = self.start_following("trace", "--timeline", "timeline.json")
        self.client.post("work", 1)
        id = self.enqueue(2)
        self.work_off(worker, 2)
        self.job(id, wait=True)
        dot = self.interrupt(graph).stdout
        [queue] = re.findall(r'(h\d+) \[label="work\\nqueue", shape=cylinder\]', dot)
        self.assertEqual(sorted(re.findall(r'(h\d+) -> (h\d+) \[label="work\\n2 messages"', dot)),
                         sorted([(f"h{self.client.hello['id']}", queue), (queue, f"h{worker.hello['id']}")]))
        self.interrupt(trace)
        entries = json.loads((self.folder / "timeline.json").read_text())["traceEvents"]
        self.assertEqual([entry["ph"] for entry in entries if entry["ph"] in "sf"], list("sfsf"))


class Top(InspectionTest):
    def test_a_queue_is_a_row_with_its_backlog_and_its_rates(self):
        self.create(), self.create("empty")
        self.enqueue(1), self.enqueue(2)
        top = self.start_cli("top", "--json", "--interval", "20ms", "--filter", "kind=queue", "--sort",
                             "-queued")

        def snapshots():
            return [json.loads(line)["rows"] for line in top.lines]

        work, empty = self.wait_until(snapshots, "a snapshot")[0]
        self.assertEqual(work,
                         {"id": None, "name": "work", "state": "unserved", "messages": 0, "in": 0, "out": 0,
                          "cpu": None, "queued": 2, "memory": None, "kind": "queue", "pid": None})
        self.assertEqual((empty["name"], empty["state"]), ("empty", "idle"))
        self.work_off(self.worker(), 1)
        self.wait_until(lambda: any(row["out"] for rows in snapshots() for row in rows), "a completion")
        self.assertEqual({row["in"] for rows in snapshots() for row in rows}, {0})
        self.assertRegex(self.cli_output("top", "--count", 1, "--interval", "10ms"),
                         r"-  work \(queue\) +running ")

    @needs_tmux
    @unittest.skipUnless(b"libncursesw.so" in Path(ISOPORT).read_bytes(), "built without ncurses")
    def test_enter_inspects_a_queue_by_its_name(self):
        self.create()
        terminal = Terminal(self)
        terminal.enter(shlex.join([ISOPORT, "top", "--interval", "50ms", "--filter", "kind=queue"]))
        terminal.wait_for(r"work \(queue\)")
        terminal.press("Enter")
        terminal.wait_for("the name work: queue, 0 waiting")


class Metrics(InspectionTest):
    def metrics(self, prefix):
        samples = (line.rpartition(" ") for line in self.client.request("metrics").splitlines())
        return {name.removeprefix(prefix): float(number)
                for name, _, number in samples if name.startswith(prefix)}

    def test_a_queue_has_its_counts_and_totals(self):
        self.create(attempts=2, backoff_ms=0, ordered=True, max_size=5000)
        worker = self.worker()
        for message in range(5):
            self.enqueue(message, key=str(message)), self.enqueue(message, key=str(message))
        self.fail_attempt(worker, worker.receive()), self.fail_attempt(worker, worker.receive())
        self.work_off(worker, 1)
        self.wait_for_counts(2, 1, 1)
        metrics = {name.removesuffix('{queue="work"}'): value
                   for name, value in self.metrics("isoport_queue_").items()}
        self.assertLessEqual(metrics.pop("oldest_job_age_seconds"), self.job(3)["age_ms"] / 1000)
        self.assertEqual(metrics, {"waiting_jobs": 2, "running_jobs": 1, "failed_jobs": 1, "workers": 1,
                                   "bytes": 4 * 33, "max_bytes": 5000, "enqueued_jobs_total": 5,
                                   "completed_jobs_total": 1, "failed_attempts_total": 2})

    def test_the_disk_has_its_commits_and_failures(self):
        disk = FaultyDisk(self)
        self.assertEqual(self.metrics("isoport_disk_"),
                         {"usable": 1, "commits_total": 0, "commit_seconds_total": 0, "failures_total": 0})
        self.create()
        with disk.failing_syncs(), self.refused("failed"):
            self.enqueue("refused")
        metrics = self.metrics("isoport_disk_")
        self.assertEqual((metrics["usable"], metrics["commits_total"], metrics["failures_total"]), (0, 1, 1))
        with disk.slow(0.05):
            self.job(self.enqueue("stored"))
        after = self.metrics("isoport_disk_")
        self.assertEqual((after["usable"], after["commits_total"], after["failures_total"]), (1, 2, 1))
        self.assertGreaterEqual(after["commit_seconds_total"] - metrics["commit_seconds_total"], 0.05)
        self.assertEqual(self.metrics("isoport_queue_enqueued"), {'_jobs_total{queue="work"}': 1})

    @unittest.skipUnless(shutil.which("promtool"), "promtool is not installed")
    def test_promtool_accepts_them_whatever_a_queue_is_called(self):
        self.create(), self.create('a"b\\n\u00e9}')
        text = self.cli_output("metrics")
        self.assertIn('isoport_queue_workers{queue="a\\"b\\\\n\u00e9}"} 0\n', text)
        result = self.run_program("promtool", "check", "metrics", input=text)
        self.assertEqual((result.returncode, result.stdout + result.stderr), (0, ""))
