"""However a Python worker ends, each job is finished once, is returned, or is a dead letter."""

import textwrap

from python_case import PythonTest

JOBS = 50

# The worker waits for a line of input, by when the daemon has sent it every job that it has room for.
PRELUDE = """
import asyncio, atexit, functools, gc, isoport, os, signal, sys, threading, warnings
warnings.simplefilter("ignore", ResourceWarning)

def begin(job):
    if job == 0:
        input()
    print(job)

def terminate():
    signal.raise_signal(signal.SIGTERM)
"""


class Exits(PythonTest):
    def run_worker(self, source, *, ran=3, dead=None, status=0):
        """The worker runs the first `ran` jobs, and a second member must get exactly the rest. `dead` is the
        reason for which the worker's last job is a dead letter. Returns the worker."""
        worker = self.start_python(PRELUDE + textwrap.dedent(source))
        self.wait_for_name("jobs")
        self.post_all("jobs", range(JOBS))
        heir = self.connect()
        heir.request("register", name="jobs", port=heir.request("open"), kind="pool")
        worker.write("\n")
        self.assertEqual((worker.wait(), worker.lines), (status, [str(job) for job in range(ran)]), worker)
        if status == 0:
            self.assertEqual(worker.stderr, "")
        self.assertEqual([heir.receive().message for _ in range(ran, JOBS)], list(range(ran, JOBS)))
        if dead:
            self.assertEqual(self.bounces(1), [{"reason": dead, "message": ran - 1}])
        self.wait_for_counts(JOBS, JOBS - bool(dead), bool(dead))
        return worker

    def loop(self, ending, header="if client := isoport.connect():"):
        return f"""
            {header}
                client.join_pool("jobs")
                for message in client:
                    begin(message.value)
                    if message.value == 2:
                        {ending}
        """

    def server(self, ending):
        return f"""
            client = isoport.connect()
            signal.signal(signal.SIGTERM, lambda *_: client.close())
            def work(job):
                begin(job)
                if job == 2:
                    {ending}
            client.serve("jobs", work, kind="pool", concurrency=100)
        """

    def test_leaving_with(self):
        self.run_worker(self.loop("break", "with isoport.connect() as client:"))

    def test_leaving_with_by_an_exception(self):
        self.run_worker(self.loop("1 / 0", "with isoport.connect() as client:"), dead="failed", status=1)
        self.wait_until(lambda: "ZeroDivisionError" in self.daemon.log)

    def test_closing_in_the_loop(self):
        self.run_worker(self.loop("client.close(); assert not client.connected"))

    def test_closing_in_finally(self):
        self.run_worker(self.loop("try: 1 / 0\n                        finally: client.close()"),
                        dead="failed", status=1)

    def test_falling_off_the_end(self):
        self.run_worker(self.loop("break"))

    def test_an_uncaught_exception(self):
        self.run_worker(self.loop("1 / 0"), dead="failed", status=1)

    def test_sys_exit_in_a_loop(self):
        self.run_worker(self.loop("sys.exit()"), dead="failed")
        self.wait_until(lambda: "SystemExit" in self.daemon.log)

    def test_a_signal_handler_that_closes_and_exits(self):
        self.run_worker("""
            signal.signal(signal.SIGTERM, lambda *_: (client.close(), sys.exit()))
        """ + self.loop("terminate()"), dead="failed")

    def test_closing_at_exit_after_falling_off_the_end(self):
        self.run_worker(self.loop("atexit.register(client.close); break"))

    def test_closing_at_exit_after_an_exception(self):
        self.run_worker(self.loop("atexit.register(client.close); 1 / 0"), dead="failed", status=1)

    def threaded(self, ending):
        return f"""
            def work():
                for message in client:
                    begin(message.value)
                    if message.value == 2:
                        {ending}
            threading.excepthook = lambda _: None
            with isoport.connect() as client:
                client.join_pool("jobs")
                thread = threading.Thread(target=work)
                thread.start()
                thread.join()
        """

    def test_a_thread_that_returns(self):
        self.run_worker(self.threaded("return"))

    def test_a_thread_that_raises(self):
        self.run_worker(self.threaded("1 / 0"), dead="failed")

    def test_sys_exit_in_a_thread(self):
        self.run_worker(self.threaded("sys.exit()"), dead="failed")

    def test_dropping_the_client(self):
        self.run_worker(self.loop("break") + """
            del client, message
            gc.collect()
            os._exit(0)
        """)

    def test_a_generator_that_is_closed_early(self):
        self.run_worker("""
            def jobs():
                with isoport.connect() as client:
                    client.join_pool("jobs")
                    yield from client
            for message in jobs():
                begin(message.value)
                if message.value == 2:
                    break
        """)

    def test_a_forked_child_returns_nothing_when_it_exits(self):
        self.run_worker("""
            client = isoport.connect()
            client.join_pool("jobs")
            for _ in range(3):
                begin(client.receive().value)
                if os.fork() == 0:
                    sys.exit()
                os.wait()
        """)

    def test_sys_exit_in_a_handler(self):
        self.run_worker(self.server("sys.exit()"), dead="failed")

    def test_sys_exit_in_a_handler_that_has_finished_its_post(self):
        self.run_worker(self.server("isoport.current_message().finish(); sys.exit()"))

    def test_closing_in_a_handler(self):
        self.run_worker(self.server("client.close()") + "    assert not client.connected")

    def test_a_signal_in_a_handler_leaves_it_the_client(self):
        self.run_worker(self.server("terminate(); client.request('status')"))

    def test_a_signal_while_a_handler_waits_in_the_client(self):
        self.run_worker("""
            def wait_for_signal():
                signal.signal(signal.SIGALRM, lambda *_: client.close())
                signal.setitimer(signal.ITIMER_REAL, 0.01)
                try:
                    client.receive()
                except isoport.Disconnected:
                    client.request("status")
        """ + self.server("wait_for_signal()"))

    def test_a_signal_in_a_loop(self):
        self.run_worker("""
            def stop(client, number, frame):
                signal.signal(number, signal.SIG_DFL)
                client.close()
            client = isoport.connect()
            signal.signal(signal.SIGTERM, functools.partial(stop, client))
            client.join_pool("jobs")
            for message in client:
                begin(message.value)
                if message.value == 2:
                    terminate()
                    client.request("status")
            assert not client.connected
        """)

    def test_a_signal_lets_a_batch_be_finished(self):
        self.run_worker("""
            client, batch = isoport.connect(), []
            signal.signal(signal.SIGTERM, lambda *_: client.close())
            client.join_pool("jobs")
            for message in client:
                begin(message.value)
                message.keep()
                batch.append(message)
                if message.value == 2:
                    terminate()
            for message in batch:
                message.finish()
            assert not client.connected
        """)

    def test_a_signal_while_a_daemon_thread_is_in_a_handler(self):
        self.run_worker("""
            client, started, signalled = isoport.connect(), threading.Event(), threading.Event()
            signal.signal(signal.SIGTERM, lambda *_: client.close())
            def work(job):
                begin(job)
                if job == 2:
                    started.set()
                    signalled.wait()
                    client.request("status")
            serve = functools.partial(client.serve, "jobs", work, kind="pool", concurrency=100)
            threading.Thread(target=serve, daemon=True).start()
            started.wait()
            terminate()
            signalled.set()
        """)

    def test_exiting_while_a_daemon_thread_is_in_a_handler(self):
        self.run_worker("""
            client, started = isoport.connect(), threading.Event()
            def work(job):
                begin(job)
                if job == 2:
                    started.set()
                    threading.Event().wait()
            serve = functools.partial(client.serve, "jobs", work, kind="pool", concurrency=100)
            threading.Thread(target=serve, daemon=True).start()
            started.wait()
        """, dead="closed")

    def test_asyncio_without_closing(self):
        self.run_worker("""
            async def main():
                client = await isoport.connect_async()
                await client.join_pool("jobs")
                async for message in client:
                    begin(message.value)
                    if message.value == 2:
                        break
            asyncio.run(main())
        """)

    def test_asyncio_with_a_task_for_each_receive(self):
        self.run_worker("""
            async def main():
                async with isoport.connect_async() as client:
                    await client.join_pool("jobs")
                    for job in range(3):
                        begin((await asyncio.create_task(client.receive())).value)
                        assert (await client.request("status"))["finished"] == job
            asyncio.run(main())
        """)

    def test_sys_exit_while_a_task_has_a_post_from_another(self):
        self.run_worker("""
            async def main():
                client = await isoport.connect_async()
                await client.join_pool("jobs")
                for _ in range(3):
                    begin((await asyncio.create_task(client.receive())).value)
                    await client.request("status")
                sys.exit()
            asyncio.run(main())
        """, dead="failed")

    def test_asyncio_task_that_raises(self):
        self.run_worker("""
            async def work(client):
                async for message in client:
                    begin(message.value)
                    assert message.value < 2
            async def main():
                async with isoport.connect_async() as client:
                    await client.join_pool("jobs")
                    await asyncio.gather(work(client), return_exceptions=True)
            asyncio.run(main())
        """, dead="failed")

    def test_asyncio_handlers_that_never_began_are_returned(self):
        self.run_worker("""
            def work(job):
                begin(job)
                if job == 2:
                    for task in asyncio.all_tasks() - {asyncio.current_task()}:
                        task.cancel()
            async def main():
                async with isoport.connect_async() as client:
                    await client.serve("jobs", work, kind="pool")
            try:
                asyncio.run(main())
            except asyncio.CancelledError:
                pass
        """)

    def test_sys_exit_in_an_asyncio_handler(self):
        self.run_worker("""
            def work(job):
                begin(job)
                if job == 2:
                    sys.exit()
            async def main():
                client = await isoport.connect_async()
                await client.serve("jobs", work, kind="pool")
            asyncio.run(main())
        """, dead="failed")


