"""Streams and cancellation in the Python client, as the callee and as the caller."""

import asyncio
import itertools
import math
import queue
import signal
import threading

import isoport
import wire
from harness import DEADLINE
from python_case import AsyncioTest, PythonTest

BLOCK = bytes(100_000)
FITTING = wire.STREAM_WINDOW // wire.part_cost(BLOCK)  # So many blocks may be unread.


class Source:
    def __init__(self):
        self.made = 0
        self.ended = queue.Queue()

    def endless(self):
        try:
            while True:
                self.made += 1
                yield BLOCK
        finally:
            self.ended.put(isoport.current_message().is_cancelled)

    def items(self, items: list, failure: str = ""):
        yield from items
        if failure:
            raise isoport.Failed("it broke", name=failure)
        return len(items)

    def ping(self):
        return self.made


def read_three_blocks(reader, id):
    """That is enough for the daemon to tell the callee."""
    for _ in range(3):
        reader.next_part(id)
    reader.send(wire.READ, id, 3 * wire.part_cost(BLOCK))


class Rules:
    def source(self, **options):
        self.server, source = self.client(**options), Source()
        self.served = self.serving(self.server, "source", source)
        return source

    def stall(self, source):
        """Opens a stream that nobody reads, and waits until its generator is suspended."""
        reader, before = self.connect(), source.made
        id = reader.start_call("source", None, method="endless", stream=True)
        self.wait_until(lambda: source.made == before + FITTING + 1)
        return reader, id

    def test_parts_come_in_order_and_then_the_result_or_the_failure(self):
        self.source()
        client = self.client()
        # Several windows of tiny parts show that both ends count their cost as the daemon does.
        items = [None, BLOCK * 20, [], BLOCK * 9, *range(20_000)]
        stream = client.stream("source", "items", {"items": items})
        with self.raises(RuntimeError, "last part"):
            stream.result
        self.assertEqual((list(stream), stream.result, list(stream)), (items, len(items), []))
        stream = client.stream("source", "items", {"items": [1, 2], "failure": "Broken"})
        self.assertEqual([next(stream), next(stream)], [1, 2])
        with self.raises(isoport.Failed, name="Broken"):
            next(stream)
        stream = client.stream("source", "ping")
        self.assertEqual((list(stream), stream.result), ([], 0))
        self.serving(self.client(), "sets", lambda _: ({n} for n in range(2)))
        with self.assertLogs("isoport"), self.raises(isoport.Failed, "type set"):
            list(client.stream("sets"))

    def test_a_slow_reader_suspends_only_its_own_generator(self):
        source, client = self.source(), self.client()
        reader, id = self.stall(source)
        self.assertEqual(list(client.stream("source", "items", {"items": [BLOCK] * 30})), [BLOCK] * 30)
        self.assertEqual(client.call_method("source", "ping"), FITTING + 1)
        read_three_blocks(reader, id)
        self.wait_until(lambda: client.call_method("source", "ping") == FITTING + 4)
        reader.close()
        self.assertIs(source.ended.get(timeout=DEADLINE), True)

    def test_a_member_of_a_pool_answers_beside_an_open_stream(self):
        source, client = Source(), self.client()
        self.serving(self.client(), "source", source, kind="pool")
        self.stall(source)
        self.assertEqual(client.call_method("source", "ping", timeout=DEADLINE), FITTING + 1)

        def blocks(count):
            yield from itertools.repeat(BLOCK, count)

        self.serving(self.client(), "blocks", blocks, kind="pool")
        reader = self.connect()
        reader.next_part(reader.start_call("blocks", 100, stream=True))
        self.assertEqual(list(client.stream("blocks", None, 1, timeout=DEADLINE)), [BLOCK])

    def test_closing_its_port_ends_an_emit_that_waits(self):
        server, reader = self.client(), self.connect()
        port = server.register("desk")
        id = reader.start_call("desk", None, stream=True)
        message = server.receive(DEADLINE)
        for _ in range(FITTING):
            message.emit(BLOCK)
        waiting = self.in_thread(message.emit, BLOCK)
        server.close_port(port)
        self.assertEqual(reader.result(id).code, "closed")
        self.assertIsInstance(waiting.exception(DEADLINE), isoport.Closed)

    def test_a_generator_that_is_never_suspended_lets_others_be_answered(self):
        source, client = self.source(), self.client()
        stream = self.client().stream("source", "endless")
        reading = self.in_thread(sum, (1 for _ in stream))
        self.wait_until(lambda: client.call_method("source", "ping") > 3 * FITTING)
        stream.cancel()
        self.assertIsInstance(reading.exception(DEADLINE), isoport.Closed)
        self.assertIs(source.ended.get(timeout=DEADLINE), True)

    def test_leaving_a_stream_closes_its_generator_without_another_use_of_the_client(self):
        source, client = self.source(), self.client()
        with self.assertNoLogs("isoport"):
            for _ in client.stream("source", "endless"):
                break
            self.assertIs(source.ended.get(timeout=DEADLINE), True)
        self.connect().open("silent")
        with self.raises(isoport.Timeout):
            list(client.stream("silent", timeout=0.05))

    def test_a_generator_without_an_interface_streams_and_outlasts_the_default_timeout(self):
        self.start_daemon(call_timeout="200ms")
        server, client = self.client(), self.client()
        server.register("silent")
        gate = threading.Event()

        def blocked(value):
            gate.wait(DEADLINE)
            yield value

        self.serving(self.client(), "late", blocked)
        caller = self.connect()
        id = caller.start_call("late", 5, stream=True)
        with self.refused("timeout"):
            caller.call("silent", None)
        gate.set()
        self.assertEqual((caller.value(id), list(caller.parts[id])), (None, [5]))
        with self.assertLogs("isoport"), self.raises(isoport.Failed, "did not ask for a stream"):
            client.call("late", timeout=DEADLINE)
        with self.assertLogs("isoport"):
            self.post_all("late", [1])
            self.assertEqual(self.bounces(1)[0]["reason"], "failed")

    def test_emit_waits_for_the_reader_and_raises_once_the_call_is_cancelled(self):
        server, reader = self.client(), self.connect()
        server.register("desk")
        id = reader.start_call("desk", None, stream=True)
        message = server.receive(DEADLINE)
        for _ in range(FITTING):
            message.emit(BLOCK)
        waiting = self.in_thread(message.emit, BLOCK)
        read_three_blocks(reader, id)
        waiting.result(DEADLINE)
        for _ in range(2):
            message.emit(BLOCK)
        waiting = self.in_thread(message.emit, BLOCK)
        reader.send(wire.CANCEL, id)
        self.assertIsInstance(waiting.exception(DEADLINE), isoport.Closed)
        self.assertEqual((message.is_cancelled, reader.result(id).code), (True, "closed"))

        id = reader.start_call("desk", None, stream=True)
        message = server.receive(DEADLINE)
        message.reply(1)
        with self.raises(isoport.Invalid, "answered"):
            message.emit(2)

    def test_a_buffered_call_that_is_cancelled_does_not_start_and_a_running_one_can_ask(self):
        started, proceed = queue.Queue(), queue.Queue()

        def handler(value):
            """It blocks an asyncio loop too, so the client reads nothing meanwhile."""
            started.put(value)
            if value in ("first", "running"):
                proceed.get(timeout=DEADLINE)
            if value == "running":
                self.wait_until(lambda: isoport.current_message().is_cancelled)
                started.put("noticed")
            return value

        self.serving(self.client(), "work", handler, kind="pool", concurrency=5)
        caller = self.connect()
        caller.start_call("work", "first")
        self.assertEqual(started.get(timeout=DEADLINE), "first")
        running, buffered, last = (caller.start_call("work", one) for one in ("running", "buffered", "last"))
        caller.request("sync")
        self.status()
        proceed.put(None)
        self.assertEqual(started.get(timeout=DEADLINE), "running")
        for id in (buffered, running):
            caller.send(wire.CANCEL, id)
            self.assertEqual(caller.result(id).code, "closed")
        proceed.put(None)
        self.assertEqual(caller.value(last), "last")
        self.assertEqual(list(started.queue), ["noticed", "last"])

    def test_a_cancelled_call_that_never_started_frees_its_place_in_the_pool(self):
        server, caller = self.client(), self.connect()
        server.join_pool("work", concurrency=1)
        id = caller.start_call("work", "cancelled")
        self.wait_until(lambda: server.request("status") and len(server._session.inbox))
        caller.send(wire.CANCEL, id)
        caller.result(id)
        caller.start_call("work", "wanted")
        server.request("status")
        self.assertEqual(server.receive(DEADLINE).value, "wanted")

    def test_a_jobs_parts_are_its_progress_and_its_generator_hears_of_a_cancellation(self):
        client, ended = self.client(), queue.Queue()
        client.request("queue_create", name="work")

        def work(count):
            try:
                yield from itertools.repeat(BLOCK, count) if count else itertools.count()
                return "done"
            finally:
                ended.put(isoport.current_message().is_cancelled)

        self.in_thread(self.client().serve, "work", work, kind="pool")
        job = client.enqueue("work", 0)
        self.wait_until(lambda: client.job(job).get("progress", 0) > 1)
        client.cancel_job(job)
        self.assertIs(ended.get(timeout=DEADLINE), True)
        self.assertEqual(client.wait_job(client.enqueue("work", 3 * FITTING), DEADLINE), "done")

    def test_closing_ends_the_streams_that_the_client_emits_and_reads(self):
        source = self.source()
        reader, id = self.stall(source)
        silent, port = self.connect(), self.server.register("desk")
        silent.open("silent")
        reading = self.in_thread(list, self.server.stream("silent"))
        call = silent.receive()

        def emit_for_ever():
            message = self.server.receive(DEADLINE)
            while True:
                message.emit(BLOCK)

        emitting, other = self.in_thread(emit_for_ever), reader.start_call(port.id, None, stream=True)
        for _ in range(FITTING):
            reader.next_part(other)
        with self.assertNoLogs("isoport"):
            self.server.close(math.inf)
            self.assertIsNone(self.served.result(DEADLINE))
        self.assertEqual([reader.result(id).code, reader.result(other).code], ["closed"] * 2)
        self.assertEqual([type(one.exception(DEADLINE)) for one in (reading, emitting)], [isoport.Closed] * 2)
        self.assertIs(source.ended.get_nowait(), True)
        silent.wait_for_cancel(call)

    def test_a_lost_connection_ends_streams_at_both_ends(self):
        source = self.source(reconnect=True)
        stream = self.client().stream("source", "endless")
        next(stream)
        with self.assertLogs("isoport", "WARNING") as logs:
            self.daemon.kill()
            with self.raises(isoport.Disconnected):
                list(stream)
            self.assertIs(source.ended.get(timeout=DEADLINE), True)
            self.start_daemon()
            self.wait_for_name("source")
            self.assertEqual(list(self.client().stream("source", "items", {"items": [1]})), [1])
        self.assertEqual([record.levelname for record in logs.records], ["WARNING"])


