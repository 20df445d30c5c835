"""Whole Python programs: finding the daemon, signals, forks, tasks, installing, and the manual's examples."""

import re
import shutil
import signal
import sys

import isoport
from harness import DEADLINE, SOURCE
from python_case import PACKAGE, PythonTest


class Programs(PythonTest):
    def test_the_daemon_is_found_in_the_runtime_folder(self):
        self.assertEqual(self.python_lines("""
            import isoport
            with isoport.connect() as client:
                print(client.info.path)
        """, ISOPORT_SOCKET=None), [self.socket_path])

    def test_no_daemon_is_an_error_that_names_the_path_and_the_cause(self):
        with self.raises(isoport.Disconnected, self.socket_path, "No such file"):
            isoport.connect(self.socket_path)
        with self.raises(isoport.Disconnected, "too long"):
            isoport.connect(self.folder / ("x" * 200))

    def test_a_daemon_that_turns_the_client_away_is_quoted(self):
        self.start_daemon(clients=1)
        self.client()
        with self.raises(isoport.Limit, "clients"):
            self.client()

    def test_a_forked_child_cannot_use_or_hold_the_connection(self):
        self.assertEqual(self.python_lines("""
            import isoport, os
            client = isoport.connect()
            port = client.register("parent")
            def sockets():
                paths = [f"/proc/self/fd/{number}" for number in range(3, 30)]
                return sum(os.path.exists(path) and "socket" in os.readlink(path) for path in paths)
            before = sockets()
            if os.fork() == 0:
                try:
                    client.post(port, "child")
                except isoport.Disconnected as error:
                    print("fork" in error.message, before - sockets())
                client.close()
                os._exit(0)
            os.wait()
            client.post(port, "parent")
            print(client.receive().value)
            client.close()
        """), ["True 1", "parent"])

    def test_interruptions_at_any_point_leave_the_stream_whole(self):
        self.spawn_lua("""
            local iso = require "isoport"
            iso.register("echo", iso.port(function(value) return value end))
        """)
        source = """
            import isoport, random, signal
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            interrupted = 0
            def echo(value):
                for _ in range(100):  # Bounded, since Python drops an interruption in a finalizer.
                    assert client.call("echo", value, timeout=30) == value
            with isoport.connect() as client:
                while interrupted < 200:
                    value = [interrupted, b"x" * random.choice([0, 0, 0, 400_000])]
                    try:
                        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
                        echo(value)
                        signal.setitimer(signal.ITIMER_REAL, 0)
                    except KeyboardInterrupt:
                        interrupted += 1
                print(client.call("echo", "whole", timeout=30))
        """
        for pure in (None, "1"):
            self.assertEqual(self.python_lines(source, MSGPACK_PUREPYTHON=pure), ["whole"])

    def test_iterating_keeps_no_call_from_being_dropped(self):
        for source in ("""
            import isoport
            with isoport.connect() as client:
                client.register("careless")
                for message in client:
                    del message
        """, """
            import asyncio, isoport
            async def main():
                async with isoport.connect_async() as client:
                    await client.register("careless")
                    async for message in client:
                        del message
            asyncio.run(main())
        """):
            server = self.start_python(source)
            self.wait_for_name("careless")
            with self.refused("failed", "dropped the call"):
                self.connect().call("careless", 1)
            server.kill()
            self.wait_until(lambda: not self.rows("names", name="careless"))

    def test_a_signal_handler_can_close_a_serving_client(self):
        program = self.start_python("""
            import isoport, signal
            with isoport.connect() as client:
                signal.signal(signal.SIGTERM, lambda *_: client.close())
                client.serve("echo", lambda value: value)
            print("done")
        """)
        self.wait_for_name("echo")
        self.assertEqual(self.client().call("echo", 1), 1)
        self.assertEqual((program.stop(), program.stdout, program.stderr), (0, "done\n", ""))

    def test_a_dead_daemon_raises_no_sigpipe(self):
        program = self.start_python("""
            import isoport, signal, sys
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            with isoport.connect() as client:
                print("connected")
                sys.stdin.read()
                try:
                    client.call("anyone")
                except isoport.Disconnected as error:
                    print(error.delivered)
        """)
        program.wait_for_output("connected")
        self.daemon.kill()
        self.assertEqual((program.wait(), program.lines), (0, ["connected", "False"]))

    def test_coroutine_handlers_run_together_up_to_their_concurrency(self):
        self.assertEqual(self.python_lines("""
            import asyncio, isoport
            async def main():
                running, most, three = 0, 0, asyncio.Event()
                async def handler(value):
                    nonlocal running, most
                    running += 1
                    most = max(most, running)
                    if running == 3:
                        three.set()
                    await three.wait()
                    await client.request("status")
                    running -= 1
                    return isoport.current_message().value
                async with isoport.connect_async() as client:
                    serving = asyncio.create_task(client.serve("work", handler, concurrency=3))
                    await client.lookup("work", wait=30)
                    print(await asyncio.gather(*(client.call("work", n) for n in range(8))), most)
                await serving
            asyncio.run(main())
        """), ["[0, 1, 2, 3, 4, 5, 6, 7] 3"])

    def test_tasks_that_send_several_windows_at_once_all_get_through(self):
        self.assertEqual(self.python_lines("""
            import asyncio, isoport
            async def main():
                async with isoport.connect_async() as client:
                    block = b"x" * (client.info.window // 20)
                    posts = (client.post("nobody", block, optional=True) for _ in range(100))
                    print(len(await asyncio.gather(*posts)))
            asyncio.run(main())
        """), ["100"])

    def test_cancelled_tasks_take_no_message_and_leave_no_name(self):
        self.assertEqual(self.python_lines("""
            import asyncio, isoport
            async def main():
                client = await isoport.connect_async()
                port = await client.open_port()
                receiving = asyncio.create_task(client.receive())
                await client.request("status")
                receiving.cancel()
                first = asyncio.create_task(client.call(port, "first"))
                late = await client.receive()
                first.cancel()
                second = asyncio.create_task(client.call(port, "second"))
                await late.reply(late.value)
                async for message in client:
                    await message.reply(message.value)
                    break
                print(await second)

                started = asyncio.Event()
                async def stuck(_):
                    started.set()
                    await asyncio.Event().wait()
                serving = asyncio.create_task(client.serve("stuck", stuck))
                await client.lookup("stuck", wait=30)
                call = asyncio.create_task(client.call("stuck"))
                await started.wait()
                serving.cancel()
                _, error = await asyncio.gather(serving, call, return_exceptions=True)
                print(error.code, await client.listing("names"))
                await client.close()
            asyncio.run(main())
        """), ["second", "closed []"])

    def test_pip_installs_the_typed_package_from_its_folder(self):
        source, target = self.folder / "source", self.folder / "target"
        shutil.copytree(PACKAGE, source, copy_function=shutil.copyfile)
        for folder in (source, source / "isoport"):
            folder.chmod(0o755)  # A tarball's tree may be read-only.
        pip = self.run_program(sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps",
                               "--no-index", "--no-cache-dir", "--no-compile", "--target", target, source,
                               deadline=120)
        self.assertEqual(pip.returncode, 0, pip)
        self.assertTrue((target / "isoport/py.typed").exists())
        self.assertEqual(self.python_lines("""
            import importlib.metadata, isoport
            with isoport.connect() as client:
                print(isoport.__file__, importlib.metadata.version("isoport"))
        """, PYTHONPATH=target), [f"{target}/isoport/__init__.py {self.status()['version']}"])


