"""What a program can ask of a client, each as an operation that both forms run."""

from __future__ import annotations

import math
from time import monotonic
from typing import Any, Literal, Optional, Union

from ._connection import CALL, GRACE, POST, Connection
from ._errors import Disconnected, Error
from ._holdings import OwnPort
from ._messages import Delivery, Inbox
from ._session import Session
from ._values import Address, Port
from ._waiting import Operation, milliseconds, seconds

Kind = Literal["single", "pool", "topic"]
AnyPort = Union[Port, int]


class Operations:
    def __init__(self, session: Session, hold: int) -> None:
        """A streamed post or a reply returns once at most `hold` bytes are unwritten."""
        self._session = session
        self._holdings = session.holdings
        self._hold = hold
        self._default: Optional[OwnPort] = None

    def _push(self, connection: Connection, timeout: Optional[float] = None) -> Operation[None]:
        if not self._hold:
            connection.write()
        if len(connection.stream.output) > self._hold:
            patience = max(timeout or 0, connection.info.send_timeout)
            yield from connection.drain(self._hold, monotonic() + patience + GRACE)

    # Messages

    def post(self, to: Address, value: Any, confirm: bool, timeout: Optional[float],
             bounce: Optional[AnyPort], optional: bool) -> Operation[None]:
        connection = yield from self._session.ready()
        options: dict[str, Any] = {}
        if bounce is not None:
            options["bounce"] = self._holdings.current(bounce)
        if optional:
            options["optional"] = True
        yield from connection.send(POST, to, value, timeout, options, streamed=not confirm)
        if not confirm:
            yield from self._push(connection, timeout)

    def call(self, to: Address, value: Any, timeout: Optional[float]) -> Operation[Any]:
        connection = yield from self._session.ready()
        return (yield from connection.send(CALL, to, value, timeout, {}))

    def receive(self, timeout: Optional[float]) -> Operation[Any]:
        message = yield from self._session.receive(self._session.inbox, timeout)
        if message is None:
            raise Disconnected("the client is closed")
        return message

    def reply(self, message: Delivery, value: Any, error: Optional[dict[str, Any]] = None) -> Operation[None]:
        if message.is_call:
            # On the call's own connection: another daemon may give the same number to another call.
            message._connection.answer(message._call, error, value)
            yield from self._push(message._connection)

    def fail(self, message: Delivery, text: str, data: Any) -> Operation[None]:
        error = {"message": str(text).encode(errors="backslashreplace").decode()}
        return self.reply(message, None, error if data is None else {**error, "data": data})

    # Ports and names

    def open(self, label: Optional[str], inbox: Optional[Inbox] = None) -> Operation[OwnPort]:
        connection = yield from self._session.ready()
        port = Port((yield from connection.request("open", {"label": label})))
        own = OwnPort(port, label, self._session.inbox if inbox is None else inbox)
        self._holdings.add(own)
        self._session.inboxes.add(own.inbox)
        return own

    def _port_or_default(self, port: Optional[AnyPort]) -> Operation[AnyPort]:
        if port is not None:
            return port
        if not (self._default and self._holdings.find(self._default.port)):
            before = self._default
            opened = yield from self.open(None)
            if self._default is before:
                self._default = opened
            else:  # Another task or thread was quicker.
                yield from self.close_port(opened.port)
        assert self._default
        return self._default.port

    def close_port(self, port: AnyPort) -> Operation[None]:
        connection = yield from self._session.settled()
        port = self._holdings.current(port)
        if own := self._holdings.find(port):
            self._holdings.remove(own)
        if connection:
            yield from connection.request("close", {"port": port})

    def register(self, name: str, port: Optional[AnyPort], kind: Kind,
                 concurrency: Optional[int]) -> Operation[Port]:
        port = yield from self._port_or_default(port)
        connection = yield from self._session.ready()
        port = self._holdings.current(port)
        own, how = self._holdings.find(port), {"kind": kind, "concurrency": concurrency}

        def remember() -> None:
            if own:
                own.names[name] = how

        yield from connection.request("register", {"name": name, "port": port, **how}, on_success=remember)
        return Port(int(port))

    def unregister(self, name: str, port: Optional[AnyPort]) -> Operation[None]:
        connection = yield from self._session.settled()
        for own in self._holdings:
            if port is None or int(port) in own.ids:
                own.names.pop(name, None)
        if connection:
            yield from connection.request(
                "unregister", {"name": name, "port": None if port is None else self._holdings.current(port)})

    def lookup(self, name: str, wait: float) -> Operation[Port]:
        wait = seconds(wait, 0)
        connection = yield from self._session.ready()
        return Port((yield from connection.request("lookup", {"name": name, "wait_ms": milliseconds(wait)},
                                                   wait + GRACE if wait else None)))

    def watch(self, target: Address, listener: Optional[AnyPort]) -> Operation[Port]:
        watched = (yield from self.lookup(target, 0)) if isinstance(target, str) else Port(int(target))
        listener = yield from self._port_or_default(listener)
        connection = yield from self._session.ready()
        own = self._holdings.find(listener)
        # Noted first, since the notice that strikes it out can overtake the result.
        watches = own.watched if own else set()
        is_new = watched.id not in watches
        watches.add(watched.id)
        listener = self._holdings.current(listener)
        try:
            yield from connection.request("watch", {"port": watched, "listener": listener})
        except Error:
            if is_new:
                watches.discard(watched.id)
            raise
        return watched

    def unwatch(self, port: AnyPort, listener: Optional[AnyPort]) -> Operation[None]:
        listener = yield from self._port_or_default(listener)
        connection = yield from self._session.settled()
        if own := self._holdings.find(listener):
            own.watched.discard(int(port))
        if connection:
            listener = self._holdings.current(listener)
            yield from connection.request("unwatch", {"port": port, "listener": listener})

    def stop_serving(self, own: OwnPort) -> Operation[None]:
        """Closes the port of a `serve`. It raises nothing, so as not to hide why the serving ended."""
        self._session.inboxes.discard(own.inbox)
        try:
            yield from self.close_port(own.port)
        except Error:
            self._holdings.remove(own)

    # The service

    def request(self, method: str, params: dict[str, Any], timeout: Optional[float]) -> Operation[Any]:
        connection = yield from self._session.ready()
        return (yield from connection.request(method, params, seconds(timeout, math.inf)))

    def listing(self, method: str) -> Operation[list[dict[str, Any]]]:
        connection = yield from self._session.ready()
        rows: list[dict[str, Any]] = []
        cursor = None
        while True:
            page = yield from connection.request(method, {"cursor": cursor})
            rows += page["rows"]
            if (cursor := page["next"]) is None:
                return rows
