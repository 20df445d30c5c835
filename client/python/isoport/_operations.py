"""The client's methods as operations (see `_waiting`), shared by the blocking and asyncio clients."""

from __future__ import annotations

import copy
import math
from contextlib import suppress
from time import monotonic
from typing import Any, Iterable, Literal, Optional, Union

from ._connection import CALL, GRACE, POST, Connection
from ._errors import Disconnected, Error, error_to_wire
from ._session_state import OwnedPort
from ._messages import KEPT, Delivery, Inbox
from ._pending import Pending
from ._session import Session
from ._values import Address, Port
from ._waiting import Operation, Wait, milliseconds, seconds
from ._work import Consumer

Kind = Literal["single", "pool", "topic"]
PostFlag = Literal["optional", "publish", "retain"]
AnyPort = Union[Port, int]


class Operations:
    def __init__(self, session: Session, max_buffered: int) -> None:
        """A streamed post or a reply returns once at most `max_buffered` bytes are unwritten."""
        self._session = session
        self._state = session.state
        self._max_buffered = max_buffered
        self._default: Optional[OwnedPort] = None

    def write_out(self, connection: Connection, timeout: Optional[float] = None) -> Iterable[Wait]:
        """For `yield from`. It is no generator, since it rarely has to wait."""
        # Descriptors are not buffered, since each counts against the limit on open files until it is written.
        max_buffered = 0 if connection.transport.unsent_batches else self._max_buffered
        if not max_buffered:
            connection.write()
        if len(connection.transport.output) <= max_buffered:
            return ()
        limit = max(timeout or 0, connection.info.send_timeout)
        return connection.drain(max_buffered, monotonic() + limit + GRACE,
                                connection.extended_deadline if timeout is None else None)

    # Messages

    def post(self, to: Address, value: Any, confirm: bool, timeout: Optional[float],
             bounce: Optional[AnyPort], flag: Optional[PostFlag],
             method: Optional[str] = None) -> Operation[None]:
        connection = yield from self._session.require_connection()
        options: dict[str, Any] = {flag: True} if flag else {}
        if method is not None:
            options["method"] = method
        if bounce is not None:
            options["bounce"] = self._state.current(bounce)
        yield from connection.send(POST, to, value, timeout, options, streamed=not confirm)
        if not confirm:
            yield from self.write_out(connection, timeout)

    def call(self, to: Address, value: Any, timeout: Optional[float],
             method: Optional[str] = None) -> Operation[Any]:
        connection = yield from self._session.require_connection()
        options = {} if method is None else {"method": method}
        return (yield from connection.send(CALL, to, value, timeout, options))

    def describe(self, to: Address, timeout: Optional[float]) -> Operation[Optional[dict[str, Any]]]:
        connection = yield from self._session.require_connection()
        limit = seconds(timeout, connection.info.call_timeout)
        params = {"name" if isinstance(to, str) else "port": to, "timeout_ms": milliseconds(limit)}
        interface: Optional[dict[str, Any]] = yield from connection.request("describe", params, limit + GRACE)
        return interface

    def receive(self, consumer: Consumer, timeout: Optional[float]) -> Operation[Any]:
        message = yield from self._session.receive(self._session.inbox, consumer, timeout)
        if message is None:
            raise Disconnected("the client is closed")
        return message

    def reply(self, message: Delivery, value: Any, error: Optional[dict[str, Any]] = None) -> Operation[None]:
        if message.job:
            self._session.work.answer_job(message, error, value)
            with suppress(Disconnected):
                yield from self.write_out(message._connection)
        elif message.is_call:
            # Reply on the call's own connection, since a later connection may reuse its number.
            message._connection.answer(message._call, error, value)
            yield from self.write_out(message._connection)
        elif message._state == KEPT:
            self._session.work.finish(message, at_once=not self._max_buffered)

    def fail(self, message: Delivery, text: str, data: Any, name: Optional[str]) -> Operation[None]:
        if message.is_call:
            extras = {key: value for key, value in (("data", data), ("name", name)) if value is not None}
            yield from self.reply(message, None, {**error_to_wire(text), **extras})
        else:
            self._session.work.fail(message, text if name is None else f"{name}: {text}")

    # Ports and names

    def open(self, label: Optional[str], inbox: Optional[Inbox] = None) -> Operation[OwnedPort]:
        connection = yield from self._session.require_connection()
        port = Port((yield from connection.request("open", {"label": label})))
        owned = OwnedPort(port, label, self._session.inbox if inbox is None else inbox)
        self._state.add(owned)
        self._session.inboxes.add(owned.inbox)
        return owned

    def _port_or_default(self, port: Optional[AnyPort]) -> Operation[AnyPort]:
        if port is not None:
            return port
        if not (self._default and self._state.find(self._default.port)):
            before = self._default
            opened = yield from self.open(None)
            if self._default is before:
                self._default = opened
            else:  # Another task or thread was quicker.
                yield from self.close_port(opened.port)
        assert self._default
        return self._default.port

    def _start_closing(self, connection: Connection, port: AnyPort) -> Pending:
        number = int(port)
        # The daemon refuses a bad port in `close`, but in a return it would end the connection.
        if isinstance(port, (Port, int)) and 0 < number < 2 ** 64:
            self._session.return_unseen(connection, {number})
        pending = connection.start_request("close", {"port": port})
        pending.listeners.add(lambda: connection.returned_ports.discard(number))
        return pending

    def close_port(self, port: AnyPort, waits: bool = True) -> Operation[None]:
        connection = yield from self._session.try_connection()
        port = self._state.current(port)
        if owned := self._state.find(port):
            self._state.remove(owned)
        if connection:
            pending = self._start_closing(connection, port)
            if waits:
                yield from pending.wait(monotonic() + connection.info.call_timeout + GRACE, "close")

    def _notice_concurrency(self, name: object, concurrency: object) -> None:
        if concurrency and isinstance(name, str):
            self._session.work.bounded_pools.add(name)

    def register(self, name: str, port: Optional[AnyPort], kind: Kind, concurrency: Optional[int],
                 interface: Optional[dict[str, Any]], is_default: bool = False) -> Operation[Port]:
        """A default concurrency is for a plain pool. On a queue the daemon uses 1 instead."""
        port = yield from self._port_or_default(port)
        connection = yield from self._session.require_connection()
        port = self._state.current(port)
        owned = self._state.find(port)
        options = {"kind": kind, "default_concurrency" if is_default else "concurrency": concurrency}
        self._notice_concurrency(name, concurrency)

        params: dict[str, Any] = {"name": name, "port": port, **options}
        if interface is not None:
            params["interface"] = interface = copy.deepcopy(interface)

        def record() -> None:
            if owned:
                owned.names[name] = options
                owned.interface = owned.interface if interface is None else interface

        yield from connection.request("register", params, on_success=record)
        return Port(int(port))

    def unregister(self, name: str, port: Optional[AnyPort]) -> Operation[None]:
        connection = yield from self._session.try_connection()
        for owned in self._state:
            if port is None or int(port) in owned.ids:
                owned.names.pop(name, None)
        if connection:
            yield from connection.request(
                "unregister", {"name": name, "port": None if port is None else self._state.current(port)})

    def lookup(self, name: str, wait: float) -> Operation[Port]:
        wait = seconds(wait, 0)
        connection = yield from self._session.require_connection()
        return Port((yield from connection.request("lookup", {"name": name, "wait_ms": milliseconds(wait)},
                                                   wait + GRACE if wait else None)))

    def watch(self, target: Address, listener: Optional[AnyPort]) -> Operation[Port]:
        watched = (yield from self.lookup(target, 0)) if isinstance(target, str) else Port(int(target))
        listener = yield from self._port_or_default(listener)
        connection = yield from self._session.require_connection()
        owned = self._state.find(listener)
        # Record the watch first, since its `closed` notice may arrive before the result.
        watches = owned.watched if owned else set()
        is_new = watched.id not in watches
        watches.add(watched.id)
        listener = self._state.current(listener)
        try:
            yield from connection.request("watch", {"port": watched, "listener": listener})
        except Error:
            if is_new:
                watches.discard(watched.id)
            raise
        return watched

    def unwatch(self, port: AnyPort, listener: Optional[AnyPort]) -> Operation[None]:
        listener = yield from self._port_or_default(listener)
        connection = yield from self._session.try_connection()
        if owned := self._state.find(listener):
            owned.watched.discard(int(port))
        if connection:
            listener = self._state.current(listener)
            yield from connection.request("unwatch", {"port": port, "listener": listener})

    def stop_serving(self, owned: OwnedPort, consumer: Optional[Consumer] = None,
                     raised: Optional[BaseException] = None) -> Operation[None]:
        """Closes the port of a `serve`. It raises nothing, so as not to hide why the serving ended."""
        session = self._session
        if consumer:
            session.work.move_on(consumer, raised)
        try:
            if session.closing and session.connection.has_kept_job(owned.port):
                # Closing the port would fail those jobs, so it closes with the client.
                session.return_unseen(session.connection, {owned.port.id})
            else:
                yield from self.close_port(owned.port, waits=not session.closing)
        except Error:
            self._state.remove(owned)
        finally:
            session.inboxes.discard(owned.inbox)

    # The service

    def request(self, method: str, params: dict[str, Any], timeout: Optional[float]) -> Operation[Any]:
        connection = yield from self._session.require_connection()
        if method == "register":
            self._notice_concurrency(params.get("name"),
                                     params.get("concurrency") or params.get("default_concurrency"))
        return (yield from connection.request(method, params, seconds(timeout, math.inf)))

    def listing(self, method: str) -> Operation[list[dict[str, Any]]]:
        connection = yield from self._session.require_connection()
        rows: list[dict[str, Any]] = []
        cursor = None
        while True:
            page = yield from connection.request(method, {"cursor": cursor})
            rows += page["rows"]
            if (cursor := page["next"]) is None:
                return rows
