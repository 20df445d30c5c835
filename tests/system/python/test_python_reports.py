"""What the Python client tells the daemon of each post: finished, failed, kept or returned."""

import math
import queue
import signal
import threading
import time

import isoport
from harness import DEADLINE
from python_case import AsyncioTest, Gate, PythonTest


class Rules:
    def read_what_was_sent(self, client):
        """Moves the deliveries that the daemon has for the client into the client's own queue."""
        self.wait_until(lambda: self.rows("clients", id=client.info.id, queued=0))
        client.request("status")

    def test_a_post_is_finished_by_the_next_receive_or_by_closing(self):
        client = self.client()
        port = client.open_port()
        self.post_all(port.id, range(3))
        self.assertEqual(client.receive(DEADLINE).value, 0)
        self.assertEqual(client.request("status")["finished"], 0)
        self.assertEqual([client.receive(DEADLINE).value for _ in range(2)], [1, 2])
        self.wait_until(lambda: client.request("status")["finished"] == 2)
        client.close()
        self.assertEqual(self.counts(), (3, 3, 0))

    def test_no_report_is_held_while_the_client_waits(self):
        client, handled = self.client(), []
        self.serving(client, "sink", handled.append)
        self.post_all("sink", range(500))
        self.wait_for_counts(500, 500, 0)
        self.assertEqual(handled, list(range(500)))

    def test_a_post_is_not_finished_while_its_handler_runs(self):
        client, started, may_end = self.client(), threading.Event(), Gate()
        self.serving(client, "slow", lambda _: (started.set(), may_end.wait())[1])
        self.post_all("slow", [1])
        self.assertTrue(started.wait(DEADLINE))
        self.assertEqual(client.request("status")["finished"], 0)
        may_end.open()
        self.wait_for_counts(1, 1, 0)

    def test_a_handler_that_raises_makes_a_dead_letter_and_serving_goes_on(self):
        handled = []
        self.serving(self.client(), "divide", lambda number: handled.append(6 // number))
        with self.assertLogs("isoport") as logs:
            self.post_all("divide", [1, 0, 2])
            self.assertEqual(self.bounces(1), [{"reason": "failed", "message": 0}])
        self.wait_for_counts(3, 2, 1)
        self.assertEqual((handled, len(logs.records)), ([6, 3], 1))
        self.wait_until(lambda: "ZeroDivisionError" in self.daemon.log)

    def test_a_program_can_fail_a_post_once(self):
        client = self.client()
        self.post_all(client.open_port().id, ["bad", "good"])
        bad = client.receive(DEADLINE)
        bad.fail("out of stock")
        good = client.receive(DEADLINE)
        good.finish()
        good.fail("too late")
        bad.finish()
        self.assertEqual(self.bounces(1), [{"reason": "failed", "message": "bad"}])
        client.close()
        self.assertEqual(self.counts(), (2, 1, 1))

    def test_kept_posts_hold_their_places_in_a_pool_until_another_thread_finishes_them(self):
        client, kept = self.client(), queue.Queue()

        def keep(_):
            isoport.current_message().keep()
            kept.put(isoport.current_message())

        self.serving(client, "jobs", keep, kind="pool", concurrency=3)
        self.post_all("jobs", range(6))
        batch = [kept.get(timeout=DEADLINE) for _ in range(3)]
        self.assertEqual((client.request("status")["finished"], self.rows("names")[0]["queued"]), (0, 3))
        batch[2].finish()
        batch[0].finish()
        batch += [kept.get(timeout=DEADLINE) for _ in range(2)]
        self.assertEqual([message.value for message in batch], [0, 1, 2, 3, 4])
        self.wait_for_counts(6, 2, 0)
        client.close()
        self.assertEqual(sorted(self.bounces(4), key=lambda bounce: bounce["message"]),
                         [{"reason": "closed", "message": number} for number in (1, 3, 4)] + self.unseen([5]))
        batch[1].finish()
        self.assertEqual(self.counts(), (6, 2, 4))

    def test_a_kept_post_that_is_dropped_is_a_dead_letter(self):
        self.serving(self.client(), "careless", lambda _: isoport.current_message().keep())
        self.post_all("careless", ["dropped", "next"])
        self.assertEqual(self.bounces(1), [{"reason": "failed", "message": "dropped"}])
        self.wait_until(lambda: "dropped it unfinished" in self.daemon.log)

    def test_a_finished_post_cannot_be_kept(self):
        client = self.client()
        self.post_all(client.open_port().id, [1])
        message = client.receive(DEADLINE)
        with self.raises(isoport.Timeout):
            client.receive(0.01)
        with self.raises(RuntimeError, "finished already"):
            message.keep()

    def test_closing_a_port_returns_its_unseen_messages_and_no_others(self):
        client = self.client()
        closing, staying = client.open_port(), client.open_port()
        for number in range(6):
            self.post_all((staying if number % 2 else closing).id, [number])
        self.read_what_was_sent(client)
        self.assertEqual(client.receive(DEADLINE).value, 0)
        self.post_all(closing.id, [6])
        client.close_port(closing)
        self.assertEqual(self.bounces(3), self.unseen([2, 4, 6]))
        self.assertEqual([client.receive(DEADLINE).value for _ in range(3)], [1, 3, 5])
        with self.raises(isoport.Timeout):
            client.receive(0)
        client.close()
        self.assertEqual(self.counts(), (7, 4, 3))

    def test_closing_a_port_that_is_not_the_clients_returns_nothing(self):
        client = self.client()
        port = client.open_port()
        self.post_all(port.id, ["stays"])
        for bad in (0, -1, 2 ** 64, self.client().open_port()):
            with self.assertRaises((isoport.Invalid, isoport.Closed, isoport.Denied)):
                client.close_port(bad)
        self.assertEqual(client.receive(DEADLINE).value, "stays")

    def test_closing_returns_unseen_posts_and_calls_to_their_pool_in_order(self):
        first, second = self.client(), self.client()
        first.join_pool("jobs")
        self.post_all("jobs", range(300))
        call = self.sender.start_call("jobs", "call")
        self.read_what_was_sent(first)
        second.join_pool("jobs")
        self.assertEqual([first.receive(DEADLINE).value for _ in range(10)], list(range(10)))
        first.close()
        self.assertEqual([second.receive(DEADLINE).value for _ in range(290)], list(range(10, 300)))
        second.receive(DEADLINE).reply("answered")
        self.assertEqual(self.sender.value(call), "answered")
        second.close()
        self.assertEqual(self.counts(), (300, 300, 0))

    def test_leaving_a_pool_returns_nothing(self):
        first, second = self.client(), self.client()
        first.join_pool("jobs")
        self.post_all("jobs", range(5))
        self.read_what_was_sent(first)
        second.join_pool("jobs")
        first.unregister("jobs")
        self.assertEqual([first.receive(DEADLINE).value for _ in range(5)], list(range(5)))
        with self.raises(isoport.Timeout):
            second.receive(0)

    def test_a_close_waits_for_the_running_handler_and_sends_its_reply(self):
        server, started, may_end = self.client(), threading.Event(), Gate()
        serving = self.serving(server, "slow", lambda _: (started.set(), may_end.wait())[1], **self.SERIAL)
        call = self.sender.start_call("slow", None)
        self.post_all("slow", ["unseen"])
        self.assertTrue(started.wait(DEADLINE))
        closing = self.in_thread(server.close)
        with self.raises(isoport.Disconnected, "closed"):
            server.receive(DEADLINE)
        may_end.open()
        self.assertEqual(self.sender.value(call), True)
        self.assertEqual((closing.result(DEADLINE), serving.result(DEADLINE)), (None, None))
        self.assertEqual(self.bounces(1), self.unseen(["unseen"]))

    def test_a_close_with_a_timeout_gives_up_on_a_stuck_handler(self):
        server, started, never = self.client(), threading.Event(), Gate()
        serving = self.serving(server, "stuck", lambda _: (started.set(), never.wait())[1], **self.SERIAL)
        self.post_all("stuck", ["started", "unseen"])
        self.assertTrue(started.wait(DEADLINE))
        server.close(timeout=0.01)
        self.assertCountEqual(self.bounces(2),
                              [{"reason": "closed", "message": "started"}] + self.unseen(["unseen"]))
        never.open()
        self.assertIsNone(serving.result(DEADLINE))

    def test_numbering_starts_again_after_a_gap(self):
        client = self.client(reconnect=True)
        client.register("desk")
        self.post_all("desk", ["old"])
        old = client.receive(DEADLINE)
        old.keep()
        self.daemon.kill()
        self.start_daemon()
        del self.sender
        self.assertTrue(client.receive(DEADLINE).gap)
        self.post_all("desk", ["new", "unseen"])
        self.assertEqual(client.receive(DEADLINE).value, "new")
        old.finish()
        self.assertEqual(client.request("status")["finished"], 0)
        client.close()
        self.assertEqual((self.bounces(1), self.counts()), (self.unseen(["unseen"]), (2, 1, 1)))


class Backpressure:
    """The receiver finishes kept posts one by one. That is progress, but it makes no room."""

    BLOCK = b"x" * 100_000

    def slow_receiver(self):
        self.start_daemon(mailbox_size="256KiB", send_timeout="1s")
        receiver = self.connect(reports=True)
        port = receiver.request("open")
        self.post_all(port, range(1000))
        for _ in range(1000):
            receiver.receive()
        receiver.request("throttle", on=True)
        self.post_all(port, [self.BLOCK] * 2)
        return receiver, port

    def make_progress_until(self, receiver, condition):
        for number in range(1, 1000):
            if condition():
                return
            receiver.send(7, number, 1)
            time.sleep(0.03)
        self.fail("the condition never held")

    def test_a_steady_receiver_holds_senders_past_send_timeout_but_not_past_a_named_timeout(self):
        receiver, port = self.slow_receiver()
        posting, flushing, streaming, closing, hurried = (self.client() for _ in range(5))

        def stream(client, count, end):
            for _ in range(count):
                client.post(port, self.BLOCK, confirm=False)
            end()

        patient = [self.in_thread(posting.post, port, self.BLOCK),
                   self.in_thread(stream, flushing, 1, flushing.flush),
                   self.in_thread(stream, streaming, 30, streaming.flush),
                   self.in_thread(stream, closing, 1, closing.close)]
        named = [self.in_thread(stream, hurried, 1, lambda: hurried.flush(2)),
                 self.in_thread(hurried.post, port, self.BLOCK, timeout=2),
                 self.in_thread(hurried.call, port, self.BLOCK, timeout=2)]
        self.make_progress_until(receiver, lambda: all(future.done() for future in named))
        self.assertEqual([future.exception().code for future in named], ["timeout", "full", "timeout"])
        self.assertEqual([future.done() for future in patient], [False] * 4)
        receiver.start_request("throttle", on=False)
        for _ in range(2 + 1 + 1 + 30 + 1 + 1):
            self.assertEqual(receiver.receive().message, self.BLOCK)
        self.assertEqual([future.result(DEADLINE) for future in patient], [None] * 4)

    def test_a_daemon_that_freezes_while_a_post_waits_is_noticed(self):
        receiver, port = self.slow_receiver()
        posting = self.in_thread(self.client().post, port, self.BLOCK)
        witness = self.connect(reports=True)
        witness.start_post(port, self.BLOCK)
        heard = self.in_thread(witness.read_frame)
        self.make_progress_until(receiver, heard.done)
        self.daemon.send_signal(signal.SIGSTOP)
        try:
            with self.raises(isoport.Timeout, "did not answer"):
                posting.result(DEADLINE)
        finally:
            self.daemon.send_signal(signal.SIGCONT)


class Blocking(Rules, PythonTest):
    SERIAL = {}

    def test_a_late_worker_gets_the_backlog_of_a_busy_one(self):
        stuck, busy, late = Gate(), [], []
        self.serving(self.client(), "jobs", lambda job: (busy.append(job), stuck.wait()), kind="pool")
        self.post_all("jobs", range(100))
        self.serving(self.client(), "jobs", late.append, kind="pool")
        self.wait_for_counts(100, 99, 0)
        self.assertEqual((busy, late), ([0], list(range(1, 100))))
        stuck.open()

    def assert_reports_all_but_the_last(self, client, posted, received):
        self.post_all("jobs", range(posted))
        self.read_what_was_sent(client)
        for _ in range(received):
            client.receive(DEADLINE)
        self.wait_for_counts(posted, received - 1, 0)

    def test_a_pool_hears_at_once_though_the_next_message_is_at_hand(self):
        client = self.client()
        client.join_pool("jobs", concurrency=50)
        self.assert_reports_all_but_the_last(client, 50, 40)

    def test_so_does_a_pool_that_was_joined_by_a_request(self):
        client = self.client()
        client.request("register", name="jobs", port=client.open_port(), kind="pool", concurrency=50)
        self.assert_reports_all_but_the_last(client, 50, 40)

    def test_nothing_is_held_back_once_the_program_has_all_that_was_read(self):
        client = self.client()
        client.register("jobs")
        self.assert_reports_all_but_the_last(client, 50, 50)

    def test_a_few_quick_posts_are_not_held_back_by_a_long_one(self):
        client = self.client()
        client.register("jobs")
        self.assert_reports_all_but_the_last(client, 50, 6)

    def test_a_busy_receiver_reports_without_ever_waiting(self):
        client = self.client()
        self.post_all(client.open_port().id, range(10))
        self.read_what_was_sent(client)
        for _ in range(4):
            time.sleep(0.02)
            client.receive(DEADLINE)
        self.wait_for_counts(10, 3, 0)

    def test_one_threads_receive_does_not_finish_anothers_post_until_that_thread_ends(self):
        client, may_end = self.client(), Gate()
        client.join_pool("jobs", concurrency=1)
        self.post_all("jobs", range(2))
        received = queue.Queue()
        self.in_thread(lambda: (received.put(client.receive(DEADLINE).value), may_end.wait()))
        self.assertEqual(received.get(timeout=DEADLINE), 0)
        with self.raises(isoport.Timeout):
            client.receive(0.01)
        self.assertEqual(client.request("status")["finished"], 0)
        may_end.open()
        self.assertEqual(client.receive(DEADLINE).value, 1)

    def test_a_loop_that_has_ended_does_not_delay_a_close(self):
        client = self.client()
        self.post_all(client.open_port().id, range(2))
        for _ in client:
            break
        self.assertEqual(next(client).value, 1)
        self.assertIsNone(self.in_thread(client.close, math.inf).result(DEADLINE))


class Asyncio(Rules, AsyncioTest):
    SERIAL = {"concurrency": 1}

    def test_each_task_finishes_its_own_posts_and_may_keep_what_wait_for_gives_it(self):
        self.assertEqual(self.python_lines("""
            import asyncio, isoport
            async def main():
                async with isoport.connect_async() as client:
                    async def finished():
                        return (await client.request("status"))["finished"]
                    async def keep_next():
                        message = await asyncio.wait_for(client.receive(), 30)
                        message.keep()
                        return message
                    port = await client.open_port()
                    await client.post(port, "main's")
                    await client.receive()
                    keepers = asyncio.gather(keep_next(), keep_next())
                    for _ in range(2):
                        await client.post(port, "a keeper's")
                    kept = await keepers
                    print(await finished())
                    for message in kept:
                        message.finish()
                    print(await finished())
            asyncio.run(main())
        """), ["0", "2"])
        self.assertEqual(self.counts(), (3, 3, 0))


class BlockingBackpressure(Backpressure, PythonTest):
    pass


class AsyncioBackpressure(Backpressure, AsyncioTest):
    pass