class Blocking(Rules, PythonTest):
    def test_ctrl_c_cancels_a_call_and_a_stream_while_the_program_lives_on(self):
        callee = self.connect()
        callee.open("silent")
        program = self.start_python("""
            import isoport, sys
            with isoport.connect() as client:
                for kind in ("call", "stream"):
                    stream = client.stream("silent") if kind == "stream" else None
                    try:
                        print(kind)
                        next(stream) if stream else client.call("silent")
                    except KeyboardInterrupt:
                        sys.stdin.readline()
        """)
        for kind in ("call", "stream"):
            call = callee.receive()
            program.wait_for_output(kind)
            self.wait_until(lambda: program.sleeps_for(0.02))
            program.send_signal(signal.SIGINT)
            callee.wait_for_cancel(call)
            program.write("\n")
        self.assertEqual((program.wait(), program.stderr), (0, ""))

    def test_interruptions_of_other_calls_lose_and_repeat_no_part(self):
        self.source()
        self.assertEqual(self.python_lines("""
            import isoport, random, signal
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            with isoport.connect() as client:
                for _ in range(30):
                    stream = client.stream("source", "items", {"items": list(range(300))})
                    try:
                        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-3))
                        for _ in range(100):
                            client.request("sync")
                        signal.setitimer(signal.ITIMER_REAL, 0)
                    except KeyboardInterrupt:
                        pass
                    assert list(stream) == list(range(300))
                print("whole")
        """), ["whole"])

    def test_a_program_may_exit_with_open_streams(self):
        source = self.source()
        self.assertEqual(self.python_lines("""
            import asyncio, isoport, warnings
            warnings.simplefilter("ignore", ResourceWarning)  # For the sockets of the clients.
            async def main():
                stream = (await isoport.connect_async()).stream("source", "endless")
                await stream.__anext__()
                return stream
            first, second = asyncio.run(main()), isoport.connect().stream("source", "endless")
            print(len(next(second)))
        """), [str(len(BLOCK))])
        self.assertEqual([source.ended.get(timeout=DEADLINE) for _ in range(2)], [True] * 2)

    def test_a_signal_handler_closes_a_server_with_an_open_stream(self):
        program = self.start_python("""
            import isoport, signal
            def endless(_):
                try:
                    while True:
                        yield bytes(600_000)
                finally:
                    print("finally")
            with isoport.connect() as client:
                signal.signal(signal.SIGTERM, lambda *_: client.close())
                client.serve("endless", endless)
        """)
        self.wait_for_name("endless")
        reader = self.connect()
        id = reader.start_call("endless", None, stream=True)
        reader.next_part(id)
        self.assertEqual((program.stop(), program.lines, program.stderr), (0, ["finally"], ""))
        self.assertEqual(reader.result(id).code, "closed")


