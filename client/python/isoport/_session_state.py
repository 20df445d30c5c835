"""A client's ports, names and watches, and how they are restored on a new connection."""

from __future__ import annotations

from time import monotonic
from typing import Any, Iterator, Optional, Union

from ._connection import GRACE, Connection
from ._errors import Disconnected, Error, Timeout
from ._messages import Gap, Inbox
from ._pending import Pending
from ._values import Port
from ._waiting import Operation


class OwnedPort:
    def __init__(self, port: Port, label: Optional[str], inbox: Inbox) -> None:
        self.port = port
        self.label = label
        self.inbox = inbox
        self.ids = [port.id]  # The port's id on each connection so far.
        self.names: dict[str, dict[str, Any]] = {}  # Each name's other params for `register`.
        self.interface: Optional[dict[str, Any]] = None  # It outlasts the name that it came with.
        self.watched: set[int] = set()


def _wait_for_refusal(connection: Connection, pending: Pending) -> Operation[Optional[Error]]:
    """Returns the daemon's error for a request, or None. Raises if the connection itself fails."""
    try:
        yield from pending.wait(monotonic() + connection.info.call_timeout + GRACE, "restoring")
    except (Disconnected, Timeout):
        raise
    except Error as error:
        return error
    return None


class SessionState:
    def __init__(self) -> None:
        self._by_id: dict[int, OwnedPort] = {}

    def __iter__(self) -> Iterator[OwnedPort]:
        return iter(dict.fromkeys(self._by_id.values()))

    def find(self, port: Union[Port, int]) -> Optional[OwnedPort]:
        """Finds a port by its current id, or by an id from before a reconnect."""
        return self._by_id.get(int(port))

    def current(self, port: Union[Port, int]) -> Union[Port, int]:
        owned = self.find(port)
        return owned.port if owned else port

    def add(self, owned: OwnedPort) -> None:
        self._by_id[owned.ids[-1]] = owned

    def remove(self, owned: OwnedPort) -> None:
        for number in owned.ids:
            self._by_id.pop(number, None)

    def restore(self, connection: Connection, unconfirmed_posts: int) -> Operation[Gap]:
        """Changes this object only on success, so that another attempt can start over."""
        opened = {owned: connection.start_request("open", {"label": owned.label}) for owned in self}
        lost: list[tuple[OwnedPort, str, Error]] = []
        registered: list[tuple[OwnedPort, str, Pending]] = []
        for owned, pending in opened.items():
            if error := (yield from _wait_for_refusal(connection, pending)):
                lost += [(owned, name, error) for name in owned.names]
                continue
            for name, options in owned.names.items():
                params = {"name": name, "port": pending.value, **options}
                if owned.interface is not None:
                    params["interface"] = owned.interface
                registered.append((owned, name, connection.start_request("register", params)))
            for watched in owned.watched:
                connection.start_request("watch", {"port": watched, "listener": pending.value})
        for owned, name, pending in registered:
            if error := (yield from _wait_for_refusal(connection, pending)):
                lost.append((owned, name, error))
        yield from connection.request("sync", {})

        for owned, name, _ in lost:
            del owned.names[name]
        new_ports: dict[Port, Optional[Port]] = {}
        for owned, pending in opened.items():
            new_port = new_ports[owned.port] = None if pending.error else Port(pending.value)
            if new_port:
                owned.port = new_port
                owned.ids.append(new_port.id)
                self.add(owned)
            else:
                self.remove(owned)
        return Gap(new_ports, {name: error for _, name, error in lost}, unconfirmed_posts)
