"""The ports, names and watches that a client has, and how they come back on a new connection."""

from __future__ import annotations

from time import monotonic
from typing import Any, Iterator, Optional, Union

from ._connection import GRACE, Connection, Pending
from ._errors import Disconnected, Error, Timeout
from ._messages import Gap, Inbox
from ._values import Port
from ._waiting import Operation


class OwnPort:
    def __init__(self, port: Port, label: Optional[str], inbox: Inbox) -> None:
        self.port = port
        self.label = label
        self.inbox = inbox
        self.ids = [port.id]  # One for each connection that it has had.
        self.names: dict[str, dict[str, Any]] = {}  # With the further params of `register`.
        self.watched: set[int] = set()


def _refusal(connection: Connection, pending: Pending) -> Operation[Optional[Error]]:
    """The daemon's refusal, if any. Trouble with the connection itself is raised."""
    try:
        yield from pending.wait(monotonic() + connection.info.call_timeout + GRACE, "restoring")
    except (Disconnected, Timeout):
        raise
    except Error as error:
        return error
    return None


class Holdings:
    def __init__(self) -> None:
        self._by_id: dict[int, OwnPort] = {}

    def __iter__(self) -> Iterator[OwnPort]:
        return iter(dict.fromkeys(self._by_id.values()))

    def find(self, port: Union[Port, int]) -> Optional[OwnPort]:
        """By its id now, or by any that it had before a gap."""
        return self._by_id.get(int(port))

    def current(self, port: Union[Port, int]) -> Union[Port, int]:
        own = self.find(port)
        return own.port if own else port

    def add(self, own: OwnPort) -> None:
        self._by_id[own.ids[-1]] = own

    def remove(self, own: OwnPort) -> None:
        for number in own.ids:
            self._by_id.pop(number, None)

    def restore(self, connection: Connection, unconfirmed_posts: int) -> Operation[Gap]:
        """Changes nothing here unless it gets through, so that another attempt can start over."""
        opened: dict[OwnPort, Pending] = {own: connection.ask("open", {"label": own.label}) for own in self}
        lost: list[tuple[OwnPort, str, Error]] = []
        registered: list[tuple[OwnPort, str, Pending]] = []
        for own, pending in opened.items():
            if error := (yield from _refusal(connection, pending)):
                lost += [(own, name, error) for name in own.names]
                continue
            for name, how in own.names.items():
                params = {"name": name, "port": pending.value, **how}
                registered.append((own, name, connection.ask("register", params)))
            for watched in own.watched:
                connection.ask("watch", {"port": watched, "listener": pending.value})
        for own, name, pending in registered:
            if error := (yield from _refusal(connection, pending)):
                lost.append((own, name, error))
        yield from connection.request("sync", {})

        for own, name, _ in lost:
            del own.names[name]
        successors: dict[Port, Optional[Port]] = {}
        for own, pending in opened.items():
            successor = successors[own.port] = None if pending.error else Port(pending.value)
            if successor:
                own.port = successor
                own.ids.append(successor.id)
                self.add(own)
            else:
                self.remove(own)
        return Gap(successors, {name: error for _, name, error in lost}, unconfirmed_posts)
