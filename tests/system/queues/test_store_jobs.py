"""A job's completion commits with the last writes of its handler."""

import pytest
from store_case import StoreTest
from wire import FOREVER

pytestmark = [pytest.mark.asan, pytest.mark.tsan]

# Adds each job to a total, after it has called "gate" if that name is held.
ADDER = """
    iso.register("work", iso.port(function(amount)
      if iso.lookup("gate") then iso.call("gate", amount, math.huge) end
      store.set("total", (store.get("total") or 0) + amount)
      iso.send("probe", amount, {optional = true})
      return store.get("total")
    end), "pool")
"""

# Takes two jobs, and completes both with one write.
PAIRS = """
    local port = iso.port()
    iso.register("work", port, "pool", {concurrency = 2})
    while true do
      local first, reply_first = port:receive()
      local second, reply_second = port:receive()
      if iso.lookup("gate") then iso.call("gate", nil, math.huge) end
      reply_first(true)
      store.set("total", (store.get("total") or 0) + first + second)
      reply_second(true)
    end
"""


class Jobs(StoreTest):
    def start_worker(self, source=ADDER, **settings):
        self.observer.request("queue_create", name="work", backoff_ms=0, **settings)
        self.daemon.stop()
        self.source = source
        return self.restart()

    def restart(self):
        self.client = self.start_configured(self.source, provides=[])
        self.wait_for_state("idle")
        return self.client

    def enqueue(self, amount):
        return self.observer.request("enqueue", name="work", message=amount)

    def outcome(self, job):
        return self.observer.request("job", id=job, wait_ms=FOREVER)

    def open_gate(self):
        """Returns the worker's call to "gate", and lets later jobs pass."""
        call = self.client.receive()
        self.client.request("unregister", name="gate")
        return call

    def test_the_total_is_exact_however_often_the_daemon_is_killed(self):
        self.start_worker()
        for round in range(3):
            puts = [self.client.start_request("enqueue", name="work", message=1000 * round + amount)
                    for amount in range(400)]
            jobs = [self.client.value(put) for put in puts]
            self.daemon.kill()
            self.restart()
        total = sum(1000 * round + amount for round in range(3) for amount in range(400))
        self.assertEqual((self.outcome(jobs[-1])["result"], self.stored()), (total, {"total": total}))

    def test_a_worker_gets_its_next_job_while_the_last_one_syncs(self):
        self.start_worker().open("gate")
        jobs = [self.enqueue(amount) for amount in (1, 2, 3)]
        call = self.open_gate()
        self.observer.request("stores")  # the disk thread has now loaded all three
        self.client.open("probe")
        with self.disk.stalled():
            self.client.reply(call, None)
            self.assertEqual([self.client.receive().message for _ in jobs], [1, 2, 3])
        self.assertEqual([self.outcome(job)["result"] for job in jobs], [1, 3, 6])

    def test_a_failed_attempt_leaves_no_writes(self):
        self.start_worker("""
            local attempts = 0
            iso.register("work", iso.port(function(amount)
              attempts = attempts + 1
              store.set("total", (store.get("total") or 0) + amount)
              assert(attempts == 3)
            end), "pool")""")
        self.assertEqual((self.outcome(self.enqueue(5))["attempts"], self.stored()), (3, {"total": 5}))

    def test_an_attempt_that_has_timed_out_leaves_no_writes(self):
        self.start_worker(timeout_ms=100, attempts=1).open("gate")
        job = self.enqueue(5)
        call = self.open_gate()
        self.assertEqual(self.outcome(job)["state"], "failed")
        self.client.open("probe")
        self.client.reply(call, None)
        self.client.receive()
        self.assertEqual(self.stored(), {})

    def test_a_cancelled_job_leaves_no_writes_in_memory_either(self):
        self.start_worker().open("gate")
        job = self.enqueue(5)
        call = self.open_gate()
        self.observer.request("job_cancel", id=job)
        self.client.reply(call, None)
        self.assertEqual((self.outcome(self.enqueue(1))["result"], self.stored()), (1, {"total": 1}))

    def test_jobs_that_are_answered_together_complete_together_or_not_at_all(self):
        self.start_worker(PAIRS)
        total = 0
        for cancelled in (0, 1):
            self.client.open("gate")
            jobs = [self.enqueue(1), self.enqueue(10)]
            call = self.open_gate()
            self.observer.request("job_cancel", id=jobs[cancelled])
            self.client.reply(call, None)
            self.assertEqual([self.outcome(job)["state"] for job in (self.enqueue(100), jobs[1 - cancelled])],
                             ["done", "done"])
            total += 100 + (10, 1)[cancelled]
            self.assertEqual(self.stored(), {"total": total})

    def test_a_job_pays_no_attempt_for_another_that_was_answered_with_it(self):
        self.start_worker(PAIRS, attempts=1)
        for cancelled in (0, 1):
            self.client.open("gate")
            jobs = [self.enqueue(1), self.enqueue(10)]
            call = self.open_gate()
            self.observer.request("job_cancel", id=jobs[cancelled])
            self.client.reply(call, None)
            self.enqueue(100)
            job = self.outcome(jobs[1 - cancelled])
            self.assertEqual((job["state"], job["attempts"]), ("done", 1))

    def test_an_ordered_queue_keeps_its_order_when_a_unit_is_discarded(self):
        self.observer.request("queue_create", name="other")
        self.start_worker("""
            local port, other = iso.port(), iso.port()
            iso.register("work", port, "pool", {concurrency = 2})
            iso.register("other", other, "pool")
            local _, reply_first = port:receive()
            local _, reply_other = other:receive()
            iso.call("gate", nil, math.huge)
            store.set("total", 1)
            reply_first(true)
            reply_other(true)
            while true do
              local amount, reply = port:receive()
              iso.send("probe", amount)
              reply(true)
            end""", ordered=True).open("gate")
        self.enqueue(1), self.enqueue(2)
        other = self.observer.request("enqueue", name="other")
        call = self.open_gate()
        self.client.open("probe")
        self.observer.request("job_cancel", id=other)
        self.client.reply(call, None)
        self.assertEqual([self.client.receive().message for _ in range(2)], [1, 2])

    def test_a_job_that_is_never_answered_completes_with_its_writes(self):
        self.start_worker("""
            local port = iso.port()
            iso.register("work", port, "pool")
            while true do
              local amount = port:receive()
              if iso.lookup("gate") then iso.call("gate", amount, math.huge) end
              store.set("total", (store.get("total") or 0) + amount)
            end""").open("gate")
        job = self.enqueue(5)
        call = self.open_gate()
        self.observer.request("job_cancel", id=job)
        self.client.reply(call, None)
        self.assertEqual((self.outcome(self.enqueue(1))["state"], self.stored()), ("done", {"total": 1}))

    def test_so_does_a_posted_job_whose_handler_returns_what_cannot_be_sent(self):
        source = ADDER.replace('return store.get("total")', "return coroutine.running()")
        self.start_worker(source).open("gate")
        self.observer.post("work", 5)
        call = self.open_gate()
        self.observer.request("job_cancel", id=1)
        self.client.reply(call, None)
        self.observer.post("work", 1)
        self.wait_until(lambda: self.rows("queues")[0]["completed"], "the second job to be done")
        self.assertEqual(self.stored(), {"total": 1})

    def test_exit_completes_its_job_with_its_writes(self):
        self.start_worker("""
            iso.register("work", iso.port(function(amount)
              store.set("total", amount)
              iso.exit()
            end), "pool")""")
        job = self.outcome(self.enqueue(5))
        self.assertEqual((job["state"], job["attempts"], self.stored()), ("done", 1, {"total": 5}))

    def test_after_a_failed_commit_no_later_unit_or_completion_is_written(self):
        self.start_worker().open("gate")
        jobs = [self.enqueue(amount) for amount in (1, 10, 100)]
        calls = [self.client.receive()]
        self.observer.request("stores")  # the disk thread has now loaded all three
        self.client.open("probe")
        with self.disk.stalled():
            self.client.reply(calls[0], None)
            self.disk.wait_for_sync()
            self.assertEqual(self.client.receive().message, 1)
            self.client.reply(self.open_gate(), None)
            self.assertEqual([self.client.receive().message for _ in jobs[1:]], [10, 100])
            self.disk.fail_next_sync()
        self.assertEqual([self.outcome(job)["result"] for job in jobs], [1, 11, 111])
        self.assertEqual((self.stored(), self.rows("isolates")[0]["restarts"]), ({"total": 111}, 1))

    def test_a_live_reload_under_load_loses_and_repeats_nothing(self):
        self.start_worker()
        puts = []
        for _ in range(5):
            puts += [self.client.start_request("enqueue", name="work", message=1) for _ in range(100)]
            self.observer.request("reload_isolate", name="svc")
        jobs = [self.client.value(put) for put in puts]
        self.assertEqual([self.outcome(job)["result"] for job in jobs], list(range(1, 501)))
