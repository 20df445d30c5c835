"""The blocking client."""

from __future__ import annotations

import inspect
import os
from functools import partial
from typing import Any, Callable, Iterator, Optional

from ._errors import Error
from ._messages import ConnectionInfo, Delivery, Gap, Inbox
from ._operations import AnyPort, Kind, Operations
from ._runners import ThreadRunner
from ._serving import send_outcome, message_in_handler, log, report_gap
from ._session import Session
from ._stream import socket_paths
from ._values import Address, Port


class Message(Delivery):
    """A call may be kept, and answered later or from another thread. Answering a post does nothing."""

    def reply(self, value: Any = None) -> None:
        self._client._run(self._client._operations.reply(self, value))

    def fail(self, message: str, data: Any = None) -> None:
        """The caller gets `Failed`, with this message and data."""
        self._client._run(self._client._operations.fail(self, message, data))


def connect(path: Optional[str | os.PathLike[str]] = None, *, name: Optional[str] = None,
            reconnect: bool = False, wait: float = 0) -> Client:
    """Connects to the daemon at `path`, or else at $ISOPORT_SOCKET, or else in the usual places.

    `name` is for listings and the daemon's log. With `reconnect`, the client outlives the daemon: it gets its
    ports, names and watches back, and then receives a message whose `gap` is set. `wait` is how many
    seconds to wait for a daemon that is not there yet.
    """
    return Client(path, name=name, reconnect=reconnect, wait=wait)


class Client:
    """A connection to the daemon, for any number of threads. Iterating receives until it is closed."""

    def __init__(self, path: Optional[str | os.PathLike[str]] = None, *, name: Optional[str] = None,
                 reconnect: bool = False, wait: float = 0) -> None:
        self._session = Session(socket_paths(path), name, reconnect, partial(Message, _client=self))
        self._operations = Operations(self._session, max_buffered=0)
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
        `timeout` is how long to wait for room. The port `bounce` gets the post back if its receiver closes
        first. If `optional`, an absent name is no error.
        """
        self._run(self._operations.post(to, value, confirm, timeout, bounce, optional))

    def flush(self, timeout: Optional[float] = None) -> None:
        """Waits until every streamed post is accepted or refused. Raises the first new failure."""
        self._run(self._session.flush(timeout))

    def call(self, to: Address, value: Any = None, *, timeout: Optional[float] = None) -> Any:
        """Gives the reply. The default timeout is the daemon's call_timeout."""
        return self._run(self._operations.call(to, value, timeout))

    def receive(self, timeout: Optional[float] = None) -> Message:
        """The next message to any of the client's ports. Raises `Timeout`; by default it waits for ever."""
        message: Message = self._run(self._operations.receive(timeout))
        return message

    def __iter__(self) -> Iterator[Message]:
        return self  # A generator would keep its last message alive, so a dropped call would not fail.

    def __next__(self) -> Message:
        message: Optional[Message] = self._run(self._session.receive(self._session.inbox))
        if message is None:
            raise StopIteration
        return message

    def serve(self, name: str, handler: Callable[[Any], Any], *, kind: Kind = "single",
              concurrency: Optional[int] = None, on_gap: Optional[Callable[[Gap], object]] = None) -> None:
        """Holds `name`, and gives each message's value to `handler`, until the client is closed.

        What the handler returns is the reply, and what it raises reaches the caller as `Failed`.
        """
        if inspect.iscoroutinefunction(handler):
            raise TypeError("a coroutine handler needs the client of isoport.connect_async()")
        owned = self._run(self._operations.open(None, Inbox()))
        try:
            self.register(name, owned.port, kind=kind, concurrency=concurrency)
            while message := self._run(self._session.receive(owned.inbox)):
                if message.gap:
                    report_gap(name, name in owned.names, message.gap, on_gap)
                else:
                    self._handle(handler, message)
        finally:
            self._run(self._operations.stop_serving(owned))

    def _handle(self, handler: Callable[[Any], Any], message: Message) -> None:
        token = message_in_handler.set(message)
        try:
            result, raised = handler(message.value), None
        except Exception as error:
            result, raised = None, error
        finally:
            message_in_handler.reset(token)
        self._run(send_outcome(self._operations, message, result, raised))

    def open_port(self, label: Optional[str] = None) -> Port:
        """A new port of the client's. `label` is for listings."""
        return self._run(self._operations.open(label)).port

    def close_port(self, port: AnyPort) -> None:
        """Frees its names, and ends its unanswered calls with `Closed`."""
        self._run(self._operations.close_port(port))

    def register(self, name: str, port: Optional[AnyPort] = None, *, kind: Kind = "single",
                 concurrency: Optional[int] = None) -> Port:
        """Gives `name` to `port`, or else to the client's default port. Returns that port."""
        return self._run(self._operations.register(name, port, kind, concurrency))

    def join_pool(self, name: str, port: Optional[AnyPort] = None, *,
                  concurrency: Optional[int] = None) -> Port:
        """Shares the name's messages with other members, taking at most `concurrency` unanswered calls."""
        return self.register(name, port, kind="pool", concurrency=concurrency)

    def subscribe(self, name: str, port: Optional[AnyPort] = None) -> Port:
        """Gets every post to the topic `name`."""
        return self.register(name, port, kind="topic")

    def unregister(self, name: str, port: Optional[AnyPort] = None) -> None:
        """Gives up a name, or leaves a pool or a topic."""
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
        """Flushes, and disconnects even if that raises. Ends a `serve` or an iteration, in any thread."""
        self._runner.close(timeout)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: object, raised: Optional[BaseException], traceback: object) -> None:
        try:
            self.close()
        except Error as error:
            if raised is None:
                raise
            log.error("while closing: %s", error)