class Replies(PythonTest):
    def assert_answers_and_ends(self, source):
        worker = self.start_python(PRELUDE + textwrap.dedent(source))
        self.wait_for_name("desk")
        self.assertEqual(self.connect().call("desk", 21), 42)
        self.assertEqual((worker.wait(), worker.stderr), (0, ""))

    def test_a_signal_in_a_handler(self):
        self.assert_answers_and_ends("""
            with isoport.connect() as client:
                signal.signal(signal.SIGTERM, lambda *_: client.close())
                client.serve("desk", lambda number: terminate() or 2 * number)
        """)

    def test_a_signal_in_a_loop(self):
        self.assert_answers_and_ends("""
            with isoport.connect() as client:
                signal.signal(signal.SIGTERM, lambda *_: client.close())
                client.register("desk")
                for message in client:
                    terminate()
                    message.reply(2 * message.value)
        """)

    def test_a_signal_in_a_coroutine_handler(self):
        self.assert_answers_and_ends("""
            async def main():
                async def double(number):
                    terminate()
                    try:
                        await client.receive()
                    except isoport.Disconnected:
                        await client.request("status")
                    return 2 * number
                async with isoport.connect_async() as client:
                    asyncio.get_running_loop().add_signal_handler(
                        signal.SIGTERM, lambda: asyncio.ensure_future(client.close()))
                    await client.serve("desk", double)
            asyncio.run(main())
        """)

    def test_a_coroutine_handler_that_closes(self):
        self.assert_answers_and_ends("""
            async def main():
                async def double(number):
                    await asyncio.create_task(client.close())
                    return 2 * number
                client = await isoport.connect_async()
                await client.serve("desk", double)
                assert not client.connected
            asyncio.run(main())
        """)


