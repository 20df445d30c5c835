"""Durable queues through the Python client: as a sender, as a worker, and across a lost connection."""

import itertools
import math
import queue
import signal
import sys
import textwrap
import time

import isoport
from faulty_disk import FaultyDisk
from harness import DEADLINE
from python_case import AsyncioTest, Gate, PythonTest


class Queues:
    def create(self, **settings):
        """Makes the queue `work`, and returns a client."""
        self.need_daemon()
        self.observer.request("queue_create", name="work", **{"attempts": 1, "backoff_ms": 1, **settings})
        return self.client()

    def job(self, number):
        return self.observer.request("job", id=number)

    def progress(self, *numbers):
        return [(job["state"], job["attempts"]) for job in map(self.job, numbers)]

    def wait_for_progress(self, numbers, expected):
        self.wait_until(lambda: self.progress(*numbers) == expected, f"jobs {numbers} to be {expected}")

    def worker(self, concurrency=None, **options):
        worker = self.client(**options)
        worker.join_pool("work", concurrency=concurrency)
        return worker

    def restart_daemon(self):
        self.daemon.kill()
        self.start_daemon()


class Rules(Queues):
    # Sending

    def test_a_handlers_value_is_the_result_and_it_knows_its_job(self):
        client = self.create(attempts=3)

        def handler(value):
            message = isoport.current_message()
            if message.attempt < 3:
                raise ValueError("not yet")
            return [value, message.job, message.attempt, message.name, message.is_call]

        job = client.enqueue("work", b"\0")
        self.assertEqual((client.job(job)["state"], client.job(job)["queue"]), ("waiting", "work"))
        with self.assertLogs("isoport"):
            self.serving(self.client(), "work", handler, kind="pool")
            self.assertEqual(client.wait_job(job, timeout=DEADLINE), [b"\0", job, 3, "work", True])

    def test_other_messages_have_no_job(self):
        client = self.client()
        client.post(client.open_port())
        message = client.receive(DEADLINE)
        self.assertEqual((message.job, message.attempt), (None, None))

    def test_a_key_gives_the_first_job_again(self):
        client = self.create()
        jobs = [client.enqueue("work", 1, key=key) for key in ("a", "a", "b", None, None)]
        self.assertEqual((jobs[0], len(set(jobs))), (jobs[1], 4))

    def test_a_delay_is_in_seconds(self):
        client = self.create()
        late, soon = client.enqueue("work", delay=3600), client.enqueue("work", delay=0.001)
        self.assertTrue(3_000_000 < client.job(late)["due_ms"] <= 3_600_001)
        self.assertEqual(self.worker().receive(DEADLINE).job, soon)
        for delay in -1, math.nan, math.inf:
            with self.raises(ValueError, "a delay is"):
                client.enqueue("work", delay=delay)

    def test_a_refused_job_is_known_not_to_exist(self):
        client = self.create(max_size=100)
        port = client.register("plain")
        for kind, name, value in [(isoport.NotFound, "absent", 1), (isoport.Invalid, "plain", 1),
                                  (isoport.Invalid, "work", port), (isoport.Invalid, "work", object()),
                                  (isoport.TooLarge, "work", bytes(client.info.message_size))]:
            with self.raises(kind, delivered=False, to=name):
                client.enqueue(name, value)
        client.enqueue("work", bytes(50))
        with self.raises(isoport.Full, delivered=False):
            client.enqueue("work", bytes(50))

    def test_waiting_ends_with_a_timeout_a_failure_or_a_cancellation(self):
        client = self.create()
        cancelled, failed = client.enqueue("work"), client.enqueue("work")
        for timeout in 0, 0.01:
            with self.raises(isoport.Timeout):
                client.wait_job(cancelled, timeout=timeout)
        waiting = self.in_thread(client.wait_job, cancelled)
        client.cancel_job(cancelled)
        with self.raises(isoport.Failed, f"job {cancelled} was cancelled"):
            waiting.result(DEADLINE)
        self.worker().receive(DEADLINE).fail("no paper")
        with self.assertRaisesRegex(isoport.Failed, "no paper") as caught:
            client.wait_job(failed)
        self.assertEqual((caught.exception.data["id"], caught.exception.data["state"]), (failed, "failed"))
        for method in client.job, client.wait_job, client.cancel_job:
            with self.raises(isoport.NotFound):
                method(failed + 1000)

    def test_a_value_that_msgpack_refuses_passes_as_packed(self):
        client, odd = self.create(), isoport.Packed(b"\xd4\xff\x00")
        self.serving(self.client(), "work", lambda value: value, kind="pool")
        self.assertEqual(client.wait_job(client.enqueue("work", odd), DEADLINE), odd)

    def test_senders_outlast_a_sync_that_is_longer_than_every_timeout(self):
        disk = FaultyDisk(self)
        self.start_daemon(send_timeout="400ms", call_timeout="400ms")
        client = self.create()
        with disk.stalled():
            client.post("work", 1, confirm=False)
            waits = [self.in_thread(client.flush), self.in_thread(client.post, "work", 2),
                     self.in_thread(client.enqueue, "work", 3),
                     self.in_thread(client.post, "work", 4, timeout=0)]
            disk.wait_for_sync()
            time.sleep(1.3)
            self.assertEqual([wait.done() for wait in waits], [False] * 4)
        for wait in waits:
            wait.result(DEADLINE)
        worker = self.worker()
        self.assertCountEqual([worker.receive(DEADLINE).value for _ in waits], [1, 2, 3, 4])

    # Working

    def test_whatever_finishes_a_post_completes_a_job(self):
        client, worker = self.create(), self.worker()
        jobs = [client.enqueue("work", number) for number in range(3)]
        worker.receive(DEADLINE).finish()
        self.assertIsNone(client.wait_job(jobs[0], DEADLINE))
        second = worker.receive(DEADLINE)
        self.assertEqual(self.progress(jobs[1]), [("running", 1)])
        self.assertEqual(worker.receive(DEADLINE).job, jobs[2])
        second.reply("too late")
        with self.raises(RuntimeError, "the job is finished already"):
            second.keep()
        worker.close()
        self.assertEqual([client.wait_job(job, DEADLINE) for job in jobs], [None] * 3)

    def test_a_kept_job_waits_for_its_answer_and_fails_if_it_is_dropped(self):
        client, kept = self.create(), queue.Queue()

        def handler(_):
            isoport.current_message().keep()
            kept.put(isoport.current_message())
            return "ignored"

        jobs = [client.enqueue("work") for _ in range(3)]
        self.serving(self.client(), "work", handler, kind="pool", concurrency=3)
        messages = [kept.get(timeout=DEADLINE) for _ in jobs]
        self.assertEqual(self.progress(*jobs), [("running", 1)] * 3)
        messages.pop(0).finish()
        self.assertIsNone(client.wait_job(jobs[0], DEADLINE))
        del messages[0]
        with self.raises(isoport.Failed, "kept the job, and dropped it"):
            client.wait_job(jobs[1], DEADLINE)
        self.assertEqual(self.progress(jobs[2]), [("running", 1)])

    def test_serve_takes_one_job_at_a_time_by_default_also_after_reconnecting(self):
        client, kept = self.create(), queue.Queue()

        def handler(_):
            isoport.current_message().keep()
            kept.put(isoport.current_message())

        jobs = [client.enqueue("work") for _ in range(3)]
        self.serving(self.client(reconnect=True), "work", handler, kind="pool", on_gap=lambda gap: None)
        first = kept.get(timeout=DEADLINE)
        self.assertEqual(self.progress(*jobs), [("running", 1), ("waiting", 0), ("waiting", 0)])
        self.restart_daemon()
        again = kept.get(timeout=DEADLINE)
        self.assertEqual(again.job, first.job)
        self.assertEqual(self.progress(*jobs), [("running", 1), ("waiting", 0), ("waiting", 0)])

    def test_a_kept_job_takes_a_later_reply(self):
        client, worker = self.create(), self.worker(concurrency=2)
        first, _ = client.enqueue("work"), client.enqueue("work")
        message = worker.receive(DEADLINE)
        message.keep()
        worker.receive(DEADLINE)
        message.reply("later")
        self.assertEqual(client.wait_job(first, DEADLINE), "later")

    def test_a_result_that_cannot_be_sent_fails_the_attempt_unless_the_job_was_posted(self):
        client = self.create()
        results = {"odd": object(), "large": bytes(client.info.message_size)}
        self.serving(self.client(), "work", results.get, kind="pool")
        for value in results:
            client.post("work", value)
        with self.assertLogs("isoport") as logs:
            for value, error in ("odd", "Invalid"), ("large", "TooLarge"):
                with self.raises(isoport.Failed, error):
                    client.wait_job(client.enqueue("work", value), DEADLINE)
        self.assertEqual(len(logs.output), 2)
        [row] = self.observer.rows("queues")
        self.assertEqual((row["completed"], row["failed"]), (2, 2))

    def test_unstarted_jobs_go_back_at_no_cost(self):
        client = self.create()
        jobs = [client.enqueue("work", number) for number in range(3)]
        worker = self.worker(concurrency=3)
        self.wait_for_progress(jobs, [("running", 1)] * 3)
        worker.receive(DEADLINE)
        worker.close()
        self.wait_for_progress(jobs, [("done", 1), ("waiting", 0), ("waiting", 0)])
        message = self.worker().receive(DEADLINE)
        self.assertEqual((message.job, message.attempt), (jobs[1], 1))

    # A lost connection

    def test_only_an_enqueue_with_a_key_is_repeated(self):
        disk = FaultyDisk(self)
        self.create()
        keyed, plain = self.client(reconnect=True), self.client(reconnect=True)
        with disk.stalled():
            repeated = self.in_thread(keyed.enqueue, "work", "keyed", key="k")
            disk.wait_for_sync()  # The job is written, so it outlives the daemon, but is not confirmed.
            lost = self.in_thread(plain.enqueue, "work", "plain")
            self.daemon.kill()
        with self.raises(isoport.Disconnected):
            lost.result(DEADLINE)
        self.start_daemon()
        job, last = repeated.result(DEADLINE), plain.enqueue("work", "last")
        worker = self.worker()
        self.assertEqual([worker.receive(DEADLINE).job for _ in range(2)], [job, last])

    def test_a_wait_goes_on_only_if_the_client_reconnects(self):
        plain, patient = self.create(), self.client(reconnect=True)
        job = plain.enqueue("work")
        waits = [self.in_thread(client.wait_job, job) for client in (plain, patient)]
        for client in plain, patient:
            client.job(job)
        self.restart_daemon()
        with self.raises(isoport.Disconnected):
            waits[0].result(DEADLINE)
        patient.job(job)
        self.daemon.stop()
        with self.raises(isoport.Timeout, f"no word of job {job}"):
            patient.wait_job(job, timeout=0.01)
        with self.raises(isoport.Disconnected, delivered=False):
            patient.enqueue("work", key="k", timeout=0.01)
        self.start_daemon()
        self.worker().receive(DEADLINE).reply("at last")
        self.assertEqual(waits[1].result(DEADLINE), "at last")

    def test_a_wait_ends_if_its_queue_is_deleted(self):
        job, client = self.create().enqueue("work"), self.client(reconnect=True)
        waiting = self.in_thread(client.wait_job, job)
        client.job(job)
        client.request("queue_delete", name="work", force=True)
        with self.raises(isoport.NotFound):
            waiting.result(DEADLINE)

    def test_the_jobs_of_a_lost_connection_are_not_run(self):
        client = self.create()
        jobs = [client.enqueue("work", number) for number in range(3)]
        worker = self.worker(concurrency=3, reconnect=True)
        self.wait_for_progress(jobs, [("running", 1)] * 3)
        worker.request("status")  # Now the client has read all three.
        old = worker.receive(DEADLINE)
        self.restart_daemon()
        old.reply("stale")
        self.assertTrue(worker.receive(DEADLINE).gap)
        for job in jobs:
            message = worker.receive(DEADLINE)
            self.assertEqual((message.job, message.attempt), (job, 1))
            message.reply("fresh")
        self.assertEqual([self.client().wait_job(job, DEADLINE) for job in jobs], ["fresh"] * 3)

    def test_serve_goes_on_with_the_job_that_the_daemons_death_cut_short(self):
        client, gate, runs = self.create(), Gate(), itertools.count(1)
        job = client.enqueue("work")
        started = queue.Queue()

        def handler(_):
            started.put(run := next(runs))
            return gate.wait() if run == 1 else run

        self.serving(self.client(reconnect=True), "work", handler, kind="pool", on_gap=lambda gap: None)
        started.get(timeout=DEADLINE)
        self.restart_daemon()
        gate.open()
        self.assertEqual(self.client().wait_job(job, DEADLINE), 2)