class Manual(PythonTest):
    """An example that ends by itself prints what its comments say. Each of the others has a test."""

    EXAMPLES = re.findall(r"```python\n(.*?)```", (SOURCE / "docs/python.md").read_text(), re.DOTALL)
    ENDLESS = ('serve("bank"', "alerts", 'serve("jobs"', 'serve("squares"', 'serve("lights"',
               'serve("door"')

    def start_example(self, words):
        [source] = [example for example in self.EXAMPLES if words in example]
        return self.start_python(source)

    def test_examples_print_what_their_comments_say(self):
        self.cli_output("spawn", SOURCE / "conf/examples/counter.lua")
        client = self.client()
        client.request("queue_create", name="squares")
        worker = self.start_example(self.ENDLESS[3])
        self.start_example(self.ENDLESS[4])
        self.wait_for_name("lights")
        examples = [source for source in self.EXAMPLES if not any(words in source for words in self.ENDLESS)]
        self.assertTrue(examples)
        for source in examples:
            self.assertEqual(self.python_lines(source), re.findall(r"  # (.*)", source))
            client.call("counter", -client.call("counter", 0))
        self.assertEqual(worker.lines, ["job 1, attempt 1"])

    def test_the_server_answers_and_refuses(self):
        program, client = self.start_example(self.ENDLESS[0]), self.client()
        client.lookup("bank", wait=DEADLINE)
        self.assertEqual(client.call("bank", 5)["paid"], 5)
        with self.raises(isoport.Failed, data={"most": 100}):
            client.call("bank", 500)
        self.assertEqual(program.stop(signal.SIGINT), -signal.SIGINT)

    def test_the_watcher_follows_changes(self):
        program, client = self.start_example(self.ENDLESS[5]), self.client()
        client.lookup("door", wait=DEADLINE)
        for before, after in (False, True), (True, False):
            with client.stream("door", "watch") as states:
                self.assertEqual(next(states), before)
                client.call_method("door", "set", {"is_open": after})
                self.assertEqual(next(states), after)
        self.assertEqual((client.request("events"), program.stderr), ([], ""))

    def test_the_worker_ends_at_sigterm(self):
        program = self.start_example(self.ENDLESS[2])
        self.wait_for_name("jobs")
        self.post_all("jobs", ["one"])
        program.wait_for_output("one")
        self.assertEqual((program.stop(), program.stderr, self.counts()), (0, "", (1, 1, 0)))

    def test_the_subscriber_outlives_the_daemon(self):
        program = self.start_example(self.ENDLESS[1])
        self.wait_for_name("alerts")
        self.client().post("alerts", "cold")
        program.wait_for_output("cold")
        self.daemon.kill()
        self.start_daemon()
        self.wait_for_name("alerts")
        self.client().post("alerts", "hot")
        self.wait_until(lambda: program.lines == ["cold", "back again; lost: []", "hot"])