class Signals(PythonTest):
    WORKER = """
        import isoport, random, signal
        def work(job):
            done.append(job)
        def loop():
            client.join_pool("jobs", concurrency=random.choice([1, 20]))
            for message in client:
                work(message.value)
        def serve():
            client.serve("jobs", work, kind="pool", concurrency=random.choice([1, 20]))

        done, keeper = [], isoport.connect()
        keeper.join_pool("jobs", concurrency=1)  # Takes one job, and keeps the pool open between workers.
        input()
        signal.signal(signal.SIGALRM, lambda *_: client.close())
        while keeper.listing("names")[0]["queued"]:
            with isoport.connect() as client:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                try:
                    random.choice([loop, serve])()
                except isoport.Disconnected:
                    pass  # The signal came before the work had begun.
        done.append(keeper.receive().value)
        keeper.close()
        print(*sorted(done), sep="\\n")
    """

    def test_workers_that_a_signal_closes_at_any_point_run_each_job_once(self):
        worker = self.start_python(self.WORKER)
        self.wait_for_name("jobs")
        for first in range(0, 3000, 100):
            self.post_all("jobs", range(first, first + 100))
        worker.write("\n")
        self.assertEqual((worker.wait(), worker.stderr), (0, ""))
        self.assertEqual(worker.lines, [str(job) for job in range(3000)])
        self.assertEqual(self.counts(), (3000, 3000, 0))

    def test_a_post_that_an_interrupted_receive_was_returning_is_not_finished(self):
        worker = self.start_python("""
            import isoport, random, signal
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            with isoport.connect() as client:
                client.register("jobs")
                input()
                done = []
                while True:
                    try:
                        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-4))
                        while True:
                            done.append(client.receive().value)
                    except KeyboardInterrupt:
                        if done and done[-1] >= 2900:
                            break
            print(len(done))
        """)
        self.wait_for_name("jobs")
        for first in range(0, 3000, 100):
            self.post_all("jobs", range(first, first + 100))
        worker.write("\n")
        self.assertEqual((worker.wait(), worker.stderr), (0, ""))
        handled = int(worker.lines[0])
        self.assertEqual(self.counts(), (3000, handled, 3000 - handled))