class Blocking(Rules, PythonTest):
    def test_a_frozen_daemon_does_not_hold_an_enqueue(self):
        self.start_daemon(call_timeout="10ms")
        client = self.create()
        self.daemon.send_signal(signal.SIGSTOP)
        self.addCleanup(self.daemon.send_signal, signal.SIGCONT)
        with self.raises(isoport.Timeout, "may still be added to 'work'", delivered=True):
            client.enqueue("work")
        self.daemon.send_signal(signal.SIGCONT)


class Asyncio(Rules, AsyncioTest):
    def test_many_enqueues_at_once_all_succeed(self):
        self.create()
        self.assertEqual(self.python_lines("""
            import asyncio, isoport
            async def main():
                async with isoport.connect_async() as client:
                    print(len(set(await asyncio.gather(*(client.enqueue("work", n) for n in range(3000))))))
            asyncio.run(main())
        """), ["3000"])


BLOCKING = """
import signal, sys, isoport
def interrupt(*_):
    signal.raise_signal(signal.SIGINT)
def work():
    client.join_pool("work", concurrency=2)
{}
with isoport.connect() as client:
    work()
"""

ASYNCIO = """
import asyncio, sys, isoport
async def cancel(*_):
    task.cancel()
    await asyncio.sleep(60)
async def work(client):
    await client.join_pool("work", concurrency=2)
{}
async def main():
    global task
    async with isoport.connect_async() as client:
        await asyncio.wait([task := asyncio.create_task(work(client))])
asyncio.run(main())
"""


