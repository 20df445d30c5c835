"""The blocking client."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any, Callable, Iterator, Optional

from ._blocking_server import BlockingServer
from ._callee import Callee, Caller
from ._errors import Error
from ._interface import has_generators, prepare_handler
from ._jobs import Jobs
from ._messages import ConnectionInfo, Delivery, Gap
from ._operations import AnyPort, Kind, Operations, PostFlag
from ._proxies import Proxy
from ._retained import Retained, clear_retained, read_retained
from ._serving import DEFAULT_CONCURRENCY, Iteration, log, report_gap
from ._session import Session
from ._streams import Reader, Stream
from ._thread_runner import ThreadRunner
from ._transport import socket_paths
from ._values import Address, Port


class Message(Delivery):
    """A call may be answered later, or from another thread. So may a job, after `keep`."""

    def reply(self, value: Any = None) -> None:
        """Answers a call. For a post it sends nothing, and only finishes one that is kept."""
        self._client._run(self._client._operations.reply(self, value))

    def fail(self, message: str, data: Any = None, *, name: Optional[str] = None) -> None:
        """The caller gets `Failed`, with this message, data and name. A post becomes a dead letter."""
        self._client._run(self._client._operations.fail(self, message, data, name))

    def emit(self, part: Any) -> None:
        """Sends a part of a streaming call, or sets a job's progress.

        It waits while the caller has 1 MiB unread, and raises `Closed` if the call is cancelled.
        """
        self._client._run(self._client._callee.emit(self, part))

    def caller(self) -> Caller:
        """The uid, gid and groups of whoever made this call, which must not be answered yet."""
        caller: Caller = self._client._run(self._client._callee.caller(self))
        return caller


class _Iterator(Iteration):
    def __init__(self, client: Client, caller: Optional[FrameType] = None) -> None:
        super().__init__(client._session, caller)
        self._runner = client._runner

    def __iter__(self) -> Iterator[Message]:
        return self

    def __next__(self) -> Message:
        session, runner = self._session, self._runner
        consumer = session.work.loops[self._loop] = runner.local.thread.consumer
        try:
            message: Optional[Message] = runner.receive(consumer, session.receive(session.inbox, consumer))
        except BaseException:
            session.end_loop(self._loop)  # The traceback keeps this object alive.
            raise
        if message is None:
            session.end_loop(self._loop)
            runner.close_if_requested()
            raise StopIteration
        return message


def connect(path: Optional[str | os.PathLike[str]] = None, *, name: Optional[str] = None,
            reconnect: bool = False, wait: float = 0, descriptors: bool = False) -> Client:
    """Connects to the daemon at `path`, or else at $ISOPORT_SOCKET, or else in the usual places.

    `name` is for listings and the daemon's log. With `reconnect`, the client outlives the daemon: it gets its
    ports, names and watches back, and then receives a message whose `gap` is set. `wait` is how many
    seconds to wait for a daemon that is not there yet. With `descriptors`, the client accepts messages that
    hold file descriptors.
    """
    return Client(path, name=name, reconnect=reconnect, wait=wait, descriptors=descriptors)


class Client:
    """A connection to the daemon, for any number of threads. Iterating receives until it is closed."""

    def __init__(self, path: Optional[str | os.PathLike[str]] = None, *, name: Optional[str] = None,
                 reconnect: bool = False, wait: float = 0, descriptors: bool = False) -> None:
        self._session = Session(socket_paths(path), name, reconnect, descriptors, Message, self)
        self._operations = Operations(self._session, max_buffered=0)
        self._callee = Callee(self._session, self._operations)
        self._jobs = Jobs(self._session)
        self._runner = ThreadRunner(self._session)
        self._run = self._runner.run
        try:
            self._run(self._session.connect(wait))
        except BaseException:
            self._runner.abort()
            raise

    @property
    def info(self) -> ConnectionInfo:
        return self._session.connection.info

    @property
    def connected(self) -> bool:
        """False once the client has noticed a loss, and until it has reconnected."""
        return self._session.connected

    def post(self, to: Address, value: Any = None, *, confirm: bool = True, timeout: Optional[float] = None,
             bounce: Optional[AnyPort] = None, optional: bool = False) -> None:
        """Sends one way, and raises if the post is refused.

        With `confirm=False` it returns as soon as the post is on its way, and `flush` or `close` raises.
        `timeout` is how long to wait for room: by default, as long as the receiver makes progress. The port
        `bounce` gets the post back if it becomes a dead letter. If `optional`, an absent name is no error.
        """
        flag: Optional[PostFlag] = "optional" if optional else None
        self._run(self._operations.post(to, value, confirm, timeout, bounce, flag))

    def publish(self, name: str, value: Any = None, *, retain: bool = False, confirm: bool = True,
                timeout: Optional[float] = None, bounce: Optional[AnyPort] = None) -> None:
        """Posts to the subscribers of `name` and of every matching pattern. There need not be any.

        With `retain`, the daemon also keeps the message as the name's current value. The other options are
        those of `post`. A confirmed publish returns once every queue that captures it has it on the disk.
        """
        flag: PostFlag = "retain" if retain else "publish"
        self._run(self._operations.post(name, value, confirm, timeout, bounce, flag))

    def retained(self, pattern: str) -> list[Retained]:
        """The current values of the names that match, in the order of the names."""
        return self._run(read_retained(self._session, pattern))

    def clear_retained(self, pattern: str) -> int:
        """Removes the current values of the names that match, and returns how many it has removed.

        If the client may read some that it may not clear, it removes the others and then raises `Denied`.
        """
        return self._run(clear_retained(self._session, pattern))

    def flush(self, timeout: Optional[float] = None) -> None:
        """Waits until every streamed post is accepted or refused. Raises the first new failure."""
        self._run(self._session.flush(timeout))

    def call(self, to: Address, value: Any = None, *, timeout: Optional[float] = None) -> Any:
        """Gives the reply. The default timeout is the daemon's call_timeout."""
        return self._run(self._operations.call(to, value, timeout))

    def call_method(self, to: Address, method: str, params: Optional[dict[str, Any]] = None, *,
                    timeout: Optional[float] = None) -> Any:
        """Calls a method of a service, and gives the reply."""
        return self._run(self._operations.call(to, params, timeout, method))

    def post_method(self, to: Address, method: str, params: Optional[dict[str, Any]] = None, *,
                    confirm: bool = True, timeout: Optional[float] = None,
                    bounce: Optional[AnyPort] = None) -> None:
        """Runs a method of a service without waiting for it. The options are those of `post`."""
        self._run(self._operations.post(to, params, confirm, timeout, bounce, None, method))

    def stream(self, to: Address, method: Optional[str] = None, params: Any = None, *,
               timeout: Optional[float] = None) -> Stream:
        """Starts a streaming call, and gives an iterator over its parts. By default it has no timeout.

        For a port without an interface, `method` is None and `params` is the message.
        """
        return Stream(self._runner, Reader(self._session, to, method, params, timeout))

    def proxy(self, to: Address, *, timeout: Optional[float] = None) -> Proxy:
        """An object whose attributes are the service's methods. `timeout` applies to each call."""
        return Proxy(self, to, timeout)

    def describe(self, to: Address, *, timeout: Optional[float] = None) -> Optional[dict[str, Any]]:
        """The interface of a name or a port, or None if it has none."""
        return self._run(self._operations.describe(to, timeout))

    def _is_cancelled(self, message: Delivery) -> bool:
        return self._run(self._callee.is_cancelled(message))

    def enqueue(self, name: str, message: Any = None, *, key: Optional[str] = None, delay: float = 0,
                timeout: Optional[float] = None) -> int:
        """Adds a job to a durable queue, and gives its id once it is on the disk.

        A repeat with the same `key` gives the first job's id. The job starts after `delay` seconds. A client
        that reconnects repeats the request after a lost connection, but only if it has a key.
        """
        return self._run(self._jobs.enqueue(name, message, key, delay, timeout))

    def wait_job(self, id: int, timeout: Optional[float] = None) -> Any:
        """Gives the job's result. Raises `Failed` if the job has failed for good or is cancelled.

        By default it waits for ever, also across a reconnection. `Timeout` leaves the job as it is.
        """
        return self._run(self._jobs.wait(id, timeout))

    def cancel_job(self, id: int) -> None:
        """Cancels a job that waits or runs. Its worker can find out, and its result is ignored."""
        self._run(self._jobs.cancel(id))

    def job(self, id: int) -> dict[str, Any]:
        """What the daemon knows of a job now: its `state` and `attempts`, its `result` or `error`."""
        return self._run(self._jobs.describe(id))

    def receive(self, timeout: Optional[float] = None) -> Message:
        """The next message to any of the client's ports. Raises `Timeout`; by default it waits for ever.

        This finishes the post that the thread received before, unless that is kept.
        """
        consumer = self._runner.local.thread.consumer
        message: Message = self._runner.receive(consumer, self._operations.receive(consumer, timeout))
        return message

    def __iter__(self) -> Iterator[Message]:
        return _Iterator(self, sys._getframe().f_back)

    def __next__(self) -> Message:
        return next(_Iterator(self))

    def serve(self, name: str, handler: object, *, kind: Kind = "single",
              concurrency: Optional[int] = None, on_gap: Optional[Callable[[Gap], object]] = None) -> None:
        """Holds `name`, and gives each message's value to `handler`, until the client is closed.

        What the handler returns is the reply, and what it raises reaches the caller as `Failed`. A post is
        finished when the handler returns, and becomes a dead letter if it raises. In a pool, `concurrency`
        is 1 by default, or 1,000 if there are generators to take turns with. With `kind="pool"` it also works
        on the jobs of a durable queue. With `kind="topic"`, `name` may be a pattern.

        If `handler` is not callable, its public methods become the interface of a service. A handler or a
        method that is a generator streams what it yields.
        """
        function, interface = prepare_handler(handler, False, self._session.accepts_descriptors)
        session, thread = self._session, self._runner.local.thread
        was_serving, loop = thread.is_serving, object()
        try:
            thread.is_serving, session.work.loops[loop] = True, thread.consumer
            self._serve(name, function, interface, kind, concurrency, on_gap)
        finally:
            thread.is_serving = was_serving
            session.end_loop(loop)
            self._runner.close_if_requested()

    def _serve(self, name: str, handler: Callable[[Any], Any], interface: Optional[dict[str, Any]],
               kind: Kind, concurrency: Optional[int], on_gap: Optional[Callable[[Gap], object]]) -> None:
        server = BlockingServer(self._session, self._runner, self._operations, self._callee, handler)
        is_default = kind == "pool" and concurrency is None
        if is_default:  # An open stream counts as unfinished, and must not keep other calls out.
            concurrency = DEFAULT_CONCURRENCY if has_generators(handler) else 1
        owned = self._run(self._operations.open(None, server.inbox))
        try:
            self._run(self._operations.register(name, owned.port, kind, concurrency, interface, is_default))
            server.serve(lambda gap: report_gap(name, name in owned.names, gap, on_gap))
        finally:
            self._run(self._operations.stop_serving(owned, server.consumer, sys.exc_info()[1]))

    def open_port(self, label: Optional[str] = None) -> Port:
        """A new port of the client's. `label` is for listings."""
        return self._run(self._operations.open(label)).port

    def close_port(self, port: AnyPort) -> None:
        """Frees its names, ends its unanswered calls with `Closed`, and returns what was not received."""
        self._run(self._operations.close_port(port))

    def register(self, name: str, port: Optional[AnyPort] = None, *, kind: Kind = "single",
                 concurrency: Optional[int] = None, interface: Optional[dict[str, Any]] = None) -> Port:
        """Gives `name` to `port`, or else to the client's default port. Returns that port.

        `interface` has the form that `describe` gives, and stays with the port until that closes.
        """
        return self._run(self._operations.register(name, port, kind, concurrency, interface))

    def join_pool(self, name: str, port: Optional[AnyPort] = None, *,
                  concurrency: Optional[int] = None) -> Port:
        """Shares the name's messages with other members, having at most `concurrency` unfinished ones."""
        return self.register(name, port, kind="pool", concurrency=concurrency)

    def subscribe(self, name: str, port: Optional[AnyPort] = None) -> Port:
        """Gets the retained values of the topic or pattern `name`, and then everything that is published."""
        return self.register(name, port, kind="topic")

    def unregister(self, name: str, port: Optional[AnyPort] = None) -> None:
        """Gives up a name, or leaves a pool, a topic or a pattern."""
        self._run(self._operations.unregister(name, port))

    def lookup(self, name: str, *, wait: float = 0) -> Port:
        """Raises `NotFound`, or `Timeout` if the name does not appear within `wait` seconds."""
        return self._run(self._operations.lookup(name, wait))

    def watch(self, target: Address, listener: Optional[AnyPort] = None) -> Port:
        """Asks for one message when a port, or a name's port, closes. Returns the watched port."""
        return self._run(self._operations.watch(target, listener))

    def unwatch(self, port: AnyPort, listener: Optional[AnyPort] = None) -> None:
        self._run(self._operations.unwatch(port, listener))

    def request(self, method: str, /, *, timeout: Optional[float] = None, **params: Any) -> Any:
        """Any method of the protocol, such as `status` or `spawn`. By default it waits for ever."""
        return self._run(self._operations.request(method, params, timeout))

    def listing(self, method: str) -> list[dict[str, Any]]:
        """The rows of every page of `ports`, `names`, `isolates` or `clients`."""
        return self._run(self._operations.listing(method))

    def close(self, timeout: Optional[float] = None) -> None:
        """Flushes, and disconnects even if that raises. What the program has not received is returned.

        It ends every `serve` and iteration, and first lets them finish the messages that they are handling.
        """
        self._runner.close(timeout, sys.exc_info()[1])

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: object, raised: Optional[BaseException], traceback: object) -> None:
        try:
            self._runner.close(None, raised)
        except Error as error:
            if raised is None:
                raise
            log.error("while closing: %s", error)
