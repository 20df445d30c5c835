"""Support for tests of the Python client.

To test both the blocking and the asyncio client, a file puts its tests in a mixin named `Rules`, and combines
the mixin once with PythonTest and once with AsyncioTest.
"""

import asyncio
import contextlib
import functools
import inspect
import sys
import textwrap
import threading
from concurrent.futures import Future
from typing import Any, Callable, Iterable, Iterator

import harness
import isoport
import wire
from harness import DEADLINE, SOURCE

PACKAGE = SOURCE / "client/python"


class Awaited:
    """Makes the methods of an asyncio client, message or stream block. The loop runs in another thread."""

    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._target, self._loop = target, loop

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if name == "stream":
            return lambda *arguments, **options: self._wait(member(*arguments, **options).__aenter__())
        if not inspect.iscoroutinefunction(member):
            return member
        return lambda *arguments, **options: self._wait(member(*arguments, **options))

    def _wait(self, coroutine: Any) -> Any:
        result = asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
        is_async = isinstance(result, (isoport.AsyncMessage, isoport.AsyncStream))
        return Awaited(result, self._loop) if is_async else result

    def __iter__(self) -> "Awaited":
        return self

    def __next__(self) -> Any:
        try:
            return self._wait(self._target.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None


class Gate:
    """Holds a handler until the test opens it. In an asyncio handler, return what `wait` gives."""

    def __init__(self) -> None:
        self._opened: Future = Future()
        self._opened.set_running_or_notify_cancel()  # So that a cancelled handler does not cancel it.

    def open(self) -> None:
        self._opened.set_result(True)

    def wait(self) -> Any:
        try:
            return asyncio.wrap_future(self._opened, loop=asyncio.get_running_loop())
        except RuntimeError:
            return self._opened.result(DEADLINE)


class PythonTest(harness.SystemTest):
    def open_client(self, **options: Any) -> Any:
        return isoport.connect(self.socket_path, **options)

    def client(self, **options: Any) -> Any:
        self.need_daemon()
        client = self.open_client(**options)

        def close() -> None:
            with contextlib.suppress(isoport.Error):
                client.close(timeout=1)

        self.addCleanup(close)
        return client

    def in_thread(self, work: Callable[..., Any], *arguments: Any, **options: Any) -> Future:
        future: Future = Future()

        def run() -> None:
            try:
                future.set_result(work(*arguments, **options))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future

    def serving(self, client: Any, name: str, handler: Any, **options: Any) -> Future:
        future = self.in_thread(client.serve, name, handler, **options)
        self.wait_for_name(name)
        return future

    @functools.cached_property
    def sender(self) -> wire.Client:
        sender = self.connect()
        self._bounce_port = sender.request("open")
        return sender

    def post_all(self, to: Any, values: Iterable[Any]) -> None:
        """Posts each value from `sender`, asking for bounces."""
        sender = self.sender
        for number in [sender.start_post(to, value, bounce=self._bounce_port) for value in values]:
            sender.value(number)

    def bounces(self, count: int) -> list[dict]:
        """The next bounces to `sender`, without their key `to`."""
        bounces = [self.sender.receive().message for _ in range(count)]
        return [{key: value for key, value in bounce.items() if key != "to"} for bounce in bounces]

    def unseen(self, values: Iterable[Any]) -> list[dict]:
        """The bounces of posts that were returned."""
        return [{"reason": "closed", "delivered": False, "message": value} for value in values]

    def counts(self) -> tuple[int, int, int]:
        """How many posts are accepted, finished and dead letters."""
        status = self.status()
        return status["accepted"], status["finished"], status["dead_letters"]

    def wait_for_counts(self, *counts: int) -> None:
        self.wait_until(lambda: self.counts() == counts, f"the counts {counts}")

    @contextlib.contextmanager
    def raises(self, kind: type, *words: str, **attributes: Any) -> Iterator[None]:
        with self.assertRaises(kind) as caught:
            yield
        for word in words:
            self.assertIn(word, str(caught.exception))
        self.assertEqual({key: getattr(caught.exception, key) for key in attributes}, attributes)

    def start_python(self, source: str, **env: Any) -> harness.Process:
        self.need_daemon()
        return self.start_program(sys.executable, "-B", "-u", "-W", "default", "-c", textwrap.dedent(source),
                                  env={"PYTHONPATH": PACKAGE, **env})

    def python_lines(self, source: str, **env: Any) -> list[str]:
        """Runs a Python program, asserts that it succeeds without a warning, and returns its output lines."""
        program = self.start_python(source, **env)
        self.assertEqual((program.wait(), program.stderr), (0, ""))
        return program.lines


class AsyncioTest(PythonTest):
    def setUp(self) -> None:
        super().setUp()
        self.loop, troubles = asyncio.new_event_loop(), []
        self.loop.set_exception_handler(lambda _, context: troubles.append(context))
        thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        thread.start()
        self.addCleanup(self.assertEqual, troubles, [])
        self.addCleanup(self.loop.close)
        self.addCleanup(thread.join)
        self.addCleanup(self.loop.call_soon_threadsafe, self.loop.stop)

    def open_client(self, **options: Any) -> Any:
        connecting = asyncio.run_coroutine_threadsafe(isoport.connect_async(self.socket_path, **options),
                                                      self.loop)
        return Awaited(connecting.result(DEADLINE), self.loop)