class Endings(Queues, PythonTest):
    """Each program takes two jobs, and ends during the first."""

    def first_job_after(self, program, body):
        client = self.create()
        jobs = [client.enqueue("work") for _ in range(2)]
        if "serve(" in body:
            program = "\n".join(line for line in program.splitlines() if "join_pool" not in line)
        worker = self.start_python(program.format(textwrap.indent(textwrap.dedent(body), "    ")))
        worker.wait()
        first = self.observer.request("job", id=jobs[0], wait_ms=int(DEADLINE * 1000) - 1000)
        self.wait_for_progress(jobs[1:], [("waiting", 0)])
        client.cancel_job(jobs[1])
        return first["state"], first.get("error", first.get("result"))

    def assert_fails(self, program, body, error):
        state, text = self.first_job_after(program, body)
        self.assertEqual(state, "failed", body)
        self.assertIn(error, text)

    def test_a_handler_that_is_cut_short_fails_its_job(self):
        self.assert_fails(BLOCKING, 'client.serve("work", interrupt, kind="pool", concurrency=2)',
                          "KeyboardInterrupt")
        self.assert_fails(BLOCKING, 'client.serve("work", sys.exit, kind="pool", concurrency=2)',
                          "SystemExit")
        body = 'await client.serve("work", cancel, kind="pool", concurrency=1)'
        self.assertEqual(self.first_job_after(ASYNCIO, body)[0], "failed")

    def test_a_loop_that_is_cut_short_fails_its_job(self):
        self.assert_fails(BLOCKING, "for message in client: sys.exit(0)", "SystemExit")
        self.assert_fails(ASYNCIO, "async for message in client: await cancel()", "cancelled")

    def test_so_it_does_if_the_program_catches_the_exception(self):
        self.assert_fails(BLOCKING, """
            try:
                for message in client: interrupt()
            except KeyboardInterrupt: pass
        """, "an exception ended the worker's loop")
        self.assert_fails(ASYNCIO, """
            try:
                async for message in client: raise KeyError
            except KeyError: pass
        """, "an exception ended the worker's loop")
        if sys.version_info >= (3, 11):
            self.assert_fails(ASYNCIO, """
                await client.receive()
                try: await cancel()
                except asyncio.CancelledError: pass
            """, "cancelled")

    def test_a_generator_that_is_closed_fails_its_job(self):
        self.assert_fails(BLOCKING, """
            def values():
                try:
                    for message in client: yield message.value
                finally: client.close()
            for value in values(): interrupt()
        """, "GeneratorExit")

    def test_leaving_a_loop_without_an_exception_completes_its_job(self):
        for program, body in [(BLOCKING, "for message in client: break"),
                              (BLOCKING, "for message in client: return 1"),
                              (BLOCKING, "next(message for message in client)"),
                              (ASYNCIO, "async for message in client: break")]:
            self.assertEqual(self.first_job_after(program, body), ("done", None), body)

    def test_a_job_that_is_kept_in_a_handler_can_be_answered_after_a_signal_to_close(self):
        self.assertEqual(self.first_job_after(BLOCKING, """
            signal.signal(signal.SIGINT, lambda *_: client.close())
            kept = []
            def handler(_):
                kept.append(isoport.current_message())
                kept[0].keep()
                interrupt()
            client.serve("work", handler, kind="pool", concurrency=2)
            kept[0].reply("late")
        """), ("done", "late"))