class Asyncio(Rules, AsyncioTest):
    def test_cancelling_a_task_cancels_its_call_and_its_stream(self):
        callee, client = self.connect(), self.client()._target
        callee.open("silent")
        stream = client.stream("silent")
        for coroutine in (client.call("silent"), stream.__anext__()):
            task = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
            call = callee.receive()
            task.cancel()
            callee.wait_for_cancel(call)

    def test_an_async_generator_is_closed_at_its_next_part_or_when_the_client_closes(self):
        events = queue.Queue()

        class Watcher:
            async def watch(self, wakes: bool):
                try:
                    yield "first"
                    await (isoport.current_message().wait_cancelled() if wakes else asyncio.Event().wait())
                    events.put("not interrupted")
                    yield "second"
                    events.put("resumed")
                finally:
                    await asyncio.sleep(0)
                    events.put("finally")

        server, client = self.client(), self.client()
        self.serving(server, "watcher", Watcher())
        waking, idle = (client.stream("watcher", "watch", {"wakes": wakes}) for wakes in (True, False))
        self.assertEqual([next(waking), next(idle)], ["first"] * 2)
        waking.cancel()
        self.assertEqual([events.get(timeout=DEADLINE) for _ in range(2)], ["not interrupted", "finally"])
        server.close(math.inf)
        self.assertEqual(list(events.queue), ["finally"])
        with self.raises(isoport.Closed):
            next(idle)

    def test_handlers_of_cancelled_streams_leave_room_for_others_and_are_logged_once(self):
        class Watcher:
            async def watch(self):
                yield 0
                await asyncio.Event().wait()

            def get(self):
                return 1

        server = self.client()
        self.serving(server, "watcher", Watcher(), concurrency=2)
        with self.assertLogs("isoport") as logs:
            reader = self.connect()
            for _ in range(250):
                id = reader.start_call("watcher", None, method="watch", stream=True)
                reader.next_part(id)
                reader.send(wire.CANCEL, id)
            self.assertEqual(self.client().call_method("watcher", "get"), 1)
            self.wait_until(lambda: logs.output)
            server.close(math.inf)
        [line] = logs.output
        self.assertIn("interrupt_on_cancel", line)

    def test_a_cancellation_interrupts_a_handler_that_asks_but_not_its_cleanup(self):
        events = queue.Queue()

        async def guarded(work):
            try:
                events.put("started")
                await work()
            finally:
                await asyncio.sleep(0.01)
                events.put("cleaned up")

        async def spin():
            while True:
                await isoport.current_message().emit(BLOCK)

        class Watcher:
            @isoport.method(interrupt_on_cancel=True)
            async def watch(self):
                yield 0
                await guarded(asyncio.Event().wait)

            @isoport.method(interrupt_on_cancel=True, streams=True)
            async def spin(self):
                await guarded(spin)

        @isoport.method(interrupt_on_cancel=True)
        async def plain(_):
            await guarded(asyncio.Event().wait)

        server, caller = self.client(), self.connect()
        self.serving(server, "watcher", Watcher(), kind="pool", concurrency=1)
        self.serving(server, "plain", plain)
        for name, options in (("watcher", {"method": "watch", "stream": True}),
                              ("watcher", {"method": "spin", "stream": True}), ("plain", {})):
            id = caller.start_call(name, None, **options)
            self.assertEqual(events.get(timeout=DEADLINE), "started")
            caller.send(wire.CANCEL, id)
            self.assertEqual(events.get(timeout=DEADLINE), "cleaned up")
        caller.start_call("watcher", None, method="watch", stream=True)
        self.assertEqual(events.get(timeout=DEADLINE), "started")
        server.close(math.inf)
        self.assertEqual((list(events.queue), caller.request("events")), (["cleaned up"], []))
        with isoport.connect(self.socket_path) as blocking, self.raises(TypeError, "connect_async"):
            blocking.serve("bad", isoport.method(interrupt_on_cancel=True)(lambda _: None))
